//! A schedule that must fire once for each occurrence, whatever happens to the leader.

use std::ops::RangeInclusive;
use std::time::{Duration, SystemTime};

use anyhow::{Result, anyhow};
use serde_json::json;

use super::Finding;
use super::caller::{Caller, expect, in_time};
use super::site::Page;

const PERIOD_SECONDS: u64 = 5;
/// An occurrence this close to the schedule's removal may not have fired yet.
const LAG: Duration = Duration::from_secs(1);
const RUNS: &str = r#"slimgate_job_runs_total{event="accepted",job_name="tick"}"#;

/// The times, since 1970, between which a request took effect.
type Span = RangeInclusive<Duration>;

pub(super) struct Timetable {
    path: String,
    added: Span,
}

impl Timetable {
    pub(super) async fn start(caller: &Caller) -> Result<Self> {
        let schedule = json!({ "Schedule": format!("@every {PERIOD_SECONDS}s") });
        let before = now()?;
        let id = in_time(caller.make("/job-schedules/tick", schedule.to_string(), 201)).await;
        let id = id.map_err(|it| anyhow!("cannot add a schedule: {}", it.text()))?;
        Ok(Self {
            path: format!("/job-schedules/tick/{id}"),
            added: before..=now()?,
        })
    }

    pub(super) async fn finish(self, caller: &Caller) -> Result<Finding> {
        let before = now()?;
        let answer = in_time(caller.call("DELETE", &self.path)).await;
        let answer = answer.and_then(|it| expect(204, it));
        answer.map_err(|it| anyhow!("cannot remove the schedule: {}", it.text()))?;
        let due = occurrences(&self.added, &(before..=now()?));
        // A node's metrics may be an entry behind.
        tokio::time::sleep(LAG).await;
        let runs = Page::of(caller.port()).await?.value(RUNS)? as u64;
        Ok(Finding {
            check: "Runs of a schedule".into(),
            measured: runs.to_string(),
            target: format!("{} to {}", due.start(), due.end()),
            is_met: Some(due.contains(&runs)),
        })
    }
}

fn now() -> Result<Duration> {
    Ok(SystemTime::UNIX_EPOCH.elapsed()?)
}

/// How many there can have been.
fn occurrences(added: &Span, removed: &Span) -> RangeInclusive<u64> {
    let between = |from: &Duration, to: &Duration| {
        (to.as_secs() / PERIOD_SECONDS).saturating_sub(from.as_secs() / PERIOD_SECONDS)
    };
    between(added.end(), &(*removed.start() - LAG))..=between(added.start(), removed.end())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_occurrence_at_either_end_is_in_doubt() {
        let span = |from, to| Duration::from_millis(from)..=Duration::from_millis(to);
        let (added, removed) = (span(6000, 6100), span(27_000, 27_100));
        assert_eq!(occurrences(&added, &removed), 4..=4);
        assert_eq!(occurrences(&span(4900, 5100), &removed), 4..=5);
        assert_eq!(occurrences(&added, &span(25_500, 25_600)), 3..=4);
    }
}
