//! The second tier: triggers, policies and windows.

use super::*;

const UP: &str = "ScaleUp";
const DOWN: &str = "ScaleDown";

#[test]
fn triggers_never_wake_and_the_highest_wins() {
    assert_eq!(size(0).idle().average(900.0, 10.0).next(), 0);
    assert_eq!(size(2).average(110.0, 25.0).next(), 5);
    assert_eq!(size(3).average(20.0, 10.0).value(60.0, 40.0).next(), 5);
    assert_eq!(size(7).average(0.7, 0.1).next(), 7);
    let mut capped = size(8).value(45.0, 30.0).max(10);
    assert_eq!(capped.next(), 10);
    assert_eq!(capped.restraints, [Restraint::ReplicaMax]);
}

#[test]
fn zero_needs_both_tiers_and_an_active_function_keeps_its_start_size() {
    assert_eq!(size(4).idle().average(3.0, 10.0).next(), 1);
    assert_eq!(size(4).idle().average(0.0, 10.0).next(), 0);
    assert_eq!(size(4).with(START, 3).average(0.0, 10.0).next(), 3);
    assert_eq!(size(4).with(START, 0).average(0.0, 10.0).next(), 1);
}

#[test]
fn no_data_is_not_zero_load() {
    assert_eq!(size(5).average(20.0, 10.0).average(NO_DATA, 10.0).next(), 5);
    assert_eq!(size(2).average(50.0, 10.0).average(NO_DATA, 10.0).next(), 5);
    assert_eq!(size(2).idle().average(NO_DATA, 10.0).next(), 2);
    assert_eq!(size(2).idle().average(0.0, 0.0).next(), 2);

    let mut unscraped = size(8).pace(DOWN, 0, &[]).average(NO_DATA, 10.0);
    assert_eq!(unscraped.after(3600), 8);
    unscraped.gap = Some("half of the scrapes failed".into());
    assert_eq!(unscraped.reads(5, 40.0), 8);
    assert_eq!(unscraped.restraints, [Restraint::MissingMetric]);
}

#[test]
fn a_value_that_is_no_load_holds_the_size_and_is_reported() {
    let mut case = size(4).pace(DOWN, 0, &[]).average(NO_DATA, 10.0);
    for value in [f64::NAN, f64::INFINITY, -1.0] {
        assert_eq!(case.reads(5, value), 4);
        let error = case.reading().verdicts.remove(0).wants.unwrap_err();
        assert!(error.contains(&value.to_string()), "{error}");
    }
}

#[test]
fn a_value_trigger_counts_only_ready_replicas() {
    let mut case = size(2).value(60.0, 30.0);
    case.ready = Some(2);
    for _ in 0..60 {
        assert_eq!(case.after(5), 4);
    }
    let mut case = size(4).pace(DOWN, 0, &[]).value(31.0, 30.0);
    for ready in [2, 0] {
        case.ready = Some(ready);
        assert_eq!(case.after(5), 4);
    }
}

#[test]
fn a_rise_takes_the_largest_step_from_the_size_at_the_start_of_the_period() {
    let mut case = size(2).average(400.0, 25.0);
    assert_eq!([case.next(), case.after(10), case.after(6)], [6, 6, 12]);
    assert_eq!(case.restraints, [Restraint::ScaleUpPolicy]);

    let mut case = size(1).average(2.0, 1.0);
    assert_eq!([case.next(), case.reads(1, 99.0)], [2, 5]);
    // A percentage is not also a number of replicas.
    assert_eq!(size(200).average(999.0, 1.0).next(), 400);
    assert_eq!(
        size(1)
            .pace(UP, 0, &[("Percent", 10, 15)])
            .average(9.0, 1.0)
            .next(),
        2
    );
    assert_eq!(
        size(1)
            .pace(UP, 0, &[("Pods", 0, 15)])
            .average(9.0, 1.0)
            .next(),
        1
    );
}

#[test]
fn a_fall_takes_the_smallest_step_and_a_spent_policy_holds() {
    let policies = [("Percent", 50, 60), ("Pods", 2, 60)];
    let mut case = size(10).average(5.0, 10.0).pace(DOWN, 0, &policies);
    assert_eq!([case.next(), case.after(30), case.after(31)], [8, 8, 6]);

    let mut case = size(5).average(0.0, 10.0).pace(DOWN, 0, &[("Pods", 1, 60)]);
    assert_eq!([case.next(), case.after(1), case.after(60)], [4, 4, 3]);
    let half = [("Percent", 50, 15)];
    assert_eq!(
        size(1)
            .idle()
            .average(0.0, 10.0)
            .pace(DOWN, 0, &half)
            .next(),
        0
    );
}

#[test]
fn the_down_window_keeps_the_highest_wish_and_never_raises() {
    let mut case = size(6).average(20.0, 10.0);
    (case.history).note_wanted(&case.spec().scale, 5, case.now);
    assert_eq!([case.after(120), case.after(180), case.after(1)], [5, 5, 2]);

    let mut case = size(2).average(400.0, 25.0);
    assert_eq!([case.next(), case.reads(20, 0.0)], [6, 6]);
    assert_eq!(case.restraints, [Restraint::ScaleDownWindow]);
}

#[test]
fn a_value_that_keeps_crossing_its_threshold_causes_no_fall() {
    let mut case = size(2).average(NO_DATA, 10.0);
    for value in [21.0, 19.0].repeat(100) {
        assert_eq!(case.reads(10, value), 3);
    }
}

#[test]
fn the_up_window_waits_after_a_change_that_was_made() {
    let mut case = size(1).pace(UP, 60, &[]).average(2.0, 1.0);
    assert_eq!(
        [case.next(), case.reads(30, 4.0), case.after(31)],
        [2, 2, 4]
    );

    let mut case = size(3).with(START, 3).pace(UP, 60, &[]).average(0.0, 1.0);
    assert_eq!([case.next(), case.reads(1, 7.0)], [3, 7]);
}

#[test]
fn a_new_leader_keeps_the_size_until_it_has_seen_enough() {
    for (window, patience) in [(300, 300), (0, 60)] {
        let mut case = size(8).pace(DOWN, window, &[]).average(10.0, 10.0);
        case.history = History::inherited(8, case.now);
        assert_eq!([case.next(), case.after(patience)], [8, 8]);
        assert_eq!(case.restraints, [Restraint::NewLeader]);
        assert_eq!(case.after(1), 1);
    }
}

#[test]
fn nothing_rises_while_a_replica_cannot_start() {
    let mut case = size(2).average(60.0, 10.0);
    case.has_failure = true;
    assert_eq!(case.next(), 2);
    assert_eq!(case.reads(301, 10.0), 1);
}

#[test]
fn a_minimum_above_the_maximum_wins_and_nothing_swings() {
    let mut case = size(0)
        .with(MIN, 5)
        .max(2)
        .pace(DOWN, 0, &[])
        .average(NO_DATA, 10.0);
    for (value, last_call) in [(0.0, None), (999.0, Some(0)), (0.0, Some(0))].repeat(10) {
        case.last_call = last_call;
        assert_eq!(case.reads(10, value), 5);
    }
}
