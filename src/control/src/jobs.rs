//! Jobs: puts their runs in the store's queues, and has the orchestrator run them from there.
//!
//! All the work is the leader's, and none of it is kept only in memory. Each job has a `lane`,
//! which claims the runs whose turn has come. Each claimed run has a `keeper`, which compares its
//! `note` in the store with the orchestrator's report, and does what `decide` makes of the two.

mod decide;
mod keeper;
mod lane;
mod logs;
mod needs;
mod note;
mod term;
mod view;

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;
use http::header::{AUTHORIZATION, HeaderValue};
use slimgate_model::job::{JobBoard, JobDefinition, JobName, JobRequest, JobRunner, RunError};
use slimgate_model::{Catalog, Cause, Nodes, Refusal};
use slimgate_store::calls::{Acceptance, CallId, Idempotency, Run, Runs, RunsView, State, Summary};
use slimgate_store::schedules::Edition;
use slimgate_store::{Error, Store};
use tokio::sync::watch;
use tokio::time::timeout;

pub use self::view::{RunStatus, RunView};
use crate::Scaler;
use crate::dispatch::digest;

/// The longest that a call to the orchestrator may take.
const RUNNER_DEADLINE: Duration = Duration::from_secs(120);
/// The pause before the store is asked again.
const STORE_PAUSE: Duration = Duration::from_millis(200);
/// How long a `DELETE` waits to see its run go. The removal goes on after that.
const REMOVAL_PATIENCE: Duration = Duration::from_secs(3);

/// A cheap handle on the jobs of a node.
#[derive(Clone)]
pub struct Jobs(Arc<Shared>);

struct Shared {
    runs: Runs,
    catalog: Catalog,
    scaler: Scaler,
    runner: Option<Arc<dyn JobRunner>>,
    leadership: watch::Receiver<bool>,
    editions: watch::Receiver<Edition>,
    is_leaving: watch::Sender<bool>,
}

/// An `Idempotency-Key`, and what tells its caller from others.
pub struct RunKey<'a> {
    /// The key.
    pub key: HeaderValue,
    /// A caller is known by its `Authorization`, if it has one.
    pub headers: &'a HeaderMap,
    /// Or else by this.
    pub address: IpAddr,
}

impl RunKey<'_> {
    fn idempotency(&self, job: &JobName, request: &[u8]) -> Idempotency {
        let credentials = self.headers.get(AUTHORIZATION).map(HeaderValue::as_bytes);
        let address = credentials.is_none().then_some(self.address);
        Idempotency {
            key: digest(&("job", job, self.key.as_bytes(), credentials, address)),
            request: digest(&request),
        }
    }
}

impl Shared {
    fn board(&self) -> &JobBoard {
        self.catalog.jobs()
    }

    /// Unlike a route, this never takes the default in the place of a job that was removed.
    fn definition(&self, job: &JobName) -> Option<Arc<JobDefinition>> {
        self.board().definitions().get(job).cloned()
    }

    /// How many runs may be claimed at once. One that has no claim and has not ended, as while a
    /// cancelled one is being stopped, takes a slot too.
    fn slots(&self, job: &JobDefinition, queue: &Summary) -> u32 {
        let is_stray =
            |id: &&String| CallId::parse(id).is_none_or(|it| !queue.is_claimed(it.number));
        let unfinished = self.board().unfinished(&job.name);
        (job.parallelism).saturating_sub(unfinished.iter().filter(is_stray).count() as u32)
    }

    async fn with_runner<'a, T, F>(
        &'a self,
        ask: impl FnOnce(&'a dyn JobRunner) -> F,
    ) -> Result<T, RunError>
    where
        F: Future<Output = Result<T, RunError>>,
    {
        let none = || RunError::Refused("this gateway has no orchestrator that runs jobs".into());
        let late = |_| RunError::Unavailable("the orchestrator did not answer in time".into());
        let runner = self.runner.as_deref().ok_or_else(none)?;
        timeout(RUNNER_DEADLINE, ask(runner)).await.map_err(late)?
    }
}

/// Waits until the orchestrator has listed its functions and its jobs.
pub(crate) async fn until_known(catalog: &Catalog) {
    let (mut functions, mut definitions) = (catalog.subscribe(), catalog.jobs().subscribe());
    // The catalog holds both senders.
    let _ = functions.wait_for(|()| catalog.is_complete()).await;
    while !catalog.jobs().is_defined() && definitions.changed().await.is_ok() {}
}

/// The stored run that has this id, and not only its number.
fn stored(view: &RunsView, id: &str) -> Result<Option<Run>, Error> {
    let Some(id) = CallId::parse(id) else {
        return Ok(None);
    };
    Ok(view.get(id.number)?.filter(|it| it.status.id == id))
}

fn request_of(view: &RunsView, number: u64) -> Result<Option<JobRequest>, Error> {
    let parse = |json| JobRequest::parse(json).map_err(|_| Error::Unreadable);
    view.request(number)?.as_deref().map(parse).transpose()
}

fn unavailable(error: RunError) -> Refusal {
    let detail = format!("The orchestrator could not do that: {error}.");
    Refusal::new(Cause::OrchestratorUnavailable, detail)
}

impl Jobs {
    /// Jobs that take requests, and start nothing until they are [run](Self::run).
    pub fn new(
        store: &Store,
        catalog: Catalog,
        scaler: Scaler,
        runner: Option<Arc<dyn JobRunner>>,
    ) -> Self {
        if runner.is_none() {
            catalog.jobs().define(Vec::new());
            catalog.jobs().list_runs(Vec::new());
        }
        Self(Arc::new(Shared {
            runs: store.runs(),
            leadership: store.leadership(),
            editions: store.schedules().editions(),
            catalog,
            scaler,
            runner,
            is_leaving: watch::Sender::new(false),
        }))
    }

    /// Sees to the runs whenever this node leads, until it is dropped.
    pub async fn run(self) -> Infallible {
        let (mut leadership, mut editions) = (self.0.leadership.clone(), self.0.editions.clone());
        while !*self.0.is_leaving.borrow() {
            let (leads, first) = (*leadership.borrow_and_update(), *editions.borrow());
            tokio::select! {
                never = term::serve(&self.0), if leads => match never {},
                Ok(()) = leadership.changed() => {}
                // A restore gives the numbers of the claims to other runs.
                Ok(_) = editions.wait_for(|it| !it.continues(&first)), if leads => {}
                () = self.left() => {}
            }
        }
        std::future::pending().await
    }

    /// Starts nothing more, and breaks off the logs that are being followed. The runs go on.
    pub fn leave(&self) {
        self.0.is_leaving.send_replace(true);
    }

    async fn left(&self) {
        let _ = self.0.is_leaving.subscribe().wait_for(|&it| it).await;
    }

    /// Queues a request that `job` has admitted, and returns once a majority has synced it.
    pub async fn accept(
        &self,
        job: &JobDefinition,
        request: &JobRequest,
        key: Option<RunKey<'_>>,
    ) -> Result<CallId, Refusal> {
        let shared = &self.0;
        let idempotency = key.map(|it| it.idempotency(&job.name, &request.to_json()));
        // A claim that rides with the accept saves a start one round of the log.
        let queue = shared.runs.summary(&job.name).unwrap_or_default();
        let may_ride = shared.board().is_listed() && job.dependencies(request).is_empty();
        let slots = may_ride.then(|| shared.slots(job, &queue));
        // A slot that looks taken may be freed by a cancel, whose process is then still there.
        let slots = slots.filter(|&it| queue.room(it) > 0);
        let accepted = shared.runs.accept(&job.name, request, idempotency, slots);
        match accepted.await? {
            Acceptance::Queued(id) => Ok(id),
            Acceptance::KeyReused => Err(Refusal::new(
                Cause::KeyReused,
                "This Idempotency-Key was used for another request.",
            )),
            Acceptance::ShareFull(share) => {
                let detail = format!(
                    "With this run, those that wait for {} would pass its share of {share} bytes \
                     (SlimGate__QueueQuotaBytes). Nothing was queued.",
                    job.title
                );
                let refusal = Refusal::new(Cause::StoreBusy, detail);
                Err(refusal.with_retry_after(Duration::from_secs(1)))
            }
            Acceptance::BlobGone => Err(Error::Unavailable.into()),
        }
    }

    /// Takes a run out of the queue, or stops it, or removes what is left of it. Gives false if
    /// there is nothing to do that to.
    pub async fn delete(&self, job: &JobName, id: &str) -> Result<bool, Refusal> {
        let (shared, board) = (&self.0, self.0.board());
        let run = stored(&shared.runs.current(job).await?, id)?;
        let number = run
            .as_ref()
            .map(|it| it.status.id.number)
            .unwrap_or_default();
        let state = run.as_ref().map(|it| it.status.state());
        // The leader then stops it, whatever becomes of this node.
        let is_cancelled =
            state.is_some_and(|it| !it.has_ended()) && shared.runs.cancel(job, number).await?;
        match board.run(id).filter(|it| it.job == *job) {
            _ if is_cancelled => {}
            _ if state == Some(State::Cancelled) => return Ok(false),
            Some(seen) => {
                let removed = shared.with_runner(|it| it.remove(&seen));
                removed.await.map_err(unavailable)?;
            }
            None if run.is_some_and(|it| view::stands_in(&it, shared.runs.now())) => {
                shared.runs.purge_failed(job, number).await?;
            }
            None => return Ok(false),
        }
        let gone = board.until(id, |it| it.is_none());
        let _ = timeout(REMOVAL_PATIENCE, gone).await;
        Ok(true)
    }
}
