//! Moves the calls of one queue between stages, and keeps its indexes and accounts in step.

use std::collections::BTreeMap;
use std::io;

use super::super::record::Table;
use super::super::{Progress, View, blobs};
use super::{
    FAILED, FIELDS, Input, Key, READY, Record, TIMER, WANTED, WANTED_STAGES, call_key, key,
};
use crate::Blob;
use crate::calls::runs::is_of_runs;
use crate::calls::{
    Acceptance, Claim, Content, Head, Order, Payload, QueueName, Secret, Stage, State, Status,
};
use crate::command::Outcome;
use crate::space::{Kind, row_cost};

/// The parts of a queue that are written once, at the end of an entry.
pub(super) struct Queue {
    pub(super) name: QueueName,
    pub(super) head: Head,
    /// Read only by an entry that needs them.
    pub(super) open: Option<BTreeMap<u64, Claim>>,
    /// The calls that this entry has ended: results, then dead letters.
    pub(super) ended: [Vec<u64>; 2],
}

pub(super) struct Editor<'a> {
    pub(super) view: &'a mut View,
    pub(super) progress: &'a mut Progress,
    pub(super) queue: &'a mut Queue,
}

impl Editor<'_> {
    pub(super) fn open(&mut self) -> io::Result<&mut BTreeMap<u64, Claim>> {
        let open = match self.queue.open.take() {
            Some(open) => open,
            None => super::open_claims(self.view, &self.queue.name)?,
        };
        Ok(self.queue.open.insert(open))
    }

    pub(super) fn record(&self, number: u64) -> io::Result<Option<Record>> {
        super::record(self.view, &self.queue.name, number)
    }

    /// `beside` is what else will be stored for the call.
    pub(super) fn accept(
        &mut self,
        secret: Secret,
        order: Order,
        beside: u64,
    ) -> io::Result<Outcome> {
        let (accepted_at, number) = (self.progress.time, self.queue.head.totals.accepted);
        let input = Input {
            secret,
            accepted_at,
            order,
        };
        let mut status = input.status(&self.queue.name, number);
        let (cost, account) = (self.cost(&status, None), &self.progress.account);
        let share = account.limits.queue_share;
        if self.queue.head.bytes + cost > share {
            return Ok(Outcome::Accepted(Acceptance::ShareFull(share)));
        }
        // A blob takes the room that its pin has kept.
        let pinned = status.input_blob.map_or(0, |blob| blob.cost());
        if let Err(full) = account.admit(cost + beside, pinned) {
            return Ok(Outcome::Full(full));
        }
        if !self.hold(&input.order.input)? {
            return Ok(Outcome::Accepted(Acceptance::BlobGone));
        }
        let (id, key) = (status.id, call_key(&self.queue.name, number));
        self.view.put(Table::Inputs, &key, &input);
        if self.queue.head.count(&[Stage::Fresh]) == 0 {
            self.queue.head.fresh_from = number;
        }
        self.queue.head.totals.accepted += 1;
        if input.order.delay > 0 {
            status.stage = Stage::Delayed;
        }
        self.enter(status, None);
        Ok(Outcome::Accepted(Acceptance::Queued(id)))
    }

    pub(super) fn cancel(&mut self, number: u64) -> io::Result<bool> {
        let record = self.record(number)?;
        let Some(record) = record.filter(|it| !it.status.state().has_ended()) else {
            return Ok(false);
        };
        let status = self.leave(record)?;
        self.end(status, Stage::Cancelled, None).map(|()| true)
    }

    /// Its bytes are stored already, so this passes at any limit.
    pub(super) fn revive(&mut self, number: u64) -> io::Result<bool> {
        let record = self.record(number)?;
        let Some(record) = record.filter(|it| it.status.stage == Stage::Failed) else {
            return Ok(false);
        };
        let mut status = self.leave(record)?;
        (status.earlier_tries, status.wanted_at) = (status.tries, self.progress.time);
        self.make_ready(status);
        Ok(true)
    }

    pub(super) fn purge(&mut self, number: u64, state: State) -> io::Result<bool> {
        let record = self.record(number)?;
        let Some(record) = record.filter(|it| it.status.state() == state) else {
            return Ok(false);
        };
        self.queue.head.totals.purged += 1;
        self.remove(record).map(|()| true)
    }

    pub(super) fn remove(&mut self, record: Record) -> io::Result<()> {
        let mut status = self.leave(record)?;
        if status.stage != Stage::Fresh {
            let key = call_key(&self.queue.name, status.id.number);
            self.view.remove(Table::Statuses, &key);
        }
        self.drop_input(&mut status)
    }

    pub(super) fn make_ready(&mut self, mut status: Status) {
        (status.stage, status.stage_time) = (Stage::Ready, self.progress.time);
        self.enter(status, None);
    }

    /// Ends a call that has left its stage. Only a dead letter keeps its input.
    pub(super) fn end(
        &mut self,
        mut status: Status,
        stage: Stage,
        mut result: Option<Payload>,
    ) -> io::Result<()> {
        if let Some(payload) = &result
            && !self.hold(payload)?
        {
            result = None;
        }
        let totals = &mut self.queue.head.totals;
        match stage {
            Stage::Failed => totals.failed += 1,
            Stage::Cancelled => totals.cancelled += 1,
            _ => totals.succeeded += 1,
        }
        if stage != Stage::Failed || is_of_runs(&self.queue.name) {
            self.drop_input(&mut status)?;
        }
        self.queue.ended[usize::from(stage == Stage::Failed)].push(status.id.number);
        (status.stage, status.stage_time) = (stage, self.progress.time);
        self.enter(status, result);
        Ok(())
    }

    /// Puts a call in the stage that its status names.
    pub(super) fn enter(&mut self, status: Status, result: Option<Payload>) {
        let cost = self.cost(&status, result.as_ref());
        let (head, account) = (&mut self.queue.head, &mut self.progress.account);
        account.add(Kind::Queues, cost);
        match status.state().has_ended() {
            true => account.reclaimable += cost,
            false => head.bytes += cost,
        }
        let (number, time) = (status.id.number, status.stage_time);
        let count = &mut head.counts[status.stage as usize];
        *count += 1;
        match status.stage {
            Stage::Fresh => return,
            Stage::Ready if *count == 1 || number < head.ready_from => head.ready_from = number,
            Stage::Deferred => *head.deferred.entry(status.place).or_default() += 1,
            _ => {}
        }
        if TIMED.contains(&status.stage) {
            head.next_timer = Some(head.next_timer.map_or(time, |next| next.min(time)));
        }
        for key in self.index_keys(&status).into_iter().flatten() {
            self.view.put(Table::CallIndex, &key, &());
        }
        let key = call_key(&self.queue.name, number);
        let record = Record { status, result };
        self.view.put(Table::Statuses, &key, &record);
    }

    /// Takes a call out of its stage, and drops its result. It must then enter one, or be removed.
    pub(super) fn leave(&mut self, Record { status, result }: Record) -> io::Result<Status> {
        let cost = self.cost(&status, result.as_ref());
        let (head, account) = (&mut self.queue.head, &mut self.progress.account);
        account.release(Kind::Queues, cost);
        match status.state().has_ended() {
            true => account.reclaimable -= cost,
            false => head.bytes -= cost,
        }
        head.counts[status.stage as usize] -= 1;
        if head.count(&TIMED) == 0 {
            head.next_timer = None;
        }
        let number = status.id.number;
        match status.stage {
            Stage::Fresh if head.fresh_from == number => head.fresh_from += 1,
            Stage::Open => drop(self.open()?.remove(&number)),
            Stage::Deferred => match head.deferred.get_mut(&status.place) {
                Some(tries @ 2..) => *tries -= 1,
                _ => drop(head.deferred.remove(&status.place)),
            },
            _ => {}
        }
        for key in self.index_keys(&status).into_iter().flatten() {
            self.view.remove(Table::CallIndex, &key);
        }
        self.let_go(result.and_then(|result| result.blob()))?;
        Ok(status)
    }

    fn index_keys(&self, status: &Status) -> [Option<Key>; 2] {
        let (queue, number) = (&self.queue.name, status.id.number);
        let by_age = (WANTED_STAGES.contains(&status.stage))
            .then(|| key(WANTED, queue, &[status.wanted_at, number]));
        let by_stage = match status.stage {
            Stage::Ready => Some(key(READY, queue, &[number])),
            Stage::Failed => Some(key(FAILED, queue, &[number])),
            timed if TIMED.contains(&timed) => {
                Some(key(TIMER, queue, &[status.stage_time, number]))
            }
            _ => None,
        };
        [by_stage, by_age]
    }

    /// A status is charged for from the start, so that a claim or a retry needs no room.
    fn cost(&self, status: &Status, result: Option<&Payload>) -> u64 {
        let size = self.queue.name.len() + FIELDS + result.map_or(0, Payload::inline_size);
        let blobs = [status.input_blob, result.and_then(Payload::blob)];
        let blobs = blobs.into_iter().flatten().map(|blob| blob.cost());
        status.input_cost + row_cost(size) + blobs.sum::<u64>()
    }

    fn drop_input(&mut self, status: &mut Status) -> io::Result<()> {
        if std::mem::take(&mut status.input_cost) > 0 {
            let key = call_key(&self.queue.name, status.id.number);
            self.view.remove(Table::Inputs, &key);
        }
        self.let_go(status.input_blob.take())
    }

    /// Returns false if the blob is gone.
    pub(super) fn hold(&mut self, payload: &Payload) -> io::Result<bool> {
        match &payload.body {
            Content::Inline(_) => Ok(true),
            Content::Blob(claim) => blobs::adopt(self.view, self.progress, claim),
        }
    }

    fn let_go(&mut self, blob: Option<Blob>) -> io::Result<()> {
        blob.map_or(Ok(()), |blob| blobs::release(self.view, &blob))
    }
}

/// The stages that end by a timer.
const TIMED: [Stage; 3] = [Stage::Delayed, Stage::Resting, Stage::Deferred];
