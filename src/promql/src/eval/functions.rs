//! The functions of an instant vector.

use super::{Evaluator, Result, Sample, distinct};
use crate::labels::NAME;
use crate::plan::{LabelSource, Scalar, Vector};
use crate::series::seconds;
use crate::{Labels, Millis};

fn derive(mut samples: Vec<Sample>, function: impl Fn(f64) -> f64) -> Vec<Sample> {
    for sample in &mut samples {
        sample.value = function(sample.value);
        sample.id.derived = true;
    }
    samples
}

impl Evaluator<'_> {
    pub(super) fn map(
        &mut self,
        of: &Vector,
        at: Millis,
        function: impl Fn(f64) -> f64,
    ) -> Result<Vec<Sample>> {
        Ok(derive(self.vector(of, at)?, function))
    }

    pub(super) fn clamp(
        &mut self,
        of: &Vector,
        min: &Scalar,
        max: &Scalar,
        at: Millis,
    ) -> Result<Vec<Sample>> {
        let (min, max) = (self.scalar(min, at)?, self.scalar(max, at)?);
        match min.partial_cmp(&max) {
            None => self.map(of, at, |_| f64::NAN),
            Some(order) if order.is_gt() => Ok(Vec::new()),
            Some(_) => self.map(of, at, |value| value.clamp(min, max)),
        }
    }

    /// Halves go up.
    pub(super) fn round(&mut self, of: &Vector, to: &Scalar, at: Millis) -> Result<Vec<Sample>> {
        // Dividing by the inverse gives 0.3 where multiplying by 0.1 gives 0.30000000000000004.
        let inverse = self.scalar(to, at)?.recip();
        self.map(of, at, |value| (value * inverse + 0.5).floor() / inverse)
    }

    /// Only a stored sample has a time of its own.
    pub(super) fn timestamp(&mut self, of: &Vector, at: Millis) -> Result<Vec<Sample>> {
        let Vector::Select(select) = of else {
            return self.map(of, at, |_| seconds(at));
        };
        let times = self.instant(select, at, |point| seconds(point.at))?;
        Ok(derive(times, |time| time))
    }

    pub(super) fn absent(
        &mut self,
        of: &Vector,
        labels: &Labels,
        at: Millis,
    ) -> Result<Vec<Sample>> {
        let is_absent = self.vector(of, at)?.is_empty();
        let sample = is_absent.then(|| Sample::new(labels.clone(), false, 1.0));
        Ok(Vec::from_iter(sample))
    }

    pub(super) fn relabel(
        &mut self,
        of: &Vector,
        label: &str,
        source: &LabelSource,
        at: Millis,
    ) -> Result<Vec<Sample>> {
        let mut samples = self.vector(of, at)?;
        for sample in &mut samples {
            if let Some(value) = self.label_value(source, &sample.id.labels)? {
                self.set_label(sample, label, &value)?;
            }
        }
        distinct(samples.iter().map(|sample| &sample.id.labels))?;
        Ok(samples)
    }

    /// A value is paid for before it is made, since each nested call can multiply its length.
    fn label_value(&mut self, source: &LabelSource, of: &Labels) -> Result<Option<String>> {
        match source {
            LabelSource::Replace {
                label,
                pattern,
                template,
            } => {
                let old = of.get(label);
                let copies = template.matches('$').count().max(1);
                self.budget.allocate(template.len() + copies * old.len())?;
                Ok(pattern.captures(old).map(|groups| {
                    let mut new = String::new();
                    groups.expand(template, &mut new);
                    new
                }))
            }
            LabelSource::Join { labels, separator } => {
                let parts: Vec<_> = labels.iter().map(|label| of.get(label)).collect();
                let lengths = parts.iter().map(|part| part.len() + separator.len() + 1);
                self.budget.allocate(lengths.sum())?;
                Ok(Some(parts.join(separator)))
            }
        }
    }

    pub(super) fn set_label(&mut self, sample: &mut Sample, name: &str, value: &str) -> Result<()> {
        self.budget.work(sample.id.labels.len())?;
        self.budget.allocate(name.len() + value.len())?;
        sample.id.labels = sample.id.labels.with(name, value);
        sample.id.derived &= name != NAME;
        Ok(())
    }
}
