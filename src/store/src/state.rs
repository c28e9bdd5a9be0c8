//! What the log has built so far, kept in redb so that memory does not grow with the data.
//!
//! Applying commits without a sync, since the log can redo it. Only [`State::sync`] and
//! [`State::mark_snapshot`] reach the disk, and the log is purged no further than they reached.

mod apply;
mod tables;
mod values;

use std::fs::File;
use std::io;
use std::path::Path;

use redb::{Database, Durability, ReadableDatabase, WriteTransaction};
use serde::{Deserialize, Serialize};

use self::tables::{Edit, Read, Table, failure};
pub(crate) use self::tables::{Rows, View};
pub use self::values::Listed;
pub(crate) use self::values::{first_expiry_after, listed, value};
use crate::command::Verdict;
use crate::error::damage;
use crate::raft::{Entry, LogId, Membership, SnapshotMeta};

// Keys of `Table::Meta`.
const PROGRESS: &[u8] = b"progress";
const MEMBERSHIP: &[u8] = b"membership";
const SNAPSHOT: &[u8] = b"snapshot";
const ADMIN_TOKEN: &[u8] = b"admin-token";

/// How far the state has come. Every commit rewrites it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Progress {
    pub(crate) applied: Option<LogId>,
    /// The latest stamp of any entry. Expiry is judged by this alone.
    pub(crate) time: u64,
    /// The size of all envelopes ever applied.
    pub(crate) log_bytes: u64,
    /// The number of values ever written.
    pub(crate) revision: u64,
    /// The number and total size of the values held, with those expired but not yet swept.
    pub(crate) values: u64,
    pub(crate) value_bytes: u64,
}

pub(crate) struct State {
    database: Database,
    file: File,
}

impl State {
    pub(crate) fn open(path: &Path, cache_bytes: usize) -> io::Result<Self> {
        let open = || {
            Database::builder()
                .set_cache_size(cache_bytes)
                // Our checksums cover what a lookup finds. Only this notices what it no longer finds.
                .set_check_integrity_on_open(true)
                .create(path)
        };
        // redb panics on some damaged pages.
        let opened = std::panic::catch_unwind(open);
        let opened = opened.map_err(|_| damage("the state file cannot be parsed"))?;
        let database = opened.map_err(failure)?;
        let state = Self {
            database,
            file: File::open(path)?,
        };
        state.write(Durability::None, |edit| edit.create_tables())?;
        Ok(state)
    }

    /// The state as it is now. Later writes do not show, and cannot reuse its pages.
    pub(crate) fn view(&self) -> io::Result<View> {
        Ok(View::new(self.database.begin_read().map_err(failure)?))
    }

    pub(crate) fn apply(&self, entry: &Entry) -> io::Result<(Verdict, Progress)> {
        self.write(Durability::None, |edit| apply::apply(edit, entry))
    }

    /// Writes out most of what the next sync would, without keeping writers waiting.
    pub(crate) fn write_back(&self) -> io::Result<()> {
        self.file.sync_data()
    }

    /// Makes all that was applied durable.
    pub(crate) fn sync(&self) -> io::Result<()> {
        self.write(Durability::Immediate, |_| Ok(()))
    }

    /// Syncs, and records how far that reached.
    pub(crate) fn mark_snapshot(&self) -> io::Result<Progress> {
        self.write(Durability::Immediate, mark)
    }

    /// Replaces the whole state with another node's, durably, or not at all.
    pub(crate) fn install(&self, rows: Rows) -> io::Result<Progress> {
        let transaction = self.begin(Durability::Immediate)?;
        tables::clear(&transaction)?;
        commit(transaction, |edit| {
            edit.create_tables()?;
            for row in rows {
                edit.put_row(&row?)?;
            }
            mark(edit)
        })
    }

    fn write<T>(
        &self,
        durability: Durability,
        change: impl FnOnce(&mut Edit<'_>) -> io::Result<T>,
    ) -> io::Result<T> {
        commit(self.begin(durability)?, change)
    }

    fn begin(&self, durability: Durability) -> io::Result<WriteTransaction> {
        let mut transaction = self.database.begin_write().map_err(failure)?;
        // Spares a walk of the whole file after a crash.
        transaction.set_quick_repair(matches!(durability, Durability::Immediate));
        transaction.set_durability(durability).map_err(failure)?;
        Ok(transaction)
    }
}

fn commit<T>(
    transaction: WriteTransaction,
    change: impl FnOnce(&mut Edit<'_>) -> io::Result<T>,
) -> io::Result<T> {
    let result = change(&mut Edit::new(&transaction))?;
    transaction.commit().map_err(failure)?;
    Ok(result)
}

fn mark(edit: &mut Edit<'_>) -> io::Result<Progress> {
    let progress = edit.get(Table::Meta, PROGRESS)?.unwrap_or_default();
    edit.put(Table::Meta, SNAPSHOT, &progress)?;
    Ok(progress)
}

impl View {
    pub(crate) fn progress(&self) -> io::Result<Progress> {
        Ok(self.get(Table::Meta, PROGRESS)?.unwrap_or_default())
    }

    pub(crate) fn membership(&self) -> io::Result<Membership> {
        Ok(self.get(Table::Meta, MEMBERSHIP)?.unwrap_or_default())
    }

    /// The progress at the last snapshot.
    pub(crate) fn last_snapshot(&self) -> io::Result<Option<Progress>> {
        self.get(Table::Meta, SNAPSHOT)
    }

    pub(crate) fn admin_token(&self) -> io::Result<Option<String>> {
        self.get(Table::Meta, ADMIN_TOKEN)
    }

    pub(crate) fn snapshot_meta(&self) -> io::Result<SnapshotMeta> {
        Ok(SnapshotMeta {
            last_log_id: self.progress()?.applied,
            last_membership: self.membership()?,
        })
    }
}

#[cfg(test)]
mod tests;
