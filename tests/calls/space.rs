//! What is kept, for how long, and what gives way when there is no room.

use super::{App, gateway, gauge, list, queue};
use crate::support::{ClosedPort, Function, eventually};

#[tokio::test]
async fn a_full_share_gives_429_to_one_function_until_it_drains() {
    let (port, other) = (ClosedPort::new(), App::new());
    let gateway = gateway([
        Function::new("app", port.url()),
        other.function("other", 60, &[]),
    ])
    .setting("SlimGate__QuotaBytes", "100000000")
    .setting("SlimGate__QueueQuotaBytes", "12000000");
    let gateway = gateway.start().await;
    let post = |size: usize| {
        gateway
            .post("/async-function/app")
            .body(vec![size as u8; size])
    };
    let mut calls = vec![queue(post(5 << 20)).await, queue(post((5 << 20) + 1)).await];
    let full = loop {
        let reply = post(100 << 10).send().await;
        if reply.status != 202 {
            break reply;
        }
        assert!(gauge(&gateway, "slimgate_function_queue_bytes").await <= 12e6);
    };
    assert!(full.refusal(429).contains("share"));
    assert_eq!(full.header("retry-after"), Some("1"));
    let (_never, body) = crate::support::piped_body();
    let large = gateway
        .post("/async-function/app")
        .header("content-length", "5242880");
    large.body(body).send().await.refusal(429);
    calls.push(queue(gateway.post("/async-function/other").body(vec![0; 5 << 20])).await);

    let _app = App::on(port);
    for call in calls {
        assert_eq!(call.ended(&gateway).await, "succeeded 1 200");
    }
    let is_drained = async || gauge(&gateway, "slimgate_function_queue_bytes").await == 0.0;
    eventually("the queue drains", is_drained).await;
    queue(post(5 << 20)).await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn waiting_bodies_are_not_held_in_memory() {
    let port = ClosedPort::new();
    let gateway = gateway([Function::new("app", port.url())])
        .setting("SlimGate__QuotaBytes", "1000000000")
        .setting("SlimGate__QueueQuotaBytes", "280000000");
    let gateway = gateway.start().await;
    let (before, mut connection) = (gateway.process.resident_mib(), gateway.connect().await);
    let mut queued = 0;
    // Small and large bodies each come to more than the bound.
    for turn in 0_usize.. {
        let mut body = vec![0; if turn % 64 == 0 { 5 << 20 } else { 100 << 10 }];
        body[..size_of::<usize>()].copy_from_slice(&turn.to_be_bytes());
        let size = body.len();
        let bytes = gauge(&gateway, "slimgate_function_queue_bytes");
        if size == 5 << 20 && bytes.await > 245e6 {
            break;
        }
        let call = gateway.post("/async-function/app").body(body);
        assert_eq!(connection.send(call).await.status, 202);
        queued += size;
    }
    let growth = gateway.process.peak_resident_mib() - before;
    println!("{queued} bytes wait, and memory grew by {growth:.1} MiB");
    assert!(queued > 190 << 20 && growth < 80.0);
}

#[tokio::test]
async fn at_the_quota_results_go_first_then_dead_letters_and_never_a_waiting_call() {
    let app = App::new();
    let gateway = gateway([app.function("app", 60, &[])])
        .setting("SlimGate__QuotaBytes", "2000000")
        .setting("SlimGate__QueueQuotaBytes", "1000000");
    let gateway = gateway.start().await;
    let post = |path: &str| {
        gateway
            .post(&format!("/async-function/app{path}"))
            .body(vec![0; 100_000])
    };
    let waiting = queue(post("").header("SlimGate-Delay", "3600")).await;
    let dead = queue(post("/status/400")).await;
    let mut results = Vec::new();
    for _ in 0..20 {
        results.push(queue(post("")).await);
        results.last().unwrap().ended(&gateway).await;
    }
    let dropped = async |kind| {
        gateway
            .metric("slimgate_async_dropped_for_space_total", &[("kind", kind)])
            .await
    };
    let kept = list(&gateway, "app").await["counts"]["succeeded"]
        .as_f64()
        .unwrap();
    assert_eq!(dropped("result").await, 20.0 - kept);
    assert_eq!(results[0].brief(&gateway).await, "404");
    assert_eq!(results[19].brief(&gateway).await, "succeeded 1 200");
    assert_eq!(dead.brief(&gateway).await, "failed 1 400");

    let set = async || {
        gateway
            .post("/data/sets")
            .body(vec![0; 30_000])
            .send()
            .await
    };
    while set().await.status == 200 {}
    set().await.refusal(507);
    post("").send().await.refusal(507);
    assert_eq!(
        (dropped("result").await, dropped("dead_letter").await),
        (20.0, 1.0)
    );
    assert_eq!(waiting.brief(&gateway).await, "queued 0 null");
}

#[tokio::test]
async fn results_dead_letters_and_keys_each_go_at_their_own_age() {
    let app = App::new();
    let gateway = gateway([app.function("app", 60, &[])])
        .setting("SlimGate__AsyncResultSeconds", "1")
        .setting("SlimGate__IdempotencyKeySeconds", "1");
    let gateway = gateway.start().await;
    let keyed = || {
        gateway
            .post("/async-function/app")
            .header("Idempotency-Key", "k")
    };
    let dead = queue(gateway.post("/async-function/app/status/400")).await;
    dead.ended(&gateway).await;
    let first = queue(keyed()).await;
    first.until(&gateway, "404").await;
    assert_eq!(app.tries_of(&first), [1]);
    assert_ne!(queue(keyed()).await, first);
    assert_eq!(dead.brief(&gateway).await, "failed 1 400");
}
