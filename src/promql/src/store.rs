//! Recent series, by owner and metric name, within fixed bounds.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use thiserror::Error;

use crate::selector::Selector;
use crate::series::{Series, millis};
use crate::{Labels, Millis, Point, Scrape};

/// A full store looks through all owners for ended series no more often than this.
const SWEEP_PAUSE: u64 = 1000;

/// Labels are paid for in places of this size, so that the limit on series also bounds memory.
const PLACE_BYTES: usize = 4096;

/// How much a [`Store`] keeps.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct StoreLimits {
    /// Older samples are dropped.
    pub retention: Duration,
    /// A series with this many points drops its oldest for a new one.
    pub points_per_series: usize,
    /// The series of all owners together. One counts once more for each 4 KiB of its labels.
    pub series: usize,
}

impl Default for StoreLimits {
    fn default() -> Self {
        Self {
            retention: Duration::from_secs(1800),
            points_per_series: 361,
            series: 10_000,
        }
    }
}

/// There is no room for new series. Nothing was stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Error)]
#[error("the store of metrics is full: it holds at most {0} series")]
pub struct StoreFull(pub usize);

/// What a [`Store`] holds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Counts {
    /// Series, ended ones included.
    pub series: usize,
    /// Samples.
    pub points: usize,
    /// The different whole seconds in which those were taken.
    pub seconds: usize,
}

/// Recent samples. Each series belongs to an owner, such as a function, and a query sees those of
/// one owner or of all.
#[derive(Debug, Default)]
pub struct Store {
    limits: StoreLimits,
    // Ordered maps, so that sums and ties come out the same each time.
    owners: BTreeMap<String, Owner>,
    places: usize,
    swept_at: Option<Millis>,
}

#[derive(Debug, Default)]
struct Owner {
    metrics: BTreeMap<String, BTreeMap<Labels, Series>>,
    /// The series of each target's last scrape, sorted.
    targets: BTreeMap<String, Vec<Labels>>,
}

/// Unlike `BTreeMap::entry`, this allocates only for a new key.
fn entry<'a, V: Default>(map: &'a mut BTreeMap<String, V>, key: &str) -> &'a mut V {
    if !map.contains_key(key) {
        map.insert(key.to_owned(), V::default());
    }
    map.get_mut(key).expect("the key is present")
}

fn places(labels: &Labels) -> usize {
    let bytes: usize = labels
        .iter()
        .map(|(name, value)| name.len() + value.len())
        .sum();
    1 + bytes / PLACE_BYTES
}

impl Owner {
    /// Drops old points and spent series, and returns the places that this frees.
    fn sweep(&mut self, oldest: Millis, is_spent: fn(&Series) -> bool) -> usize {
        let mut freed = 0;
        self.metrics.retain(|_, metric| {
            metric.retain(|labels, series| {
                series.forget_before(oldest);
                let keep = !is_spent(series);
                freed += if keep { 0 } else { places(labels) };
                keep
            });
            !metric.is_empty()
        });
        let mut targets = std::mem::take(&mut self.targets);
        targets.retain(|_, series| series.iter().any(|labels| self.holds(labels)));
        self.targets = targets;
        freed
    }

    fn holds(&self, labels: &Labels) -> bool {
        let metric = self.metrics.get(labels.name());
        metric.is_some_and(|metric| metric.contains_key(labels))
    }

    fn end(&mut self, labels: &Labels, at: Millis, limits: &StoreLimits) {
        let metric = self.metrics.get_mut(labels.name());
        if let Some(series) = metric.and_then(|metric| metric.get_mut(labels))
            && !series.has_ended()
        {
            series.push(Point::new(at, None), limits.points_per_series);
        }
    }

    fn series(&self) -> impl Iterator<Item = &Series> {
        self.metrics.values().flat_map(BTreeMap::values)
    }
}

impl Store {
    /// An empty store.
    pub fn new(limits: StoreLimits) -> Self {
        Self {
            limits,
            ..Self::default()
        }
    }

    /// Stores a scrape of one of `owner`'s targets, with the labels `added` on each series. The
    /// series that the target's previous scrape had, and this one lacks, end at `at`.
    ///
    /// # Errors
    ///
    /// A scrape that does not fit counts as failed, since a part of it would give wrong sums.
    pub fn append(
        &mut self,
        owner: &str,
        target: &str,
        added: &Labels,
        at: Millis,
        scrape: &Scrape,
    ) -> Result<(), StoreFull> {
        let labelled = |(labels, value): (&Labels, f64)| (labels.at_target(added), value);
        let mut samples: Vec<_> = scrape.iter().map(labelled).collect();
        samples.sort_by(|a, b| a.0.cmp(&b.0));
        samples.dedup_by(|later, earlier| later.0 == earlier.0);

        // Before room is sought, so that a target whose series change can reuse their places.
        let held = entry(&mut self.owners, owner);
        for labels in std::mem::take(entry(&mut held.targets, target)) {
            let found = samples.binary_search_by(|(other, _)| other.cmp(&labels));
            if found.is_err() {
                held.end(&labels, at, &self.limits);
            }
        }
        if let Err(full) = self.make_room(owner, &samples, at) {
            let held = entry(&mut self.owners, owner);
            for (labels, _) in &samples {
                held.end(labels, at, &self.limits);
            }
            return Err(full);
        }
        let current = samples
            .into_iter()
            .map(|(labels, value)| self.push(owner, labels, at, value))
            .collect();
        *entry(&mut entry(&mut self.owners, owner).targets, target) = current;
        Ok(())
    }

    /// Ends the series of a target that is gone, or whose scrape failed. Ranges still see their
    /// samples.
    pub fn mark_stale(&mut self, owner: &str, target: &str, at: Millis) {
        if let Some(owner) = self.owners.get_mut(owner) {
            for labels in owner.targets.remove(target).unwrap_or_default() {
                owner.end(&labels, at, &self.limits);
            }
        }
    }

    /// Stores one sample that belongs to no target. `None` ends the series.
    ///
    /// # Errors
    ///
    /// If the series is new and there is no room.
    pub fn record(
        &mut self,
        owner: &str,
        labels: &Labels,
        at: Millis,
        value: Option<f64>,
    ) -> Result<(), StoreFull> {
        if let Some(value) = value {
            self.make_room(owner, &[(labels.clone(), value)], at)?;
            self.push(owner, labels.clone(), at, value);
        } else if let Some(owner) = self.owners.get_mut(owner) {
            owner.end(labels, at, &self.limits);
        }
        Ok(())
    }

    /// Forgets all that an owner has.
    pub fn remove_owner(&mut self, owner: &str) {
        if let Some(mut owner) = self.owners.remove(owner) {
            self.places -= owner.sweep(Millis::MIN, |_| true);
        }
    }

    /// Drops what is past its retention. A series that gets samples does so by itself, so this is
    /// for the others. It visits every series.
    pub fn expire(&mut self, now: Millis) {
        self.sweep(now, Series::is_empty);
    }

    /// Whether the store has no series.
    pub fn is_empty(&self) -> bool {
        self.places == 0
    }

    /// The time of the newest sample of one owner, or of any.
    pub fn newest(&self, owner: Option<&str>) -> Option<Millis> {
        let series = self.owners(owner).flat_map(Owner::series);
        let newest = series.filter_map(|series| series.samples().next_back());
        newest.map(|point| point.at).max()
    }

    /// Counts what is held. It visits every sample.
    pub fn counts(&self) -> Counts {
        let series = self.owners(None).flat_map(Owner::series);
        let mut seconds = BTreeSet::new();
        let mut points = 0;
        for point in series.flat_map(Series::samples) {
            seconds.insert(point.at.div_euclid(1000));
            points += 1;
        }
        Counts {
            series: self.owners(None).flat_map(Owner::series).count(),
            points,
            seconds: seconds.len(),
        }
    }

    /// The series that a selector has to be tried on.
    pub(crate) fn candidates(&self, owner: Option<&str>, selector: &Selector) -> Vec<&Series> {
        let mut found = Vec::new();
        let names = selector.names();
        for owner in self.owners(owner) {
            match names {
                Some(names) => {
                    let metrics = names.iter().filter_map(|name| owner.metrics.get(name));
                    found.extend(metrics.flat_map(BTreeMap::values));
                }
                None => found.extend(owner.series()),
            }
        }
        found
    }

    fn owners(&self, only: Option<&str>) -> impl Iterator<Item = &Owner> + use<'_> {
        let one = only.and_then(|name| self.owners.get(name));
        let all = only.is_none().then(|| self.owners.values());
        one.into_iter().chain(all.into_iter().flatten())
    }

    /// Returns the store's own copy of the labels, so that a series has only one in memory.
    fn push(&mut self, owner: &str, labels: Labels, at: Millis, value: f64) -> Labels {
        let oldest = self.oldest(at);
        let metric = entry(&mut entry(&mut self.owners, owner).metrics, labels.name());
        let series = metric.entry(labels).or_insert_with_key(|labels| {
            self.places += places(labels);
            Series::new(labels.clone())
        });
        series.forget_before(oldest);
        series.push(Point::new(at, Some(value)), self.limits.points_per_series);
        series.labels.clone()
    }

    /// The history of replicas that are gone gives way to the present of those that run.
    fn make_room(
        &mut self,
        owner: &str,
        samples: &[(Labels, f64)],
        at: Millis,
    ) -> Result<(), StoreFull> {
        if self.fits(owner, samples) {
            return Ok(());
        }
        let oldest = self.oldest(at);
        if let Some(own) = self.owners.get_mut(owner) {
            self.places -= own.sweep(oldest, Series::has_ended);
        }
        let may_sweep = (self.swept_at).is_none_or(|last| last.abs_diff(at) >= SWEEP_PAUSE);
        if may_sweep && !self.fits(owner, samples) {
            self.swept_at = Some(at);
            self.sweep(at, Series::has_ended);
        }
        let full = StoreFull(self.limits.series);
        self.fits(owner, samples).then_some(()).ok_or(full)
    }

    fn oldest(&self, now: Millis) -> Millis {
        now.saturating_sub(millis(self.limits.retention))
    }

    fn fits(&self, owner: &str, samples: &[(Labels, f64)]) -> bool {
        let room = self.limits.series - self.places;
        let owner = self.owners.get(owner);
        let is_new = |labels: &&Labels| !owner.is_some_and(|owner| owner.holds(labels));
        let all = samples.iter().map(|(labels, _)| labels);
        // The first test spares a look-up of each series while the store is far from full.
        all.clone().map(places).sum::<usize>() <= room
            || all.filter(is_new).map(places).sum::<usize>() <= room
    }

    fn sweep(&mut self, now: Millis, is_spent: fn(&Series) -> bool) {
        let oldest = self.oldest(now);
        self.owners.retain(|_, owner| {
            self.places -= owner.sweep(oldest, is_spent);
            !owner.metrics.is_empty()
        });
    }
}
