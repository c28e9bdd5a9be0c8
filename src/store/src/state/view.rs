//! The tables at one moment: the state file, under two layers of changes that it does not yet have.

use std::io;
use std::ops::{Bound, Range};
use std::sync::Arc;

use rpds::RedBlackTreeMapSync;
use serde::Serialize;
use serde::de::DeserializeOwned;
use smallvec::SmallVec;

use super::disk::{Commit, Stored};
use super::record::{Row, Rows, TABLES, Table, seal};

/// A clone shares all that is not changed afterwards, so readers need no lock.
#[derive(Clone)]
pub(crate) struct View {
    /// Where writes go.
    pub(super) recent: Layer,
    /// What is being written to the file.
    pub(super) frozen: Layer,
    pub(super) stored: Arc<Stored>,
}

/// Records by key, where `None` hides the record of a layer below.
#[derive(Clone, Default)]
pub(super) struct Layer {
    tables: [RedBlackTreeMapSync<Key, Option<Vec<u8>>>; TABLES.len()],
    /// About how much memory it takes, at most.
    pub(super) bytes: usize,
}

/// Inline if short, which spares a search one cache miss at each level.
type Key = SmallVec<[u8; 40]>;

/// Keys in order, each with whether it has a record or hides one.
type Keys<'a> = Box<dyn Iterator<Item = io::Result<(Vec<u8>, bool)>> + 'a>;

impl Layer {
    fn change(&mut self, table: Table, key: &[u8], record: Option<Vec<u8>>) {
        const NODE_BYTES: usize = 144;
        let size = |record: &Option<Vec<u8>>| record.as_ref().map_or(0, Vec::capacity);
        let changes = &mut self.tables[table as usize];
        self.bytes += size(&record);
        match changes.get(key) {
            Some(old) => self.bytes -= size(old),
            None => self.bytes += NODE_BYTES + key.len(),
        }
        changes.insert_mut(Key::from_slice(key), record);
    }

    fn keys<'a>(&'a self, table: Table, range: &Range<&'a [u8]>) -> Keys<'a> {
        let bounds = (Bound::Included(range.start), Bound::Excluded(range.end));
        let changes = self.tables[table as usize].range::<[u8], _>(bounds);
        Box::new(changes.map(|(key, record)| Ok((key.to_vec(), record.is_some()))))
    }

    pub(super) fn write_to(&self, commit: &Commit) -> io::Result<()> {
        TABLES.into_iter().try_for_each(|table| {
            let changes = self.tables[table as usize].iter();
            commit.change(table, changes.map(|(key, new)| (&**key, new.as_deref())))
        })
    }
}

impl View {
    pub(super) fn of(stored: Arc<Stored>) -> Self {
        Self {
            recent: Layer::default(),
            frozen: Layer::default(),
            stored,
        }
    }

    pub(super) fn get<T: DeserializeOwned>(
        &self,
        table: Table,
        key: &[u8],
    ) -> io::Result<Option<T>> {
        let read = |record: &[u8]| table.unseal(key, record);
        let mut layers = [&self.recent, &self.frozen].into_iter();
        match layers.find_map(|layer| layer.tables[table as usize].get(key)) {
            Some(record) => record.as_deref().map(read).transpose(),
            None => self.stored.get(table, key, read),
        }
    }

    /// The first `limit` keys in `range`.
    pub(super) fn keys(
        &self,
        table: Table,
        range: Range<&[u8]>,
        limit: usize,
    ) -> io::Result<Vec<Vec<u8>>> {
        let stored = self.stored.keys(table, range.clone())?;
        let mut layers: [Keys; 3] = [
            self.recent.keys(table, &range),
            self.frozen.keys(table, &range),
            Box::new(stored.map(|key| Ok((key?, true)))),
        ];
        let mut heads = Vec::new();
        for layer in &mut layers {
            heads.push(layer.next().transpose()?);
        }
        let mut keys = Vec::new();
        // Of equal keys, `min_by` gives the first, which is the newest layer's.
        while keys.len() < limit
            && let Some(least) = heads.iter().flatten().min_by(|a, b| a.0.cmp(&b.0))
        {
            let (key, has_record) = least.clone();
            for (head, layer) in heads.iter_mut().zip(&mut layers) {
                if head.as_ref().is_some_and(|head| head.0 == key) {
                    *head = layer.next().transpose()?;
                }
            }
            keys.extend(has_record.then_some(key));
        }
        Ok(keys)
    }

    /// Every row, in no order.
    pub(crate) fn rows(&self) -> io::Result<Rows> {
        let mut rows = self.stored.rows()?;
        for layer in [&self.frozen, &self.recent] {
            let above = layer.tables.clone();
            let shows = move |row: &Row| !above[row.table as usize].contains_key(&row.key[..]);
            let own = TABLES.into_iter().flat_map(|table| {
                layer.tables[table as usize]
                    .iter()
                    .filter_map(move |(key, record)| {
                        let (key, record) = (key.clone(), record.clone()?);
                        let key = key.into_vec();
                        Some(Ok(Row { table, key, record }))
                    })
            });
            let below = rows.filter(move |row| row.as_ref().map_or(true, &shows));
            rows = Box::new(below.chain(Vec::from_iter(own)));
        }
        Ok(rows)
    }

    /// Stores a row of another state, or removes its key if it has no record.
    pub(super) fn copy(&mut self, Row { table, key, record }: Row) {
        let record = Some(record).filter(|record| !record.is_empty());
        self.recent.change(table, &key, record);
    }

    pub(super) fn put(&mut self, table: Table, key: &[u8], body: &impl Serialize) {
        self.recent.change(table, key, Some(seal(key, body)));
    }

    pub(super) fn remove(&mut self, table: Table, key: &[u8]) {
        self.recent.change(table, key, None);
    }
}
