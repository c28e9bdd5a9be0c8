//! What is known of the jobs' runs: a container for each try, and the try that is being made.

use std::collections::{BTreeMap, HashMap};
use std::sync::OnceLock;

use parking_lot::Mutex;
use slimgate_model::Catalog;
use slimgate_model::job::{JobBoard, RunError, RunInfo, RunOrder, RunPhase};
use tokio_util::sync::CancellationToken;

use super::container::{Container, State};
use super::engine::Engine;
use crate::run;

/// Every change is on the board before the call that made it returns.
#[derive(Default)]
pub(super) struct Runs {
    catalog: OnceLock<Catalog>,
    /// The engine, or why there is none.
    engine: Mutex<Option<Result<Engine, String>>>,
    table: Mutex<HashMap<String, Run>>,
}

#[derive(Default)]
struct Run {
    /// By the number of the try.
    tries: BTreeMap<u32, Try>,
    /// Kept until its container is seen to have started, and so for good if it failed.
    launch: Option<Launch>,
    /// The ends of its containers are then no news.
    is_leaving: bool,
}

struct Try {
    container: String,
    info: RunInfo,
    has_started: bool,
}

#[derive(Clone)]
pub(super) struct Launch {
    pub(super) info: RunInfo,
    pub(super) stop: CancellationToken,
    /// Cancelled once it can make no container any more.
    pub(super) ended: CancellationToken,
}

impl Run {
    fn info(&self) -> Option<&RunInfo> {
        let latest = || self.tries.values().next_back().map(|it| &it.info);
        self.launch.as_ref().map(|it| &it.info).or_else(latest)
    }
}

/// What the loop that follows the engine tells and asks.
impl Runs {
    /// Only the setting defines jobs here.
    pub(super) fn open(&self, catalog: &Catalog) {
        (self.catalog.get_or_init(|| catalog.clone()).jobs()).define(Vec::new());
    }

    /// An engine comes after all its containers have been seen.
    pub(super) fn follow(&self, engine: Result<Engine, String>) {
        if let (Ok(_), Ok(board)) = (&engine, self.board()) {
            let table = self.table.lock();
            board.list_runs(table.values().filter_map(Run::info).cloned().collect());
        }
        *self.engine.lock() = Some(engine);
    }

    /// Takes a look at the container of the try that `pending` names.
    pub(super) fn see(&self, pending: RunInfo, container: &Container) {
        let (id, number) = (pending.id.clone(), pending.tries);
        let seen = Try {
            container: container.id.clone(),
            info: progress(pending, container),
            has_started: container.has_started(),
        };
        self.edit(&id, |run| {
            // The engine may answer two looks in either order.
            let is_stale = |known: &Try| known.has_started && !seen.has_started;
            if !run.tries.get(&number).is_some_and(is_stale) {
                (run.launch).take_if(|it| seen.has_started && it.info.tries <= number);
                run.tries.insert(number, seen);
            }
        });
    }

    pub(super) fn forget(&self, id: &str, container: &str) {
        self.edit(id, |run| {
            run.tries.retain(|_, it| it.container != container)
        });
    }

    /// Whether a container is starting, and may call before its address is known.
    pub(super) fn expects_trusted(&self) -> bool {
        self.table.lock().values().any(|run| {
            let launch = run.launch.as_ref().map(|it| &it.info);
            launch.is_some_and(|it| !it.phase.has_ended() && run.tries.contains_key(&it.tries))
        })
    }
}

/// What the runner tells and asks.
impl Runs {
    pub(super) fn board(&self) -> Result<&JobBoard, RunError> {
        self.catalog.get().map(Catalog::jobs).ok_or_else(too_early)
    }

    pub(super) fn engine(&self) -> Result<Engine, RunError> {
        let engine = self.engine.lock().clone();
        engine.ok_or_else(too_early)?.map_err(RunError::Unavailable)
    }

    /// `None` if that try or a later one exists.
    pub(super) fn begin(&self, order: &RunOrder) -> Option<Launch> {
        self.edit(&order.id, |run| {
            let is_new = !run.is_leaving && run.info().is_none_or(|it| it.tries < order.attempt);
            let launch = is_new.then(|| Launch {
                info: order.pending(),
                stop: CancellationToken::new(),
                ended: CancellationToken::new(),
            })?;
            Some(run.launch.insert(launch).clone())
        })
    }

    /// Says how a launch fares, unless its container has been seen to start.
    pub(super) fn report(&self, info: RunInfo) {
        self.edit(&info.id.clone(), |run| {
            if let Some(launch) = run.launch.as_mut().filter(|it| it.info.tries == info.tries) {
                launch.info = info;
            }
        });
    }

    /// Begins a removal, and gives the launch that may still make a container.
    pub(super) fn leave(&self, id: &str) -> Option<Launch> {
        self.edit(id, |run| {
            run.is_leaving = true;
            run.launch.clone()
        })
    }

    /// Ends a removal. The run goes once its containers are seen to be gone.
    pub(super) fn drop_launch(&self, id: &str) {
        self.edit(id, |run| run.launch = None);
    }

    /// The ids of a run's containers, by the number of the try.
    pub(super) fn containers(&self, id: &str) -> BTreeMap<u32, String> {
        let table = self.table.lock();
        let tries = table.get(id).into_iter().flat_map(|it| &it.tries);
        (tries.map(|(&number, it)| (number, it.container.clone()))).collect()
    }

    fn edit<T>(&self, id: &str, edit: impl FnOnce(&mut Run) -> T) -> T {
        let mut table = self.table.lock();
        let run = table.entry(id.to_owned()).or_default();
        let outcome = edit(run);
        match (self.board(), run.info()) {
            (Ok(board), Some(info)) if !run.is_leaving => board.report(info.clone()),
            (Ok(board), None) => board.forget(id),
            _ => {}
        }
        if run.info().is_none() {
            table.remove(id);
        }
        outcome
    }
}

fn too_early() -> RunError {
    RunError::Unavailable("the container engine has not answered yet".into())
}

/// How far a try has come, if no launch is at work on it.
fn progress(pending: RunInfo, container: &Container) -> RunInfo {
    match container.ended_at {
        _ if container.state != State::Stopped => RunInfo {
            phase: RunPhase::Running,
            ..pending
        },
        _ if !container.has_started() => run::ended(
            pending,
            None,
            Some("the gateway stopped before it started".into()),
        ),
        // Podman gives the code 0 to what a reboot cut short.
        None => run::ended(pending, None, Some("the engine lost its container".into())),
        ended_at => {
            let error = (container.is_out_of_memory).then(|| "it ran out of memory".into());
            let code = container.exit_code.try_into().ok();
            RunInfo {
                ended_at,
                ..run::ended(pending, code, error)
            }
        }
    }
}
