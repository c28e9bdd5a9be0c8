//! What a log entry does to the state. Nothing here reads a clock or a random source.

use std::io;

use super::calls::Changes;
use super::record::Table;
use super::{ADMIN_TOKEN, MEMBERSHIP, PROGRESS, Progress, View};
use super::{blobs, files, producers, schedules, values};
use crate::command::{Batch, Mutation, Outcome, Verdict};
use crate::envelope::{self, Opened};
use crate::key::Key;
use crate::raft::{Entry, Membership, Payload};
use crate::{Ttl, Versioned};

/// The first millisecond that .NET's ticks cannot express. Later expiries all become this one,
/// so that they tie in the list as they do on the wire.
const LAST_EXPIRY: u64 = 860_201_606_885_478;

pub(super) fn apply(view: &mut View, entry: &Entry) -> io::Result<(Verdict, Progress)> {
    let progress = view.get(Table::Meta, PROGRESS)?.unwrap_or_default();
    let mut applier = Applier {
        view,
        progress,
        calls: Changes::default(),
    };
    let verdict = applier.entry(entry)?;
    let progress = applier.progress;
    view.put(Table::Meta, PROGRESS, &progress);
    Ok((verdict, progress))
}

struct Applier<'a> {
    view: &'a mut View,
    progress: Progress,
    calls: Changes,
}

impl Applier<'_> {
    fn entry(&mut self, entry: &Entry) -> io::Result<Verdict> {
        self.progress.applied = Some(entry.log_id);
        let proposal = match &entry.payload {
            Payload::Normal(proposal) => proposal,
            Payload::Blank => return Ok(Verdict::NoBatch),
            Payload::Membership(members) => {
                let membership = Membership::new(Some(entry.log_id), members.clone());
                producers::follow(self.view, &membership)?;
                self.view.put(Table::Meta, MEMBERSHIP, &membership);
                blobs::voters_changed(self.view)?;
                return Ok(Verdict::NoBatch);
            }
        };
        self.progress.log_bytes += proposal.envelope.len() as u64;
        self.progress.account.limits = proposal.limits;
        match envelope::open(&proposal.envelope)? {
            Opened::Batch(batch) => self.batch(batch, proposal.time),
            Opened::Foreign { command_id } => Ok(Verdict::Skipped { command_id }),
        }
    }

    fn batch(&mut self, mut batch: Batch, time: u64) -> io::Result<Verdict> {
        if let Some(verdict) = producers::screen(self.view, &batch)? {
            return Ok(verdict);
        }
        self.progress.time = self.progress.time.max(time);
        self.calls = Changes::of(batch.producer, batch.generation);
        let outcomes = batch.mutations.drain(..).map(|one| self.mutation(one));
        let outcomes = outcomes.collect::<io::Result<_>>()?;
        self.calls.take().finish(self.view, &mut self.progress)?;
        Ok(producers::remember(self.view, &batch, outcomes))
    }

    fn mutation(&mut self, mutation: Mutation) -> io::Result<Outcome> {
        let now = self.progress.time;
        let expiry = |ttl: Ttl| now.saturating_add(ttl.get()).min(LAST_EXPIRY);
        match mutation {
            _ if self.progress.holds_back(&mutation) => return Ok(Outcome::Restoring),
            Mutation::Restore { ticket, step } => {
                // It reads the queues, and may reset their account.
                self.calls.take().finish(self.view, &mut self.progress)?;
                return super::restore::apply(self.view, &mut self.progress, ticket, step);
            }
            Mutation::Set { key, value, ttl } => {
                let put = values::put(self.view, &mut self.progress, &key, value, ttl.map(expiry))?;
                return Ok(put.map_or_else(Outcome::Full, Outcome::Stored));
            }
            Mutation::Delete { key } => values::remove(self.view, &mut self.progress, &key)?,
            Mutation::Add { key, amount, ttl } => {
                let old = values::value(self.view, &key)?.filter(|old| old.is_live(now));
                let text = match amount.add_to(old.as_ref().map_or(b"0", |old| &old.bytes)) {
                    Ok(text) => text,
                    Err(error) => return Ok(Outcome::Refused(error)),
                };
                let expiry = ttl.map(expiry).or(old.and_then(|old| old.expiry));
                let bytes = text.clone().into();
                let put = values::put(self.view, &mut self.progress, &key, bytes, expiry)?;
                return Ok(put.map_or_else(Outcome::Full, |revision| {
                    Outcome::Counted(Versioned {
                        value: text,
                        revision,
                    })
                }));
            }
            Mutation::If {
                key,
                condition,
                then,
            } => {
                let current = values::live_revision(self.view, &key, now)?;
                if !condition.admits(current) || condition.excludes(current) {
                    return Ok(Outcome::ConditionUnmet);
                }
                return self.mutation(*then);
            }
            Mutation::Sweep { space, limit } => {
                let limit = self.progress.account.limits.at_once(limit);
                for due in values::expired(self.view, space, now, limit as usize)? {
                    values::remove(self.view, &mut self.progress, &Key { space, id: due.id })?;
                }
            }
            Mutation::Calls(command) => {
                return self.calls.apply(self.view, &mut self.progress, *command);
            }
            Mutation::Schedules(command) => {
                return schedules::apply(self.view, &mut self.progress, &mut self.calls, *command);
            }
            Mutation::RaiseLevel { to } => {
                let level = self.view.level()?.max(to);
                self.view.put(Table::Meta, super::LEVEL, &level);
            }
            Mutation::PutFile {
                key,
                file,
                claim,
                ttl,
            } => {
                return files::put(
                    self.view,
                    &mut self.progress,
                    &key,
                    file,
                    claim,
                    ttl.map(expiry),
                );
            }
            Mutation::Blobs(change) => return blobs::apply(self.view, &mut self.progress, change),
            Mutation::MintAdminToken { candidate } => {
                if self.view.get::<String>(Table::Meta, ADMIN_TOKEN)?.is_none() {
                    self.view.put(Table::Meta, ADMIN_TOKEN, &candidate);
                }
            }
        }
        Ok(Outcome::Done)
    }
}
