//! How the soak's requests ended, by kind.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::Finding;
use super::caller::Failure;
use super::pace::Ended;
use super::traffic::Kind;
use crate::report::Table;

/// Of each kind's failures between faults.
const SHOWN: u64 = 3;

#[derive(Default)]
pub(super) struct Tally {
    kinds: BTreeMap<Kind, Counts>,
    unsent: u64,
}

#[derive(Default)]
struct Counts {
    right: u64,
    refused: u64,
    broken: u64,
    wrong: u64,
    /// Those of the last three that met no fault.
    unexcused: u64,
    slowest: Duration,
}

impl Tally {
    /// `calm_since` is the end of the last fault, unless one is under way.
    pub(super) fn add(&mut self, ended: Ended, calm_since: Option<Instant>) {
        let counts = self.kinds.entry(ended.kind).or_default();
        counts.slowest = counts.slowest.max(ended.took);
        *match ended.outcome {
            Ok(()) => &mut counts.right,
            Err(Failure::Refused(_)) => &mut counts.refused,
            Err(Failure::Broken(_)) => &mut counts.broken,
            Err(Failure::Wrong(_)) => &mut counts.wrong,
        } += 1;
        if let Err(failure) = ended.outcome
            && calm_since.is_some_and(|since| since <= ended.due)
        {
            counts.unexcused += 1;
            if counts.unexcused <= SHOWN {
                eprintln!("between faults, {:?}: {}", ended.kind, failure.text());
            }
        }
    }

    pub(super) fn with_unsent(self, unsent: u64) -> Self {
        Self { unsent, ..self }
    }

    /// With a tally of other kinds.
    pub(super) fn with(mut self, other: Self) -> Self {
        self.kinds.extend(other.kinds);
        self.unsent += other.unsent;
        self
    }

    pub(super) fn table(&self) -> Table {
        let mut table = Table::new(&["Request", "Right", "429 or 503", "Broken", "Slowest s"]);
        for (kind, it) in &self.kinds {
            let counts = [it.right, it.refused, it.broken].map(|it| it.to_string());
            let slowest = format!("{:.1}", it.slowest.as_secs_f64());
            table.row(
                [format!("{kind:?}")]
                    .into_iter()
                    .chain(counts)
                    .chain([slowest]),
            );
        }
        table
    }

    pub(super) fn findings(&self) -> [Finding; 2] {
        let sum = |count: fn(&Counts) -> u64| self.kinds.values().map(count).sum::<u64>();
        let all = sum(|it| it.right + it.refused + it.broken + it.wrong) + self.unsent;
        let none = |check: &str, count: u64| Finding {
            check: check.into(),
            measured: format!("{count} of {all}"),
            target: "None".into(),
            is_met: Some(count == 0),
        };
        [
            none("Wrong answers", sum(|it| it.wrong)),
            none(
                "Failures between faults",
                sum(|it| it.unexcused) + self.unsent,
            ),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_excuses_a_refusal_that_it_overlaps_and_no_wrong_answer() {
        let due = Instant::now();
        let verdicts = |outcome, calm_since| {
            let (mut tally, kind, took) = (Tally::default(), Kind::Call, Duration::ZERO);
            tally.add(
                Ended {
                    kind,
                    due,
                    took,
                    outcome,
                },
                calm_since,
            );
            tally.findings().map(|it| it.is_met.unwrap())
        };
        let refused = || Err(Failure::Refused(String::new()));
        let later = due + Duration::from_secs(1);
        assert_eq!(verdicts(Ok(()), Some(due)), [true, true]);
        assert_eq!(verdicts(refused(), None), [true, true]);
        assert_eq!(verdicts(refused(), Some(later)), [true, true]);
        assert_eq!(verdicts(refused(), Some(due)), [true, false]);
        let wrong = Err(Failure::Wrong(String::new()));
        assert_eq!(verdicts(wrong, None), [false, true]);
    }
}
