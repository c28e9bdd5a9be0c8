//! What is measured of a function's calls only once a query asks for it.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use tokio::time::Instant;

use crate::ages::Ages;

/// The upper bounds, in seconds, of the buckets that calls are timed in. One more has no bound.
pub const DURATION_BOUNDS: [f64; 16] = [
    0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0,
];

/// Times a function's sync calls on this node, and raises an alarm when calls pile up.
pub struct Load {
    buckets: [AtomicU64; DURATION_BOUNDS.len() + 1],
    microseconds: AtomicU64,
    ages: Ages,
    /// For open sync calls.
    pub calls: Level,
    /// For async calls that wait in the queue.
    pub queue: Level,
    alarm: Box<dyn Fn() + Send + Sync>,
}

/// The count at which the alarm is raised. It is raised once, and then waits to be set anew.
#[derive(Debug)]
pub struct Level {
    next: AtomicU64,
    reached: AtomicU64,
}

impl Level {
    /// One call is no pile.
    const LOWEST: u64 = 2;

    fn new() -> Self {
        Self {
            next: AtomicU64::new(Self::LOWEST),
            reached: AtomicU64::new(0),
        }
    }

    /// Sets it just above `count`. `is_alarmed` says that the count was taken because of an
    /// alarm: the level then only rises, so that a count which swings does not raise one each time.
    pub fn set_above(&self, count: u64, is_alarmed: bool) {
        let peak = match is_alarmed {
            true => self.reached.fetch_max(count, Relaxed).max(count),
            false => {
                self.reached.store(count, Relaxed);
                count
            }
        };
        (self.next).store(Self::LOWEST.max(peak + peak / 16 + 1), Relaxed);
    }

    fn is_reached_by(&self, count: u64) -> bool {
        let is_first =
            count >= self.next.load(Relaxed) && self.next.swap(u64::MAX, Relaxed) <= count;
        if is_first {
            self.reached.fetch_max(count, Relaxed);
        }
        is_first
    }
}

impl Load {
    /// `alarm` is called on a serving thread, so it must be quick.
    pub fn new(alarm: impl Fn() + Send + Sync + 'static) -> Self {
        Self {
            buckets: Default::default(),
            microseconds: AtomicU64::new(0),
            ages: Ages::new(),
            calls: Level::new(),
            queue: Level::new(),
            alarm: Box::new(alarm),
        }
    }

    /// Times a sync call until the guard is dropped. With it, `open` are open.
    pub fn begin_call(self: &Arc<Self>, open: usize) -> Stopwatch {
        if self.calls.is_reached_by(open as u64) {
            (self.alarm)();
        }
        self.begin(true)
    }

    /// Notes only the age of a call that the gateway makes itself.
    pub fn begin_errand(self: &Arc<Self>) -> Stopwatch {
        self.begin(false)
    }

    fn begin(self: &Arc<Self>, is_timed: bool) -> Stopwatch {
        let began = Instant::now();
        self.ages.begin(began);
        Stopwatch {
            load: self.clone(),
            began,
            is_timed,
        }
    }

    /// Whether a call has been open for longer than 3 to 4 seconds.
    pub fn has_old_call(&self) -> bool {
        self.ages.has_old()
    }

    /// Says how many async calls are waiting now.
    pub fn note_queue(&self, waiting: u64) {
        if self.queue.is_reached_by(waiting) {
            (self.alarm)();
        }
    }

    /// How many calls have ended in each bucket, without those of the buckets below it.
    pub fn buckets(&self) -> impl Iterator<Item = u64> {
        self.buckets.iter().map(|it| it.load(Relaxed))
    }

    /// How long they took in all.
    pub fn microseconds(&self) -> u64 {
        self.microseconds.load(Relaxed)
    }
}

impl fmt::Debug for Load {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Load").finish_non_exhaustive()
    }
}

/// Records a call's duration when it is dropped.
#[derive(Debug)]
pub struct Stopwatch {
    load: Arc<Load>,
    began: Instant,
    is_timed: bool,
}

impl Drop for Stopwatch {
    fn drop(&mut self) {
        self.load.ages.end(self.began);
        if !self.is_timed {
            return;
        }
        let took = self.began.elapsed();
        let bucket = DURATION_BOUNDS.partition_point(|&bound| bound < took.as_secs_f64());
        self.load.buckets[bucket].fetch_add(1, Relaxed);
        (self.load.microseconds).fetch_add(took.as_micros() as u64, Relaxed);
    }
}
