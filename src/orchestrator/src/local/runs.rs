//! Every run of the manifest's jobs. They are the supervisor's, so they outlive a node.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use slimgate_model::job::{JobName, RunError, RunInfo, RunOrder, RunPhase};
use tokio::sync::broadcast::{self, error::TryRecvError};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::console::files;
use super::fleet::Fleet;
use super::keeper::Order;
use super::kept::Kept;
use super::state;
use crate::manifest::{Job, Program};
use crate::run;

/// A node that falls further behind is sent all runs anew.
const MAX_UNSENT_NEWS: usize = 256;

/// What a node is told of the runs.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum News {
    All(Vec<RunInfo>),
    Changed(RunInfo),
    Gone(String),
}

pub(super) struct Runs {
    fleet: Arc<Fleet>,
    programs: BTreeMap<JobName, Program>,
    /// A file for each run that has ended, so that the next supervisor does not repeat it, and
    /// still has its log to show and to remove.
    ends: PathBuf,
    logs: PathBuf,
    table: Mutex<HashMap<String, Run>>,
    news: broadcast::Sender<News>,
    tasks: TaskTracker,
    stop: CancellationToken,
}

struct Run {
    info: RunInfo,
    /// Cancelled when it is to be removed.
    removal: CancellationToken,
}

impl Runs {
    /// Begins with the runs that had ended in this state folder.
    pub(super) fn new(fleet: Arc<Fleet>, jobs: &[Job], folder: &Path) -> Arc<Self> {
        let ends = state::ended_runs(folder);
        let read = |path: PathBuf| {
            let info: RunInfo = serde_json::from_slice(&fs::read(path).ok()?).ok()?;
            let removal = CancellationToken::new();
            Some((info.id.clone(), Run { info, removal }))
        };
        let entries = fs::read_dir(&ends).into_iter().flatten().flatten();
        Arc::new(Self {
            fleet,
            programs: (jobs.iter().map(|it| (it.name.clone(), it.program.clone()))).collect(),
            table: Mutex::new(entries.filter_map(|it| read(it.path())).collect()),
            ends,
            logs: state::logs(folder),
            news: broadcast::Sender::new(MAX_UNSENT_NEWS),
            tasks: TaskTracker::new(),
            stop: CancellationToken::new(),
        })
    }

    /// What has happened since the last call with this `follower`. The first gives every run.
    pub(super) fn news(&self, follower: &mut Option<broadcast::Receiver<News>>) -> Vec<News> {
        let (table, mut news) = (self.table.lock(), Vec::new());
        while let Some(receiver) = follower.as_mut() {
            match receiver.try_recv() {
                Ok(next) => news.push(next),
                Err(TryRecvError::Empty) => return news,
                Err(_) => break,
            }
        }
        *follower = Some(self.news.subscribe());
        let all = table.values().map(|it| it.info.clone());
        vec![News::All(all.collect())]
    }

    pub(super) fn start(self: &Arc<Self>, order: &RunOrder) -> Result<(), RunError> {
        let mut table = self.table.lock();
        match table.get(&order.id).map(|it| &it.info) {
            Some(known) if known.tries >= order.attempt => return Ok(()),
            Some(known) if !known.phase.has_ended() => {
                return Err(RunError::Unavailable("its last try has not ended".into()));
            }
            _ if self.stop.is_cancelled() => {
                return Err(RunError::Unavailable("local mode is stopping".into()));
            }
            _ => {}
        }
        let program = self.programs.get(&order.job).ok_or_else(|| {
            RunError::Refused(format!(
                "local mode runs no image, and the manifest's jobs have no entry {}",
                order.job
            ))
        })?;
        let (info, removal) = (order.pending(), CancellationToken::new());
        let attempt =
            (self.clone()).attempt(info.clone(), self.order(program, order), removal.clone());
        self.tasks.spawn(attempt);
        self.tell(News::Changed(info.clone()));
        table.insert(order.id.clone(), Run { info, removal });
        Ok(())
    }

    /// A run that is under way stays listed until its processes are gone.
    pub(super) fn remove(&self, id: &str) {
        let mut table = self.table.lock();
        match table.get(id) {
            Some(run) if !run.info.phase.has_ended() => run.removal.cancel(),
            _ => self.forget(&mut table, id),
        }
    }

    /// Stops the tries that are under way, which then have failed, and starts no more.
    pub(super) async fn stop(&self) {
        self.stop.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    /// Only the manifest's own text has its placeholders filled in.
    fn order(&self, program: &Program, run: &RunOrder) -> Order {
        let launcher = &self.fleet.launcher;
        let mut order = launcher.order(program, &launcher.ports.placeholders(None, None));
        order.command.extend_from_slice(&run.args);
        let asked = (run.environment.iter()).filter(|it| run.asked.contains(&it.name));
        let variables = asked
            .filter_map(|it| Some((&*it.name, it.value()?)))
            .chain([
                ("SLIMFAAS_JOB_NAME", run.job.as_str()),
                ("SLIMFAAS_JOB_RUN_NAME", &run.name),
            ]);
        (order.environment).extend(variables.map(|(name, value)| (name.into(), value.into())));
        order
    }

    async fn attempt(self: Arc<Self>, mut info: RunInfo, order: Order, removal: CancellationToken) {
        let (launcher, id) = (&self.fleet.launcher, info.id.clone());
        let label = format!("job/{}/{id}", info.job);
        // The file is the run's log, which holds nothing but its own output.
        let say = |what: &str| launcher.console.say(format_args!("[{label}] {what}"));
        let log = launcher.console.log(&label, info.name());
        say(&format!("starting try {} of {}", info.tries, info.name()));
        let end = match Kept::start(launcher, &log, &order).await {
            Ok(mut process) => {
                info.phase = RunPhase::Running;
                self.report(&mut self.table.lock(), info.clone());
                let exit = tokio::select! {
                    biased;
                    () = removal.cancelled() => None,
                    () = self.stop.cancelled() => None,
                    exit = process.exited() => Some(exit),
                };
                match exit {
                    Some(_) => process.kill().await,
                    None => process.stop().await,
                }
                log.flush().await;
                say(&exit.map_or("stopped".into(), |it| format!("ended ({it})")));
                match exit {
                    Some(exit) => run::ended(info, exit.code(), exit.violence()),
                    None => run::ended(info, None, Some("local mode was stopped during it".into())),
                }
            }
            Err(error) => {
                say(&error.to_string());
                run::ended(info, None, Some(error.to_string()))
            }
        };
        let table = &mut self.table.lock();
        if removal.is_cancelled() {
            return self.forget(table, &id);
        }
        if let Err(error) = self.keep(&end) {
            say(&format!("warning: cannot note its end: {error}"));
        }
        self.report(table, end);
    }

    fn keep(&self, end: &RunInfo) -> std::io::Result<()> {
        fs::create_dir_all(&self.ends)?;
        fs::write(self.ends.join(end.name()), serde_json::to_vec(end)?)
    }

    fn report(&self, table: &mut HashMap<String, Run>, info: RunInfo) {
        if let Some(run) = table.get_mut(&info.id) {
            run.info = info.clone();
            self.tell(News::Changed(info));
        }
    }

    fn forget(&self, table: &mut HashMap<String, Run>, id: &str) {
        if let Some(name) = table.remove(id).map(|it| it.info.name()) {
            let [older, newer] = files(&self.logs, &name);
            for path in [older, newer, self.ends.join(name)] {
                let _ = fs::remove_file(path);
            }
            self.tell(News::Gone(id.to_owned()));
        }
    }

    /// Called with the table locked, so that a new follower misses nothing.
    fn tell(&self, news: News) {
        let _ = self.news.send(news);
        self.fleet.changed.send_replace(());
    }
}
