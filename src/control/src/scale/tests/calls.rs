//! The first tier: calls and schedules.

use super::*;

fn schedule(zone: &str, day: Value) -> Case {
    size(0)
        .idle()
        .with(SCHEDULE, json!({ "TimeZoneID": zone, "Default": day }))
}

#[test]
fn a_decision_says_why_and_when_to_look_again() {
    let now = Instant::now() + secs(1000);
    let to = |replicas, why| Decision::Resize { replicas, why };
    let hold = |left: Option<Duration>| Decision::Hold {
        until: left.map(|it| now + it),
    };
    let past = |seconds| Some(secs(seconds) + TICK);
    // (minimum, at start), requested, starting, wanted, seconds since the last call
    let cases = [
        ((0, 2), 0, false, false, None, hold(None)),
        ((0, 2), 0, false, true, None, to(2, Called)),
        ((0, 0), 0, false, true, None, to(1, Called)),
        ((3, 1), 1, false, true, None, to(3, Called)),
        ((2, 3), 0, false, false, None, to(2, BelowMinimum)),
        ((1, 3), 1, false, true, None, hold(None)),
        ((0, 1), 3, false, false, Some(9), hold(past(1))),
        ((1, 3), 3, false, false, Some(11), to(1, Idle)),
        ((0, 1), 1, false, true, Some(99), hold(Some(secs(10)))),
        ((0, 1), 1, true, false, Some(20), hold(past(100))),
        ((0, 1), 1, true, false, Some(121), to(0, Idle)),
        ((0, 1), 0, false, false, Some(20), hold(None)),
    ];
    for ((replicas_min, replicas_at_start), requested, is_starting, is_wanted, ago, expected) in
        cases
    {
        let spec = FunctionSpec {
            replicas_min,
            replicas_at_start,
            ..FunctionSpec::default()
        };
        let seen = Seen {
            requested,
            is_starting,
            is_wanted,
            quiet_since: ago.map(|ago| now - secs(ago)),
            idle_timeout: secs(10),
            ..Seen::default()
        };
        assert_eq!(
            decide(&spec, seen, now),
            expected,
            "{replicas_min} {seen:?}"
        );
    }
}

#[test]
fn calls_wake_to_the_start_size_and_idleness_returns_to_the_minimum() {
    assert_eq!(size(0).with(START, 2).called(4).next(), 2);
    assert_eq!(size(3).called(300).next(), 3);
    assert_eq!(size(3).called(301).next(), 0);
    assert_eq!(size(0).with(MIN, 2).idle().next(), 2);
    assert_eq!(size(1).with(MIN, 1).with(START, 3).next(), 1);
    assert_eq!(size(0).with(MIN, 3).with(START, 1).next(), 3);
}

#[test]
fn a_dependency_serves_once_its_start_size_is_ready() {
    let dependency = Workload {
        spec: size(2).with(START, 2).spec(),
        scale: Some(slimgate_model::Scale {
            requested: 2,
            version: 0,
        }),
        ..Workload::default()
    };
    assert!(!serves_dependants(&dependency, 1));
    assert!(serves_dependants(&dependency, 2));
}

#[test]
fn a_wake_up_counts_as_a_call_by_the_date_of_its_own_zone() {
    for (zone, time, now, expected) in [
        ("UTC", "07:00", "2027-01-05T06:59:59Z", 0),
        ("UTC", "07:00", "2027-01-05T07:04:00Z", 1),
        ("UTC", "07:00", "2027-01-05T07:06:00Z", 0),
        ("UTC", "23:58", "2027-01-05T00:01:00Z", 1),
        ("Asia/Tokyo", "8:00", "2027-01-04T23:01:00Z", 1),
        ("Asia/Tokyo", "8:00", "2027-01-05T00:01:00Z", 0),
        ("Pacific/Honolulu", "17:00", "2027-01-05T03:01:00Z", 1),
        // With no zone it is Britain's, which is an hour ahead in summer.
        ("", "07:00", "2027-07-05T06:01:00Z", 1),
        ("UTC", "seven", "2027-01-05T07:01:00Z", 0),
    ] {
        let mut case = schedule(zone, json!({ "WakeUp": [time] })).at(now);
        assert_eq!(case.next(), expected, "{time} in {zone} at {now}");
    }
}

#[test]
fn a_time_that_the_clocks_skip_or_repeat_fires_once_a_day() {
    let spec = schedule("Europe/Berlin", json!({ "WakeUp": ["02:30"] })).spec();
    let fired = |from: &str| {
        let from: Timestamp = from.parse().unwrap();
        let minutes = (0..3 * 24 * 60).map(|minute| from + secs(minute * 60));
        let mut due: Vec<_> = minutes.filter_map(|now| due_wake_up(&spec, now)).collect();
        due.dedup();
        let planned = spec.schedule.as_ref().unwrap().next_wake_up(due[0]);
        assert_eq!(planned, Some(due[1]));
        Vec::from_iter(due.iter().map(|it| it.strftime("%d %H:%M").to_string()))
    };
    let (spring, autumn) = ("2027-03-27T00:00:00Z", "2027-10-30T00:00:00Z");
    assert_eq!(fired(spring), ["27 01:30", "28 01:00", "29 00:30"]);
    assert_eq!(fired(autumn), ["30 00:30", "31 00:30", "01 01:30"]);
}

#[test]
fn the_idle_timeout_follows_the_time_of_day() {
    let (day, night) = (
        json!({ "Time": "09:00", "Value": 3600 }),
        json!({ "Time": "20:00", "Value": 30 }),
    );
    for (timeouts, now, expected) in [
        (json!([day, night]), "03:00", 0),
        (json!([night, day]), "09:00", 2),
        (json!([night, day]), "20:00", 0),
        // A lone one does not last overnight.
        (json!([night]), "03:00", 2),
        (json!([night]), "21:00", 0),
    ] {
        let case = schedule("UTC", json!({ "ScaleDownTimeout": timeouts }));
        let mut case = case.called(45).at(&format!("2027-01-05T{now}:00Z"));
        case.size = 2;
        assert_eq!(case.next(), expected, "{timeouts} at {now}");
    }
}

#[test]
fn a_bad_zone_or_time_is_that_function_s_error() {
    for (json, expected) in [
        (r#"{"TimeZoneID":"Mars/Olympus"}"#, "IANA"),
        (r#"{"Default":{"WakeUp":["24:00"]}}"#, "0:00 to 23:59"),
    ] {
        let errors = FunctionSpec::from_annotations([(SCHEDULE, json)]).unwrap_err();
        assert!(errors[0].expected.contains(expected), "{errors:?}");
    }
}
