//! The state file. No other module sees redb.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use redb::{
    Database, Durability, ReadOnlyTable, ReadableDatabase, ReadableTable, TableDefinition,
    WriteTransaction,
};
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
                // Our checksums cover what a lookup finds. Only this notices what it has lost.
                .set_check_integrity_on_open(true)
                .create(path)
        };
        // redb panics on some damaged pages.
        let opened = std::panic::catch_unwind(open);
        let opened = opened.map_err(|_| damage("the state file cannot be parsed"))?;
        let disk = Self {
            database: opened.map_err(failure)?,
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
        let found = self.0[table as usize].get(key).map_err(failure);
        let value = found.and_then(|found| found.map(|record| read(record.value())).transpose());
        value.inspect_err(|error| self.1.note(error))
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
