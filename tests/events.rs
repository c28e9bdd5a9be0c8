//! `/publish-event`, to functions at fixed addresses. `local::events` has those that sleep.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use http::StatusCode;
use tokio::io::AsyncWriteExt;

use crate::support::{ClosedPort, Connection, Function, Gateway, Upstream, eventually, within};

fn subscriber(name: &str, url: String, events: &str) -> Function {
    Function::new(name, url).annotation("SlimFaas/SubscribeEvents", events)
}

/// How many events a function's replicas took, and how many they did not.
async fn counts(gateway: &Gateway, function: &str) -> [f64; 2] {
    let labels = [("function", function)];
    [
        gateway
            .metric("slimgate_event_deliveries_total", &labels)
            .await,
        gateway
            .metric("slimgate_event_failures_total", &labels)
            .await,
    ]
}

#[tokio::test]
async fn every_replica_of_every_subscriber_gets_the_request_once() {
    let checked = async |body: String| match body == "hello" {
        true => StatusCode::OK,
        false => StatusCode::BAD_REQUEST,
    };
    let [a1, a2, b, bystander] = [(); 4].map(|()| Upstream::new(checked));
    let gateway = Gateway::with([
        subscriber("one", a1.url(), "made").url(a2.url()),
        subscriber("two", b.url(), "other, Public:made")
            .annotation("SlimGate/ProbePaths", "/x%20/"),
        subscriber("three", bystander.url(), "Made"),
    ]);
    let gateway = gateway.start().await;
    let event = (gateway.get("/Publish-Event/made/x%20/?k=1").body("hello"))
        .header("authorization", "Bearer mine")
        .header("slimfaas-element-id", "forged")
        .header("slimfaas_try_number", "1");
    assert_eq!(event.send().await.status, 204);
    for replica in [&a1, &a2, &b] {
        assert_eq!(replica.targets(), ["/x%20/?k=1"]);
        assert_eq!(replica.last().method, "GET");
        assert_eq!(replica.header("authorization").unwrap(), "Bearer mine");
        assert_eq!(replica.header("slimfaas-element-id"), None);
        assert_eq!(replica.header("slimfaas_try_number"), None);
    }
    assert!(bystander.seen().is_empty());
    assert_eq!(counts(&gateway, "one").await, [2.0, 0.0]);
    for path in [
        "/publish-event/unknown",
        "/publish-event/",
        "/publish-event",
    ] {
        gateway.post(path).send().await.refusal(404);
    }
}

#[tokio::test]
async fn each_subscriber_judges_the_publisher_and_the_path() {
    let [open, guarded, hidden] = [(); 3].map(|()| Upstream::echo());
    let gateway = Gateway::with([
        subscriber("open", open.url(), "e"),
        subscriber("guarded", guarded.url(), "e,f")
            .annotation("SlimFaas/PathsStartWithVisibility", "Private:/admin"),
        subscriber("hidden", hidden.url(), "e,g")
            .annotation("SlimFaas/DefaultVisibility", "Private"),
    ]);
    let gateway = gateway
        .setting("SlimGate__InternalNetworks", "127.0.0.1")
        .start()
        .await;
    let outsider = gateway.at("127.0.0.2");
    for path in ["/publish-event/e/x", "/publish-event/e//%41dmin"] {
        assert_eq!(outsider.post(path).send().await.status, 204);
    }
    let unknown = outsider.post("/publish-event/h").send().await.refusal(404);
    for path in ["/publish-event/f/admin", "/publish-event/g"] {
        assert_eq!(outsider.post(path).send().await.refusal(404), unknown);
    }
    assert_eq!(
        gateway.post("/publish-event/e/admin").send().await.status,
        204
    );
    assert_eq!(open.targets(), ["/x", "//%41dmin", "/admin"]);
    assert_eq!(guarded.targets(), ["/x", "/admin"]);
    assert_eq!(hidden.targets(), ["/admin"]);
    assert!(
        !outsider
            .get("/metrics")
            .send()
            .await
            .text()
            .contains("hidden")
    );
    assert_eq!(counts(&gateway, "hidden").await, [1.0, 0.0]);
}

#[tokio::test]
async fn each_replica_is_retried_by_itself_and_failures_are_counted() {
    let tries = Arc::new(AtomicUsize::new(0));
    let flaky = Upstream::new(async move || match tries.fetch_add(1, Ordering::SeqCst) {
        0 => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::OK,
    });
    let broken = Upstream::new(async || StatusCode::INTERNAL_SERVER_ERROR);
    let refusing = Upstream::new(async || StatusCode::NOT_FOUND);
    let (healthy, down, (stuck, _permits)) =
        (Upstream::echo(), ClosedPort::new(), Upstream::stuck());
    let app = (subscriber("app", flaky.url(), "e").url(broken.url()))
        .url(refusing.url())
        .url(healthy.url())
        .url(down.url())
        .annotation(
            "SlimFaas/Configuration",
            r#"{"DefaultPublish":{"TimeoutRetries":[0,0]}}"#,
        );
    let slow = subscriber("slow", stuck.url(), "e").annotation(
        "SlimFaas/Configuration",
        r#"{"DefaultPublish":{"HttpTimeout":1}}"#,
    );
    let mut gateway = Gateway::with([app, slow]).start().await;
    assert_eq!(
        gateway
            .post("/publish-event/e")
            .body("x")
            .send()
            .await
            .status,
        204
    );
    let seen = [&flaky, &broken, &refusing, &healthy].map(|it| it.seen().len());
    assert_eq!(seen, [2, 3, 1, 1]);
    assert_eq!(counts(&gateway, "app").await, [2.0, 3.0]);
    assert_eq!(counts(&gateway, "slow").await, [0.0, 1.0]);
    gateway.process.line("an event was not delivered").await;
}

#[tokio::test]
async fn an_event_waits_for_a_full_replica_and_outlasts_its_publisher() {
    let (app, permits) = Upstream::stuck();
    let function = subscriber("app", app.url(), "e").annotation("SlimGate/MaxConcurrency", "1");
    let gateway = Gateway::with([function]).start().await;
    let call = tokio::spawn(gateway.get("/function/app/call").send());
    eventually("the call arrives", async || app.seen().len() == 1).await;
    let mut publisher = gateway.socket().await.unwrap();
    let event = b"GET /publish-event/e/event HTTP/1.1\r\nHost: gateway\r\n\r\n";
    let sent = within("room in the socket", publisher.write_all(event));
    sent.await.unwrap();
    gateway.until_calls("app", 2, 0).await;
    drop(publisher);
    let labels = [("endpoint", "/publish-event/{event}/{*path}")];
    let ended = async || {
        gateway
            .metric("http_requests_received_total", &labels)
            .await
    };
    eventually("the publisher has left", async || ended().await == 1.0).await;
    assert_eq!(app.targets(), ["/call"]);
    permits.add_permits(2);
    assert_eq!(call.await.unwrap().status, 200);
    eventually("it is delivered", async || {
        counts(&gateway, "app").await == [1.0, 0.0]
    })
    .await;
}

#[tokio::test]
async fn an_event_goes_before_a_full_line_of_calls() {
    let (app, permits) = Upstream::stuck();
    let function = subscriber("app", app.url(), "e").annotation("SlimGate/MaxConcurrency", "1");
    let gateway = Gateway::with([function]).setting("SlimGate__MaxWaitingCallsPerFunction", "1");
    // On one thread, an event that the metrics count has also asked for its replica.
    let gateway = gateway.setting("SlimGate__Threads", "1").start().await;
    let mut sent = Vec::new();
    for (path, open, waiting) in [
        ("/function/app/first", 1, 0),
        ("/function/app/second", 1, 1),
        ("/publish-event/e/event", 2, 1),
    ] {
        sent.push(tokio::spawn(gateway.get(path).send()));
        gateway.until_calls("app", open, waiting).await;
    }
    permits.add_permits(3);
    for reply in sent {
        assert!(reply.await.unwrap().status < 300);
    }
    assert_eq!(app.targets(), ["/first", "/event", "/second"]);
}

#[tokio::test]
async fn the_limit_on_open_calls_delays_an_event_and_uses_up_no_try() {
    let (app, permits) = Upstream::stuck();
    let once = r#"{"DefaultPublish":{"TimeoutRetries":[]}}"#;
    let function = subscriber("app", app.url(), "e").annotation("SlimFaas/Configuration", once);
    let gateway = Gateway::with([function]).setting("SlimGate__MaxOpenCallsPerFunction", "1");
    let gateway = gateway.start().await;
    let _call = tokio::spawn(gateway.get("/function/app/call").send());
    gateway.until_calls("app", 1, 0).await;
    let event = tokio::spawn(gateway.get("/publish-event/e/event").send());
    eventually("the event is turned away", async || {
        let labels = [("code", "429")];
        gateway
            .metric("slimgate_function_calls_total", &labels)
            .await
            > 0.0
    })
    .await;
    permits.add_permits(2);
    assert_eq!(event.await.unwrap().status, 204);
    assert_eq!(app.targets(), ["/call", "/event"]);
    assert_eq!(counts(&gateway, "app").await, [1.0, 0.0]);
}

#[tokio::test]
async fn a_node_holds_ten_thousand_events_and_refuses_the_next() {
    let (app, permits) = Upstream::stuck();
    let function = subscriber("app", app.url(), "e").annotation("SlimGate/MaxConcurrency", "1");
    let gateway = Gateway::with([function]).start().await;
    let mut answers = FuturesUnordered::new();
    for _ in 0..40 {
        let Connection::Http2(mut sender) = gateway.http2().connect().await else {
            unreachable!()
        };
        for _ in 0..250 {
            let event = http::Request::get(gateway.url("/publish-event/e"));
            answers.push(sender.send_request(event.body(axum::body::Body::empty()).unwrap()));
        }
    }
    gateway.until_calls("app", 10_000, 0).await;
    let publish = || gateway.get("/publish-event/e").send();
    let refused = publish().await;
    assert!(refused.refusal(503).contains("10000 events"));
    assert_eq!(refused.header("retry-after"), Some("1"));

    permits.add_permits(1);
    let first = within("an event ends", answers.next()).await;
    assert_eq!(first.unwrap().unwrap().status(), 204);
    gateway.until_calls("app", 9_999, 0).await;
    let _next = tokio::spawn(publish());
    gateway.until_calls("app", 10_000, 0).await;
}

#[tokio::test]
async fn an_event_over_the_limit_goes_to_nobody() {
    for limit in [
        "SlimGate__MaxEventBytes",
        "Kestrel__Limits__MaxRequestBodySize",
    ] {
        let app = Upstream::echo();
        let gateway = Gateway::with([subscriber("app", app.url(), "e")]);
        let gateway = gateway.setting(limit, "2000000").start().await;
        let publish = |bytes| gateway.post("/publish-event/e").body(vec![0; bytes]).send();
        assert!(publish(2_000_001).await.refusal(413).contains("2000000"));
        assert!(app.seen().is_empty());
        assert_eq!(publish(2_000_000).await.status, 204);
        assert_eq!(counts(&gateway, "app").await, [1.0, 0.0]);
    }
}
