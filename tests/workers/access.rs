//! Where `/ws` is, who may register, and who may reach a worker.

use serde_json::json;

use super::Hub;
use crate::support::{ClosedPort, Gateway, Signal, Worker, run, slimgate};

#[tokio::test]
async fn only_the_workers_port_has_the_route() {
    let hub = Hub::start().await;
    let detail = hub.door.get("/ws").send().await.refusal(400);
    assert_eq!(detail, "Expected a WebSocket request.");
    let host = hub.door.address.to_string();
    hub.get("/ws")
        .header("host", &host)
        .send()
        .await
        .refusal(404);

    let off = Gateway::with([]).setting("SlimFaas__WebSocketPort", "0");
    off.start().await.get("/ws").send().await.refusal(404);
}

#[tokio::test]
async fn the_workers_port_shows_an_outsider_no_more_than_the_other() {
    let hub = Hub::start().await;
    let _worker = hub
        .worker(json!({ "defaultVisibility": "Private" }))
        .await
        .echo();
    let outsider = hub.door.at("127.0.0.2");
    for path in [
        "/function/job",
        "/status-function/job",
        "/async-calls/job",
        "/data/sets",
        "/cluster",
    ] {
        assert_eq!(hub.door.get(path).send().await.status, 200, "{path}");
        outsider.get(path).send().await.refusal(404);
    }
    for path in ["/metrics", "/status-functions"] {
        let reply = outsider.get(path).send().await;
        assert!(
            reply.status == 200 && !reply.text().contains("\"job\""),
            "{path}"
        );
    }
}

#[tokio::test]
async fn a_busy_port_that_was_asked_for_stops_the_start() {
    let taken = ClosedPort::new().open();
    let port = taken.local_addr().unwrap().port().to_string();
    let mut setup = Gateway::with([]).setting("SlimFaas__WebSocketPort", port);
    let finished = run(setup.command()).await;
    assert_eq!(finished.code, Some(2));
    assert!(finished.stderr.contains("SlimFaas__WebSocketPort"));
}

#[tokio::test]
async fn an_outsider_needs_the_token_and_is_disconnected_without_it() {
    let token = "a+b/c=secret";
    let mut hub = Hub::of(Gateway::with([]).setting("SlimGate__WorkerToken", token)).await;
    let outsider = hub.door.at("127.0.0.2");
    for (path, logged) in [
        ("/ws", "has no ?token="),
        ("/ws?token=guess", "a wrong token"),
    ] {
        let (code, reason) = Worker::connect(outsider, path).await.closed().await;
        assert_eq!(code, 1008, "{reason}");
        let line = hub.gateway.process.line(logged).await;
        assert!(line.contains("127.0.0.2") && line.contains("SlimGate__WorkerToken"));
    }
    for path in ["/ws?token=a+b/c=secret", "/ws?x=1&token=a%2Bb%2Fc%3Dsecret"] {
        let mut worker = Worker::connect(outsider, path).await;
        assert_eq!(worker.register("job", json!({})).await["success"], true);
        // Neither the token nor having registered opens anything else.
        let private = hub.at("127.0.0.2").get("/cluster").bearer(token);
        private.send().await.refusal(404);
    }
    let log = hub.process.stderr();
    assert!(!log.contains("=secret") && !log.contains("guess"), "{log}");
}

#[tokio::test]
async fn the_minted_token_is_printed_and_outlasts_a_restart() {
    let mut hub = Hub::start().await;
    let folder = hub.folder().to_owned();
    let print = async |flags: &[&str]| {
        let mut command = slimgate(&folder);
        command.args(["token", "serve"]).args(flags);
        let printed = run(command.env("SlimData__Directory", folder.join("data"))).await;
        assert_eq!(printed.code, Some(0), "{printed:?}");
        printed.stdout.trim().to_owned()
    };
    let (admin, token) = (print(&[]).await, print(&["--worker"]).await);
    assert!(token.len() >= 32 && token != admin, "{token}");
    hub.gateway.restart(Signal::KILL).await;
    let path = format!("/ws?token={token}");
    let mut worker = Worker::connect(hub.door.at("127.0.0.2"), &path).await;
    assert_eq!(worker.register("job", json!({})).await["success"], true);
}

#[tokio::test]
async fn a_workers_visibility_rules_hold_on_every_route() {
    let hub = Hub::start().await;
    let outsider = hub.at("127.0.0.2");
    let configuration = json!({
        "defaultVisibility": "pRIVATE",
        "pathsStartWithVisibility": [{ "path": "/open/not", "visibility": "Private" }, { "path": "Open" }],
        "subscribeEvents": [{ "name": "a", "visibility": " " }, { "name": "b", "visibility": "Public" }],
    });
    let _worker = hub.worker(configuration).await.echo();
    for (path, inside, outside) in [
        ("/function/job/x", 200, 404),
        ("/function/job/open/x", 200, 200),
        ("/function/job/open/%6eot", 200, 404),
        ("/async-function/job/x", 202, 404),
        ("/publish-event/a", 204, 404),
        ("/publish-event/b", 204, 204),
        ("/publish-event/b/open/not", 204, 404),
        ("/status-function/job", 200, 404),
    ] {
        assert_eq!(hub.get(path).send().await.status, inside, "{path}");
        assert_eq!(outsider.get(path).send().await.status, outside, "{path}");
    }
    let metrics = outsider.get("/metrics").send().await;
    assert!(!metrics.text().contains("\"job\""));
}
