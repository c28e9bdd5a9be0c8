//! Wakes what runs depend on, keeps it awake, and waits for it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select_all;
use slimgate_model::job::Definitions;
use slimgate_model::{Activity, Background, Catalog, Dependency, Function, FunctionName};
use tokio::sync::watch;
use tokio::time::sleep;

use super::Shared;

/// Nothing announces that a replica which was about to stop is routed again.
const DRAIN_PAUSE: Duration = Duration::from_millis(50);

/// A function that the catalog does not have is no reason to wait.
pub(super) fn is_met(catalog: &Catalog, dependency: &Dependency) -> bool {
    match dependency {
        Dependency::Function(name) => {
            (catalog.get(name.as_str())).is_none_or(|it| it.ready_replicas() > 0)
        }
        Dependency::Process(name) => {
            let running = catalog.jobs().processes();
            (running.borrow().as_ref()).is_none_or(|it| it.contains(name))
        }
    }
}

/// Keeps functions awake until it is dropped.
#[derive(Default)]
pub(super) struct Needs {
    held: BTreeMap<FunctionName, (Activity, Background)>,
    changes: Vec<watch::Receiver<()>>,
    board: Option<BoardChanges>,
}

struct BoardChanges {
    processes: watch::Receiver<Option<BTreeSet<String>>>,
    /// Another definition may name other dependencies.
    definitions: watch::Receiver<Arc<Definitions>>,
}

impl Needs {
    /// Holds these in the place of the last. Ask [`is_met`] after this, and no change is missed.
    pub(super) fn hold(&mut self, shared: &Shared, dependencies: &[Dependency]) {
        let mut before = std::mem::take(self);
        if dependencies.is_empty() {
            return;
        }
        self.changes.push(shared.catalog.subscribe());
        self.board = Some(BoardChanges {
            processes: shared.board().processes(),
            definitions: shared.board().subscribe(),
        });
        let names: BTreeSet<_> = dependencies
            .iter()
            .filter_map(Dependency::function)
            .collect();
        for name in names {
            let Some(function) = shared.catalog.get(name.as_str()) else {
                continue;
            };
            self.changes.push(function.subscribe());
            let known = before.held.remove(name);
            let known = known.filter(|it| Arc::ptr_eq(it.0.function(), &function));
            let hold = known.unwrap_or_else(|| {
                let background = function.begin_background();
                let hold = (function.begin_call(), background);
                if function.ready_replicas() == 0 {
                    shared.scaler.wake(&function);
                }
                hold
            });
            self.held.insert(name.clone(), hold);
        }
    }

    /// Waits until any of them may have changed.
    pub(super) async fn changed(&mut self) {
        let Some(board) = &mut self.board else {
            return std::future::pending().await;
        };
        let is_draining = |it: &Function| it.ready_since().is_some() && it.ready_replicas() == 0;
        let must_look = self.held.values().any(|it| is_draining(it.0.function()));
        let changes = self.changes.iter_mut().map(|it| Box::pin(it.changed()));
        tokio::select! {
            _ = select_all(changes) => {}
            _ = board.processes.changed() => {}
            _ = board.definitions.changed() => {}
            () = sleep(DRAIN_PAUSE), if must_look => {}
        }
    }
}
