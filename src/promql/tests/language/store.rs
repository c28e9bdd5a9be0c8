//! What the store keeps, and for how long.

use std::time::Duration;

use slimgate_promql::{Counts, EvalError, Labels, Query, Scope, Store, StoreFull, StoreLimits};

use crate::{OWNER, read, scope, scrape, value};

fn with_room_for(series: usize) -> Store {
    Store::new(StoreLimits {
        series,
        ..StoreLimits::default()
    })
}

#[test]
fn a_series_ends_when_a_scrape_lacks_it_or_its_target_is_gone() {
    let mut store = Store::default();
    scrape(&mut store, "one", 0, "a 1\nb 2").unwrap();
    scrape(&mut store, "two", 0, "a 10").unwrap();
    scrape(&mut store, "one", 5, "a 1").unwrap();
    assert_eq!(value(&store, 4, "b"), Ok(2.0));
    assert_eq!(value(&store, 5, "b"), Err(EvalError::NoData));

    store.mark_stale(OWNER, "two", 6000);
    assert_eq!(value(&store, 5, "a"), Ok(11.0));
    assert_eq!(value(&store, 6, "a"), Ok(1.0));
    assert_eq!(value(&store, 6, "count_over_time(a[1m])"), Ok(3.0));
    assert_eq!(store.newest(None), Some(5000));

    assert_eq!(value(&store, 19, "a"), Ok(1.0));
    assert_eq!(value(&store, 20, "a"), Err(EvalError::NoData));
}

#[test]
fn a_query_sees_one_owner_or_all() {
    let mut store = Store::default();
    scrape(&mut store, "one", 0, "a 1").unwrap();
    store
        .record("other", &Labels::metric("a", []), 0, Some(10.0))
        .unwrap();
    let query = Query::parse("a").unwrap();
    let of = |store: &Store, owner| query.value(store, &Scope { owner, ..scope(0) });
    assert_eq!(of(&store, Some(OWNER)), Ok(1.0));
    assert_eq!(of(&store, Some("unknown")), Err(EvalError::NoData));
    assert_eq!(of(&store, None), Ok(11.0));
    store.remove_owner(OWNER);
    assert_eq!((of(&store, None), store.counts().series), (Ok(10.0), 1));
}

#[test]
fn a_label_in_the_way_of_an_added_one_is_renamed() {
    let mut store = Store::default();
    let page = read(r#"a{job="mine",exported_job="older"} 1"#).unwrap();
    let added = Labels::from_iter([("job", "app")]);
    store.append(OWNER, "", &added, 0, &page).unwrap();
    let query = r#"a{job="app", exported_job="older", exported_exported_job="mine"}"#;
    assert_eq!(value(&store, 0, query), Ok(1.0));
}

#[test]
fn the_first_of_a_repeated_series_counts_and_a_clock_may_go_back() {
    let mut store = Store::default();
    scrape(&mut store, "one", 100, "a 1\na 2").unwrap();
    assert_eq!(value(&store, 100, "a"), Ok(1.0));
    scrape(&mut store, "one", 50, "a 3").unwrap();
    assert_eq!(value(&store, 50, "a"), Ok(3.0));
    assert_eq!(value(&store, 100, "count_over_time(a[5m])"), Ok(1.0));
}

#[test]
fn old_points_go_and_a_rate_over_more_than_is_kept_stays_right() {
    let limits = |retention, points_per_series| StoreLimits {
        retention: Duration::from_secs(retention),
        points_per_series,
        series: 1,
    };
    for limits in [limits(45, 100), limits(1000, 10)] {
        let mut store = Store::new(limits);
        for second in (0..=200).step_by(5) {
            scrape(
                &mut store,
                "one",
                second,
                &format!("a_total {}", second * 2),
            )
            .unwrap();
        }
        let counts = Counts {
            series: 1,
            points: 10,
            seconds: 10,
        };
        assert_eq!(store.counts(), counts);
        assert_eq!(value(&store, 200, "rate(a_total[3m])"), Ok(2.0));
        store.expire(1_201_000);
        assert!(store.is_empty());
    }
}

#[test]
fn a_full_store_refuses_a_whole_scrape_and_goes_on_with_the_others() {
    let mut store = with_room_for(3);
    scrape(&mut store, "one", 0, "a 1\nb 1").unwrap();
    scrape(&mut store, "two", 0, "a 10").unwrap();
    assert_eq!(
        scrape(&mut store, "two", 5, "a 10\nb 10"),
        Err(StoreFull(3))
    );
    scrape(&mut store, "one", 5, "a 2\nb 2").unwrap();
    assert_eq!(value(&store, 5, "a + b"), Ok(4.0));
    assert_eq!(value(&store, 5, "a"), Ok(2.0));
}

#[test]
fn ended_series_give_their_room_to_new_ones() {
    let mut store = with_room_for(2);
    for second in 0..10 {
        let pod = format!("pod-{second}");
        scrape(&mut store, &pod, second * 2, "a 1").unwrap();
        scrape(
            &mut store,
            "steady",
            second * 2,
            &format!("b{{n=\"{second}\"}} 1"),
        )
        .unwrap();
        assert_eq!(value(&store, second * 2, "count(a) + count(b)"), Ok(2.0));
        store.mark_stale(OWNER, &pod, second * 2000 + 1);
    }
}

#[test]
fn long_labels_take_the_room_of_several_series() {
    let page = format!("a{{text=\"{}\"}} 1", "x".repeat(9000));
    assert_eq!(
        scrape(&mut with_room_for(2), "one", 0, &page),
        Err(StoreFull(2))
    );
    assert_eq!(scrape(&mut with_room_for(3), "one", 0, &page), Ok(()));
}
