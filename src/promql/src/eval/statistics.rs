//! One number from many.

use crate::plan::Fold;

impl Fold {
    pub(super) fn apply(self, values: impl ExactSizeIterator<Item = f64> + Clone) -> f64 {
        match self {
            Self::Sum => sum(values),
            Self::Average => average(values),
            // These two skip NaN, unless there is nothing else.
            Self::Min => values.fold(f64::NAN, f64::min),
            Self::Max => values.fold(f64::NAN, f64::max),
            Self::Count => values.len() as f64,
            Self::Present => 1.0,
            Self::Deviation => variance(values).sqrt(),
            Self::Variance => variance(values),
        }
    }
}

/// Neumaier's summation, which carries what rounding loses.
pub(super) fn sum(values: impl Iterator<Item = f64>) -> f64 {
    let (mut total, mut lost) = (0.0_f64, 0.0);
    for value in values {
        let next = total + value;
        lost += if total.abs() >= value.abs() {
            (total - next) + value
        } else {
            (value - next) + total
        };
        total = next;
    }
    if total.is_finite() {
        total + lost
    } else {
        total
    }
}

fn average(values: impl ExactSizeIterator<Item = f64> + Clone) -> f64 {
    let count = values.len() as f64;
    let total = sum(values.clone());
    if total.is_finite() {
        return total / count;
    }
    // The sum may have overflowed where the average does not.
    sum(values.map(|value| value / count))
}

/// Welford's method, which gives exactly zero for equal values.
fn variance(values: impl Iterator<Item = f64>) -> f64 {
    let (mut count, mut mean, mut squares) = (0.0, 0.0, 0.0);
    for value in values {
        count += 1.0;
        let distance = value - mean;
        mean += distance / count;
        squares += distance * (value - mean);
    }
    squares / count
}

/// What a quantile is taken to be when its rank is not between 0 and 1.
pub(super) fn out_of_range(rank: f64) -> Option<f64> {
    (!(0.0..=1.0).contains(&rank)).then_some(rank * f64::INFINITY)
}

/// Interpolates between the two nearest of some values, of which NaN counts as the lowest.
pub(super) fn quantile(rank: f64, mut values: Vec<f64>) -> f64 {
    if let Some(value) = out_of_range(rank) {
        return value;
    }
    let Some(last) = values.len().checked_sub(1) else {
        return f64::NAN;
    };
    values.sort_unstable_by(|a, b| b.is_nan().cmp(&a.is_nan()).then(a.total_cmp(b)));
    let place = rank * last as f64;
    let (below, weight) = (place as usize, place.fract());
    values[below] * (1.0 - weight) + values[last.min(below + 1)] * weight
}
