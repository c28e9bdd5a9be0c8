//! What a claimed run needs next, from its note and from what the orchestrator reports of it.

use slimgate_model::job::{RunInfo, RunPhase};
use slimgate_store::calls::State;

use super::note::Note;

const LOST: &str = "the orchestrator no longer has the run, and its end was not seen";

/// Times are the store's, in milliseconds.
#[derive(Clone, Copy)]
pub(super) struct Facts<'a> {
    pub(super) note: &'a Note,
    pub(super) seen: Option<&'a RunInfo>,
    /// Whether the orchestrator makes the further tries itself.
    pub(super) retries_itself: bool,
    pub(super) backoff_limit: u32,
    pub(super) ttl: u64,
    /// From when a try that was made, and is not reported, counts as lost.
    pub(super) lost_at: u64,
    pub(super) now: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// Until there is news, or until this time.
    Wait(Option<u64>),
    /// Asks for the try with this number.
    Start(u32),
    Record(State, Note),
}

impl Facts<'_> {
    /// The report, unless it is still about an earlier try.
    pub(super) fn report(&self) -> Option<&RunInfo> {
        let awaited = self.note.tries + u32::from(self.note.retry_at.is_some());
        (self.seen).filter(|it| self.retries_itself || it.tries >= awaited)
    }

    /// For a run that fails with no try to show for it.
    pub(super) fn abandon(&self, why: &str) -> Step {
        let note = Note {
            retry_at: None,
            listed_for: self.seen.is_none().then_some(self.ttl),
            ..self.note.clone()
        };
        Step::Record(State::Failed, note.with_error(why))
    }

    fn after_failure(&self, mut note: Note) -> Step {
        if self.retries_itself || note.tries > self.backoff_limit {
            note.listed_for = self.seen.is_none().then_some(self.ttl);
            return Step::Record(State::Failed, note);
        }
        // 2, 4, 8 and 16 s, then 30 s each time.
        note.retry_at = Some(self.now + (1000 << note.tries.min(5)).min(30_000));
        Step::Record(State::Running, note)
    }
}

pub(super) fn decide(facts: Facts) -> Step {
    let Facts { note, now, .. } = facts;
    let made = |tries: u32, exit_code| Note {
        tries: tries.max(note.tries).max(1),
        exit_code,
        ..Note::default()
    };
    let Some(report) = facts.report() else {
        return match note.retry_at {
            Some(due) if now < due => Step::Wait(Some(due)),
            Some(_) => Step::Start(note.tries + 1),
            None if note.tries == 0 => Step::Start(1),
            None if now < facts.lost_at => Step::Wait(Some(facts.lost_at)),
            None => facts.after_failure(made(0, None).with_error(LOST)),
        };
    };
    match report.phase {
        RunPhase::Succeeded => {
            let note = made(report.tries, report.exit_code.or(Some(0)));
            Step::Record(State::Succeeded, note)
        }
        RunPhase::Failed => {
            let why = match (&report.error, report.exit_code) {
                (Some(error), _) => error.clone(),
                (None, Some(code)) => format!("it exited with the code {code}"),
                (None, None) => "it failed, and the orchestrator does not say why".into(),
            };
            facts.after_failure(made(report.tries, report.exit_code).with_error(&why))
        }
        // Another leader made this try, and was gone before it could say so.
        _ if report.tries.max(1) > note.tries => {
            Step::Record(State::Running, made(report.tries, None))
        }
        _ => Step::Wait(None),
    }
}

#[cfg(test)]
mod tests {
    use RunPhase::{Failed, Pending, Running, Succeeded};
    use slimgate_model::job::{JobDefinition, JobRequest};

    use super::*;

    /// At the time 100, for a job with one retry. Gives the step in a few words.
    fn step(
        (tries, retry_at): (u32, Option<u64>),
        seen: Option<(u32, RunPhase)>,
        edit: fn(&mut Facts),
    ) -> String {
        let order = JobDefinition::default().order(&JobRequest::default(), "id", 0, 0);
        let seen = seen.map(|(tries, phase)| RunInfo {
            tries,
            phase,
            ..order.pending()
        });
        let note = Note {
            tries,
            retry_at,
            ..Note::default()
        };
        let mut facts = Facts {
            note: &note,
            seen: seen.as_ref(),
            retries_itself: false,
            backoff_limit: 1,
            ttl: 9,
            lost_at: 150,
            now: 100,
        };
        edit(&mut facts);
        match decide(facts) {
            Step::Record(state, note) => format!("{state:?} {} {:?}", note.tries, note.retry_at),
            step => format!("{step:?}"),
        }
    }

    #[test]
    fn no_try_is_asked_for_twice_wherever_the_last_leader_stopped() {
        for (note, seen, expected) in [
            ((0, None), None, "Start(1)"),
            ((0, None), Some((1, Pending)), "Running 1 None"),
            ((0, None), Some((1, Succeeded)), "Succeeded 1 None"),
            ((0, None), Some((1, Failed)), "Running 1 Some(2100)"),
            ((1, None), Some((1, Running)), "Wait(None)"),
            ((1, None), None, "Wait(Some(150))"),
            ((1, Some(101)), Some((1, Failed)), "Wait(Some(101))"),
            ((1, Some(100)), Some((1, Failed)), "Start(2)"),
            ((1, Some(100)), None, "Start(2)"),
            ((1, Some(100)), Some((2, Running)), "Running 2 None"),
            ((2, None), Some((1, Failed)), "Wait(Some(150))"),
            ((2, None), Some((2, Failed)), "Failed 2 None"),
        ] {
            assert_eq!(step(note, seen, |_| ()), expected, "{note:?} {seen:?}");
        }
    }

    #[test]
    fn a_lost_try_has_failed_and_the_pauses_grow_to_half_a_minute() {
        let lost = |tries| step((tries, None), None, |it| it.lost_at = 100);
        assert_eq!([1, 2].map(lost), ["Running 1 Some(2100)", "Failed 2 None"]);
        for (tries, due) in [(2, 4100), (4, 16_100), (5, 30_100), (99, 30_100)] {
            let step = step((tries, None), Some((tries, Failed)), |it| {
                it.backoff_limit = 99
            });
            assert_eq!(step, format!("Running {tries} Some({due})"));
        }
    }

    #[test]
    fn an_orchestrator_that_retries_is_never_asked_for_a_second_try() {
        let step = |seen| {
            step((1, None), seen, |it| {
                (it.retries_itself, it.lost_at) = (true, 0)
            })
        };
        assert_eq!(step(Some((0, Pending))), "Wait(None)");
        assert_eq!(step(Some((1, Failed))), "Failed 1 None");
        assert_eq!(step(None), "Failed 1 None");
    }
}
