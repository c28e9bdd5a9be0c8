//! Servers that sleep, in local mode.

use std::fs;

use serde_json::json;

use super::agent::{Agent, Events, answer};
use super::server::TOOLS;
use super::{entry, until_learnt};
use crate::local::nodes;
use crate::local::project::Project;
use crate::support::{Signal, eventually};

const CHANGED: &str = "notifications/tools/list_changed";

#[tokio::test]
async fn clients_of_both_eras_connect_and_list_without_waking_it() {
    let project = Project::new()
        .function("new", entry(json!({}), json!({})))
        .function("old", entry(json!({ "LEGACY": 1 }), json!({})));
    let up = project.up().await;
    until_learnt(&project, &up, "new").await;
    until_learnt(&project, &up, "old").await;
    let [new, old] = ["/mcp/new", "/mcp/old"].map(|path| Agent::new(*up, path));

    assert_eq!(
        new.result("server/discover", json!({})).await["cacheScope"],
        "private"
    );
    assert_eq!(new.tools().await, TOOLS);
    let lacking = new.request("prompts/list", json!({})).send().await;
    assert_eq!(answer(&lacking)["error"]["code"], -32601);
    let bare = new
        .http("POST")
        .body(new.message("tools/list", json!({})).to_string());
    let bare = bare.send().await;
    assert_eq!(
        (bare.status, &answer(&bare)["error"]["code"]),
        (400, &json!(-32020))
    );
    // That is how a client learns to fall back to the handshake.
    assert_eq!(
        old.request("server/discover", json!({}))
            .send()
            .await
            .status,
        400
    );

    for (agent, method, status) in [(&new, "ping", 404), (&old, "tools/list", 400)] {
        assert_eq!(agent.request(method, json!({})).send().await.status, status);
    }

    for (asked, agreed) in [("2025-06-18", "2025-06-18"), ("2025-03-26", "2025-11-25")] {
        let agent = old.legacy_of("a", asked).await;
        assert_eq!(agent.version, agreed);
        assert_eq!(agent.tools().await, TOOLS);
        agent.result("ping", json!({})).await;
        agent
            .result("logging/setLevel", json!({ "level": "info" }))
            .await;
        assert_eq!(agent.http("DELETE").send().await.status, 200);
        let late = agent.request("tools/call", json!({ "name": "whoami" }));
        assert_eq!(late.send().await.status, 404);
    }
    let mut stranger = old.legacy("a").await;
    stranger.session = new.legacy("a").await.session;
    assert_eq!(stranger.request("ping", json!({})).send().await.status, 404);

    let combined = Agent::new(*up, "/mcp").tools().await;
    assert_eq!(combined.len(), 2 * TOOLS.len(), "{combined:?}");
    for name in ["new", "old"] {
        assert_eq!(up.size(name).await, (0, 0));
        assert_eq!(project.noted(&format!("{name}/started")).len(), 1);
    }
    for route in ["/data/sets", "/data/hashsets", "/data/files"] {
        assert_eq!(up.get(route).send().await.json(), json!([]));
    }
    for tool in combined.iter().filter(|it| it.ends_with("whoami")) {
        let modern = Agent::new(*up, "/mcp");
        for agent in [modern.legacy("a").await, modern] {
            assert_eq!(agent.call(tool).await["params"]["name"], "whoami");
        }
    }
}

#[tokio::test]
async fn a_session_follows_its_client_through_every_node_and_every_sleep() {
    let two = json!({ "SlimFaas/ReplicasAtStart": 2 });
    let project = nodes::project().function("srv", entry(json!({}), two));
    let (up, nodes) = nodes::start(&project).await;
    until_learnt(&project, &up, "srv").await;
    let modern = Agent::new(nodes[0], "/mcp/srv");
    let during = modern.legacy("during").await;
    let level = json!({ "level": "error" });
    during
        .through(nodes[1])
        .result("logging/setLevel", level.clone())
        .await;
    assert_eq!(up.size("srv").await, (0, 0));

    let mut agents = vec![(during, "during")];
    let mut earlier = Vec::new();
    for round in 0..2 {
        // An open call keeps it up, however slow the machine is.
        let hang = modern.request("tools/call", json!({ "name": "hang" }));
        let awake = Events::open(hang).await;
        up.until_size("srv", (2, 2)).await;
        if round == 0 {
            let before = modern.legacy("before").await;
            before
                .result("resources/subscribe", json!({ "uri": "a:b" }))
                .await;
            agents.push((before, "before"));
        }
        for (agent, name) in &agents {
            let through = nodes.map(|node| agent.through(node));
            let calls = through.iter().chain(&through).map(|it| it.call("whoami"));
            let seen = futures_util::future::join_all(calls).await;
            assert!(seen.iter().all(|it| *it == seen[0]), "{seen:?}");
            assert_eq!(seen[0]["client"], *name);
            match *name {
                "during" => assert_eq!(seen[0]["logging/setLevel"], level),
                _ => assert_eq!(seen[0]["resources/subscribe"]["uri"], "a:b"),
            }
            assert!(!earlier.contains(&seen[0]["session"]));
            earlier.push(seen[0]["session"].clone());
        }
        drop(awake);
        up.until_size("srv", (0, 0)).await;
    }
    assert_eq!(
        agents[0].0.through(nodes[2]).call("whoami").await["client"],
        "during"
    );
}

#[tokio::test]
async fn listening_streams_outlast_its_sleep_and_do_not_prevent_it() {
    let one_at_a_time = json!({ "SlimGate/MaxConcurrency": 1 });
    let project = Project::new().function("srv", entry(json!({}), one_at_a_time));
    let up = project.up().await;
    until_learnt(&project, &up, "srv").await;
    let modern = Agent::new(*up, "/mcp/srv");
    let legacy = modern.legacy("a").await;
    let mut streams = [modern.listen().await, legacy.listen().await];
    let promise = streams[0].next().await;
    assert_eq!(
        promise["params"]["notifications"],
        json!({ "toolsListChanged": true })
    );
    assert_eq!(
        promise["params"]["_meta"]["io.modelcontextprotocol/subscriptionId"],
        7
    );
    assert_eq!(project.noted("srv/started").len(), 1);

    for _ in 0..2 {
        eventually("both streams reach the server", async || {
            let pid = legacy.call("whoami").await["pid"].clone();
            let listening = project.noted("srv/listening");
            listening.into_iter().filter(|it| pid == *it).count() == 2
        })
        .await;
        modern.call("announce").await;
        for stream in &mut streams {
            assert_eq!(stream.next().await["method"], CHANGED);
        }
        eventually(
            "it sleeps, however often it is pinged or listed",
            async || {
                legacy.result("ping", json!({})).await;
                modern.result("tools/list", json!({})).await;
                up.size("srv").await == (0, 0)
            },
        )
        .await;
    }
}

#[tokio::test]
async fn the_call_that_wakes_it_counts_once_and_its_stream_misses_nothing() {
    let limit = json!({ "PerSecond": 0.001, "Burst": 1 }).to_string();
    let once = || entry(json!({}), json!({ "SlimGate/RateLimit": limit }));
    let project = Project::new()
        .function("new", once())
        .function("old", once());
    let up = project.up().await;
    until_learnt(&project, &up, "new").await;
    until_learnt(&project, &up, "old").await;
    let modern = Agent::new(*up, "/mcp/new");
    let legacy = modern.at("/mcp/old").legacy("a").await;
    let mut streams = [modern.listen().await, legacy.listen().await];
    assert!(streams[0].next().await["params"]["notifications"].is_object());
    for (agent, stream) in [modern, legacy].iter().zip(&mut streams) {
        agent.call("announce").await;
        assert_eq!(stream.next().await["method"], CHANGED);
        let second = agent.request("tools/call", json!({ "name": "whoami" }));
        assert_eq!(second.send().await.status, 429);
    }
}

#[tokio::test]
async fn a_caller_with_credentials_is_given_only_lists_that_are_for_everyone() {
    let shared = json!({ "SlimGate/McpSharedLists": true });
    let project = Project::new()
        .function("private", entry(json!({}), json!({})))
        .function("public", entry(json!({ "PUBLIC": 1 }), json!({})))
        .function("shared", entry(json!({}), shared));
    let up = project.up().await;
    for name in ["public", "shared"] {
        until_learnt(&project, &up, name).await;
        let ann = Agent::new(*up, &format!("/mcp/{name}")).token("ann");
        assert_eq!(ann.tools().await, TOOLS);
        assert_eq!(ann.legacy("ann").await.tools().await, TOOLS);
        assert_eq!(up.size(name).await, (0, 0));
    }

    until_learnt(&project, &up, "private").await;
    let own = |tools: Vec<String>| {
        let names = tools.iter().filter_map(|it| it.split_once("for-"));
        Vec::from_iter(names.map(|it| it.1.to_owned()))
    };
    let [direct, combined] =
        ["/mcp/private", "/mcp?functions=private"].map(|it| Agent::new(*up, it));
    for agent in [&direct, &combined] {
        for caller in ["ann", "bob", "ann"] {
            assert_eq!(own(agent.token(caller).tools().await), [caller]);
        }
    }
    up.until_size("private", (0, 0)).await;
    for agent in [&direct, &direct.legacy("a").await, &combined] {
        assert_eq!(own(agent.tools().await), [""; 0]);
    }
    assert_eq!(own(combined.token("bob").tools().await), ["bob"]);
    assert_eq!(up.size("private").await, (0, 0));
}

#[tokio::test]
async fn lists_are_fetched_at_each_wake_and_once_for_each_revision() {
    let mut project = Project::new()
        .function("same", entry(json!({}), json!({})))
        .function("edited", entry(json!({}), json!({})));
    let mut up = project.up().await;
    until_learnt(&project, &up, "edited").await;
    until_learnt(&project, &up, "same").await;
    let agent = Agent::new(*up, "/mcp/same").legacy("a").await;
    project.touch("same/upgraded");
    assert_eq!(agent.tools().await, TOOLS);
    let mut news = agent.listen().await;
    up.get("/function/same/").send().await;
    assert_eq!(news.next().await["method"], CHANGED);
    up.until_size("same", (0, 0)).await;
    assert_eq!(agent.tools().await.last().unwrap(), "new");

    up.process.signal(Signal::INT);
    up.process.exit().await;
    project.manifest["functions"]["edited"]["environment"]["VERSION"] = 2.into();
    fs::remove_file(project.path("edited/started")).unwrap();
    let up = project.up().await;
    until_learnt(&project, &up, "edited").await;
    assert_eq!(agent.tools().await.last().unwrap(), "new");
    assert_eq!(project.noted("same/started").len(), 2);
    assert_eq!(agent.call("whoami").await["client"], "a");
}

#[tokio::test]
async fn a_caller_who_leaves_a_call_ends_it_and_the_server_sleeps() {
    let project = Project::new().function("srv", entry(json!({}), json!({})));
    let up = project.up().await;
    let call = Agent::new(*up, "/mcp/srv").request("tools/call", json!({ "name": "hang" }));
    let stream = Events::open(call).await;
    let open = async || {
        up.metric("slimgate_function_open_calls", &[("function", "srv")])
            .await
    };
    assert!(open().await >= 1.0 && project.noted("srv/dropped").is_empty());
    drop(stream);
    project.until_noted("srv/dropped", 1).await;
    up.until_size("srv", (0, 0)).await;
    assert_eq!(open().await, 0.0);
}
