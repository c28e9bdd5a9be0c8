//! Backpressure, wake and balance.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use slimgate_layers::backpressure::BackpressureLayer;
use slimgate_layers::balance::BalanceLayer;
use slimgate_layers::model::{Catalog, Cause, Function, Refusal, Request, Response, Tags};
use slimgate_layers::wake::{WakeLayer, Waker};
use slimgate_layers::{Check, Inner};
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceExt};

use crate::{call_to, mirror, publish, tags_of};

const MOMENT: Duration = Duration::from_millis(1);

fn counting_waker() -> (impl Waker, Arc<AtomicUsize>) {
    let wakes = Arc::new(AtomicUsize::new(0));
    let counter = wakes.clone();
    (
        move |_: &Arc<Function>| _ = counter.fetch_add(1, Ordering::SeqCst),
        wakes,
    )
}

fn deliver(bottom: impl Inner) -> impl Inner {
    WakeLayer(counting_waker().0).layer(BalanceLayer.layer(bottom))
}

fn replica_of(response: &Response) -> &str {
    tags_of(response).replica.as_ref().expect("a replica").id()
}

/// Like the proxy, hands a request back when `is_open` says that its replica refuses connections.
fn connector(is_open: impl Fn(&str) -> bool + Clone + Send + 'static) -> impl Inner {
    tower::service_fn(move |request: Request| {
        let replica = Tags::of(&request).replica.as_ref().expect("a replica");
        if is_open(replica.id()) {
            replica.mark_reached();
            return mirror().oneshot(request).boxed();
        }
        replica.mark_unreachable();
        std::future::ready(Err(
            Refusal::new(Cause::Unreachable, "refused").with_unsent(request)
        ))
        .boxed()
    })
}

#[tokio::test(start_paused = true)]
async fn a_call_waits_for_the_wake_and_stays_open_until_its_body_ends() {
    let (catalog, (waker, wakes)) = (Catalog::default(), counting_waker());
    let function = publish(&catalog, "f", &[], &[]);
    let call = tokio::spawn(
        WakeLayer(waker)
            .layer(mirror())
            .oneshot(call_to(&function, "GET /")),
    );
    sleep(Duration::from_secs(60)).await;
    assert_eq!(
        (wakes.load(Ordering::SeqCst), function.waiting_calls()),
        (1, 1)
    );

    let ready_at = Instant::now();
    publish(&catalog, "f", &[], &["a"]);
    let response = call.await.unwrap().unwrap();
    assert_eq!(
        (ready_at.elapsed(), function.open_calls()),
        (Duration::ZERO, 1)
    );
    drop(response);
    assert_eq!(function.open_calls(), 0);
    assert!(function.last_call().is_some());
}

#[tokio::test(start_paused = true)]
async fn waiting_ends_at_the_timeout_at_removal_or_when_the_caller_leaves() {
    let catalog = Catalog::default();
    let function = publish(&catalog, "f", &[], &[]);
    let call = || tokio::spawn(deliver(mirror()).oneshot(call_to(&function, "GET /")));

    let started = Instant::now();
    assert_eq!(call().await.unwrap().unwrap_err().cause(), Cause::NotReady);
    assert_eq!(started.elapsed(), Duration::from_secs(120));

    let (left, stayed, also) = (call(), call(), call());
    sleep(MOMENT).await;
    left.abort();
    sleep(MOMENT).await;
    assert_eq!(
        (function.open_calls(), function.waiting_calls_on_node()),
        (2, 2)
    );
    catalog.remove(function.name());
    for call in [stayed, also] {
        assert_eq!(call.await.unwrap().unwrap_err().cause(), Cause::NotFound);
    }
}

#[tokio::test(start_paused = true)]
async fn a_cap_on_open_calls_serves_the_line_in_order() {
    let function = publish(
        &Catalog::default(),
        "f",
        &[("SlimGate/MaxConcurrency", "2")],
        &["a"],
    );
    let served = Arc::new(Mutex::new(Vec::new()));
    let started = Instant::now();
    let mut calls = Vec::new();
    for number in 0..6 {
        let (call, served) = (
            deliver(mirror()).oneshot(call_to(&function, "GET /")),
            served.clone(),
        );
        calls.push(tokio::spawn(async move {
            let _response = call.await.unwrap();
            served.lock().push((number, started.elapsed().as_secs()));
            sleep(Duration::from_secs(1)).await;
        }));
        sleep(MOMENT).await;
    }
    futures_util::future::join_all(calls).await;
    assert_eq!(
        *served.lock(),
        [(0, 0), (1, 0), (2, 1), (3, 1), (4, 2), (5, 2)]
    );
}

#[tokio::test(start_paused = true)]
async fn a_port_that_opens_late_is_tried_by_one_call_at_a_time() {
    let function = publish(&Catalog::default(), "f", &[], &["a"]);
    let (opens_at, attempts) = (
        Instant::now() + Duration::from_secs(20),
        Arc::new(AtomicUsize::new(0)),
    );
    let counter = attempts.clone();
    let stack = deliver(connector(move |_| {
        counter.fetch_add(1, Ordering::SeqCst);
        Instant::now() >= opens_at
    }));
    let calls = (0..500).map(|_| tokio::spawn(stack.clone().oneshot(call_to(&function, "POST /"))));
    for call in futures_util::future::join_all(calls).await {
        call.unwrap().unwrap();
    }
    assert!(opens_at.elapsed() <= Duration::from_secs(2));
    assert!(attempts.load(Ordering::SeqCst) < 700, "{attempts:?}");
}

#[tokio::test(start_paused = true)]
async fn the_least_loaded_replica_that_accepts_gets_the_call() {
    let function = publish(&Catalog::default(), "f", &[], &["a", "dead", "b"]);
    let balance = BalanceLayer.layer(connector(|id| id != "dead"));
    let call = async || {
        balance
            .clone()
            .oneshot(call_to(&function, "POST /"))
            .await
            .unwrap()
    };

    let held = call().await;
    for _ in 0..6 {
        let response = call().await;
        assert!(![replica_of(&held), "dead"].contains(&replica_of(&response)));
    }
    drop(held);
    let mut idle_turns = Vec::new();
    for _ in 0..6 {
        idle_turns.push(replica_of(&call().await).to_owned());
    }
    assert!(idle_turns.contains(&"a".into()) && idle_turns.contains(&"b".into()));
}

#[tokio::test(start_paused = true)]
async fn a_probe_neither_wakes_nor_counts() {
    const PROBED: &[(&str, &str)] = &[("SlimGate/ProbePaths", "/health")];
    let (catalog, (waker, wakes)) = (Catalog::default(), counting_waker());
    let function = publish(&catalog, "f", PROBED, &[]);
    let stack = WakeLayer(waker).layer(BalanceLayer.layer(mirror()));
    let call = |line| stack.clone().oneshot(call_to(&function, line));

    assert_eq!(
        call("GET /health?full")
            .await
            .unwrap()
            .body()
            .as_bytes()
            .unwrap(),
        "OK"
    );
    publish(&catalog, "f", PROBED, &["a"]);
    assert_eq!(replica_of(&call("GET /health").await.unwrap()), "a");
    assert_eq!(
        (wakes.load(Ordering::SeqCst), function.last_call()),
        (0, None)
    );

    call("POST /health").await.unwrap();
    assert!(function.last_call().is_some());
}

#[tokio::test]
async fn each_bound_refuses_only_the_calls_that_it_concerns() {
    let catalog = Catalog::default();
    let [stuck, cold] = ["stuck", "cold"].map(|name| publish(&catalog, name, &[], &[]));
    let warm = publish(&catalog, "warm", &[], &["a"]);
    let layer = BackpressureLayer {
        per_function: 2,
        per_node: 3,
        open_per_function: 4,
    };
    let verdict = |function| {
        layer
            .check(&mut call_to(function, "GET /"))
            .map_err(|it| it.status().as_u16())
    };

    let mut places = vec![stuck.join_line(), stuck.join_line()];
    assert_eq!(
        [&stuck, &cold, &warm].map(verdict),
        [Err(429), Ok(()), Ok(())]
    );
    places.push(cold.join_line());
    assert_eq!(
        [&stuck, &cold, &warm].map(verdict),
        [Err(429), Err(503), Ok(())]
    );
    places.clear();
    let _unanswered = [(); 4].map(|()| warm.begin_call());
    assert_eq!(verdict(&warm), Err(429));
    assert_eq!([&stuck, &cold].map(verdict), [Ok(()), Ok(())]);
}

#[tokio::test(start_paused = true)]
async fn a_crash_at_start_ends_the_wait_once_a_second_try_has_had_its_chance() {
    for (crashes_after, refused_after) in [(0, 3), (40, 40)] {
        let catalog = Catalog::default();
        let function = publish(&catalog, "f", &[], &[]);
        let started = Instant::now();
        let call = || tokio::spawn(deliver(mirror()).oneshot(call_to(&function, "GET /")));
        let calls = [call(), call()];
        sleep(Duration::from_secs(crashes_after)).await;
        let mut workload = function.workload().clone();
        workload.is_crashing = true;
        catalog.update(function.name(), workload);
        for call in calls {
            assert_eq!(call.await.unwrap().unwrap_err().cause(), Cause::NotReady);
        }
        assert_eq!(started.elapsed().as_secs(), refused_after);
    }
}
