//! How schedules are laid out in their table, and what their commands do.
//!
//! | Key | Body |
//! |---|---|
//! | `s`, number | [`Schedule`] |
//! | `i`, job, 0, id | its number |
//! | `l` | [`Ledger`] |
//! | `c` | how many runs the configured schedules have queued |

#[cfg(test)]
mod tests;

use std::io;

use serde::{Deserialize, Serialize};

use super::calls::{self, Changes};
use super::record::Table;
use super::{Progress, View};
use crate::Full;
use crate::calls::command::{Change, Command as CallsCommand};
use crate::calls::{Acceptance, QueueName};
use crate::command::Outcome;
use crate::error::damage;
use crate::schedules::{Command, Firing, MAX_SCHEDULES, Origin, Put, Schedule};
use crate::space::{Kind, row_cost};

const LEDGER: &[u8] = b"l";
const CONFIGURED_RUNS: &[u8] = b"c";

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Ledger {
    pub(crate) added: u64,
    pub(crate) removed: u64,
    pub(crate) is_edited: bool,
    /// These two leave out the configured ones.
    count: u64,
    bytes: u64,
}

fn key(number: u64) -> [u8; 9] {
    let mut key = [b's'; 9];
    key[1..].copy_from_slice(&number.to_be_bytes());
    key
}

fn name_key(job: &str, id: &str) -> Vec<u8> {
    [b"i", job.as_bytes(), &[0], id.as_bytes()].concat()
}

/// What its two rows take of the quota.
fn cost(schedule: &Schedule) -> u64 {
    const FIELDS: usize = 48;
    match schedule.origin {
        Origin::Configured => 0,
        _ => row_cost(schedule.size() + FIELDS) + row_cost(schedule.job.len() + FIELDS),
    }
}

pub(crate) fn ledger(view: &View) -> io::Result<Ledger> {
    Ok(view.get(Table::Schedules, LEDGER)?.unwrap_or_default())
}

/// Whether no caller has a schedule, and configured ones queued all that was ever queued.
pub(super) fn are_the_only_writers(view: &View) -> io::Result<bool> {
    let accepted = |queue: &QueueName| Ok(calls::head(view, queue)?.totals.accepted);
    let accepted: io::Result<u64> = calls::names(view)?.iter().map(accepted).sum();
    Ok(ledger(view)?.count == 0 && accepted? == configured_runs(view)?)
}

fn configured_runs(view: &View) -> io::Result<u64> {
    Ok(view.get(Table::Schedules, CONFIGURED_RUNS)?.unwrap_or(0))
}

pub(crate) fn get(view: &View, number: u64) -> io::Result<Option<Schedule>> {
    view.get(Table::Schedules, &key(number))
}

pub(crate) fn find(view: &View, job: &str, id: &str) -> io::Result<Option<u64>> {
    view.get(Table::Schedules, &name_key(job, id))
}

pub(crate) fn of(view: &View, job: &str) -> io::Result<Vec<u64>> {
    let start = name_key(job, "");
    let end = [&start[..], &[0xff]].concat();
    let mut numbers = Vec::new();
    for key in view.keys(Table::Schedules, &start[..]..&end[..], usize::MAX)? {
        numbers.extend(view.get::<u64>(Table::Schedules, &key)?);
    }
    numbers.sort_unstable();
    Ok(numbers)
}

pub(crate) fn page(view: &View, from: u64, limit: usize) -> io::Result<Vec<(u64, Schedule)>> {
    let (start, end, mut found) = (key(from), key(u64::MAX), Vec::new());
    for key in view.keys(Table::Schedules, &start[..]..&end[..], limit)? {
        let number = key.last_chunk().map(|it| u64::from_be_bytes(*it));
        let number = number.ok_or_else(|| damage("a key of a schedule is damaged"))?;
        found.extend(get(view, number)?.map(|it| (number, it)));
    }
    Ok(found)
}

pub(super) fn apply(
    view: &mut View,
    progress: &mut Progress,
    calls: &mut Changes,
    command: Command,
) -> io::Result<Outcome> {
    let mut changed = 0;
    match command {
        Command::Put(schedule, mode) => return put(view, progress, schedule, mode),
        Command::Remove(number) => {
            if let Some(schedule) = get(view, number)? {
                let mut ledger = ledger(view)?;
                remove(view, progress, &mut ledger, number, &schedule);
                view.put(Table::Schedules, LEDGER, &ledger);
                changed = 1;
            }
        }
        Command::Fire(firings) => {
            for firing in firings {
                changed += u64::from(fire(view, progress, calls, firing)?);
            }
        }
    }
    Ok(Outcome::Changed(changed))
}

fn put(
    view: &mut View,
    progress: &mut Progress,
    mut new: Schedule,
    mode: Put,
) -> io::Result<Outcome> {
    let old = match find(view, &new.job, &new.id)? {
        Some(_) if mode != Put::Replace => return Ok(Outcome::Changed(0)),
        Some(number) => get(view, number)?.map(|it| (number, it)),
        None => None,
    };
    let (mut ledger, added) = (ledger(view)?, cost(&new));
    let freed = old.as_ref().map_or(0, |(_, it)| cost(it));
    let share = progress.account.limits.queue_share;
    // One public job must not let outsiders take the room of every other.
    let parts = 1 + u64::from(new.origin == Origin::Outside && mode != Put::Recover);
    if (added > freed && ledger.bytes + added - freed > share / parts)
        || (added > 0 && old.is_none() && ledger.count >= MAX_SCHEDULES / parts)
    {
        return Ok(Outcome::Full(Full::Schedules(share)));
    }
    if let Err(full) = progress.account.admit(added, freed) {
        return Ok(Outcome::Full(full));
    }
    if let Some((number, old)) = &old {
        remove(view, progress, &mut ledger, *number, old);
        // An occurrence may have fired since the sender read its clock, or may be due and unfired.
        if old.last > new.last || old.body == new.body {
            new.last = old.last;
        }
    }
    view.put(Table::Schedules, &key(ledger.added), &new);
    let name = name_key(&new.job, &new.id);
    view.put(Table::Schedules, &name, &ledger.added);
    ledger.added += 1;
    if new.origin != Origin::Configured {
        progress.account.add(Kind::Queues, added);
        (ledger.count, ledger.bytes) = (ledger.count + 1, ledger.bytes + added);
        ledger.is_edited |= mode != Put::Recover;
    }
    view.put(Table::Schedules, LEDGER, &ledger);
    Ok(Outcome::Changed(old.is_none().into()))
}

fn remove(view: &mut View, progress: &mut Progress, ledger: &mut Ledger, at: u64, old: &Schedule) {
    view.remove(Table::Schedules, &key(at));
    view.remove(Table::Schedules, &name_key(&old.job, &old.id));
    ledger.removed += 1;
    if old.origin != Origin::Configured {
        progress.account.release(Kind::Queues, cost(old));
        (ledger.count, ledger.bytes) = (ledger.count - 1, ledger.bytes - cost(old));
        ledger.is_edited = true;
    }
}

fn fire(
    view: &mut View,
    progress: &mut Progress,
    calls: &mut Changes,
    firing: Firing,
) -> io::Result<bool> {
    let schedule = get(view, firing.number)?;
    let Some(mut schedule) = schedule.filter(|it| it.last == firing.from) else {
        return Ok(false);
    };
    if let Some((queue, secret, order)) = firing.run {
        let accept = Change::Accept {
            secret,
            order: Box::new(order),
            idempotency: None,
            offer: None,
        };
        let outcome = calls.apply(view, progress, CallsCommand::On(queue, accept))?;
        if !matches!(outcome, Outcome::Accepted(Acceptance::Queued(_))) {
            return Ok(false);
        }
        if schedule.origin == Origin::Configured {
            let count = configured_runs(view)? + 1;
            view.put(Table::Schedules, CONFIGURED_RUNS, &count);
        }
    }
    schedule.last = firing.to;
    view.put(Table::Schedules, &key(firing.number), &schedule);
    Ok(true)
}
