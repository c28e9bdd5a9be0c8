//! A counter for each HTTP status.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use http::StatusCode;

/// Counts with no lock and no look-up. A class of statuses takes memory once it is first seen.
#[derive(Debug, Default)]
pub struct StatusCounts([OnceLock<Box<[AtomicU64; 100]>>; 10]);

impl StatusCounts {
    /// Adds one to `status`.
    pub fn add(&self, status: StatusCode) {
        let code = usize::from(status.as_u16());
        let class = self.0[code / 100].get_or_init(|| Box::new([const { AtomicU64::new(0) }; 100]));
        class[code % 100].fetch_add(1, Relaxed);
    }

    /// Each status that was seen, with its count.
    pub fn iter(&self) -> impl Iterator<Item = (usize, u64)> {
        let classes = self.0.iter().enumerate();
        classes
            .filter_map(|(class, counts)| Some((class * 100..).zip(counts.get()?.iter())))
            .flatten()
            .map(|(code, count)| (code, count.load(Relaxed)))
            .filter(|&(_, count)| count > 0)
    }
}
