//! Series that are read from elsewhere at each scrape.
//!
//! A registry would hash, share and sort each of them, only to be thrown away.

use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};

/// The series of one name, in the order in which they are added.
pub(in crate::routes) struct Family(MetricFamily);

impl Family {
    pub(in crate::routes) fn gauge(name: &str, help: &str) -> Self {
        Self::new(MetricType::GAUGE, name, help)
    }

    pub(in crate::routes) fn counter(name: &str, help: &str) -> Self {
        Self::new(MetricType::COUNTER, name, help)
    }

    fn new(kind: MetricType, name: &str, help: &str) -> Self {
        let mut family = MetricFamily::default();
        family.set_field_type(kind);
        family.set_name(name.into());
        family.set_help(help.into());
        Self(family)
    }

    /// `labels` are sorted by name, and differ from those of every other series.
    pub(in crate::routes) fn add(&mut self, labels: &[(&str, &str)], value: f64) {
        let pair = |&(name, value): &(&str, &str)| {
            let mut pair = LabelPair::default();
            pair.set_name(name.into());
            pair.set_value(value.into());
            pair
        };
        let mut series = Metric::from_label(labels.iter().map(pair).collect());
        if self.0.get_field_type() == MetricType::COUNTER {
            let mut counter = Counter::default();
            counter.set_value(value);
            series.set_counter(counter);
        } else {
            let mut gauge = Gauge::default();
            gauge.set_value(value);
            series.set_gauge(gauge);
        }
        self.0.mut_metric().push(series);
    }

    /// `None` if it has no series, since the text format cannot show that.
    pub(super) fn finish(self) -> Option<MetricFamily> {
        Some(self.0).filter(|it| !it.get_metric().is_empty())
    }
}
