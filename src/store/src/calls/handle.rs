//! The handle through which the rest of the program uses the queues.

use std::io;
use std::sync::Arc;

use tokio::sync::watch;

use super::command::{Change, Command};
use super::runs::is_of_runs;
use super::{
    Acceptance, CallId, Dropped, Holder, Idempotency, Offer, Order, Payload, QueueName, Secret,
    Settlement, State, Status, Summary,
};
use crate::command::{Mutation, Outcome};
use crate::state::{View, calls};
use crate::{Error, Store};

/// How many calls are read between two yields, or changed by one command.
const CHUNK: usize = 256;
/// The most calls that one page of a list looks at.
const MAX_EXAMINED: usize = 100_000;

/// A cheap handle on every queue. A read sees every write that was acknowledged before it, unless
/// it says that it is local.
#[derive(Clone)]
pub struct Queues(pub(super) Store);

/// Some of a queue's calls, oldest first.
#[derive(Debug)]
pub struct Page {
    /// There may be fewer than were asked for, and even none, before the last page.
    pub calls: Vec<Status>,
    /// The number that the next page starts from.
    pub next: Option<u64>,
    /// The queue when the page was begun.
    pub summary: Summary,
}

impl Store {
    /// The queues of async calls.
    pub fn queues(&self) -> Queues {
        Queues(self.clone())
    }
}

impl Queues {
    /// The store's time.
    pub fn now(&self) -> u64 {
        self.0.shared().clock.now()
    }

    /// Every function's queue that has ever been used. Local.
    pub fn all(&self) -> Vec<(QueueName, Arc<Summary>)> {
        let mut all = self.0.shared().calls.all();
        all.retain(|(queue, _)| !is_of_runs(queue));
        all
    }

    /// Reports each time that a queue is first used.
    pub fn additions(&self) -> watch::Receiver<()> {
        self.0.shared().calls.added.subscribe()
    }

    /// Follows a queue, if it has ever been used. Local.
    pub fn watch(&self, queue: &str) -> Option<watch::Receiver<Arc<Summary>>> {
        let queues = self.0.shared().calls.queues.read();
        queues.get(queue).map(watch::Sender::subscribe)
    }

    /// A queue's summary, if it has ever been used. Local.
    pub fn summary(&self, queue: &str) -> Option<Arc<Summary>> {
        let queues = self.0.shared().calls.queues.read();
        queues.get(queue).map(|it| it.borrow().clone())
    }

    /// Refuses early what the queue's share has no room for. Only the accept itself decides.
    pub fn admits(&self, queue: &str, bytes: u64) -> Result<(), u64> {
        let share = self.0.shared().volumes.limits().queue_share;
        match self
            .summary(queue)
            .map_or(0, |it| it.bytes())
            .saturating_add(bytes)
            > share
        {
            true => Err(share),
            false => Ok(()),
        }
    }

    /// Queues a call, and returns once a majority has synced it. An `offer` saves an idle queue the
    /// round of a separate claim.
    pub async fn accept(
        &self,
        queue: QueueName,
        order: Order,
        idempotency: Option<Idempotency>,
        offer: Option<Offer>,
    ) -> Result<Acceptance, Error> {
        let accept = Change::Accept {
            secret: Secret::generate(),
            order: Box::new(order),
            idempotency,
            offer,
        };
        match self.write(queue, accept).await? {
            Outcome::Accepted(acceptance) => Ok(acceptance),
            _ => unreachable!("an order is answered with its acceptance"),
        }
    }

    /// Settles claims, then takes new ones, in one command. It is safe to repeat. Returns how many
    /// of the settlements had an effect.
    pub async fn step(
        &self,
        queue: QueueName,
        settlements: Vec<Settlement>,
        offer: Option<Offer>,
    ) -> Result<u64, Error> {
        self.change(queue, Change::Step { settlements, offer })
            .await
    }

    /// A call's status and order, while it has not ended or is a dead letter. Local.
    pub fn order(&self, queue: &str, number: u64) -> Result<Option<(Status, Order)>, Error> {
        self.local(|view| {
            let status = calls::record(view, queue, number)?.map(|it| it.status);
            Ok(status.zip(calls::input(view, queue, number)?.map(|it| it.order)))
        })
    }

    /// A call's status. Local.
    pub fn peek(&self, queue: &str, number: u64) -> Result<Option<Status>, Error> {
        self.local(|view| Ok(calls::record(view, queue, number)?.map(|it| it.status)))
    }

    /// A call's status and result.
    pub async fn get(
        &self,
        queue: &str,
        id: CallId,
    ) -> Result<Option<(Status, Option<Payload>)>, Error> {
        let view = self.0.view().await?;
        let record = calls::record(&view, queue, id.number).map_err(Error::unreadable)?;
        Ok(record
            .filter(|it| it.status.id == id)
            .map(|it| (it.status, it.result)))
    }

    /// Up to `limit` of the calls in `state`, from the number `from`.
    pub async fn list(
        &self,
        queue: &str,
        state: Option<State>,
        from: u64,
        limit: usize,
    ) -> Result<Page, Error> {
        let summary = calls::summary(&*self.0.view().await?, queue, Holder::default());
        let summary = summary.map_err(Error::unreadable)?;
        let (mut found, mut next) = (Vec::new(), Some(from));
        for _ in 0..MAX_EXAMINED / CHUNK {
            let Some(from) = next.filter(|_| found.len() < limit) else {
                break;
            };
            let more;
            (more, next) = self.local(|view| calls::listed(view, queue, state, from, CHUNK))?;
            found.extend(more);
            tokio::task::yield_now().await;
        }
        let next = found.get(limit).map(|it| it.id.number).or(next);
        found.truncate(limit);
        Ok(Page {
            calls: found,
            next,
            summary,
        })
    }

    /// For how long the oldest call that is not delayed has been wanted. Local.
    pub fn oldest_age(&self, queue: &str) -> Result<u64, Error> {
        let since = self.local(|view| calls::wanted_since(view, queue))?;
        Ok(since.map_or(0, |since| self.now().saturating_sub(since)))
    }

    /// What all queues have dropped for lack of space. Local.
    pub fn dropped(&self) -> Result<Dropped, Error> {
        self.local(|view| Ok(calls::ledger(view)?.dropped))
    }

    /// Cancels a call. Returns false if it had ended.
    pub async fn cancel(&self, queue: QueueName, number: u64) -> Result<bool, Error> {
        Ok(self.change(queue, Change::Cancel(number)).await? > 0)
    }

    /// Queues a call again, with all its tries. Returns false if it is not a dead letter.
    pub async fn revive(&self, queue: QueueName, number: u64) -> Result<bool, Error> {
        Ok(self.change(queue, Change::Revive(vec![number])).await? > 0)
    }

    /// Queues every dead letter again, and returns how many there were.
    pub async fn revive_all(&self, queue: QueueName) -> Result<u64, Error> {
        self.change_all(queue, State::Failed, Change::Revive).await
    }

    /// Removes every call in `state`, and returns how many there were.
    pub async fn purge(&self, queue: QueueName, state: State) -> Result<u64, Error> {
        let purge = |numbers| Change::Purge(numbers, state);
        self.change_all(queue, state, purge).await
    }

    /// Stops or resumes the giving of claims.
    pub async fn pause(&self, queue: QueueName, is_paused: bool) -> Result<(), Error> {
        self.change(queue, Change::Pause(is_paused)).await.map(drop)
    }

    /// In small commands, so that other writes go on. Calls that are accepted meanwhile are spared.
    async fn change_all(
        &self,
        queue: QueueName,
        state: State,
        change: impl Fn(Vec<u64>) -> Change,
    ) -> Result<u64, Error> {
        let head = calls::head(&*self.0.view().await?, &queue);
        let end = head.map_err(Error::unreadable)?.totals.accepted;
        let (mut changed, mut next) = (0, Some(0));
        while let Some(from) = next.filter(|&from| from < end) {
            let page = self.list(&queue, Some(state), from, 2 * CHUNK).await?;
            let numbers = page.calls.iter().map(|status| status.id.number);
            let numbers: Vec<_> = numbers.filter(|&number| number < end).collect();
            if !numbers.is_empty() {
                changed += self.change(queue.clone(), change(numbers)).await?;
            }
            next = page.next;
        }
        Ok(changed)
    }

    pub(super) async fn change(&self, queue: QueueName, change: Change) -> Result<u64, Error> {
        match self.write(queue, change).await? {
            Outcome::Changed(count) => Ok(count),
            _ => unreachable!("a change is answered with its count"),
        }
    }

    async fn write(&self, queue: QueueName, change: Change) -> Result<Outcome, Error> {
        let command = Box::new(Command::On(queue, change));
        self.0.write(Mutation::Calls(command)).await
    }

    fn local<T>(&self, read: impl FnOnce(&View) -> io::Result<T>) -> Result<T, Error> {
        read(&*self.local_view()?).map_err(Error::unreadable)
    }

    pub(super) fn local_view(&self) -> Result<Arc<View>, Error> {
        let view = (self.0.shared().serving.read().as_ref()).map(|it| it.state.view());
        view.ok_or(Error::Unavailable)
    }
}
