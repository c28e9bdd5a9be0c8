//! SlimFaas MCP's routes, where the query names the document, and their guard.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::api;
use super::caller::{Mcp, error, names};
use crate::support::{Gateway, Upstream};

pub(super) const WELL_KNOWN: &str = "/.well-known/oauth-protected-resource";
const PET: &str = "get_pets_id";

pub(super) fn encoded(json: &Value) -> String {
    BASE64_STANDARD.encode(json.to_string())
}

pub(super) fn query(api: &Upstream) -> String {
    format!("?openapi_url={0}/openapi.json&base_url={0}/", api.url())
}

async fn allowing(targets: &[String]) -> Gateway {
    let setup = Gateway::with([]).setting("SlimGate__Mcp__AllowedTargets", targets.join(","));
    setup.start().await
}

#[tokio::test]
async fn its_names_parameters_and_plain_routes_work() {
    let api = api::upstream();
    let (gateway, query) = (allowing(&[api.url()]).await, query(&api));
    let path = format!("/mcp{query}&tool_prefix=Shop&structured_content=TRUE");
    let mcp = Mcp::new(&gateway, &path).speaking("2025-06-18");
    assert_eq!(
        mcp.names().await[..2],
        ["Shop_get_pets_id", "Shop_post_pets"]
    );
    for name in ["Shop_get_pets_id", "shop_get_pets_id", PET] {
        let params = json!({ "name": name, "arguments": { "id": 1 } });
        let result = mcp.result("tools/call", params).await;
        assert_eq!(result["structuredContent"]["line"], "GET /pets/1");
    }

    let listed = gateway.get(&format!("/tools{query}")).send().await;
    assert_eq!(listed.header("cache-control"), Some("no-store"));
    let endpoint = json!({ "url": "/pets", "method": "POST", "contentType": "application/json" });
    let tool = listed.json()[1].take();
    assert_eq!(
        (&tool["endpoint"], &tool["outputSchema"]),
        (&endpoint, &json!({}))
    );
    let run = |name: &str, body: &'static str| {
        let path = format!("/tools/{name}?openapi_url={}/openapi.json", api.url());
        gateway.post(&path).body(body).send()
    };
    assert_eq!(run(PET, r#"{"id":2}"#).await.json()["isError"], false);
    assert_eq!(api.targets().pop().unwrap(), "/v1/pets/2");
    assert_eq!(run(PET, "").await.json()["isError"], true);
    run(PET, "{").await.refusal(400);
    run("none", "{}").await.refusal(404);
    for bad in [
        "/tools".into(),
        "/mcp?base_url=http://a.test".into(),
        format!("/tools{query}&cache_expiration=-1"),
    ] {
        gateway.get(&bad).send().await.refusal(400);
    }
    gateway.get(&path).send().await.refusal(405);
}

#[tokio::test]
async fn nothing_outside_the_allowed_prefixes_is_reached() {
    let (api, secret, friend) = (api::upstream(), api::upstream(), api::upstream());
    let closed = allowing(&[]).await;
    let detail = Mcp::new(&closed, &format!("/mcp{}", query(&api)))
        .try_list()
        .await
        .refusal(403);
    assert!(detail.contains("AllowedTargets") && api.seen().is_empty());

    let (port, open) = (api.address.port(), format!("{}/open", api.url()));
    let named = format!("http://localhost:{}", friend.address.port());
    let gateway = allowing(&[open.clone(), named.clone()]).await;
    let mcp = |document: &str, base: &str| {
        Mcp::new(
            &gateway,
            &format!("/mcp?openapi_url={document}&base_url={base}"),
        )
    };
    let document = format!("{open}/openapi.json");
    for url in [
        secret.url(),
        format!("{open}ed"),
        format!("{open}/../x"),
        format!("{open}/%252e%252e/x"),
        format!("{open}/..%252Fx"),
        format!("http://localhost:{port}/open"),
        format!("https://127.0.0.1:{port}/open"),
        format!("http://127.0.0.1:{port}@{}/open", secret.address),
        format!("http://user@127.0.0.1:{port}/open"),
    ] {
        mcp(&url, &open).try_list().await.refusal(403);
        mcp(&document, &url).try_list().await.refusal(403);
    }
    assert!(api.seen().is_empty());
    let detour = |to: &str| format!("{open}/go?to={to}/openapi.json");
    mcp(&detour(&secret.url()), &open)
        .try_list()
        .await
        .refusal(403);
    assert_eq!(
        mcp(&detour(&named), &open)
            .bearer("t")
            .try_list()
            .await
            .status,
        200
    );

    let allowed = mcp(&document, &open).bearer("t");
    assert!(
        allowed
            .failure("get_go", json!({ "to": secret.url() }))
            .await
            .starts_with("403")
    );
    allowed.call("get_go", json!({ "to": named })).await;
    assert!(
        friend
            .seen()
            .iter()
            .all(|it| !it.headers.contains_key("authorization"))
    );
    // The document's own server, /v1, is beside the prefix.
    assert!(
        mcp(&document, "")
            .failure("get_fail", json!({}))
            .await
            .starts_with("403")
    );
    assert!(secret.seen().is_empty() && api.targets().iter().all(|it| it.starts_with("/open/")));
}

#[tokio::test]
async fn a_document_is_cached_for_its_own_credentials_only() {
    let api = api::upstream();
    let gateway = allowing(&[api.url()]).await;
    let mcp = |more: &str| Mcp::new(&gateway, &format!("/mcp{}{more}", query(&api)));
    for (caller, fetches) in [
        (mcp("&cache_expiration=0"), 1),
        (mcp("&cache_expiration=0"), 2),
        (mcp("").bearer("ann"), 3),
        (mcp("").meta(json!({ "authToken": "ann" })), 3),
        (mcp("").bearer("bob"), 4),
        (mcp(""), 5),
        (mcp(""), 5),
    ] {
        caller.names().await;
        assert_eq!(api.seen().len(), fetches);
    }
    assert_eq!(api.seen()[3].headers["authorization"], "Bearer bob");
    let dead = Mcp::new(&gateway, &format!("/mcp?openapi_url={}/fail", api.url()));
    assert_eq!(error(&dead.try_list().await), (200, -32603));
}

#[tokio::test]
async fn a_prompt_holds_for_calls_and_a_bad_one_is_refused() {
    let api = api::upstream();
    let gateway = allowing(&[api.url()]).await;
    let path = |route: &str, prompt: &str| {
        format!("{route}{}&tool_prefix=p&mcp_prompt={prompt}", query(&api))
    };
    let prompt = encoded(&json!({
        "ActiveTools": [PET],
        "tools": [{ "name": "post_pets" }, { "Name": PET, "description": "Wer bin ich? >>>" }],
    }));
    let mcp = Mcp::new(&gateway, &path("/mcp", &prompt));
    let tools = mcp.result("tools/list", json!({})).await["tools"].take();
    assert_eq!(names(&tools), ["p_get_pets_id", "p_post_pets"]);
    assert_eq!(tools[0]["description"], "Wer bin ich? >>>");
    mcp.call("p_post_pets", json!({ "body": {} })).await;
    assert!(mcp.lacks("p_delete_admin_purge").await && mcp.lacks("delete_admin_purge").await);
    let plain = gateway.post(&path("/tools/delete_admin_purge", &prompt));
    plain.send().await.refusal(404);
    let typed =
        encoded(&json!({ "tools": [{ "name": PET, "outputSchema": { "type": "object" } }] }));
    for is_structured in [false, true] {
        let path = format!(
            "{}&structured_content={is_structured}",
            path("/mcp", &typed)
        );
        let list = Mcp::new(&gateway, &path)
            .result("tools/list", json!({}))
            .await;
        assert_eq!(list["tools"][0]["outputSchema"].is_object(), is_structured);
    }
    let bad = [
        json!([]),
        json!({ "activeTool": [PET] }),
        json!({ "activeTools": PET }),
        json!({ "tools": [{ "name": "invented" }] }),
        json!({ "tools": [{ "name": PET, "inputSchema": 1 }] }),
    ];
    for prompt in bad.iter().map(encoded).chain(["!".into()]) {
        let reply = Mcp::new(&gateway, &path("/mcp", &prompt)).try_list().await;
        assert!(reply.refusal(400).contains("mcp_prompt"));
    }
}

#[tokio::test]
async fn a_prompt_may_name_a_tool_as_it_was_before_its_repair() {
    let document = r#"{"openapi":"3.0.0","paths":{"/a.json":{"get":{}},"/b":{"get":{}}}}"#;
    let api = crate::support::Upstream::new(move || std::future::ready(document));
    let gateway = allowing(&[api.url()]).await;
    let prompt = encoded(&json!({ "activeTools": ["get_a.json"] }));
    let mcp = Mcp::new(
        &gateway,
        &format!("/mcp{}&mcp_prompt={prompt}", query(&api)),
    );
    assert_eq!(mcp.names().await, ["get_a_json"]);
    mcp.call("get_a.json", json!({})).await;
    assert!(mcp.lacks("get_b").await);
}

#[tokio::test]
async fn a_token_in_meta_answers_the_challenge_and_reaches_the_api() {
    let api = api::upstream();
    let gateway = allowing(&[api.url()]).await;
    let metadata =
        json!({ "resource": "???????>>>", "authorization_servers": ["https://id.test"], "x": 1 });
    let oauth = encoded(&metadata);
    assert!(oauth.contains('/') && oauth.contains('+'));
    let query = format!("{}&oauth={oauth}", query(&api));
    let mcp = Mcp::new(&gateway, &format!("/mcp{query}"));
    let path = format!("/{}{WELL_KNOWN}", oauth.replace('/', "%2F"));
    let challenge = format!(r#"Bearer resource_metadata="{}""#, gateway.url(&path));
    for reply in [
        mcp.try_list().await,
        gateway.get(&format!("/tools{query}")).send().await,
    ] {
        assert_eq!((reply.status, reply.text()), (401, ""));
        assert_eq!(reply.header("www-authenticate"), Some(&*challenge));
    }
    for path in [path, format!("/{oauth}{WELL_KNOWN}")] {
        assert_eq!(gateway.get(&path).send().await.json(), metadata);
    }
    gateway
        .get(&format!("/junk{WELL_KNOWN}"))
        .send()
        .await
        .refusal(400);
    gateway
        .get(&format!("/function/none{WELL_KNOWN}"))
        .send()
        .await
        .refusal(404);

    let mcp = mcp.meta(json!({ "authToken": "abc", "xSessionId": "s-1" }));
    let headers = mcp.call(PET, json!({ "id": 1 })).await["headers"].take();
    assert_eq!(headers["authorization"], "Bearer abc");
    assert_eq!(headers["x-session-id"], "s-1");
}
