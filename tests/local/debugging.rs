//! Functions with a `debugUrl`.

use http::{StatusCode, Uri};
use serde_json::json;
use tokio::net::TcpListener;

use super::project::{DEPENDS_ON, IDLE, Project};
use super::waking::{drowsy, outlast_idle_timeout};
use crate::support::{ClosedPort, Signal, Upstream};

#[tokio::test]
async fn a_debug_url_is_probed_for_ever_and_never_started_or_stopped() {
    let port = ClosedPort::new();
    let keys = json!({
        "debugUrl": format!("{}/base", port.url()),
        "annotations": { IDLE: 1, "SlimFaas/ReplicasAtStart": 2 },
        "health": { "path": "/ready", "startupTimeoutSeconds": 1 },
        "shutdown": {},
    });
    let project = Project::new()
        .function("api", keys)
        .function("front", json!({ "annotations": { DEPENDS_ON: "api" } }))
        .function("clock", drowsy());
    let mut up = project.up().await;
    up.process
        .line("[function/api/debug] not ready: nothing listens on")
        .await;
    let calls =
        ["api/a?b", "front/"].map(|it| tokio::spawn(up.get(&format!("/function/{it}")).send()));
    outlast_idle_timeout(&up).await;
    assert_eq!(
        [up.size("api").await, up.size("front").await],
        [(0, 1), (0, 0)]
    );

    let debugged = Upstream::on(port, None, async |uri: Uri| match uri.path() {
        "/base/ready" | "/base/a" => StatusCode::OK,
        _ => StatusCode::NOT_FOUND,
    });
    for call in calls {
        assert_eq!(call.await.unwrap().status, 200);
    }
    outlast_idle_timeout(&up).await;
    assert_eq!(up.size("api").await, (1, 1));
    up.process.signal(Signal::TERM);
    assert_eq!(up.process.exit().await.code(), Some(0));
    let mut targets = debugged.targets();
    targets.retain(|it| it != "/base/ready");
    assert_eq!(targets, ["/base/a?b"]);
    assert_eq!(project.noted("api/started"), [0; 0]);
}

#[tokio::test]
async fn a_debug_port_leaves_the_pool_and_is_routed_to_only_while_it_answers() {
    let project = Project::new();
    let port = project.ports.first + 2;
    let keys = json!({ "debugUrl": format!("http://localhost:{port}"), "command": null });
    let project = project
        .function("debugged", keys)
        .function("api", json!({}));
    let up = project.up().await;
    assert_eq!(
        up.describe("api").await["environment"]["PORT"],
        (port + 1).to_string()
    );

    let listener = TcpListener::bind(("127.0.0.1", port)).await.unwrap();
    let server = tokio::spawn(axum::serve(listener, axum::Router::new()).into_future());
    up.until_size("debugged", (1, 1)).await;
    server.abort();
    up.until_size("debugged", (0, 1)).await;
}
