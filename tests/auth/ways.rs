//! The ways into a function other than a plain sync call.

use serde_json::json;

use super::issuer::now;
use super::{ADMIN_TOKEN, INSIDER, Issuer, guarded, status};
use crate::calls::queue;
use crate::support::{Function, Gateway, Upstream, eventually};

#[tokio::test]
async fn an_async_call_runs_after_its_token_has_expired_and_only_a_token_follows_it() {
    let (issuer, app) = (Issuer::new(), Upstream::echo());
    let rule = issuer.rule(json!({ "PublicPaths": "/open", "ClaimHeaders": { "sub": "X-User" } }));
    let gateway = Gateway::with([guarded("app", &app, &rule)])
        .setting("SlimGate__AdminToken", ADMIN_TOKEN)
        .setting("SlimGate__InternalNetworks", INSIDER);
    let gateway = gateway.start().await;
    let steer = |word| {
        gateway
            .post(&format!("/async-calls/app/{word}"))
            .bearer(ADMIN_TOKEN)
    };
    let post = || gateway.post("/async-function/app").body("work");
    post().send().await.refusal(401);
    assert_eq!(status(steer("pause")).await, 204);

    let keyed = |token: &str| post().bearer(token).header("idempotency-key", "k");
    // On a busy machine, so short a token may be over before it is used.
    let (call, brief) = crate::support::wait_for("a call is queued", async || {
        let brief = issuer.token(json!({ "exp": now() + 2 }));
        let reply = keyed(&brief).send().await;
        (reply.status == 202).then(|| (crate::calls::Queued::of(&reply), brief))
    })
    .await;
    eventually("the token expires", async || {
        status(gateway.get(&call.location).bearer(&brief)).await == 401
    })
    .await;
    let inside = gateway.at(INSIDER);
    for refused in [
        gateway.get(&call.location),
        gateway.get(&call.at("/result")),
        gateway.call("DELETE", &call.location),
        inside.post(&call.at("/retry")),
        inside.post("/async-calls/app/retry"),
        inside.post("/async-calls/app/resume"),
        inside.get("/async-calls/app"),
    ] {
        refused.send().await.refusal(401);
    }
    assert!(app.seen().is_empty());

    assert_eq!(status(steer("resume")).await, 204);
    let renewed = issuer.token(json!({}));
    let result = gateway.get(&call.at("/result?wait=50")).bearer(&renewed);
    assert_eq!(result.send().await.text(), "work");
    assert_eq!(app.header("x-user").as_deref(), Some("ann"));
    // A caller is the same with a renewed token.
    assert_eq!(queue(keyed(&renewed)).await, call);
    assert_ne!(
        queue(keyed(&issuer.token(json!({ "sub": "bob" })))).await,
        call
    );

    let open = queue(gateway.post("/async-function/app/open").body("free")).await;
    assert_eq!(
        gateway.get(&open.at("/result?wait=50")).send().await.text(),
        "free"
    );
}

#[tokio::test]
async fn each_subscriber_judges_the_publisher_and_gets_its_own_claim_headers() {
    let (issuer, [a, b, open]) = (Issuer::new(), [(); 3].map(|()| Upstream::echo()));
    let rule =
        |scope, header| issuer.rule(json!({ "Scopes": scope, "ClaimHeaders": { "sub": header } }));
    let events = |function: Function, list| function.annotation("SlimFaas/SubscribeEvents", list);
    let gateway = Gateway::with([
        events(guarded("first", &a, &rule("a", "X-A")), "closed,mixed"),
        events(guarded("second", &b, &rule("b", "X-B")), "closed"),
        events(Function::new("open", open.url()), "mixed"),
    ]);
    let gateway = gateway.start().await;
    let publish = |event| gateway.post(&format!("/publish-event/{event}"));
    let scoped = |scope| publish("closed").bearer(&issuer.token(json!({ "scp": scope })));
    let counts = || [&a, &b, &open].map(|it| it.seen().len());

    publish("closed").send().await.refusal(401);
    scoped(json!("c")).send().await.refusal(403);
    assert_eq!(status(publish("mixed")).await, 204);
    assert_eq!(counts(), [0, 0, 1]);
    assert_eq!(status(scoped(json!("b"))).await, 204);
    assert_eq!(counts(), [0, 1, 1]);
    assert_eq!(
        status(scoped(json!(["a", "b"])).header("x-a", "root")).await,
        204
    );
    let seen = [a.header("x-a"), a.header("x-b"), b.header("x-b")];
    assert_eq!(seen, [Some("ann".into()), None, Some("ann".into())]);
}

#[tokio::test]
async fn probes_upgrades_hosts_and_mcp_messages_need_the_token_too() {
    let (issuer, app) = (Issuer::new(), Upstream::echo());
    let function = guarded("app", &app, &issuer.rule(json!({})))
        .annotation("SlimGate/ProbePaths", "/health")
        .annotation("SlimGate/Hosts", "app.test");
    let gateway = Gateway::with([function.annotation("SlimGate/Mcp", "/mcp")]);
    let gateway = gateway.start().await;
    let upgrade = (gateway.get("/function/app").header("connection", "upgrade"))
        .header("upgrade", "websocket");
    let message = |token: &str| {
        let params = json!({ "name": "t", "_meta": { "authToken": token } });
        let body = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params });
        let call = gateway.post("/function/app/mcp").body(body.to_string());
        call.header("content-type", "application/json")
    };
    let hosted = gateway.get("/").header("host", "app.test");
    for call in [
        gateway.get("/function/app/health"),
        upgrade,
        hosted,
        message("bad"),
    ] {
        call.send().await.refusal(401);
    }
    assert!(app.seen().is_empty());
    assert_eq!(status(message(&issuer.token(json!({})))).await, 200);
}

#[tokio::test]
async fn an_event_does_not_get_round_the_rules_for_tools() {
    let app = Upstream::echo();
    let function = Function::new("app", app.url())
        .annotation("SlimFaas/SubscribeEvents", "e")
        .annotation("SlimGate/Mcp", "/rpc")
        .annotation("SlimGate/McpTools", "drop=admin");
    let gateway = Gateway::with([function]).start().await;
    let publish = |path| {
        gateway
            .post(&format!("/publish-event/e{path}"))
            .body("drop")
    };
    for path in ["/rpc", "//%72pc/"] {
        assert!(publish(path).send().await.refusal(403).contains("/mcp/app"));
    }
    assert_eq!(status(publish("/news")).await, 204);
    assert!(app.targets().iter().all(|it| !it.contains("pc")));
}

#[tokio::test]
async fn a_token_that_makes_its_caller_internal_is_taken_out_of_an_mcp_message() {
    let (issuer, app) = (Issuer::new(), Upstream::echo());
    let function = Function::new("app", app.url())
        .annotation("SlimFaas/DefaultVisibility", "Private")
        .annotation("SlimGate/Mcp", "/rpc");
    let gateway =
        Gateway::with([function]).setting("SlimGate__InternalAuth", issuer.rule(json!({})));
    let gateway = gateway.start().await;
    let message = |token: &str| {
        let params = json!({ "name": "t", "_meta": { "authToken": token } });
        json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params }).to_string()
    };
    let token = issuer.token(json!({}));
    let call = gateway.post("/function/app/rpc").body(message(&token));
    let reply = call.header("content-type", "application/json").send().await;
    assert_eq!(reply.text(), message(&"*".repeat(token.len())));
    assert_eq!(app.header("authorization"), None);
}
