//! Events for functions that sleep, and workers, in local mode.

use std::net::Ipv4Addr;

use serde_json::json;

use super::project::Project;
use crate::support::{Client, Worker};

#[tokio::test]
async fn an_event_wakes_only_a_subscriber_that_asks_for_it() {
    let eager = json!({
        "SlimFaas/SubscribeEvents": "e", "SlimGate/WakeOnEvent": true, "SlimFaas/ReplicasAtStart": 2,
    });
    let project = Project::new()
        .function("eager", json!({ "annotations": eager }))
        .function(
            "lazy",
            json!({ "annotations": { "SlimFaas/SubscribeEvents": "e" } }),
        );
    let up = project.up().await;
    assert_eq!(up.get("/publish-event/e").send().await.status, 204);
    assert_eq!(
        [up.size("eager").await, up.size("lazy").await],
        [(2, 2), (0, 0)]
    );
    for (name, function, count) in [
        ("slimgate_event_deliveries_total", "eager", 2.0),
        ("slimgate_event_skips_total", "lazy", 1.0),
    ] {
        assert_eq!(up.metric(name, &[("function", function)]).await, count);
    }
}

#[tokio::test]
async fn workers_connect_to_the_entrypoint_or_to_a_node() {
    let project = Project::new().function("api", json!({}));
    let up = project.up().await;
    let node = Client::new((Ipv4Addr::LOCALHOST, project.ports.first + 1).into());
    for (door, name) in [(*up, "a"), (node, "b")] {
        let _worker = Worker::registered(door, name, json!({})).await.echo();
        let call = up.post(&format!("/function/{name}")).body("hi");
        assert_eq!(call.send().await.text(), "hi");
    }
    let mut outsider = Worker::connect(up.at("127.0.0.2"), "/ws").await;
    assert_eq!(outsider.closed().await.0, 1008);
    // A function that sleeps keeps its name.
    let mut usurper = Worker::connect(*up, "/ws").await;
    assert_eq!(usurper.register("API", json!({})).await["success"], false);
}
