//! Whose calls count for a function: its own, and those of every function that depends on it.
//!
//! Nothing is passed along when a call comes. A function's task reads the others' counters when it
//! has something to decide, and only a sleeping one asks to be told of their next call.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use parking_lot::Mutex;
use slimgate_model::{Function, FunctionName, Load};
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use super::ledger::Ledger;
use crate::consent::Promise;

/// How calls ask a function's task for a replica. Any number of rings make one scale write.
#[derive(Default)]
pub(super) struct Bell {
    pub(super) is_rung: AtomicBool,
    pub(super) sound: Notify,
    /// Given when the leader asks, and ended by the task.
    pub(super) promise: Mutex<Option<Promise>>,
    /// The version of the size for which this node last asked the others to unroute replicas.
    pub(super) stop_asked_at: Mutex<Option<u64>>,
    /// A wake that has dependencies to start counts as an open call until then, or until it ends.
    pub(super) waking_until: Mutex<Option<Instant>>,
    /// Told each time that the task has caught up with the function's state.
    pub(super) settled: watch::Sender<()>,
    /// What other loops have measured for its triggers.
    pub(super) gauges: Mutex<BTreeMap<Series, f64>>,
    pub(super) ledger: Mutex<Ledger>,
    /// Whether calls have piled up on this node since the task last looked.
    pub(super) is_alarmed: AtomicBool,
    /// Tells of that, and of a new reading. Unlike `sound`, it interrupts nothing.
    pub(super) news: Notify,
}

impl Bell {
    /// Wakes `function`, or starts its idle time anew.
    pub(super) fn ring(&self, function: &Function) {
        let spec = &function.workload().spec;
        if !spec.depends_on.is_empty() && function.ready_replicas() == 0 {
            *self.waking_until.lock() = Some(Instant::now() + spec.http_timeout);
        }
        function.touch();
        self.is_rung.store(true, SeqCst);
        self.sound.notify_one();
    }

    /// Has the calls of `function` timed from now on, and watched for a pile-up.
    pub(super) fn measure<'a>(self: &Arc<Self>, function: &'a Function) -> &'a Load {
        function.measure(|| {
            let bell = self.clone();
            Load::new(move || {
                bell.is_alarmed.store(true, SeqCst);
                bell.news.notify_one();
            })
        })
    }
}

/// A metric's name and labels.
pub(super) type Series = (&'static str, Vec<(&'static str, String)>);

/// A function with its bell.
#[derive(Clone)]
pub(super) struct Member {
    pub(super) function: Arc<Function>,
    pub(super) bell: Arc<Bell>,
}

/// The calls that count for a function on this node.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Demand {
    /// Whether a call is open, or a wake is under way.
    pub(super) is_open: bool,
    pub(super) last_call: Option<Instant>,
}

impl Demand {
    pub(super) fn of(sources: &[&Member]) -> Self {
        let now = Instant::now();
        let mut demand = Self::default();
        for Member { function, bell } in sources {
            demand.is_open |= bell.is_rung.load(SeqCst)
                || *bell.waking_until.lock() > Some(now)
                || function.open_calls() > 0;
            demand.last_call = demand.last_call.max(function.last_call());
        }
        demand
    }

    /// The time since the last call: zero while one is open, and `None` if there never was one.
    pub(super) fn quiet_for(self) -> Option<Duration> {
        match self.is_open {
            true => Some(Duration::ZERO),
            false => self.last_call.map(|it| it.elapsed()),
        }
    }
}

/// The functions of one moment, and who depends on whom.
#[derive(Default)]
pub(super) struct Graph {
    members: HashMap<FunctionName, Member>,
    /// For each function, those that name it in `DependsOn`.
    dependants: HashMap<FunctionName, Vec<FunctionName>>,
}

impl Graph {
    pub(super) fn new(members: Vec<Member>) -> Self {
        let mut graph = Self::default();
        for member in members {
            let name = member.function.name();
            for dependency in member.function.workload().spec.function_dependencies() {
                let dependants = graph.dependants.entry(dependency.clone()).or_default();
                dependants.push(name.clone());
            }
            graph.members.insert(name.clone(), member);
        }
        graph
    }

    pub(super) fn get(&self, name: &FunctionName) -> Option<&Member> {
        self.members.get(name)
    }

    /// Those whose calls count for the function `name`, itself included.
    pub(super) fn sources(&self, name: &FunctionName) -> Vec<&Member> {
        let above = self.above(name);
        let above: Vec<_> = above.iter().filter_map(|it| self.get(it)).collect();
        let follows_all = |it: &&Member| it.function.workload().spec.wakes_with_any_call;
        match above.iter().any(follows_all) {
            true => self.members.values().collect(),
            false => above,
        }
    }

    /// Those that must be ready before `function` starts. An unknown name is not waited for, and
    /// neither is a function that waits for this one, since neither could ever start.
    pub(super) fn prerequisites(&self, function: &Function) -> Vec<&Member> {
        let above = self.above(function.name());
        (function.workload().spec.function_dependencies())
            .filter(|it| !above.contains(it))
            .filter_map(|it| self.get(it))
            .collect()
    }

    /// `name`, and all that depend on it through any chain.
    fn above<'a>(&'a self, name: &'a FunctionName) -> HashSet<&'a FunctionName> {
        let (mut found, mut unvisited) = (HashSet::from([name]), vec![name]);
        while let Some(name) = unvisited.pop() {
            let dependants = self.dependants.get(name).into_iter().flatten();
            unvisited.extend(dependants.filter(|&it| found.insert(it)));
        }
        found
    }
}
