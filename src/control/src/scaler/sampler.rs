//! Reads the triggers of running functions, on the leader.
//!
//! It has a thread of its own, from the first trigger or query on, so that a heavy query delays no
//! call. Functions with one interval fall due together, and share one question to the other nodes.
//! A function that sleeps has no timer.

mod inbox;
mod inquiry;
mod own;
mod pass;
mod plan;
mod scrape;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use jiff::Timestamp;
use slimgate_model::{FunctionName, Request, Response};
use slimgate_promql::{Millis, ScrapeLimits, Store, StoreFull, StoreLimits};
use tokio::sync::{Semaphore, oneshot};
use tokio::task::{LocalSet, spawn_local};
use tokio::time::{Instant, sleep, sleep_until};

pub(super) use self::inbox::{Inbox, Urge};
use self::inquiry::Asked;
pub use self::inquiry::{Inquiry, InquiryError};
use self::own::Totals;
pub(super) use self::own::{DURATION, may_read_calls};
use self::plan::Plan;
pub(super) use self::scrape::FAILURE_REASONS;
use self::scrape::Target;
use super::demand::Member;
use super::{Scaler, Shared};

/// An instant selector looks back this many of its function's intervals.
const LOOKBACK_INTERVALS: u32 = 3;
const RETENTION: Duration = Duration::from_secs(1800);
const EXPIRY_PERIOD: Duration = Duration::from_secs(60);
/// The pause between two readings that alarms bring forward doubles from the one to the other,
/// and starts anew at each regular reading.
const ALARM_PAUSES: (Duration, Duration) = (Duration::from_millis(25), Duration::from_secs(1));

/// Sends a request to a replica, past every layer: a scrape is no call.
pub type Fetch = Arc<dyn Fn(Request) -> BoxFuture<'static, Result<Response, String>> + Send + Sync>;

/// How metrics are gathered.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SamplerOptions {
    /// The `namespace` label, and `${namespace}`.
    pub namespace: String,
    /// For a function that gives none.
    pub interval: Duration,
    /// How many replicas are scraped at once.
    pub concurrency: usize,
    /// Bounds one scrape.
    pub timeout: Duration,
    /// Bound one page.
    pub limits: ScrapeLimits,
    /// The most series that are kept in all.
    pub max_series: usize,
}

impl Default for SamplerOptions {
    fn default() -> Self {
        Self {
            namespace: "default".into(),
            interval: Duration::from_secs(5),
            concurrency: 8,
            timeout: Duration::from_secs(10),
            limits: ScrapeLimits::default(),
            max_series: 50_000,
        }
    }
}

struct Sampler {
    shared: Arc<Shared>,
    options: SamplerOptions,
    fetch: Fetch,
    store: RefCell<Store>,
    watched: RefCell<HashMap<FunctionName, Rc<Watched>>>,
    asked: RefCell<Asked>,
    permits: Semaphore,
    /// Targets that have timed out need one of these too, so that they cannot hold every permit.
    slow_permits: Semaphore,
    latest: Cell<Millis>,
}

/// A function that is sampled, or was.
struct Watched {
    member: Member,
    plan: RefCell<Rc<Plan>>,
    /// `None` while nothing reads its series.
    due: Cell<Option<Instant>>,
    is_alarmed: Cell<bool>,
    /// When an alarm may next be followed, and the pause after that.
    alarm_pause: Cell<(Instant, Duration)>,
    /// By replica id.
    targets: RefCell<BTreeMap<String, Rc<Target>>>,
    totals: RefCell<Totals>,
    /// Why the gateway's own series for it were not stored the last time.
    refusal: Cell<Option<StoreFull>>,
    /// How many regular readings in a row were blind.
    blind_readings: Cell<u32>,
}

/// The message of `error`, with the setting that would make room.
fn describe_full(error: StoreFull) -> String {
    format!("{error} (SlimGate__MaxSeries)")
}

impl Watched {
    fn name(&self) -> &FunctionName {
        self.member.function.name()
    }

    fn plan(&self) -> Rc<Plan> {
        self.plan.borrow().clone()
    }
}

impl Scaler {
    /// Gathers metrics and reads triggers, whenever this node leads, until it is dropped.
    pub async fn sample(self, options: SamplerOptions, fetch: Fetch) -> Infallible {
        self.0.inbox.bell.notified().await;
        loop {
            let (shared, options, fetch) = (self.0.clone(), options.clone(), fetch.clone());
            let (mut is_wanted, ended) = oneshot::channel::<()>();
            let work = move || {
                let mut runtime = tokio::runtime::Builder::new_current_thread();
                let sampler = Rc::new(Sampler::new(shared, options, fetch));
                LocalSet::new().block_on(&runtime.enable_all().build()?, async {
                    tokio::select! {
                        () = is_wanted.closed() => Ok::<_, std::io::Error>(()),
                        never = sampler.run() => match never {},
                    }
                })
            };
            let thread = std::thread::Builder::new().name("autoscaler".into());
            if thread.spawn(work).is_ok() {
                let _ = ended.await;
            }
            tracing::error!("the autoscaler's thread has failed, and is started again");
            sleep(Duration::from_secs(1)).await;
            for function in self.0.catalog.list() {
                self.0.inbox.urge(function.name().clone(), Urge::Begin);
            }
        }
    }
}

impl Sampler {
    fn new(shared: Arc<Shared>, options: SamplerOptions, fetch: Fetch) -> Self {
        Self {
            store: RefCell::new(Self::empty_store(&options)),
            watched: RefCell::default(),
            asked: RefCell::default(),
            permits: Semaphore::new(options.concurrency),
            slow_permits: Semaphore::new(options.concurrency.div_ceil(2)),
            latest: Cell::new(0),
            shared,
            options,
            fetch,
        }
    }

    fn empty_store(options: &SamplerOptions) -> Store {
        Store::new(StoreLimits {
            retention: RETENTION,
            // All of the retention at the shortest interval that a function can have.
            points_per_series: RETENTION.as_secs() as usize + 1,
            series: options.max_series,
        })
    }

    /// The wall clock, which queries can read.
    fn now(&self) -> Millis {
        let now = Timestamp::now().as_millisecond();
        if self.latest.replace(now) > now + 1000 {
            // The clock was set back, and samples from the future would hide every new one.
            self.store.replace(Self::empty_store(&self.options));
        }
        now
    }

    async fn run(self: Rc<Self>) -> Infallible {
        let (mut expiry, mut asked_due) = (Instant::now(), Instant::now());
        loop {
            let now = Instant::now();
            for (name, urge) in self.shared.inbox.take_urges() {
                match (self.watch(&name), urge) {
                    (Some(watched), Urge::Begin) => watched.due.set(Some(now)),
                    (Some(watched), Urge::Alarm) => watched.is_alarmed.set(true),
                    (None, _) => {}
                }
            }
            for (id, inquiry) in self.shared.inbox.take_inquiries() {
                spawn_local(self.clone().answer(id, inquiry));
            }
            let is_asked = self.asked.borrow_mut().expire(self.shared.leads(), now);
            if is_asked && asked_due <= now {
                asked_due = self.next_tick(self.options.interval, now);
                // One that has woken since, and has no triggers, tells nobody.
                for watched in self.watch_all(None) {
                    watched.due.set(watched.due.get().or(Some(now)));
                }
                spawn_local(self.clone().sample_nodes());
            }
            let due = self.start_passes(now);
            if expiry <= now {
                let clock = self.now();
                self.store.borrow_mut().expire(clock);
                expiry = now + EXPIRY_PERIOD;
            }
            let has_series = !self.store.borrow().is_empty();
            let times = [
                due,
                is_asked.then_some(asked_due),
                has_series.then_some(expiry),
            ];
            let next = times.into_iter().flatten().min();
            tokio::select! {
                () = self.shared.inbox.bell.notified() => {}
                () = sleep_until(next.unwrap_or(now)), if next.is_some() => {}
            }
        }
    }

    /// The next multiple of `interval`, which all functions with that interval share.
    fn next_tick(&self, interval: Duration, now: Instant) -> Instant {
        let into = (now - self.shared.started).as_nanos() % interval.as_nanos();
        now + interval - Duration::from_nanos(into as u64)
    }

    fn watch(&self, name: &FunctionName) -> Option<Rc<Watched>> {
        let graph = self.shared.graph.borrow();
        let (member, mut all) = (graph.get(name)?, self.watched.borrow_mut());
        let is_same = |it: &&Rc<Watched>| Arc::ptr_eq(&it.member.function, &member.function);
        if let Some(known) = all.get(name).filter(is_same) {
            return Some(known.clone());
        }
        let watched = Rc::new(Watched {
            member: member.clone(),
            plan: RefCell::default(),
            due: Cell::new(None),
            is_alarmed: Cell::new(false),
            alarm_pause: Cell::new((Instant::now(), ALARM_PAUSES.0)),
            targets: RefCell::default(),
            totals: RefCell::default(),
            refusal: Cell::new(None),
            blind_readings: Cell::new(0),
        });
        if all.insert(name.clone(), watched.clone()).is_some() {
            self.store.borrow_mut().remove_owner(name.as_str());
        }
        Some(watched)
    }

    /// One function, or all.
    fn watch_all(&self, only: Option<&str>) -> Vec<Rc<Watched>> {
        let catalog = &self.shared.catalog;
        let functions = catalog.select(|it| only.is_none_or(|only| it.name().as_str() == only));
        (functions.iter().filter_map(|it| self.watch(it.name()))).collect()
    }

    /// Starts what is due, and gives the time at which more will be.
    fn start_passes(self: &Rc<Self>, now: Instant) -> Option<Instant> {
        let (mut regular, mut alarmed, mut next) = (Vec::new(), Vec::new(), None);
        self.watched.borrow_mut().retain(|name, watched| {
            if watched.member.function.is_removed() {
                watched.targets.take();
                self.store.borrow_mut().remove_owner(name.as_str());
                self.shared.metrics.forget(name.as_str());
                return false;
            }
            let (earliest, pause) = watched.alarm_pause.get();
            match watched.due.get() {
                Some(due) if due <= now => {
                    watched.alarm_pause.set((now, ALARM_PAUSES.0));
                    regular.extend(self.renew(watched, now).then(|| watched.clone()));
                }
                Some(_) if watched.is_alarmed.get() && earliest <= now => {
                    (watched.alarm_pause).set((now + pause, ALARM_PAUSES.1.min(pause * 2)));
                    watched.is_alarmed.set(false);
                    alarmed.push(watched.clone());
                }
                _ => {}
            }
            let alarm = watched.is_alarmed.get().then_some(earliest);
            let due = watched
                .due
                .get()
                .map(|due| alarm.map_or(due, |it| it.min(due)));
            next = next.into_iter().chain(due).min();
            true
        });
        if !regular.is_empty() {
            let (sampler, timer) = (self.clone(), self.shared.metrics.pass_seconds.start_timer());
            spawn_local(async move {
                sampler.pass(regular, false).await;
                timer.observe_duration();
            });
        }
        if !alarmed.is_empty() {
            spawn_local(self.clone().pass(alarmed, true));
        }
        next
    }

    /// Brings the function's plan and its next turn up to date. If nothing reads its series any
    /// more, it ends them and gives false.
    fn renew(&self, watched: &Watched, now: Instant) -> bool {
        let (function, asked) = (&watched.member.function, self.asked.borrow());
        if !watched.plan().is_current(function, &asked) {
            (watched.plan).replace(Rc::new(Plan::new(function, &asked, &self.options)));
        }
        let (plan, workload) = (watched.plan(), function.workload());
        let has_targets = plan.scrapes && workload.requested() > 0;
        let is_read = watched.member.bell.ledger.lock().is_sampled
            || (plan.is_asked && (plan.has_own_series || has_targets));
        watched.is_alarmed.set(false);
        (watched.due).set(is_read.then(|| self.next_tick(plan.interval, now)));
        if !is_read {
            let at = self.now();
            let targets = watched.targets.take().into_keys();
            for target in targets.chain([own::TARGET.into()]) {
                (self.store.borrow_mut()).mark_stale(watched.name().as_str(), &target, at);
            }
            watched.blind_readings.set(0);
        }
        is_read
    }
}
