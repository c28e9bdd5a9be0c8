//! Turns the library's tree into a plan: selectors, operators and aggregations.

use std::time::SystemTime;

use promql_parser::label::{self, MatchOp};
use promql_parser::parser::{
    AggregateExpr, AtModifier, BinaryExpr, Expr, LabelModifier, Offset, SubqueryExpr,
    VectorMatchCardinality, VectorSelector, token,
};

use super::pattern::Patterns;
use super::{Result, dialect};
use crate::labels::{BOUND, NAME};
use crate::plan::{
    Aggregation, Anchor, Comparison, Fold, Grouping, Join, Node, Operator, Order, Plan, Range,
    Scalar, Select, SetOperator, Shift, Side, Source, Vector, WithScalar,
};
use crate::selector::{Matcher, Selector, Test};
use crate::series::millis;
use crate::{Millis, QueryError};

/// The step of `x[5m:]`: the default of Prometheus's `evaluation_interval`.
const DEFAULT_STEP: Millis = 60_000;

pub(super) fn plan(expr: &Expr) -> Result<Plan> {
    let mut lowering = Lowering::default();
    Ok(Plan {
        root: lowering.node(expr)?,
        selectors: lowering.selectors,
        reach: lowering.reach,
    })
}

#[derive(Default)]
pub(super) struct Lowering {
    pub(super) selectors: Vec<Selector>,
    pub(super) patterns: Patterns,
    reach: Millis,
}

pub(super) fn expected(what: &str) -> QueryError {
    QueryError::invalid(format!("expected {what}"))
}

impl Lowering {
    fn node(&mut self, expr: &Expr) -> Result<Node> {
        match expr {
            Expr::NumberLiteral(number) => Ok(Node::Scalar(Scalar::Number(number.val))),
            Expr::StringLiteral(text) => Ok(Node::Text(text.val.clone())),
            Expr::Paren(inner) => self.node(&inner.expr),
            Expr::Unary(inner) => self.node(&inner.expr).and_then(negate),
            Expr::VectorSelector(selector) => self.instant(selector),
            Expr::MatrixSelector(matrix) => self.stored_range(&matrix.vs, millis(matrix.range)),
            Expr::Subquery(subquery) => self.subquery(subquery),
            Expr::Binary(binary) => self.binary(binary),
            Expr::Aggregate(aggregate) => self.aggregate(aggregate),
            Expr::Call(call) => self.call(call),
            Expr::Extension(_) => Err(expected("PromQL")),
        }
    }

    pub(super) fn scalar(&mut self, expr: &Expr) -> Result<Scalar> {
        match self.node(expr)? {
            Node::Scalar(scalar) => Ok(scalar),
            _ => Err(expected("a scalar")),
        }
    }

    pub(super) fn vector(&mut self, expr: &Expr) -> Result<Box<Vector>> {
        match self.node(expr)? {
            Node::Vector(vector) => Ok(Box::new(vector)),
            _ => Err(expected("an instant vector")),
        }
    }

    pub(super) fn range(&mut self, expr: &Expr) -> Result<Range> {
        match self.node(expr)? {
            Node::Range(range) => {
                self.reach = self.reach.max(range.length);
                Ok(range)
            }
            _ => Err(expected("a range vector")),
        }
    }

    pub(super) fn text(&mut self, expr: &Expr) -> Result<String> {
        match self.node(expr)? {
            Node::Text(text) => Ok(text),
            _ => Err(expected("a string")),
        }
    }

    pub(super) fn label_name(&mut self, expr: &Expr) -> Result<String> {
        let name = Some(self.text(expr)?).filter(|name| !name.is_empty());
        name.ok_or_else(|| expected("a label's name, not an empty string"))
    }

    fn instant(&mut self, selector: &VectorSelector) -> Result<Node> {
        Ok(Node::Vector(Vector::Select(Select {
            selector: self.selector(selector)?,
            shift: shift(selector.at.as_ref(), selector.offset.as_ref()),
        })))
    }

    fn stored_range(&mut self, selector: &VectorSelector, length: Millis) -> Result<Node> {
        Ok(Node::Range(Range {
            source: Source::Selector(self.selector(selector)?),
            length,
            shift: shift(selector.at.as_ref(), selector.offset.as_ref()),
        }))
    }

    fn subquery(&mut self, subquery: &SubqueryExpr) -> Result<Node> {
        Ok(Node::Range(Range {
            source: Source::Subquery {
                of: self.vector(&subquery.expr)?,
                step: subquery.step.map_or(DEFAULT_STEP, millis),
            },
            length: millis(subquery.range),
            shift: shift(subquery.at.as_ref(), subquery.offset.as_ref()),
        }))
    }

    fn selector(&mut self, selector: &VectorSelector) -> Result<usize> {
        let name = (selector.name.iter()).map(|n| label::Matcher::new(MatchOp::Equal, NAME, n));
        let written = name.chain(selector.matchers.matchers.iter().cloned());
        let matchers: Vec<_> = written.map(|m| self.matcher(m)).collect::<Result<_>>()?;
        if matchers.iter().all(|matcher| matcher.accepts("")) {
            return Err(expected("a name, or a matcher that an empty value fails"));
        }
        self.selectors.push(Selector { matchers });
        Ok(self.selectors.len() - 1)
    }

    fn matcher(&mut self, matcher: label::Matcher) -> Result<Matcher> {
        let label::Matcher { op, name, value } = matcher;
        let negated = op == MatchOp::NotEqual || value.starts_with(dialect::MATCHES_NOT);
        let marks = [dialect::MATCHES, dialect::MATCHES_NOT];
        let test = if let Some(pattern) = marks.iter().find_map(|mark| value.strip_prefix(mark)) {
            self.patterns.test(pattern)?
        } else if let (BOUND | "quantile", Ok(number)) = (name.as_str(), value.parse()) {
            Test::Number(value, number)
        } else {
            Test::Equal(value)
        };
        Ok(Matcher {
            label: name,
            test,
            negated,
        })
    }

    fn binary(&mut self, binary: &BinaryExpr) -> Result<Node> {
        let left = self.node(&binary.lhs)?;
        if let Expr::VectorSelector(marker) = &*binary.rhs
            && marker.name.as_deref() == Some(dialect::ANY)
        {
            return Ok(match left {
                Node::Scalar(scalar) => Node::Vector(Vector::Of(scalar)),
                other => other,
            });
        }
        combine(binary, left, self.node(&binary.rhs)?)
    }

    fn aggregate(&mut self, aggregate: &AggregateExpr) -> Result<Node> {
        let mut modifier = aggregate.modifier.clone();
        let aggregation = match (aggregate.op.id(), aggregate.param.as_deref()) {
            (token::T_SUM, _) => Aggregation::Fold(Fold::Sum),
            (token::T_AVG, _) => Aggregation::Fold(Fold::Average),
            (token::T_MIN, _) => Aggregation::Fold(Fold::Min),
            (token::T_MAX, _) => Aggregation::Fold(Fold::Max),
            (token::T_COUNT, _) => Aggregation::Fold(Fold::Count),
            (token::T_GROUP, _) => Aggregation::Fold(Fold::Present),
            (token::T_STDDEV, _) => Aggregation::Fold(Fold::Deviation),
            (token::T_STDVAR, _) => Aggregation::Fold(Fold::Variance),
            (token::T_QUANTILE, Some(rank)) => Aggregation::Quantile(self.scalar(rank)?),
            (token::T_TOPK, Some(k)) => Aggregation::Take(Order::Falling, self.scalar(k)?),
            (token::T_BOTTOMK, Some(k)) => Aggregation::Take(Order::Rising, self.scalar(k)?),
            (token::T_COUNT_VALUES, Some(label)) => {
                let label = self.label_name(label)?;
                let modifier = modifier.get_or_insert_with(|| LabelModifier::include(Vec::new()));
                if let LabelModifier::Include(kept) = modifier {
                    kept.labels.push(label.clone());
                }
                Aggregation::CountValues(label)
            }
            _ => return Err(QueryError::Experimental(aggregate.op.to_string())),
        };
        let grouping = modifier.map_or(Grouping::Only(Vec::new()), grouping);
        let of = self.vector(&aggregate.expr)?;
        Ok(Node::Vector(Vector::Aggregate(aggregation, grouping, of)))
    }
}

fn negate(node: Node) -> Result<Node> {
    match node {
        Node::Vector(vector) => Ok(Node::Vector(Vector::Map(|v| -v, Box::new(vector)))),
        Node::Scalar(scalar) => Ok(Node::Scalar(Scalar::Binary(
            Operator::Multiply,
            Box::new(Scalar::Number(-1.0)),
            Box::new(scalar),
        ))),
        _ => Err(expected("a scalar or an instant vector after `-`")),
    }
}

fn combine(binary: &BinaryExpr, left: Node, right: Node) -> Result<Node> {
    let modifier = binary.modifier.clone().unwrap_or_default();
    if modifier.fill_values != Default::default() {
        return Err(QueryError::Experimental("fill".to_owned()));
    }
    let matching = (modifier.matching).map_or(Grouping::Except(Vec::new()), grouping);
    let with_scalar = |vector, scalar, scalar_side| {
        Ok(Vector::WithScalar(Box::new(WithScalar {
            operator: operator(binary)?,
            vector,
            scalar,
            scalar_side,
        })))
    };
    let vector = match (left, right) {
        (Node::Scalar(left), Node::Scalar(right)) => {
            let scalar = Scalar::Binary(operator(binary)?, Box::new(left), Box::new(right));
            return Ok(Node::Scalar(scalar));
        }
        (Node::Scalar(scalar), Node::Vector(vector)) => with_scalar(vector, scalar, Side::Left)?,
        (Node::Vector(vector), Node::Scalar(scalar)) => with_scalar(vector, scalar, Side::Right)?,
        (Node::Vector(left), Node::Vector(right)) if binary.op.is_set_operator() => {
            let operator = match binary.op.id() {
                token::T_LAND => SetOperator::And,
                token::T_LOR => SetOperator::Or,
                _ => SetOperator::Unless,
            };
            Vector::Set(operator, matching, Box::new(left), Box::new(right))
        }
        (Node::Vector(left), Node::Vector(right)) => Vector::Join(Box::new(Join {
            operator: operator(binary)?,
            left,
            right,
            matching,
            many: match modifier.card {
                VectorMatchCardinality::ManyToOne(copy) => Some((Side::Left, copy.labels)),
                VectorMatchCardinality::OneToMany(copy) => Some((Side::Right, copy.labels)),
                _ => None,
            },
        })),
        _ => return Err(expected("scalars or instant vectors around an operator")),
    };
    Ok(Node::Vector(vector))
}

fn operator(binary: &BinaryExpr) -> Result<Operator> {
    let compare = if binary.return_bool() {
        Operator::Test
    } else {
        Operator::Filter
    };
    Ok(match binary.op.id() {
        token::T_ADD => Operator::Add,
        token::T_SUB => Operator::Subtract,
        token::T_MUL => Operator::Multiply,
        token::T_DIV => Operator::Divide,
        token::T_MOD => Operator::Remainder,
        token::T_POW => Operator::Power,
        token::T_ATAN2 => Operator::Atan2,
        token::T_EQLC => compare(Comparison::Equal),
        token::T_NEQ => compare(Comparison::NotEqual),
        token::T_LSS => compare(Comparison::Less),
        token::T_LTE => compare(Comparison::AtMost),
        token::T_GTR => compare(Comparison::Greater),
        token::T_GTE => compare(Comparison::AtLeast),
        _ => return Err(expected("instant vectors around a set operator")),
    })
}

fn grouping(modifier: LabelModifier) -> Grouping {
    let mut labels = modifier.labels().labels.clone();
    labels.sort();
    if modifier.is_include() {
        Grouping::Only(labels)
    } else {
        Grouping::Except(labels)
    }
}

fn shift(at: Option<&AtModifier>, offset: Option<&Offset>) -> Shift {
    let anchor = at.map(|at| match at {
        AtModifier::Start => Anchor::Start,
        AtModifier::End => Anchor::End,
        AtModifier::At(time) => Anchor::At(match time.duration_since(SystemTime::UNIX_EPOCH) {
            Ok(after) => millis(after),
            Err(before) => -millis(before.duration()),
        }),
    });
    let offset = match offset {
        None => 0,
        Some(Offset::Pos(back)) => millis(*back),
        Some(Offset::Neg(ahead)) => -millis(*ahead),
    };
    Shift { anchor, offset }
}
