//! What a function is sent, how often, and how many at once.

use super::{App, gateway, gauge, list, queue};
use crate::files::only_file;
use crate::support::{ClosedPort, Function, eventually};

const PARALLEL: &str = "SlimFaas/NumberParallelRequest";
const PER_REPLICA: &str = "SlimFaas/NumberParallelRequestPerPod";

#[tokio::test]
async fn a_call_arrives_as_it_was_made_with_the_gateways_own_try_headers() {
    let app = App::new();
    let gateway = gateway([app.function("app", 60, &[1])]).start().await;
    for (method, client) in [
        ("POST", *gateway),
        ("GET", gateway.http2()),
        ("DELETE", *gateway),
    ] {
        let call = client.call(method, "/Async-Function/app/a%2Fb//c/?x=1;y=%20");
        let call = call
            .header("authorization", "Bearer abc")
            .header("accept", "text/x");
        let call = call
            .header("slimfaas-try-number", "9")
            .header("slimfaas_element_id", "mine");
        let call = queue(
            call.header("x-twice", "1")
                .header("x-twice", "2")
                .body("hello"),
        )
        .await;
        assert_eq!(call.location, format!("/async-calls/app/{}", call.id));
        assert_eq!(call.ended(&gateway).await, "succeeded 1 200");

        assert_eq!(app.upstream.last().method, method);
        assert_eq!(
            app.upstream.targets().pop().unwrap(),
            "/a%2Fb//c/?x=1;y=%20"
        );
        for (name, value) in [
            ("authorization", Some("Bearer abc")),
            ("accept", Some("text/x")),
            ("x-twice", Some("1, 2")),
            ("x-forwarded-for", Some("127.0.0.1")),
            ("x-forwarded-host", Some(&*gateway.address.to_string())),
            ("slimfaas-element-id", Some(&call.id)),
            ("slimfaas-try-number", Some("1")),
            ("slimfaas-last-try", Some("false")),
            ("slimfaas_element_id", None),
        ] {
            assert_eq!(app.upstream.header(name).as_deref(), value, "{name}");
        }
        assert_eq!(
            gateway.get(&call.at("/result")).send().await.text(),
            "hello"
        );
    }
    gateway
        .post("/async-function/other")
        .send()
        .await
        .refusal(404);
}

#[tokio::test]
async fn listed_statuses_are_retried_and_only_the_final_try_is_the_last() {
    let app = App::new();
    let gateway = gateway([app.function("app", 60, &[0, 0])]).start().await;
    for (statuses, expected) in [
        ("503,201", "succeeded 2 201"),
        ("302", "succeeded 1 302"),
        ("404", "failed 1 404"),
        ("500,429", "failed 2 429"),
        ("502,503,500", "failed 3 500"),
    ] {
        let call = queue(gateway.post(&format!("/async-function/app/status/{statuses}"))).await;
        assert_eq!(call.ended(&gateway).await, expected);
    }
    let seen = app.upstream.seen();
    let last = seen
        .iter()
        .rev()
        .take(3)
        .map(|it| &it.headers["slimfaas-last-try"]);
    assert_eq!(Vec::from_iter(last), ["true", "false", "false"]);
    assert_eq!(
        gauge(&gateway, "slimgate_function_queue_dead_letters").await,
        3.0
    );
}

#[tokio::test]
async fn silence_and_a_lost_callback_count_as_504_and_are_retried() {
    let app = App::new();
    let gateway = gateway([app.function("app", 1, &[0])]).start().await;
    let silent = queue(gateway.post("/async-function/app/hold")).await;
    let deferred = queue(gateway.post("/async-function/app/status/202")).await;
    for call in [silent, deferred] {
        assert_eq!(call.ended(&gateway).await, "failed 2 504");
        assert_eq!(app.tries_of(&call), [1, 2]);
        gateway.get(&call.at("/result")).send().await.refusal(504);
    }
}

#[tokio::test]
async fn a_broken_connection_counts_as_500() {
    let app = App::new();
    let gateway = gateway([app.function("app", 60, &[3600])]).start().await;
    let call = queue(gateway.post("/async-function/app/hold")).await;
    app.until_called(1).await;
    app.upstream.hang_up().await;
    call.until(&gateway, "retrying 1 500").await;
    assert_eq!(
        gauge(&gateway, "slimfaas_function_queue_retry_pending_items").await,
        1.0
    );
    // It holds up no other call.
    let next = queue(gateway.post("/async-function/app")).await;
    assert_eq!(next.ended(&gateway).await, "succeeded 1 200");
}

#[tokio::test]
async fn a_body_whose_file_is_lost_counts_as_500_and_holds_up_no_other_call() {
    let app = App::new();
    let function = app.function("app", 60, &[0]).annotation(PARALLEL, "1");
    let gateway = gateway([function]).start().await;
    gateway.post("/async-calls/app/pause").send().await;
    let lost = queue(
        gateway
            .post("/async-function/app/lost")
            .body(vec![1; 200_000]),
    )
    .await;
    let next = queue(gateway.post("/async-function/app/next")).await;
    std::fs::remove_file(only_file(&gateway.folder().join("data")).await).unwrap();
    gateway.post("/async-calls/app/resume").send().await;
    assert_eq!(lost.ended(&gateway).await, "failed 2 500");
    assert_eq!(next.ended(&gateway).await, "succeeded 1 200");
    assert_eq!(app.upstream.targets(), ["/next"]);
}

#[tokio::test]
async fn a_replica_that_refuses_connections_costs_no_try() {
    let port = ClosedPort::new();
    let no_retries = r#"{"DefaultAsync":{"TimeoutRetries":[]}}"#;
    let function =
        Function::new("app", port.url()).annotation("SlimFaas/Configuration", no_retries);
    let gateway = gateway([function]).start().await;
    let call = queue(gateway.post("/async-function/app")).await;
    let is_stalled = async || list(&gateway, "app").await["reason"] == "unreachable";
    eventually("the list says why", is_stalled).await;
    let app = App::on(port);
    assert_eq!(call.ended(&gateway).await, "succeeded 1 200");
    assert_eq!(app.upstream.header("slimfaas-last-try").unwrap(), "true");
}

#[tokio::test]
async fn refusals_for_a_whole_timeout_count_as_500_unless_another_replica_listens() {
    let (port, app) = (ClosedPort::new(), App::new());
    let policy = r#"{"DefaultAsync":{"HttpTimeout":1,"TimeoutRetries":[0]}}"#;
    let refusing = Function::new("down", port.url()).annotation("SlimFaas/Configuration", policy);
    let mixed = app.function("app", 2, &[]).url(port.url());
    let gateway = gateway([refusing, mixed.annotation(PER_REPLICA, "1")])
        .start()
        .await;
    // Each holds the good replica for its timeout, while the rest are offered to the other.
    let mut held = Vec::new();
    for _ in 0..3 {
        held.push(queue(gateway.post("/async-function/app/hold")).await);
    }
    let call = queue(gateway.post("/async-function/down")).await;
    assert_eq!(call.ended(&gateway).await, "failed 2 500");
    gateway.get(&call.at("/result")).send().await.refusal(500);
    for call in held {
        assert_eq!(call.ended(&gateway).await, "failed 1 504");
    }
}

#[tokio::test]
async fn calls_run_in_order_within_both_limits_and_hold_up_no_other_function() {
    let [one, two, serial] = [(); 3].map(|()| App::new());
    let f = one.function("app", 60, &[]).url(two.upstream.url());
    let f = f.annotation(PARALLEL, "5").annotation(PER_REPLICA, "3");
    let g = serial
        .function("other", 60, &[])
        .annotation(PER_REPLICA, "1");
    let gateway = gateway([f, g]).start().await;
    let mut connection = gateway.connect().await;
    for _ in 0..300 {
        assert_eq!(
            connection
                .send(gateway.post("/async-function/app/hold"))
                .await
                .status,
            202
        );
    }
    queue(gateway.post("/async-function/other/hold")).await;
    let mut expected = vec!["/hold".to_owned()];
    for number in 0..20 {
        queue(gateway.post(&format!("/async-function/other/{number}"))).await;
        expected.push(format!("/{number}"));
    }
    serial.until_called(1).await;
    assert_eq!(list(&gateway, "other").await["reason"], "at-limit");
    serial.release(1);
    serial.until_called(21).await;
    assert_eq!(serial.upstream.targets(), expected);

    let loads = || [&one, &two].map(|app| app.upstream.seen().len());
    eventually("five calls run", async || {
        matches!(loads(), [2, 3] | [3, 2])
    })
    .await;
    assert_eq!(
        gauge(&gateway, "slimfaas_function_queue_in_flight_items").await,
        5.0
    );
    assert_eq!(
        gauge(&gateway, "slimfaas_function_queue_ready_items").await,
        295.0
    );
    assert!(gauge(&gateway, "slimgate_function_queue_oldest_age_seconds").await > 0.0);
    let is_counted = async || gateway.metric("slimdata_state_queue_items", &[]).await == 300.0;
    eventually("only these calls are unfinished", is_counted).await;
    [&one, &two].iter().for_each(|app| app.release(300));
    eventually("all succeed", async || {
        list(&gateway, "app").await["counts"]["succeeded"] == 300
    })
    .await;
    assert_eq!(loads().iter().sum::<usize>(), 300);
    assert_eq!(
        gauge(&gateway, "slimgate_function_queue_oldest_age_seconds").await,
        0.0
    );
}

#[tokio::test]
async fn a_call_that_awaits_its_callback_holds_its_replicas_slot_and_not_the_functions() {
    let app = App::new();
    let f = app.function("app", 60, &[0]).annotation(PARALLEL, "1");
    let gateway = gateway([f.annotation(PER_REPLICA, "2")]).start().await;
    let mut calls = Vec::new();
    for _ in 0..3 {
        calls.push(queue(gateway.post("/async-function/app/status/202")).await);
    }
    calls[1].until(&gateway, "running 1 202").await;
    let callback =
        |id: &str, word: &str| gateway.post(&format!("/async-function-callback/app/{id}/{word}"));
    // An unknown call, one that is not running, and another try than the running one.
    for ignored in [
        callback("nonsense", "success"),
        callback(&calls[2].id, "success"),
        callback(&calls[0].id, "success").header("slimfaas-try-number", "2"),
    ] {
        assert_eq!(ignored.send().await.status, 200);
    }
    assert_eq!(calls[0].brief(&gateway).await, "running 1 202");
    assert_eq!(calls[2].brief(&gateway).await, "queued 0 null");

    callback(&calls[0].id, "error").send().await;
    calls[0].until(&gateway, "running 2 202").await;
    callback(&calls[0].id, "SUCCESS").body("done").send().await;
    assert_eq!(calls[0].brief(&gateway).await, "succeeded 2 200");
    assert_eq!(
        gateway.get(&calls[0].at("/result")).send().await.text(),
        "done"
    );
    calls[2].until(&gateway, "running 1 202").await;
}

#[tokio::test]
async fn a_callback_may_come_before_the_functions_own_answer() {
    let app = App::new();
    let gateway = gateway([app.function("app", 60, &[])]).start().await;
    let call = queue(gateway.post("/async-function/app/hold")).await;
    app.until_called(1).await;
    let callback = format!("/async-function-callback/app/{}/error", call.id);
    assert_eq!(gateway.post(&callback).send().await.status, 200);
    app.release(1);
    gateway.until_calls("app", 0, 0).await;
    assert_eq!(call.brief(&gateway).await, "failed 1 500");
}
