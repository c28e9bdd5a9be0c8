//! Gives claims and ends them.

use std::io;

use super::super::record::Table;
use super::editor::Editor;
use super::{Input, READY, Record, TIMER, numbers, scan};
use crate::calls::{Claim, Ending, Holder, LAPSED, MAX_OPEN_CLAIMS, Offer, Settlement, Stage};
use crate::error::damage;
use crate::raft::NodeId;

/// The most calls, and bytes of their inputs, that one command goes through. Its sender asks again
/// for the rest, so no entry holds up the log.
const MAX_CALLS: usize = 1024;
const MAX_BYTES: usize = 4 << 20;

/// How long after a try's timeout its node still has to settle it.
const GRACE: u64 = 10_000;

impl Editor<'_> {
    /// Takes no fresh call after the one numbered `last`.
    pub(super) fn claim(&mut self, offer: &Offer, holder: Holder, last: u64) -> io::Result<()> {
        let head = &self.queue.head;
        if head.is_paused || head.count(&[Stage::Fresh, Stage::Ready]) == 0 {
            return Ok(());
        }
        let limit = offer.limit.min(MAX_OPEN_CLAIMS) as usize;
        let mut room = limit.saturating_sub(self.open()?.len());
        let (head, name) = (&self.queue.head, self.queue.name.clone());
        let mut loads = (self.queue.open.as_ref()).map_or(Vec::new(), |it| head.loads(it, offer));
        let wanted = (head.count(&[Stage::Ready]) as usize).min(room.min(MAX_CALLS));
        let mut ready = match wanted {
            0 => Vec::new(),
            _ => numbers(
                self.view,
                (Table::CallIndex, READY),
                &name,
                head.ready_from,
                wanted,
            )?,
        }
        .into_iter();
        let mut bytes = 0;
        for _ in 0..MAX_CALLS {
            // Equally loaded places take turns.
            let turn = self.queue.head.last_ticket as usize;
            let places = (0..loads.len()).map(|at| (at + turn) % loads.len());
            let places = places.filter(|&at| loads[at] < offer.places[at].limit);
            let least = places.min_by_key(|&at| loads[at]);
            let Some(at) = least.filter(|_| room > 0 && bytes < MAX_BYTES) else {
                break;
            };
            let (record, input) = match ready.next() {
                Some(number) => {
                    self.queue.head.ready_from = number;
                    (self.existing(number)?, self.input(number)?)
                }
                None if self.queue.head.count(&[Stage::Fresh]) == 0 => break,
                None if self.queue.head.fresh_from > last => break,
                None => match self.next_fresh(&mut bytes)? {
                    Some(call) => call,
                    None => continue,
                },
            };
            bytes += input.order.input.inline_size();
            self.begin(record, &input, offer.places[at].id, holder)?;
            (loads[at], room) = (loads[at] + 1, room - 1);
        }
        Ok(())
    }

    /// The call at the cursor if it is fresh. Otherwise it moves the cursor on.
    fn next_fresh(&mut self, bytes: &mut usize) -> io::Result<Option<(Record, Input)>> {
        let (name, number) = (&self.queue.name, self.queue.head.fresh_from);
        self.queue.head.fresh_from = match super::input(self.view, name, number)? {
            Some(input) if input.order.delay == 0 => {
                let (status, result) = (input.status(name, number), None);
                return Ok(Some((Record { status, result }, input)));
            }
            Some(delayed) => {
                *bytes += delayed.order.input.inline_size();
                number + 1
            }
            None => {
                let next = numbers(self.view, (Table::Inputs, &[]), name, number, 1)?.pop();
                next.ok_or_else(missing)?
            }
        };
        Ok(None)
    }

    fn begin(&mut self, call: Record, input: &Input, place: u64, holder: Holder) -> io::Result<()> {
        let (mut status, now) = (self.leave(call)?, self.progress.time);
        self.queue.head.last_ticket += 1;
        let ticket = self.queue.head.last_ticket;
        status.stage = Stage::Open;
        status.stage_time = now.saturating_add(input.order.retries.timeout);
        (status.tries, status.started_at) = (status.tries + 1, Some(now));
        (status.ticket, status.place) = (ticket, place);
        let claim = Claim {
            ticket,
            place,
            until: status.stage_time.saturating_add(GRACE),
            holder,
        };
        self.open()?.insert(status.id.number, claim);
        self.enter(status, None);
        Ok(())
    }

    pub(super) fn settle(&mut self, settlement: Settlement) -> io::Result<bool> {
        let is_running = |record: &Record| {
            record.status.ticket == settlement.ticket
                && match record.status.stage {
                    Stage::Open => true,
                    Stage::Deferred => {
                        !matches!(settlement.ending, Ending::Unsent | Ending::Noted(_))
                    }
                    _ => false,
                }
        };
        let Some(record) = self.record(settlement.number)?.filter(is_running) else {
            return Ok(false);
        };
        self.finish(record, settlement.ending).map(|()| true)
    }

    fn finish(&mut self, record: Record, ending: Ending) -> io::Result<()> {
        let number = record.status.id.number;
        let claim = self.open()?.get(&number).copied();
        let mut status = self.leave(record)?;
        self.queue.head.is_refused = ending == Ending::Unsent;
        let (stage, code, result) = match ending {
            Ending::Succeeded(code, result) => (Stage::Succeeded, code, result),
            Ending::Failed(code, result) => (Stage::Failed, code, result),
            Ending::Deferred(code) => (Stage::Deferred, code, None),
            Ending::Retry(code, result) => {
                let retries = self.input(status.id.number)?.order.retries;
                match status.next_pause(&retries.pauses) {
                    Some(pause) => {
                        self.queue.head.totals.retried += 1;
                        status.stage_time = self.progress.time.saturating_add(pause);
                        let stage = if pause > 0 {
                            Stage::Resting
                        } else {
                            Stage::Ready
                        };
                        (stage, code, None)
                    }
                    None => (Stage::Failed, code, result),
                }
            }
            Ending::Noted(note) => {
                self.open()?.insert(number, claim.ok_or_else(missing)?);
                let is_held = self.hold(&note)?;
                self.enter(status, is_held.then_some(note));
                return Ok(());
            }
            Ending::Unsent => {
                status.tries -= 1;
                status.started_at = None;
                self.make_ready(status);
                return Ok(());
            }
        };
        (status.stage, status.last_code) = (stage, Some(code));
        if status.state().has_ended() {
            return self.end(status, stage, result);
        }
        self.enter(status, None);
        Ok(())
    }

    pub(super) fn tend(&mut self, silent: &[NodeId], sender: Holder) -> io::Result<()> {
        let now = self.progress.time;
        let is_lost = |Claim { holder, until, .. }: &Claim| {
            *until <= now
                || silent.contains(&holder.node)
                || (holder.node == sender.node && holder.generation < sender.generation)
        };
        let lost = self
            .open()?
            .iter()
            .filter(|(_, it)| it.can_lapse() && is_lost(it));
        let mut due: Vec<u64> = lost.map(|(&number, _)| number).collect();
        if let Some(from) = self.queue.head.next_timer {
            let rows = (Table::CallIndex, TIMER);
            let timers = scan(self.view, rows, &self.queue.name, from, MAX_CALLS + 1)?;
            let count = timers
                .partition_point(|&[time, _]| time <= now)
                .min(MAX_CALLS);
            self.queue.head.next_timer = timers.get(count).map(|&[time, _]| time);
            due.extend(timers[..count].iter().map(|&[_, number]| number));
        }
        for number in due {
            let record = self.existing(number)?;
            if matches!(record.status.stage, Stage::Open | Stage::Deferred) {
                self.finish(record, Ending::Retry(LAPSED, None))?;
            } else {
                let status = self.leave(record)?;
                self.make_ready(status);
            }
        }
        Ok(())
    }

    fn existing(&self, number: u64) -> io::Result<Record> {
        self.record(number)?.ok_or_else(missing)
    }

    fn input(&self, number: u64) -> io::Result<Input> {
        super::input(self.view, &self.queue.name, number)?.ok_or_else(missing)
    }
}

fn missing() -> io::Error {
    damage("a queue lists a call that it does not have")
}
