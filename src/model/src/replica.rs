//! One running copy of a function.

use std::any::Any;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::Endpoint;
use crate::line::Line;

/// A replica that cannot be reached rests for a tenth of the time that it has been failing,
/// within these bounds: a port that is about to open is found at once, and a dead one costs little.
const SHORTEST_REST: Duration = Duration::from_millis(2);
const LONGEST_REST: Duration = Duration::from_secs(2);

/// A replica with the counters that this node keeps for it.
#[derive(Debug)]
pub struct Replica {
    id: String,
    endpoint: Endpoint,
    /// Where its events go, if not to `endpoint`. It only has connections: calls count here.
    for_events: Option<Arc<Self>>,
    line: Arc<Line>,
    open: AtomicU32,
    /// How many calls wait for this replica and no other. Its next free room is theirs.
    awaited: AtomicU32,
    freed: Notify,
    draining: AtomicBool,
    /// Mirrors `outage.is_some()`, so that calls to a healthy replica take no lock.
    failing: AtomicBool,
    outage: Mutex<Option<Outage>>,
    connections: OnceLock<Box<dyn Any + Send + Sync>>,
}

#[derive(Debug)]
struct Outage {
    since: Instant,
    next_trial: Instant,
}

impl Outage {
    fn rest(&mut self, now: Instant) {
        self.next_trial = now + ((now - self.since) / 10).clamp(SHORTEST_REST, LONGEST_REST);
    }
}

impl Replica {
    pub(crate) fn new(
        id: String,
        endpoint: Endpoint,
        events: Option<Endpoint>,
        line: Arc<Line>,
    ) -> Self {
        Self {
            for_events: events.map(|it| Arc::new(Self::new(id.clone(), it, None, line.clone()))),
            id,
            endpoint,
            line,
            open: AtomicU32::new(0),
            awaited: AtomicU32::new(0),
            freed: Notify::new(),
            draining: AtomicBool::new(false),
            failing: AtomicBool::new(false),
            outage: Mutex::new(None),
            connections: OnceLock::new(),
        }
    }

    /// The orchestrator's name for it.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Where it listens.
    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// What the transport is given for an event.
    pub fn for_events(self: &Arc<Self>) -> &Arc<Self> {
        self.for_events.as_ref().unwrap_or(self)
    }

    /// How many calls this node has open on it.
    pub fn open_calls(&self) -> u32 {
        self.open.load(SeqCst)
    }

    /// Stops or resumes routing to it. Once it drains, [`open_calls`](Self::open_calls) counts
    /// every call that can still reach it.
    pub fn set_draining(&self, draining: bool) {
        if self.draining.swap(draining, SeqCst) && !draining {
            self.line.nudge();
        }
    }

    /// Records that a connection could not be made. It then gets one call at a time, with rests.
    pub fn mark_unreachable(&self) {
        let now = Instant::now();
        let mut outage = self.outage.lock();
        let new = Outage {
            since: now,
            next_trial: now,
        };
        outage.get_or_insert(new).rest(now);
        self.failing.store(true, SeqCst);
    }

    /// Records that a connection was made.
    pub fn mark_reached(&self) {
        if self.failing.load(Relaxed) {
            let mut outage = self.outage.lock();
            *outage = None;
            self.failing.store(false, SeqCst);
            drop(outage);
            self.line.nudge();
        }
    }

    /// What its transport keeps, such as idle connections. It lives here to end with the replica.
    ///
    /// # Panics
    /// If it is called with two different types.
    pub fn connections<T: Any + Send + Sync>(&self, create: impl FnOnce() -> T) -> &T {
        let connections = self.connections.get_or_init(|| Box::new(create()));
        (connections.downcast_ref()).expect("one transport serves a replica")
    }

    /// When an unreachable replica may be tried again, if that is still ahead.
    pub(crate) fn resting_until(&self) -> Option<Instant> {
        if !self.is_failing() {
            return None;
        }
        let next_trial = self.outage.lock().as_ref()?.next_trial;
        (next_trial > Instant::now()).then_some(next_trial)
    }

    pub(crate) fn is_failing(&self) -> bool {
        self.failing.load(SeqCst)
    }

    pub(crate) fn is_draining(&self) -> bool {
        self.draining.load(SeqCst)
    }

    pub(crate) fn has_room(&self, cap: u32) -> bool {
        self.open_calls() + self.awaited.load(SeqCst) < cap
            && !self.is_draining()
            && self.resting_until().is_none()
    }

    /// Counts a call, then checks for draining. The drainer does the reverse, so one sees the other.
    pub(crate) fn try_open(&self, cap: u32) -> bool {
        if self.open.fetch_add(1, SeqCst) >= cap || self.is_draining() {
            self.close();
            return false;
        }
        if self.failing.load(Relaxed)
            && let Some(outage) = self.outage.lock().as_mut()
        {
            outage.rest(Instant::now());
        }
        true
    }

    pub(crate) fn close(&self) {
        self.open.fetch_sub(1, SeqCst);
        if self.awaited.load(SeqCst) > 0 {
            self.freed.notify_one();
        }
        self.line.nudge();
    }

    /// Opens a call as soon as there is room, ahead of the function's line. False if it drains.
    pub(crate) async fn open_next(&self, cap: u32) -> bool {
        struct Waiting<'a>(&'a Replica);
        impl Drop for Waiting<'_> {
            fn drop(&mut self) {
                // There may be room for the next too.
                if self.0.awaited.fetch_sub(1, SeqCst) > 1 {
                    self.0.freed.notify_one();
                }
                self.0.line.nudge();
            }
        }
        self.awaited.fetch_add(1, SeqCst);
        let _waiting = Waiting(self);
        while !self.is_draining() {
            if self.open_calls() < cap && self.try_open(cap) {
                return true;
            }
            self.freed.notified().await;
        }
        false
    }
}
