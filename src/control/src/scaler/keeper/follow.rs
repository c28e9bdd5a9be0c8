//! How a function's task follows its schedule and its triggers.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::Keeper;
use crate::scale::{History, Reading, Restraint, due_wake_up, most_replicas};
use crate::scaler::sampler::{Urge, may_read_calls};
use crate::scaler::talk::Message;

/// A timer does not follow the wall clock when that is set, or when the machine sleeps.
const SCHEDULE_RECHECK: Duration = Duration::from_secs(60);
/// Periods and windows are whole seconds, and need not end at a reading.
const PACE_RECHECK: Duration = Duration::from_secs(1);

impl Keeper {
    /// A scheduled wake-up is a wake like any other, so it starts the dependencies too.
    pub(super) fn follow_schedule(&mut self) {
        let due = due_wake_up(&self.function.workload().spec, Timestamp::now());
        if due > self.wake_up {
            self.wake_up = due;
            self.is_scheduled = self.function.workload().requested() == 0;
            self.bell.ring(&self.function);
        }
        self.is_scheduled &= due.is_some();
    }

    pub(super) fn next_schedule_check(&self) -> Option<Instant> {
        let now = Timestamp::now();
        let next = (self.function.workload().spec.schedule.as_ref())?.next_change(now)?;
        Some(Instant::now() + (next.duration_since(now).unsigned_abs()).min(SCHEDULE_RECHECK))
    }

    /// Has the sampler read the triggers for as long as they count, and at once when calls pile up.
    pub(super) fn follow_triggers(&mut self, leads: bool) {
        let (workload, name) = (self.function.workload(), self.function.name());
        let triggers = &workload.spec.scale.triggers;
        // The age of calls decides when a function may shrink whose orchestrator picks the victims.
        let needs_load = |it| workload.picks_victims || may_read_calls(it);
        if self.function.load().is_none() && triggers.iter().any(needs_load) {
            self.bell.measure(&self.function);
        }
        let size = workload.requested() as u32;
        let has_triggers = size > 0 && !triggers.is_empty();
        let has_taken_over = std::mem::take(&mut self.has_taken_over);
        let mut ledger = self.bell.ledger.lock();
        if has_taken_over || ledger.is_sampled != (leads && has_triggers) {
            (ledger.is_sampled, ledger.reading) = (leads && has_triggers, Reading::default());
            ledger.history = match has_taken_over {
                true => History::inherited(size, Instant::now()),
                false => History::default(),
            };
            if ledger.is_sampled {
                self.shared.inbox.urge(name.clone(), Urge::Begin);
            }
        }
        // It may have woken before this node has heard of that, so the size need not be above zero.
        let can_grow = !triggers.is_empty() && size < most_replicas(&workload.spec);
        if self.bell.is_alarmed.swap(false, SeqCst) && can_grow {
            match leads {
                true => self.shared.inbox.urge(name.clone(), Urge::Alarm),
                false => self.shared.tell(&Message::PileUp(name.clone())),
            }
        }
    }

    /// When to look again, if a policy or a window is what holds the size.
    pub(super) fn next_pace_check(&self) -> Option<Instant> {
        let (workload, now) = (self.function.workload(), Instant::now());
        let advice = (self.bell.ledger.lock().advice(&workload, now))
            .filter(|_| workload.scale.is_some())?;
        (advice.restraints.into_iter().any(Restraint::ends_with_time)).then(|| now + PACE_RECHECK)
    }
}
