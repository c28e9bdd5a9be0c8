//! Aggregations across series.

use super::statistics::quantile;
use super::{Evaluator, Groups, Result, Sample, values};
use crate::plan::{Aggregation, Fold, Grouping, Order, Vector};
use crate::{EvalError, Labels, Millis};

impl Order {
    /// NaN comes last in either order.
    pub(super) fn sorted(self, mut samples: Vec<Sample>) -> Vec<Sample> {
        samples.sort_by(|Sample { value: a, .. }, Sample { value: b, .. }| {
            a.is_nan().cmp(&b.is_nan()).then(match self {
                Self::Rising => a.total_cmp(b),
                Self::Falling => b.total_cmp(a),
            })
        });
        samples
    }
}

impl Evaluator<'_> {
    pub(super) fn aggregate(
        &mut self,
        aggregation: &Aggregation,
        grouping: &Grouping,
        of: &Vector,
        at: Millis,
    ) -> Result<Vec<Sample>> {
        let mut samples = self.vector(of, at)?;
        let fold = match aggregation {
            Aggregation::Fold(fold) => *fold,
            Aggregation::CountValues(label) => {
                for sample in &mut samples {
                    self.set_label(sample, label, &as_label(sample.value))?;
                }
                Fold::Count
            }
            Aggregation::Quantile(rank) => {
                let rank = self.rank(rank, at)?;
                let summary = |group: &[Sample]| quantile(rank, values(group).collect());
                return self.summarise(grouping, samples, summary);
            }
            Aggregation::Take(order, count) => {
                let count = self.scalar(count, at)?;
                if count.is_nan() {
                    let message = "the count of `topk` or `bottomk` is NaN";
                    return Err(EvalError::Invalid(message.to_owned()));
                }
                let groups = self.group(grouping, samples)?.into_iter();
                let first = |(_, group)| order.sorted(group).into_iter().take(count as usize);
                return Ok(groups.flat_map(first).collect());
            }
        };
        self.summarise(grouping, samples, |group| fold.apply(values(group)))
    }

    fn summarise(
        &mut self,
        grouping: &Grouping,
        samples: Vec<Sample>,
        summary: impl Fn(&[Sample]) -> f64,
    ) -> Result<Vec<Sample>> {
        let groups = self.group(grouping, samples)?.into_iter();
        let summaries = groups.map(|(labels, group)| {
            let derived = group.iter().any(|sample| sample.id.derived);
            Sample::new(labels, derived, summary(&group))
        });
        Ok(summaries.collect())
    }

    fn group(
        &mut self,
        grouping: &Grouping,
        samples: Vec<Sample>,
    ) -> Result<Vec<(Labels, Vec<Sample>)>> {
        if matches!(grouping, Grouping::Only(labels) if labels.is_empty()) && !samples.is_empty() {
            return Ok(vec![(Labels::default(), samples)]);
        }
        let mut groups = Groups::new();
        for sample in samples {
            groups.add(self.key(grouping, &sample)?, sample);
        }
        Ok(groups.groups)
    }

    /// The labels that a sample shares with the others of its group.
    pub(super) fn key(&mut self, grouping: &Grouping, sample: &Sample) -> Result<Labels> {
        self.budget.work(sample.id.labels.len())?;
        Ok(grouping.key(&sample.id.labels))
    }
}

fn as_label(value: f64) -> String {
    if value.is_infinite() {
        return if value > 0.0 { "+Inf" } else { "-Inf" }.to_owned();
    }
    value.to_string()
}
