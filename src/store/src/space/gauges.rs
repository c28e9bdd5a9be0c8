//! The series about space. They are read at each scrape, so that an idle node needs no timer.

use std::sync::{Arc, Weak};

use prometheus::core::{AtomicU64, Collector, Desc, GenericGaugeVec};
use prometheus::proto::MetricFamily;
use prometheus::{Opts, Registry};

use crate::metrics::Gauge;
use crate::service::Shared;

struct Gauges {
    shared: Weak<Shared>,
    used: GenericGaugeVec<AtomicU64>,
    quota: Gauge,
    disk_full: Gauge,
}

pub(crate) fn register_gauges(registry: &Registry, shared: &Arc<Shared>) -> prometheus::Result<()> {
    let opts = |name: &str, help: &str| Opts::new(name, help).namespace("slimdata");
    let used = opts("space_used_bytes", "What counts against the quota.");
    registry.register(Box::new(Gauges {
        shared: Arc::downgrade(shared),
        used: GenericGaugeVec::new(used, &["kind"])?,
        quota: Gauge::with_opts(opts("space_quota_bytes", "The store's quota."))?,
        disk_full: Gauge::with_opts(opts("space_disk_full", "1 while the volume is full."))?,
    }))
}

impl Gauges {
    fn all(&self) -> [&dyn Collector; 3] {
        [&self.used, &self.quota, &self.disk_full]
    }
}

impl Collector for Gauges {
    fn desc(&self) -> Vec<&Desc> {
        self.all().into_iter().flat_map(Collector::desc).collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        if let Some(shared) = self.shared.upgrade() {
            self.disk_full.set(shared.volumes.own().is_full().into());
            self.quota.set(shared.volumes.limits().quota);
            for (kind, bytes) in shared.space().iter().flat_map(|it| it.used.by_kind()) {
                self.used.with_label_values(&[kind]).set(bytes);
            }
        }
        (self.all().into_iter().flat_map(Collector::collect)).collect()
    }
}
