//! The containers of one function, and what must be done for them to match its size.

use slimgate_model::{Declared, Function, Scale, ScaleError, Workload};
use tokio::time::Instant;

use super::chore::{Chore, Work};
use super::container::{Container, NUMBER};
use super::labels::{self, Role};
use super::unit::{REST, REST_RECHECK, Unit};
use crate::backoff::Backoff;

pub(super) struct Group {
    /// The user's own come first, so that they are the last to stop.
    units: Vec<Unit>,
    scale: Scale,
    declared: Declared,
    is_trusted: bool,
    /// One copy is made at a time, so that one which is half made is never taken for a spare.
    is_copying: bool,
    /// Why the last copy failed, and when the next may be tried.
    copy_failure: Option<(String, Instant)>,
    copy_backoff: Backoff,
    /// Until when a clone that someone else removed is not replaced.
    rests_until: Option<Instant>,
    /// When [`Self::plan`] has something to do though nothing has changed.
    pub(super) due: Option<Instant>,
}

impl Group {
    pub(super) fn new() -> Self {
        Self {
            units: Vec::new(),
            scale: Scale {
                requested: 0,
                version: 0,
            },
            declared: Declared::default(),
            is_trusted: false,
            is_copying: false,
            copy_failure: None,
            copy_backoff: Backoff::new(),
            rests_until: None,
            due: None,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.units.is_empty() && !self.is_copying
    }

    pub(super) fn observe(&mut self, container: Container, role: Role, is_new: bool) {
        if let Some(unit) = self.unit(&container.id) {
            return unit.observe(container);
        }
        self.rests_until = None;
        self.units.push(Unit::new(container, role, is_new));
        (self.units).sort_by_key(|it| (it.role != Role::Original, it.container.created));
    }

    pub(super) fn forget(&mut self, id: &str) {
        let Some(index) = self.units.iter().position(|it| it.container.id == id) else {
            return;
        };
        let unit = self.units.remove(index);
        // The user has scaled the service down. A clone is only replaced.
        if unit.is_member && unit.role == Role::Original && self.is_current(&unit) {
            self.set_size(self.scale.requested.saturating_sub(1));
        } else if unit.is_member {
            self.rests_until = Some(Instant::now() + REST);
        }
    }

    pub(super) fn resize(&mut self, to: Scale) -> Result<(), ScaleError> {
        if to.version != self.scale.version {
            return Err(ScaleError::Conflict);
        }
        if to.requested > self.scale.requested {
            self.rests_until = None;
        }
        self.set_size(to.requested);
        // Those that were listed first stay, since the scaler has drained only the rest.
        let mut members: Vec<_> = self.units.iter_mut().filter(|it| it.is_member).collect();
        members.sort_by_key(|it| it.replica().is_none());
        for unit in members.into_iter().skip(to.requested as usize) {
            unit.dismiss();
        }
        Ok(())
    }

    pub(super) fn finish(&mut self, chore: &Chore, outcome: Result<(), String>) {
        if let Work::Copy { .. } = chore.work {
            self.is_copying = false;
            self.copy_failure = outcome.err().map(|error| {
                tracing::warn!(container = chore.id, error, "cannot copy a container");
                let why = format!("its container cannot be copied: {error}");
                (why, Instant::now() + self.copy_backoff.pause())
            });
            if self.copy_failure.is_none() {
                self.copy_backoff = Backoff::new();
            }
        } else if let Some(unit) = self.unit(&chore.id) {
            unit.finish(&chore.work, outcome);
        }
    }

    /// Picks the members, and gives the chores that bring each container to where it should be.
    pub(super) fn plan(&mut self, function: Option<&Function>) -> Vec<Chore> {
        self.pick_members();
        let is_called = function.is_some_and(|it| it.open_calls() > 0);
        let (is_fixed, mut due, mut chores) = (self.source().is_none(), Vec::new(), Vec::new());
        for unit in &mut self.units {
            let work = match unit.is_member {
                true if is_fixed && !unit.is_up() => None,
                true => unit.bring_up(is_called, &mut due),
                false if self.is_copying && !unit.is_leaving => None,
                false => unit.put_away(function, &mut due),
            };
            let id = &unit.container.id;
            chores.extend(work.map(|work| Chore {
                id: id.clone(),
                work,
            }));
        }
        chores.extend(self.copy(is_called, &mut due));
        self.due = due.into_iter().min();
        chores
    }

    /// Whether a trusted replica may call before its address is known.
    pub(super) fn expects_trusted(&self) -> bool {
        self.is_trusted && self.units.iter().any(Unit::is_arriving)
    }

    /// `None` if no container is left whose labels could describe the function.
    pub(super) fn workload(&mut self) -> Option<Workload> {
        let definition = self.source().or_else(|| self.members().next())?;
        let definition = definition.container.clone();
        let (spec, error) = self.declared.read(labels::annotations(&definition));
        self.is_trusted = spec.trusted;
        let others = self.units.iter().filter(|it| !it.is_member);
        let replicas = self.members().chain(others).filter_map(Unit::replica);
        let own = (self.units.iter()).filter(|it| !matches!(it.role, Role::Clone(Some(_))));
        let copy_failure = self.copy_failure.as_ref().map(|it| it.0.clone());
        let has_failed = copy_failure.is_some() || self.members().next().is_some();
        Some(Workload {
            spec,
            error,
            revision: definition.revision,
            created: own.map(|it| it.container.created).min().unwrap_or_default(),
            scale: self.source().map(|_| self.scale),
            replicas: replicas.collect(),
            is_crashing: has_failed && self.members().all(|it| it.is_crashing),
            failure: self.members().find_map(Unit::failure).or(copy_failure),
            ..Workload::default()
        })
    }

    /// What replicas are started from. A container that a stop would remove cannot be it.
    fn source(&self) -> Option<&Unit> {
        let newest = |role: Role| {
            let mut units = self.units.iter();
            units.rfind(|it| it.role == role && !it.container.is_fleeting)
        };
        newest(Role::Original).or_else(|| newest(Role::Template))
    }

    /// Whether it has the function's newest definition.
    fn is_current(&self, unit: &Unit) -> bool {
        let source = self.source();
        let is_like_source =
            |it: &Unit| source.is_none_or(|from| from.container.revision == it.container.revision);
        match &unit.role {
            Role::Template => false,
            Role::Original => is_like_source(unit),
            Role::Clone(None) => source.is_none_or(|it| it.role == Role::Template),
            Role::Clone(Some(of)) => {
                (self.units.iter()).any(|it| it.container.id == *of && is_like_source(it))
            }
        }
    }

    fn pick_members(&mut self) {
        let current: Vec<_> = self.units.iter().map(|it| self.is_current(it)).collect();
        let before: Vec<_> = self.units.iter().map(|it| it.is_member).collect();
        for (unit, &is_current) in self.units.iter_mut().zip(&current) {
            // An older container of the user's serves until Compose, or sleep, stops it.
            let may_serve = is_current || (unit.role == Role::Original && unit.is_up());
            if unit.is_member && !may_serve {
                unit.dismiss();
            } else if may_serve && unit.is_up() && !unit.is_leaving && unit.is_idle() {
                // Someone else may have started it.
                unit.enlist();
            }
        }
        let missing = (self.scale.requested as usize).saturating_sub(self.members().count());
        // An original that is still stopping is waited for: it has the ports and its own files.
        let is_spare = |it: &Unit| match it.role {
            Role::Original => true,
            _ => it.is_idle() && !self.is_copying,
        };
        let spares = self.units.iter_mut().zip(current);
        let spares = spares.filter(|(it, is_current)| *is_current && !it.is_member && is_spare(it));
        spares.take(missing).for_each(|(unit, _)| unit.enlist());
        // A new version makes the scaler look again at which replicas it is draining.
        if !self.units.iter().map(|it| it.is_member).eq(before) {
            self.set_size(self.scale.requested.max(self.members().count() as u32));
        }
    }

    fn copy(&mut self, is_called: bool, due: &mut Vec<Instant>) -> Option<Chore> {
        if self.members().count() >= self.scale.requested as usize {
            self.copy_failure = None;
            return None;
        } else if self.is_copying {
            return None;
        } else if let Some((_, retry_at)) = self.copy_failure
            && Instant::now() < retry_at
        {
            due.push(retry_at);
            return None;
        } else if !is_called && self.rests_until.is_some_and(|it| Instant::now() < it) {
            due.push(Instant::now() + REST_RECHECK);
            return None;
        }
        let id = self.source()?.container.id.clone();
        let numbers = self.units.iter();
        let numbers = numbers.filter_map(|it| it.container.label(NUMBER)?.parse::<u32>().ok());
        let number = numbers.max().unwrap_or(1).saturating_add(1);
        self.is_copying = true;
        let work = Work::Copy { number };
        Some(Chore { id, work })
    }

    fn set_size(&mut self, requested: u32) {
        let version = self.scale.version + 1;
        self.scale = Scale { requested, version };
    }

    fn members(&self) -> impl Iterator<Item = &Unit> {
        self.units.iter().filter(|it| it.is_member)
    }

    fn unit(&mut self, id: &str) -> Option<&mut Unit> {
        self.units.iter_mut().find(|it| it.container.id == id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::docker::container::State;

    fn add(group: &mut Group, id: &str, role: Role) {
        let container = Container {
            id: id.into(),
            state: State::Running,
            ..Container::default()
        };
        group.observe(container, role, false);
    }

    fn copies(group: &mut Group) -> bool {
        let is_copy = |it: &Chore| matches!(it.work, Work::Copy { .. });
        group.plan(None).iter().any(is_copy)
    }

    fn after_a_clones_removal() -> Group {
        let mut group = Group::new();
        add(&mut group, "original", Role::Original);
        add(&mut group, "clone", Role::Clone(Some("original".into())));
        assert!(!copies(&mut group));
        group.forget("clone");
        assert_eq!(group.scale.requested, 2);
        assert!(!copies(&mut group), "`compose down` would leave it behind");
        group
    }

    #[test]
    fn a_removed_clone_is_replaced_after_a_rest() {
        let mut group = after_a_clones_removal();
        assert!(group.due.is_some());
        group.rests_until = group.rests_until.map(|it| it - REST);
        assert!(copies(&mut group));
    }

    #[test]
    fn a_call_or_a_larger_size_ends_the_rest() {
        let mut group = after_a_clones_removal();
        assert!(group.copy(true, &mut Vec::new()).is_some());

        let mut group = after_a_clones_removal();
        let (requested, version) = (3, group.scale.version);
        group.resize(Scale { requested, version }).unwrap();
        assert!(copies(&mut group));
    }
}
