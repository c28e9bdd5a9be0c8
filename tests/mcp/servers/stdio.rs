//! `slimgate mcp stdio`.

use std::fs;

use serde_json::json;
use tempfile::TempDir;

use super::agent::{Agent, Events, answer};
use super::server::{self, TOOLS};
use super::{entry, until_learnt};
use crate::local::project::{Project, until_gone};
use crate::support::{Client, Process, Signal, eventually, run, slimgate};

struct Bridge {
    process: Process,
    agent: Agent,
    folder: TempDir,
}

impl Bridge {
    async fn start(variables: &[&str], options: &[&str]) -> Self {
        let folder = TempDir::new().unwrap();
        let mut command = slimgate(folder.path());
        command.args(["mcp", "stdio", "--address", "127.0.0.1", "--port", "0"]);
        command.args(options).arg("--").args(server::command());
        command
            .env("STDIO", "1")
            .envs(variables.iter().map(|it| (it, "1")));
        let mut process = Process::spawn(&mut command);
        let line = process.line("http://").await;
        let client = Client::new(line.rsplit('/').nth(1).unwrap().parse().unwrap());
        let agent = Agent::new(client, "/mcp");
        Self {
            process,
            agent,
            folder,
        }
    }

    fn noted(&self, event: &str) -> Vec<u32> {
        let ids = fs::read_to_string(self.folder.path().join(event)).unwrap_or_default();
        ids.lines().map(|id| id.parse().unwrap()).collect()
    }
}

#[tokio::test]
async fn each_session_gets_a_process_when_it_needs_one() {
    let mut bridge = Bridge::start(&["LEGACY"], &["--max-processes", "2"]).await;
    let mut agents = Vec::new();
    for name in ["app"; 3] {
        agents.push(bridge.agent.legacy(name).await);
    }
    let mut news = agents[1].listen().await;
    agents[2].result("ping", json!({})).await;
    assert_eq!(bridge.noted("started").len(), 1);
    bridge.process.line("The test server is running").await;

    for (number, agent) in agents.iter().enumerate() {
        let pid = agent.call("whoami").await["pid"].take();
        assert_eq!(pid, bridge.noted("started")[number]);
    }
    until_gone(&bridge.noted("started")[..1]).await;
    agents[1].call("announce").await;
    assert_eq!(
        news.next().await["method"],
        "notifications/tools/list_changed"
    );

    let crashed = agents[2]
        .request("tools/call", json!({ "name": "crash" }))
        .send()
        .await;
    assert_eq!(answer(&crashed)["error"]["code"], -32603);
    assert_eq!(agents[2].call("whoami").await["client"], "app");

    assert_eq!(agents[1].http("DELETE").send().await.status, 200);
    assert!(news.next().await.is_null());
    until_gone(&bridge.noted("started")[1..2]).await;
    assert_eq!(
        agents[1].request("ping", json!({})).send().await.status,
        404
    );
    let foreign = agents[0]
        .request("ping", json!({}))
        .header("origin", "http://shop.test");
    assert_eq!(foreign.send().await.status, 403);
    let astray = bridge.agent.at("/other").request("tools/list", json!({}));
    assert_eq!(astray.send().await.status, 404);

    // Another client is not given the answer to this one's handshake.
    let started = bridge.noted("started").len();
    bridge.agent.legacy("other").await;
    assert_eq!(bridge.noted("started").len(), started + 1);

    bridge.process.signal(Signal::TERM);
    assert!(bridge.process.exit().await.success());
    until_gone(&bridge.noted("started")).await;
}

#[tokio::test]
async fn modern_clients_share_a_process_of_either_era_and_keep_their_own_messages() {
    for variables in [&[][..], &["LEGACY"]] {
        let bridge = Bridge::start(variables, &[]).await;
        let agent = &bridge.agent;
        let found = agent.result("server/discover", json!({})).await;
        assert_eq!(found["supportedVersions"][0], "2026-07-28");
        assert_eq!(agent.result("tools/list", json!({})).await["ttlMs"], 0);
        assert_eq!(agent.request("no/such", json!({})).send().await.status, 404);

        // Every request here has the same id.
        let hang = json!({ "name": "hang", "_meta": { "progressToken": "mine" } });
        let mut open = Events::open(agent.request("tools/call", hang)).await;
        assert_eq!(open.next().await["params"]["progressToken"], "mine");
        let calls = (0..8).map(async |number| {
            let params = json!({ "name": "whoami", "arguments": { "number": number } });
            let pretty = format!("{:#}", agent.message("tools/call", params.clone()));
            let reply = agent
                .request("tools/call", params)
                .body(pretty)
                .send()
                .await;
            let seen = &answer(&reply)["result"]["structuredContent"];
            assert_eq!(seen["params"]["arguments"]["number"], number);
        });
        futures_util::future::join_all(calls).await;
        drop(open);
        eventually("the call is cancelled", async || {
            bridge.noted("dropped").len() == 1
        })
        .await;
        assert_eq!(bridge.noted("started").len(), 1);

        if !variables.is_empty() {
            let mut news = agent.listen().await;
            assert_eq!(
                news.next().await["params"]["notifications"]["toolsListChanged"],
                true
            );
            agent.call("announce").await;
            assert_eq!(
                news.next().await["method"],
                "notifications/tools/list_changed"
            );
        }
    }
    let apart = Bridge::start(&[], &["--sessions-only"]).await;
    assert_eq!(
        apart
            .agent
            .request("server/discover", json!({}))
            .send()
            .await
            .status,
        400
    );
    assert_eq!(apart.agent.legacy("a").await.tools().await, TOOLS);
}

#[tokio::test]
async fn a_command_that_cannot_serve_is_named() {
    let folder = TempDir::new().unwrap();
    for (command, code, said) in [
        ("no-such-server", 2, "cannot start no-such-server"),
        (
            "false",
            1,
            "false ended before any client came (exit status: 1)",
        ),
    ] {
        let options = [
            "mcp",
            "stdio",
            "--address",
            "127.0.0.1",
            "--port",
            "0",
            "--",
            command,
        ];
        let finished = run(slimgate(folder.path()).args(options)).await;
        assert!(
            finished.code == Some(code) && finished.stderr.contains(said),
            "{finished:?}"
        );
    }
}

/// The manifest's command that serves `server` as a function.
pub(super) fn command(server: Vec<String>) -> Vec<String> {
    let program = slimgate(".".as_ref()).get_program().display().to_string();
    let bridge = [&program, "mcp", "stdio", "--port", "{port}", "--"].map(String::from);
    bridge.into_iter().chain(server).collect()
}

#[tokio::test]
async fn it_is_a_function_that_sleeps() {
    let mut keys = entry(json!({ "STDIO": 1, "LEGACY": 1 }), json!({}));
    keys["command"] = command(server::command()).into();
    keys["annotations"]["SlimGate/Mcp"] = "/mcp".into();
    let project = Project::new().function("srv", keys);
    let up = project.up().await;
    until_learnt(&project, &up, "srv").await;
    let modern = Agent::new(*up, "/mcp/srv");
    let legacy = modern.legacy("a").await;
    assert!(modern.tools().await == TOOLS && legacy.tools().await == TOOLS);
    assert_eq!(up.size("srv").await, (0, 0));
    assert_eq!(legacy.call("whoami").await["client"], "a");
    up.until_size("srv", (0, 0)).await;
    until_gone(&project.noted("srv/started")).await;
}
