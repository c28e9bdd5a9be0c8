//! Nodes are digits, and the address of node 1 is `a`, of node 2 `b`, and so on.

use std::time::Duration;

use tokio::time::Instant;

use crate::cluster::plan::Step::{AddLearner, HandOver, Move, Promote, Remove};
use crate::cluster::plan::{Absences, Members, Seat, Step, founders, next_step, unseat_outdated};
use crate::message::Report;

fn ids(digits: &str) -> impl Iterator<Item = Option<u64>> {
    digits
        .chars()
        .map(|digit| digit.to_digit(10).map(u64::from))
}

fn address(number: u64) -> String {
    char::from(b'a' + number as u8 - 1).into()
}

/// `-` is a silent address. Every node has this same list.
fn seats(list: &str, cluster: Option<u64>) -> Vec<Seat> {
    let report = |node| Report {
        node,
        cluster,
        listed: ids(list).collect(),
        applied: None,
        had_data: false,
        volume: Default::default(),
        level: 1,
        is_stopping: false,
    };
    let seat = |(number, node): (u64, Option<u64>)| Seat {
        address: address(number),
        report: node.map(report),
    };
    (1..).zip(ids(list)).map(seat).collect()
}

fn relist(seats: &mut [Seat], list: &str) {
    for seat in seats {
        seat.report.as_mut().unwrap().listed = ids(list).collect();
    }
}

fn members(voters: &str, learners: &[(u64, &str)], caught_up: &str) -> Members {
    let learners = learners.iter().map(|&(node, at)| (node, at.to_owned()));
    Members {
        addresses: ids(voters)
            .flatten()
            .map(|node| (node, address(node)))
            .chain(learners)
            .collect(),
        voters: ids(voters).flatten().collect(),
        caught_up: ids(caught_up).flatten().collect(),
    }
}

#[test]
fn only_the_first_founds_and_only_when_all_are_empty_and_agree() {
    assert!(
        founders(1, &seats("123", None))
            .unwrap()
            .into_keys()
            .eq([1, 2, 3])
    );
    let mut damaged = seats("123", None);
    damaged[2].report.as_mut().unwrap().had_data = true;
    let mut reordered = seats("123", None);
    relist(&mut reordered[1..2], "213");
    for (me, seats, why) in [
        (2, seats("123", None), "only the first"),
        (4, seats("123", None), "no address"),
        (1, seats("12-", None), "c has not answered"),
        (1, seats("121", None), "listed twice"),
        (1, seats("123", Some(5)), "has data"),
        (1, damaged, "c has set damaged data aside"),
        (1, reordered, "b has another peer list"),
    ] {
        let refusal = founders(me, &seats).unwrap_err();
        assert!(refusal.contains(why), "{refusal}");
    }
}

#[test]
fn the_leader_takes_one_step_at_a_time_and_adds_first() {
    for (list, members, step) in [
        ("123", members("123", &[], "123"), None),
        ("12-", members("123", &[], "12"), None),
        (
            "129",
            members("123", &[], "12"),
            Some(AddLearner(9, "c".into())),
        ),
        ("129", members("123", &[(9, "c")], "12"), None),
        (
            "129",
            members("123", &[(9, "c")], "129"),
            Some(Promote(9, Some(3))),
        ),
        (
            "1234",
            members("123", &[(4, "d")], "1234"),
            Some(Promote(4, None)),
        ),
        ("132", members("123", &[], "123"), Some(Move(3, "b".into()))),
        ("123", members("12345", &[], "1234"), Some(Remove(5))),
        ("123", members("123", &[(9, "c")], "123"), Some(Remove(9))),
        // The silent address may be where 4 has gone.
        ("12-", members("1234", &[], "12"), None),
        ("122", members("123", &[], "12"), None),
    ] {
        assert_eq!(
            next_step(1, &seats(list, Some(5)), &members),
            step,
            "{list} {members:?}"
        );
    }
}

#[test]
fn a_node_that_is_stopping_is_neither_added_nor_promoted() {
    let mut seats = seats("123", Some(5));
    seats[1].report.as_mut().unwrap().is_stopping = true;
    let third = Some(AddLearner(3, "c".into()));
    assert_eq!(next_step(1, &seats, &members("1", &[], "1")), third);
    let learning = members("1", &[(2, "b"), (3, "c")], "12");
    assert_eq!(next_step(1, &seats, &learning), None);
}

#[test]
fn a_member_stays_while_any_peer_lists_it() {
    let mut seats = seats("123", Some(5));
    relist(&mut seats[2..], "1234");
    assert_eq!(next_step(1, &seats, &members("1234", &[], "1234")), None);
}

#[test]
fn members_that_are_unlisted_together_wait_only_once() {
    let (mut absences, began) = (Absences::default(), Instant::now());
    for (second, list, voters, caught_up, step) in [
        (0, "1", "12345", "12345", None),
        // Another comes first whenever one falls behind for a moment.
        (1, "1", "12345", "1234", None),
        (2, "1", "12345", "1235", Some(Remove(4))),
        (2, "1", "1235", "1235", Some(Remove(2))),
        // One that is listed again, or may be behind a silent address, starts over.
        (3, "13", "135", "135", None),
        (4, "1", "135", "135", None),
        (4, "1", "135", "13", Some(Remove(5))),
        (5, "1-", "13", "13", None),
        (6, "1", "13", "13", None),
        (8, "1", "13", "13", Some(Remove(3))),
    ] {
        let (seats, members) = (seats(list, Some(5)), members(voters, &[], caught_up));
        let now = began + Duration::from_secs(second);
        absences.note(1, &seats, &members, now);
        let is_due =
            |it: &Step| matches!(it, Remove(_)) && absences.allow(it, Duration::from_secs(2), now);
        assert_eq!(
            next_step(1, &seats, &members).filter(is_due),
            step,
            "at {second}"
        );
    }
}

#[test]
fn an_unlisted_leader_removes_nobody_and_hands_over() {
    let all = members("12345", &[], "12345");
    assert_eq!(
        next_step(5, &seats("123", Some(5)), &all),
        Some(HandOver(1))
    );
    let mut old_list = seats("12345", Some(5));
    relist(&mut old_list[..2], "123");
    assert_eq!(next_step(5, &old_list, &all), None);
    relist(&mut old_list[..3], "123");
    assert_eq!(next_step(5, &old_list, &all), Some(HandOver(1)));
}

#[test]
fn a_node_that_lacks_the_clusters_commands_is_not_added() {
    let (mut seats, members) = (seats("123", Some(5)), members("12", &[], "12"));
    assert_eq!(unseat_outdated(&mut seats, 1), None);
    assert_eq!(
        next_step(1, &seats, &members),
        Some(AddLearner(3, "c".into()))
    );
    for upgraded in &mut seats[..2] {
        upgraded.report.as_mut().unwrap().level = 2;
    }
    assert!(
        unseat_outdated(&mut seats, 2)
            .unwrap()
            .starts_with("c runs")
    );
    assert_eq!(next_step(1, &seats, &members), None);
}
