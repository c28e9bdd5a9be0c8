//! Raft's log, on the `raft-log` crate. An append is reported only once it is synced.

mod field;
mod tail;

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, stream};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogIdOptionExt, LogState, RaftLogReader};
use parking_lot::RwLock;
use raft_log::api::raft_log_writer::RaftLogWriter;
use raft_log::{RaftLog, chunked_wal};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use self::field::Field;
use crate::key::random;
use crate::metrics::Metrics;
use crate::queue::MAX_BATCH_BYTES;
use crate::raft::{Entry, LogId, NodeId, Payload, Types, Vote};

const CHUNK_BYTES: usize = 4 << 20;
const APPEND_BYTES: usize = 512 << 10;
const CHUNK_RECORDS: usize = 16 * 1024;

/// Who writes this log. It lives in the log, so a node that lost its votes is a new node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub(crate) node: NodeId,
    pub(crate) generation: u64,
    /// `None` while the node is empty.
    pub(crate) cluster: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Format;

impl raft_log::Types for Format {
    type LogId = Field<LogId>;
    type LogPayload = Field<Payload>;
    type Vote = Field<Vote>;
    type UserData = Field<Identity>;
    type Callback = Synced;

    fn log_index(id: &Field<LogId>) -> u64 {
        id.0.index
    }

    fn payload_size(payload: &Field<Payload>) -> u64 {
        size(&payload.0) as u64
    }
}

fn size(payload: &Payload) -> usize {
    match payload {
        Payload::Normal(proposal) => proposal.envelope.len(),
        Payload::Blank | Payload::Membership(_) => 0,
    }
}

/// Who waits for a sync.
enum Synced {
    Append(IOFlushed<Types>),
    Caller(oneshot::Sender<io::Result<()>>),
}

impl raft_log::Callback for Synced {
    fn send(self, result: io::Result<()>) {
        match self {
            Self::Append(raft) => raft.io_completed(result),
            Self::Caller(caller) => drop(caller.send(result)),
        }
    }
}

#[derive(Clone)]
pub(crate) struct Log {
    chunks: Arc<RwLock<RaftLog<Format>>>,
    metrics: Arc<Metrics>,
}

impl Log {
    /// Opens the log in `folder`, dropping a torn tail. Other damage is an error.
    pub(crate) fn open(folder: &Path, metrics: Arc<Metrics>) -> io::Result<Self> {
        let dir = folder
            .to_str()
            .ok_or_else(|| io::Error::other("its path is not UTF-8"))?;
        let config = raft_log::Config {
            wal: chunked_wal::Config {
                read_buffer_size: Some(64 << 10),
                chunk_max_size: Some(CHUNK_BYTES),
                chunk_max_records: Some(CHUNK_RECORDS),
                // The library would also cut at damage, and drop the synced entries after it.
                truncate_incomplete_record: Some(false),
                // One batch is in flight at a time, so there is nothing to wait for.
                flush_batch_wait: Some(Duration::ZERO),
                ..chunked_wal::Config::new(dir)
            },
            // Reads fail after a truncation unless a whole chunk fits, with the entry that ends it.
            log_cache_capacity: Some(CHUNK_BYTES + MAX_BATCH_BYTES),
            log_cache_max_items: Some(CHUNK_RECORDS),
        };
        tail::drop_if_torn(folder)?;
        let chunks = RaftLog::open(Arc::new(config))?;
        Ok(Self {
            chunks: Arc::new(RwLock::new(chunks)),
            metrics,
        })
    }

    /// Drops the entries of closed files from memory.
    pub(crate) fn shrink_cache(&self) {
        self.chunks.read().drain_cache_evictable();
    }

    /// Whether no node has used this log.
    pub(crate) fn is_new(&self) -> bool {
        self.chunks.read().log_state().user_data.is_none()
    }

    /// Starts the next generation, and mints the node's id before the first.
    pub(crate) async fn next_generation(&self) -> io::Result<Identity> {
        let state = self.chunks.read().log_state().clone();
        let last = state.user_data.as_ref().map(|last| last.0);
        let identity = Identity {
            node: last.map_or_else(random, |last| last.node),
            generation: last.map_or(1, |last| last.generation + 1),
            // A node that stopped before its first entry has promised that cluster nothing.
            cluster: state.last().and(last).and_then(|last| last.cluster),
        };
        self.save_identity(identity).await?;
        Ok(identity)
    }

    pub(crate) async fn save_identity(&self, identity: Identity) -> io::Result<()> {
        self.chunks.write().save_user_data(Some(Field(identity)))?;
        self.sync().await
    }

    /// Reads one entry at a time, so that replaying a long log does not hold it all in memory.
    fn entries(&self, range: impl RangeBounds<u64>) -> impl Iterator<Item = io::Result<Entry>> {
        let mut range = indexes(range);
        std::iter::from_fn(move || {
            let record = self.chunks.read().read(range.start, range.end).next()?;
            range.start = record.as_ref().map_or(range.end, |(id, _)| id.0.index + 1);
            Some(record.map(|(Field(log_id), Field(payload))| Entry { log_id, payload }))
        })
    }

    async fn sync(&self) -> io::Result<()> {
        self.start_sync()?.await.map_err(io::Error::other)?
    }

    /// Waits until all that was appended is durable. Not for Raft's thread.
    pub(crate) fn sync_blocking(&self) -> io::Result<()> {
        self.start_sync()?
            .blocking_recv()
            .map_err(io::Error::other)?
    }

    fn start_sync(&self) -> io::Result<oneshot::Receiver<io::Result<()>>> {
        let (caller, synced) = oneshot::channel();
        let caller = Some(Synced::Caller(caller));
        self.chunks.write().flush(true, caller)?;
        Ok(synced)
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
        Ok(self.chunks.read().log_state().vote().map(|vote| vote.0))
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let chunks = self.chunks.read();
        Ok(LogState {
            last_purged_log_id: chunks.log_state().purged().map(|id| id.0),
            last_log_id: chunks.log_state().last().map(|id| id.0),
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.chunks.write().save_vote(Field(*vote))?;
        self.sync().await
    }

    /// Rides on the next sync: losing it only makes a restart wait for the next commit.
    async fn save_committed(&mut self, committed: Option<LogId>) -> io::Result<()> {
        if let Some(id) = committed {
            self.chunks.write().commit(Field(id))?;
            self.metrics.committed_index.set(id.index);
        }
        Ok(())
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogId>> {
        Ok(self.chunks.read().log_state().committed().map(|id| id.0))
    }

    async fn append<I>(&mut self, entries: I, synced: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        let mut chunks = self.chunks.write();
        chunks.append(entries.into_iter().map(|entry| {
            self.metrics.last_index.set(entry.log_id.index);
            (Field(entry.log_id), Field(entry.payload))
        }))?;
        chunks.flush(true, Some(Synced::Append(synced)))
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let mut chunks = self.chunks.write();
        if last.next_index() < chunks.log_state().last().map(|id| id.0).next_index() {
            chunks.truncate(last.next_index())?;
        }
        Ok(())
    }

    async fn purge(&mut self, upto: LogId) -> io::Result<()> {
        let mut chunks = self.chunks.write();
        chunks.purge(Field(upto))?;
        // Files are removed only after a sync.
        chunks.flush(true, None)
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
