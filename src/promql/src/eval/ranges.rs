//! Gathers the samples of a range, from the store or from a subquery's steps.

use super::window::Window;
use super::{Evaluator, Groups, Identity, Result, Sample};
use crate::plan::{Over, Range, Source};
use crate::series::seconds;
use crate::{Millis, Note, Point};

const COUNTER_ENDINGS: [&str; 4] = ["_total", "_count", "_sum", "_bucket"];

impl Evaluator<'_> {
    pub(super) fn over(&mut self, over: &Over, range: &Range, at: Millis) -> Result<Vec<Sample>> {
        let parameter = match over {
            Over::Quantile(rank) => self.rank(rank, at)?,
            // It counts from the evaluation's time, even if the range is shifted.
            Over::Predict(ahead) => {
                self.scalar(ahead, at)? + seconds(at - self.shifted(range.shift, at))
            }
            _ => f64::NAN,
        };
        let mut samples = Vec::new();
        self.windows(range, at, |mut id, window| {
            id.derived |= !matches!(over, Over::First | Over::Last);
            let value = window.apply(over, parameter);
            samples.extend(value.map(|value| Sample { id, value }));
        })?;
        if let (Over::Rate | Over::Increase, Some(first)) = (over, samples.first()) {
            let name = first.id.labels.name();
            if !name.is_empty() && !COUNTER_ENDINGS.iter().any(|end| name.ends_with(end)) {
                self.note(Note::NotACounter);
            }
        }
        Ok(samples)
    }

    /// Visits each series that has samples in the range.
    pub(super) fn windows(
        &mut self,
        range: &Range,
        at: Millis,
        mut visit: impl FnMut(Identity, Window<'_>),
    ) -> Result<()> {
        let until = self.shifted(range.shift, at);
        let after = until - range.length;
        let mut visit = |id, points: &[Point], is_cut| {
            let window = Window {
                points,
                after,
                until,
                is_cut,
            };
            visit(id, window);
        };
        match &range.source {
            Source::Selector(index) => {
                let mut points = Vec::new();
                for series in self.series(*index)?.iter() {
                    points.clear();
                    points.extend(series.between(after, until));
                    self.samples_read += points.len();
                    self.budget.spend(points.len())?;
                    if !points.is_empty() {
                        let id = Identity {
                            labels: series.labels.clone(),
                            derived: false,
                        };
                        visit(id, &points, series.is_cut_after(after));
                    }
                }
            }
            Source::Subquery { of, step } => {
                let mut series = Groups::new();
                // Steps fall on multiples of their length, whatever the evaluation's time.
                for number in after.div_euclid(*step) + 1..=until.div_euclid(*step) {
                    let at = number * step;
                    for Sample { id, value } in self.vector(of, at)? {
                        self.budget.work(id.labels.len())?;
                        series.add(id, Point { at, value });
                    }
                }
                for (id, points) in series.groups {
                    self.budget.work(points.len())?;
                    visit(id, &points, false);
                }
            }
        }
        Ok(())
    }
}
