//! Ordered tables of checksummed records. No other file reads or writes redb's rows.
//!
//! A record is a CRC-32 of its key and body, then the body in MessagePack. redb does not check
//! what it reads, so without this a damaged value would be served as good.

use std::cell::OnceCell;
use std::io;
use std::ops::Range;

use redb::{ReadOnlyTable, ReadTransaction, ReadableTable, TableDefinition, WriteTransaction};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::damage;

type Raw = &'static [u8];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Table {
    /// Single records by name, and each producer's last batch.
    Meta,
    Values,
    /// The bulk of large values.
    Pieces,
    /// Every value's key, in order of expiry.
    Expiries,
}

const TABLES: [Table; 4] = [Table::Meta, Table::Values, Table::Pieces, Table::Expiries];

impl Table {
    fn name(self) -> &'static str {
        match self {
            Self::Meta => "meta",
            Self::Values => "values",
            Self::Pieces => "pieces",
            Self::Expiries => "expiries",
        }
    }

    fn definition(self) -> TableDefinition<'static, Raw, Raw> {
        TableDefinition::new(self.name())
    }

    fn seal(key: &[u8], body: &impl Serialize) -> io::Result<Vec<u8>> {
        let mut record = Vec::with_capacity(512);
        record.extend([0; 4]);
        rmp_serde::encode::write(&mut record, body).map_err(io::Error::other)?;
        let checksum = checksum(key, &record[4..]);
        record[..4].copy_from_slice(&checksum);
        Ok(record)
    }

    fn unseal<T: DeserializeOwned>(self, key: &[u8], record: &[u8]) -> io::Result<T> {
        record
            .split_first_chunk()
            .filter(|(stored, body)| **stored == checksum(key, body))
            .and_then(|(_, body)| rmp_serde::from_slice(body).ok())
            .ok_or_else(|| damage(format_args!("a record of `{}` is damaged", self.name())))
    }
}

fn checksum(key: &[u8], body: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(key);
    hasher.update(body);
    hasher.finalize().to_be_bytes()
}

/// Keeps the difference between a failing disk and damaged content.
pub(super) fn failure(error: impl Into<redb::Error>) -> io::Error {
    match error.into() {
        redb::Error::Io(error) => error,
        error @ redb::Error::Corrupted(_) => damage(format_args!("the state file: {error}")),
        error => io::Error::other(error.to_string()),
    }
}

/// Reading, which a [`View`] and an [`Edit`] do alike.
pub(crate) trait Read {
    fn table(&self, table: Table) -> io::Result<&impl ReadableTable<Raw, Raw>>;

    fn get<T: DeserializeOwned>(&self, table: Table, key: &[u8]) -> io::Result<Option<T>> {
        let found = self.table(table)?.get(key).map_err(failure)?;
        let found = found.map(|record| table.unseal(key, record.value()));
        found.transpose()
    }

    /// The first `limit` keys in `range`, of a table whose records have no body.
    fn keys(&self, table: Table, range: Range<&[u8]>, limit: usize) -> io::Result<Vec<Vec<u8>>> {
        let rows = self.table(table)?.range(range).map_err(failure)?;
        let keys = rows.take(limit).map(|row| {
            let (key, record) = row.map_err(failure)?;
            table.unseal::<()>(key.value(), record.value())?;
            Ok(key.value().to_vec())
        });
        keys.collect()
    }
}

/// Opens a table at its first use: most transactions need few.
fn opened<T>(
    cell: &OnceCell<T>,
    open: impl FnOnce() -> Result<T, redb::TableError>,
) -> io::Result<&T> {
    if let Some(table) = cell.get() {
        return Ok(table);
    }
    let table = open().map_err(failure)?;
    Ok(cell.get_or_init(|| table))
}

/// The tables at one moment.
pub(crate) struct View {
    transaction: ReadTransaction,
    tables: [OnceCell<ReadOnlyTable<Raw, Raw>>; TABLES.len()],
}

/// One record as it is stored, checksum and all.
pub(crate) struct Row {
    pub(super) table: Table,
    pub(super) key: Vec<u8>,
    pub(super) record: Vec<u8>,
}

/// A whole state, one row at a time: what a snapshot sends.
pub(crate) type Rows = Box<dyn Iterator<Item = io::Result<Row>> + Send>;

impl View {
    pub(super) fn new(transaction: ReadTransaction) -> Self {
        let tables = Default::default();
        Self {
            transaction,
            tables,
        }
    }

    pub(crate) fn into_rows(self) -> io::Result<Rows> {
        let mut all: Rows = Box::new(std::iter::empty());
        for table in TABLES {
            let opened = self.transaction.open_table(table.definition());
            let rows = opened.map_err(failure)?.range_owned(..).map_err(failure)?;
            all = Box::new(all.chain(rows.map(move |row| {
                let (key, record) = row.map_err(failure)?;
                let (key, record) = (key.value().to_vec(), record.value().to_vec());
                Ok(Row { table, key, record })
            })));
        }
        Ok(all)
    }
}

impl Read for View {
    fn table(&self, table: Table) -> io::Result<&impl ReadableTable<Raw, Raw>> {
        let open = || self.transaction.open_table(table.definition());
        opened(&self.tables[table as usize], open)
    }
}

/// The tables inside a write transaction.
pub(crate) struct Edit<'t> {
    transaction: &'t WriteTransaction,
    tables: [OnceCell<redb::Table<'t, Raw, Raw>>; TABLES.len()],
}

impl<'t> Edit<'t> {
    pub(super) fn new(transaction: &'t WriteTransaction) -> Self {
        let tables = Default::default();
        Self {
            transaction,
            tables,
        }
    }

    pub(super) fn create_tables(&self) -> io::Result<()> {
        TABLES.iter().try_for_each(|&one| self.table(one).map(drop))
    }

    pub(super) fn put(
        &mut self,
        table: Table,
        key: &[u8],
        body: &impl Serialize,
    ) -> io::Result<()> {
        let record = Table::seal(key, body)?;
        let replaced = self.table_mut(table)?.insert(key, &*record);
        replaced.map(drop).map_err(failure)
    }

    /// Like `put`, and returns what was there, in one walk of the tree.
    pub(super) fn replace<T>(&mut self, table: Table, key: &[u8], body: &T) -> io::Result<Option<T>>
    where
        T: Serialize + DeserializeOwned,
    {
        let record = Table::seal(key, body)?;
        let old = self.table_mut(table)?.insert(key, &*record);
        let old = old.map_err(failure)?;
        old.map(|old| table.unseal(key, old.value())).transpose()
    }

    /// Stores a row of another node's state, unless it was damaged there or on the way.
    pub(super) fn put_row(&mut self, row: &Row) -> io::Result<()> {
        let Row { table, key, record } = row;
        table.unseal::<serde::de::IgnoredAny>(key, record)?;
        let replaced = self.table_mut(*table)?.insert(&**key, &**record);
        replaced.map(drop).map_err(failure)
    }

    pub(super) fn remove(&mut self, table: Table, key: &[u8]) -> io::Result<()> {
        let removed = self.table_mut(table)?.remove(key);
        removed.map(drop).map_err(failure)
    }

    fn table_mut(&mut self, table: Table) -> io::Result<&mut redb::Table<'t, Raw, Raw>> {
        self.table(table)?;
        let opened = self.tables[table as usize].get_mut();
        Ok(opened.expect("the table was opened above"))
    }
}

impl Read for Edit<'_> {
    fn table(&self, table: Table) -> io::Result<&impl ReadableTable<Raw, Raw>> {
        let open = || self.transaction.open_table(table.definition());
        opened(&self.tables[table as usize], open)
    }
}

pub(super) fn clear(transaction: &WriteTransaction) -> io::Result<()> {
    for table in TABLES {
        let deleted = transaction.delete_table(table.definition());
        deleted.map_err(failure)?;
    }
    Ok(())
}
