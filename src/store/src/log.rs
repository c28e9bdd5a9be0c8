//! Raft's log. An append is reported only once it is synced.
//!
//! It is ours because the log crates only append to their files, which makes every sync write
//! metadata too; see `segments`.

mod format;
mod index;
mod recover;
mod segments;
mod writer;

use std::fmt::Debug;
use std::fs::File;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use futures_util::{Stream, stream};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogIdOptionExt, LogState, RaftLogReader};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use self::format::{Record, Summary, segment_path};
use self::index::{Found, Slot};
use self::segments::Segments;
use self::writer::Writer;
use crate::error::damage;
use crate::key::random;
use crate::metrics::Metrics;
use crate::raft::{Entry, LogId, NodeId, Payload, Types, Vote};

pub(crate) const APPEND_BYTES: usize = 512 << 10;

/// Who writes this log. It lives in the log, so a node that lost its votes is a new node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub(crate) node: NodeId,
    pub(crate) generation: u64,
    /// `None` while the node is empty.
    pub(crate) cluster: Option<u64>,
}

pub(crate) fn size(payload: &Payload) -> usize {
    match payload {
        Payload::Normal(proposal) => proposal.envelope.len(),
        Payload::Blank | Payload::Membership(_) => 0,
    }
}

#[derive(Clone)]
pub(crate) struct Log {
    folder: Arc<Path>,
    writer: Arc<Writer>,
    metrics: Arc<Metrics>,
}

impl Log {
    /// Opens the log in `folder`, dropping a torn tail. Other damage is an error.
    pub(crate) fn open(folder: &Path, metrics: Arc<Metrics>) -> io::Result<Self> {
        let locked = segments::lock(folder)?;
        let (index, first, end) = recover::recover(folder)?;
        let writer = Writer::start(Segments::new(folder, locked, first), index, end)?;
        Ok(Self {
            folder: folder.into(),
            writer: Arc::new(writer),
            metrics,
        })
    }

    fn summary(&self) -> Summary {
        self.writer.lock().index.summary
    }

    /// Drops the entries that the files have from memory.
    pub(crate) fn shrink_cache(&self) {
        self.writer.lock().drop_cache();
    }

    pub(crate) fn vote(&self) -> Option<Vote> {
        self.summary().vote
    }

    /// Whether no node has used this log.
    pub(crate) fn is_new(&self) -> bool {
        self.summary().identity.is_none()
    }

    pub(crate) fn identity(&self) -> Option<Identity> {
        self.summary().identity
    }

    /// Starts the next generation, and mints the node's id before the first.
    pub(crate) async fn next_generation(&self) -> io::Result<Identity> {
        let summary = self.summary();
        let last = summary.identity;
        let identity = Identity {
            node: last.map_or_else(random, |last| last.node),
            generation: last.map_or(1, |last| last.generation + 1),
            // A node that stopped before its first entry has promised that cluster nothing.
            cluster: summary.last.and(last).and_then(|last| last.cluster),
        };
        self.save_identity(identity).await?;
        Ok(identity)
    }

    pub(crate) async fn save_identity(&self, identity: Identity) -> io::Result<()> {
        self.writer.add([Record::Identity(identity)])?;
        self.sync().await
    }

    /// Reads one entry at a time, so that replaying a long log does not hold it all in memory.
    fn entries(&self, range: impl RangeBounds<u64>) -> impl Iterator<Item = io::Result<Entry>> {
        let mut range = indexes(range);
        std::iter::from_fn(move || {
            (!range.is_empty()).then_some(())?;
            let found = self.writer.lock().index.find(range.start)?;
            let entry = match found {
                Found::Cached(entry) => Ok(entry),
                Found::Stored(slot) => self.read(slot),
            };
            range.start = entry.as_ref().map_or(range.end, |it| it.log_id.index + 1);
            (range.start <= range.end).then_some(entry)
        })
    }

    fn read(&self, slot: Slot) -> io::Result<Entry> {
        let mut bytes = vec![0; slot.length];
        let file = File::open(segment_path(&self.folder, slot.place.segment))?;
        file.read_exact_at(&mut bytes, slot.place.offset as u64)?;
        match Record::read_from(&bytes) {
            Some((Record::Entry(log_id, payload), _)) if log_id == slot.id => {
                Ok(Entry { log_id, payload })
            }
            _ => Err(damage("an entry of the log is damaged")),
        }
    }

    async fn sync(&self) -> io::Result<()> {
        self.start_sync().await.map_err(io::Error::other)?
    }

    /// Waits until all that was appended is durable. Not for Raft's thread.
    pub(crate) fn sync_blocking(&self) -> io::Result<()> {
        self.start_sync()
            .blocking_recv()
            .map_err(io::Error::other)?
    }

    fn start_sync(&self) -> oneshot::Receiver<io::Result<()>> {
        let (caller, synced) = oneshot::channel();
        self.writer.sync(|result| drop(caller.send(result)));
        synced
    }
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        self.entries(range).collect()
    }

    /// What one call to a follower carries: little enough that a heartbeat can wait behind it.
    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        let (mut entries, mut bytes) = (Vec::new(), 0);
        for entry in self.entries(start..end) {
            let entry = entry?;
            bytes += size(&entry.payload);
            entries.push(entry);
            if bytes >= APPEND_BYTES {
                break;
            }
        }
        Ok(entries)
    }

    async fn entries_stream<R>(&mut self, range: R) -> impl Stream<Item = io::Result<Entry>> + Send
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        stream::iter(self.entries(range))
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.vote())
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let summary = self.summary();
        Ok(LogState {
            last_purged_log_id: summary.purged,
            last_log_id: summary.last,
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.writer.add([Record::Vote(*vote)])?;
        self.sync().await
    }

    /// Rides on the next sync: losing it only makes a restart wait for the next commit.
    async fn save_committed(&mut self, committed: Option<LogId>) -> io::Result<()> {
        if let Some(id) = committed {
            self.writer.add([Record::Commit(id)])?;
            self.metrics.committed_index.set(id.index);
        }
        Ok(())
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogId>> {
        Ok(self.summary().committed)
    }

    async fn append<I>(&mut self, entries: I, synced: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        self.writer.add(entries.into_iter().map(|entry| {
            self.metrics.last_index.set(entry.log_id.index);
            Record::Entry(entry.log_id, entry.payload)
        }))?;
        self.writer.sync(|result| synced.io_completed(result));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        if last.next_index() < self.summary().last.next_index() {
            self.writer.add([Record::Truncate(last)])?;
        }
        Ok(())
    }

    async fn purge(&mut self, upto: LogId) -> io::Result<()> {
        self.writer.add([Record::Purge(upto)])
    }
}

fn indexes(range: impl RangeBounds<u64>) -> Range<u64> {
    let start = match range.start_bound() {
        Bound::Included(&index) => index,
        Bound::Excluded(&index) => index.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(&index) => index.saturating_add(1),
        Bound::Excluded(&index) => index,
        Bound::Unbounded => u64::MAX,
    };
    start..end.max(start)
}

#[cfg(test)]
mod tests;
