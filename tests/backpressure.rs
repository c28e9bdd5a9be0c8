//! What happens when more calls come than a function or the node can take.

use std::time::Duration;

use tokio::task::JoinHandle;

use crate::support::{Function, Gateway, RawUpstream, Reply, Upstream, eventually, wait_for};

fn one_at_a_time(name: &str, url: String) -> Function {
    Function::new(name, url).annotation("SlimGate/MaxConcurrency", "1")
}

/// Makes one call that stays open, then `waiting` more that line up in order behind it.
async fn line_up(gateway: &Gateway, function: &str, waiting: u16) -> Vec<JoinHandle<Reply>> {
    let mut calls = Vec::new();
    for place in 0..=waiting {
        let call = gateway.get(&format!("/function/{function}/{place}"));
        calls.push(tokio::spawn(call.send()));
        gateway.until_calls(function, 1, place).await;
    }
    calls
}

async fn assert_all_succeed(calls: impl IntoIterator<Item = JoinHandle<Reply>>) {
    for call in calls {
        assert_eq!(call.await.unwrap().status, 200);
    }
}

#[track_caller]
fn assert_told_to_retry(reply: &Reply, status: u16) {
    reply.refusal(status);
    let seconds: u32 = reply.header("retry-after").unwrap().parse().unwrap();
    assert!(seconds > 0);
}

#[tokio::test]
async fn calls_over_max_concurrency_wait_and_go_in_order() {
    let (app, permits) = Upstream::stuck();
    let gateway = Gateway::with([one_at_a_time("app", app.url())]);
    let gateway = gateway.start().await;
    let calls = line_up(&gateway, "app", 4).await;
    assert_eq!(app.targets(), ["/0"]);
    permits.add_permits(5);
    assert_all_succeed(calls).await;
    assert_eq!(app.targets(), ["/0", "/1", "/2", "/3", "/4"]);
}

#[tokio::test]
async fn max_concurrency_holds_for_each_replica() {
    let replicas = [Upstream::stuck(), Upstream::stuck()];
    let function = Function::new("app", replicas[0].0.url()).url(replicas[1].0.url());
    let function = function.annotation("SlimGate/MaxConcurrency", "2");
    let gateway = Gateway::with([function]).start().await;
    let calls = [(); 7].map(|()| tokio::spawn(gateway.get("/function/app").send()));
    gateway.until_calls("app", 4, 3).await;
    for (replica, _) in &replicas {
        eventually("two calls arrive", async || replica.seen().len() == 2).await;
    }
    for (_, permits) in &replicas {
        permits.add_permits(7);
    }
    assert_all_succeed(calls).await;
}

#[tokio::test]
async fn a_stream_keeps_its_slot_until_it_ends() {
    let app = RawUpstream::new();
    let setup = Gateway::with([one_at_a_time("app", app.url())]);
    let gateway = setup.start().await;
    let first = tokio::spawn(gateway.get("/function/app").open());
    let mut streaming = app.called().await;
    streaming.begin_chunks().await;
    let stream = first.await.unwrap();
    let second = tokio::spawn(gateway.get("/function/app").send());
    gateway.until_calls("app", 1, 1).await;
    drop(stream);
    app.called().await.answer("").await;
    assert_all_succeed([second]).await;
}

#[tokio::test]
async fn a_full_line_gives_429_and_other_functions_still_answer() {
    let ((app, permits), other) = (Upstream::stuck(), Upstream::echo());
    let functions = [
        one_at_a_time("app", app.url()),
        Function::new("other", other.url()),
    ];
    let setup = Gateway::with(functions).setting("SlimGate__MaxWaitingCallsPerFunction", "2");
    let gateway = setup.start().await;
    let calls = line_up(&gateway, "app", 2).await;
    assert_told_to_retry(&gateway.get("/function/app/3").send().await, 429);
    assert_eq!(gateway.get("/function/other").send().await.status, 200);

    permits.add_permits(4);
    assert_all_succeed(calls).await;
    assert_eq!(gateway.get("/function/app/4").send().await.status, 200);
    assert_eq!(app.targets(), ["/0", "/1", "/2", "/4"]);
}

#[tokio::test]
async fn a_full_node_gives_503_to_calls_that_would_wait() {
    let ((stuck, permits), free) = (Upstream::stuck(), Upstream::echo());
    let functions = [
        one_at_a_time("first", stuck.url()),
        one_at_a_time("second", stuck.url()),
        Function::new("free", free.url()),
    ];
    let setup = Gateway::with(functions).setting("SlimGate__MaxWaitingCalls", "3");
    let gateway = setup.start().await;
    let mut calls = line_up(&gateway, "first", 2).await;
    calls.extend(line_up(&gateway, "second", 1).await);
    assert_told_to_retry(&gateway.get("/function/second").send().await, 503);
    for path in ["/function/free", "/health"] {
        assert_eq!(gateway.get(path).send().await.status, 200, "{path}");
    }
    permits.add_permits(calls.len());
    assert_all_succeed(calls).await;
}

#[tokio::test]
async fn a_call_that_waits_out_its_timeout_gives_503() {
    let app = RawUpstream::new();
    let function = one_at_a_time("app", app.url()).impatient();
    let gateway = Gateway::with([function]).start().await;
    let first = tokio::spawn(gateway.get("/function/app").open());
    let mut streaming = app.called().await;
    streaming.begin_chunks().await;
    let _stream = first.await.unwrap();
    gateway.get("/function/app").send().await.refusal(503);
    gateway.until_calls("app", 1, 0).await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn abandoned_posts_to_a_stuck_function_leave_nothing_behind() {
    let (app, permits) = Upstream::stuck();
    let setup = Gateway::with([one_at_a_time("app", app.url())]);
    let setup = setup.setting("SlimGate__MaxWaitingCallsPerFunction", "100");
    let gateway = setup.start().await;
    let open = line_up(&gateway, "app", 0).await;
    let body = "x".repeat(4096);
    let mut resident = Vec::new();
    for _ in 0..30 {
        let mut callers = Vec::new();
        for _ in 0..100 {
            let mut caller = gateway.wire().await;
            let length = ["Content-Length: 4096"];
            caller.ask("POST /function/app", &length).await;
            caller.send(&body).await;
            callers.push(caller);
        }
        gateway.until_calls("app", 1, 100).await;
        assert_told_to_retry(&gateway.get("/function/app").send().await, 429);
        drop(callers);
        gateway.until_calls("app", 1, 0).await;
        resident.push(gateway.process.resident_mib());
    }
    // Keeping only the bodies of the last 2,000 calls would take about 8 MiB.
    assert!(resident[29] - resident[9] < 6.0, "{resident:?}");
    permits.add_permits(1);
    assert_all_succeed(open).await;
    assert_eq!(app.seen().len(), 1);
}

#[tokio::test]
async fn a_node_over_its_cpu_limit_refuses_until_it_has_cooled() {
    let app = Upstream::echo();
    let cores = std::thread::available_parallelism().unwrap().get() as f64;
    let percent_of_a_core = |percent: f64| (percent / cores).to_string();
    let limit = |name| format!("SlimFaas__RateLimiting__{name}");
    let setup = Gateway::before(app.url())
        .setting(&limit("Enabled"), "true")
        .setting(&limit("CpuHighThreshold"), percent_of_a_core(6.0))
        .setting(&limit("CpuLowThreshold"), percent_of_a_core(4.0))
        .setting(&limit("SampleIntervalMs"), "100")
        .setting(&limit("RetryAfterSeconds"), "7");
    let gateway = setup.start().await;

    let mut connection = gateway.connect().await;
    let refused = wait_for("the limit is reached", async || {
        for _ in 0..200 {
            let reply = connection.send(gateway.get("/function/app")).await;
            if reply.status != 200 {
                return Some(reply);
            }
        }
        None
    })
    .await;
    for path in ["/health", "/READY", "/serving", "/metrics"] {
        assert_eq!(gateway.get(path).send().await.status, 200, "{path}");
    }
    refused.refusal(429);
    assert_eq!(refused.header("retry-after"), Some("7"));

    eventually("calls are taken again", async || {
        // Asking is load too, so leave whole samples without any.
        tokio::time::sleep(Duration::from_millis(250)).await;
        connection.send(gateway.get("/function/app")).await.status == 200
    })
    .await;
}
