//! Reads stored series.

use std::rc::Rc;

use super::{Evaluator, Result, Sample, bounded};
use crate::plan::{Anchor, Select, Shift};
use crate::selector::Selector;
use crate::series::Series;
use crate::{Labels, Millis, Point};

impl<'a> Evaluator<'a> {
    /// The time that a selector or subquery is about, when its parent is evaluated `at`.
    pub(super) fn shifted(&self, shift: Shift, at: Millis) -> Millis {
        let base = match shift.anchor {
            None => at,
            Some(Anchor::Start) => *self.span.start(),
            Some(Anchor::End) => *self.span.end(),
            Some(Anchor::At(time)) => time,
        };
        bounded(base) - shift.offset
    }

    pub(super) fn series(&mut self, index: usize) -> Result<Rc<[&'a Series]>> {
        if let Some(known) = &self.selected[index] {
            self.budget.work(known.len())?;
            return Ok(known.clone());
        }
        let selector = &self.selectors[index];
        let mut found = Vec::new();
        for series in self.store.candidates(self.owner, selector) {
            if self.matches(selector, &series.labels)? {
                found.push(series);
            }
        }
        Ok(self.selected[index].insert(found.into()).clone())
    }

    fn matches(&mut self, selector: &Selector, labels: &Labels) -> Result<bool> {
        for matcher in &selector.matchers {
            let value = labels.get(&matcher.label);
            self.budget.work(1 + value.len() / 8)?;
            if !matcher.accepts(value) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// `read` of each selected series's present point.
    pub(super) fn instant(
        &mut self,
        select: &Select,
        at: Millis,
        read: fn(Point) -> f64,
    ) -> Result<Vec<Sample>> {
        let until = self.shifted(select.shift, at);
        let selected = self.series(select.selector)?;
        let present = selected.iter().filter_map(|series| {
            let point = series.latest(until - self.lookback, until)?;
            Some(Sample::new(series.labels.clone(), false, read(point)))
        });
        let samples: Vec<_> = present.collect();
        self.samples_read += samples.len();
        Ok(samples)
    }
}
