//! Health, status and metrics routes.

mod deploy;

use http::{StatusCode, Uri};
use serde_json::json;

use crate::support::{ClosedPort, Gateway, Upstream, eventually};

#[tokio::test]
async fn a_node_is_healthy_and_ready_whatever_its_functions_do() {
    let dead = ClosedPort::new();
    let gateway = Gateway::before(dead.url()).start().await;
    for client in [*gateway, gateway.http2()] {
        for (path, text) in [("/health", "OK"), ("/HEALTH", "OK"), ("/ready", "READY")] {
            let reply = client.get(path).send().await;
            assert_eq!((reply.status, reply.text()), (200, text));
        }
        for path in ["/health", "/ready", "/serving"] {
            assert_eq!(client.call("HEAD", path).send().await.status, 200, "{path}");
        }
    }
}

#[tokio::test]
async fn status_and_wake_routes_answer_without_calling_the_function() {
    let app = Upstream::echo();
    let gateway = Gateway::before(app.url()).start().await;
    let status = json!({
        "Name": "app",
        "NumberReady": 1,
        "NumberRequested": 1,
        "PodType": "Deployment",
        "Visibility": "Public",
    });
    let one = gateway.get("/status-function/app").send().await;
    assert_eq!(one.json(), status);
    let all = gateway.get("/status-functions").send().await;
    assert_eq!(all.json(), json!([status]));
    for (method, path) in [
        ("POST", "/wake-function/app"),
        ("GET", "/wake-function/app"),
        ("POST", "/wake-functions"),
    ] {
        assert_eq!(gateway.call(method, path).send().await.status, 204);
    }
    assert!(app.seen().is_empty());
}

#[tokio::test]
async fn a_wrong_method_gives_405_and_the_right_ones() {
    let gateway = Gateway::with([]).start().await;
    let reply = gateway.call("DELETE", "/status-functions").send().await;
    reply.refusal(405);
    assert!(reply.header("allow").unwrap().contains("GET"));
}

#[tokio::test]
async fn calls_are_counted_by_function_and_status() {
    let app = Upstream::new(async |uri: Uri| uri.path()[1..].parse::<StatusCode>().unwrap());
    let gateway = Gateway::before(app.url()).start().await;
    for status in [200, 200, 401, 404, 500] {
        let call = gateway.call("PUT", &format!("/function/app/{status}"));
        assert_eq!(call.send().await.status, status);
    }
    gateway.until_calls("app", 0, 0).await;
    for (code, count) in [("200", 2.0), ("401", 1.0), ("404", 1.0), ("500", 1.0)] {
        let labels = [("function", "app"), ("code", code)];
        let calls = gateway.metric("slimgate_function_calls_total", &labels);
        assert_eq!(calls.await, count, "{code}");
    }
    for (code, count) in [("2xx", 2.0), ("4xx", 2.0), ("5xx", 1.0)] {
        for name in [
            "http_requests_received_total",
            "http_request_duration_seconds_count",
        ] {
            let labels = [("method", "PUT"), ("code", code)];
            assert_eq!(gateway.metric(name, &labels).await, count, "{name} {code}");
        }
    }
}

#[tokio::test]
async fn a_request_is_in_progress_until_it_is_answered_or_abandoned() {
    let (app, permits) = Upstream::stuck();
    let gateway = Gateway::before(app.url()).start().await;
    let in_progress = async |count: f64| {
        eventually(&format!("{count} in progress"), async || {
            let labels = [("method", "PUT")];
            gateway.metric("http_requests_in_progress", &labels).await == count
        })
        .await;
    };
    let mut callers = vec![gateway.wire().await, gateway.wire().await];
    for caller in &mut callers {
        caller.ask("PUT /function/app", &[]).await;
    }
    in_progress(2.0).await;
    callers.pop();
    in_progress(1.0).await;
    permits.add_permits(2);
    in_progress(0.0).await;
}

#[tokio::test]
async fn the_count_of_tasks_follows_the_open_calls_of_every_thread() {
    let (app, _permits) = Upstream::stuck();
    let setup = Gateway::before(app.url()).setting("SlimGate__Threads", "4");
    let gateway = setup.start().await;
    let tasks = async || gateway.metric("slimgate_tasks", &[]).await;
    let mut callers = Vec::new();
    for _ in 0..100 {
        let mut caller = gateway.wire().await;
        caller.ask("PUT /function/app", &[]).await;
        callers.push(caller);
    }
    eventually("each call has a task", async || tasks().await >= 100.0).await;
    drop(callers);
    eventually("their tasks end", async || tasks().await < 100.0).await;
    assert!(gateway.metric("slimdata_tasks", &[]).await > 0.0);
}

#[tokio::test]
async fn callers_cannot_add_series() {
    let app = Upstream::echo();
    let gateway = Gateway::before(app.url()).start().await;
    for (method, path) in [
        ("GET", "/function/app/invented?invented"),
        ("GET", "/function/invented"),
        ("GET", "/status-function/invented"),
        ("GET", "/data/sets/invented"),
        ("GET", "/invented"),
        ("INVENTED", "/function/app"),
    ] {
        gateway.call(method, path).send().await;
    }
    let page = gateway.get("/metrics").send().await;
    let media_type = page.header("content-type").unwrap();
    assert!(media_type.starts_with("text/plain"), "{media_type}");
    assert!(page.text().contains("endpoint=\"/function/"), "{page:?}");
    assert!(!page.text().to_lowercase().contains("invented"), "{page:?}");
}
