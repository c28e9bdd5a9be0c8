//! Why a query is refused, has no value, or deserves a remark.

use std::time::Duration;

use thiserror::Error;

/// Why a text cannot be used as a query.
#[derive(Debug, Clone, PartialEq, Eq, Error)]
pub enum QueryError {
    /// It is not PromQL.
    #[error("{0}")]
    Invalid(String),
    /// It passes one of the limits on a query's size.
    #[error("the query has more than {limit} {what}")]
    TooLarge {
        /// What was counted.
        what: &'static str,
        /// How many are allowed.
        limit: usize,
    },
    /// It uses the named function or modifier, which Prometheus keeps behind a feature flag.
    #[error("`{0}` is experimental in Prometheus, and is not supported")]
    Experimental(String),
    /// It uses the named function, which reads nothing but native histograms.
    #[error("`{0}` needs native histograms, which are not supported")]
    NativeHistograms(String),
}

impl QueryError {
    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::Invalid(message.into())
    }

    pub(crate) fn check(count: usize, limit: usize, what: &'static str) -> Result<(), Self> {
        if count > limit {
            return Err(Self::TooLarge { what, limit });
        }
        Ok(())
    }
}

/// Why a query has no value at some time.
#[derive(Debug, Clone, PartialEq, Error)]
pub enum EvalError {
    /// The result has no series.
    #[error("no data: the query's result is empty")]
    NoData,
    /// The result has no series, since a histogram function was given no buckets.
    #[error("no data: {}", Note::NoBucketLabel)]
    NoBuckets,
    /// The result is NaN or infinite.
    #[error("the result is {0}: probably no data, or a division by zero")]
    NotFinite(f64),
    /// Prometheus refuses this too, given the same series.
    #[error("{0}")]
    Invalid(String),
    /// The evaluation passed [`Scope::max_samples`](crate::Scope::max_samples).
    #[error("the query handles more than {0} samples")]
    TooManySamples(usize),
    /// The evaluation passed [`Scope::timeout`](crate::Scope::timeout).
    #[error("the query takes longer than {0:?}")]
    TimedOut(Duration),
}

impl EvalError {
    /// Whether the evaluation ran to its end, and only found no usable number.
    pub fn is_missing(&self) -> bool {
        matches!(self, Self::NoData | Self::NoBuckets | Self::NotFinite(_))
    }
}

/// Something doubtful that did not stop an evaluation.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Error)]
pub enum Note {
    /// A quantile was asked for that does not exist.
    #[error("a quantile must be between 0 and 1")]
    QuantileOutOfRange,
    /// A histogram function left out a series.
    #[error("a bucket needs a number in its `le` label, so aggregate with `by (le)`")]
    NoBucketLabel,
    /// A bucket was raised to the count of the one below it.
    #[error("a histogram's buckets are not cumulative")]
    BucketsNotCumulative,
    /// `rate` or `increase` was given what seems to be a gauge.
    #[error("the metric's name is not that of a counter")]
    NotACounter,
}

impl Note {
    /// Whether Prometheus ranks this as a warning, rather than as information.
    pub fn is_warning(self) -> bool {
        matches!(self, Self::QuantileOutOfRange | Self::NoBucketLabel)
    }
}
