//! What the scaler shows of itself in `/metrics`.

use std::cmp::Ordering;
use std::collections::HashMap;

use prometheus::core::Collector;
use prometheus::proto::MetricFamily;
use prometheus::{
    GaugeVec, Histogram, HistogramOpts, HistogramVec, IntCounterVec, IntGaugeVec, Opts, Registry,
    exponential_buckets,
};
use slimgate_model::{DURATION_BOUNDS, Function, Load};
use tokio::time::Instant;

use super::Scaler;
use super::sampler::{DURATION, FAILURE_REASONS};

/// Those with a `function` label are not in the node's registry, so that a private one can be left out.
pub(super) struct Metrics {
    pub(super) pass_seconds: Histogram,
    pub(super) scrape_seconds: HistogramVec,
    pub(super) scrape_failures: IntCounterVec,
    pub(super) last_scrape: IntGaugeVec,
}

impl Metrics {
    pub(super) fn new(registry: &Registry) -> prometheus::Result<Self> {
        let pass = HistogramOpts::new(
            "slimgate_autoscaler_pass_duration_seconds",
            "Time to scrape the functions that are due, and evaluate their triggers.",
        );
        let pass_seconds = Histogram::with_opts(pass.buckets(exponential_buckets(0.001, 4.0, 8)?))?;
        registry.register(Box::new(pass_seconds.clone()))?;
        let duration = HistogramOpts::new(
            "slimfaas_metrics_scrape_duration_seconds",
            "Time to scrape one replica.",
        );
        let failures = Opts::new(
            "slimfaas_metrics_scrape_failures_total",
            "Scrapes that were discarded.",
        );
        let last = Opts::new(
            "slimfaas_metrics_scrape_last_success_unixtime",
            "When a replica was last scraped.",
        );
        let duration = duration.buckets(exponential_buckets(0.005, 2.0, 12)?);
        Ok(Self {
            pass_seconds,
            scrape_seconds: HistogramVec::new(duration, &["function"])?,
            scrape_failures: IntCounterVec::new(failures, &["function", "reason"])?,
            last_scrape: IntGaugeVec::new(last, &["function"])?,
        })
    }

    /// Drops the series of a function that is gone. It may not have had them all.
    pub(super) fn forget(&self, function: &str) {
        let _ = self.scrape_seconds.remove_label_values(&[function]);
        let _ = self.last_scrape.remove_label_values(&[function]);
        for reason in FAILURE_REASONS {
            let _ = self
                .scrape_failures
                .remove_label_values(&[function, reason]);
        }
    }
}

impl Scaler {
    /// The triggers, decisions, scrapes and call durations of the functions that are shown.
    pub fn metrics(
        &self,
        is_shown: impl Fn(&str) -> bool,
    ) -> prometheus::Result<Vec<MetricFamily>> {
        let gauge = |name: &str, help: &str, labels: &[&str]| {
            let options = Opts::new(format!("slimfaas_autoscaler_{name}"), help);
            GaugeVec::new(options, labels)
        };
        let (of_trigger, of_decision) =
            (["function", "metric"], ["function", "direction", "reason"]);
        let value = gauge("trigger_value", "A trigger's last value.", &of_trigger)?;
        let valid = gauge("trigger_valid", "1 if a trigger counts.", &of_trigger)?;
        let desired = gauge(
            "desired_replicas",
            "Replicas that triggers allow.",
            &["function"],
        )?;
        let decision = gauge("last_decision", "1 for the last decision.", &of_decision)?;
        let mut durations = MetricFamily::default();
        for function in self.0.catalog.list() {
            let (name, workload) = (function.name().as_str(), function.workload());
            let timed = function.load().map(|it| histogram(&function, it));
            durations.mut_metric().extend(timed);
            if workload.spec.scale.triggers.is_empty() || !self.0.leads() {
                continue;
            }
            let (bell, size) = (self.bell(function.name()), workload.requested() as u32);
            let ledger = bell.ledger.lock();
            let replicas =
                (ledger.advice(&workload, Instant::now())).map_or(size, |it| it.replicas);
            desired.with_label_values(&[name]).set(replicas.into());
            let mut uses = HashMap::new();
            for (trigger, verdict) in workload
                .spec
                .scale
                .triggers
                .iter()
                .zip(&ledger.reading.verdicts)
            {
                let metric = match uses
                    .entry(&trigger.name)
                    .and_modify(|it| *it += 1)
                    .or_insert(1)
                {
                    1 => trigger.name.clone(),
                    count => format!("{}_{count}", trigger.name),
                };
                let labels = [name, metric.as_str()];
                valid
                    .with_label_values(&labels)
                    .set(verdict.wants.is_ok().into());
                if let Some(number) = verdict.value {
                    value.with_label_values(&labels).set(number);
                }
            }
            let direction = match replicas.cmp(&size) {
                Ordering::Greater => "up",
                Ordering::Less => "down",
                Ordering::Equal => "hold",
            };
            let reason = match ledger.reading.is_blind() && replicas <= size {
                true => "missing_metric",
                false => "metric",
            };
            if ledger.is_sampled {
                decision
                    .with_label_values(&[name, direction, reason])
                    .set(1.0);
            }
        }
        durations.set_name(DURATION.into());
        durations.set_help("Time of a sync call, with its wait, to the end of its answer.".into());
        durations.set_field_type(prometheus::proto::MetricType::HISTOGRAM);

        let own = &self.0.metrics;
        let scrapes: [&dyn Collector; 3] =
            [&own.scrape_seconds, &own.scrape_failures, &own.last_scrape];
        let collectors = scrapes
            .into_iter()
            .chain([&value, &valid, &desired, &decision].map(|it| it as _));
        let mut families: Vec<_> = collectors
            .flat_map(Collector::collect)
            .chain([durations])
            .collect();
        for family in &mut families {
            family.mut_metric().retain(|metric| {
                (metric.get_label().iter())
                    .all(|it| it.name() != "function" || is_shown(it.value()))
            });
        }
        families.retain(|it| !it.get_metric().is_empty());
        Ok(families)
    }
}

fn histogram(function: &Function, load: &Load) -> prometheus::proto::Metric {
    use prometheus::proto::{Bucket, Histogram, LabelPair, Metric};
    let (mut count, mut buckets) = (0, Vec::new());
    for (index, calls) in load.buckets().enumerate() {
        count += calls;
        if let Some(&bound) = DURATION_BOUNDS.get(index) {
            let mut bucket = Bucket::default();
            bucket.set_upper_bound(bound);
            bucket.set_cumulative_count(count);
            buckets.push(bucket);
        }
    }
    let (mut histogram, mut label) = (Histogram::default(), LabelPair::default());
    histogram.set_bucket(buckets);
    histogram.set_sample_count(count);
    histogram.set_sample_sum(load.microseconds() as f64 / 1e6);
    label.set_name("function".into());
    label.set_value(function.name().to_string());
    let mut metric = Metric::from_label(vec![label]);
    metric.set_histogram(histogram);
    metric
}
