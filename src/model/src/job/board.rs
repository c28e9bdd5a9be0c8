//! The jobs and the runs that exist now.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::{JobDefinition, JobName, JobsConfiguration, RunInfo, RunPhase};
use crate::{Cause, Refusal};

/// Every job, the default one included, each with the configured schedules that hold for it.
pub type Definitions = BTreeMap<JobName, Arc<JobDefinition>>;

/// Where an orchestrator publishes its jobs and runs. It is part of the [`Catalog`](crate::Catalog).
///
/// An orchestrator with a [`JobRunner`](super::JobRunner) must call both [`define`](Self::define)
/// and [`list_runs`](Self::list_runs) once, even with nothing: no run starts before that.
#[derive(Debug)]
pub struct JobBoard {
    /// The setting, and the orchestrator's definitions once it has listed them.
    sources: Mutex<(JobsConfiguration, Option<Vec<JobDefinition>>)>,
    definitions: watch::Sender<Arc<Definitions>>,
    runs: Mutex<Runs>,
    news: Notify,
    processes: watch::Sender<Option<BTreeSet<String>>>,
}

#[derive(Debug, Default)]
struct Runs {
    by_id: HashMap<String, RunInfo>,
    by_job: HashMap<JobName, Ids>,
    is_listed: bool,
    /// The runs that changed since the follower last looked. `None` while nobody follows.
    changed: Option<BTreeSet<(JobName, String)>>,
}

#[derive(Debug, Default)]
struct Ids {
    all: BTreeSet<String>,
    unfinished: BTreeSet<String>,
}

impl Runs {
    fn note(&mut self, run: &RunInfo) {
        if let Some(changed) = &mut self.changed {
            changed.insert((run.job.clone(), run.id.clone()));
        }
    }

    fn take_changed(&mut self) -> Option<Vec<(JobName, String)>> {
        match &mut self.changed {
            Some(changed) if !changed.is_empty() => Some(Vec::from_iter(std::mem::take(changed))),
            None if self.is_listed => {
                self.changed = Some(BTreeSet::new());
                let all = self.by_id.values();
                Some(all.map(|it| (it.job.clone(), it.id.clone())).collect())
            }
            _ => None,
        }
    }

    fn put(&mut self, run: RunInfo) {
        if self.by_id.get(&run.id) != Some(&run) {
            self.note(&run);
            let Ids { all, unfinished } = self.by_job.entry(run.job.clone()).or_default();
            all.insert(run.id.clone());
            match run.phase.has_ended() {
                true => unfinished.remove(&run.id),
                false => unfinished.insert(run.id.clone()),
            };
            self.by_id.insert(run.id.clone(), run);
        }
    }

    fn remove(&mut self, id: &str) {
        if let Some(run) = self.by_id.remove(id) {
            self.note(&run);
            let Ids { all, unfinished } = self.by_job.entry(run.job).or_default();
            all.remove(id);
            unfinished.remove(id);
        }
    }
}

impl Default for JobBoard {
    fn default() -> Self {
        Self {
            sources: Mutex::default(),
            definitions: watch::Sender::new(Arc::new(JobsConfiguration::default().merge(&[]))),
            runs: Mutex::default(),
            news: Notify::new(),
            processes: watch::Sender::new(None),
        }
    }
}

/// What the node and its orchestrator write.
impl JobBoard {
    /// Takes the setting.
    pub fn configure(&self, setting: JobsConfiguration) {
        let mut sources = self.sources.lock();
        let merged = setting.merge(sources.1.as_deref().unwrap_or_default());
        sources.0 = setting;
        self.definitions.send_replace(Arc::new(merged));
    }

    /// Replaces all of the orchestrator's definitions.
    pub fn define(&self, published: Vec<JobDefinition>) {
        let mut sources = self.sources.lock();
        if sources.1.as_ref() != Some(&published) {
            let merged = sources.0.merge(&published);
            sources.1 = Some(published);
            self.definitions.send_replace(Arc::new(merged));
        }
    }

    /// Replaces all runs.
    pub fn list_runs(&self, all: Vec<RunInfo>) {
        self.edit(|runs| {
            let mut gone: BTreeSet<_> = runs.by_id.keys().cloned().collect();
            for run in all {
                gone.remove(&run.id);
                runs.put(run);
            }
            gone.iter().for_each(|id| runs.remove(id));
            runs.is_listed = true;
        });
    }

    /// Adds a run or brings it up to date.
    pub fn report(&self, run: RunInfo) {
        self.edit(|runs| runs.put(run));
    }

    /// Says that nothing is left of a run.
    pub fn forget(&self, id: &str) {
        self.edit(|runs| runs.remove(id));
    }

    /// Names the manifest's processes that run now. Until then, every `processes:` entry is met.
    pub fn set_running_processes(&self, names: BTreeSet<String>) {
        let names = Some(names);
        (self.processes).send_if_modified(|known| std::mem::replace(known, names) != *known);
    }

    fn edit(&self, edit: impl FnOnce(&mut Runs)) {
        edit(&mut self.runs.lock());
        self.news.notify_waiters();
    }
}

/// What routes and loops read.
impl JobBoard {
    /// Every job.
    pub fn definitions(&self) -> Arc<Definitions> {
        self.definitions.borrow().clone()
    }

    /// Follows the jobs. It also reports when they become [complete](Self::is_defined).
    pub fn subscribe(&self) -> watch::Receiver<Arc<Definitions>> {
        self.definitions.subscribe()
    }

    /// The job that a name stands for: its own, in any case, or else the default.
    pub fn resolve(&self, name: &str) -> Arc<JobDefinition> {
        let all = self.definitions.borrow();
        let own = name.parse().ok().and_then(|it: JobName| all.get(&it));
        (own.or_else(|| all.get(&JobName::default())).cloned()).unwrap_or_default()
    }

    /// Whether the orchestrator has listed its jobs, so that a name not found is unknown.
    pub fn is_defined(&self) -> bool {
        self.sources.lock().1.is_some()
    }

    /// Waits for [`is_defined`](Self::is_defined), for up to 30 seconds.
    pub async fn defined(&self) -> Result<(), Refusal> {
        let mut changes = self.subscribe();
        let wait = async { while !self.is_defined() && changes.changed().await.is_ok() {} };
        let late = |_| Refusal::new(Cause::NotReady, "The gateway has not learnt its jobs yet.");
        (tokio::time::timeout(Duration::from_secs(30), wait).await).map_err(late)
    }

    /// The run with this id, while the orchestrator has it.
    pub fn run(&self, id: &str) -> Option<RunInfo> {
        self.runs.lock().by_id.get(id).cloned()
    }

    /// A job's runs that the orchestrator has, in no order.
    pub fn runs_of(&self, job: &JobName) -> Vec<RunInfo> {
        let runs = self.runs.lock();
        let ids = runs.by_job.get(job).into_iter().flat_map(|it| &it.all);
        ids.filter_map(|id| runs.by_id.get(id).cloned()).collect()
    }

    /// Completes at the next report on any run. It counts from this call, not from its first poll.
    pub fn next_report(&self) -> impl Future<Output = ()> {
        self.news.notified()
    }

    /// Waits until the phase of a run, or `None` for its absence, is the awaited one.
    pub async fn until(&self, id: &str, is_awaited: fn(Option<RunPhase>) -> bool) {
        loop {
            let report = self.next_report();
            if is_awaited(self.run(id).map(|it| it.phase)) {
                return;
            }
            report.await;
        }
    }

    /// The ids of a job's runs that have not ended.
    pub fn unfinished(&self, job: &JobName) -> BTreeSet<String> {
        let runs = self.runs.lock();
        (runs.by_job.get(job).map(|it| it.unfinished.clone())).unwrap_or_default()
    }

    /// Whether the orchestrator has listed its runs, so that one not found does not exist.
    pub fn is_listed(&self) -> bool {
        self.runs.lock().is_listed
    }

    /// Follows the runs. There may be only one follower at a time.
    pub fn follow(&self) -> Reports<'_> {
        Reports(self)
    }

    /// Follows the names of the processes that run. `None` means that every entry is met.
    pub fn processes(&self) -> watch::Receiver<Option<BTreeSet<String>>> {
        self.processes.subscribe()
    }
}

/// Tells which runs have changed.
#[derive(Debug)]
pub struct Reports<'a>(&'a JobBoard);

impl Reports<'_> {
    /// Waits until runs have changed or gone, and gives their jobs and ids. The first answer comes
    /// once the runs are listed, and has them all.
    pub async fn next(&mut self) -> Vec<(JobName, String)> {
        loop {
            let report = self.0.next_report();
            if let Some(changed) = self.0.runs.lock().take_changed() {
                return changed;
            }
            report.await;
        }
    }
}

impl Drop for Reports<'_> {
    fn drop(&mut self) {
        self.0.runs.lock().changed = None;
    }
}
