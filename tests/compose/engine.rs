//! A gateway outside the engine, which loses it and finds it again.

use std::fs;
use std::path::Path;

use serde_json::json;
use tokio::io::copy_bidirectional;
use tokio::net::{UnixListener, UnixStream};
use tokio::task::{JoinHandle, JoinSet};

use super::stack::{Stack, socket};
use crate::contract::Subject;
use crate::local::project::IDLE;
use crate::support::{Gateway, Setup, TOKEN, run};

/// Leads from `path` to the engine. Aborting it closes every connection.
fn relay(path: &Path) -> JoinHandle<()> {
    let _ = fs::remove_file(path);
    let listener = UnixListener::bind(path).unwrap();
    tokio::spawn(async move {
        let mut connections = JoinSet::new();
        while let Ok((mut near, _)) = listener.accept().await {
            connections.spawn(async move {
                let mut far = UnixStream::connect(socket()).await?;
                copy_bidirectional(&mut near, &mut far).await
            });
        }
    })
}

fn gateway(host: &str) -> Setup {
    Gateway::with([])
        .setting("SlimFaas__Orchestrator", "docker")
        .setting("DOCKER_HOST", host)
}

#[tokio::test]
#[ignore = "needs Podman"]
async fn calls_go_on_without_the_engine_and_what_was_missed_is_learnt() {
    let mut stack = Stack::new("docker-compose");
    // It has no health check, and opens its port late.
    let mut slow = stack.function("slow", json!({ IDLE: "1" }));
    slow["entrypoint"] = json!(["sh", "-c", "sleep 1; exec function"]);
    stack.write(&json!({ "services": {
        "slow": slow,
        "steady": stack.function("steady", json!({})),
        "doomed": stack.function("doomed", json!({})),
    }}));
    stack.compose(&["up", "-d"]).await;
    let path = stack.path("engine.sock");
    let first = relay(&path);
    let mut node = gateway(&format!("unix://{}", path.display()))
        .setting("SlimFaas__Namespace", &stack.name)
        .setting("SlimGate__AdminToken", TOKEN)
        .start()
        .await;
    let it = Subject {
        gateway: *node,
        token: TOKEN,
    };
    it.until_size("steady", (1, 1)).await;
    it.until_size("slow", (0, 0)).await;
    stack.until_containers("slow", (0, 1)).await;

    first.abort();
    node.process.line("does not answer").await;
    it.call("steady/").await;
    stack.compose(&["rm", "--stop", "--force", "doomed"]).await;
    let mend = async {
        node.until_calls("slow", 0, 1).await;
        relay(&path);
    };
    let call = it.gateway.post("/function/slow/").body("once").send();
    let (reply, ()) = tokio::join!(call, mend);
    assert_eq!(reply.json()["calls"], 1, "{reply:?}");
    assert_eq!(it.size("doomed").await, None);

    // What someone else stops is started again by the next call.
    stack.compose(&["stop", "steady"]).await;
    it.until_size("steady", (0, 1)).await;
    assert_eq!(it.describe("steady").await["calls"], 1);
}

#[tokio::test]
async fn an_engine_that_cannot_be_used_stops_start_up_with_the_reason() {
    let folder = tempfile::TempDir::new().unwrap();
    let missing = format!("unix://{}/missing.sock", folder.path().display());
    let peers = gateway(&missing).setting("SlimGate__Peers", "127.0.0.1:1,127.0.0.1:2");
    for (mut setup, reason) in [
        (gateway(&missing), "mount the socket"),
        (
            gateway(&format!("unix://{}", folder.path().display())),
            "mount the socket",
        ),
        (gateway("ssh://127.0.0.1"), "tcp://host:port"),
        (
            gateway("tcp://127.0.0.1:1").setting("DOCKER_TLS_VERIFY", "1"),
            "DOCKER_TLS_VERIFY",
        ),
        (peers, "one node"),
    ] {
        let ended = run(setup.command()).await;
        assert_eq!(ended.code, Some(2), "{ended:?}");
        assert!(ended.stderr.contains(reason), "{ended:?}");
    }
}
