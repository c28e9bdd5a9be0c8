//! The recent samples of one series.

use std::collections::VecDeque;
use std::time::Duration;

use crate::Labels;

/// Milliseconds: since the Unix epoch for a time, or the length of a span.
pub type Millis = i64;

pub(crate) fn millis(duration: Duration) -> Millis {
    let rounded = (duration.as_nanos() + 500_000) / 1_000_000;
    rounded.try_into().unwrap_or(Millis::MAX)
}

pub(crate) fn seconds(millis: Millis) -> f64 {
    millis as f64 / 1000.0
}

/// A value and its time.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Point {
    /// When the value was read.
    pub at: Millis,
    /// The value.
    pub value: f64,
}

/// Marks where a series ends: a NaN that neither parsing nor arithmetic yields.
const END: u64 = 0x7ff8_0000_0000_0e0d;

impl Point {
    pub(crate) fn new(at: Millis, value: Option<f64>) -> Self {
        let value = value.unwrap_or(f64::from_bits(END));
        Self { at, value }
    }

    fn is_end(&self) -> bool {
        self.value.to_bits() == END
    }
}

#[derive(Debug)]
pub(crate) struct Series {
    pub(crate) labels: Labels,
    /// In rising order of time.
    points: VecDeque<Point>,
    /// The time of the newest point that was given up for its age or for room, unless the series
    /// ended there.
    forgotten: Option<Millis>,
}

impl Series {
    pub(crate) fn new(labels: Labels) -> Self {
        Self {
            labels,
            points: VecDeque::new(),
            forgotten: None,
        }
    }

    /// Adds a point, in place of any that are not older: a clock that was set back must not
    /// block a series until it has caught up.
    pub(crate) fn push(&mut self, point: Point, limit: usize) {
        while self.points.back().is_some_and(|last| last.at >= point.at) {
            self.points.pop_back();
        }
        let held = self.points.len();
        if held >= limit {
            self.forget_oldest();
        } else if held == self.points.capacity() {
            self.points.reserve_exact(held.max(4).min(limit - held));
        }
        self.points.push_back(point);
    }

    pub(crate) fn forget_before(&mut self, time: Millis) {
        while self.points.front().is_some_and(|first| first.at < time) {
            self.forget_oldest();
        }
    }

    fn forget_oldest(&mut self) {
        let oldest = self.points.pop_front();
        self.forgotten = oldest.filter(|point| !point.is_end()).map(|point| point.at);
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.points.back().is_none_or(Point::is_end)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.points.is_empty()
    }

    /// Whether the series had samples after `time` that are no longer kept.
    pub(crate) fn is_cut_after(&self, time: Millis) -> bool {
        self.forgotten.is_some_and(|at| at > time)
    }

    pub(crate) fn samples(&self) -> impl DoubleEndedIterator<Item = &Point> {
        self.points.iter().filter(|point| !point.is_end())
    }

    fn count_until(&self, time: Millis) -> usize {
        self.points.partition_point(|point| point.at <= time)
    }

    /// The newest sample in `(after, until]`, unless the series had ended by `until`.
    pub(crate) fn latest(&self, after: Millis, until: Millis) -> Option<Point> {
        let point = self.points[self.count_until(until).checked_sub(1)?];
        (point.at > after && !point.is_end()).then_some(point)
    }

    /// The samples in `(after, until]`.
    pub(crate) fn between(&self, after: Millis, until: Millis) -> impl Iterator<Item = &Point> {
        let indexes = self.count_until(after)..self.count_until(until);
        self.points.range(indexes).filter(|point| !point.is_end())
    }
}
