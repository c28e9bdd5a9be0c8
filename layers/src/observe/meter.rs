//! The request metrics. Each thread counts in a shard of its own, and a scrape adds them up, so
//! a request looks up no label and shares no cache line with another core.

use std::sync::Arc;
use std::time::Instant;

use http::{Method, StatusCode};
use parking_lot::Mutex;
use prometheus::core::{Collector, Desc};
use prometheus::local::{LocalHistogram, LocalIntCounter};
use prometheus::proto::MetricFamily;
use prometheus::{HistogramOpts, HistogramVec, IntCounterVec, IntGaugeVec, Opts, Registry};

use crate::RouteTable;

/// Callers choose the method, so all but these share one label.
const METHODS: [&str; 8] = [
    "GET", "POST", "PUT", "DELETE", "PATCH", "HEAD", "OPTIONS", "OTHER",
];
const CLASSES: [&str; 5] = ["1xx", "2xx", "3xx", "4xx", "5xx"];
const CALLER_LEFT: usize = 3;

#[derive(Clone)]
pub(super) struct Meter {
    families: Families,
    routes: RouteTable,
    shards: Arc<Mutex<Vec<Arc<Shard>>>>,
}

#[derive(Clone)]
struct Families {
    received: IntCounterVec,
    duration: HistogramVec,
    in_progress: IntGaugeVec,
}

pub(super) struct Shard {
    families: Families,
    routes: RouteTable,
    /// One for each route and method.
    cells: Mutex<Vec<Option<Box<Cell>>>>,
}

struct Cell {
    labels: [&'static str; 2],
    /// The change since the last scrape.
    in_progress: i64,
    classes: [Option<(LocalIntCounter, LocalHistogram)>; CLASSES.len()],
}

/// Records one request when it is dropped.
pub(super) struct Timer {
    shard: Arc<Shard>,
    cell: usize,
    class: usize,
    started: Instant,
}

impl Meter {
    pub(super) fn register(registry: &Registry, routes: RouteTable) -> prometheus::Result<Self> {
        let labels = ["method", "endpoint", "code"];
        let received = Opts::new("http_requests_received_total", "Requests that have ended.");
        let in_progress = Opts::new("http_requests_in_progress", "Requests that are open.");
        let duration = HistogramOpts::new(
            "http_request_duration_seconds",
            "Time from a request's head to the end of its response.",
        )
        .buckets(prometheus::exponential_buckets(0.000_25, 2.0, 18)?);
        let meter = Self {
            families: Families {
                received: IntCounterVec::new(received, &labels)?,
                duration: HistogramVec::new(duration, &labels)?,
                in_progress: IntGaugeVec::new(in_progress, &labels[..2])?,
            },
            routes,
            shards: Arc::default(),
        };
        registry.register(Box::new(meter.clone()))?;
        Ok(meter)
    }

    pub(super) fn shard(&self) -> Arc<Shard> {
        let cells = (self.routes.templates().len() + 1) * METHODS.len();
        let shard = Arc::new(Shard {
            families: self.families.clone(),
            routes: self.routes.clone(),
            cells: Mutex::new((0..cells).map(|_| None).collect()),
        });
        self.shards.lock().push(shard.clone());
        shard
    }

    fn collectors(&self) -> [&dyn Collector; 3] {
        let families = &self.families;
        [
            &families.received,
            &families.duration,
            &families.in_progress,
        ]
    }
}

impl Collector for Meter {
    fn desc(&self) -> Vec<&Desc> {
        self.collectors()
            .into_iter()
            .flat_map(Collector::desc)
            .collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        for shard in self.shards.lock().iter() {
            for cell in shard.cells.lock().iter_mut().flatten() {
                let gauge = self.families.in_progress.with_label_values(&cell.labels);
                gauge.add(std::mem::take(&mut cell.in_progress));
                for (received, duration) in cell.classes.iter().flatten() {
                    received.flush();
                    duration.flush();
                }
            }
        }
        self.collectors()
            .into_iter()
            .flat_map(Collector::collect)
            .collect()
    }
}

impl Shard {
    pub(super) fn start(self: &Arc<Self>, method: &Method, path: &str) -> Timer {
        let route = self
            .routes
            .find(path)
            .unwrap_or(self.routes.templates().len());
        let known = METHODS.iter().position(|name| *name == method.as_str());
        let method = known.unwrap_or(METHODS.len() - 1);
        let cell = route * METHODS.len() + method;
        let new = || Cell {
            labels: [
                METHODS[method],
                self.routes.templates().nth(route).unwrap_or(""),
            ],
            in_progress: 0,
            classes: Default::default(),
        };
        self.cells.lock()[cell]
            .get_or_insert_with(|| Box::new(new()))
            .in_progress += 1;
        Timer {
            shard: self.clone(),
            cell,
            class: CALLER_LEFT,
            started: Instant::now(),
        }
    }
}

impl Timer {
    pub(super) fn answered(&mut self, status: StatusCode) {
        self.class = usize::from(status.as_u16() / 100).min(CLASSES.len()) - 1;
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        let seconds = self.started.elapsed().as_secs_f64();
        let families = &self.shard.families;
        if let Some(cell) = &mut self.shard.cells.lock()[self.cell] {
            cell.in_progress -= 1;
            let (received, duration) = cell.classes[self.class].get_or_insert_with(|| {
                let labels = [cell.labels[0], cell.labels[1], CLASSES[self.class]];
                let received = families.received.with_label_values(&labels);
                (
                    received.local(),
                    families.duration.with_label_values(&labels).local(),
                )
            });
            received.inc();
            duration.observe(seconds);
        }
    }
}
