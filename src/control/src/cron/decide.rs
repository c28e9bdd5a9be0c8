//! What a schedule needs at a given time. Times are Unix seconds.

use slimgate_model::Cron;

/// An occurrence that is less late than this still gets a run of its own, so a change of leader
/// costs `@every 1s` none. Five fields never have two occurrences that close.
const DOWNTIME: i64 = 60;

/// A mark further ahead than this came from a clock that was wrong, and is not waited for.
const CORRECTION: i64 = 3 * 3600;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Need {
    /// Nothing until then.
    Wait(i64),
    /// A run, for this occurrence.
    Run(i64),
    /// Its mark moved back to now, with no run.
    Rewind,
    Never,
}

/// `last` is the schedule's mark.
pub(super) fn need(cron: &Cron, last: i64, now: i64) -> Need {
    match cron.next_after(last) {
        _ if last - now > CORRECTION && cron.ever_occurs() => Need::Rewind,
        None => Need::Never,
        Some(next) if next > now => Need::Wait(next),
        Some(next) if now - next < DOWNTIME => Need::Run(next),
        Some(next) => Need::Run(cron.latest_by(now).unwrap_or(next).max(next)),
    }
}

/// The first occurrence that is still to come, and that the mark does not hold back.
pub(super) fn upcoming(cron: &Cron, last: i64, now: i64) -> Option<i64> {
    let is_awaited = (0..=CORRECTION).contains(&(last - now));
    cron.next_after(if is_awaited { last } else { now })
}

#[cfg(test)]
mod tests {
    use super::Need::*;
    use super::*;

    #[test]
    fn a_delay_loses_nothing_and_downtime_gives_one_run() {
        for (text, last, now, expected) in [
            ("* * * * *", 600, 659, Wait(660)),
            ("* * * * *", 600, 660, Run(660)),
            ("* * * * *", 600, 719, Run(660)),
            ("* * * * *", 600, 720, Run(720)),
            ("* * * * *", 600, 11_430, Run(11_400)),
            ("* * * * *", 11_400, 11_430, Wait(11_460)),
            ("@every 1s", 600, 660, Run(601)),
            ("@every 1s", 600, 661, Run(661)),
            ("* * * * *", 11_400, 600, Wait(11_460)),
            ("* * * * *", 11_400, 599, Rewind),
            ("0 0 30 2 *", 11_400, 0, Never),
        ] {
            let cron = Cron::parse(text, None).unwrap();
            assert_eq!(need(&cron, last, now), expected, "{text} {last} {now}");
        }
    }

    #[test]
    fn the_next_time_that_is_shown_heeds_a_mark_only_if_the_firing_does() {
        let cron = Cron::parse("* * * * *", None).unwrap();
        let times = [0, 11_400, 11_401].map(|last| upcoming(&cron, last, 600));
        assert_eq!(times, [660, 11_460, 660].map(Some));
    }
}
