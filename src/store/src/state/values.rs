//! How a value and its expiry are laid out in the tables.
//!
//! | Table | Key | Body |
//! |---|---|---|
//! | `Values` | space, id | [`Head`] |
//! | `Pieces` | space, id, a zero byte, number | [`PIECE_BYTES`] of the value |
//! | `Expiries` | space, expiry (0 for none), id | none |
//!
//! Numbers in keys are big-endian, so `Expiries` is in the order of the list.

use std::io;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::record::Table;
use super::{Progress, View};
use crate::error::damage;
use crate::key::{Id, Key, Space};

/// redb rounds a large record up to a power of two, so a 1 MiB value in one record would take
/// 2 MiB. A piece and its key just fit in 64 KiB.
const PIECE_BYTES: usize = 65_000;

#[derive(Serialize, Deserialize)]
struct Head {
    expiry: Option<u64>,
    /// The store's revision when the value was written: no two writes share one.
    revision: u64,
    /// How many whole pieces come before `rest`.
    pieces: u16,
    rest: Bytes,
}

impl Head {
    fn size(&self) -> usize {
        usize::from(self.pieces) * PIECE_BYTES + self.rest.len()
    }
}

/// A stored value, which may have expired.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Value {
    pub(crate) bytes: Bytes,
    pub(crate) expiry: Option<u64>,
}

impl Value {
    pub(crate) fn is_live(&self, time: u64) -> bool {
        self.expiry.is_none_or(|expiry| expiry > time)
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

pub(crate) fn value(view: &View, key: &Key) -> io::Result<Option<Value>> {
    let head_key = head_key(key);
    let Some(head) = view.get::<Head>(Table::Values, &head_key)? else {
        return Ok(None);
    };
    let expiry = head.expiry;
    if head.pieces == 0 {
        let bytes = head.rest;
        return Ok(Some(Value { bytes, expiry }));
    }
    let mut bytes = Vec::with_capacity(head.size());
    for number in 0..head.pieces {
        let piece = view.get::<Bytes>(Table::Pieces, &piece_key(&head_key, number))?;
        bytes.extend_from_slice(&piece.ok_or_else(|| damage("a damaged value lacks a piece"))?);
    }
    bytes.extend_from_slice(&head.rest);
    let bytes = bytes.into();
    Ok(Some(Value { bytes, expiry }))
}

pub(super) fn put(
    view: &mut View,
    progress: &mut Progress,
    key: &Key,
    value: &Value,
) -> io::Result<()> {
    let head_key = head_key(key);
    let mut rest = value.bytes.clone();
    let mut pieces = 0;
    while rest.len() >= PIECE_BYTES {
        let piece = rest.split_to(PIECE_BYTES);
        view.put(Table::Pieces, &piece_key(&head_key, pieces), &piece);
        pieces += 1;
    }
    progress.revision += 1;
    progress.values += 1;
    progress.value_bytes += value.bytes.len() as u64;
    let head = Head {
        expiry: value.expiry,
        revision: progress.revision,
        pieces,
        rest,
    };
    let old = view.get::<Head>(Table::Values, &head_key)?;
    view.put(Table::Values, &head_key, &head);
    if let Some(old) = &old {
        release(view, progress, &head_key, old, pieces);
    }
    let listed_at = |expiry| expiry_key(key.space, expiry, key.id.as_str());
    match old {
        Some(old) if old.expiry == head.expiry => return Ok(()),
        Some(old) => view.remove(Table::Expiries, &listed_at(old.expiry)),
        None => {}
    }
    view.put(Table::Expiries, &listed_at(head.expiry), &());
    Ok(())
}

pub(super) fn remove(view: &mut View, progress: &mut Progress, key: &Key) -> io::Result<()> {
    let head_key = head_key(key);
    let Some(old) = view.get::<Head>(Table::Values, &head_key)? else {
        return Ok(());
    };
    release(view, progress, &head_key, &old, 0);
    view.remove(Table::Values, &head_key);
    let listed_at = expiry_key(key.space, old.expiry, key.id.as_str());
    view.remove(Table::Expiries, &listed_at);
    Ok(())
}

/// Takes `old` out of the totals, and removes its pieces but the first `overwritten`.
fn release(
    view: &mut View,
    progress: &mut Progress,
    head_key: &[u8],
    old: &Head,
    overwritten: u16,
) {
    progress.values -= 1;
    progress.value_bytes -= old.size() as u64;
    for number in overwritten..old.pieces {
        view.remove(Table::Pieces, &piece_key(head_key, number));
    }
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

fn scan(view: &View, start: &[u8], end: &[u8], limit: usize) -> io::Result<Vec<Listed>> {
    let parse = |key: Vec<u8>| {
        let (expiry, id) = key.get(1..)?.split_first_chunk()?;
        Some(Listed {
            id: String::from_utf8(id.to_vec()).ok()?.try_into().ok()?,
            expiry: Some(u64::from_be_bytes(*expiry)).filter(|&expiry| expiry != 0),
        })
    };
    let keys = view.keys(Table::Expiries, start..end, limit)?;
    keys.into_iter()
        .map(|key| parse(key).ok_or_else(|| damage("a key of `expiries` is damaged")))
        .collect()
}
