//! The JSON of `SlimFaas/Schedule`, and what it says at a given time.

use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::{Date, Time};
use jiff::tz::{AmbiguousOffset, TimeZone};
use serde::Deserialize;
use serde_json::{Value, json};

use super::FunctionSpec;

/// Times of day at which a function wakes, or its idle timeout changes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schedule {
    zone: TimeZone,
    /// In order, as `timeouts` are.
    wake_ups: Vec<Time>,
    timeouts: Vec<(Time, Duration)>,
    /// The times that are not written as `H:MM`, and have no effect.
    pub skipped: Vec<String>,
}

impl Schedule {
    /// The latest wake-up that is not after `now`.
    pub fn last_wake_up(&self, now: Timestamp) -> Option<Timestamp> {
        let all = self.around(now, self.wake_ups.iter().copied());
        all.filter(|&it| it <= now).max()
    }

    /// The first wake-up after `now`.
    pub fn next_wake_up(&self, now: Timestamp) -> Option<Timestamp> {
        let all = self.around(now, self.wake_ups.iter().copied());
        all.filter(|&it| it > now).min()
    }

    /// The first time after `now` at which it may say something else.
    pub fn next_change(&self, now: Timestamp) -> Option<Timestamp> {
        let timeouts = self.timeouts.iter().map(|it| it.0);
        // A lone timeout ends with its day.
        let times = (self.wake_ups.iter().copied().chain(timeouts)).chain([Time::midnight()]);
        self.around(now, times).filter(|&it| it > now).min()
    }

    /// As the annotation would say it, without the times that have no effect.
    pub fn to_json(&self) -> Value {
        let text = |time: &Time| format!("{:02}:{:02}", time.hour(), time.minute());
        let timeouts = (self.timeouts.iter())
            .map(|(time, timeout)| json!({ "Time": text(time), "Value": timeout.as_secs() }));
        json!({
            "TimeZoneID": self.zone.iana_name(),
            "Default": {
                "WakeUp": Value::from_iter(self.wake_ups.iter().map(text)),
                "ScaleDownTimeout": Value::from_iter(timeouts),
            },
        })
    }

    fn timeout(&self, now: Timestamp) -> Option<Duration> {
        let today = self.zone.to_datetime(now).date();
        let has_begun = |time| self.moment(today, time).is_some_and(|it| it <= now);
        let latest = self.timeouts.iter().rfind(|it| has_begun(it.0));
        let overnight = self.timeouts.last().filter(|_| self.timeouts.len() > 1);
        latest.or(overnight).map(|it| it.1)
    }

    /// Each of `times` yesterday, today and tomorrow, by the zone's calendar.
    fn around(
        &self,
        now: Timestamp,
        times: impl Iterator<Item = Time>,
    ) -> impl Iterator<Item = Timestamp> {
        let today = self.zone.to_datetime(now).date();
        let days = [today.yesterday().ok(), Some(today), today.tomorrow().ok()];
        times
            .flat_map(move |time| (days.into_iter()).filter_map(move |day| self.moment(day?, time)))
    }

    /// A time that the clocks show twice counts the first time, and one that they skip counts as
    /// they jump. So each comes once a day.
    fn moment(&self, day: Date, time: Time) -> Option<Timestamp> {
        let shown = self.zone.to_ambiguous_timestamp(day.to_datetime(time));
        let is_skipped = matches!(shown.offset(), AmbiguousOffset::Gap { .. });
        let earlier = shown.earlier().ok()?;
        match is_skipped {
            true => Some(self.zone.following(earlier).next()?.timestamp()),
            false => Some(earlier),
        }
    }
}

impl FunctionSpec {
    /// The idle timeout that holds at `now`.
    pub fn idle_timeout_at(&self, now: Timestamp) -> Duration {
        (self.schedule.as_ref().and_then(|it| it.timeout(now))).unwrap_or(self.idle_timeout)
    }
}

#[derive(Deserialize)]
struct ScheduleJson {
    #[serde(rename = "TimeZoneID")]
    zone: Option<String>,
    #[serde(rename = "Default")]
    day: Option<DayJson>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct DayJson {
    wake_up: Option<Vec<String>>,
    scale_down_timeout: Option<Vec<TimeoutJson>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct TimeoutJson {
    time: String,
    value: u32,
}

pub(super) fn apply(spec: &mut FunctionSpec, json: &str) -> Result<(), String> {
    let given: ScheduleJson = serde_json::from_str(json).map_err(|error| {
        format!(r#"JSON such as {{"TimeZoneID":"Europe/Paris","Default":{{"WakeUp":["07:00"]}}}} ({error})"#)
    })?;
    let zone = given.zone.filter(|it| !it.trim().is_empty());
    let mut schedule = Schedule {
        zone: TimeZone::get(zone.as_deref().map_or("GB", str::trim))
            .map_err(|_| "a TimeZoneID of the IANA database, such as Europe/Paris or UTC")?,
        wake_ups: Vec::new(),
        timeouts: Vec::new(),
        skipped: Vec::new(),
    };
    let day = given.day.unwrap_or_default();
    for text in day.wake_up.unwrap_or_default() {
        (schedule.wake_ups).extend(time_of_day(text, &mut schedule.skipped)?);
    }
    for TimeoutJson { time, value } in day.scale_down_timeout.unwrap_or_default() {
        let time = time_of_day(time, &mut schedule.skipped)?;
        (schedule.timeouts).extend(time.map(|it| (it, Duration::from_secs(value.into()))));
    }
    schedule.wake_ups.sort();
    schedule.timeouts.sort_by_key(|it| it.0);
    spec.schedule = Some(schedule);
    Ok(())
}

fn time_of_day(text: String, skipped: &mut Vec<String>) -> Result<Option<Time>, &'static str> {
    let number = |it: &str| it.trim().parse::<i32>().ok();
    let Some((hour, minute)) = (text.split_once(':')).and_then(|it| number(it.0).zip(number(it.1)))
    else {
        skipped.push(text);
        return Ok(None);
    };
    let parts = i8::try_from(hour).ok().zip(i8::try_from(minute).ok());
    let time = parts.and_then(|(hour, minute)| Time::new(hour, minute, 0, 0).ok());
    time.map(Some).ok_or("times from 0:00 to 23:59")
}
