//! The state file. No other module sees redb.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;

use redb::{
    Database, Durability, ReadOnlyTable, ReadableDatabase, ReadableTable, TableDefinition,
    WriteTransaction,
};
use serde::de::IgnoredAny;
use tokio::sync::SetOnce;

use super::record::{Row, Rows, TABLES, Table};
use crate::error::{damage, is_damage};

type Raw = &'static [u8];

pub(super) struct Disk {
    database: Database,
    file: File,
    alarm: Alarm,
}

/// The first damage that any reader met.
#[derive(Clone, Default)]
struct Alarm(Arc<SetOnce<String>>);

impl Alarm {
    fn note(&self, error: &io::Error) {
        if is_damage(error) {
            drop(self.0.set(error.to_string()));
        }
    }
}

/// The file's tables at one moment. Later commits do not show, and cannot reuse its pages.
pub(super) struct Stored(Vec<ReadOnlyTable<Raw, Raw>>, Alarm);

/// A commit in the making.
pub(super) struct Commit(WriteTransaction);

impl Disk {
    pub(super) fn open(path: &Path, cache_bytes: usize) -> io::Result<Self> {
        let open = || {
            Database::builder()
                .set_cache_size(cache_bytes)
                // Our checksums cover rows. Only this covers the pages that lead to them.
                .set_check_integrity_on_open(true)
                .create(path)
        };
        let disk = Self {
            database: parsed(|| open().map_err(failure))?,
            file: File::open(path)?,
            alarm: Alarm::default(),
        };
        let commit = disk.begin(false)?;
        commit.create_tables()?;
        commit.finish()?;
        Ok(disk)
    }

    pub(super) fn stored(&self) -> io::Result<Stored> {
        let transaction = self.database.begin_read().map_err(failure)?;
        let tables = TABLES.map(|table| transaction.open_table(definition(table)));
        let tables = tables.into_iter().collect::<Result<_, _>>();
        Ok(Stored(tables.map_err(failure)?, self.alarm.clone()))
    }

    pub(super) async fn damaged(&self) -> io::Error {
        damage(self.alarm.0.wait().await)
    }

    /// A commit that is not `durable` is lost in a crash, unless a durable one has followed it.
    pub(super) fn begin(&self, durable: bool) -> io::Result<Commit> {
        let mut transaction = self.database.begin_write().map_err(failure)?;
        // Spares a repair of the whole file after a crash.
        transaction.set_quick_repair(durable);
        if !durable {
            let set = transaction.set_durability(Durability::None);
            set.map_err(failure)?;
        }
        Ok(Commit(transaction))
    }

    /// Writes out most of what the next durable commit would, without holding up other commits.
    pub(super) fn write_back(&self) -> io::Result<()> {
        self.file.sync_data()
    }
}

impl Commit {
    /// Stores records under their keys, and removes the keys that have none.
    pub(super) fn change<'a>(
        &self,
        table: Table,
        changes: impl IntoIterator<Item = (&'a [u8], Option<&'a [u8]>)>,
    ) -> io::Result<()> {
        let mut table = self.0.open_table(definition(table)).map_err(failure)?;
        for (key, record) in changes {
            let changed = match record {
                Some(record) => table.insert(key, record),
                None => table.remove(key),
            };
            changed.map_err(failure)?;
        }
        Ok(())
    }

    pub(super) fn clear(&self) -> io::Result<()> {
        for table in TABLES {
            self.0.delete_table(definition(table)).map_err(failure)?;
        }
        self.create_tables()
    }

    pub(super) fn finish(self) -> io::Result<()> {
        self.0.commit().map_err(failure)
    }

    fn create_tables(&self) -> io::Result<()> {
        TABLES.into_iter().try_for_each(|one| self.change(one, []))
    }
}

impl Stored {
    pub(super) fn get<T>(
        &self,
        table: Table,
        key: &[u8],
        read: impl FnOnce(&[u8]) -> io::Result<T>,
    ) -> io::Result<Option<T>> {
        let rows = &self.0[table as usize];
        let find = || {
            if let Some(record) = rows.get(key).map_err(failure)? {
                return read(record.value()).map(Some);
            }
            // A damaged key is not found, but the search for it ends beside it.
            let before = rows.range(..key).map_err(failure)?.next_back();
            let after = rows.range(key..).map_err(failure)?.next();
            for row in [before, after].into_iter().flatten() {
                let (key, record) = row.map_err(failure)?;
                table.unseal::<IgnoredAny>(key.value(), record.value())?;
            }
            Ok(None)
        };
        parsed(find).inspect_err(|error| self.1.note(error))
    }

    /// The keys in `range`, of a table whose records have no body.
    pub(super) fn keys(
        &self,
        table: Table,
        range: Range<&[u8]>,
    ) -> io::Result<impl Iterator<Item = io::Result<Vec<u8>>>> {
        let rows = self.0[table as usize].range(range).map_err(failure)?;
        let keys = rows.map(move |row| {
            let (key, record) = row.map_err(failure)?;
            table.unseal::<()>(key.value(), record.value())?;
            Ok(key.value().to_vec())
        });
        Ok(keys.map(|key| key.inspect_err(|error| self.1.note(error))))
    }

    pub(super) fn rows(&self) -> io::Result<Rows> {
        let mut all: Rows = Box::new(std::iter::empty());
        for table in TABLES {
            let rows = self.0[table as usize].range_owned(..).map_err(failure)?;
            all = Box::new(all.chain(rows.map(move |row| {
                let (key, record) = row.map_err(failure)?;
                let (key, record) = (key.value().to_vec(), record.value().to_vec());
                let row = Row { table, key, record };
                row.check().map(|()| row)
            })));
        }
        let alarm = self.1.clone();
        Ok(Box::new(all.map(move |row| {
            row.inspect_err(|error| alarm.note(error))
        })))
    }
}

/// redb panics on some damaged pages.
fn parsed<T>(read: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    catch_unwind(AssertUnwindSafe(read))
        .unwrap_or_else(|_| Err(damage("the state file cannot be parsed")))
}

fn definition(table: Table) -> TableDefinition<'static, Raw, Raw> {
    TableDefinition::new(table.name())
}

/// Keeps the difference between a failing disk and damaged content.
fn failure(error: impl Into<redb::Error>) -> io::Error {
    match error.into() {
        redb::Error::Io(error) => error,
        error @ redb::Error::Corrupted(_) => damage(format_args!("the state file: {error}")),
        error => io::Error::other(error.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::super::record::seal;
    use super::*;

    #[test]
    fn a_key_that_is_damaged_in_an_open_file_is_not_taken_for_absent() {
        let key = |number: u32| format!("key-{number:04}-end").into_bytes();
        // In its first, a middle and its last byte, so that it sorts far off or close by.
        for (offset, bit) in [(0, 1), (0, 4), (7, 1), (11, 1), (11, 4)] {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("state");
            let disk = Disk::open(&path, 0).unwrap();
            let rows: Vec<_> = (0..20).map(key).map(|key| (seal(&key, &()), key)).collect();
            let commit = disk.begin(true).unwrap();
            let changes = rows
                .iter()
                .map(|(record, key)| (&key[..], Some(&record[..])));
            commit.change(Table::Values, changes).unwrap();
            commit.finish().unwrap();
            let get = |key: &[u8]| disk.stored()?.get(Table::Values, key, |_| Ok(()));
            assert_eq!(get(&key(99)).unwrap(), None);

            let (bytes, lost) = (std::fs::read(&path).unwrap(), key(7));
            let at = offset + bytes.windows(lost.len()).position(|it| it == lost).unwrap();
            let file = File::options().write(true).open(&path).unwrap();
            file.write_all_at(&[bytes[at] ^ bit], at as u64).unwrap();
            assert!(is_damage(&get(&lost).unwrap_err()), "{offset} {bit}");
        }
    }
}
