//! Functions that sleep, on three nodes.

use serde_json::{Value, json};

use super::watcher::{Watcher, item, names};
use crate::local::nodes;
use crate::local::project::IDLE;
use crate::support::eventually;

#[tokio::test]
async fn one_node_shows_a_wake_and_the_calls_of_all() {
    let mut project = nodes::project()
        .function("api", json!({ "annotations": { IDLE: 2 } }))
        .function("api-0", json!({}));
    project.manifest["settings"]["SlimFaas__StatusStream__StateIntervalMilliseconds"] = 100.into();
    let (up, nodes) = nodes::start(&project).await;
    let mut watcher = Watcher::open(nodes[0].get("/status-functions-stream")).await;
    let is_whole = |it: &Value| item(&it["SlimFaasNodes"], "Status", "Unreachable").is_null();
    let state = watcher.until(is_whole).await;
    assert_eq!(
        names(&state["SlimFaasNodes"]),
        ["slimfaas-0", "slimfaas-1", "slimfaas-2"]
    );
    assert_eq!(state["Functions"][0]["State"], "Asleep");
    let stream = nodes[1].get("/status-functions-stream?changes=true");
    let mut outsider = Watcher::open(stream.header("host", "outside.test")).await;
    outsider.until(is_whole).await;

    assert_eq!(nodes[2].get("/function/api").send().await.status, 200);
    let events = watcher.events(6).await;
    let steps = Value::from_iter(events.iter().map(|it| it["Type"].clone()));
    let expected = ["in", "waiting", "started", "out", "end", "end"];
    assert_eq!(steps, json!(expected.map(|it| format!("request_{it}"))));
    assert!(events.iter().all(|it| it["NodeId"] == "slimfaas-2"));
    assert_eq!(events[3]["TargetPod"], "api-0");
    let public = outsider.events(6).await;
    assert!(public[3]["Id"] == events[3]["Id"] && public[3]["TargetPod"].is_null());
    assert!(!outsider.text.contains("127.0.0"));
    for node in nodes {
        node.get("/function/api").send().await;
    }
    outsider.until_calls("api", 4).await;
    let has_slept = |it: &Value| it["State"] == "Asleep" && it["ColdStarts"] != json!([]);
    let state = watcher.until(|it| has_slept(&it["Functions"][0])).await;
    let has_pod = |it: &Value| it["Functions"][0]["Pods"][0]["Name"] == "api-0";
    assert!(watcher.states.iter().any(has_pod));
    assert!(state["Functions"][0]["ColdStarts"][0]["DurationMs"].as_u64() > Some(0));
    let own = nodes[0]
        .get("/internal/activity-events")
        .send()
        .await
        .json();
    assert!(
        own.as_array()
            .unwrap()
            .iter()
            .all(|it| it["NodeId"] == "slimfaas-0")
    );

    // Its log is `api-0-0.log`, which is none of api's.
    up.get("/function/api-0").send().await;
    let logs = async |query| {
        let path = format!("/status-function/api/logs{query}");
        nodes[1].get(&path).send().await.json()
    };
    let has_line = async || logs("").await.to_string().contains("starting on");
    eventually("the log has its line", has_line).await;
    assert_eq!(
        logs("?tail=0").await,
        json!([{ "Replica": "api-0", "Lines": [] }])
    );
}
