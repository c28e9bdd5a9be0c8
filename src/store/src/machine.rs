//! The state as openraft drives it: applying entries, and taking and installing snapshots.

use std::convert::Infallible;
use std::future::pending;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::{LogIdOptionExt, RaftSnapshotBuilder};
use tokio::sync::{Mutex, Notify, watch};
use tokio::task::spawn_blocking;

use crate::command::Verdict;
use crate::metrics::{Metrics, Trigger};
use crate::raft::{Entry, LogId, Membership, Payload, Snapshot, SnapshotMeta, Types};
use crate::state::{Progress, Rows, State, View};

/// Enough changes to share the cost of a commit.
const FLUSH_BYTES: usize = 4 << 20;
const FLUSH_PERIOD: Duration = Duration::from_secs(5);
/// Enough changes to keep writes going during a snapshot.
const MAX_UNWRITTEN_BYTES: usize = 8 << 20;
const CHECK_STEP: Duration = Duration::from_millis(20);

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
    /// Held by whoever writes to the state's file, which is never done on Raft's thread.
    file: Arc<Mutex<()>>,
    worth_flushing: Notify,
    pace: crate::space::relief::Pace,
    last_snapshot: parking_lot::Mutex<Progress>,
    interval: SnapshotInterval,
    due: watch::Sender<Option<Trigger>>,
    progress: watch::Sender<Progress>,
    metrics: Arc<Metrics>,
}

impl Machine {
    pub(crate) fn new(
        state: Arc<State>,
        interval: SnapshotInterval,
        metrics: Arc<Metrics>,
    ) -> io::Result<Self> {
        let last_snapshot = state.view().last_snapshot()?.unwrap_or_default();
        let progress = state.view().progress()?;
        let machine = Self(Arc::new(Inner {
            state,
            file: Arc::default(),
            worth_flushing: Notify::new(),
            pace: Default::default(),
            last_snapshot: last_snapshot.into(),
            interval,
            due: watch::Sender::new(None),
            progress: watch::Sender::new(progress),
            metrics,
        }));
        machine.count_voters()?;
        machine.advanced(&progress);
        Ok(machine)
    }

    /// Holds a cause from when a snapshot falls due until one is taken.
    pub(crate) fn snapshot_due(&self) -> watch::Receiver<Option<Trigger>> {
        self.0.due.subscribe()
    }

    /// Waits until a read would see the entry at `index`.
    pub(crate) async fn applied(&self, index: u64) {
        let mut progress = self.0.progress.subscribe();
        drop(
            progress
                .wait_for(|now| now.applied.index() >= Some(index))
                .await,
        );
    }

    pub(crate) fn last_applied(&self) -> Option<LogId> {
        self.0.progress.borrow().applied
    }

    pub(crate) fn progress(&self) -> Progress {
        *self.0.progress.borrow()
    }

    /// The log's time.
    pub(crate) fn time(&self) -> u64 {
        self.0.progress.borrow().time
    }

    fn count_voters(&self) -> io::Result<()> {
        let voters = self.0.state.view().membership()?.voter_ids().count();
        self.0.metrics.members.set(voters as u64);
        Ok(())
    }

    pub(crate) fn request_snapshot(&self, trigger: Trigger) {
        self.0.due.send_if_modified(|due| {
            let first = due.is_none();
            due.get_or_insert(trigger);
            first
        });
    }

    fn advanced(&self, now: &Progress) {
        let (metrics, snapshot) = (&self.0.metrics, *self.0.last_snapshot.lock());
        let entries = now.applied.next_index() - snapshot.applied.next_index();
        let bytes = now.log_bytes - snapshot.log_bytes;
        self.0.progress.send_replace(*now);
        metrics.applied_index.set(now.applied.index().unwrap_or(0));
        metrics.value_bytes.set(now.value_bytes);
        metrics.bytes_since_snapshot.set(bytes);
        if bytes >= self.0.interval.bytes {
            self.request_snapshot(Trigger::Bytes);
        } else if entries >= self.0.interval.entries {
            self.request_snapshot(Trigger::Entries);
        }
    }

    fn count(&self, entry: &Entry, verdict: &Verdict) {
        let metrics = &self.0.metrics;
        match verdict {
            Verdict::Applied(outcomes) => metrics.count_applied(entry, outcomes.len()),
            Verdict::Replayed(_) | Verdict::Stale => metrics.replays.inc(),
            Verdict::Gap => metrics.gaps.inc(),
            Verdict::Skipped { command_id } => {
                tracing::warn!(command_id, "skipped a log entry that is not one of ours");
                metrics.count_skipped(entry, *command_id);
                self.request_snapshot(Trigger::Incompatible);
            }
            Verdict::NoBatch => {}
        }
    }

    /// Moves changes to the file whenever enough have gathered, and now and then for the rest.
    /// Ends when the file fails: redb refuses to read or write again until it is reopened.
    pub(crate) async fn keep_flushing(&self) -> io::Result<Infallible> {
        loop {
            let _ = tokio::time::timeout(FLUSH_PERIOD, self.0.worth_flushing.notified()).await;
            self.write_file(State::flush).await?;
        }
    }

    /// Reads the whole file once, in at most a fifth of one core's time, and then waits for any
    /// other reader to meet damage.
    pub(crate) async fn find_damage(&self) -> io::Result<Infallible> {
        let check = async {
            loop {
                tokio::time::sleep(4 * CHECK_STEP).await;
                let state = Arc::clone(&self.0.state);
                if spawn_blocking(move || state.check(CHECK_STEP)).await?? {
                    return pending().await;
                }
            }
        };
        tokio::select! {
            biased;
            error = self.0.state.damaged() => Err(error),
            result = check => result,
        }
    }

    /// Waits only if the file cannot keep up.
    async fn make_room(&self) -> io::Result<()> {
        match self.0.state.unwritten_bytes() {
            MAX_UNWRITTEN_BYTES.. => drop(self.write_file(State::flush).await?),
            FLUSH_BYTES.. if self.0.file.try_lock().is_ok() => self.0.worth_flushing.notify_one(),
            _ => {}
        }
        Ok(())
    }

    /// Returns what the file then holds.
    async fn write_file(
        &self,
        write: impl FnOnce(&State) -> io::Result<()> + Send + 'static,
    ) -> io::Result<View> {
        let state = Arc::clone(&self.0.state);
        let file = Arc::clone(&self.0.file).lock_owned().await;
        let written = spawn_blocking(move || {
            let _file = file;
            write(&state).map(|()| state.written())
        });
        written.await?
    }

    /// Makes all that was applied durable, without counting it as a snapshot.
    pub(crate) async fn sync(&self) -> io::Result<()> {
        self.write_file(State::sync).await.map(drop)
    }

    fn snapshot_taken(&self, durable: &View) -> io::Result<()> {
        let mut last = self.0.last_snapshot.lock();
        // A snapshot that was built before an install may be reported after it.
        *last = std::cmp::max_by_key(*last, durable.progress()?, |it| it.applied);
        drop(last);
        if let Some(trigger) = self.0.due.send_replace(None) {
            self.0.metrics.set_trigger(Some(trigger));
        }
        self.advanced(&self.0.state.view().progress()?);
        Ok(())
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Rows;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, Membership)> {
        let view = self.0.state.view();
        Ok((view.progress()?.applied, view.membership()?))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let (verdict, progress) = self.0.state.apply(&entry)?;
            if matches!(entry.payload, Payload::Membership(_)) {
                self.count_voters()?;
            }
            self.count(&entry, &verdict);
            self.advanced(&progress);
            // Only now, when a read would see the write.
            if let Some(responder) = responder {
                responder.send(verdict);
            }
            if self.0.pace.wants_sync(&progress.account) {
                self.sync().await?;
            }
            self.make_room().await?;
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, _: &SnapshotMeta, rows: Rows) -> io::Result<()> {
        let durable = self.write_file(|state| state.install(rows)).await?;
        self.snapshot_taken(&durable)?;
        self.count_voters()
    }

    /// The state as the file has it, which may be newer than the last snapshot, and not yet durable.
    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        let written = self.0.state.written();
        let taken = written.last_snapshot()?;
        taken.map(|_| written.snapshot()).transpose()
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
            let durable = self.write_file(State::mark_snapshot).await?;
            self.snapshot_taken(&durable)?;
            durable.snapshot()
        };
        let snapshot = snapshot.await;
        let took = started.elapsed().as_secs_f64();
        metrics.snapshot_seconds.set(took);
        metrics.snapshot_in_progress.set(0);
        snapshot
    }
}

#[cfg(test)]
mod tests;
