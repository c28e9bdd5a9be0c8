//! Servers that are always up: at fixed addresses, and remote.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use hyper::body::Frame;
use serde_json::json;

use super::agent::{Agent, answer};
use super::server::{Server, TOOLS};
use crate::auth::Issuer;
use crate::support::{Function, Gateway, Signal, Upstream, eventually, piped_body};

fn function(upstream: &Upstream) -> Function {
    Function::new("srv", upstream.url()).annotation("SlimGate/Mcp", "/rpc")
}

#[tokio::test]
async fn requests_and_refusals_cross_unchanged() {
    let upstream = Server::new(false, false).upstream();
    let gateway = Gateway::with([function(&upstream)]).start().await;
    let agent = Agent::new(*gateway, "/mcp/srv?tenant=a%20b");

    let params = json!({ "name": "whoami", "_meta": { "authToken": "t" } });
    let message = agent.message("tools/call", params.clone());
    let (pieces, chunked) = piped_body();
    for piece in message.to_string().as_bytes().chunks(9) {
        pieces.send(Frame::data(piece.to_vec().into())).unwrap();
    }
    drop(pieces);
    let call = agent
        .request("tools/call", params)
        .header("mcp-param-region", "eu");
    let seen = &answer(&call.body(chunked).send().await)["result"]["structuredContent"];
    assert_eq!(
        (&seen["params"], &seen["authorization"]),
        (&message["params"], &json!("Bearer t"))
    );
    assert_eq!(upstream.targets(), ["/rpc?tenant=a%20b"]);
    for (name, value) in [
        ("mcp-method", "tools/call"),
        ("mcp-name", "whoami"),
        ("mcp-param-region", "eu"),
        ("content-type", "application/json; charset=utf-8"),
    ] {
        assert_eq!(upstream.header(name).as_deref(), Some(value));
    }

    let reply = agent.http("POST").body(message.to_string()).send().await;
    assert_eq!(reply.status, 400);
    assert_eq!(answer(&reply)["error"]["message"], "The server's own words");
}

#[tokio::test]
async fn a_session_stays_on_its_replica_until_that_is_down() {
    let servers = [(); 2].map(|()| Server::new(true, false));
    let mut upstreams = Vec::from_iter(servers.iter().map(Server::upstream));
    let two = function(&upstreams[0]).url(upstreams[1].url());
    let mut gateway = Gateway::with([two]).start().await;
    let agent = Agent::new(*gateway, "/mcp/srv").legacy("a").await;
    let first = agent.call("whoami").await;
    let home = servers
        .iter()
        .position(|it| it.open_sessions() == 1)
        .unwrap();

    let mut stream = agent.listen().await;
    gateway.restart(Signal::TERM).await;
    assert!(stream.next().await.is_null());
    let agent = agent.through(*gateway);
    for _ in 0..4 {
        assert_eq!(agent.call("whoami").await, first);
    }
    assert!(upstreams[1 - home].seen().is_empty());

    let mut forger = agent.clone();
    for id in [
        first["session"].as_str().unwrap(),
        &format!("AAAA{}", &agent.session.as_ref().unwrap()[4..]),
    ] {
        forger.session = Some(id.into());
        assert_eq!(forger.request("ping", json!({})).send().await.status, 404);
    }

    let down = upstreams.remove(home);
    down.hang_up().await;
    let address = down.address;
    drop(down);
    eventually("the port closes", async || {
        tokio::net::TcpStream::connect(address).await.is_err()
    })
    .await;
    let moved = agent.call("whoami").await;
    assert!(moved["client"] == "a" && moved["session"] != first["session"]);
    assert_eq!(agent.call("whoami").await, moved);
    assert_eq!(agent.http("DELETE").send().await.status, 200);
    assert_eq!(servers[1 - home].open_sessions(), 0);
    assert_eq!(agent.request("ping", json!({})).send().await.status, 404);
}

#[tokio::test]
async fn a_denied_tool_is_neither_listed_nor_called() {
    let upstream = Server::new(false, true).upstream();
    let guarded = function(&upstream).annotation("SlimGate/McpTools", "!announce");
    let gateway = Gateway::with([guarded]).start().await;
    let modern = Agent::new(*gateway, "/mcp/srv");
    let legacy = modern.legacy("a").await;
    for agent in [&modern, &legacy] {
        assert_eq!(agent.tools().await, ["whoami", "hang", "crash"]);
        let sent = upstream.seen().len();
        let reply = agent
            .request("tools/call", json!({ "name": "announce" }))
            .send()
            .await;
        assert_eq!(answer(&reply)["error"]["code"], -32602);
        assert_eq!(upstream.seen().len(), sent);
    }
    assert_eq!(
        modern.result("tools/list", json!({})).await["cacheScope"],
        "private"
    );

    let list = legacy.message("tools/list", json!({ "cursor": "rest" }));
    let call = legacy.message("tools/call", json!({ "name": "announce" }));
    let batch = async |messages| {
        legacy
            .http("POST")
            .body(json!(messages).to_string())
            .send()
            .await
    };
    let listed = batch([&list, &list]).await;
    assert!(listed.text().contains("hang") && !listed.text().contains("announce"));
    let sent = upstream.seen().len();
    batch([&list, &call]).await;
    assert_eq!(upstream.seen().len(), sent);
}

#[tokio::test]
async fn no_header_spelling_or_route_reaches_a_denied_tool() {
    let upstream = Server::new(false, true).upstream();
    let guarded = function(&upstream)
        .annotation("SlimGate/McpTools", "!announce")
        .annotation("SlimFaas/SubscribeEvents", "Public:news");
    let gateway = Gateway::with([guarded]).start().await;
    let agent = Agent::new(*gateway, "/mcp/srv");
    let allowed = || agent.request("tools/call", json!({ "name": "whoami" }));
    let with_params = |params: &str| {
        let message = format!(r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call",{params}}}"#);
        allowed().body(message)
    };
    let denied = |path| {
        agent
            .at(path)
            .request("tools/call", json!({ "name": "announce" }))
    };
    for (call, status) in [
        (allowed().header("mcp-name", "announce"), 400),
        (allowed().header("mcp-name", "=?base64?YW5ub3VuY2U=?="), 400),
        (
            agent
                .request("tools/list", json!({}))
                .header("mcp-method", "tools/call"),
            400,
        ),
        (
            with_params(r#""params":{"name":"whoami","name":"announce"}"#),
            400,
        ),
        (
            with_params(r#""params":{"name":"whoami"},"Params":{"name":"announce"}"#),
            400,
        ),
        (with_params(r#""params":{"name":"\u0061nnounce"}"#), 200),
        (denied("/function/srv//RPC/"), 403),
        (denied("/async-function/srv/rpc"), 403),
        (denied("/publish-event/news/rpc"), 403),
    ] {
        let reply = call.send().await;
        assert!(
            reply.status == status && upstream.seen().is_empty(),
            "{reply:?}"
        );
    }
    assert_eq!(
        gateway.post("/publish-event/news/rpc2").send().await.status,
        204
    );

    allowed()
        .header("content-type", "application/json; charset=utf-7")
        .send()
        .await;
    let kinds = upstream.last().headers;
    assert_eq!(
        Vec::from_iter(kinds.get_all("content-type")),
        ["application/json"]
    );
}

#[tokio::test]
async fn a_session_is_only_for_the_subject_who_opened_it() {
    let (issuer, upstream) = (Issuer::new(), Server::new(true, false).upstream());
    let gateway = Gateway::with([function(&upstream)])
        .setting("SlimGate__Auth", issuer.rule(json!({})))
        .setting("SlimGate__Mcp__Servers__far__Url", upstream.url())
        .setting("SlimGate__Mcp__Servers__far__Visibility", "Public");
    let gateway = gateway.start().await;
    for path in ["/mcp/srv", "/mcp/far"] {
        let ann = Agent::new(*gateway, path).token(&issuer.token(json!({})));
        let ann = ann.legacy("a").await;
        let own_id = ann.call("whoami").await["session"].take();
        let ticket = BASE64_URL_SAFE_NO_PAD.decode(ann.session.as_ref().unwrap());
        assert!(!String::from_utf8_lossy(&ticket.unwrap()).contains(own_id.as_str().unwrap()));

        let mut bob = ann.token(&issuer.token(json!({ "sub": "bob" })));
        let sent = upstream.seen().len();
        for id in [ann.session.clone(), own_id.as_str().map(String::from)] {
            bob.session = id;
            let call = bob.request("tools/call", json!({ "name": "whoami" }));
            for call in [call, bob.http("GET"), bob.http("DELETE")] {
                assert_eq!(call.send().await.status, 404);
            }
        }
        assert_eq!(upstream.seen().len(), sent);
        let renewed = ann.token(&issuer.token(json!({ "jti": "2" })));
        assert_eq!(renewed.call("whoami").await["session"], own_id);
    }
}

#[tokio::test]
async fn a_remote_server_gets_its_own_credentials_and_a_callers_only_if_it_asks() {
    let server = Server::new(true, false);
    let (keyed, asking) = (server.upstream(), Server::new(false, false).upstream());
    let gateway = Gateway::with([])
        .setting("SlimGate__InternalNetworks__0", "127.0.0.1/32")
        .setting(
            "SlimGate__Mcp__Servers__keyed__Url",
            keyed.url() + "/v1/mcp",
        )
        .setting("SlimGate__Mcp__Servers__keyed__Token", "own")
        .setting("SlimGate__Mcp__Servers__asking__Url", asking.url())
        .setting("SlimGate__Mcp__Servers__asking__PassToken", "true");
    let gateway = gateway.start().await;

    let ann = Agent::new(*gateway, "/mcp/keyed")
        .token("ann")
        .legacy("a")
        .await;
    let params = json!({ "name": "whoami", "_meta": { "authToken": "ann", "other": 1 } });
    let call = ann
        .request("tools/call", params.clone())
        .header("x-api-key", "ann");
    let seen = &answer(&call.send().await)["result"]["structuredContent"];
    assert_eq!(seen["authorization"], "Bearer own");
    assert_eq!(seen["params"]["_meta"], json!({ "other": 1 }));
    assert_eq!(
        (keyed.header("x-api-key"), keyed.last().uri.path()),
        (None, "/v1/mcp")
    );
    ann.http("DELETE").send().await;
    let bob = Agent::new(*gateway, "/mcp/asking").token("bob");
    assert_eq!(bob.call("whoami").await["authorization"], "Bearer bob");

    let combined = Agent::new(*gateway, "/mcp").token("ann");
    let tools = combined.tools().await;
    assert_eq!(tools.len(), 2 * (TOOLS.len() + 1), "{tools:?}");
    for (name, token) in [("keyed", "Bearer own"), ("asking", "Bearer ann")] {
        let tool = tools
            .iter()
            .find(|it| it.starts_with(name) && it.ends_with("whoami"));
        let params = json!({ "name": tool, "_meta": { "authToken": "ann" } });
        let seen = combined.result("tools/call", params).await["structuredContent"].take();
        assert_eq!(seen["authorization"], token);
        assert!(
            name == "asking" || !seen.to_string().contains("ann"),
            "{seen}"
        );
    }
    eventually("the gateway ends its own sessions", async || {
        server.open_sessions() == 0
    })
    .await;
}
