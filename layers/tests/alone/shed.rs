use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use slimgate_layers::Inner;
use slimgate_layers::shed::ShedLayer;
use tokio::task::yield_now;
use tokio::time::advance;
use tower::Layer;

use crate::{mirror, request};

const CALLBACK: &str = "POST /Async-Function-Callback/app/7/success";

/// A call, which ends with its status.
type Call = BoxFuture<'static, u16>;

fn send(service: &mut impl Inner, line: &str, count: usize) -> Vec<Call> {
    let call = |_| {
        let outcome = service.call(request(line, &[]));
        let status = outcome.map(|it| it.map_or_else(|it| it.status(), |it| it.status()));
        status.map(u16::from).boxed()
    };
    (0..count).map(call).collect()
}

/// Takes out the calls that have ended, and gives their statuses.
fn ended(calls: &mut Vec<Call>) -> Vec<u16> {
    let mut statuses = Vec::new();
    calls.retain_mut(|call| {
        let status = call.now_or_never();
        statuses.extend(status);
        status.is_none()
    });
    statuses
}

/// Moves the clock, and gives no other task a turn.
fn stall(milliseconds: u64) {
    advance(Duration::from_millis(milliseconds)).now_or_never();
}

/// A service on an event loop whose round has grown long.
fn behind() -> impl Inner {
    let layer = ShedLayer {
        exempt_paths: ["/health".into()].into(),
        ..ShedLayer::default()
    };
    let mut service = layer.layer(mirror());
    assert_eq!(ended(&mut send(&mut service, "GET /", 5000)), [200; 5000]);
    stall(10);
    service
}

#[tokio::test]
async fn an_overloaded_node_sheds_new_calls_and_takes_callbacks() {
    let layer = ShedLayer {
        overloaded: Arc::new(true.into()),
        ..ShedLayer::default()
    };
    let status = |line| ended(&mut send(&mut layer.layer(mirror()), line, 1));
    assert_eq!(status("POST /async-function/app"), [429]);
    assert_eq!(status(CALLBACK), [200]);
}

#[tokio::test(start_paused = true)]
async fn on_a_loop_that_is_behind_calls_begin_a_few_at_a_time_and_probes_at_once() {
    let mut service = behind();
    drop(send(&mut service, "GET /", 500));
    let mut calls = send(&mut service, "GET /", 100);
    assert!(ended(&mut calls).is_empty());
    for line in ["GET /Health", CALLBACK] {
        assert_eq!(ended(&mut send(&mut service, line, 1)), [200]);
    }
    let mut rounds = Vec::new();
    while !calls.is_empty() {
        yield_now().await;
        rounds.extend(Some(ended(&mut calls)).filter(|it| !it.is_empty()));
    }
    assert_eq!(rounds, [vec![200; 64], vec![200; 36]]);
    stall(5000);
    assert_eq!(ended(&mut send(&mut service, "GET /", 100)), [200; 100]);
}

#[tokio::test(start_paused = true)]
async fn a_burst_that_has_ended_is_served_whole_however_long_that_takes() {
    let mut service = behind();
    let (mut calls, mut statuses) = (send(&mut service, "GET /", 3000), Vec::new());
    while !calls.is_empty() {
        stall(300);
        yield_now().await;
        statuses.extend(ended(&mut calls));
    }
    assert_eq!(statuses, [200; 3000]);
}

#[tokio::test(start_paused = true)]
async fn newcomers_push_out_the_oldest_once_the_line_is_long_and_has_stood_for_long() {
    let mut service = behind();
    let mut oldest = send(&mut service, "GET /", 3);
    stall(501);
    let mut others = send(&mut service, "GET /", 1021);
    assert!(ended(&mut oldest).is_empty());
    others.extend(send(&mut service, "GET /", 50));
    assert_eq!(ended(&mut oldest), [429; 3]);
    assert!(ended(&mut others).is_empty());
}
