//! How a vector becomes the one number that a trigger needs. The rules are SlimFaas's.

use crate::labels::BOUND;
use crate::plan::{
    Aggregation, Fold, Grouping, Operator, Over, Range, Scalar, Shift, Source, Vector,
};
use crate::selector::Selector;

/// Series are added up, except peaks: they need not coincide, so the highest counts.
pub(crate) fn fold_for(vector: &Vector) -> Fold {
    match vector {
        Vector::Over(Over::Fold(Fold::Max), _) => Fold::Max,
        Vector::WithScalar(node) => fold_for(&node.vector),
        Vector::Join(join) if fold_for(&join.left) == Fold::Max => fold_for(&join.right),
        _ => Fold::Sum,
    }
}

/// Makes a vector of one series at most.
pub(crate) fn to_one_series(mut vector: Vector) -> Vector {
    merge_buckets(&mut vector);
    let fold = Aggregation::Fold(fold_for(&vector));
    Vector::Aggregate(fold, Grouping::Only(Vec::new()), Box::new(vector))
}

/// A sum of quantiles means nothing, and would grow with each replica. So the histograms are
/// added up instead, unless the query aggregates them itself.
fn merge_buckets(vector: &mut Vector) {
    match vector {
        Vector::WithScalar(node) if !is_comparison(node.operator) => {
            merge_buckets(&mut node.vector);
        }
        Vector::HistogramQuantile(_, buckets)
            if matches!(**buckets, Vector::Over(..) | Vector::Select(_)) =>
        {
            let each = std::mem::replace(&mut **buckets, Vector::Of(Scalar::Time));
            let by_bound = Grouping::Only(vec![BOUND.to_owned()]);
            **buckets = Vector::Aggregate(Aggregation::Fold(Fold::Sum), by_bound, Box::new(each));
        }
        _ => {}
    }
}

fn is_comparison(operator: Operator) -> bool {
    matches!(operator, Operator::Filter(_) | Operator::Test(_))
}

/// Whether a query keeps to the part of PromQL that SlimFaas knows. Its author may then count on
/// arithmetic between series whose labels differ.
pub(crate) fn is_slimfaas_query(root: &Vector, selectors: &[Selector]) -> bool {
    let mut matchers = selectors.iter().flat_map(|selector| &selector.matchers);
    matchers.all(|matcher| !matcher.negated) && knows_vector(root)
}

fn knows_vector(vector: &Vector) -> bool {
    match vector {
        Vector::Select(select) => select.shift == Shift::default(),
        Vector::Of(scalar) => knows_scalar(scalar),
        Vector::Over(Over::Rate | Over::Fold(Fold::Max), Range { source, shift, .. }) => {
            matches!(source, Source::Selector(_)) && *shift == Shift::default()
        }
        Vector::Aggregate(
            Aggregation::Fold(Fold::Sum | Fold::Average | Fold::Min | Fold::Max),
            Grouping::Only(labels),
            of,
        ) => labels.len() <= 1 && knows_vector(of),
        Vector::HistogramQuantile(Scalar::Number(_), of) => knows_vector(of),
        Vector::WithScalar(node) => {
            knows_operator(node.operator)
                && knows_vector(&node.vector)
                && knows_scalar(&node.scalar)
        }
        Vector::Join(join) => {
            knows_operator(join.operator)
                && join.matching == Grouping::Except(Vec::new())
                && join.many.is_none()
                && knows_vector(&join.left)
                && knows_vector(&join.right)
        }
        _ => false,
    }
}

fn knows_scalar(scalar: &Scalar) -> bool {
    match scalar {
        Scalar::Number(_) => true,
        Scalar::Binary(operator, left, right) => {
            knows_operator(*operator) && knows_scalar(left) && knows_scalar(right)
        }
        Scalar::Extreme(_, arguments) => arguments.iter().all(knows_vector),
        Scalar::Time | Scalar::Of(_) => false,
    }
}

fn knows_operator(operator: Operator) -> bool {
    use Operator::{Add, Divide, Multiply, Subtract};
    matches!(operator, Add | Subtract | Multiply | Divide)
}
