//! Queries, parsed once and evaluated many times.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use crate::eval::Evaluator;
use crate::plan::{Node, Plan, Vector};
use crate::selector::Selector;
use crate::{EvalError, Labels, Millis, Note, Point, QueryError, Store, parse, reduce};

/// What an evaluation sees, and what it may spend.
#[derive(Debug, Clone, Copy)]
pub struct Scope<'a> {
    /// Whose series it sees. `None` is everyone's.
    pub owner: Option<&'a str>,
    /// The time that the query is about.
    pub at: Millis,
    /// A sample of this age or more is no longer a series's present value.
    pub lookback: Duration,
    /// How many samples it may read and compute, all steps together.
    pub max_samples: usize,
    /// How long it may run.
    pub timeout: Duration,
}

impl<'a> Scope<'a> {
    /// A scope that allows five million samples and one second.
    pub fn new(owner: Option<&'a str>, at: Millis, lookback: Duration) -> Self {
        Self {
            owner,
            at,
            lookback,
            max_samples: 5_000_000,
            timeout: Duration::from_secs(1),
        }
    }
}

/// A query whose result is reduced to one number. It is cheap to clone.
#[derive(Debug, Clone)]
pub struct Query(Arc<Reduced>);

#[derive(Debug)]
struct Reduced {
    text: String,
    root: Vector,
    selectors: Vec<Selector>,
    is_slimfaas_query: bool,
    reach: Duration,
}

impl Query {
    /// Parses a query and compiles its regular expressions.
    ///
    /// # Errors
    ///
    /// If it is not PromQL, is too large, needs what is not supported, or cannot give a number.
    pub fn parse(text: &str) -> Result<Self, QueryError> {
        let Plan {
            root,
            selectors,
            reach,
        } = parse::plan(text)?;
        let root = reduce::to_one_series(match root {
            Node::Vector(vector) => vector,
            Node::Scalar(scalar) => Vector::Of(scalar),
            Node::Range(_) => {
                return Err(QueryError::invalid(
                    "the query gives a range, not a number: pass it to a function such as `rate`",
                ));
            }
            Node::Text(_) => {
                return Err(QueryError::invalid(
                    "the query gives a string, not a number: remove the quotes around it",
                ));
            }
        });
        Ok(Self(Arc::new(Reduced {
            text: text.to_owned(),
            is_slimfaas_query: reduce::is_slimfaas_query(&root, &selectors),
            reach: Duration::from_millis(reach.unsigned_abs()),
            root,
            selectors,
        })))
    }

    /// The query as it was written.
    pub fn text(&self) -> &str {
        &self.0.text
    }

    /// The metric names that it spells out, possibly with repeats. [`Wanted`](crate::Wanted) also
    /// covers selectors that match names by pattern.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let names = self.selectors().iter().filter_map(Selector::names);
        names.flatten().map(String::as_str)
    }

    /// The length of its longest range. With fewer samples than that, a rate comes out too low.
    pub fn reach(&self) -> Duration {
        self.0.reach
    }

    /// The query's value, which is finite.
    ///
    /// # Errors
    ///
    /// If there is no such value, or finding it passes the scope's bounds.
    pub fn value(&self, store: &Store, scope: &Scope<'_>) -> Result<f64, EvalError> {
        let mut evaluator = Evaluator::new(store, scope, self.selectors(), scope.at..=scope.at);
        evaluator.reduces_unmatched = self.0.is_slimfaas_query;
        match evaluator.first_value(&self.0.root)? {
            Some(value) if value.is_finite() => Ok(value),
            Some(value) => Err(EvalError::NotFinite(value)),
            None if evaluator.notes.contains(&Note::NoBucketLabel) => Err(EvalError::NoBuckets),
            None => Err(EvalError::NoData),
        }
    }

    pub(crate) fn selectors(&self) -> &[Selector] {
        &self.0.selectors
    }
}

impl PartialEq for Query {
    fn eq(&self, other: &Self) -> bool {
        self.text() == other.text()
    }
}

impl Eq for Query {}

/// A query whose result is left as Prometheus gives it.
#[derive(Debug)]
pub struct Expression(Plan);

/// The result of an [`Expression`].
#[derive(Debug, Clone, PartialEq)]
pub enum Value {
    /// A number.
    Scalar(f64),
    /// A number for each series.
    Vector(Vec<(Labels, f64)>),
    /// Samples of each series.
    Range(Vec<(Labels, Vec<Point>)>),
    /// A string.
    Text(String),
}

/// How the evaluation of an [`Expression`] went.
#[derive(Debug)]
pub struct Answer {
    /// Its result.
    pub value: Result<Value, EvalError>,
    /// What was doubtful.
    pub notes: Vec<Note>,
    /// How many stored samples it read.
    pub samples_read: usize,
}

impl Expression {
    /// Parses an expression of any type.
    ///
    /// # Errors
    ///
    /// If it is not PromQL, is too large, or needs what is not supported.
    pub fn parse(text: &str) -> Result<Self, QueryError> {
        parse::plan(text).map(Self)
    }

    /// Evaluates it at the scope's time. `span` is what `@ start()` and `@ end()` refer to.
    pub fn evaluate(
        &self,
        store: &Store,
        scope: &Scope<'_>,
        span: RangeInclusive<Millis>,
    ) -> Answer {
        let mut evaluator = Evaluator::new(store, scope, &self.0.selectors, span);
        Answer {
            value: evaluator.value(&self.0.root),
            notes: evaluator.notes,
            samples_read: evaluator.samples_read,
        }
    }
}
