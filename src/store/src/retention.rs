//! When snapshots are taken, and how much log is kept behind them.

use std::collections::{BTreeMap, VecDeque};
use std::convert::Infallible;
use std::io;
use std::time::Duration;

use openraft::LogIdOptionExt;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

use crate::opened::Opened;
use crate::raft::NodeId;

/// How long one follower may keep the leader from purging its log.
pub(crate) const MAX_HOLD: Duration = Duration::from_secs(30 * 60);
/// It may keep this much more log than the state is large. Beyond that a new snapshot is cheaper.
const HOLD_MARGIN_BYTES: u64 = 512 << 20;

/// Raft ignores a request for a snapshot while it has not finished with the last.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(2);

/// The followers that were sent a snapshot and need the log that follows it.
#[derive(Default)]
pub(crate) struct Holds(Mutex<BTreeMap<NodeId, Hold>>);

struct Hold {
    index: u64,
    since: Instant,
    /// The purges that it has put off: how far each would have gone, and the log's size by then.
    put_off: VecDeque<(u64, u64)>,
    _alive: oneshot::Sender<Infallible>,
}

/// A purge that is due.
#[derive(Clone, Copy)]
struct Purge {
    upto: u64,
    /// The size of all entries ever applied.
    log_bytes: u64,
    /// How much log one follower may keep from it.
    most_held_bytes: u64,
}

impl Holds {
    /// What it returns resolves when the hold ends.
    pub(crate) fn keep_after(&self, node: NodeId, index: u64) -> oneshot::Receiver<Infallible> {
        let (alive, ended) = oneshot::channel();
        let hold = Hold {
            index,
            since: Instant::now(),
            put_off: VecDeque::new(),
            _alive: alive,
        };
        self.0.lock().insert(node, hold);
        ended
    }

    pub(crate) fn release(&self, node: NodeId) {
        self.0.lock().remove(&node);
    }

    /// How far `purge` may go. `held` gives a follower's last entry, or `None` if this node no
    /// longer replicates to it.
    fn limit(&self, purge: Purge, held: impl Fn(NodeId) -> Option<u64>) -> u64 {
        let mut limit = purge.upto;
        self.0.lock().retain(|&node, hold| {
            let Some(held) = held(node) else {
                return false;
            };
            let needs_after = held.max(hold.index);
            hold.put_off.push_back((purge.upto, purge.log_bytes));
            hold.put_off.retain(|&(upto, _)| upto > needs_after);
            let bytes = hold
                .put_off
                .front()
                .map_or(0, |&(_, then)| purge.log_bytes - then);
            if bytes > purge.most_held_bytes || hold.since.elapsed() >= MAX_HOLD {
                let node = format!("{node:016x}");
                tracing::warn!(
                    node,
                    bytes,
                    "a follower is too slow: no longer keeping log for it"
                );
                return false;
            }
            limit = limit.min(needs_after);
            held < purge.upto.max(hold.index)
        });
        limit
    }
}

/// Asks Raft for a snapshot whenever one is due, and then for a purge.
pub(crate) async fn take_snapshots(opened: &Opened) -> io::Result<Infallible> {
    let (raft, mut due) = (&opened.raft, opened.machine.snapshot_due());
    loop {
        drop(due.wait_for(Option::is_some).await);
        let previous = opened.raft_now(|now| now.snapshot);
        let applied = opened.state.view().progress()?.applied;
        let taken = insist(|| {
            let mut due = opened.machine.snapshot_due();
            async move {
                raft.trigger().snapshot().await.ok()?;
                // After a restart Raft counts the replayed log as a snapshot, so ask the machine too.
                drop(due.changed().await);
                let wait = raft.wait(None);
                wait.metrics(|now| now.snapshot >= applied, "snapshot")
                    .await
                    .ok()
            }
        });
        let Some(now) = taken.await else {
            return Err(opened.stopped().await);
        };
        let state_bytes = opened.folder.state().metadata()?.len();
        opened.shared.metrics.snapshot_bytes.set(state_bytes);
        // One interval stays, so that a follower that was briefly away needs no snapshot.
        let wanted = if opened.is_alone {
            now.snapshot
        } else {
            previous
        };
        if let Some(upto) = wanted.index() {
            let held = |node| Some(now.replication.as_ref()?.get(&node)?.index().unwrap_or(0));
            let purge = Purge {
                upto,
                log_bytes: opened.state.view().progress()?.log_bytes,
                most_held_bytes: HOLD_MARGIN_BYTES + state_bytes,
            };
            let purge = opened.holds.limit(purge, held);
            raft.trigger()
                .purge_log(purge)
                .await
                .map_err(io::Error::other)?;
        }
    }
}

/// Makes a request anew until one is answered in time.
async fn insist<F: Future>(mut request: impl FnMut() -> F) -> F::Output {
    loop {
        if let Ok(answer) = timeout(ASK_AGAIN_AFTER, request()).await {
            return answer;
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use oneshot::error::TryRecvError;

    use super::*;

    /// Every entry takes 10 bytes, and a follower may hold 1000 of them.
    fn limit(holds: &Holds, upto: u64, held: u64) -> u64 {
        let purge = Purge {
            upto,
            log_bytes: upto * 10,
            most_held_bytes: 10_000,
        };
        holds.limit(purge, |_| Some(held))
    }

    #[tokio::test(start_paused = true)]
    async fn the_log_is_kept_for_a_follower_until_it_catches_up_or_its_time_is_over() {
        let holds = Holds::default();
        drop(holds.keep_after(1, 100));
        assert_eq!(limit(&holds, 50, 60), 50);
        assert_eq!(limit(&holds, 500, 60), 100);
        assert_eq!(limit(&holds, 600, 300), 300);
        assert_eq!(limit(&holds, 700, 750), 700);
        assert_eq!(limit(&holds, 800, 750), 800);

        drop(holds.keep_after(1, 100));
        tokio::time::advance(MAX_HOLD).await;
        assert_eq!(limit(&holds, 500, 0), 500);
    }

    #[tokio::test]
    async fn a_hold_ends_when_it_keeps_too_many_bytes() {
        let holds = Holds::default();
        let mut hold = holds.keep_after(1, 100);
        assert_eq!(limit(&holds, 200, 0), 100);
        assert_eq!(limit(&holds, 1200, 0), 100);
        // What the follower has taken meanwhile does not count.
        assert_eq!(limit(&holds, 2200, 300), 300);
        assert_eq!(hold.try_recv(), Err(TryRecvError::Empty));
        assert_eq!(limit(&holds, 2201, 300), 2201);
        assert!(hold.now_or_never().is_some());
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_that_is_ignored_is_made_again() {
        let mut requests = 0;
        let request = || {
            requests += 1;
            let number = requests;
            async move {
                if number < 3 {
                    std::future::pending::<()>().await;
                }
                number
            }
        };
        assert_eq!(insist(request).await, 3);
    }
}
