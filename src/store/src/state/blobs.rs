//! Which blobs must be kept: those that something refers to, and those that an upload has pinned.
//!
//! | Key in `Blobs` | Body |
//! |---|---|
//! | `h`, hash | [`Held`] |
//! | `H`, hash | none: the index of the above |
//! | `p`, ticket | [`Pin`] |
//! | `P`, end of the lease, ticket | none: the pins in the order in which they lapse |
//! | `j`, slot | The hash of a blob that came or went. The slots are a ring: the journal |
//! | `c` | How many have come or gone |
//! | `v` | [`NextVoters`] |
//!
//! A pin's space is in the account as files. Whoever takes a reference accounts for that itself.

use std::collections::BTreeSet;
use std::io;

use serde::{Deserialize, Serialize};

use super::record::Table;
use super::{Progress, View};
use crate::command::Outcome;
use crate::error::damage;
use crate::raft::NodeId;
use crate::space::{Kind, file_cost};
use crate::{Blob, Claim, Hash};

/// How long a pin lasts after its last renewal.
pub(crate) const LEASE_MILLISECONDS: u64 = 20_000;
/// What a pin reserves for the record that will refer to its blob.
pub(super) const RECORD_ROOM: u64 = 8192;
/// A node that falls further behind looks at all its blobs.
const JOURNAL_SLOTS: u64 = 16_384;
const MAX_LAPSED_AT_ONCE: usize = 1024;

const CHANGES: &[u8] = b"c";
const NEXT_VOTERS: &[u8] = b"v";

/// A mutation of this table. It is a disk and wire format, like those of `command`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Change {
    /// Makes or replaces a pin, which reserves `size` bytes and holds the blob `hash`.
    Pin {
        ticket: u64,
        size: u64,
        hash: Option<Hash>,
    },
    /// Extends a pin's lease, if the pin is still there.
    Renew {
        ticket: u64,
    },
    Unpin {
        ticket: u64,
    },
    /// Drops the pins whose leases have ended by the entry's time.
    Lapse,
    /// Announces who is about to vote.
    NextVoters(BTreeSet<NodeId>),
}

impl Change {
    /// No less than the bytes that it takes in a batch, beside the framing.
    pub(crate) fn size(&self) -> usize {
        match self {
            Self::NextVoters(voters) => 9 * voters.len(),
            _ => 0,
        }
    }
}

/// A blob that must be kept.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Held {
    pub(crate) size: u64,
    pub(crate) references: u64,
    pub(crate) pins: u64,
    /// How many changes there had been before it came.
    pub(crate) since: u64,
    /// The upload that brought it.
    pub(crate) ticket: u64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Pin {
    size: u64,
    hash: Option<Hash>,
    until: u64,
}

impl Pin {
    fn cost(&self) -> u64 {
        file_cost(self.size).saturating_add(RECORD_ROOM)
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct NextVoters {
    pub(crate) voters: BTreeSet<NodeId>,
    /// It stands only while these vote.
    pub(crate) instead_of: BTreeSet<NodeId>,
    /// How many changes there had been when they were first announced.
    pub(crate) changes: u64,
    until: u64,
}

fn hash_key(kind: u8, hash: &Hash) -> Vec<u8> {
    [&[kind], &hash.0[..]].concat()
}

fn number_key(kind: u8, number: u64) -> Vec<u8> {
    [&[kind], &number.to_be_bytes()[..]].concat()
}

fn lease_key(until: u64, ticket: u64) -> Vec<u8> {
    [&number_key(b'P', until), &ticket.to_be_bytes()[..]].concat()
}

fn tail<const N: usize>(key: &[u8]) -> io::Result<[u8; N]> {
    let tail = key.last_chunk().copied();
    tail.ok_or_else(|| damage("a key of an index is damaged"))
}

pub(crate) fn held(view: &View, hash: &Hash) -> io::Result<Option<Held>> {
    view.get(Table::Blobs, &hash_key(b'h', hash))
}

/// The next `limit` blobs that are referenced or pinned, in order of hash.
pub(crate) fn all_held(view: &View, after: Option<Hash>, limit: usize) -> io::Result<Vec<Hash>> {
    let past = |hash| [&hash_key(b'H', &hash)[..], &[0]].concat();
    let start = after.map_or(b"H".to_vec(), past);
    let keys = view.keys(Table::Blobs, &start[..]..&b"I"[..], limit)?;
    keys.iter().map(|key| tail(key).map(Hash)).collect()
}

/// Every blob that something refers to, in order of hash.
pub(crate) fn referenced(view: &View) -> impl Iterator<Item = io::Result<Blob>> {
    let mut last = None;
    let mut next = move || {
        while let Some(hash) = all_held(view, last, 1)?.pop() {
            last = Some(hash);
            if let Some(Held { size, .. }) = held(view, &hash)?.filter(|it| it.references > 0) {
                return Ok(Some(Blob { hash, size }));
            }
        }
        Ok(None)
    };
    std::iter::from_fn(move || next().transpose())
}

/// How many times a blob has come or gone.
pub(crate) fn changes(view: &View) -> io::Result<u64> {
    Ok(view.get(Table::Blobs, CHANGES)?.unwrap_or(0))
}

/// The blobs of the changes after the first `seen`, if the journal still has them all.
pub(crate) fn changed_since(view: &View, seen: u64) -> io::Result<Option<Vec<Hash>>> {
    let now = changes(view)?;
    if now.checked_sub(seen).is_none_or(|new| new > JOURNAL_SLOTS) {
        return Ok(None);
    }
    let hash = |change| view.get(Table::Blobs, &number_key(b'j', change % JOURNAL_SLOTS));
    (seen..now).map(hash).collect()
}

/// Makes every node look at all its blobs, after changes that the journal does not have.
pub(super) fn break_journal(view: &mut View) -> io::Result<()> {
    view.put(Table::Blobs, CHANGES, &(changes(view)? + JOURNAL_SLOTS + 1));
    Ok(())
}

fn note_change(view: &mut View, hash: &Hash) -> io::Result<u64> {
    let before = changes(view)?;
    let slot = number_key(b'j', before % JOURNAL_SLOTS);
    view.put(Table::Blobs, &slot, hash);
    view.put(Table::Blobs, CHANGES, &(before + 1));
    Ok(before)
}

/// Changes the counts of a blob that is held, and lets it go if none is left.
fn recount(view: &mut View, hash: &Hash, change: impl FnOnce(&mut Held)) -> io::Result<()> {
    let mut held = held(view, hash)?.ok_or_else(|| damage("the record of a blob is missing"))?;
    change(&mut held);
    if held.references + held.pins > 0 {
        view.put(Table::Blobs, &hash_key(b'h', hash), &held);
        return Ok(());
    }
    view.remove(Table::Blobs, &hash_key(b'h', hash));
    view.remove(Table::Blobs, &hash_key(b'H', hash));
    note_change(view, hash).map(drop)
}

fn pin(view: &View, ticket: u64) -> io::Result<Option<Pin>> {
    view.get(Table::Blobs, &number_key(b'p', ticket))
}

/// Whether [`adopt`] would succeed.
pub(crate) fn is_pinned(view: &View, claim: &Claim) -> io::Result<bool> {
    Ok(pin(view, claim.ticket)?.is_some_and(|pin| pin.hash == Some(claim.blob.hash)))
}

/// Turns an upload's pin into one reference, and takes the pin's space out of the account.
/// Returns `false`, with nothing changed, if the pin has lapsed.
pub(crate) fn adopt(view: &mut View, progress: &mut Progress, claim: &Claim) -> io::Result<bool> {
    if !is_pinned(view, claim)? {
        return Ok(false);
    }
    retain(view, &claim.blob)?;
    unpin(view, progress, claim.ticket).map(|()| true)
}

/// Takes one more reference to a blob that has one.
pub(crate) fn retain(view: &mut View, blob: &Blob) -> io::Result<()> {
    recount(view, &blob.hash, |held| held.references += 1)
}

/// Drops a reference. After the last, every node removes its copy.
pub(crate) fn release(view: &mut View, blob: &Blob) -> io::Result<()> {
    recount(view, &blob.hash, |held| held.references -= 1)
}

fn unpin(view: &mut View, progress: &mut Progress, ticket: u64) -> io::Result<()> {
    let Some(old) = pin(view, ticket)? else {
        return Ok(());
    };
    view.remove(Table::Blobs, &number_key(b'p', ticket));
    view.remove(Table::Blobs, &lease_key(old.until, ticket));
    progress.account.release(Kind::Files, old.cost());
    (old.hash.iter()).try_for_each(|hash| recount(view, hash, |held| held.pins -= 1))
}

fn set_pin(view: &mut View, progress: &mut Progress, ticket: u64, new: Pin) -> io::Result<()> {
    // First, so that a renewed pin never lets go of its blob.
    if let Some(hash) = &new.hash {
        let mut held = match held(view, hash)? {
            Some(held) => held,
            None => {
                view.put(Table::Blobs, &hash_key(b'H', hash), &());
                Held {
                    size: new.size,
                    references: 0,
                    pins: 0,
                    since: note_change(view, hash)?,
                    ticket,
                }
            }
        };
        held.pins += 1;
        view.put(Table::Blobs, &hash_key(b'h', hash), &held);
    }
    unpin(view, progress, ticket)?;
    view.put(Table::Blobs, &number_key(b'p', ticket), &new);
    view.put(Table::Blobs, &lease_key(new.until, ticket), &());
    progress.account.add(Kind::Files, new.cost());
    Ok(())
}

fn lapsed(view: &View, time: u64, limit: usize) -> io::Result<Vec<u64>> {
    let keys = view.keys(Table::Blobs, &b"P"[..]..&lease_key(time, 0), limit)?;
    let ticket = |key: &Vec<u8>| tail(key).map(u64::from_be_bytes);
    keys.iter().map(ticket).collect()
}

/// Whether [`Change::Lapse`] would change anything at `time`.
pub(crate) fn has_lapsed(view: &View, time: u64) -> io::Result<bool> {
    Ok(!lapsed(view, time, 1)?.is_empty() || next_voters(view)?.is_some_and(|it| it.until < time))
}

fn voters(view: &View) -> io::Result<BTreeSet<NodeId>> {
    Ok(view.membership()?.voter_ids().collect())
}

/// The voters that the leader has announced, until they have taken over or it has given up.
pub(crate) fn next_voters(view: &View) -> io::Result<Option<NextVoters>> {
    match view.get::<NextVoters>(Table::Blobs, NEXT_VOTERS)? {
        Some(next) if next.instead_of == voters(view)? => Ok(Some(next)),
        _ => Ok(None),
    }
}

pub(super) fn apply(
    view: &mut View,
    progress: &mut Progress,
    change: Change,
) -> io::Result<Outcome> {
    let (now, until) = (progress.time, progress.time + LEASE_MILLISECONDS);
    match change {
        Change::Pin { ticket, size, hash } => {
            let new = Pin { size, hash, until };
            let freed = pin(view, ticket)?.map_or(0, |old| old.cost());
            if let Err(full) = progress.account.admit(new.cost(), freed) {
                return Ok(Outcome::Full(full));
            }
            set_pin(view, progress, ticket, new)?;
        }
        Change::Renew { ticket } => {
            if let Some(old) = pin(view, ticket)? {
                set_pin(view, progress, ticket, Pin { until, ..old })?;
            }
        }
        Change::Unpin { ticket } => unpin(view, progress, ticket)?,
        Change::Lapse => {
            for ticket in lapsed(view, now, MAX_LAPSED_AT_ONCE)? {
                unpin(view, progress, ticket)?;
            }
            if next_voters(view)?.is_some_and(|next| next.until < now) {
                view.remove(Table::Blobs, NEXT_VOTERS);
            }
        }
        Change::NextVoters(next) => {
            let standing = next_voters(view)?.filter(|standing| standing.voters == next);
            let next = NextVoters {
                voters: next,
                instead_of: voters(view)?,
                changes: standing.map_or(changes(view)?, |standing| standing.changes),
                until,
            };
            view.put(Table::Blobs, NEXT_VOTERS, &next);
        }
    }
    Ok(Outcome::Done)
}

/// Ends an announcement. A later return to the old voters must not bring it back.
pub(super) fn voters_changed(view: &mut View) -> io::Result<()> {
    if view.get::<NextVoters>(Table::Blobs, NEXT_VOTERS)?.is_some() && next_voters(view)?.is_none()
    {
        view.remove(Table::Blobs, NEXT_VOTERS);
    }
    Ok(())
}

#[cfg(test)]
mod tests;
