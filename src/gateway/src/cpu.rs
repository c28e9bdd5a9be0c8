//! Decides when the process uses too much of the CPU that it is allowed.

#[cfg(target_os = "linux")]
mod cgroup;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

use crate::settings::CpuLimit;

/// Keeps `overloaded` current, for as long as it is polled.
pub(crate) async fn watch(limit: CpuLimit, overloaded: Arc<AtomicBool>) {
    let mut before = Sample::now();
    loop {
        tokio::time::sleep(limit.sample_interval).await;
        let now = Sample::now();
        // Read each time, since a container can be resized while it runs.
        let cores = allowed_cores();
        let percent = now.percent_since(before, cores);
        before = now;

        let was = overloaded.load(Ordering::Relaxed);
        let is = is_overloaded(&limit, was, percent);
        overloaded.store(is, Ordering::Relaxed);
        let percent = percent.round();
        match (was, is) {
            (false, true) => tracing::warn!(percent, cores, "CPU use is high: refusing calls"),
            (true, false) => tracing::info!(percent, cores, "CPU use is low again: taking calls"),
            _ => {}
        }
    }
}

/// Between the two thresholds nothing changes, so that the answer does not flap.
fn is_overloaded(limit: &CpuLimit, was: bool, percent: f64) -> bool {
    if was {
        percent > limit.low
    } else {
        percent >= limit.high
    }
}

#[derive(Clone, Copy)]
struct Sample {
    at: Instant,
    /// CPU time of all the process's threads so far.
    used: Duration,
}

impl Sample {
    fn now() -> Self {
        let used = clock_gettime(ClockId::ProcessCPUTime);
        Self {
            at: Instant::now(),
            used: used.try_into().unwrap_or_default(),
        }
    }

    fn percent_since(self, before: Self, cores: f64) -> f64 {
        let used = self.used.saturating_sub(before.used);
        100.0 * used.div_duration_f64(self.at - before.at) / cores
    }
}

/// `available_parallelism` would round a quota to whole cores, and 400m is not one core.
#[cfg(target_os = "linux")]
fn allowed_cores() -> f64 {
    let cores = rustix::thread::sched_getaffinity(None).map_or(1, |set| set.count());
    let quota = cgroup::quota(|path| std::fs::read_to_string(path).ok());
    quota.unwrap_or(f64::INFINITY).min(cores.into())
}

#[cfg(not(target_os = "linux"))]
fn allowed_cores() -> f64 {
    std::thread::available_parallelism().map_or(1.0, |cores| cores.get() as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refusing_starts_at_the_high_mark_and_ends_at_the_low_one() {
        for (was, percent, is) in [
            (false, 0.0, false),
            (false, 79.9, false),
            (false, 80.0, true),
            (true, 130.0, true),
            (true, 60.1, true),
            (true, 60.0, false),
        ] {
            assert_eq!(
                is_overloaded(&CpuLimit::default(), was, percent),
                is,
                "{was} {percent}"
            );
        }
    }

    #[test]
    fn use_is_a_share_of_what_is_allowed() {
        let before = Sample {
            at: Instant::now(),
            used: Duration::from_secs(7),
        };
        for (used_ms, cores, percent) in [(800, 0.4, 100.0), (800, 4.0, 10.0), (1500, 1.5, 50.0)] {
            let now = Sample {
                at: before.at + Duration::from_secs(2),
                used: before.used + Duration::from_millis(used_ms),
            };
            assert!((now.percent_since(before, cores) - percent).abs() < 1e-9);
        }
    }
}
