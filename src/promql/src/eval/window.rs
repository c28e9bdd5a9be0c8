//! The functions of one series's samples in a range.

use super::statistics::{quantile, sum};
use crate::plan::Over;
use crate::series::seconds;
use crate::{Millis, Point};

/// A gap at a range's edge of up to this many average steps is an ordinary wait for a sample. A
/// longer one means that the series starts or ends there.
const ORDINARY_GAP: f64 = 1.1;

/// The samples in `(after, until]`.
pub(super) struct Window<'a> {
    pub(super) points: &'a [Point],
    pub(super) after: Millis,
    pub(super) until: Millis,
    /// The series had earlier samples in the range, which the store no longer has.
    pub(super) is_cut: bool,
}

impl Window<'_> {
    /// `parameter` is a quantile's rank, or the seconds from the range's end to a prediction.
    pub(super) fn apply(&self, over: &Over, parameter: f64) -> Option<f64> {
        let values = self.points.iter().map(|point| point.value);
        Some(match over {
            Over::Rate => self.extrapolated(true)? / seconds(self.until - self.after),
            Over::Increase => self.extrapolated(true)?,
            Over::Delta => self.extrapolated(false)?,
            Over::InstantRate => {
                let [before, last] = self.points.last_chunk()?;
                let was_reset = last.value < before.value;
                let base = if was_reset { 0.0 } else { before.value };
                (last.value - base) / seconds(last.at - before.at)
            }
            Over::InstantDelta => {
                let [before, last] = self.points.last_chunk()?;
                last.value - before.value
            }
            Over::Derivative => self.trend()?.0,
            Over::Predict(_) => {
                let (slope, at_end) = self.trend()?;
                at_end + slope * parameter
            }
            Over::Quantile(_) => quantile(parameter, values.collect()),
            Over::Changes => {
                let differ = |(a, b): &(f64, f64)| a != b && !(a.is_nan() && b.is_nan());
                self.steps().filter(differ).count() as f64
            }
            Over::Resets => self.before_resets().count() as f64,
            Over::First => self.points.first()?.value,
            Over::Last => self.points.last()?.value,
            Over::Fold(fold) => fold.apply(values),
        })
    }

    fn steps(&self) -> impl Iterator<Item = (f64, f64)> {
        (self.points.windows(2)).map(|pair| (pair[0].value, pair[1].value))
    }

    /// What a counter had reached each time that it fell.
    fn before_resets(&self) -> impl Iterator<Item = f64> {
        (self.steps()).filter_map(|(before, next)| (next < before).then_some(before))
    }

    /// The change from the first sample to the last, stretched to the part of the range in which
    /// the series is thought to exist.
    fn extrapolated(&self, is_counter: bool) -> Option<f64> {
        let [first, .., last] = self.points else {
            return None;
        };
        let mut change = last.value - first.value;
        if is_counter {
            change = self.before_resets().fold(change, |sum, lost| sum + lost);
        }
        let sampled = seconds(last.at - first.at);
        let step = sampled / (self.points.len() - 1) as f64;
        let margin = |gap: f64| {
            if gap < step * ORDINARY_GAP {
                gap
            } else {
                step / 2.0
            }
        };
        let mut lead = seconds(first.at - self.after);
        if !self.is_cut {
            lead = margin(lead);
        }
        if is_counter && change > 0.0 && first.value >= 0.0 {
            // A counter was never below zero.
            lead = lead.min(sampled * (first.value / change));
        }
        let trail = margin(seconds(self.until - last.at));
        Some(change * ((lead + sampled + trail) / sampled))
    }

    /// The least-squares line: its slope for each second, and its value at the range's end.
    fn trend(&self) -> Option<(f64, f64)> {
        let [first, _, ..] = self.points else {
            return None;
        };
        if first.value.is_finite() && self.steps().all(|(a, b)| a == b) {
            return Some((0.0, first.value));
        }
        let count = self.points.len() as f64;
        let pairs = || (self.points.iter()).map(|p| (seconds(p.at - self.until), p.value));
        let mean_x = sum(pairs().map(|(x, _)| x)) / count;
        let mean_y = sum(pairs().map(|(_, y)| y)) / count;
        let covariance = sum(pairs().map(|(x, y)| (x - mean_x) * (y - mean_y)));
        let slope = covariance / sum(pairs().map(|(x, _)| (x - mean_x).powi(2)));
        Some((slope, mean_y - slope * mean_x))
    }
}
