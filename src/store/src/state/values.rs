//! How a value and its expiry are laid out in the tables.
//!
//! | Table | Key | Body |
//! |---|---|---|
//! | `Values` | space, id | [`Head`] |
//! | `Pieces` | space, id, a zero byte, number | [`PIECE_BYTES`] of the value |
//! | `Expiries` | space, expiry (0 for none), id | none |
//! | `Expiring` | space, id, a zero byte, expiry | none |
//!
//! Numbers in keys are big-endian, so `Expiries` is in the order of the whole list. It has the
//! values without an expiry in order of id, and `Expiring` has the others so. No list reads a value.

use std::io;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::record::Table;
use super::{Progress, View};
use crate::error::damage;
use crate::key::{Id, Key, Space};
use crate::space::{Kind, row_cost};
use crate::{Full, Revision, Versioned};

/// redb rounds a large record up to a power of two, so a 1 MiB value in one record would take
/// 2 MiB. A piece and its key just fit in 64 KiB.
const PIECE_BYTES: usize = 65_000;

#[derive(Serialize, Deserialize)]
struct Head {
    expiry: Option<u64>,
    revision: Revision,
    /// How many whole pieces come before `rest`.
    pieces: u16,
    rest: Bytes,
}

impl Head {
    fn size(&self) -> usize {
        usize::from(self.pieces) * PIECE_BYTES + self.rest.len()
    }
}

/// What the rows of a value take on disk.
fn cost(head_key: &[u8], size: usize, expiry: Option<u64>) -> u64 {
    const HEAD_FIELDS: usize = 24;
    const INDEX_FIELDS: usize = 10;
    let (key, pieces) = (head_key.len(), (size / PIECE_BYTES) as u64);
    let indexes = 1 + u64::from(expiry.is_some());
    row_cost(key + HEAD_FIELDS + size % PIECE_BYTES)
        + pieces * row_cost(key + PIECE_BYTES)
        + indexes * row_cost(key + INDEX_FIELDS)
}

fn kind(space: Space) -> Kind {
    match space {
        Space::Files => Kind::Files,
        _ => Kind::Sets,
    }
}

/// The row that counts what a space of the gateway's own takes, and that count.
fn own_bytes(view: &View, space: Space) -> io::Result<(Vec<u8>, u64)> {
    let row = [super::OWN_BYTES, &[space as u8]].concat();
    let used = view.get(Table::Meta, &row)?.unwrap_or(0);
    Ok((row, used))
}

/// Whether a row belongs to a space of the gateway's own.
pub(super) fn is_own(table: Table, key: &[u8]) -> bool {
    let is_in = |space: Space| space.own_limit().is_some() && key.first() == Some(&(space as u8));
    match table {
        Table::Meta => key.starts_with(super::OWN_BYTES),
        Table::Values | Table::Pieces | Table::Expiries | Table::Expiring => {
            Space::ALL.into_iter().any(is_in)
        }
        _ => false,
    }
}

/// A stored value, which may have expired.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Value {
    pub(crate) bytes: Bytes,
    pub(crate) expiry: Option<u64>,
    pub(crate) revision: Revision,
}

fn is_live(expiry: Option<u64>, time: u64) -> bool {
    expiry.is_none_or(|expiry| expiry > time)
}

impl Value {
    pub(crate) fn versioned(self) -> Versioned<Bytes> {
        let (value, revision) = (self.bytes, self.revision);
        Versioned { value, revision }
    }

    pub(crate) fn is_live(&self, time: u64) -> bool {
        is_live(self.expiry, time)
    }
}

/// One line of a list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listed {
    /// The value's id.
    pub id: Id,
    /// When it expires, in milliseconds since the Unix epoch.
    pub expiry: Option<u64>,
}

impl Listed {
    pub(crate) fn is_live(&self, time: u64) -> bool {
        is_live(self.expiry, time)
    }
}

fn head_key(key: &Key) -> Vec<u8> {
    [&[key.space as u8], key.id.as_str().as_bytes()].concat()
}

fn piece_key(head_key: &[u8], number: u16) -> Vec<u8> {
    [head_key, &[0], &number.to_be_bytes()].concat()
}

fn expiry_key(space: Space, expiry: Option<u64>, id: &str) -> Vec<u8> {
    let expiry = expiry.unwrap_or(0).to_be_bytes();
    [&[space as u8], &expiry[..], id.as_bytes()].concat()
}

/// The index rows of a value.
fn index_keys(key: &Key, expiry: Option<u64>) -> impl Iterator<Item = (Table, Vec<u8>)> {
    let by_expiry = (
        Table::Expiries,
        expiry_key(key.space, expiry, key.id.as_str()),
    );
    let by_id = expiry.map(|expiry| [&head_key(key)[..], &[0], &expiry.to_be_bytes()].concat());
    std::iter::once(by_expiry).chain(by_id.map(|row| (Table::Expiring, row)))
}

/// The revision of the value, unless it is missing or has expired by `time`.
pub(super) fn live_revision(view: &View, key: &Key, time: u64) -> io::Result<Option<Revision>> {
    let head = view.get::<Head>(Table::Values, &head_key(key))?;
    Ok(head
        .filter(|head| is_live(head.expiry, time))
        .map(|head| head.revision))
}

pub(crate) fn value(view: &View, key: &Key) -> io::Result<Option<Value>> {
    let head_key = head_key(key);
    let Some(head) = view.get::<Head>(Table::Values, &head_key)? else {
        return Ok(None);
    };
    let (expiry, revision) = (head.expiry, head.revision);
    if head.pieces == 0 {
        let bytes = head.rest;
        return Ok(Some(Value {
            bytes,
            expiry,
            revision,
        }));
    }
    let mut bytes = Vec::with_capacity(head.size());
    for number in 0..head.pieces {
        let piece = view.get::<Bytes>(Table::Pieces, &piece_key(&head_key, number))?;
        bytes.extend_from_slice(&piece.ok_or_else(|| damage("a damaged value lacks a piece"))?);
    }
    bytes.extend_from_slice(&head.rest);
    let bytes = bytes.into();
    Ok(Some(Value {
        bytes,
        expiry,
        revision,
    }))
}

pub(super) fn put(
    view: &mut View,
    progress: &mut Progress,
    key: &Key,
    bytes: Bytes,
    expiry: Option<u64>,
) -> io::Result<Result<Revision, Full>> {
    let head_key = head_key(key);
    let old = view.get::<Head>(Table::Values, &head_key)?;
    let added = cost(&head_key, bytes.len(), expiry);
    let freed = (old.as_ref()).map_or(0, |old| cost(&head_key, old.size(), old.expiry));
    if let Some(limit) = key.space.own_limit() {
        let (row, used) = own_bytes(view, key.space)?;
        if progress.account.limits.is_disk_full {
            return Ok(Err(Full::Disk));
        } else if used + added - freed > limit {
            return Ok(Err(Full::Own(limit)));
        }
        view.put(Table::Meta, &row, &(used + added));
    } else {
        if let Err(full) = progress.account.admit(added, freed) {
            return Ok(Err(full));
        }
        progress.account.add(kind(key.space), added);
        progress.values += 1;
        progress.value_bytes += bytes.len() as u64;
    }
    let mut rest = bytes.clone();
    let mut pieces = 0;
    while rest.len() >= PIECE_BYTES {
        let piece = rest.split_to(PIECE_BYTES);
        view.put(Table::Pieces, &piece_key(&head_key, pieces), &piece);
        pieces += 1;
    }
    // Keeping up with the log's time means that a store which starts over, empty or from a backup,
    // does not hand out tags that callers still hold.
    progress.revision = (progress.revision + 1).max(progress.time.saturating_mul(1000));
    let head = Head {
        expiry,
        revision: progress.revision,
        pieces,
        rest,
    };
    view.put(Table::Values, &head_key, &head);
    if let Some(old) = &old {
        release(view, progress, key.space, &head_key, old, pieces)?;
    }
    match old {
        Some(old) if old.expiry == expiry => return Ok(Ok(head.revision)),
        Some(old) => unlist(view, key, &old),
        None => count_hashsets(view, key, 1)?,
    }
    index_keys(key, expiry).for_each(|(table, row)| view.put(table, &row, &()));
    Ok(Ok(head.revision))
}

pub(super) fn remove(view: &mut View, progress: &mut Progress, key: &Key) -> io::Result<()> {
    let head_key = head_key(key);
    let Some(old) = view.get::<Head>(Table::Values, &head_key)? else {
        return Ok(());
    };
    super::files::before_removal(view, progress, key)?;
    release(view, progress, key.space, &head_key, &old, 0)?;
    view.remove(Table::Values, &head_key);
    unlist(view, key, &old);
    count_hashsets(view, key, -1)
}

fn count_hashsets(view: &mut View, key: &Key, more: i64) -> io::Result<()> {
    if key.space == Space::Hashsets {
        let count = view.hashsets()?.saturating_add_signed(more);
        view.put(Table::Meta, super::HASHSETS, &count);
    }
    Ok(())
}

fn unlist(view: &mut View, key: &Key, old: &Head) {
    index_keys(key, old.expiry).for_each(|(table, row)| view.remove(table, &row));
}

/// Takes `old` out of the totals, and removes its pieces but the first `overwritten`.
fn release(
    view: &mut View,
    progress: &mut Progress,
    space: Space,
    head_key: &[u8],
    old: &Head,
    overwritten: u16,
) -> io::Result<()> {
    let freed = cost(head_key, old.size(), old.expiry);
    if space.own_limit().is_some() {
        let (row, used) = own_bytes(view, space)?;
        view.put(Table::Meta, &row, &(used - freed));
    } else {
        progress.account.release(kind(space), freed);
        progress.values -= 1;
        progress.value_bytes -= old.size() as u64;
    }
    for number in overwritten..old.pieces {
        view.remove(Table::Pieces, &piece_key(head_key, number));
    }
    Ok(())
}

/// Up to `limit` values that have expired by `time`, oldest first.
pub(super) fn expired(
    view: &View,
    space: Space,
    time: u64,
    limit: usize,
) -> io::Result<Vec<Listed>> {
    let [start, end] = [1, time + 1].map(|expiry| expiry_key(space, Some(expiry), ""));
    scan(view, &start, &end, limit)
}

/// Up to `limit` values that expire later than `time`, soonest first.
fn expiring_after(view: &View, space: Space, time: u64, limit: usize) -> io::Result<Vec<Listed>> {
    let start = expiry_key(space, Some(time + 1), "");
    scan(view, &start, &[space as u8 + 1], limit)
}

/// The earliest expiry that is later than `time`.
pub(crate) fn first_expiry_after(view: &View, space: Space, time: u64) -> io::Result<Option<u64>> {
    let first = expiring_after(view, space, time, 1)?.pop();
    Ok(first.and_then(|first| first.expiry))
}

/// The next `limit` values that are live at `time`: those without an expiry, then the others.
pub(crate) fn listed(
    view: &View,
    space: Space,
    time: u64,
    after: Option<&Listed>,
    limit: usize,
) -> io::Result<Vec<Listed>> {
    // No id has a zero byte, so this is the first key past `after`.
    let start = match after {
        Some(last) => expiry_key(space, last.expiry, &format!("{}\0", last.id)),
        None => expiry_key(space, None, ""),
    };
    if after.is_some_and(|last| last.expiry.is_some()) {
        return scan(view, &start, &[space as u8 + 1], limit);
    }
    let mut found = scan(view, &start, &expiry_key(space, Some(1), ""), limit)?;
    found.extend(expiring_after(view, space, time, limit - found.len())?);
    Ok(found)
}

/// The first `limit` values, expired or not, whose ids start with `prefix` and come after `after`.
pub(crate) fn listed_by_id(
    view: &View,
    space: Space,
    prefix: &str,
    after: &str,
    limit: usize,
) -> io::Result<Vec<Listed>> {
    // Every character of an id lies between these two.
    let (past, end) = (format!("{after}\x01"), format!("{prefix}\x7f"));
    let start = prefix.max(&past);
    if *start >= *end {
        return Ok(Vec::new());
    }
    let [from, to] = [start, &end].map(|id| expiry_key(space, None, id));
    let mut found = scan(view, &from, &to, limit)?;
    let [from, to] = [start, &end].map(|id| [&[space as u8], id.as_bytes()].concat());
    for key in view.keys(Table::Expiring, &from[..]..&to[..], limit)? {
        let parts = key.split_last_chunk();
        found.push(line(parts.and_then(|(id, expiry)| {
            Some((expiry, id.get(1..id.len().checked_sub(1)?)?))
        }))?);
    }
    found.sort_by(|a, b| a.id.cmp(&b.id));
    found.truncate(limit);
    Ok(found)
}

fn scan(view: &View, start: &[u8], end: &[u8], limit: usize) -> io::Result<Vec<Listed>> {
    let keys = view.keys(Table::Expiries, start..end, limit)?;
    keys.iter()
        .map(|key| line(key.get(1..).and_then(<[u8]>::split_first_chunk)))
        .collect()
}

/// Reads the expiry and the id that were cut from the key of an index.
fn line(parts: Option<(&[u8; 8], &[u8])>) -> io::Result<Listed> {
    let parsed = parts.and_then(|(expiry, id)| {
        Some(Listed {
            id: String::from_utf8(id.to_vec()).ok()?.try_into().ok()?,
            expiry: Some(u64::from_be_bytes(*expiry)).filter(|&expiry| expiry != 0),
        })
    });
    parsed.ok_or_else(|| damage("a key of an index is damaged"))
}
