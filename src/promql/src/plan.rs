//! A parsed query: one type of node for each type of value, so that evaluation meets no type error.

use regex::Regex;

use crate::labels::NAME;
use crate::selector::Selector;
use crate::{Labels, Millis};

#[derive(Debug)]
pub(crate) struct Plan {
    pub(crate) root: Node,
    /// Each [`Select`] names one of these by its index.
    pub(crate) selectors: Vec<Selector>,
    /// The length of its longest range.
    pub(crate) reach: Millis,
}

#[derive(Debug)]
pub(crate) enum Node {
    Scalar(Scalar),
    Vector(Vector),
    Range(Range),
    Text(String),
}

#[derive(Debug)]
pub(crate) enum Scalar {
    Number(f64),
    Time,
    /// `scalar(v)`.
    Of(Box<Vector>),
    Binary(Operator, Box<Scalar>, Box<Scalar>),
    /// SlimFaas's `min(a, b)` and `max(a, b)`.
    Extreme(Fold, Vec<Vector>),
}

#[derive(Debug)]
pub(crate) enum Vector {
    Select(Select),
    /// `vector(s)`.
    Of(Scalar),
    Map(fn(f64) -> f64, Box<Vector>),
    Clamp(Box<Vector>, Scalar, Scalar),
    Round(Box<Vector>, Scalar),
    Timestamp(Box<Vector>),
    Sort(Order, Box<Vector>),
    Absent(Box<Vector>, Labels),
    Over(Over, Range),
    Aggregate(Aggregation, Grouping, Box<Vector>),
    WithScalar(Box<WithScalar>),
    Join(Box<Join>),
    Set(SetOperator, Grouping, Box<Vector>, Box<Vector>),
    HistogramQuantile(Scalar, Box<Vector>),
    HistogramFraction(Scalar, Scalar, Box<Vector>),
    Relabel(Box<Vector>, String, Box<LabelSource>),
}

#[derive(Debug)]
pub(crate) struct Select {
    pub(crate) selector: usize,
    pub(crate) shift: Shift,
}

/// The `@` and `offset` modifiers.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Shift {
    pub(crate) anchor: Option<Anchor>,
    pub(crate) offset: Millis,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Anchor {
    Start,
    End,
    At(Millis),
}

#[derive(Debug)]
pub(crate) struct Range {
    pub(crate) source: Source,
    pub(crate) length: Millis,
    pub(crate) shift: Shift,
}

#[derive(Debug)]
pub(crate) enum Source {
    Selector(usize),
    Subquery { of: Box<Vector>, step: Millis },
}

/// A function of the samples in a range.
#[derive(Debug)]
pub(crate) enum Over {
    Rate,
    Increase,
    Delta,
    InstantRate,
    InstantDelta,
    Derivative,
    Predict(Scalar),
    Quantile(Scalar),
    Changes,
    Resets,
    First,
    Last,
    Fold(Fold),
}

/// A way to make one number of several, across series or across time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fold {
    Sum,
    Average,
    Min,
    Max,
    Count,
    Present,
    Deviation,
    Variance,
}

#[derive(Debug)]
pub(crate) enum Aggregation {
    Fold(Fold),
    Quantile(Scalar),
    /// `topk` and `bottomk`.
    Take(Order, Scalar),
    CountValues(String),
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Order {
    Rising,
    Falling,
}

/// The labels that decide which series belong together: `by` and `on`, or `without` and `ignoring`.
/// Both lists are sorted.
#[derive(Debug, PartialEq)]
pub(crate) enum Grouping {
    Only(Vec<String>),
    Except(Vec<String>),
}

impl Grouping {
    pub(crate) fn keeps(&self, label: &str) -> bool {
        let among = |names: &[String]| names.binary_search_by(|n| n.as_str().cmp(label)).is_ok();
        match self {
            Self::Only(names) => among(names),
            Self::Except(names) => label != NAME && !among(names),
        }
    }

    pub(crate) fn key(&self, labels: &Labels) -> Labels {
        labels.filter(|label| self.keeps(label))
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    Power,
    Atan2,
    /// A comparison that drops the samples which fail it.
    Filter(Comparison),
    /// A comparison with `bool`.
    Test(Comparison),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Comparison {
    Equal,
    NotEqual,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum SetOperator {
    And,
    Or,
    Unless,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Side {
    Left,
    Right,
}

#[derive(Debug)]
pub(crate) struct WithScalar {
    pub(crate) operator: Operator,
    pub(crate) vector: Vector,
    pub(crate) scalar: Scalar,
    pub(crate) scalar_side: Side,
}

#[derive(Debug)]
pub(crate) struct Join {
    pub(crate) operator: Operator,
    pub(crate) left: Vector,
    pub(crate) right: Vector,
    pub(crate) matching: Grouping,
    /// `group_left` or `group_right`, and the labels to copy from the other side.
    pub(crate) many: Option<(Side, Vec<String>)>,
}

/// Where `label_replace` and `label_join` get a label's new value.
#[derive(Debug)]
pub(crate) enum LabelSource {
    Replace {
        label: String,
        pattern: Regex,
        template: String,
    },
    Join {
        labels: Vec<String>,
        separator: String,
    },
}
