//! Evaluates a plan at one time. A subquery does the same at each of its steps.

mod aggregate;
mod budget;
mod functions;
mod histogram;
mod operators;
mod ranges;
mod select;
mod statistics;
mod window;

use std::hash::Hash;
use std::ops::RangeInclusive;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};

use self::budget::Budget;
use crate::labels::NAME;
use crate::plan::{Fold, Node, Scalar, Vector};
use crate::selector::Selector;
use crate::series::{Series, millis, seconds};
use crate::{EvalError, Labels, Millis, Note, Scope, Store, Value};

type Result<T> = std::result::Result<T, EvalError>;

/// Times are brought within this, so that no sum of offsets and ranges overflows.
const FARTHEST: Millis = 1 << 60;

fn bounded(time: Millis) -> Millis {
    time.clamp(-FARTHEST, FARTHEST)
}

/// Which series a sample is of.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
struct Identity {
    labels: Labels,
    /// The value is no longer that of the metric, so the result will not bear its name. The name
    /// stays until then: it keeps series apart, and removing it would copy their labels.
    derived: bool,
}

impl Identity {
    fn into_labels(self) -> Labels {
        if self.derived {
            return self.labels.without(NAME);
        }
        self.labels
    }
}

#[derive(Debug, Clone)]
struct Sample {
    id: Identity,
    value: f64,
}

impl Sample {
    fn new(labels: Labels, derived: bool, value: f64) -> Self {
        let id = Identity { labels, derived };
        Self { id, value }
    }

    fn bare(value: f64) -> Self {
        Self::new(Labels::default(), false, value)
    }
}

pub(crate) struct Evaluator<'a> {
    store: &'a Store,
    owner: Option<&'a str>,
    at: Millis,
    span: RangeInclusive<Millis>,
    lookback: Millis,
    selectors: &'a [Selector],
    /// The series of each selector, found once for all steps.
    selected: Vec<Option<Rc<[&'a Series]>>>,
    budget: Budget,
    /// Arithmetic between two vectors with no labels in common works on their totals.
    pub(crate) reduces_unmatched: bool,
    pub(crate) notes: Vec<Note>,
    pub(crate) samples_read: usize,
}

impl<'a> Evaluator<'a> {
    pub(crate) fn new(
        store: &'a Store,
        scope: &Scope<'a>,
        selectors: &'a [Selector],
        span: RangeInclusive<Millis>,
    ) -> Self {
        Self {
            store,
            owner: scope.owner,
            at: bounded(scope.at),
            span,
            lookback: bounded(millis(scope.lookback)),
            selectors,
            selected: vec![None; selectors.len()],
            budget: Budget::new(scope),
            reduces_unmatched: false,
            notes: Vec::new(),
            samples_read: 0,
        }
    }

    pub(crate) fn first_value(&mut self, root: &Vector) -> Result<Option<f64>> {
        Ok(self.vector(root, self.at)?.first().map(|first| first.value))
    }

    pub(crate) fn value(&mut self, root: &Node) -> Result<Value> {
        Ok(match root {
            Node::Text(text) => Value::Text(text.clone()),
            Node::Scalar(scalar) => Value::Scalar(self.scalar(scalar, self.at)?),
            Node::Vector(vector) => {
                let samples = self.vector(vector, self.at)?.into_iter();
                let samples: Vec<_> = samples.map(|s| (s.id.into_labels(), s.value)).collect();
                distinct(samples.iter().map(|(labels, _)| labels))?;
                Value::Vector(samples)
            }
            Node::Range(range) => {
                let mut series = Vec::new();
                self.windows(range, self.at, |id, window| {
                    series.push((id.into_labels(), window.points.to_vec()));
                })?;
                Value::Range(series)
            }
        })
    }

    fn scalar(&mut self, node: &Scalar, at: Millis) -> Result<f64> {
        self.budget.spend(1)?;
        Ok(match node {
            Scalar::Number(number) => *number,
            Scalar::Time => seconds(at),
            Scalar::Of(vector) => match self.vector(vector, at)?.as_slice() {
                [only] => only.value,
                _ => f64::NAN,
            },
            Scalar::Binary(operator, left, right) => {
                operator.apply(self.scalar(left, at)?, self.scalar(right, at)?)
            }
            Scalar::Extreme(fold, arguments) => self.extreme(*fold, arguments, at)?,
        })
    }

    fn extreme(&mut self, fold: Fold, arguments: &[Vector], at: Millis) -> Result<f64> {
        let mut samples = Vec::new();
        for argument in arguments {
            samples.append(&mut self.vector(argument, at)?);
        }
        Ok(fold.apply(values(&samples)))
    }

    fn vector(&mut self, node: &Vector, at: Millis) -> Result<Vec<Sample>> {
        let samples = match node {
            Vector::Select(select) => self.instant(select, at, |point| point.value),
            Vector::Of(scalar) => self.scalar(scalar, at).map(|v| vec![Sample::bare(v)]),
            Vector::Map(function, of) => self.map(of, at, function),
            Vector::Clamp(of, min, max) => self.clamp(of, min, max, at),
            Vector::Round(of, to) => self.round(of, to, at),
            Vector::Timestamp(of) => self.timestamp(of, at),
            Vector::Sort(order, of) => self.vector(of, at).map(|all| order.sorted(all)),
            Vector::Absent(of, labels) => self.absent(of, labels, at),
            Vector::Relabel(of, label, source) => self.relabel(of, label, source, at),
            Vector::Over(function, range) => self.over(function, range, at),
            Vector::Aggregate(how, grouping, of) => self.aggregate(how, grouping, of, at),
            Vector::WithScalar(node) => self.with_scalar(node, at),
            Vector::Join(join) => self.join(join, at),
            Vector::Set(how, matching, left, right) => self.set(*how, matching, left, right, at),
            Vector::HistogramQuantile(rank, of) => self.histogram_quantile(rank, of, at),
            Vector::HistogramFraction(from, to, of) => self.histogram_fraction(from, to, of, at),
        }?;
        self.budget.spend(1 + samples.len())?;
        Ok(samples)
    }

    /// The rank of a quantile, with a note if no quantile has it.
    fn rank(&mut self, node: &Scalar, at: Millis) -> Result<f64> {
        let rank = self.scalar(node, at)?;
        if !(0.0..=1.0).contains(&rank) {
            self.note(Note::QuantileOutOfRange);
        }
        Ok(rank)
    }

    fn note(&mut self, note: Note) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }
}

fn values(samples: &[Sample]) -> impl ExactSizeIterator<Item = f64> + Clone {
    samples.iter().map(|sample| sample.value)
}

fn distinct<'a>(mut all: impl Iterator<Item = &'a Labels>) -> Result<()> {
    let mut seen = HashSet::default();
    match all.find(|labels| !seen.insert(*labels)) {
        None => Ok(()),
        Some(labels) => Err(EvalError::Invalid(format!(
            "two series of a result have the same labels, {labels}"
        ))),
    }
}

/// Items by key, in the order in which the keys first came.
struct Groups<K, V> {
    index: HashMap<K, usize>,
    groups: Vec<(K, Vec<V>)>,
}

impl<K: Clone + Eq + Hash, V> Groups<K, V> {
    fn new() -> Self {
        Self {
            index: HashMap::default(),
            groups: Vec::new(),
        }
    }

    fn add(&mut self, key: K, item: V) {
        let index = *self.index.entry(key).or_insert_with_key(|key| {
            self.groups.push((key.clone(), Vec::new()));
            self.groups.len() - 1
        });
        self.groups[index].1.push(item);
    }
}
