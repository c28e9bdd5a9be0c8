//! What the log has built so far, kept in a file so that memory does not grow with the data.
//!
//! Applying an entry changes only memory. Now and then those changes are frozen and written to
//! the file, while later entries go on being applied. Only a snapshot syncs the file: the log can
//! redo the rest, and is purged no further than a snapshot reached.

mod apply;
pub(crate) mod blobs;
mod blocks;
pub(crate) mod calls;
mod disk;
pub(crate) mod files;
mod producers;
mod record;
pub(crate) mod restore;
mod row;
pub(crate) mod schedules;
mod values;
mod view;

use std::io;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};

use self::disk::Disk;
pub(crate) use self::disk::compact;
pub(crate) use self::record::{Row, Rows};
use self::record::{Table, seal};
pub use self::values::Listed;
pub(crate) use self::values::{Value, first_expiry_after, listed, listed_by_id, value};
pub(crate) use self::view::View;
use crate::command::Verdict;
use crate::raft::{Entry, LogId, Membership, Snapshot, SnapshotMeta};
use crate::space::Account;

// Keys of `Table::Meta`.
const PROGRESS: &[u8] = b"progress";
const MEMBERSHIP: &[u8] = b"membership";
const SNAPSHOT: &[u8] = b"snapshot";
const LEVEL: &[u8] = b"level";
const HASHSETS: &[u8] = b"hashsets";
/// Followed by the number of a space of the gateway's own, for the bytes that it takes.
const OWN_BYTES: &[u8] = b"own-bytes";
const INSTALLED: &[u8] = b"installed";
const ADMIN_TOKEN: &[u8] = b"admin-token";

/// How far the state has come. Every entry rewrites it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Progress {
    pub(crate) applied: Option<LogId>,
    /// The latest stamp of any entry. Expiry is judged by this alone.
    pub(crate) time: u64,
    /// The size of all envelopes ever applied.
    pub(crate) log_bytes: u64,
    /// The revision of the last value written.
    pub(crate) revision: u64,
    /// The number and total size of the values held, with those expired but not yet swept.
    pub(crate) values: u64,
    pub(crate) value_bytes: u64,
    pub(crate) account: Account,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) restore: Option<restore::Restore>,
}

/// Entries may be applied at any time, but only one caller at a time may write to the file.
pub(crate) struct State {
    current: RwLock<Arc<View>>,
    /// Held from reading `current` to replacing it, which readers need not wait for.
    changing: Mutex<()>,
    sync_log: OnceLock<Box<dyn Fn() -> io::Result<()> + Send + Sync>>,
    // Last, since the file closes only once no view of it is left.
    disk: Disk,
}

impl State {
    pub(crate) fn open(path: &Path, cache_bytes: usize) -> io::Result<Self> {
        let disk = Disk::open(path, cache_bytes)?;
        Ok(Self {
            current: RwLock::new(Arc::new(View::of(Arc::new(disk.stored()?)))),
            changing: Mutex::new(()),
            sync_log: OnceLock::new(),
            disk,
        })
    }

    /// A quorum may commit an entry before this node has synced it. Syncing the log first means
    /// that a state found ahead of its log shows damage, and not a crash.
    pub(crate) fn before_each_sync(
        &self,
        sync_log: impl Fn() -> io::Result<()> + Send + Sync + 'static,
    ) {
        self.sync_log.get_or_init(|| Box::new(sync_log));
    }

    fn sync_log(&self) -> io::Result<()> {
        self.sync_log.get().map_or(Ok(()), |sync| sync())
    }

    /// Waits until any reader meets damage in the file.
    pub(crate) async fn damaged(&self) -> io::Error {
        self.disk.damaged().await
    }

    /// Reads on through the file for up to `time`, so that damage is found while peers still have
    /// good copies. Returns whether all of it has been read since it was opened.
    pub(crate) fn check(&self, time: Duration) -> io::Result<bool> {
        self.disk.check(time)
    }

    /// The state as it is now. Holding it keeps the file from reusing pages.
    pub(crate) fn view(&self) -> Arc<View> {
        Arc::clone(&self.current.read())
    }

    /// The state as the file has it, which may be ahead of the last sync.
    pub(crate) fn written(&self) -> View {
        View::of(Arc::clone(&self.view().stored))
    }

    /// How much memory is taken by changes that no flush has begun to write.
    pub(crate) fn unwritten_bytes(&self) -> usize {
        self.view().recent.bytes
    }

    pub(crate) fn apply(&self, entry: &Entry) -> io::Result<(Verdict, Progress)> {
        self.change(|view| apply::apply(view, entry))
    }

    /// Moves what was applied from memory to the file.
    pub(crate) fn flush(&self) -> io::Result<()> {
        self.write(false, |_| Ok(()))
    }

    /// Writes out most of what the next sync would. It may run beside a flush.
    pub(crate) fn write_back(&self) -> io::Result<()> {
        self.disk.write_back()
    }

    /// Makes all that was applied durable.
    pub(crate) fn sync(&self) -> io::Result<()> {
        self.write(true, |_| Ok(()))
    }

    /// Syncs, and records how far that reached.
    pub(crate) fn mark_snapshot(&self) -> io::Result<()> {
        self.write(true, |view| {
            view.put(Table::Meta, SNAPSHOT, &view.progress()?);
            Ok(())
        })
    }

    /// Replaces the whole state with another node's, durably, or not at all.
    pub(crate) fn install(&self, rows: Rows) -> io::Result<()> {
        let commit = self.disk.begin(true)?;
        commit.clear()?;
        let mut applied = None;
        for row in rows {
            let row = row?;
            row.check()?;
            let Row { table, key, record } = row;
            if table == Table::Meta && key == PROGRESS {
                applied = table.unseal::<Progress>(&key, &record)?.applied;
            }
            commit.change(table, [(&*key, Some(&*record))])?;
        }
        commit.change(
            Table::Meta,
            [(INSTALLED, Some(&*seal(INSTALLED, &applied)))],
        )?;
        self.sync_log()?;
        commit.finish()?;
        self.change(|view| {
            *view = View::of(Arc::new(self.disk.stored()?));
            Ok(())
        })?;
        self.mark_snapshot()
    }

    fn write(
        &self,
        durable: bool,
        last_change: impl FnOnce(&mut View) -> io::Result<()>,
    ) -> io::Result<()> {
        let frozen = self.change(|view| {
            // Writing later changes without those would leave a hole in the file.
            if view.frozen.bytes > 0 {
                return Err(io::Error::other(
                    "an earlier write to the state file failed",
                ));
            }
            last_change(view)?;
            view.frozen = std::mem::take(&mut view.recent);
            Ok(view.frozen.clone())
        })?;
        let commit = self.disk.begin(durable)?;
        if frozen.bytes == 0 && !durable {
            // Beginning has shown that the file still works.
            return Ok(());
        }
        frozen.write_to(&commit)?;
        // Also for a commit that is not durable, since closing the file makes it so.
        self.sync_log()?;
        commit.finish()?;
        let stored = Arc::new(self.disk.stored()?);
        self.change(|view| {
            (view.frozen, view.stored) = (Default::default(), stored);
            Ok(())
        })
    }

    /// Readers see all of the change, or none of it if it fails.
    fn change<T>(&self, change: impl FnOnce(&mut View) -> io::Result<T>) -> io::Result<T> {
        let _changing = self.changing.lock();
        let before = self.view();
        let mut view = View::clone(&before);
        let result = change(&mut view)?;
        *self.current.write() = Arc::new(view);
        Ok(result)
    }
}

impl View {
    pub(crate) fn progress(&self) -> io::Result<Progress> {
        Ok(self.get(Table::Meta, PROGRESS)?.unwrap_or_default())
    }

    pub(crate) fn membership(&self) -> io::Result<Membership> {
        Ok(self.get(Table::Meta, MEMBERSHIP)?.unwrap_or_default())
    }

    /// The highest level of command that may be proposed.
    pub(crate) fn level(&self) -> io::Result<u32> {
        Ok(self
            .get(Table::Meta, LEVEL)?
            .unwrap_or(crate::levels::FIRST))
    }

    /// How many of the values held are hashsets.
    pub(crate) fn hashsets(&self) -> io::Result<u64> {
        Ok(self.get(Table::Meta, HASHSETS)?.unwrap_or(0))
    }

    /// The progress at the last snapshot.
    pub(crate) fn last_snapshot(&self) -> io::Result<Option<Progress>> {
        self.get(Table::Meta, SNAPSHOT)
    }

    /// How far the last snapshot from a leader reached.
    pub(crate) fn installed(&self) -> io::Result<Option<LogId>> {
        Ok(self.get(Table::Meta, INSTALLED)?.flatten())
    }

    pub(crate) fn admin_token(&self) -> io::Result<Option<String>> {
        self.get(Table::Meta, ADMIN_TOKEN)
    }

    /// The snapshot of a view that came from [`State::written`].
    pub(crate) fn snapshot(&self) -> io::Result<Snapshot> {
        let meta = SnapshotMeta {
            last_log_id: self.progress()?.applied,
            last_membership: self.membership()?,
        };
        let snapshot = self.stored.rows()?;
        Ok(Snapshot { meta, snapshot })
    }
}

#[cfg(test)]
mod tests;
