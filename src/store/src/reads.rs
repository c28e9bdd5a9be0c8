//! Makes reads linearizable, with one round for all that were waiting.
//!
//! Each thread runs its own rounds on its own connections, since waking the store's thread and
//! being woken by it would cost as much as the round.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use thread_local::ThreadLocal;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout};

use crate::Error;
use crate::opened::Opened;
use crate::queue::DEADLINE;
use crate::quorum::Witnesses;

/// How long a node counts as having consensus after a round: enough to ride out an election.
const MAX_UNCONFIRMED: Duration = Duration::from_secs(2);
const MAX_WAITING: usize = 65_536;
const RETRY_PAUSE: Duration = Duration::from_millis(20);
const CATCH_UP_DEADLINE: Duration = Duration::from_secs(2);
/// A round this short costs little more than to put a core to sleep and wake it.
const NEAR: Duration = Duration::from_micros(80);

#[derive(Default)]
pub(crate) struct Reads {
    lanes: ThreadLocal<Arc<Mutex<Lane>>>,
    last_confirmed: Mutex<Option<Instant>>,
}

/// One thread's reads.
#[derive(Default)]
struct Lane {
    waiting: Vec<oneshot::Sender<()>>,
    /// Lent to the task that serves the lane, while there is one.
    witnesses: Witnesses,
    is_served: bool,
    last_round: Duration,
}

/// The right to serve a lane. It goes back even if the task's runtime ends.
struct Turn(Arc<Mutex<Lane>>, Witnesses);

impl Drop for Turn {
    fn drop(&mut self) {
        let mut lane = self.0.lock();
        (lane.witnesses, lane.is_served) = (std::mem::take(&mut self.1), false);
    }
}

impl Reads {
    pub(crate) fn is_fresh(&self) -> bool {
        self.last_confirmed
            .lock()
            .is_some_and(|at| at.elapsed() < MAX_UNCONFIRMED)
    }
}

/// Takes the lane's turn, if reads wait and nobody has it.
fn take_turn(lane: &Arc<Mutex<Lane>>) -> Option<Turn> {
    let mut now = lane.lock();
    let is_free = !now.waiting.is_empty() && !std::mem::replace(&mut now.is_served, true);
    is_free.then(|| Turn(Arc::clone(lane), std::mem::take(&mut now.witnesses)))
}

/// Keeps the thread polling its sockets until `end`, and lets all other work go first.
async fn stay_awake<T>(end: Instant) -> T {
    while Instant::now() < end {
        tokio::task::yield_now().await;
        std::thread::yield_now();
    }
    std::future::pending().await
}

impl Opened {
    /// Returns once the state holds every write that was acknowledged before the call.
    pub(crate) async fn confirm_read(self: &Arc<Self>) -> Result<(), Error> {
        let (reader, confirmed) = oneshot::channel();
        let lane = self.reads.lanes.get_or_default();
        match &mut lane.lock().waiting {
            waiting if waiting.len() < MAX_WAITING => waiting.push(reader),
            _ => return Err(Error::Busy),
        }
        if let Some(turn) = take_turn(lane) {
            tokio::spawn(Arc::clone(self).serve_lane(turn));
        }
        match timeout(DEADLINE, confirmed).await {
            Ok(Ok(())) => Ok(()),
            _ => Err(Error::Unavailable),
        }
    }

    async fn serve_lane(self: Arc<Self>, first: Turn) {
        let (lane, mut next) = (Arc::clone(&first.0), Some(first));
        while let Some(mut turn) = next {
            // Before the round starts: an index from an earlier one could miss a write.
            let mut readers = std::mem::take(&mut lane.lock().waiting);
            let started = Instant::now();
            let is_near = readers.len() == 1 && lane.lock().last_round < NEAR;
            let confirmed = tokio::select! {
                biased;
                confirmed = self.run_round(&mut turn.1) => confirmed,
                never = stay_awake(started + NEAR), if is_near => never,
            };
            lane.lock().last_round = started.elapsed();
            if confirmed.is_some() {
                readers.into_iter().for_each(|reader| _ = reader.send(()));
            } else if self.is_open() {
                readers.retain(|reader| !reader.is_closed());
                lane.lock().waiting.append(&mut readers);
                sleep(RETRY_PAUSE).await;
            }
            drop(turn);
            next = take_turn(&lane);
        }
    }

    async fn run_round(&self, witnesses: &mut Witnesses) -> Option<()> {
        let round = |leader| async move {
            let index = self.read_index(leader, witnesses).await?;
            let caught_up = timeout(CATCH_UP_DEADLINE, self.machine.applied(index));
            caught_up.await.ok()
        };
        self.with_leader(round).await?;
        // What has expired by the log's time must not look alive by this node's.
        self.shared.clock.at_least(self.machine.time());
        *self.reads.last_confirmed.lock() = Some(Instant::now());
        Some(())
    }

    fn is_open(&self) -> bool {
        let current = self.shared.opened.read();
        current.as_deref().is_some_and(|it| std::ptr::eq(it, self))
    }
}
