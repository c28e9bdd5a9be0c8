//! The challenge, its metadata, and `SlimGate/McpTools`.

use serde_json::json;

use super::api::{self, TOOLS};
use super::caller::{Mcp, api_function, server_function};
use super::query::{WELL_KNOWN, encoded, query};
use crate::auth::Issuer;
use crate::support::{Gateway, Reply};

const PUBLIC: &str = "https://gate.test";

#[track_caller]
fn challenge(reply: &Reply, status: u16, resource: &str) -> String {
    reply.refusal(status);
    let challenge = reply.header("www-authenticate").unwrap();
    let start = format!(r#"Bearer resource_metadata="{PUBLIC}{WELL_KNOWN}{resource}", "#);
    assert!(challenge.starts_with(&start), "{challenge}");
    challenge.into()
}

#[tokio::test]
async fn a_caller_is_told_where_to_get_a_token_and_may_bring_it_in_meta() {
    let (issuer, api) = (Issuer::new(), api::upstream());
    let rule = issuer.rule(json!({ "Scopes": ["read"], "ClaimHeaders": { "sub": "X-User" } }));
    let functions = [api_function("pets", &api), server_function("server", &api)];
    let setup = Gateway::with(functions.map(|it| it.annotation("SlimGate/Auth", &rule)));
    let gateway = setup
        .setting("SlimGate__PublicUrl", format!("{PUBLIC}/"))
        .start()
        .await;
    let token = issuer.token(json!({ "scope": "read" }));
    let others = issuer.token(json!({ "scope": "read", "aud": "other" }));
    let in_meta = |mcp: &Mcp, token: &str| {
        mcp.clone()
            .meta(json!({ "authToken": token, "xSessionId": "s" }))
    };
    for (path, tool) in [
        ("/mcp/pets", "purge"),
        ("/mcp/server", "echo"),
        ("/mcp", "pets_purge"),
        ("/mcp", "server_echo"),
    ] {
        let (mcp, before) = (
            Mcp::new(&gateway, path).speaking("2025-11-25"),
            api.seen().len(),
        );
        assert!(challenge(&mcp.try_list().await, 401, path).contains(r#"scope="read""#));
        for mcp in [
            mcp.clone().bearer(&others),
            in_meta(&mcp.clone().bearer(&token), &others),
        ] {
            assert!(challenge(&mcp.try_list().await, 401, path).contains("invalid_token"));
        }
        let narrow = in_meta(&mcp, &issuer.token(json!({}))).try_list().await;
        assert!(challenge(&narrow, 403, path).contains("insufficient_scope"));
        assert_eq!(api.seen().len(), before);
        let metadata = gateway
            .get(&format!("{WELL_KNOWN}{path}"))
            .send()
            .await
            .json();
        assert_eq!(metadata["resource"], format!("{PUBLIC}{path}"));
        assert_eq!(metadata["authorization_servers"], json!([issuer.name]));
        assert_eq!(metadata["scopes_supported"], json!(["read"]));

        let mcp = in_meta(&mcp, &token).header("x-user", "forged");
        let headers = mcp.call(tool, json!({})).await["headers"].take();
        assert_eq!(headers["authorization"], format!("Bearer {token}"));
        assert_eq!(
            (&headers["x-session-id"], &headers["x-user"]),
            (&json!("s"), &json!("ann"))
        );
    }
    gateway
        .get(&format!("{WELL_KNOWN}/mcp/none"))
        .send()
        .await
        .refusal(404);
}

#[tokio::test]
async fn tool_rules_hold_on_lists_on_calls_and_on_the_direct_route() {
    let (issuer, api) = (Issuer::new(), api::upstream());
    let functions = [
        api_function("pets", &api).annotation("SlimGate/McpTools", "*Pet, !addPet, purge=admin"),
        server_function("server", &api).annotation("SlimGate/McpTools", "!drop, echo=admin"),
    ];
    let rule = issuer.rule(json!({}));
    let setup = Gateway::with(functions.map(|it| it.annotation("SlimGate/Auth", &rule)));
    let gateway = setup.setting("SlimGate__PublicUrl", PUBLIC).start().await;
    let (plain, admin) = (
        issuer.token(json!({})),
        issuer.token(json!({ "scope": "admin" })),
    );
    let mcp = |path, token| {
        Mcp::new(&gateway, path)
            .speaking("2025-11-25")
            .bearer(token)
    };
    assert_eq!(mcp("/mcp", &plain).names().await, ["pets_getPet"]);
    assert_eq!(
        mcp("/mcp", &admin).names().await,
        ["pets_getPet", "pets_purge", "server_echo"]
    );
    assert_eq!(mcp("/mcp/pets", &plain).names().await, ["getPet"]);
    for (path, scoped, denied) in [
        ("/mcp/pets", "purge", "addPet"),
        ("/mcp/server", "echo", "drop"),
        ("/mcp", "pets_purge", "pets_fail"),
        ("/mcp", "server_echo", "server_drop"),
    ] {
        let refused = mcp(path, &plain).try_call(scoped, json!({})).await;
        assert!(
            challenge(&refused, 403, path)
                .ends_with(r#"error="insufficient_scope", scope="admin""#)
        );
        mcp(path, &admin).call(scoped, json!({})).await;
        assert!(mcp(path, &admin).lacks(denied).await);
    }
    for path in [
        "/function/server/rpc",
        "/function/server//%72pc/x",
        "/async-function/server/rpc",
    ] {
        let reply = mcp(path, &admin).try_call("drop", json!({})).await;
        assert!(reply.refusal(403).contains("/mcp/server"));
    }
}

#[tokio::test]
async fn the_default_rule_guards_every_route_and_its_tokens_stay_inside() {
    let (issuer, api) = (Issuer::new(), api::upstream());
    let open = api_function("open", &api).annotation("SlimGate/Auth", "None");
    let setup = || {
        Gateway::with([])
            .setting("SlimGate__Auth", issuer.rule(json!({})))
            .setting("SlimGate__PublicUrl", PUBLIC)
            .setting("SlimGate__Mcp__AllowedTargets__0", api.url())
    };
    let (token, chosen) = (issuer.token(json!({})), format!("/mcp{}", query(&api)));
    for passes in [false, true] {
        let setup = setup().setting("SlimGate__Mcp__PassTokenToTargets", passes.to_string());
        let gateway = setup.start().await;
        challenge(
            &gateway.get(&format!("/tools{}", query(&api))).send().await,
            401,
            "/mcp",
        );
        let mcp = Mcp::new(&gateway, &chosen);
        challenge(&mcp.clone().bearer("any").try_list().await, 401, "/mcp");
        let seen = mcp
            .bearer(&token)
            .call("delete_admin_purge", json!({}))
            .await;
        assert_eq!(seen["headers"]["authorization"].is_string(), passes);
        let has_token = |it: &http::request::Parts| it.headers.contains_key("authorization");
        assert_eq!(api.seen().iter().any(has_token), passes);
        let forged = encoded(&json!({ "authorization_servers": ["https://evil.test"] }));
        let metadata = gateway
            .get(&format!("/{forged}{WELL_KNOWN}"))
            .send()
            .await
            .json();
        assert_eq!(metadata["authorization_servers"], json!([issuer.name]));
    }

    let setup = Gateway::with([open, api_function("pets", &api)]);
    let gateway = setup
        .setting("SlimGate__Auth", issuer.rule(json!({})))
        .start()
        .await;
    let refused = Mcp::new(&gateway, "/mcp").try_list().await;
    let metadata = gateway.url(&format!("{WELL_KNOWN}/mcp"));
    assert!(
        refused
            .header("www-authenticate")
            .unwrap()
            .contains(&metadata)
    );
    assert_eq!(
        Mcp::new(&gateway, "/mcp?functions=open,pets")
            .names()
            .await
            .len(),
        TOOLS.len()
    );
    assert_eq!(
        Mcp::new(&gateway, "/mcp")
            .bearer(&token)
            .names()
            .await
            .len(),
        2 * TOOLS.len()
    );
}
