//! Binary operators, and the matching of series between their two sides.

use foldhash::{HashMap, HashSet};

use super::{Evaluator, Identity, Result, Sample, values};
use crate::labels::NAME;
use crate::plan::{Comparison, Grouping, Join, Operator, SetOperator, Side, Vector, WithScalar};
use crate::reduce::fold_for;
use crate::{EvalError, Labels, Millis};

impl Operator {
    /// A comparison gives 1 or 0.
    pub(super) fn apply(self, left: f64, right: f64) -> f64 {
        match self {
            Self::Add => left + right,
            Self::Subtract => left - right,
            Self::Multiply => left * right,
            Self::Divide => left / right,
            Self::Remainder => left % right,
            Self::Power => left.powf(right),
            Self::Atan2 => left.atan2(right),
            Self::Filter(comparison) | Self::Test(comparison) => f64::from(match comparison {
                Comparison::Equal => left == right,
                Comparison::NotEqual => left != right,
                Comparison::Less => left < right,
                Comparison::AtMost => left <= right,
                Comparison::Greater => left > right,
                Comparison::AtLeast => left >= right,
            }),
        }
    }

    /// The operator's result as a sample. One that passes a filter has the value `passed`.
    fn sample(self, id: Identity, (left, right): (f64, f64), passed: f64) -> Option<Sample> {
        let value = self.apply(left, right);
        match self {
            Self::Filter(_) => (value == 1.0).then_some(Sample { id, value: passed }),
            _ => Some(Sample::new(id.labels, true, value)),
        }
    }
}

impl Side {
    /// Puts this side's item and the other's in the order left, right; or the reverse.
    fn arrange<T>(self, this: T, other: T) -> (T, T) {
        match self {
            Self::Left => (this, other),
            Self::Right => (other, this),
        }
    }
}

impl Evaluator<'_> {
    pub(super) fn with_scalar(&mut self, node: &WithScalar, at: Millis) -> Result<Vec<Sample>> {
        let samples = self.vector(&node.vector, at)?;
        let scalar = self.scalar(&node.scalar, at)?;
        let results = samples.into_iter().filter_map(|Sample { id, value }| {
            let operands = node.scalar_side.arrange(scalar, value);
            node.operator.sample(id, operands, value)
        });
        Ok(results.collect())
    }

    pub(super) fn set(
        &mut self,
        operator: SetOperator,
        matching: &Grouping,
        left: &Vector,
        right: &Vector,
        at: Millis,
    ) -> Result<Vec<Sample>> {
        let (mut left, right) = (self.vector(left, at)?, self.vector(right, at)?);
        match operator {
            SetOperator::And => self.sieve(left, matching, &right, true),
            SetOperator::Unless => self.sieve(left, matching, &right, false),
            SetOperator::Or => {
                let mut missing = self.sieve(right, matching, &left, false)?;
                left.append(&mut missing);
                Ok(left)
            }
        }
    }

    /// The samples that have a partner among `others`, or those that have none.
    fn sieve(
        &mut self,
        samples: Vec<Sample>,
        matching: &Grouping,
        others: &[Sample],
        partnered: bool,
    ) -> Result<Vec<Sample>> {
        let keys = others.iter().map(|other| self.key(matching, other));
        let keys: HashSet<Labels> = keys.collect::<Result<_>>()?;
        let mut kept = Vec::new();
        for sample in samples {
            if keys.contains(&self.key(matching, &sample)?) == partnered {
                kept.push(sample);
            }
        }
        Ok(kept)
    }

    pub(super) fn join(&mut self, join: &Join, at: Millis) -> Result<Vec<Sample>> {
        let (left, right) = (self.vector(&join.left, at)?, self.vector(&join.right, at)?);
        if left.is_empty() || right.is_empty() {
            return Ok(Vec::new());
        }
        let results = self.pair_up(join, &left, &right)?;
        if results.is_empty() && self.reduces_unmatched {
            let left = fold_for(&join.left).apply(values(&left));
            let right = fold_for(&join.right).apply(values(&right));
            return Ok(vec![Sample::bare(join.operator.apply(left, right))]);
        }
        Ok(results)
    }

    fn pair_up(&mut self, join: &Join, left: &[Sample], right: &[Sample]) -> Result<Vec<Sample>> {
        let side = join.many.as_ref().map_or(Side::Left, |(side, _)| *side);
        let (many, single) = side.arrange(left, right);
        let mut partners = HashMap::default();
        for sample in single {
            if let Some(rival) = partners.insert(self.key(&join.matching, sample)?, sample) {
                return Err(EvalError::Invalid(format!(
                    "matching is ambiguous: {} and {} are on one side, with the same matching labels",
                    rival.id.labels, sample.id.labels
                )));
            }
        }
        let mut taken = HashSet::default();
        let mut results = Vec::new();
        for sample in many {
            let key = self.key(&join.matching, sample)?;
            let Some(partner) = partners.get(&key) else {
                continue;
            };
            let id = self.result_of(join, sample, partner)?;
            if !taken.insert((key, join.many.is_some().then(|| id.labels.clone()))) {
                return Err(EvalError::Invalid(format!(
                    "several series match {}: `group_left` or `group_right` must keep them apart",
                    partner.id.labels
                )));
            }
            let operands = side.arrange(sample.value, partner.value);
            results.extend(join.operator.sample(id, operands, operands.0));
        }
        Ok(results)
    }

    fn result_of(&mut self, join: &Join, sample: &Sample, partner: &Sample) -> Result<Identity> {
        let keeps_name = matches!(join.operator, Operator::Filter(_) | Operator::Test(_));
        let mut result = sample.clone();
        result.id.labels = sample.id.labels.filter(|label| match &join.matching {
            _ if label == NAME && !keeps_name => false,
            _ if join.many.is_some() => true,
            Grouping::Except(_) if label == NAME => true,
            matching => matching.keeps(label),
        });
        for label in join.many.iter().flat_map(|(_, copied)| copied) {
            self.set_label(&mut result, label, partner.id.labels.get(label))?;
        }
        Ok(result.id)
    }
}
