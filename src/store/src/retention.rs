//! When snapshots are taken, and how much log is kept behind them.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io;
use std::time::Duration;

use openraft::LogIdOptionExt;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use crate::opened::Opened;
use crate::raft::NodeId;

/// How long one follower may keep the leader from purging its log.
pub(crate) const MAX_HOLD: Duration = Duration::from_secs(30 * 60);

/// Raft ignores a request for a snapshot while it has not finished with the last.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(2);

/// The followers that were sent a snapshot and need the log that follows it.
#[derive(Default)]
pub(crate) struct Holds(Mutex<BTreeMap<NodeId, (u64, Instant)>>);

impl Holds {
    pub(crate) fn keep_after(&self, node: NodeId, index: u64) {
        self.0.lock().insert(node, (index, Instant::now()));
    }

    pub(crate) fn release(&self, node: NodeId) {
        self.0.lock().remove(&node);
    }

    /// How far towards `wanted` the log may be purged. `held` gives a follower's last entry, or
    /// `None` if this node no longer replicates to it.
    fn limit(&self, wanted: u64, held: impl Fn(NodeId) -> Option<u64>) -> u64 {
        let mut limit = wanted;
        self.0.lock().retain(|&node, (index, since)| {
            let Some(held) = held(node).filter(|_| since.elapsed() < MAX_HOLD) else {
                return false;
            };
            limit = limit.min(held.max(*index));
            held < wanted.max(*index)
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
        let taken = loop {
            raft.trigger().snapshot().await.map_err(io::Error::other)?;
            let taken = async {
                // After a restart Raft counts the replayed log as a snapshot, so ask the machine too.
                drop(due.changed().await);
                let wait = raft.wait(None);
                wait.metrics(|now| now.snapshot >= applied, "snapshot")
                    .await
            };
            if let Ok(taken) = timeout(ASK_AGAIN_AFTER, taken).await {
                break taken;
            }
        };
        let Ok(now) = taken else {
            return Err(opened.stopped().await);
        };
        // One interval stays, so that a follower that was briefly away needs no snapshot.
        let wanted = if opened.is_alone {
            now.snapshot
        } else {
            previous
        };
        if let Some(wanted) = wanted.index() {
            let held = |node| Some(now.replication.as_ref()?.get(&node)?.index().unwrap_or(0));
            let purge = opened.holds.limit(wanted, held);
            raft.trigger()
                .purge_log(purge)
                .await
                .map_err(io::Error::other)?;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_log_is_kept_for_a_follower_until_it_catches_up_or_its_time_is_over() {
        let holds = Holds::default();
        holds.keep_after(1, 100);
        assert_eq!(holds.limit(50, |_| Some(60)), 50);
        assert_eq!(holds.limit(500, |_| Some(60)), 100);
        assert_eq!(holds.limit(600, |_| Some(300)), 300);
        assert_eq!(holds.limit(700, |_| Some(750)), 700);
        assert_eq!(holds.limit(800, |_| Some(750)), 800);

        holds.keep_after(1, 100);
        tokio::time::advance(MAX_HOLD).await;
        assert_eq!(holds.limit(500, |_| Some(0)), 500);
    }
}
