//! The state as openraft drives it: applying entries, and taking and installing snapshots.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::{LogIdOptionExt, RaftSnapshotBuilder};
use tokio::sync::{Mutex, watch};
use tokio::task::spawn_blocking;

use crate::command::Verdict;
use crate::metrics::{Metrics, Trigger};
use crate::raft::{LogId, Membership, Payload, Snapshot, SnapshotMeta, Types};
use crate::state::{Progress, Rows, State};

/// How much log may pile up before a snapshot is due.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SnapshotInterval {
    pub(crate) entries: u64,
    pub(crate) bytes: u64,
}

#[derive(Clone)]
pub(crate) struct Machine(Arc<Inner>);

struct Inner {
    state: Arc<State>,
    /// The progress at the last snapshot. Whoever writes holds this lock, so that applying waits
    /// for a snapshot here and not inside redb, where it would block Raft's thread.
    writer: Mutex<Progress>,
    interval: SnapshotInterval,
    due: watch::Sender<Option<Trigger>>,
    voters: AtomicUsize,
    metrics: Arc<Metrics>,
}

impl Machine {
    pub(crate) fn new(
        state: Arc<State>,
        interval: SnapshotInterval,
        metrics: Arc<Metrics>,
    ) -> io::Result<Self> {
        let view = state.view()?;
        let machine = Self(Arc::new(Inner {
            state,
            writer: Mutex::new(view.last_snapshot()?.unwrap_or_default()),
            interval,
            due: watch::Sender::new(None),
            voters: AtomicUsize::new(0),
            metrics,
        }));
        machine.count_voters()?;
        Ok(machine)
    }

    /// Holds a cause from when a snapshot falls due until one is taken.
    pub(crate) fn snapshot_due(&self) -> watch::Receiver<Option<Trigger>> {
        self.0.due.subscribe()
    }

    /// Whether the applied membership has a single voter.
    pub(crate) fn has_one_voter(&self) -> bool {
        self.0.voters.load(Ordering::SeqCst) == 1
    }

    fn count_voters(&self) -> io::Result<()> {
        let voters = self.0.state.view()?.membership()?.voter_ids().count();
        self.0.voters.store(voters, Ordering::SeqCst);
        self.0.metrics.members.set(voters as u64);
        Ok(())
    }

    fn request_snapshot(&self, trigger: Trigger) {
        self.0.due.send_if_modified(|due| {
            let first = due.is_none();
            due.get_or_insert(trigger);
            first
        });
    }

    fn advanced(&self, now: &Progress, snapshot: &Progress) {
        let metrics = &self.0.metrics;
        let entries = now.applied.next_index() - snapshot.applied.next_index();
        let bytes = now.log_bytes - snapshot.log_bytes;
        metrics.applied_index.set(now.applied.index().unwrap_or(0));
        metrics.values.set(now.values);
        metrics.value_bytes.set(now.value_bytes);
        metrics.bytes_since_snapshot.set(bytes);
        if bytes >= self.0.interval.bytes {
            self.request_snapshot(Trigger::Bytes);
        } else if entries >= self.0.interval.entries {
            self.request_snapshot(Trigger::Entries);
        }
    }

    fn count(&self, verdict: &Verdict) {
        let metrics = &self.0.metrics;
        match verdict {
            Verdict::Applied(outcomes) => {
                metrics.batches.inc();
                metrics.mutations.inc_by(outcomes.len() as u64);
            }
            Verdict::Replayed(_) | Verdict::Stale => metrics.replays.inc(),
            Verdict::Gap => metrics.gaps.inc(),
            Verdict::Skipped { command_id } => {
                let command_id = command_id.map_or("unknown".into(), |id| id.to_string());
                tracing::warn!(command_id, "skipped a log entry that is not one of ours");
                metrics.skipped.with_label_values(&[command_id]).inc();
                self.request_snapshot(Trigger::Incompatible);
            }
            Verdict::NoBatch => {}
        }
    }

    /// Runs a durable commit off Raft's thread, and returns the snapshot that it made.
    async fn commit_snapshot(
        &self,
        commit: impl FnOnce(&State) -> io::Result<Progress> + Send + 'static,
    ) -> io::Result<Snapshot> {
        let mut snapshot = self.0.writer.lock().await;
        let state = Arc::clone(&self.0.state);
        *snapshot = spawn_blocking(move || commit(&state)).await??;
        if let Some(trigger) = self.0.due.send_replace(None) {
            self.0.metrics.set_trigger(Some(trigger));
        }
        self.advanced(&snapshot, &snapshot);
        // Still under the lock: Raft purges the log as far as this says.
        self.current()
    }

    fn current(&self) -> io::Result<Snapshot> {
        let view = self.0.state.view()?;
        Ok(Snapshot {
            meta: view.snapshot_meta()?,
            snapshot: view.into_rows()?,
        })
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Rows;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, Membership)> {
        let meta = self.0.state.view()?.snapshot_meta()?;
        Ok((meta.last_log_id, meta.last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let snapshot = self.0.writer.lock().await;
            let (verdict, progress) = self.0.state.apply(&entry)?;
            if matches!(entry.payload, Payload::Membership(_)) {
                self.count_voters()?;
            }
            self.count(&verdict);
            self.advanced(&progress, &snapshot);
            // Only now, when a read would see the write.
            if let Some(responder) = responder {
                responder.send(verdict);
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, _: &SnapshotMeta, rows: Rows) -> io::Result<()> {
        self.commit_snapshot(|state| state.install(rows)).await?;
        self.count_voters()
    }

    /// The state as it is now, which may be newer than the last snapshot, and not yet durable.
    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        let taken = self.0.state.view()?.last_snapshot()?;
        taken.map(|_| self.current()).transpose()
    }
}

impl RaftSnapshotBuilder<Types> for Machine {
    type SnapshotData = Rows;

    /// A snapshot is a durable commit, so it costs what changed and not what is stored.
    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let (started, metrics) = (Instant::now(), &self.0.metrics);
        metrics.snapshot_in_progress.set(1);
        let state = Arc::clone(&self.0.state);
        let snapshot = async {
            spawn_blocking(move || state.write_back()).await??;
            self.commit_snapshot(State::mark_snapshot).await
        };
        let snapshot = snapshot.await;
        let took = started.elapsed().as_millis() as u64;
        metrics.snapshot_milliseconds.set(took);
        metrics.snapshot_in_progress.set(0);
        snapshot
    }
}

#[cfg(test)]
mod tests;
