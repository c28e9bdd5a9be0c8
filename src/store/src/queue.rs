//! The bounded line of writes between callers and the producer.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use crate::Error;
use crate::command::{Mutation, Outcome};
use crate::metrics::Metrics;

const MAX_WRITES: usize = 4096;
const MAX_BYTES: usize = 64 << 20;
const MAX_BATCH_MUTATIONS: usize = 512;
/// Four values of the largest size, with their keys.
pub(crate) const MAX_BATCH_BYTES: usize = (4 << 20) + 4096;

/// How long a request waits for the store.
pub(crate) const DEADLINE: Duration = Duration::from_secs(5);

pub(crate) struct Queue {
    line: Mutex<Line>,
    arrived: Notify,
    metrics: Arc<Metrics>,
}

#[derive(Default)]
struct Line {
    /// In order of ticket.
    writes: VecDeque<Write>,
    bytes: usize,
    last_ticket: u64,
}

struct Write {
    ticket: u64,
    mutation: Mutation,
    caller: oneshot::Sender<Outcome>,
}

impl Queue {
    pub(crate) fn new(metrics: Arc<Metrics>) -> Self {
        Self {
            line: Mutex::default(),
            arrived: Notify::new(),
            metrics,
        }
    }

    /// Waits for `mutation` to be applied. Once sent, it is applied even if the caller has left.
    pub(crate) async fn submit(&self, mutation: Mutation) -> Result<Outcome, Error> {
        let (caller, outcome) = oneshot::channel();
        let ticket = self.change(|line| line.push(mutation, caller))?;
        self.arrived.notify_one();
        match tokio::time::timeout(DEADLINE, outcome).await {
            Ok(Ok(outcome)) => Ok(outcome),
            _ if self.change(|line| line.withdraw(ticket)) => Err(Error::Unavailable),
            _ => Err(Error::OutcomeUnknown),
        }
    }

    /// Waits for a write, then takes as many as one batch holds. There is no timer: a batch is
    /// what came while the last one was in flight.
    pub(crate) async fn next_batch(&self) -> (Vec<Mutation>, Vec<oneshot::Sender<Outcome>>) {
        loop {
            let batch = self.change(Line::take_batch);
            if !batch.0.is_empty() {
                return batch;
            }
            self.arrived.notified().await;
        }
    }

    fn change<T>(&self, change: impl FnOnce(&mut Line) -> T) -> T {
        let mut line = self.line.lock();
        let result = change(&mut line);
        self.metrics.queued_writes.set(line.writes.len() as u64);
        self.metrics.queued_bytes.set(line.bytes as u64);
        result
    }
}

impl Line {
    fn push(&mut self, mutation: Mutation, caller: oneshot::Sender<Outcome>) -> Result<u64, Error> {
        if self.writes.len() >= MAX_WRITES || self.bytes >= MAX_BYTES {
            return Err(Error::Busy);
        }
        self.bytes += mutation.size();
        self.last_ticket += 1;
        self.writes.push_back(Write {
            ticket: self.last_ticket,
            mutation,
            caller,
        });
        Ok(self.last_ticket)
    }

    /// Takes a write back, if the producer has not taken it.
    fn withdraw(&mut self, ticket: u64) -> bool {
        let at = self.writes.binary_search_by_key(&ticket, |one| one.ticket);
        let write = at.ok().and_then(|at| self.writes.remove(at));
        self.bytes -= write.as_ref().map_or(0, |write| write.mutation.size());
        write.is_some()
    }

    fn take_batch(&mut self) -> (Vec<Mutation>, Vec<oneshot::Sender<Outcome>>) {
        let (mut mutations, mut callers, mut bytes) = (Vec::new(), Vec::new(), 0);
        while mutations.len() < MAX_BATCH_MUTATIONS
            && let Some(write) = self
                .writes
                .pop_front_if(|next| bytes + next.mutation.size() <= MAX_BATCH_BYTES)
        {
            self.bytes -= write.mutation.size();
            // A write whose caller has left has no deadline, and could land long after.
            if !write.caller.is_closed() {
                bytes += write.mutation.size();
                mutations.push(write.mutation);
                callers.push(write.caller);
            }
        }
        (mutations, callers)
    }
}
