//! The state file, as redb's tables.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use redb::{
    Database, Durability, ReadOnlyTable, ReadableDatabase, ReadableTable, TableDefinition,
    WriteTransaction,
};

use super::blocks::Blocks;
use super::record::{Row, Rows, TABLES, Table};
use crate::error::damage;

type Raw = &'static [u8];

/// Enough to read a file of ordinary size before it is used.
const FIRST_CHECK: Duration = Duration::from_millis(300);

pub(super) struct Disk {
    database: Database,
    blocks: Blocks,
    /// The table and the key at which [`Disk::check`] goes on.
    unchecked: Mutex<(usize, Vec<u8>)>,
}

/// The file's tables at one moment. Later commits do not show, and cannot reuse its pages.
pub(super) struct Stored(Vec<ReadOnlyTable<Raw, Raw>>, Blocks);

/// A commit in the making.
pub(super) struct Commit(WriteTransaction);

impl Disk {
    pub(super) fn open(path: &Path, cache_bytes: usize) -> io::Result<Self> {
        let file = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(path)?;
        // A reader of an earlier opening may still hold it.
        file.try_lock().map_err(io::Error::other)?;
        let blocks = Blocks::new(file);
        let mut builder = Database::builder();
        builder.set_cache_size(cache_bytes);
        let disk = Self {
            database: parsed(|| builder.create_with_backend(blocks.clone()).map_err(failure))?,
            blocks,
            unchecked: Mutex::default(),
        };
        let commit = disk.begin(false)?;
        commit.create_tables()?;
        commit.finish()?;
        disk.check(FIRST_CHECK)?;
        Ok(disk)
    }

    /// Reads the next rows for up to `time`. Returns whether there are no more.
    pub(super) fn check(&self, time: Duration) -> io::Result<bool> {
        let (started, stored) = (Instant::now(), self.stored()?);
        let (table, from) = &mut *self.unchecked.lock();
        while let Some(rows) = stored.0.get(*table) {
            for row in rows.range(&*std::mem::take(from)..).map_err(failure)? {
                let (key, _) = row.map_err(failure)?;
                if started.elapsed() > time {
                    *from = key.value().to_vec();
                    return Ok(false);
                }
            }
            *table += 1;
        }
        Ok(true)
    }

    pub(super) fn stored(&self) -> io::Result<Stored> {
        let transaction = self.database.begin_read().map_err(failure)?;
        let tables = TABLES.map(|table| transaction.open_table(definition(table)));
        let tables = tables.into_iter().collect::<Result<_, _>>();
        Ok(Stored(tables.map_err(failure)?, self.blocks.clone()))
    }

    pub(super) async fn damaged(&self) -> io::Error {
        damage(self.blocks.alarm.wait().await)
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
        self.blocks.file.sync_data()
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
        let record = self.0[table as usize].get(key).map_err(failure)?;
        let body = record.map(|record| read(record.value())).transpose();
        body.inspect_err(|error| self.1.note(error))
    }

    /// The keys in `range`.
    pub(super) fn keys(
        &self,
        table: Table,
        range: Range<&[u8]>,
    ) -> io::Result<impl Iterator<Item = io::Result<Vec<u8>>>> {
        let rows = self.0[table as usize].range(range).map_err(failure)?;
        let keys = rows.map(move |row| {
            let (key, record) = row.map_err(failure)?;
            table.unseal::<serde::de::IgnoredAny>(key.value(), record.value())?;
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

/// Gives the free pages of a state file that is not open back to the file system. Only if
/// there is then still `no_room` does it repack the other pages, which takes much longer.
pub(crate) fn compact(path: &Path, no_room: impl Fn() -> bool) -> io::Result<()> {
    let mut disk = Disk::open(path, 4 << 20)?;
    let mut compact = |mode| disk.database.compact(mode).map_err(failure);
    compact(redb::CompactionMode::Balanced)?;
    if no_room() {
        compact(redb::CompactionMode::Maximum)?;
    }
    Ok(())
}

/// redb panics on a file whose length is not what its header says.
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
    use crate::error::is_damage;

    fn key(number: u32) -> Vec<u8> {
        format!("key-{number:04}-end").into_bytes()
    }

    /// Enough rows for a page that only points to others.
    fn filled(path: &Path) -> Disk {
        let disk = Disk::open(path, 0).unwrap();
        let rows: Vec<_> = (0..500)
            .map(key)
            .map(|key| (seal(&key, &()), key))
            .collect();
        let commit = disk.begin(true).unwrap();
        let changes = rows.iter().map(|(row, key)| (&key[..], Some(&row[..])));
        commit.change(Table::Values, changes).unwrap();
        commit.finish().unwrap();
        disk
    }

    #[test]
    fn damage_to_any_page_of_an_open_file_gives_an_error_and_never_a_wrong_answer() {
        let folder = tempfile::tempdir().unwrap();
        let mut caught = 0;
        for page in 0..40 {
            let path = folder.path().join(page.to_string());
            let disk = filled(&path);
            let junk = disk.blocks.file.write_all_at(&[7; 8], page * 4096 + 8);
            junk.unwrap();
            let get = |number| disk.stored()?.get(Table::Values, &key(number), |_| Ok(()));
            match (0..500).map(get).collect::<io::Result<Vec<_>>>() {
                Ok(found) => assert!(found.iter().all(Option::is_some), "{page}"),
                Err(error) => {
                    assert!(is_damage(&error) && disk.blocks.alarm.initialized());
                    caught += 1;
                }
            }
        }
        assert!(caught >= 4, "{caught}");
    }

    #[test]
    fn a_check_in_steps_reaches_the_last_row() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("state");
        let disk = filled(&path);
        *disk.unchecked.lock() = Default::default();
        assert!(!disk.check(Duration::ZERO).unwrap());
        let (bytes, last) = (std::fs::read(&path).unwrap(), key(499));
        let at = bytes.windows(last.len()).position(|it| it == last).unwrap();
        disk.blocks.file.write_all_at(b"x", at as u64).unwrap();
        assert!(is_damage(&disk.check(Duration::MAX).unwrap_err()));
    }
}
