//! Sends requests at a set rate, whether or not the earlier ones have been answered.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::caller::Failure;
use super::traffic::{Kind, Mix, Traffic};

/// More than the lines of three nodes hold, so that they are the first to refuse.
pub(super) const MAX_OPEN: usize = 12_000;

pub(super) struct Ended {
    pub(super) kind: Kind,
    /// When it was to be sent. So a generator that falls behind hides no delay.
    pub(super) due: Instant,
    pub(super) took: Duration,
    pub(super) outcome: Result<(), Failure>,
}

/// Returns once every request has ended, with the number that found too many open to be sent.
pub(super) async fn offer(
    traffic: &Arc<Traffic>,
    mix: Mix,
    rate: f64,
    length: Duration,
    mut record: impl FnMut(Ended),
) -> Result<u64> {
    let kinds = mix.iter().flat_map(|&(kind, share)| vec![kind; share]);
    let mut kinds: Vec<_> = kinds.collect();
    fastrand::Rng::with_seed(1).shuffle(&mut kinds);
    let (began, mut open, mut unsent) = (Instant::now(), JoinSet::new(), 0);
    let times = (0..).map(|turn| Duration::from_secs_f64(f64::from(turn) / rate));
    for (time, &kind) in times
        .take_while(|&it| it < length)
        .zip(kinds.iter().cycle())
    {
        let due = began + time;
        if due > Instant::now() {
            sleep_until(due).await;
        }
        while let Some(ended) = open.try_join_next() {
            record(ended?);
        }
        if open.len() == MAX_OPEN {
            unsent += 1;
            continue;
        }
        let traffic = Arc::clone(traffic);
        open.spawn(async move {
            let outcome = traffic.send(kind).await;
            let took = due.elapsed();
            Ended {
                kind,
                due,
                took,
                outcome,
            }
        });
    }
    while let Some(ended) = open.join_next().await {
        record(ended?);
    }
    Ok(unsent)
}
