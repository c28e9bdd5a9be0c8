//! What is only kept: ended calls and idempotency keys. They go in order of age, when their time
//! is up or their room is needed.

use std::io;

use bytes::Bytes;

use super::super::record::Table;
use super::super::{Progress, View};
use super::{Changes, FIELDS, Ledger, Record};
use crate::calls::runs::is_of_runs;
use crate::calls::{Acceptance, CallId, Idempotency, Retention, Stage};
use crate::error::damage;
use crate::space::{Kind, row_cost};

/// The most that one entry takes off one shelf.
const MAX_REMOVALS: usize = 2048;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Shelf {
    Results,
    DeadLetters,
    Keys,
    Runs,
}

impl Shelf {
    /// In the order in which they give up their room.
    const ALL: [Self; 4] = [Self::Results, Self::Runs, Self::DeadLetters, Self::Keys];

    /// Where a call of `queue` goes when it ends.
    pub(super) fn of(queue: &str, has_failed: bool) -> Self {
        match has_failed {
            _ if is_of_runs(queue) => Self::Runs,
            true => Self::DeadLetters,
            false => Self::Results,
        }
    }

    fn key(self, time: u64, rest: &[u8]) -> Vec<u8> {
        [&[b'k', self as u8][..], &time.to_be_bytes(), rest].concat()
    }
}

fn idempotency_key(digest: &[u8]) -> Vec<u8> {
    [b"i", digest].concat()
}

/// What an idempotency key and its place on the shelf take.
pub(super) fn key_cost() -> u64 {
    row_cost(2 * FIELDS)
}

/// The answer to an order whose key is known.
pub(super) fn recall(view: &View, given: &Idempotency) -> io::Result<Option<Acceptance>> {
    let known = view.get::<(Bytes, CallId)>(Table::CallIndex, &idempotency_key(&given.key))?;
    Ok(known.map(|(request, id)| match request == given.request {
        true => Acceptance::Queued(id),
        false => Acceptance::KeyReused,
    }))
}

pub(super) fn remember(
    ledger: &mut Ledger,
    view: &mut View,
    progress: &mut Progress,
    Idempotency { key, request }: Idempotency,
    id: CallId,
) {
    view.put(Table::CallIndex, &idempotency_key(&key), &(request, id));
    view.put(Table::CallIndex, &Shelf::Keys.key(progress.time, &key), &());
    ledger.oldest[Shelf::Keys as usize].get_or_insert(progress.time);
    progress.account.add(Kind::Queues, key_cost());
    progress.account.reclaimable += key_cost();
}

/// Shelves the calls of `queue` that ended at `time`, in one row.
pub(super) fn add(
    ledger: &mut Ledger,
    view: &mut View,
    time: u64,
    shelf: Shelf,
    queue: &str,
    numbers: Vec<u64>,
) -> io::Result<()> {
    let key = shelf.key(time, queue.as_bytes());
    let mut all: Vec<u64> = view.get(Table::CallIndex, &key)?.unwrap_or_default();
    all.extend(numbers);
    view.put(Table::CallIndex, &key, &all);
    ledger.oldest[shelf as usize].get_or_insert(time);
    Ok(())
}

pub(super) fn expire(
    changes: &mut Changes,
    view: &mut View,
    progress: &mut Progress,
    retention: Retention,
) -> io::Result<()> {
    for shelf in Shelf::ALL {
        let age = retention.by_shelf()[shelf as usize];
        let is_old = |time: u64, now: &Progress| time.saturating_add(age) <= now.time;
        take_while(changes, view, progress, shelf, is_old)?;
    }
    Ok(())
}

/// Brings the store back under its quota, as far as the shelves allow.
pub(super) fn make_room(
    changes: &mut Changes,
    view: &mut View,
    progress: &mut Progress,
) -> io::Result<()> {
    let is_over = |_, now: &Progress| now.account.must_reclaim();
    for shelf in Shelf::ALL {
        if !progress.account.must_reclaim() {
            break;
        }
        let count = take_while(changes, view, progress, shelf, is_over)?;
        let ledger = changes.ledger(view)?;
        *match shelf {
            Shelf::Results | Shelf::Runs => &mut ledger.dropped.results,
            Shelf::DeadLetters => &mut ledger.dropped.dead_letters,
            Shelf::Keys => &mut ledger.dropped.keys,
        } += count;
        if ledger.oldest[shelf as usize].is_some() {
            break;
        }
    }
    Ok(())
}

/// Removes the oldest things on a shelf while `goes` holds of their time. Returns how many.
fn take_while(
    changes: &mut Changes,
    view: &mut View,
    progress: &mut Progress,
    shelf: Shelf,
    goes: impl Fn(u64, &Progress) -> bool,
) -> io::Result<u64> {
    const ROWS_AT_ONCE: usize = 32;
    let Some(oldest) = changes.ledger(view)?.oldest[shelf as usize] else {
        return Ok(0);
    };
    let (mut start, end) = (shelf.key(oldest, &[]), shelf.key(u64::MAX, &[]));
    let (mut seen, mut removed) = (0, 0);
    let oldest = 'shelf: loop {
        let keys = view.keys(Table::CallIndex, &start[..]..&end[..], ROWS_AT_ONCE)?;
        if keys.is_empty() {
            break None;
        }
        for key in keys {
            let parts = key.get(2..).and_then(<[u8]>::split_first_chunk);
            let (time, rest) = parts.ok_or_else(|| damage("a key of a shelf is damaged"))?;
            let time = u64::from_be_bytes(*time);
            let stops = |seen, now: &Progress| seen >= MAX_REMOVALS || !goes(time, now);
            if stops(seen, progress) {
                break 'shelf Some(time);
            }
            if shelf == Shelf::Keys {
                view.remove(Table::CallIndex, &idempotency_key(rest));
                progress.account.release(Kind::Queues, key_cost());
                progress.account.reclaimable -= key_cost();
                (seen, removed) = (seen + 1, removed + 1);
            } else {
                let numbers: Vec<u64> = view.get(Table::CallIndex, &key)?.unwrap_or_default();
                let mut editor = changes.editor(view, progress, super::name(rest)?)?;
                for (at, &number) in numbers.iter().enumerate() {
                    if stops(seen, editor.progress) {
                        editor.view.put(Table::CallIndex, &key, &&numbers[at..]);
                        break 'shelf Some(time);
                    }
                    seen += 1;
                    if let Some(record) = editor.record(number)?.filter(|it| lies(it, shelf, time))
                    {
                        editor.remove(record)?;
                        removed += 1;
                    }
                }
            }
            view.remove(Table::CallIndex, &key);
            start = key;
        }
    };
    changes.ledger(view)?.oldest[shelf as usize] = oldest;
    Ok(removed)
}

/// A dead letter may have been revived since it was shelved, and may have ended again.
fn lies(Record { status, .. }: &Record, shelf: Shelf, time: u64) -> bool {
    status.state().has_ended()
        && status.stage_time == time
        && (shelf == Shelf::Runs
            || (status.stage == Stage::Failed) == (shelf == Shelf::DeadLetters))
}
