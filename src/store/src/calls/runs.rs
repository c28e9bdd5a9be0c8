//! The runs of jobs, each job's in a queue of its own.
//!
//! A run outlives the node that started it. So its claim never lapses and belongs to whoever leads,
//! who keeps a *note* on it: bytes that the next leader goes on from, and that stay as its result.

use std::sync::Arc;

use bytes::Bytes;
use slimgate_model::job::{JobName, JobRequest};
use tokio::sync::watch;

use super::command::Change;
use super::{
    Acceptance, Content, Ending, Holder, Idempotency, Offer, Order, Payload, Place, QueueName,
    Queues, Retries, Settlement, Stage, State, Status, Summary,
};
use crate::state::{View, calls};
use crate::{Error, Store};

/// No function's name has a slash.
const PREFIX: &str = "job/";
/// The most runs that one read goes through.
const MAX_EXAMINED: u64 = 10_000;

pub(crate) fn is_of_runs(queue: &str) -> bool {
    queue.starts_with(PREFIX)
}

fn queue(job: &JobName) -> QueueName {
    format!("{PREFIX}{job}").into()
}

/// At most `limit` runs at once, in no place of their own.
pub(crate) fn offer(limit: u32) -> Offer {
    let places = vec![Place { id: 0, limit }];
    Offer { limit, places }
}

fn payload(bytes: Bytes) -> Payload {
    let (head, body) = (Bytes::new(), Content::Inline(bytes));
    Payload { head, body }
}

fn bytes(payload: Payload) -> Option<Bytes> {
    match payload.body {
        Content::Inline(bytes) => Some(bytes),
        Content::Blob(_) => None,
    }
}

/// A cheap handle on the queues of all jobs.
#[derive(Clone)]
pub struct Runs(Queues);

/// A run as it is stored. It is queued, running (which is to say claimed), or has ended.
#[derive(Clone, Debug)]
pub struct Run {
    /// Its id, stage and times.
    pub status: Status,
    /// The leader's last note. A cancelled run has none.
    pub note: Option<Bytes>,
}

impl Store {
    /// The runs of jobs.
    pub fn runs(&self) -> Runs {
        Runs(self.queues())
    }
}

impl Runs {
    /// The queue and the order for a request that `job` has admitted. Any command may accept it.
    pub fn order(job: &JobName, request: &JobRequest) -> (QueueName, Order) {
        let order = Order {
            is_private: false,
            is_guarded: false,
            delay: 0,
            retries: Retries {
                timeout: u64::MAX,
                pauses: Vec::new(),
            },
            input: payload(request.to_json().into()),
        };
        (queue(job), order)
    }

    /// The store's time.
    pub fn now(&self) -> u64 {
        self.0.now()
    }

    /// Every job that has ever had a run. Local.
    pub fn jobs(&self) -> Vec<JobName> {
        let all = self.0.0.shared().calls.all().into_iter();
        (all.filter_map(|(queue, _)| queue.strip_prefix(PREFIX)?.parse().ok())).collect()
    }

    /// Reports each time that there may be more [`jobs`](Self::jobs).
    pub fn additions(&self) -> watch::Receiver<()> {
        self.0.additions()
    }

    /// Follows a job's queue, if it has ever had a run. Local.
    pub fn watch(&self, job: &JobName) -> Option<watch::Receiver<Arc<Summary>>> {
        self.0.watch(&queue(job))
    }

    /// A job's queue, if it has ever had a run. Local.
    pub fn summary(&self, job: &JobName) -> Option<Arc<Summary>> {
        self.0.summary(&queue(job))
    }

    /// A job's runs, with every write that was acknowledged before the call.
    pub async fn current(&self, job: &JobName) -> Result<RunsView, Error> {
        Ok(RunsView(self.0.0.view().await?, queue(job)))
    }

    /// A job's runs, as far as this node has applied the log.
    pub fn local(&self, job: &JobName) -> Result<RunsView, Error> {
        Ok(RunsView(self.0.local_view()?, queue(job)))
    }

    /// Queues a run. If none waits before it, and fewer than `limit` are claimed, it is claimed.
    pub async fn accept(
        &self,
        job: &JobName,
        request: &JobRequest,
        idempotency: Option<Idempotency>,
        limit: Option<u32>,
    ) -> Result<Acceptance, Error> {
        let (queue, order) = Self::order(job, request);
        (self.0.accept(queue, order, idempotency, limit.map(offer))).await
    }

    /// Claims the oldest runs, up to the one numbered `last`, while fewer than `limit` are claimed.
    pub async fn claim(&self, job: &JobName, limit: u32, last: u64) -> Result<(), Error> {
        let claim = Change::ClaimUpTo { limit, last };
        self.0.change(queue(job), claim).await.map(drop)
    }

    /// Replaces the note on a claimed run, which ends if `state` is `Succeeded` or `Failed`.
    /// Returns false if it had ended.
    pub async fn record(
        &self,
        job: &JobName,
        run: &Status,
        state: State,
        note: Bytes,
    ) -> Result<bool, Error> {
        let settlement = Settlement {
            number: run.id.number,
            ticket: run.ticket,
            ending: match state {
                State::Succeeded => Ending::Succeeded(0, Some(payload(note))),
                State::Failed => Ending::Failed(0, Some(payload(note))),
                _ => Ending::Noted(payload(note)),
            },
        };
        Ok(self.0.step(queue(job), vec![settlement], None).await? > 0)
    }

    /// Cancels a run. Returns false if it had ended.
    pub async fn cancel(&self, job: &JobName, number: u64) -> Result<bool, Error> {
        self.0.cancel(queue(job), number).await
    }

    /// Removes all that is stored of a run that has failed.
    pub async fn purge_failed(&self, job: &JobName, number: u64) -> Result<(), Error> {
        let purge = Change::Purge(vec![number], State::Failed);
        self.0.change(queue(job), purge).await.map(drop)
    }
}

/// One job's runs at one moment. Do not keep it across a wait.
pub struct RunsView(Arc<View>, QueueName);

impl RunsView {
    /// The counts, and the open claims.
    pub fn summary(&self) -> Result<Summary, Error> {
        calls::summary(&self.0, &self.1, Holder::default()).map_err(Error::unreadable)
    }

    /// The run with this number.
    pub fn get(&self, number: u64) -> Result<Option<Run>, Error> {
        let record = calls::record(&self.0, &self.1, number).map_err(Error::unreadable)?;
        Ok(record.map(|it| Run {
            status: it.status,
            note: it.result.and_then(bytes),
        }))
    }

    /// The request of a run that has not ended.
    pub fn request(&self, number: u64) -> Result<Option<Bytes>, Error> {
        let input = calls::input(&self.0, &self.1, number).map_err(Error::unreadable)?;
        Ok(input.and_then(|it| bytes(it.order.input)))
    }

    /// The numbers of the first `limit` runs that are queued.
    pub fn queued(&self, limit: usize) -> Result<Vec<u64>, Error> {
        calls::fresh(&self.0, &self.1, limit).map_err(Error::unreadable)
    }

    /// Up to `count` of the runs that have ended and are older than every queued one, newest first.
    pub fn ended(&self, count: usize) -> Result<Vec<Run>, Error> {
        let head = calls::head(&self.0, &self.1).map_err(Error::unreadable)?;
        let kept = head.count(&[Stage::Succeeded, Stage::Failed, Stage::Cancelled]);
        let end = match head.count(&[Stage::Fresh]) {
            0 => head.totals.accepted,
            _ => head.fresh_from,
        };
        let mut found = Vec::new();
        for number in (end.saturating_sub(MAX_EXAMINED)..end).rev() {
            if found.len() >= count.min(kept as usize) {
                break;
            }
            found.extend(self.get(number)?.filter(|it| it.status.state().has_ended()));
        }
        Ok(found)
    }
}
