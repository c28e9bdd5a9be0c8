//! Makes reads linearizable, with one round to the leader for all that were waiting.

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep, timeout};

use crate::Error;
use crate::opened::Opened;
use crate::queue::DEADLINE;

/// How long a node counts as having consensus after a round: enough to ride out an election.
const MAX_UNCONFIRMED: Duration = Duration::from_secs(2);
const MAX_WAITING: usize = 65_536;
const RETRY_PAUSE: Duration = Duration::from_millis(20);
const CATCH_UP_DEADLINE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Reads {
    waiting: Mutex<Vec<oneshot::Sender<()>>>,
    arrived: Notify,
    last_confirmed: Mutex<Option<Instant>>,
}

impl Reads {
    /// Returns once the state holds every write that was acknowledged before the call.
    pub(crate) async fn confirm(&self) -> Result<(), Error> {
        let (reader, confirmed) = oneshot::channel();
        match &mut *self.waiting.lock() {
            waiting if waiting.len() < MAX_WAITING => waiting.push(reader),
            _ => return Err(Error::Busy),
        }
        self.arrived.notify_one();
        match timeout(DEADLINE, confirmed).await {
            Ok(Ok(())) => Ok(()),
            _ => Err(Error::Unavailable),
        }
    }

    pub(crate) fn is_fresh(&self) -> bool {
        self.last_confirmed
            .lock()
            .is_some_and(|at| at.elapsed() < MAX_UNCONFIRMED)
    }

    pub(crate) async fn run(&self, opened: &Opened) -> io::Result<Infallible> {
        *self.last_confirmed.lock() = None;
        let mut round = Vec::new();
        loop {
            // Before the round starts: an index from an earlier one could miss a write.
            round.append(&mut self.waiting.lock());
            if round.is_empty() {
                self.arrived.notified().await;
            } else if let Some(index) = opened.read_index().await
                && let Ok(()) = timeout(CATCH_UP_DEADLINE, opened.machine.applied(index)).await
            {
                // What has expired by the log's time must not look alive by this node's.
                opened.shared.clock.at_least(opened.machine.time());
                *self.last_confirmed.lock() = Some(Instant::now());
                for reader in round.drain(..) {
                    let _ = reader.send(());
                }
            } else {
                round.retain(|reader| !reader.is_closed());
                sleep(RETRY_PAUSE).await;
            }
        }
    }
}
