//! Local mode with three nodes.

use std::net::Ipv4Addr;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{SinkExt, StreamExt};
use rustix::process::{Signal, kill_process};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use tokio_tungstenite::tungstenite::Message;

use super::project::{DEPENDS_ON, IDLE, Project, Running, kill, pid, until_gone};
use super::waking::{drowsy, outlast_idle_timeout};
use crate::support::{Client, ClosedPort, Process, eventually, run, wait_for, within};

pub(crate) fn project() -> Project {
    let mut project = Project::new();
    let first = project.ports.first;
    project.manifest["cluster"]["nodes"] = 3.into();
    project.manifest["cluster"]["raftPortBase"] = (first + 4).into();
    project.manifest["processPorts"]["from"] = (first + 7).into();
    project
}

/// Returns once all three nodes vote, with a client of each one's own port.
pub(crate) async fn start(project: &Project) -> (Running, [Client; 3]) {
    let up = project.up().await;
    let port = |index| project.ports.first + 1 + index;
    let nodes = [0, 1, 2].map(|index| Client::new((Ipv4Addr::LOCALHOST, port(index)).into()));
    for node in nodes {
        until_whole(node).await;
    }
    (up, nodes)
}

pub(super) async fn until_whole(node: Client) {
    eventually("the node is ready, and sees three voters", async || {
        let status = node.get("/cluster").send().await.json();
        let members = status["members"].as_array().unwrap().iter();
        let voters = members.filter(|it| it["role"] != "learner" && it["lag"].is_u64());
        voters.count() == 3 && node.get("/ready").send().await.status == 200
    })
    .await;
}

pub(super) async fn follower(nodes: [Client; 3]) -> Client {
    wait_for("a follower", async || {
        for node in nodes {
            let status = node.get("/cluster").send().await.json();
            if status["leader"].is_string() && status["leader"] != status["node"] {
                return Some(node);
            }
        }
        None
    })
    .await
}

/// The process that has the data folder of node `index` open. Linux only.
pub(crate) async fn process_of(up: &Running, index: usize) -> u32 {
    let folder = format!("/data/slimfaas-{index}/");
    let has_it_open = |id: &u32| {
        let files = std::fs::read_dir(format!("/proc/{id}/fd")).into_iter();
        let mut paths = (files.flatten().flatten()).flat_map(|it| it.path().read_link());
        paths.any(|it| it.to_string_lossy().contains(&folder))
    };
    wait_for("the node's process", async || {
        up.children("local-node").into_iter().find(has_it_open)
    })
    .await
}

/// Holds a process stopped until it is dropped.
struct Paused(u32);

impl Paused {
    fn new(id: u32) -> Self {
        kill_process(pid(id), Signal::STOP).unwrap();
        Self(id)
    }
}

impl Drop for Paused {
    fn drop(&mut self) {
        let _ = kill_process(pid(self.0), Signal::CONT);
    }
}

async fn call(node: Client) -> u32 {
    let reply = node.get("/function/api/").send().await;
    assert_eq!(reply.status, 200, "{reply:?}");
    serde_json::from_value(reply.json()["pid"].take()).unwrap()
}

/// An election on a busy machine can refuse any one request.
async fn data(node: Client, method: &str, body: &'static str) -> String {
    wait_for("the store answers", async || {
        let reply = node.call(method, "/data/sets/key").body(body).send().await;
        (reply.status != 503).then(|| format!("{} {}", reply.status, reply.text()))
    })
    .await
}

#[tokio::test]
async fn each_node_wakes_the_same_function_and_it_sleeps_in_between() {
    let project = project().function("api", drowsy());
    let (mut up, nodes) = start(&project).await;
    for (round, node) in nodes.into_iter().enumerate() {
        let replica = call(node).await;
        assert_eq!(project.noted("api/started")[round..], [replica]);
        until_gone(&[replica]).await;
    }
    let processes = up.children("local-node");
    assert_eq!(processes.len(), 3);
    up.process.signal(Signal::INT);
    assert!(up.process.exit().await.success());
    until_gone(&processes).await;
}

#[tokio::test]
async fn a_download_or_a_websocket_through_a_follower_keeps_a_function_awake() {
    let keys = json!({ "annotations": { IDLE: 1 }, "environment": { "KEEP_ALIVE": 1 } });
    let project = project()
        .function("api", drowsy())
        .function("chat", keys)
        .function("clock", drowsy());
    let (up, nodes) = start(&project).await;
    let node = follower(nodes).await;
    let download = node.get("/function/api/hold").open().await;
    let url = format!("ws://{}/function/chat/socket", node.address);
    let handshake = tokio_tungstenite::client_async(url, node.socket().await.unwrap());
    let (mut socket, _) = within("the handshake", handshake).await.unwrap();
    for _ in 0..3 {
        outlast_idle_timeout(&up).await;
    }
    socket.send(Message::text("still there?")).await.unwrap();
    let echo = within("the echo", socket.next()).await;
    assert_eq!(echo.unwrap().unwrap(), Message::text("still there?"));

    let before_the_end = Instant::now();
    project.touch("api/release");
    assert_eq!(download.finish().await.text(), "firstlast");
    until_gone(&project.noted("api/started")).await;
    assert!(before_the_end.elapsed() >= Duration::from_secs(1));
    drop(socket);
    until_gone(&project.noted("chat/started")).await;
}

#[tokio::test]
async fn calls_that_race_the_stop_all_succeed_once() {
    // With no idle time, the leader tries to stop the replica whenever it looks between two calls.
    let project = project().function("api", json!({ "annotations": { IDLE: 0 } }));
    let (up, nodes) = start(&project).await;
    for round in 0..40 {
        let race = async |(index, node): (u64, Client)| {
            // Spreads the calls over the steps of a stop.
            sleep(Duration::from_millis((round * 7 + index * 13) % 40)).await;
            let reply = node.post("/function/api/echo").body("once").send().await;
            assert_eq!((reply.status, reply.text()), (200, "once"));
        };
        join_all((0..).zip(nodes).map(race)).await;
        // A busy machine may leave no gap long enough for a stop.
        if round % 10 == 0 {
            up.until_size("api", (0, 0)).await;
        }
    }
    assert_eq!(project.noted("api/echoed").len(), 120);
}

#[tokio::test]
async fn a_node_that_is_killed_or_told_to_stop_comes_back_with_its_data() {
    let project = project().function("api", json!({}));
    let (mut up, nodes) = start(&project).await;
    let replica = call(*up).await;
    assert_eq!(data(*up, "POST", "kept").await, "200 key");
    for (index, signal) in [Signal::KILL, Signal::TERM, Signal::KILL]
        .into_iter()
        .enumerate()
    {
        let process = process_of(&up, index).await;
        kill_process(pid(process), signal).unwrap();
        until_gone(&[process]).await;
        assert_eq!(call(*up).await, replica);
        let line = format!("[node/slimfaas-{index}] ended");
        up.process.line(&line).await;
        until_whole(nodes[index]).await;
        assert_eq!(data(nodes[index], "GET", "").await, "200 kept");
    }
}

#[tokio::test]
async fn functions_wake_without_a_quorum_even_on_a_node_that_restarts() {
    let project = project()
        .function("api", drowsy())
        .function("other", drowsy());
    let (up, nodes) = start(&project).await;
    let paused = [1, 2].map(async |index| Paused::new(process_of(&up, index).await));
    let paused = join_all(paused).await;
    eventually("the node is not ready", async || {
        nodes[0].get("/ready").send().await.status == 503
    })
    .await;
    assert_eq!(up.get("/serving").send().await.status, 200);
    let replica = call(*up).await;

    let process = process_of(&up, 0).await;
    kill(process);
    until_gone(&[process]).await;
    // Only this node can take a connection from the entrypoint.
    let other = up.pid_of("other").await;
    assert_eq!(call(*up).await, replica);
    assert_eq!(up.get("/serving").send().await.status, 200);
    assert_eq!(up.get("/ready").send().await.status, 503);
    up.get("/data/sets/key").send().await.refusal(503);
    let shown = run(&mut project.command(&["cluster", "--url", &up.url("")])).await;
    assert_eq!(shown.code, Some(1), "{shown:?}");
    assert!(shown.stdout.contains("no answer"), "{shown:?}");

    drop(paused);
    until_gone(&[replica, other]).await;
}

#[tokio::test]
async fn a_node_that_is_leaving_takes_nothing_more_from_the_entrypoint() {
    let mut project = project();
    project.manifest["settings"]["SlimGate__ShutdownDelayMilliseconds"] = 600_000.into();
    let (up, nodes) = start(&project).await;
    kill_process(pid(process_of(&up, 0).await), Signal::TERM).unwrap();
    eventually("the node is leaving", async || {
        nodes[0].get("/serving").send().await.status == 503
    })
    .await;
    for reply in join_all((0..100).map(|_| up.get("/serving").send())).await {
        assert_eq!(reply.status, 200);
    }
}

#[tokio::test]
async fn the_cluster_command_shows_the_members_to_insiders() {
    let project = project();
    let (up, nodes) = start(&project).await;
    let url = nodes[1].url("");
    let shown = async |arguments: &[&str]| {
        wait_for("the cluster is whole", async || {
            let shown = run(project.command(arguments).env("SLIMGATE_URL", &url)).await;
            (shown.code == Some(0)).then_some(shown.stdout)
        })
        .await
    };
    let status: Value = serde_json::from_str(&shown(&["cluster", "--json"]).await).unwrap();
    let table = shown(&["cluster"]).await;
    assert!(table.contains(status["clusterId"].as_str().unwrap()));
    assert_eq!(table.matches(" leader ").count(), 1, "{table}");
    assert_eq!(table.matches(" follower ").count(), 2, "{table}");
    for index in 0..3 {
        let id = status["members"][usize::from(index)]["id"]
            .as_str()
            .unwrap();
        let row = format!("{id}  127.0.0.1:{}", project.ports.first + 4 + index);
        assert!(table.contains(&row), "{table}");
    }
    up.at("127.0.0.2").get("/cluster").send().await.refusal(404);
}

#[tokio::test]
async fn the_cluster_command_says_why_it_has_no_answer() {
    let project = Project::new();
    let mut serve = project.command(&["serve"]);
    serve.envs([
        ("SlimGate__Address", "127.0.0.1"),
        ("SlimGate__Port", &project.ports.first.to_string()),
        ("SlimGate__AdminToken", "sesame"),
        ("Data__DefaultVisibility", "Public"),
    ]);
    let mut gateway = Process::spawn(&mut serve);
    gateway.line("listening").await;
    let (url, closed) = (
        format!("http://127.0.0.1:{}/", project.ports.first),
        ClosedPort::new(),
    );
    for (url, token, code, said) in [
        (&*url, "sesame", 0, " leader "),
        (&url, "wrong", 1, "give --token"),
        (&url, "two\nlines", 2, "--token has"),
        (&closed.url(), "sesame", 1, "refused"),
        ("nowhere", "sesame", 2, "--url"),
    ] {
        let mut command = project.command(&["cluster", "--url", url]);
        let shown = run(command.env("SLIMGATE_TOKEN", token)).await;
        let output = shown.stdout + &shown.stderr;
        assert_eq!(shown.code, Some(code), "{output}");
        assert!(output.contains(said) && !output.contains(token), "{output}");
    }
}

#[tokio::test]
async fn a_busy_cluster_port_is_refused_by_name() {
    let project = project();
    let port = project.ports.first + 5;
    let _busy = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port)).unwrap();
    let mut serve = project.command(&["serve"]);
    serve.envs([
        ("SlimGate__Address", "127.0.0.1"),
        ("SlimGate__Port", "0"),
        ("SlimGate__ClusterPort", &port.to_string()),
        ("SlimGate__Peers", &format!("127.0.0.1:{port}")),
    ]);
    for (mut command, key) in [
        (project.command(&["local", "up"]), "cluster.raftPortBase"),
        (serve, "SlimGate__ClusterPort"),
    ] {
        let refused = run(&mut command).await;
        assert_eq!(refused.code, Some(2), "{refused:?}");
        let names = |part: &str| refused.stderr.contains(part);
        assert!(names(key) && names(&format!(":{port}")), "{refused:?}");
    }
}

#[tokio::test]
async fn data_outlives_a_restart_and_another_node_count_needs_clean() {
    let mut project = project();
    for (method, body, answer) in [("POST", "kept", "200 key"), ("GET", "", "200 kept")] {
        let (mut up, _) = start(&project).await;
        assert_eq!(data(*up, method, body).await, answer);
        up.process.signal(Signal::TERM);
        assert!(up.process.exit().await.success());
    }
    project.manifest["cluster"]["nodes"] = 1.into();
    let refused = run(&mut project.command(&["local", "up"])).await;
    assert_eq!(refused.code, Some(2));
    assert!(refused.stderr.contains("--clean"), "{refused:?}");

    let clean = ["local", "up", "--clean"];
    project.manifest["state"]["directory"] = ".slimfaas/test".into();
    project.manifest["name"] = "another".into();
    assert_eq!(run(&mut project.command(&clean)).await.code, Some(2));
    assert!(project.path(".slimfaas/test/data/slimfaas-2").exists());

    project.manifest["name"] = "test".into();
    let up = Running::start(&mut project.command(&clean)).await;
    assert_eq!(up.get("/data/sets/key").send().await.status, 404);
}

#[tokio::test]
async fn a_call_on_a_follower_wakes_a_chain_and_keeps_all_of_it_awake() {
    let needs = |name| json!({ "annotations": { IDLE: 1, DEPENDS_ON: name } });
    let project = project()
        .function("api", needs("middle"))
        .function("middle", needs("base"))
        .function("base", drowsy())
        .function("clock", drowsy());
    let (up, nodes) = start(&project).await;
    let held = follower(nodes).await.get("/function/api/hold").open().await;
    outlast_idle_timeout(&up).await;
    outlast_idle_timeout(&up).await;
    assert_eq!(up.size("base").await, (1, 1));
    project.touch("api/release");
    assert_eq!(held.finish().await.text(), "firstlast");
    for name in ["api", "middle", "base"] {
        up.until_size(name, (0, 0)).await;
        assert_eq!(project.noted(&format!("{name}/started")).len(), 1);
    }
}
