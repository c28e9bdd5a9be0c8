//! The bounded line of writes between callers and the producer.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Notify, oneshot};

use crate::Error;
use crate::command::{Mutation, Outcome};
use crate::metrics::Metrics;

const MAX_WRITES: usize = 4096;
const MAX_BYTES: usize = 64 << 20;
const MAX_BATCH_MUTATIONS: usize = 512;
/// Four values of the largest size, with their keys.
pub(crate) const MAX_BATCH_BYTES: usize = (4 << 20) + 4096;

/// How long a request waits for the store, so that its refusal arrives within 5 s.
pub(crate) const DEADLINE: Duration = Duration::from_millis(4500);

/// A write that would take longer than this is refused. On a slow disk a full line outlasts the
/// deadline, and would otherwise hold only writes whose callers are about to give up.
const MAX_EXPECTED: Duration = Duration::from_millis(3500);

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
    /// How long the last batches took, oldest first.
    rounds: [Duration; 8],
}

struct Write {
    ticket: u64,
    mutation: Mutation,
    caller: Caller,
}

/// Who waits for a write, and on which event loop.
pub(crate) struct Caller(oneshot::Sender<Outcome>, Handle);

/// Wakes each event loop once. A wake for each caller would cost more than applying its write.
pub(crate) fn answer(callers: Vec<Caller>, outcomes: Vec<Outcome>) {
    let mut answers: Vec<_> = callers.into_iter().zip(outcomes).collect();
    while let Some((Caller(_, runtime), _)) = answers.first() {
        let runtime = runtime.clone();
        let theirs = answers.extract_if(.., |(caller, _)| caller.1.id() == runtime.id());
        let theirs: Vec<_> = theirs.collect();
        runtime.spawn(async move {
            for (caller, outcome) in theirs {
                // A caller that has left needs no answer.
                let _ = caller.0.send(outcome);
            }
        });
    }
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
        let caller = Caller(caller, Handle::current());
        let ticket = self.change(|line| line.push(mutation, caller))?;
        self.arrived.notify_one();
        match tokio::time::timeout(DEADLINE, outcome).await {
            Ok(Ok(Outcome::Restoring)) => Err(Error::Restoring),
            Ok(Ok(outcome)) => Ok(outcome),
            _ if self.change(|line| line.withdraw(ticket)) => Err(Error::Unavailable),
            _ => Err(Error::OutcomeUnknown),
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.line.lock().writes.len()
    }

    /// Waits until there is a write.
    pub(crate) async fn filled(&self) {
        while self.len() == 0 {
            self.arrived.notified().await;
        }
    }

    /// Takes as many writes as one batch holds. There is no timer: a batch is what came while the
    /// last one was in flight.
    pub(crate) fn take_batch(&self) -> (Vec<Mutation>, Vec<Caller>) {
        self.change(Line::take_batch)
    }

    /// Notes how long a batch took to be answered.
    pub(crate) fn took(&self, round: Duration) {
        let rounds = &mut self.line.lock().rounds;
        rounds[0] = round;
        rounds.rotate_left(1);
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
    fn push(&mut self, mutation: Mutation, caller: Caller) -> Result<u64, Error> {
        let is_full = self.writes.len() >= MAX_WRITES || self.bytes >= MAX_BYTES;
        if is_full || (self.is_too_long() && mutation.is_new_work()) {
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

    fn is_too_long(&self) -> bool {
        let ahead = (self.writes.len() / MAX_BATCH_MUTATIONS).max(self.bytes / MAX_BATCH_BYTES);
        // With the batch in flight, and the write's own.
        ahead > 0 && self.usual_round() * (ahead as u32 + 2) > MAX_EXPECTED
    }

    /// The slowest is left out, so that an election is no slow disk.
    fn usual_round(&self) -> Duration {
        let slowest = self.rounds.into_iter().max().unwrap_or_default();
        let mean = (self.rounds.iter().sum::<Duration>() - slowest) / 7;
        // The mean alone would be late to see a disk that has just become slow.
        mean.max(self.rounds[6].min(self.rounds[7]))
    }

    /// Takes a write back, if the producer has not taken it.
    fn withdraw(&mut self, ticket: u64) -> bool {
        let at = self.writes.binary_search_by_key(&ticket, |one| one.ticket);
        let write = at.ok().and_then(|at| self.writes.remove(at));
        self.bytes -= write.as_ref().map_or(0, |write| write.mutation.size());
        write.is_some()
    }

    fn take_batch(&mut self) -> (Vec<Mutation>, Vec<Caller>) {
        let (mut mutations, mut callers, mut bytes) = (Vec::new(), Vec::new(), 0);
        while mutations.len() < MAX_BATCH_MUTATIONS
            && let Some(write) = self
                .writes
                .pop_front_if(|next| bytes + next.mutation.size() <= MAX_BATCH_BYTES)
        {
            self.bytes -= write.mutation.size();
            // A write whose caller has left has no deadline, and could land long after.
            if !write.caller.0.is_closed() {
                bytes += write.mutation.size();
                mutations.push(write.mutation);
                callers.push(write.caller);
            }
        }
        (mutations, callers)
    }
}

#[cfg(test)]
mod tests {
    use std::pin::{Pin, pin};

    use bytes::Bytes;
    use futures_util::FutureExt;
    use futures_util::future::join_all;
    use tokio::time::{Instant, sleep};

    use super::*;
    use crate::testing::{key, metrics, set};

    type Waiting<'a> = Pin<Box<dyn Future<Output = Result<Outcome, Error>> + 'a>>;

    /// Submits values of `size` bytes until the queue refuses one.
    fn fill(queue: &Queue, size: usize) -> Vec<Waiting<'_>> {
        let value = Bytes::from(vec![0; size]);
        let mut waiting = Vec::new();
        loop {
            let name = waiting.len().to_string();
            let mut write: Waiting = Box::pin(queue.submit(set(&name, value.clone(), 0)));
            if let Some(answer) = write.as_mut().now_or_never() {
                assert_eq!(answer, Err(Error::Busy));
                return waiting;
            }
            waiting.push(write);
        }
    }

    #[tokio::test]
    async fn the_queue_and_its_batches_are_bounded_by_count_and_by_bytes() {
        for (size, queued, batched) in [(1, 4096, 512), (1 << 20, 64, 4)] {
            let queue = Queue::new(metrics());
            let waiting = fill(&queue, size);
            assert_eq!(waiting.len(), queued);
            let in_order = (0..batched).map(|at| set(&at.to_string(), vec![0; size], 0));
            assert!(queue.take_batch().0.into_iter().eq(in_order));
            assert_eq!(fill(&queue, size).len(), batched);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn at_twice_what_a_slow_disk_takes_half_is_written_and_half_refused_at_once() {
        const ROUND: Duration = Duration::from_millis(400);
        let (queue, value) = (Queue::new(metrics()), Bytes::from(vec![0; 1 << 20]));
        let disk = async {
            loop {
                queue.filled().await;
                let (mutations, callers) = queue.take_batch();
                sleep(ROUND).await;
                queue.took(ROUND);
                let outcomes = mutations.iter().map(|_| Outcome::ConditionUnmet);
                answer(callers, outcomes.collect());
            }
        };
        // A batch holds four, and eight come in each round.
        let write = async |turn| {
            sleep(ROUND / 8 * turn).await;
            let began = Instant::now();
            let outcome = queue.submit(set("a", value.clone(), 0)).await;
            (outcome.map(drop), began.elapsed())
        };
        let answers = tokio::select! {
            answers = join_all((0..1000).map(write)) => answers,
            () = disk => unreachable!(),
        };
        let (written, refused): (Vec<_>, Vec<_>) = answers.into_iter().partition(|it| it.0.is_ok());
        assert!(written.len() >= 500, "{}", written.len());
        let at_once = (Err(Error::Busy), Duration::ZERO);
        assert!(refused.iter().all(|&it| it == at_once));
    }

    #[tokio::test]
    async fn a_slow_line_has_room_for_what_ends_work_and_one_slow_batch_is_no_slow_line() {
        let queue = Queue::new(metrics());
        queue.took(DEADLINE);
        assert_eq!(fill(&queue, 1).len(), MAX_WRITES);

        let queue = Queue::new(metrics());
        queue.took(DEADLINE);
        queue.took(DEADLINE);
        assert_eq!(fill(&queue, 1).len(), MAX_BATCH_MUTATIONS);
        let delete = queue.submit(Mutation::Delete { key: key("a") });
        assert_eq!(delete.now_or_never(), None);
    }

    #[tokio::test]
    async fn one_quick_batch_is_no_quick_line() {
        let queue = Queue::new(metrics());
        for round in [DEADLINE, Duration::ZERO].repeat(4) {
            queue.took(round);
        }
        assert_eq!(fill(&queue, 1).len(), MAX_BATCH_MUTATIONS);
    }

    #[tokio::test(start_paused = true)]
    async fn a_write_that_was_never_sent_fails_for_certain() {
        let queue = Queue::new(metrics());
        assert_eq!(queue.submit(set("a", "", 0)).await, Err(Error::Unavailable));
        assert!(queue.take_batch().0.is_empty());
        assert_eq!(queue.metrics.queued_bytes.get(), 0);
    }

    #[tokio::test(start_paused = true)]
    async fn a_write_that_was_sent_may_still_apply() {
        let queue = Queue::new(metrics());
        let (answer, _sent) =
            tokio::join!(queue.submit(set("a", "", 0)), async { queue.take_batch() });
        assert_eq!(answer, Err(Error::OutcomeUnknown));
    }

    #[tokio::test]
    async fn a_write_whose_caller_has_left_is_not_sent() {
        let queue = Queue::new(metrics());
        assert!(queue.submit(set("left", "", 0)).now_or_never().is_none());
        let mut stays = pin!(queue.submit(set("stays", "", 0)));
        assert!(stays.as_mut().now_or_never().is_none());
        assert_eq!(queue.take_batch().0, [set("stays", "", 0)]);
    }
}
