//! The one replica of a function with a `debugUrl`, which the user starts and stops.

use std::convert::Infallible;

use super::fleet::{Reporter, Status};
use super::probe::Probe;

/// Routes to it whenever its probe passes, however long that takes.
pub(super) async fn watch(mut probe: Probe, seat: &Reporter) -> Infallible {
    let mut outcome = probe.run().await;
    loop {
        if let Err(why) = outcome {
            seat.report(Status::Unready(why.to_string()));
            probe.until_it_passes().await;
        }
        seat.report(Status::Ready);
        outcome = Err(probe.until_it_fails().await);
    }
}
