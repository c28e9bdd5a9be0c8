//! One function: what the orchestrator last said of it, and the calls that this node has for it.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::Deref;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::cold_start::ColdStarts;
use crate::line::{Line, Place};
use crate::{ColdStart, FunctionName, Load, Replica, StatusCounts, Workload};

/// A function. The same value lives through every update, so its counters do too.
#[derive(Debug)]
pub struct Function {
    name: FunctionName,
    is_worker: bool,
    state: ArcSwap<State>,
    changed: watch::Sender<()>,
    removed: AtomicBool,
    line: Arc<Line>,
    open: AtomicUsize,
    created: Instant,
    /// Microseconds after `created`, plus one. Zero means never.
    last_call: AtomicU64,
    /// Whether `called` is to be told of the next call. Otherwise a call only reads this.
    is_watched: AtomicBool,
    called: watch::Sender<()>,
    awaited: Mutex<Option<Awaited>>,
    rotation: AtomicUsize,
    answers: StatusCounts,
    /// How many of the open calls are the gateway's own.
    background: AtomicUsize,
    load: OnceLock<Arc<Load>>,
    cold_starts: Mutex<ColdStarts>,
}

/// A dependency that keeps a function from starting.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Awaited {
    /// Its entry in `SlimFaas/DependsOn`.
    pub name: String,
    /// Whether it [is crashing](Function::is_crashing), or is a process that has ended for good.
    pub is_crashing: bool,
}

#[derive(Debug, Default)]
struct State {
    workload: Workload,
    ready: Vec<Arc<Replica>>,
    ready_since: Option<Instant>,
    /// Unready ones too, whose open calls must still be counted when they come back.
    all: BTreeMap<String, Arc<Replica>>,
}

impl Function {
    pub(crate) fn new(name: FunctionName, is_worker: bool, node_waiting: Arc<AtomicUsize>) -> Self {
        Self {
            name,
            is_worker,
            state: ArcSwap::default(),
            changed: watch::Sender::default(),
            removed: AtomicBool::new(false),
            line: Arc::new(Line::new(node_waiting)),
            open: AtomicUsize::new(0),
            created: Instant::now(),
            last_call: AtomicU64::new(0),
            is_watched: AtomicBool::new(false),
            called: watch::Sender::default(),
            awaited: Mutex::new(None),
            rotation: AtomicUsize::new(0),
            answers: StatusCounts::default(),
            background: AtomicUsize::new(0),
            load: OnceLock::new(),
            cold_starts: Mutex::default(),
        }
    }

    /// Its name.
    pub fn name(&self) -> &FunctionName {
        &self.name
    }

    /// Whether its replicas are WebSocket workers, which dial in and have no orchestrator.
    pub fn is_worker(&self) -> bool {
        self.is_worker
    }

    /// What the orchestrator last said. Do not keep it across an `await`.
    pub fn workload(&self) -> impl Deref<Target = Workload> + use<> {
        struct View(arc_swap::Guard<Arc<State>>);
        impl Deref for View {
            type Target = Workload;
            fn deref(&self) -> &Workload {
                &self.0.workload
            }
        }
        View(self.state.load())
    }

    /// Every replica, in the orchestrator's order.
    pub fn replicas(&self) -> Vec<Arc<Replica>> {
        let state = self.state.load();
        let listed = state.workload.replicas.iter();
        listed.map(|info| state.all[&info.id].clone()).collect()
    }

    /// The replicas that are ready and not draining.
    pub fn routable_replicas(&self) -> Vec<Arc<Replica>> {
        let state = self.state.load();
        let ready = state.ready.iter().filter(|it| !it.is_draining());
        ready.cloned().collect()
    }

    /// How many replicas are ready and not draining.
    pub fn ready_replicas(&self) -> usize {
        let state = self.state.load();
        state.ready.iter().filter(|it| !it.is_draining()).count()
    }

    /// Since when it has had a ready replica without a break.
    pub fn ready_since(&self) -> Option<Instant> {
        self.state.load().ready_since
    }

    /// The latest that this node has seen, oldest first.
    pub fn cold_starts(&self) -> Vec<ColdStart> {
        self.cold_starts.lock().latest.iter().copied().collect()
    }

    /// Reports each update from the orchestrator, and the removal.
    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    /// Whether it has left the catalog.
    pub fn is_removed(&self) -> bool {
        self.removed.load(SeqCst)
    }

    /// Counts a call as activity until the guard is dropped.
    pub fn begin_call(self: &Arc<Self>) -> Activity {
        self.open.fetch_add(1, SeqCst);
        self.tell_watchers();
        Activity(self.clone())
    }

    /// Counts this instant as activity.
    pub fn touch(&self) {
        let micros = self.created.elapsed().as_micros() as u64;
        self.last_call.store(micros + 1, SeqCst);
        self.tell_watchers();
    }

    /// Reports the next activity, once. Read the counters after this, and no call is missed.
    pub fn watch_for_call(&self) -> watch::Receiver<()> {
        let called = self.called.subscribe();
        self.is_watched.store(true, SeqCst);
        called
    }

    fn tell_watchers(&self) {
        if self.is_watched.load(SeqCst) && self.is_watched.swap(false, SeqCst) {
            self.called.send_replace(());
        }
    }

    /// The dependency that its start is waiting for on this node.
    pub fn awaited(&self) -> Option<Awaited> {
        self.awaited.lock().clone()
    }

    /// Says what its start is waiting for, and gives whether that is news.
    pub fn set_awaited(&self, awaited: Option<Awaited>) -> bool {
        let is_news = std::mem::replace(&mut *self.awaited.lock(), awaited.clone()) != awaited;
        if is_news {
            self.line.nudge();
        }
        is_news
    }

    /// Whether it ends each time that it is started, or waits for a function that does.
    pub fn is_crashing(&self) -> bool {
        self.workload().is_crashing
            || self
                .awaited
                .lock()
                .as_ref()
                .is_some_and(|it| it.is_crashing)
    }

    /// How many calls are waiting or being served.
    pub fn open_calls(&self) -> usize {
        self.open.load(SeqCst)
    }

    /// Those of them that a caller is waiting for: no async try or event.
    pub fn sync_calls(&self) -> usize {
        (self.open_calls()).saturating_sub(self.background.load(SeqCst))
    }

    /// Says that one of the open calls is no sync call, until the guard is dropped.
    pub fn begin_background(self: &Arc<Self>) -> Background {
        self.background.fetch_add(1, SeqCst);
        Background(self.clone())
    }

    /// What is measured of its calls, once [`measure`](Self::measure) has asked for that.
    pub fn load(&self) -> Option<&Arc<Load>> {
        self.load.get()
    }

    /// Has its calls measured from now on.
    pub fn measure(&self, create: impl FnOnce() -> Load) -> &Load {
        self.load.get_or_init(|| Arc::new(create()))
    }

    /// When the last call ended. Read it after [`open_calls`](Self::open_calls).
    pub fn last_call(&self) -> Option<Instant> {
        let micros = self.last_call.load(SeqCst).checked_sub(1)?;
        Some(self.created + Duration::from_micros(micros))
    }

    /// How its calls were answered, by it or by the gateway.
    pub fn answers(&self) -> &StatusCounts {
        &self.answers
    }

    /// How many calls are in its line.
    pub fn waiting_calls(&self) -> usize {
        self.line.len()
    }

    /// How many calls are in the lines of all the catalog's functions.
    pub fn waiting_calls_on_node(&self) -> usize {
        self.line.node_len()
    }

    /// Joins the line for a replica.
    pub fn join_line(&self) -> Place {
        self.line.join()
    }

    /// Whether a new call would have to join the line.
    pub fn would_wait(&self) -> bool {
        self.line.len() > 0 || !self.has_room()
    }

    /// Whether some replica can take a call now.
    pub fn has_room(&self) -> bool {
        let state = self.state.load();
        state.ready.iter().any(|it| it.has_room(state.cap()))
    }

    /// Whether the last attempt to connect failed for every ready replica.
    pub fn is_unreachable(&self) -> bool {
        self.state.load().ready.iter().all(|it| it.is_failing())
    }

    /// When the next unreachable replica may be tried. The line is not nudged for this.
    pub fn next_trial(&self) -> Option<Instant> {
        let state = self.state.load();
        state.ready.iter().filter_map(|it| it.resting_until()).min()
    }

    /// Opens a call on the replica with the fewest, taking equals in turn, but not on one of `tried`.
    pub fn claim(&self, tried: &[Arc<Replica>]) -> Option<Slot> {
        let state = self.state.load();
        let first = match state.ready.len() {
            0 | 1 => 0,
            count => self.rotation.fetch_add(1, Relaxed) % count,
        };
        let (before, after) = state.ready.split_at(first);
        // A pass is repeated only if another thread took the last room, or a drain began, meanwhile.
        loop {
            let replica = (after.iter().chain(before))
                .filter(|it| it.has_room(state.cap()))
                .filter(|it| !tried.iter().any(|tried| Arc::ptr_eq(tried, it)))
                .min_by_key(|it| it.open_calls())?;
            if replica.try_open(state.cap()) {
                return Some(Slot(replica.clone()));
            }
        }
    }

    /// Opens a call on `replica`, once it has room. `None` if it is no longer ready.
    pub async fn claim_on(&self, replica: &Arc<Replica>) -> Option<Slot> {
        let is_gone = |(): &()| {
            let state = self.state.load();
            self.is_removed() || !state.ready.iter().any(|it| Arc::ptr_eq(it, replica))
        };
        let (mut changes, cap) = (self.subscribe(), self.state.load().cap());
        tokio::select! {
            biased;
            _ = changes.wait_for(is_gone) => None,
            is_open = replica.open_next(cap) => is_open.then(|| Slot(replica.clone())),
        }
    }

    pub(crate) fn update(&self, workload: Workload) {
        let old = self.state.load();
        let mut state = State::default();
        for info in &workload.replicas {
            let replica = match old.all.get(&info.id) {
                Some(known) if *known.endpoint() == info.endpoint => known.clone(),
                _ => {
                    let events = workload
                        .sites
                        .get(&info.id)
                        .and_then(|it| it.events.clone());
                    let (id, line) = (info.id.clone(), self.line.clone());
                    Replica::new(id, info.endpoint.clone(), events, line).into()
                }
            };
            if info.ready {
                state.ready.push(replica.clone());
            }
            state.all.insert(info.id.clone(), replica);
        }
        let since = || old.ready_since.unwrap_or_else(Instant::now);
        state.ready_since = (!state.ready.is_empty()).then(since);
        self.cold_starts.lock().follow(&old.workload, &workload);
        state.workload = workload;
        self.state.store(Arc::new(state));
        self.announce();
    }

    pub(crate) fn mark_removed(&self) {
        self.removed.store(true, SeqCst);
        self.announce();
    }

    pub(crate) fn trusted_addresses(&self) -> Vec<IpAddr> {
        let workload = self.workload();
        let replicas = workload.replicas.iter().filter(|_| workload.spec.trusted);
        replicas.filter_map(|replica| replica.address).collect()
    }

    fn announce(&self) {
        self.line.nudge();
        self.changed.send_replace(());
    }
}

impl State {
    fn cap(&self) -> u32 {
        self.workload.spec.max_concurrency.unwrap_or(u32::MAX)
    }
}

/// Keeps a function awake. Its idle time starts when the last of these is dropped.
#[derive(Debug)]
pub struct Activity(Arc<Function>);

impl Activity {
    /// The function that is kept awake.
    pub fn function(&self) -> &Arc<Function> {
        &self.0
    }
}

impl Drop for Activity {
    fn drop(&mut self) {
        // The stamp goes first, so that nobody sees no open call beside an old stamp.
        self.0.touch();
        self.0.open.fetch_sub(1, SeqCst);
    }
}

/// Keeps one open call out of [`Function::sync_calls`].
#[derive(Debug)]
pub struct Background(Arc<Function>);

impl Drop for Background {
    fn drop(&mut self) {
        self.0.background.fetch_sub(1, SeqCst);
    }
}

/// One open call on a replica. Dropping it lets the next call in the line go.
#[derive(Debug)]
pub struct Slot(Arc<Replica>);

impl Slot {
    /// The replica that the call goes to.
    pub fn replica(&self) -> &Arc<Replica> {
        &self.0
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.close();
    }
}
