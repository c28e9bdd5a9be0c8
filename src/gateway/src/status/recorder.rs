//! Keeps this node's counts and events for as long as some node asks for them.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use slimgate_model::{Catalog, FunctionName};
use tokio::sync::Notify;
use tokio::time::Instant;

use super::Options;
use super::event::{Entry, Event, Log};
use super::function::pod_name;
use super::tally::{self, Tallies, Tally};

/// How long recording goes on after the last request for it.
const LEASE: Duration = Duration::from_secs(30);
const SHARDS: usize = 16;
/// Enough for every node of the largest cluster to miss several rounds.
const KEPT_SLICES: usize = 64;
/// A report is encoded on the store's thread, which must not be kept long.
const MAX_REPORTED_EVENTS: usize = 2000;
const SOURCES_AGE: Duration = Duration::from_millis(200);

pub(crate) struct Recorder {
    pub(super) options: Options,
    pub(super) node: Arc<str>,
    pub(super) catalog: Catalog,
    /// Tells this process from an earlier one of the same name.
    run: u32,
    counts: Lease,
    events: Lease,
    /// Rung when there is a new lease or watcher to look after.
    pub(super) wanted: Notify,
    shards: [Shard; SHARDS],
    slices: Mutex<Slices>,
    pub(super) log: Mutex<Log>,
    last_id: AtomicU64,
    sources: ArcSwapOption<(Instant, HashMap<IpAddr, Source>)>,
}

/// The names of a function and its pod, or of a job and its run.
pub(super) type Source = (Arc<str>, Arc<str>);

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
    /// By run.
    pub(super) cursors: BTreeMap<u32, Cursor>,
    pub(super) wants_events: bool,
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
            wanted: Notify::new(),
            shards: Default::default(),
            slices: Mutex::default(),
            log: Mutex::default(),
            last_id: AtomicU64::new(0),
            sources: ArcSwapOption::empty(),
        }
    }

    /// This node's events after `since`. Asking keeps them being recorded.
    pub(crate) fn own_events(&self, since: i64) -> Vec<Event> {
        self.renew(true);
        let is_wanted = |it: &Entry| it.is_own && it.event.timestamp_ms > since;
        let entries = self.log.lock().latest(0, self.options.recent, is_wanted);
        entries.iter().map(|it| it.event.clone()).collect()
    }

    #[inline]
    pub(super) fn is_on(&self) -> bool {
        self.counts.is_held.load(Relaxed)
    }

    pub(super) fn wants_events(&self) -> bool {
        self.events.is_held.load(Relaxed)
    }

    pub(super) fn renew(&self, wants_events: bool) {
        if self.options.is_enabled {
            let until = Instant::now() + LEASE.max(self.options.interval * 3);
            if (wants_events && self.events.extend(until)) | self.counts.extend(until) {
                self.wanted.notify_one();
            }
        }
    }

    /// Stops what nobody asks for any more, and says when to look again.
    pub(super) fn expire(&self) -> Option<Instant> {
        let (events, counts) = (self.events.check(), self.counts.check());
        if events.is_none() {
            self.log.lock().shorten(self.options.recent);
        }
        if counts.is_none() {
            self.shards.iter().for_each(|it| it.0.lock().clear());
            self.slices.lock().kept.clear();
            self.sources.store(None);
        }
        events.or(counts)
    }

    pub(super) fn count(&self, function: &FunctionName, change: impl FnOnce(&mut Tally)) {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static SHARD: usize = THREADS.fetch_add(1, Relaxed) % SHARDS);
        let mut tallies = self.shards[SHARD.with(|it| *it)].0.lock();
        change(tallies.entry(function.clone()).or_default());
    }

    pub(super) fn next_id(&self) -> Arc<str> {
        let number = self.last_id.fetch_add(1, Relaxed);
        format!("{}-{:08x}-{number}", self.node, self.run).into()
    }

    pub(super) fn keep(&self, entry: Arc<Entry>) {
        let capacity = self.options.backlog.max(self.options.recent);
        self.log.lock().push(entry, capacity);
    }

    /// The replica or run that calls from `address`.
    pub(super) fn source(&self, address: IpAddr) -> Option<Source> {
        if let Some((read, sources)) = self.sources.load().as_deref()
            && read.elapsed() < SOURCES_AGE
        {
            return sources.get(&address).cloned();
        }
        let mut sources = HashMap::new();
        for function in self.catalog.select(|it| !it.workload().replicas.is_empty()) {
            let workload = function.workload();
            sources.extend(workload.replicas.iter().filter_map(|it| {
                let (address, pod) = (it.address?, pod_name(&workload, &it.id));
                Some((address, (function.name().as_str().into(), pod.into())))
            }));
        }
        let runs = self.catalog.runs_by_address().into_iter();
        sources.extend(
            runs.map(|(address, it)| (address, (it.job.as_str().into(), it.name().into()))),
        );
        let found = sources.get(&address).cloned();
        (self.sources).store(Some(Arc::new((Instant::now(), sources))));
        found
    }

    /// What has happened since the asker's last report.
    pub(super) fn report(&self, question: &Question) -> Report {
        self.renew(question.wants_events);
        let mut cursor = question.cursors.get(&self.run).copied().unwrap_or_default();
        let mut tallies = self.counted_since(&mut cursor.slice);
        let is_busy = |it: &slimgate_model::Function| self.is_on() && it.open_calls() > 0;
        for function in self.catalog.select(is_busy) {
            let tally = tallies.entry(function.name().clone()).or_default();
            (tally.open, tally.waiting) = (function.open_calls(), function.waiting_calls());
        }
        let mut events = Vec::new();
        if question.wants_events {
            let log = self.log.lock();
            events = log.latest(cursor.event, MAX_REPORTED_EVENTS, |it| it.is_own);
            cursor.event = log.end;
        }
        Report {
            node: self.node.clone(),
            run: self.run,
            cursor,
            tallies,
            events,
        }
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
    use super::*;

    #[test]
    fn recording_stops_when_nobody_has_asked_for_a_while() {
        let recorder = Recorder::new(Options::default(), "a", Catalog::default());
        assert!(!recorder.is_on());
        recorder.renew(false);
        assert!(recorder.expire().is_some() && recorder.is_on() && !recorder.wants_events());
        recorder.counts.extend(Instant::now());
        assert!(recorder.expire().is_none() && !recorder.is_on());
    }
}
