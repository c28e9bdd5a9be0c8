//! The functions of classic histograms: series that differ only in their `le` label.

use super::statistics::out_of_range;
use super::{Evaluator, Groups, Result, Sample};
use crate::labels::BOUND;
use crate::plan::{Scalar, Vector};
use crate::{Millis, Note};

/// Counts whose relative difference is below this differ only by rounding.
const ROUNDING: f64 = 1e-12;

#[derive(Clone, Copy)]
struct Bucket {
    bound: f64,
    /// Observations up to the bound.
    count: f64,
}

impl Evaluator<'_> {
    pub(super) fn histogram_quantile(
        &mut self,
        rank: &Scalar,
        of: &Vector,
        at: Millis,
    ) -> Result<Vec<Sample>> {
        let rank = self.rank(rank, at)?;
        let mut repaired = false;
        let samples = self.each_histogram(of, at, |buckets| {
            out_of_range(rank).or_else(|| {
                repaired |= make_cumulative(buckets);
                quantile(rank, buckets)
            })
        })?;
        if repaired {
            self.note(Note::BucketsNotCumulative);
        }
        Ok(samples)
    }

    pub(super) fn histogram_fraction(
        &mut self,
        from: &Scalar,
        to: &Scalar,
        of: &Vector,
        at: Millis,
    ) -> Result<Vec<Sample>> {
        let (from, to) = (self.scalar(from, at)?, self.scalar(to, at)?);
        self.each_histogram(of, at, |buckets| {
            let total = total(buckets)?;
            Some(if from.partial_cmp(&to)?.is_lt() {
                (count_below(to, buckets) - count_below(from, buckets)) / total
            } else {
                0.0
            })
        })
    }

    /// `function` gets buckets in rising order, one for each bound. Its `None` is NaN.
    fn each_histogram(
        &mut self,
        of: &Vector,
        at: Millis,
        mut function: impl FnMut(&mut [Bucket]) -> Option<f64>,
    ) -> Result<Vec<Sample>> {
        let mut histograms = Groups::new();
        for Sample { id, value: count } in self.vector(of, at)? {
            self.budget.work(id.labels.len())?;
            match id.labels.get(BOUND).parse() {
                Ok(bound) => histograms.add(id.labels.without(BOUND), Bucket { bound, count }),
                Err(_) => self.note(Note::NoBucketLabel),
            }
        }
        let results = histograms.groups.into_iter().map(|(labels, mut buckets)| {
            buckets.sort_by(|a, b| a.bound.total_cmp(&b.bound));
            buckets.dedup_by(|later, earlier| {
                let same = later.bound == earlier.bound;
                if same {
                    earlier.count += later.count;
                }
                same
            });
            Sample::new(labels, true, function(&mut buckets).unwrap_or(f64::NAN))
        });
        Ok(results.collect())
    }
}

/// The number of observations, if it is known and there are any.
fn total(buckets: &[Bucket]) -> Option<f64> {
    let last = buckets.last()?;
    (last.bound == f64::INFINITY && last.count != 0.0).then_some(last.count)
}

/// Raises each count to the one before, and says whether one was lower by more than rounding.
fn make_cumulative(buckets: &mut [Bucket]) -> bool {
    let mut repaired = false;
    for index in 1..buckets.len() {
        let (before, count) = (buckets[index - 1].count, buckets[index].count);
        let is_rounding = (count - before).abs() < ROUNDING * (count.abs() + before.abs());
        if is_rounding || count < before {
            buckets[index].count = before;
            repaired |= !is_rounding;
        }
    }
    repaired
}

/// Observations are taken to be spread evenly in a bucket. The first bucket starts at zero, if its
/// bound is above that.
fn quantile(rank: f64, buckets: &[Bucket]) -> Option<f64> {
    let wanted = rank * total(buckets)?;
    let finite = &buckets[..buckets.len() - 1];
    let Some(index) = finite.iter().position(|bucket| bucket.count >= wanted) else {
        return finite.last().map(|highest| highest.bound);
    };
    let bucket = finite[index];
    let (start, below) = match finite[..index].last() {
        Some(before) => (before.bound, before.count),
        None if bucket.bound <= 0.0 => return Some(bucket.bound),
        None => (0.0, 0.0),
    };
    Some(start + (bucket.bound - start) * ((wanted - below) / (bucket.count - below)))
}

/// The inverse of [`quantile`]. A bucket of infinite width has its observations at the far end.
fn count_below(value: f64, buckets: &[Bucket]) -> f64 {
    let starts_at_zero = buckets.first().is_some_and(|first| first.bound > 0.0);
    let mut start = if starts_at_zero { 0.0 } else { -f64::INFINITY };
    let mut below = 0.0;
    for bucket in buckets {
        if value <= start {
            break;
        }
        if value < bucket.bound && start.is_finite() {
            return below + (bucket.count - below) * (value - start) / (bucket.bound - start);
        }
        (start, below) = (bucket.bound, bucket.count);
    }
    below
}
