//! Taking a name, keeping it, and losing it.

use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::frame::Frame as Fragment;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Data, OpCode};

use super::{Hub, until_workers};
use crate::support::{Frame, Gateway, Signal, Upstream, Worker};

#[tokio::test]
async fn a_function_exists_for_as_long_as_it_has_workers() {
    let hub = Hub::start().await;
    let mut first = Worker::connect(hub.door, "/ws").await;
    let answer = first.register("job", Value::Null).await;
    assert_eq!(
        answer,
        json!({ "success": true, "error": null, "connectionId": first.id })
    );
    assert!(first.id.len() == 32 && first.id.bytes().all(|it| it.is_ascii_hexdigit()));
    let second = Worker::registered(hub.door, "JOB", json!({})).await;

    let status = json!({
        "NumberReady": 2, "NumberRequested": 2, "PodType": "WebSocket", "Visibility": "Public", "Name": "job",
    });
    assert_eq!(hub.get("/status-function/Job").send().await.json(), status);
    assert_eq!(
        hub.get("/status-functions").send().await.json(),
        json!([status])
    );
    hub.post("/wake-function/job").send().await.refusal(404);

    drop(second);
    until_workers(**hub, 1).await;
    first.send(Message::Close(None)).await;
    assert_eq!(first.closed().await, (1000, "Closing".into()));
    until_workers(**hub, 0).await;
    hub.get("/function/job").send().await.refusal(404);
    // The old configuration went with the last worker.
    hub.worker(json!({ "numberParallelRequest": 3 })).await;
}

#[tokio::test]
async fn a_refusal_names_its_cause_and_leaves_the_socket_open() {
    let app = Upstream::echo();
    let hub = Hub::of(Gateway::before(app.url())).await;
    let mut worker = Worker::connect(hub.door, "/ws").await;
    for (name, configuration, cause) in [
        (" ", json!({}), "cannot name a function"),
        ("app", json!({}), "that the gateway runs"),
        ("APP", json!({}), "that the gateway runs"),
        ("job", json!({ "dependsOn": "x" }), "invalid type"),
        (
            "job",
            json!({ "numberParallelRequestPerPod": 0 }),
            "1 or more",
        ),
        (
            "job",
            json!({ "configuration": "{" }),
            "configuration: expected JSON",
        ),
        (
            "job",
            json!({ "pathsStartWithVisibility": [{ "path": "/a/*" }] }),
            "plain prefix",
        ),
        (
            "job",
            json!({ "dependsOn": ["x".repeat(70_000)] }),
            "64 KiB",
        ),
    ] {
        let answer = worker.register(name, configuration).await;
        assert_eq!(
            (&answer["success"], &answer["connectionId"]),
            (&json!(false), &json!(""))
        );
        assert!(
            answer["error"].as_str().unwrap().contains(cause),
            "{answer}"
        );
    }
    worker.say(0, "", Value::Null).await;
    assert_eq!(worker.hear(1).await["payload"]["success"], false);
    assert_eq!(
        hub.post("/function/app").body("hi").send().await.text(),
        "hi"
    );

    assert_eq!(worker.register("job", json!({})).await["success"], true);
    assert_eq!(worker.register("other", json!({})).await["success"], false);
    hub.get("/status-function/other").send().await.refusal(404);
    until_workers(**hub, 1).await;
}

#[tokio::test]
async fn workers_of_one_name_must_agree_on_every_key_in_any_order() {
    let hub = Hub::start().await;
    let events = |names: [&str; 2]| names.map(|name| json!({ "name": name }));
    let agreed = json!({ "dependsOn": ["a", "b"], "subscribeEvents": events(["x", "y"]) });
    let _first = hub.worker(agreed.clone()).await;
    let reordered = json!({
        "dependsOn": ["b", "a"], "subscribeEvents": events(["y", "x"]), "unknown": 1,
        "defaultVisibility": null, "defaultTrust": null, "pathsStartWithVisibility": null,
    });
    let _second = hub.worker(reordered).await;
    let differences = [
        ("dependsOn", json!(["a"])),
        ("subscribeEvents", json!(events(["x", "z"]))),
        ("defaultVisibility", json!("Private")),
        ("pathsStartWithVisibility", json!([{ "path": "/a" }])),
        ("configuration", json!("{}")),
        (
            "replicasStartAsSoonAsOneFunctionRetrieveARequest",
            json!(true),
        ),
        ("numberParallelRequest", json!(9)),
        ("numberParallelRequestPerPod", json!(9)),
        ("defaultTrust", json!("Untrusted")),
    ];
    let tries = differences.map(async |(key, value)| {
        let mut configuration = agreed.clone();
        configuration[key] = value;
        let mut worker = Worker::connect(hub.door, "/ws").await;
        let answer = worker.register("job", configuration).await;
        let error = answer["error"].as_str().unwrap();
        assert!(error.contains(&format!("whose {key} is")), "{answer}");
    });
    futures_util::future::join_all(tries).await;
    until_workers(**hub, 2).await;
}

#[tokio::test]
async fn what_is_not_understood_is_ignored_and_fragments_are_joined() {
    let hub = Hub::start().await;
    let mut worker = Worker::connect(hub.door, "/ws").await;
    for is_registered in [false, true] {
        for text in [
            "{",
            "[]",
            r#"{"type":99}"#,
            r#"{"type":3,"payload":{"elementId":"x"}}"#,
        ] {
            worker.send(text).await;
        }
        worker.send(vec![Frame::RESPONSE_END; 41]).await;
        worker.put(Frame::RESPONSE_START, "unknown", "{}").await;
        worker.sync().await;
        if !is_registered {
            let start =
                Fragment::message(r#"{"type":0,"payload":"#, OpCode::Data(Data::Text), false);
            let rest = r#"{"functionName":"job"}}"#;
            let end = Fragment::message(rest, OpCode::Data(Data::Continue), true);
            worker.send(Message::Frame(start)).await;
            worker.send(Message::Frame(end)).await;
            assert_eq!(worker.hear(1).await["payload"]["success"], true);
        }
    }
}

#[tokio::test]
async fn a_worker_that_answers_no_ping_is_dropped_and_an_idle_one_is_not() {
    let hub = Hub::of(Gateway::with([]).setting("SlimGate__WorkerPingSeconds", "2")).await;
    let idle = hub.worker(json!({})).await.echo();
    let mut dead = hub.worker(json!({})).await;
    until_workers(**hub, 1).await;
    assert_eq!(dead.closed().await.0, 1011);
    let reply = hub.get("/function/job").send().await;
    assert_eq!(reply.header("x-worker"), Some(&*idle));
}

#[tokio::test]
async fn a_stopping_node_lets_calls_end_and_then_sends_its_workers_away() {
    let mut hub = Hub::start().await;
    let mut worker = hub.worker(json!({})).await;
    let call = tokio::spawn(hub.get("/function/job").send());
    let stream = worker.bare_call().await;
    hub.gateway.process.signal(Signal::TERM);
    crate::support::eventually("the port closes", async || hub.door.socket().await.is_err()).await;
    worker.answer(&stream, json!({}), "done").await;
    assert_eq!(call.await.unwrap().text(), "done");
    assert_eq!(worker.closed().await.0, 1001);
    assert!(hub.gateway.process.exit().await.success());
}

#[tokio::test]
async fn a_message_may_have_64_mib_and_no_more() {
    let hub = Hub::start().await;
    let mut worker = hub.worker(json!({})).await;
    worker.send_raw(64 << 20, &vec![0; 64 << 20]).await;
    worker.sync().await;
    // The length alone is enough, so none of it is held.
    worker.send_raw((64 << 20) + 1, &[]).await;
    assert_eq!(
        worker.closed().await,
        (1009, "A message was over 64 MiB.".into())
    );
    until_workers(**hub, 0).await;
}
