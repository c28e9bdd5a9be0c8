//! The functions that exist now.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use arc_swap::ArcSwap;
use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::{Cause, Function, FunctionName, Refusal, Workload};

/// A cheap handle on the live set of functions. Requests read it without taking a lock.
#[derive(Clone, Debug, Default)]
pub struct Catalog(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    functions: ArcSwap<HashMap<FunctionName, Arc<Function>>>,
    trusted: ArcSwap<HashSet<IpAddr>>,
    waiting: Arc<AtomicUsize>,
    complete: AtomicBool,
    listed: watch::Sender<()>,
    writer: Mutex<()>,
}

impl Catalog {
    /// The function of that name.
    pub fn get(&self, name: &str) -> Option<Arc<Function>> {
        self.0.functions.load().get(name).cloned()
    }

    /// Every function, by name.
    pub fn list(&self) -> Vec<Arc<Function>> {
        let mut functions: Vec<_> = self.0.functions.load().values().cloned().collect();
        functions.sort_unstable_by(|a, b| a.name().cmp(b.name()));
        functions
    }

    /// Whether `address` belongs to a replica of a trusted function.
    pub fn trusts(&self, address: IpAddr) -> bool {
        self.0.trusted.load().contains(&address)
    }

    /// Adds a function or brings it up to date. Its counters and its waiting calls carry over.
    pub fn update(&self, name: &FunctionName, workload: Workload) -> Arc<Function> {
        let _writer = self.0.writer.lock();
        let known = self.get(name.as_str());
        let is_new = known.is_none();
        let function = known.unwrap_or_else(|| {
            Arc::new(Function::new(name.clone(), false, self.0.waiting.clone()))
        });
        let trusted_before = function.trusted_addresses();
        let (before, after) = (&function.workload().spec, &workload.spec);
        let is_rewired = before.depends_on != after.depends_on
            || before.wakes_with_any_call != after.wakes_with_any_call;
        function.update(workload);
        if is_new {
            self.edit(|functions| drop(functions.insert(name.clone(), function.clone())));
        } else if is_rewired {
            self.0.listed.send_replace(());
        }
        if function.trusted_addresses() != trusted_before {
            self.collect_trusted();
        }
        function
    }

    /// Removes a function. Calls that wait for it are refused.
    pub fn remove(&self, name: &FunctionName) {
        let _writer = self.0.writer.lock();
        if let Some(function) = self.get(name.as_str()) {
            function.mark_removed();
            self.edit(|functions| drop(functions.remove(name)));
            self.collect_trusted();
        }
    }

    /// Says that every function has been listed once, so that a name not found is unknown.
    pub fn mark_complete(&self) {
        self.0.complete.store(true, Ordering::Release);
        self.0.listed.send_replace(());
    }

    /// Whether [`mark_complete`](Self::mark_complete) has been called.
    pub fn is_complete(&self) -> bool {
        self.0.complete.load(Ordering::Acquire)
    }

    /// Waits for [`mark_complete`](Self::mark_complete), for up to 30 seconds.
    pub async fn complete(&self) -> Result<(), Refusal> {
        let mut listed = self.subscribe();
        let wait = listed.wait_for(|()| self.is_complete());
        let late = |_| {
            Refusal::new(
                Cause::NotReady,
                "The gateway has not learnt its functions yet.",
            )
        };
        tokio::time::timeout(Duration::from_secs(30), wait)
            .await
            .map(drop)
            .map_err(late)
    }

    /// Reports each time that a function is added or removed, or changes what it is woken with.
    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.0.listed.subscribe()
    }

    fn edit(&self, edit: impl FnOnce(&mut HashMap<FunctionName, Arc<Function>>)) {
        let mut functions = HashMap::clone(&self.0.functions.load());
        edit(&mut functions);
        self.0.functions.store(Arc::new(functions));
        self.0.listed.send_replace(());
    }

    fn collect_trusted(&self) {
        let functions = self.0.functions.load();
        let trusted = functions.values().flat_map(|it| it.trusted_addresses());
        self.0.trusted.store(Arc::new(trusted.collect()));
    }
}
