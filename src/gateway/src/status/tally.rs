//! Counts of calls, in a form that adds up over threads, nodes and time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use slimgate_model::FunctionName;

/// With four buckets to a doubling, the middle of each is within 10% of its ends.
const BUCKETS_PER_DOUBLING: f64 = 4.0;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Kind {
    Sync,
    Async,
    Event,
}

pub(super) type Tallies = BTreeMap<FunctionName, Tally>;

pub(super) fn add(sums: &mut Tallies, tallies: &Tallies) {
    for (name, tally) in tallies {
        sums.entry(name.clone()).or_default().add(tally);
    }
}

/// The calls to one function.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Tally {
    pub(super) arrivals: BTreeMap<Arc<str>, BTreeMap<Kind, u64>>,
    pub(super) errors: u64,
    pub(super) open: usize,
    pub(super) waiting: usize,
    /// By the logarithm of their microseconds.
    answers: BTreeMap<u8, u64>,
    longest_micros: u64,
}

impl Tally {
    pub(super) fn arrive(&mut self, source: &Arc<str>, kind: Kind, count: u64) {
        let kinds = self.arrivals.entry(source.clone()).or_default();
        *kinds.entry(kind).or_default() += count;
    }

    pub(super) fn answer(&mut self, status: u16, took: Duration) {
        let micros = (took.as_micros() as u64).max(1);
        let bucket = (micros as f64).log2() * BUCKETS_PER_DOUBLING;
        *self.answers.entry(bucket as u8).or_default() += 1;
        self.longest_micros = self.longest_micros.max(micros);
        self.errors += u64::from(status >= 500);
    }

    pub(super) fn count(&self) -> u64 {
        self.answers.values().sum()
    }

    /// The time within which `percent` of the answers began.
    pub(super) fn milliseconds(&self, percent: u64) -> Option<f64> {
        let (count, mut passed) = (self.count(), 0);
        let (&bucket, _) = self.answers.iter().find(|&(_, answers)| {
            passed += answers;
            passed * 100 >= count * percent
        })?;
        let micros = match percent == 100 {
            true => self.longest_micros,
            false => ((f64::from(bucket) + 0.5) / BUCKETS_PER_DOUBLING).exp2() as u64,
        };
        Some(micros.min(self.longest_micros) as f64 / 1000.0)
    }

    fn add(&mut self, other: &Self) {
        for (source, kinds) in &other.arrivals {
            for (&kind, &count) in kinds {
                self.arrive(source, kind, count);
            }
        }
        for (&bucket, count) in &other.answers {
            *self.answers.entry(bucket).or_default() += count;
        }
        self.longest_micros = self.longest_micros.max(other.longest_micros);
        self.errors += other.errors;
        self.open += other.open;
        self.waiting += other.waiting;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_of_a_sum_are_within_a_tenth() {
        let (mut odd, mut even) = (Tally::default(), Tally::default());
        assert_eq!(odd.milliseconds(50), None);
        for step in 1..=500 {
            odd.answer(200, Duration::from_millis(step * 2 - 1));
            even.answer(503, Duration::from_millis(step * 2));
        }
        odd.add(&even);
        assert_eq!((odd.count(), odd.errors), (1000, 500));
        assert_eq!(odd.milliseconds(100), Some(1000.0));
        for percent in 1..100 {
            let ratio = odd.milliseconds(percent).unwrap() / (percent * 10) as f64;
            assert!((0.9..=1.1).contains(&ratio), "{percent}: {ratio}");
        }
    }
}
