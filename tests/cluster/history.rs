//! What callers saw of one key, and whether a single copy of it could have shown them that.

use std::time::Duration;

use porcupine_rs::{CheckResult, Model, Operation, check_operations_timeout};

/// A request and its answer. `None` for an answer means that the outcome is unknown.
///
/// No value is written twice, so a value stands for the `ETag` that came with it.
#[derive(Clone, Copy, Debug)]
pub(super) enum Step {
    Read(Option<i64>),
    Set(i64),
    Delete,
    Add {
        by: i64,
        sum: Option<i64>,
    },
    Swap {
        from: Option<i64>,
        to: i64,
        swapped: Option<bool>,
    },
}

#[derive(Clone)]
struct Register;

impl Model for Register {
    type State = Option<i64>;
    type Op = Step;
    type Metadata = ();

    fn init() -> Option<i64> {
        None
    }

    fn step(&held: &Option<i64>, step: &Step) -> (bool, Option<i64>) {
        match *step {
            Step::Read(value) => (value == held, held),
            Step::Set(value) => (true, Some(value)),
            Step::Delete => (true, None),
            Step::Add { by, sum } => {
                let right = held.unwrap_or(0) + by;
                (sum.is_none_or(|sum| sum == right), Some(right))
            }
            Step::Swap { from, to, swapped } => {
                let matches = from == held;
                let next = if matches { Some(to) } else { held };
                (swapped.is_none_or(|swapped| swapped == matches), next)
            }
        }
    }
}

/// Requests that were refused are left out, so one that took effect anyway fails the check.
#[derive(Default)]
pub(super) struct History(Vec<Operation<Register>>);

impl History {
    /// A write with no time of answer may take effect at any moment after it was sent. That
    /// includes after everything else, which is the same as never.
    pub(super) fn push(&mut self, node: usize, sent: i64, answered: Option<i64>, step: Step) {
        self.0.push(Operation {
            client_id: Some(node as u32),
            call_time: sent,
            return_time: answered.unwrap_or(i64::MAX),
            op: step,
            metadata: None,
        });
    }

    /// The check's cost grows with the square of the length, and doubles with each unknown
    /// outcome. So a long run moves on to fresh keys.
    pub(super) fn is_full(&self) -> bool {
        let unknown = self.0.iter().filter(|it| it.return_time == i64::MAX);
        self.0.len() >= 300 || unknown.count() >= 3
    }

    pub(super) fn check(&self) -> CheckResult {
        check_operations_timeout(&self.0, Duration::from_secs(60))
    }

    pub(super) fn describe(&self) -> String {
        let lines = self.0.iter().map(|it| {
            let (node, sent, answered) = (it.client_id.unwrap(), it.call_time, it.return_time);
            format!("{sent}..{answered} at node {node}: {:?}\n", it.op)
        });
        lines.collect()
    }
}

/// Checks steps that follow one another. Those marked `false` were never answered.
fn check(steps: &[(Step, bool)]) -> CheckResult {
    let mut history = History::default();
    for (sent, &(step, answered)) in (0..).step_by(2).zip(steps) {
        history.push(0, sent, answered.then_some(sent + 1), step);
    }
    history.check()
}

fn read(value: i64) -> (Step, bool) {
    (Step::Read(Some(value)), true)
}

fn set(value: i64) -> (Step, bool) {
    (Step::Set(value), true)
}

#[test]
fn the_checker_fails_a_stale_read() {
    assert_eq!(check(&[set(1), set(2), read(2)]), CheckResult::Ok);
    assert_eq!(check(&[set(1), set(2), read(1)]), CheckResult::Illegal);
    let deleted = [set(1), (Step::Delete, true), read(1)];
    assert_eq!(check(&deleted), CheckResult::Illegal);
}

#[test]
fn the_checker_lets_an_unknown_write_apply_late_or_never_but_not_twice() {
    let add = (Step::Add { by: 10, sum: None }, false);
    for (reads, verdict) in [
        ([1, 1], CheckResult::Ok),
        ([1, 11], CheckResult::Ok),
        ([11, 11], CheckResult::Ok),
        ([11, 1], CheckResult::Illegal),
        ([11, 21], CheckResult::Illegal),
    ] {
        let steps = [set(1), add, read(reads[0]), read(reads[1])];
        assert_eq!(check(&steps), verdict, "{reads:?}");
    }
}

#[test]
fn the_checker_fails_two_winners_of_one_compare_and_set() {
    let swap = |to, swapped| {
        let (from, swapped) = (Some(1), Some(swapped));
        (Step::Swap { from, to, swapped }, true)
    };
    assert_eq!(
        check(&[set(1), swap(2, true), swap(3, false)]),
        CheckResult::Ok
    );
    assert_eq!(
        check(&[set(1), swap(2, true), swap(3, true)]),
        CheckResult::Illegal
    );
    assert_eq!(check(&[set(1), swap(2, false)]), CheckResult::Illegal);
}
