//! Keeps this node's counts and events for as long as some node asks for them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use slimgate_model::{Catalog, Function, FunctionName, Visibility};
use tokio::sync::Notify;
use tokio::time::Instant;

use super::Options;
use super::event::{Entry, Event, Log, Reach};
use super::sources::Sources;
use super::tally::{self, Tallies, Tally};

/// How long recording goes on after the last request for it.
const LEASE: Duration = Duration::from_secs(30);
const SHARDS: usize = 16;
/// Enough for every node of the largest cluster to miss several rounds.
const KEPT_SLICES: usize = 64;
/// A report is encoded on the store's thread, which must not be kept long.
const MAX_REPORTED_EVENTS: usize = 2000;
/// An event takes a lock that all threads share, so outsiders get those of only so many calls.
const PUBLIC_CALLS_A_SECOND: u64 = 100;

pub(crate) struct Recorder {
    pub(super) options: Options,
    pub(super) node: Arc<str>,
    pub(super) catalog: Catalog,
    /// Tells this process from an earlier one of the same name.
    run: u32,
    counts: Lease,
    events: Lease,
    public_events: Lease,
    ration: Ration,
    /// Rung when there is a new lease or watcher to look after.
    pub(super) wanted: Notify,
    shards: [Shard; SHARDS],
    slices: Mutex<Slices>,
    log: Mutex<Log>,
    /// The part of `log` that was recorded for outsiders.
    public_log: Mutex<Log>,
    pub(super) sources: Sources,
}

/// Who wants events.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Listeners {
    pub(super) inside: bool,
    pub(super) outside: bool,
}

/// Numbered tickets, of which each second has its own.
struct Ration {
    origin: Instant,
    next: AtomicU64,
}

impl Ration {
    /// Once a second's are gone this only reads, so threads do not hold one another up.
    fn take(&self, now: Instant) -> bool {
        let first = (now - self.origin).as_secs() * PUBLIC_CALLS_A_SECOND;
        let after = |next: u64| (next < first + PUBLIC_CALLS_A_SECOND).then(|| next.max(first) + 1);
        self.next.fetch_update(Relaxed, Relaxed, after).is_ok()
    }
}

#[derive(Default)]
struct Lease {
    is_held: AtomicBool,
    end: Mutex<Option<Instant>>,
}

/// Aligned so that threads share no cache line.
#[derive(Default)]
#[repr(align(128))]
struct Shard(Mutex<Tallies>);

/// What was counted between one report and the next. Several nodes may each want all of it.
#[derive(Default)]
struct Slices {
    kept: VecDeque<Tallies>,
    end: u64,
}

/// How far an asker has read one node.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Cursor {
    /// `None` at first: what was counted before then belongs to no frame.
    pub(super) slice: Option<u64>,
    event: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Question {
    /// By run. `None` asks for no report, only that recording begin.
    pub(super) cursors: Option<BTreeMap<u32, Cursor>>,
    pub(super) listeners: Listeners,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Report {
    pub(super) node: Arc<str>,
    pub(super) run: u32,
    pub(super) cursor: Cursor,
    pub(super) tallies: Tallies,
    pub(super) events: Vec<Arc<Entry>>,
}

impl Lease {
    /// Gives whether it is new.
    fn extend(&self, until: Instant) -> bool {
        let mut end = self.end.lock();
        self.is_held.store(true, Relaxed);
        end.replace(until).is_none()
    }

    /// Gives its end, unless that has passed.
    fn check(&self) -> Option<Instant> {
        let mut end = self.end.lock();
        if end.take_if(|it| *it <= Instant::now()).is_some() {
            self.is_held.store(false, Relaxed);
        }
        *end
    }
}

impl Recorder {
    pub(crate) fn new(options: Options, node: &str, catalog: Catalog) -> Self {
        Self {
            options,
            node: node.into(),
            catalog,
            run: fastrand::u32(..),
            counts: Lease::default(),
            events: Lease::default(),
            public_events: Lease::default(),
            ration: Ration {
                origin: Instant::now(),
                next: AtomicU64::new(0),
            },
            wanted: Notify::new(),
            shards: Default::default(),
            slices: Mutex::default(),
            log: Mutex::default(),
            public_log: Mutex::default(),
            sources: Sources::default(),
        }
    }

    /// This node's events after `since`. Asking keeps them being recorded.
    pub(crate) fn own_events(&self, since: i64) -> Vec<Event> {
        self.renew(Listeners {
            inside: true,
            outside: false,
        });
        let is_wanted = |it: &Entry| it.is_own && it.event.timestamp_ms > since;
        let entries = self.log.lock().latest(0, self.options.recent, is_wanted);
        entries.iter().map(|it| it.event.clone()).collect()
    }

    #[inline]
    pub(super) fn is_on(&self) -> bool {
        self.counts.is_held.load(Relaxed)
    }

    /// Who gets the events of a call that begins now. `None` if it is to have none.
    pub(super) fn reach(&self, function: &Function, now: Instant) -> Option<Reach> {
        let is_public = self.public_events.is_held.load(Relaxed)
            && function.workload().spec.visibility == Visibility::Public
            && self.ration.take(now);
        (is_public || self.events.is_held.load(Relaxed)).then(|| Reach {
            is_public,
            is_sampled: fastrand::f64() < self.options.sampling_ratio,
        })
    }

    pub(super) fn log(&self, is_internal: bool) -> &Mutex<Log> {
        match is_internal {
            true => &self.log,
            false => &self.public_log,
        }
    }

    pub(super) fn renew(&self, listeners: Listeners) {
        if self.options.is_enabled {
            let until = Instant::now() + LEASE.max(self.options.interval * 3);
            if (listeners.inside && self.events.extend(until))
                | (listeners.outside && self.public_events.extend(until))
                | self.counts.extend(until)
            {
                self.wanted.notify_one();
            }
        }
    }

    /// Stops what nobody asks for any more, and says when to look again.
    pub(super) fn expire(&self) -> Option<Instant> {
        let (events, counts) = (self.events.check(), self.counts.check());
        let events = events.into_iter().chain(self.public_events.check()).min();
        if events.is_none() {
            self.log.lock().shorten(self.options.recent);
            self.public_log.lock().shorten(self.options.recent);
        }
        if counts.is_none() {
            self.shards.iter().for_each(|it| it.0.lock().clear());
            self.slices.lock().kept.clear();
            self.sources.forget();
        }
        events.or(counts)
    }

    pub(super) fn count(&self, function: &FunctionName, change: impl FnOnce(&mut Tally)) {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static SHARD: usize = THREADS.fetch_add(1, Relaxed) % SHARDS);
        let mut tallies = self.shards[SHARD.with(|it| *it)].0.lock();
        change(tallies.entry(function.clone()).or_default());
    }

    /// Not counted up, since the gaps would tell an outsider of the private calls.
    pub(super) fn next_id(&self) -> Arc<str> {
        format!("{}-{:016x}", self.node, fastrand::u64(..)).into()
    }

    pub(super) fn keep(&self, entry: Arc<Entry>) {
        let capacity = self.options.backlog.max(self.options.recent);
        let public = entry.reach.is_public.then(|| entry.clone());
        self.log.lock().push(entry, capacity);
        if let Some(entry) = public {
            self.public_log.lock().push(entry, capacity);
        }
    }

    /// What has happened since the asker's last report.
    pub(super) fn report(&self, question: &Question) -> Option<Report> {
        self.renew(question.listeners);
        let cursors = question.cursors.as_ref()?;
        let mut cursor = cursors.get(&self.run).copied().unwrap_or_default();
        let mut tallies = self.counted_since(&mut cursor.slice);
        let is_busy = |it: &Function| self.is_on() && it.open_calls() > 0;
        for function in self.catalog.select(is_busy) {
            let tally = tallies.entry(function.name().clone()).or_default();
            (tally.open, tally.waiting) = (function.open_calls(), function.waiting_calls());
        }
        let mut events = Vec::new();
        if question.listeners != Listeners::default() {
            let log = self.log.lock();
            events = log.latest(cursor.event, MAX_REPORTED_EVENTS, |it| it.is_own);
            cursor.event = log.end;
        }
        Some(Report {
            node: self.node.clone(),
            run: self.run,
            cursor,
            tallies,
            events,
        })
    }

    fn counted_since(&self, cursor: &mut Option<u64>) -> Tallies {
        let (mut slices, mut latest) = (self.slices.lock(), Tallies::new());
        for shard in &self.shards {
            let taken = std::mem::take(&mut *shard.0.lock());
            tally::add(&mut latest, &taken);
        }
        if !latest.is_empty() {
            if slices.kept.len() == KEPT_SLICES {
                slices.kept.pop_front();
            }
            slices.kept.push_back(latest);
            slices.end += 1;
        }
        let unread = (cursor.replace(slices.end)).map_or(0, |it| slices.end.saturating_sub(it));
        let mut sums = Tallies::new();
        for slice in slices.kept.iter().rev().take(unread as usize) {
            tally::add(&mut sums, slice);
        }
        sums
    }
}

#[cfg(test)]
mod tests {
    use slimgate_model::Workload;

    use super::*;

    #[test]
    fn recording_stops_when_nobody_has_asked_for_a_while() {
        let recorder = Recorder::new(Options::default(), "a", Catalog::default());
        assert!(!recorder.is_on());
        recorder.renew(Listeners::default());
        assert!(recorder.expire().is_some() && recorder.is_on());
        recorder.counts.extend(Instant::now());
        assert!(recorder.expire().is_none() && !recorder.is_on());
    }

    #[test]
    fn outsiders_have_only_a_ration_of_the_public_calls_recorded() {
        let (catalog, mut private) = (Catalog::default(), Workload::default());
        private.spec.visibility = Visibility::Private;
        let app = catalog.update(&"app".parse().unwrap(), Workload::default());
        let secret = catalog.update(&"secret".parse().unwrap(), private);
        let recorder = Recorder::new(Options::default(), "a", catalog);
        // Of 1,000 calls in that second: those recorded, and those of them that outsiders get.
        let recorded = |function: &Function, second| {
            let now = recorder.ration.origin + Duration::from_secs(second);
            let all = Vec::from_iter((0..1000).filter_map(|_| recorder.reach(function, now)));
            (all.len(), all.iter().filter(|it| it.is_public).count())
        };
        let renew = |inside, outside| recorder.renew(Listeners { inside, outside });
        renew(false, false);
        assert_eq!(recorded(&app, 0), (0, 0));
        renew(false, true);
        assert_eq!(recorded(&secret, 0), (0, 0));
        assert_eq!(
            [0, 0, 1, 60].map(|it| recorded(&app, it).0),
            [100, 0, 100, 100]
        );
        renew(true, true);
        assert_eq!(recorded(&secret, 61), (1000, 0));
        assert_eq!(recorded(&app, 61), (1000, 100));
    }
}
