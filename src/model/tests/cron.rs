//! When cron expressions occur, and which are refused.

#![cfg(test)]

use jiff::Timestamp;
use slimgate_model::{Cron, InvalidCron};

/// Reads `2031-03-05T10:07`, in UTC.
fn at(time: &str) -> i64 {
    let time: Timestamp = format!("{time}Z").parse().unwrap();
    time.as_second()
}

/// Checks the occurrences that follow `from`, searching forwards and backwards.
#[track_caller]
fn occurs(text: &str, zone: Option<&str>, from: &str, times: &[&str]) {
    let (cron, mut last) = (Cron::parse(text, zone).unwrap(), at(from));
    for (index, time) in times.iter().enumerate() {
        let next = at(time);
        assert_eq!(cron.next_after(last), Some(next), "{text}: {time}");
        assert_eq!(cron.next_after(next - 1), Some(next), "{text}: {time}");
        assert_eq!(cron.latest_by(next), Some(next), "{text}: {time}");
        if index > 0 {
            assert_eq!(cron.latest_by(next - 1), Some(last), "{text}: {time}");
        }
        last = next;
    }
}

const WEDNESDAY: &str = "2031-03-05T10:07";

#[test]
fn slimfaas_expressions_keep_their_meaning() {
    for (text, times) in [
        ("*/20 * * * *", ["2031-03-05T10:20", "2031-03-05T10:40"]),
        ("0/20 * * * *", ["2031-03-05T10:20", "2031-03-05T10:40"]),
        ("5/20 * * * *", ["2031-03-05T11:05", "2031-03-05T12:05"]),
        ("5/20,9 * * * *", ["2031-03-05T10:09", "2031-03-05T11:05"]),
        ("5-59/20 * * * *", ["2031-03-05T10:25", "2031-03-05T10:45"]),
        ("*/90 * * * *", ["2031-03-05T11:00", "2031-03-05T12:00"]),
        ("30 6 * * 1-5", ["2031-03-06T06:30", "2031-03-07T06:30"]),
        ("0 0 15 * 0", ["2031-03-09T00:00", "2031-03-15T00:00"]),
        ("0 0 0/10 * *", ["2031-03-11T00:00", "2031-03-21T00:00"]),
        ("0 0 */10 * 0", ["2031-03-09T00:00", "2031-03-11T00:00"]),
        (
            " 05\t06  * * *\r\n",
            ["2031-03-06T06:05", "2031-03-07T06:05"],
        ),
    ] {
        occurs(text, None, WEDNESDAY, &times);
    }
}

#[test]
fn the_usual_additions_are_read() {
    for (text, times) in [
        ("0 0 * * 7", ["2031-03-09T00:00", "2031-03-16T00:00"]),
        ("0 0 ? * sat-SUN", ["2031-03-08T00:00", "2031-03-09T00:00"]),
        ("0 0 1 jan,Jul *", ["2031-07-01T00:00", "2032-01-01T00:00"]),
        ("0 0 L * *", ["2031-03-31T00:00", "2031-04-30T00:00"]),
        ("0 0 * * MON#2", ["2031-03-10T00:00", "2031-04-14T00:00"]),
        ("0 0 29 2 *", ["2032-02-29T00:00", "2036-02-29T00:00"]),
        ("@hourly", ["2031-03-05T11:00", "2031-03-05T12:00"]),
        ("@daily", ["2031-03-06T00:00", "2031-03-07T00:00"]),
        ("@WEEKLY", ["2031-03-09T00:00", "2031-03-16T00:00"]),
        ("@monthly", ["2031-04-01T00:00", "2031-05-01T00:00"]),
        ("@yearly", ["2032-01-01T00:00", "2033-01-01T00:00"]),
        ("@every 2s", ["2031-03-05T10:07:02", "2031-03-05T10:07:04"]),
        ("@every 1h30m", ["2031-03-05T10:30", "2031-03-05T12:00"]),
    ] {
        occurs(text, Some(""), WEDNESDAY, &times);
    }
}

const BERLIN: Option<&str> = Some("Europe/Berlin");

#[test]
fn a_time_that_the_clocks_skip_occurs_as_they_jump() {
    let times = ["2027-03-27T01:30", "2027-03-28T01:00", "2027-03-29T00:30"];
    occurs("30 2 * * *", BERLIN, "2027-03-27T00:00", &times);
    let times = ["2027-03-28T01:00", "2027-03-28T12:30"];
    occurs("30 2,14 * * *", BERLIN, "2027-03-28T00:00", &times);
    let times = ["2027-03-28T00:30", "2027-03-28T01:30"];
    occurs("30 * * * *", BERLIN, "2027-03-28T00:00", &times);
}

#[test]
fn a_time_that_the_clocks_show_twice_occurs_once() {
    let times = ["2027-10-30T00:30", "2027-10-31T00:30", "2027-11-01T01:30"];
    occurs("30 2 * * *", BERLIN, "2027-10-30T00:00", &times);
    let times = ["2027-10-31T00:30", "2027-10-31T13:30"];
    occurs("30 2,14 * * *", BERLIN, "2027-10-31T00:00", &times);
    let times = ["2027-10-31T00:30", "2027-10-31T01:30", "2027-10-31T02:30"];
    occurs("30 * * * *", BERLIN, "2027-10-31T00:00", &times);
}

#[test]
fn a_date_that_no_year_has_parses_and_never_occurs() {
    for text in ["0 0 30 2 *", "* * 31 4,6 *"] {
        let cron = Cron::parse(text, BERLIN).unwrap();
        assert!(!cron.ever_occurs());
        assert_eq!(cron.next_after(at(WEDNESDAY)), None);
    }
}

#[test]
fn a_refusal_names_its_cause() {
    for (text, cause) in [
        ("", "and has 0"),
        ("* * * *", "and has 4"),
        ("*/2 * * * * *", "and has 6"),
        ("*/0 * * * *", r#""*/0" as its minute"#),
        ("0/0 * * * *", r#""0/0" as its minute"#),
        ("5/0 * * * *", r#""5/0" as its minute"#),
        ("*/-1 * * * *", "as its minute"),
        ("1,60 * * * *", "as its minute"),
        ("60/5 * * * *", "as its minute"),
        ("soon * * * *", "as its minute"),
        ("* 24 * * *", "as its hour"),
        ("* 22-2 * * *", "as its hour"),
        ("* * 0 * *", "as its day"),
        ("* * 1, * *", "as its day"),
        ("* * * 13 *", "as its month"),
        ("* * * é *", "as its month"),
        ("* * * * 8", "as its weekday"),
        ("@reboot", "expected @hourly"),
        ("@every", "whole seconds"),
        ("@every 0s", "whole seconds"),
        ("@every -5s", "whole seconds"),
        ("@every 8784h1s", "up to 8784h"),
        ("@every 1500ms", "whole seconds"),
    ] {
        let error = Cron::parse(text, None).unwrap_err().to_string();
        assert!(error.contains(cause), "{text}: {error}");
    }
    let long = format!("{}1 * * * *", "1,".repeat(600));
    assert_eq!(Cron::parse(&long, None), Err(InvalidCron::TooLong));
    let unknown = InvalidCron::Zone("Mars/Olympus".into());
    assert_eq!(Cron::parse("@daily", Some("Mars/Olympus")), Err(unknown));
}
