//! Stands in for the histograms in which raft-log always records its sync times.
//!
//! The real crate fills 26 MiB of lookup tables when the first histogram is made, which is twice
//! all the rest of an idle node. Nothing in slimgate reads these statistics, so none are kept.

/// A histogram that stays empty.
#[derive(Debug, Default)]
pub struct Histogram;

impl Histogram {
    /// Discards a sample.
    pub fn record(&mut self, _sample: u64) {}

    /// The percentiles of no samples.
    pub fn percentile_stats(&self) -> PercentileStats {
        PercentileStats::default()
    }
}

/// The fields that raft-log and openraft name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PercentileStats {
    pub samples: u64,
    pub p0_1: u64,
    pub p1: u64,
    pub p5: u64,
    pub p10: u64,
    pub p50: u64,
    pub p90: u64,
    pub p99: u64,
    pub p99_9: u64,
}

impl std::fmt::Display for PercentileStats {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("not recorded")
    }
}
