//! Whether any open call is old, with no list of calls and no lock.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI64, AtomicU64};

use tokio::time::Instant;

/// A call is old once the clock's second has changed this often since it began.
const OLD_SECONDS: u64 = 4;

/// Counts open calls by the second in which they began.
#[derive(Debug)]
pub(crate) struct Ages {
    origin: Instant,
    /// Each holds a second in its upper half, and that second's open calls in its lower.
    recent: [AtomicU64; OLD_SECONDS as usize],
    /// Calls whose second has lost its place there. It can be below zero for an instant.
    older: AtomicI64,
}

impl Ages {
    pub(crate) fn new() -> Self {
        Self {
            origin: Instant::now(),
            recent: Default::default(),
            older: AtomicI64::new(0),
        }
    }

    pub(crate) fn begin(&self, at: Instant) {
        let (second, cell) = self.place(at);
        let count = |old: u64| match (old >> 32).cmp(&second) {
            std::cmp::Ordering::Less => Some(second << 32 | 1),
            std::cmp::Ordering::Equal => Some(old + 1),
            std::cmp::Ordering::Greater => None,
        };
        let displaced = match cell.try_update(SeqCst, SeqCst, count) {
            Ok(old) if old >> 32 == second => return,
            Ok(old) => i64::from(old as u32),
            Err(_) => 1,
        };
        self.older.fetch_add(displaced, SeqCst);
    }

    pub(crate) fn end(&self, began: Instant) {
        let (second, cell) = self.place(began);
        let uncount = |old: u64| (old >> 32 == second).then(|| old - 1);
        if cell.try_update(SeqCst, SeqCst, uncount).is_err() {
            self.older.fetch_sub(1, SeqCst);
        }
    }

    pub(crate) fn has_old(&self) -> bool {
        let (now, _) = self.place(Instant::now());
        let mut recent = self.recent.iter().map(|it| it.load(SeqCst));
        recent.any(|it| it as u32 > 0 && (it >> 32) + OLD_SECONDS <= now)
            || self.older.load(SeqCst) > 0
    }

    fn place(&self, at: Instant) -> (u64, &AtomicU64) {
        let second = (at - self.origin).as_secs();
        (second, &self.recent[(second % OLD_SECONDS) as usize])
    }
}
