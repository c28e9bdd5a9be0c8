//! A cron expression in its time zone, and when it occurs. Times are Unix seconds.

use croner::parser::{CronParser, FixedTimeRule, Seconds};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, ZonedDateTime};

use crate::job::JobRequest;

/// Room for every value of every field, written out.
const MAX_LENGTH: usize = 1024;

/// Of `@every`, in seconds: 366 days. Without a bound, its next time may be one that no date has.
const LONGEST_PERIOD: i64 = 8784 * 3600;

/// Early in 4960. croner gives up in the year 5000, so a search from here passes every calendar
/// that a year can have, and ends a hundred times sooner than one from today.
const LAST_DECADES: i64 = 94_355_000_000;

/// When a job's schedule occurs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cron(Rhythm);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Rhythm {
    Calendar(Box<croner::Cron>, TimeZone),
    /// At each multiple of so many seconds, so that every node finds the same times.
    Every(i64),
    Never,
}

/// Why a text is not a [`Cron`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidCron {
    /// It is too long to be meant.
    #[error("Schedule is longer than {MAX_LENGTH} characters")]
    TooLong,
    /// It has this many fields.
    #[error(
        "Schedule needs five fields (minute, hour, day, month, weekday) and has {0}; \
         for seconds, write '@every 30s'"
    )]
    FieldCount(usize),
    /// One field cannot be read.
    #[error("Schedule has {text:?} as its {field}; expected {expected}")]
    Field {
        /// Its name.
        field: &'static str,
        /// What it holds.
        text: String,
        /// What it may hold.
        expected: &'static str,
    },
    /// It starts with `@`, and is not known.
    #[error(
        "Schedule is {0:?}; expected @hourly, @daily, @weekly, @monthly, @yearly, or @every \
         with whole seconds up to 8784h, such as '@every 30s' or '@every 1h30m'"
    )]
    Nickname(String),
    /// The zone is not known.
    #[error("TimeZone is {0:?}; expected a name of the IANA database, such as Europe/Paris")]
    Zone(String),
}

#[rustfmt::skip]
const FIELDS: [(&str, &str); 5] = [
    ("minute", "0 to 59, rising ranges, and steps of 1 or more"),
    ("hour", "0 to 23, rising ranges, and steps of 1 or more"),
    ("day", "1 to 31 or L, rising ranges, and steps of 1 or more"),
    ("month", "1 to 12 or JAN to DEC, rising ranges, and steps of 1 or more"),
    ("weekday", "0 to 7 or SUN to SAT, rising ranges, and steps of 1 or more"),
];

impl Cron {
    /// Reads five fields, a nickname or `@every`. With no `zone`, or an empty one, it is in UTC.
    pub fn parse(text: &str, zone: Option<&str>) -> Result<Self, InvalidCron> {
        if text.len() > MAX_LENGTH {
            return Err(InvalidCron::TooLong);
        }
        let zone = match zone.map(str::trim).filter(|it| !it.is_empty()) {
            Some(name) => TimeZone::get(name).map_err(|_| InvalidCron::Zone(name.into()))?,
            None => TimeZone::UTC,
        };
        let fields: Vec<_> = text.split_whitespace().collect();
        let unknown = || InvalidCron::Nickname(text.into());
        let pattern = match fields[..] {
            [first, ref rest @ ..] if first.eq_ignore_ascii_case("@every") => {
                let seconds = period(&rest.join(" ")).ok_or_else(unknown)?;
                return Ok(Self(Rhythm::Every(seconds)));
            }
            [nickname] if nickname.starts_with('@') => pattern(nickname).ok_or_else(unknown)?,
            [_, _, _, _, _] => five_fields(&fields).ok_or_else(|| blame(&fields))?,
            _ => return Err(InvalidCron::FieldCount(fields.len())),
        };
        let cron = Self(Rhythm::Calendar(Box::new(pattern), zone));
        Ok(match cron.next_after(LAST_DECADES) {
            Some(_) => cron,
            None => Self(Rhythm::Never),
        })
    }

    /// False for a date that no year has, such as 30 February.
    pub fn ever_occurs(&self) -> bool {
        !matches!(self.0, Rhythm::Never)
    }

    /// The first occurrence that is later than `time`.
    pub fn next_after(&self, time: i64) -> Option<i64> {
        match &self.0 {
            Rhythm::Calendar(pattern, zone) => {
                let next = pattern.find_next_occurrence(&zoned(time, zone)?, false);
                Some(next.ok()?.timestamp().as_second())
            }
            Rhythm::Every(period) => (time - time.rem_euclid(*period)).checked_add(*period),
            Rhythm::Never => None,
        }
    }

    /// The last occurrence that is not later than `time`.
    pub fn latest_by(&self, time: i64) -> Option<i64> {
        match &self.0 {
            Rhythm::Calendar(pattern, zone) => {
                let latest = pattern.find_previous_occurrence(&zoned(time, zone)?, true);
                Some(latest.ok()?.timestamp().as_second())
            }
            Rhythm::Every(period) => Some(time - time.rem_euclid(*period)),
            Rhythm::Never => None,
        }
    }
}

impl JobRequest {
    /// Reads its `Schedule` and `TimeZone`.
    pub fn cron(&self) -> Result<Cron, InvalidCron> {
        let text = self.schedule.as_deref().unwrap_or_default();
        Cron::parse(text, self.time_zone.as_deref())
    }
}

fn zoned(time: i64, zone: &TimeZone) -> Option<ZonedDateTime> {
    let time = Timestamp::from_second(time).ok()?;
    Some(ZonedDateTime::new(time, zone.clone()))
}

fn period(text: &str) -> Option<i64> {
    let period: SignedDuration = text.parse().ok()?;
    let is_in_range = (1..=LONGEST_PERIOD).contains(&period.as_secs());
    (is_in_range && period.subsec_nanos() == 0).then_some(period.as_secs())
}

fn pattern(text: &str) -> Option<croner::Cron> {
    let parser = CronParser::builder()
        .seconds(Seconds::Disallowed)
        // So `30 2,14 * * *` runs twice on the days when the clocks change, as on any other.
        .fixed_time_rule(FixedTimeRule::NoWildcard);
    parser.build().parse(text).ok()
}

fn five_fields(fields: &[&str]) -> Option<croner::Cron> {
    let field = |field: &&str| Vec::from_iter(field.split(',').map(standard)).join(",");
    pattern(&Vec::from_iter(fields.iter().map(field)).join(" "))
}

/// SlimFaas reads `0/s` as `*/s`, and any other `n/s` as just `n`.
fn standard(item: &str) -> String {
    let number = |text: &str| text.parse::<u16>().ok();
    let parts = item.split_once('/');
    match parts.and_then(|(start, step)| number(start).zip(number(step))) {
        Some((0, step)) => format!("*/{step}"),
        Some((start, 1..)) => start.to_string(),
        _ => item.into(),
    }
}

/// croner's errors do not say which field is wrong, so each is tried alone.
fn blame(fields: &[&str]) -> InvalidCron {
    let is_wrong = |&at: &usize| {
        let mut alone = ["*"; 5];
        alone[at] = fields[at];
        five_fields(&alone).is_none()
    };
    let at = (0..FIELDS.len()).find(is_wrong).unwrap_or_default();
    let (field, expected) = FIELDS[at];
    InvalidCron::Field {
        field,
        text: fields[at].into(),
        expected,
    }
}
