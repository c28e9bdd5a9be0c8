//! How queues are laid out in the tables, and how they are read.
//!
//! | Table | Key | Body |
//! |---|---|---|
//! | `Queues` | queue | [`Head`] |
//! | `Inputs` | queue, 0, number | [`Input`], until the call succeeds or is cancelled |
//! | `Statuses` | queue, 0, number | [`Record`], unless the call is fresh |
//! | `CallIndex` | `o`, queue, 0 | the open [`Claim`]s |
//! | | `r`, queue, 0, number | none: a ready call |
//! | | `t`, queue, 0, time, number | none: a timer |
//! | | `w`, queue, 0, time, number | none: a ready, resting or deferred call, wanted since then |
//! | | `f`, queue, 0, number | none: a dead letter |
//! | | `i`, digest | an idempotency key's request and id |
//! | | `k`, shelf, time, queue or digest | the numbers of the calls that ended then |
//! | | `l` | [`Ledger`] |
//!
//! So a call that succeeds at once changes four rows in its life: its input is written and removed,
//! and its status is written twice. The rest is written once for each entry.

mod batch;
mod claims;
mod editor;
mod shelves;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::io;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

pub(super) use self::batch::Changes;
use super::View;
use super::record::Table;
use crate::calls::{
    CallId, Claim, Dropped, Head, Holder, Order, Payload, QueueName, Secret, Stage, State, Status,
    Summary,
};
use crate::error::damage;
use crate::space::row_cost;

const OPEN: &[u8] = b"o";
const READY: &[u8] = b"r";
const TIMER: &[u8] = b"t";
const WANTED: &[u8] = b"w";
const FAILED: &[u8] = b"f";
const LEDGER: &[u8] = b"l";

/// The stages that [`WANTED`] indexes. A call that succeeds at once passes through none of them.
const WANTED_STAGES: [Stage; 3] = [Stage::Ready, Stage::Resting, Stage::Deferred];

/// Stands for a row's key and small fields.
const FIELDS: usize = 96;

/// What is written once, when a call is accepted.
#[derive(Serialize, Deserialize)]
pub(crate) struct Input {
    secret: Secret,
    accepted_at: u64,
    pub(crate) order: Order,
}

impl Input {
    /// The call's status before anything has happened to it.
    fn status(&self, queue: &str, number: u64) -> Status {
        let (secret, order) = (self.secret, &self.order);
        let size = queue.len() + FIELDS + order.input.inline_size() + order.retries.pauses.len();
        let wanted_at = self.accepted_at.saturating_add(order.delay);
        Status {
            id: CallId { number, secret },
            is_private: order.is_private,
            is_guarded: order.is_guarded,
            stage: Stage::Fresh,
            tries: 0,
            earlier_tries: 0,
            last_code: None,
            accepted_at: self.accepted_at,
            started_at: None,
            stage_time: wanted_at,
            wanted_at,
            ticket: 0,
            place: 0,
            // Inputs are only ever appended, which leaves no page less than half full.
            input_cost: row_cost(size).min(2 * (size + FIELDS) as u64),
            input_blob: order.input.blob(),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Record {
    pub(crate) status: Status,
    pub(crate) result: Option<Payload>,
}

/// What all queues share.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Ledger {
    /// Counts the changes to queues and shelves.
    pub(crate) version: u64,
    /// The queues that changed last, so that a watcher need not read them all.
    changed: VecDeque<(u64, QueueName)>,
    /// The latest version that has left `changed`.
    forgotten: u64,
    /// For each shelf: nothing was shelved earlier.
    pub(crate) oldest: [Option<u64>; 4],
    pub(crate) dropped: Dropped,
}

impl Ledger {
    fn note(&mut self, queue: &QueueName) {
        const REMEMBERED: usize = 16;
        self.changed.retain(|(_, other)| other != queue);
        self.changed.push_back((self.version, queue.clone()));
        if self.changed.len() > REMEMBERED {
            self.forgotten = self.changed.pop_front().map_or(0, |(version, _)| version);
        }
    }

    /// The queues that have changed since version `seen`, and perhaps others.
    pub(crate) fn changed_since(&self, view: &View, seen: u64) -> io::Result<Vec<QueueName>> {
        if seen >= self.forgotten {
            let later = self.changed.iter().filter(|(version, _)| *version > seen);
            return Ok(later.map(|(_, queue)| queue.clone()).collect());
        }
        names(view)
    }
}

pub(crate) fn names(view: &View) -> io::Result<Vec<QueueName>> {
    let keys = view.keys(Table::Queues, &[][..]..&[0xff][..], usize::MAX)?;
    keys.iter().map(|key| name(key)).collect()
}

fn name(key: &[u8]) -> io::Result<QueueName> {
    Ok(str::from_utf8(key).map_err(damage)?.into())
}

/// Every step of every call makes some, so they stay off the heap.
type Key = SmallVec<[u8; 96]>;

fn key(index: &[u8], queue: &str, numbers: &[u64]) -> Key {
    let mut key = Key::new();
    key.extend_from_slice(index);
    key.extend_from_slice(queue.as_bytes());
    key.push(0);
    key.extend(numbers.iter().flat_map(|number| number.to_be_bytes()));
    key
}

fn call_key(queue: &str, number: u64) -> Key {
    key(&[], queue, &[number])
}

/// The `N` numbers that end each of a queue's first `limit` keys, from those that start with `from`.
fn scan<const N: usize>(
    view: &View,
    (table, index): (Table, &[u8]),
    queue: &str,
    from: u64,
    limit: usize,
) -> io::Result<Vec<[u64; N]>> {
    let [start, end] = [from, u64::MAX].map(|first| key(index, queue, &[first]));
    let keys = view.keys(table, &start[..]..&end[..], limit)?;
    let numbers = |key: &Vec<u8>| {
        let numbers: Option<[[u8; 8]; N]> = key.as_rchunks().1.last_chunk().copied();
        let numbers = numbers.ok_or_else(|| damage("a key of a queue is damaged"))?;
        Ok(numbers.map(u64::from_be_bytes))
    };
    keys.iter().map(numbers).collect()
}

fn numbers(
    view: &View,
    rows: (Table, &[u8]),
    queue: &str,
    from: u64,
    limit: usize,
) -> io::Result<Vec<u64>> {
    Ok(scan::<1>(view, rows, queue, from, limit)?.into_flattened())
}

pub(crate) fn ledger(view: &View) -> io::Result<Ledger> {
    Ok(view.get(Table::CallIndex, LEDGER)?.unwrap_or_default())
}

pub(crate) fn head(view: &View, queue: &str) -> io::Result<Head> {
    let head = view.get(Table::Queues, queue.as_bytes())?;
    Ok(head.unwrap_or_default())
}

/// How many calls, of all queues, have not ended.
pub(crate) fn unfinished(view: &View) -> io::Result<u64> {
    use Stage::{Deferred, Delayed, Fresh, Open, Ready, Resting};
    let stages = [Fresh, Ready, Delayed, Resting, Open, Deferred];
    let count = |queue: &QueueName| Ok(head(view, queue)?.count(&stages));
    names(view)?.iter().map(count).sum()
}

pub(crate) fn summary(view: &View, queue: &str, me: Holder) -> io::Result<Summary> {
    let (head, open) = (head(view, queue)?, open_claims(view, queue)?);
    Ok(Summary { head, open, me })
}

fn open_claims(view: &View, queue: &str) -> io::Result<BTreeMap<u64, Claim>> {
    let claims = view.get(Table::CallIndex, &key(OPEN, queue, &[]))?;
    Ok(claims.unwrap_or_default())
}

pub(crate) fn input(view: &View, queue: &str, number: u64) -> io::Result<Option<Input>> {
    view.get(Table::Inputs, &call_key(queue, number))
}

pub(crate) fn record(view: &View, queue: &str, number: u64) -> io::Result<Option<Record>> {
    if let Some(record) = view.get(Table::Statuses, &call_key(queue, number))? {
        return Ok(Some(record));
    }
    Ok(input(view, queue, number)?.map(|input| Record {
        status: input.status(queue, number),
        result: None,
    }))
}

/// The first `limit` fresh calls of a queue that has no delayed ones.
pub(crate) fn fresh(view: &View, queue: &str, limit: usize) -> io::Result<Vec<u64>> {
    let head = head(view, queue)?;
    match limit.min(head.count(&[Stage::Fresh]) as usize) {
        0 => Ok(Vec::new()),
        limit => numbers(view, (Table::Inputs, &[]), queue, head.fresh_from, limit),
    }
}

/// Looks at the next `limit` calls that may be in `state`. Gives those that are, and the number to
/// go on from.
pub(crate) fn listed(
    view: &View,
    queue: &str,
    state: Option<State>,
    from: u64,
    limit: usize,
) -> io::Result<(Vec<Status>, Option<u64>)> {
    let (inputs, statuses) = ((Table::Inputs, &[][..]), (Table::Statuses, &[][..]));
    let (stages, sources): (&[Stage], &[_]) = match state {
        None => (&[], &[inputs, statuses]),
        Some(State::Queued) => (&[Stage::Fresh, Stage::Ready, Stage::Delayed], &[inputs]),
        Some(State::Running) => (&[Stage::Open, Stage::Deferred], &[inputs]),
        Some(State::Retrying) => (&[Stage::Ready, Stage::Resting], &[inputs]),
        Some(State::Succeeded) => (&[Stage::Succeeded], &[statuses]),
        Some(State::Cancelled) => (&[Stage::Cancelled], &[statuses]),
        Some(State::Failed) => (&[Stage::Failed], &[(Table::CallIndex, FAILED)]),
    };
    if state.is_some() && head(view, queue)?.count(stages) == 0 {
        return Ok((Vec::new(), None));
    }
    let mut candidates = Vec::new();
    for &rows in sources {
        candidates.extend(numbers(view, rows, queue, from, limit + 1)?);
    }
    candidates.sort_unstable();
    candidates.dedup();
    let mut found = Vec::new();
    for &number in candidates.iter().take(limit) {
        let status = record(view, queue, number)?.map(|record| record.status);
        found.extend(status.filter(|it| state.is_none_or(|state| it.state() == state)));
    }
    Ok((found, candidates.get(limit).copied()))
}

/// Since when the oldest call that is neither delayed nor ended has been wanted.
pub(crate) fn wanted_since(view: &View, queue: &str) -> io::Result<Option<u64>> {
    let (head, mut times) = (head(view, queue)?, Vec::new());
    let status = |number| io::Result::Ok(record(view, queue, number)?.map(|it| it.status));
    if head.count(&WANTED_STAGES) > 0 {
        let first = scan(view, (Table::CallIndex, WANTED), queue, 0, 1)?.pop();
        times.extend(first.map(|[time, _number]| time));
    }
    for number in open_claims(view, queue)?.into_keys() {
        times.extend(status(number)?.map(|it| it.wanted_at));
    }
    if head.count(&[Stage::Fresh]) > 0 {
        // Delayed calls lie among the fresh ones. A scrape does not read through a long run of
        // them: the last one seen was accepted no later than the fresh call behind it.
        const MOST_SEEN: usize = 256;
        let mut accepted_at = None;
        for number in numbers(
            view,
            (Table::Inputs, &[]),
            queue,
            head.fresh_from,
            MOST_SEEN,
        )? {
            let Some(call) = status(number)? else {
                continue;
            };
            accepted_at = Some(call.accepted_at);
            if call.stage == Stage::Fresh {
                break;
            }
        }
        times.extend(accepted_at);
    }
    Ok(times.into_iter().min())
}
