//! A function's OpenAPI document as tools, at `/mcp/{function}`.

use serde_json::json;

use super::api::{self, TOOLS};
use super::caller::{MODERN, Mcp, REVISIONS, api_function, error, server_function};
use crate::support::{ClosedPort, Function, Gateway, RawUpstream, Upstream, eventually};
use crate::telemetry::{Collector, attribute, exporting};

const INSIDER: &str = "127.0.0.10";

#[tokio::test]
async fn every_revision_lists_and_calls_from_one_fetch_of_the_document() {
    let api = api::upstream();
    let gateway = Gateway::with([api_function("pets", &api)]).start().await;
    for revision in REVISIONS {
        let mcp = Mcp::new(&gateway, "/mcp/pets").speaking(revision);
        let list = mcp.result("tools/list", json!({})).await;
        let unknown = error(&mcp.request("prompts/list", json!({})).send().await);
        if revision == MODERN {
            let found = mcp.result("server/discover", json!({})).await;
            assert_eq!(found["supportedVersions"], json!(REVISIONS));
            for result in [found, list] {
                assert!(result["ttlMs"].is_u64() && result["cacheScope"].is_string());
                assert_eq!(result["resultType"], "complete");
            }
            assert_eq!(unknown, (404, -32601));
            assert_eq!(
                error(&mcp.request("ping", json!({})).send().await),
                (404, -32601)
            );
        } else {
            let hello = json!({ "protocolVersion": revision });
            assert_eq!(
                mcp.result("initialize", hello).await["protocolVersion"],
                revision
            );
            assert_eq!(mcp.result("ping", json!({})).await, json!({}));
            assert_eq!(
                (list.as_object().unwrap().len(), unknown),
                (1, (200, -32601))
            );
        }
        assert_eq!(mcp.names().await, TOOLS);
        let seen = mcp
            .call("addPet", json!({ "shop": "a b", "body": { "n": 1 } }))
            .await;
        assert_eq!(seen["line"], "POST /v1/pets?shop=a%20b");
        assert_eq!(seen["body"], r#"{"n":1}"#);
    }
    let fetches = api.targets().into_iter().filter(|it| it == "/openapi.json");
    assert_eq!(fetches.count(), 1);
}

#[tokio::test]
async fn an_operation_is_called_under_its_own_server() {
    let mut document = api::document();
    document["paths"]["/pets"]["servers"] = json!([{ "url": "https://files.test/v2/" }]);
    document["paths"]["/admin/purge"]["delete"]["servers"] = json!([{ "url": "/" }]);
    let text = document.to_string();
    let (api, host) = (
        api::upstream(),
        Upstream::new(move || std::future::ready(text.clone())),
    );
    let function = Function::new("pets", api.url()).annotation("SlimGate/OpenApi", &host.url());
    let gateway = Gateway::with([function]).start().await;
    for (tool, arguments, line) in [
        ("getPet", json!({ "id": 1 }), "GET /v1/pets/1"),
        ("addPet", json!({ "body": {} }), "POST /v2/pets"),
        ("purge", json!({}), "DELETE /admin/purge"),
    ] {
        let seen = Mcp::new(&gateway, "/mcp/pets").call(tool, arguments).await;
        assert_eq!(seen["line"], line);
    }
}

#[tokio::test]
async fn each_kind_of_fault_has_its_own_answer() {
    let (api, dead) = (api::upstream(), ClosedPort::new());
    let document = format!("{}/openapi.json", api.url());
    let functions = [
        api_function("pets", &api),
        Function::new("dead", dead.url())
            .impatient()
            .annotation("SlimGate/OpenApi", &document),
        api_function("odd", &api).annotation("SlimGate/OpenApi", "/other.json"),
        Function::new("plain", api.url()),
    ];
    let gateway = Gateway::with(functions).start().await;
    let mcp = Mcp::new(&gateway, "/MCP/pets/");
    assert!(mcp.lacks("none").await);
    assert!(mcp.failure("getPet", json!({})).await.contains("id"));
    assert_eq!(
        error(&mcp.try_call("getPet", json!([1])).await),
        (200, -32602)
    );
    let bare = mcp.result("tools/call", json!({ "name": "purge" })).await;
    assert_eq!(bare["isError"], false);
    let failure = mcp.failure("fail", json!({})).await;
    assert!(
        failure.contains("401") && failure.contains("no entry"),
        "{failure}"
    );
    let failure = Mcp::new(&gateway, "/mcp/dead")
        .failure("fail", json!({}))
        .await;
    assert!(failure.starts_with("503"), "{failure}");
    let odd = Mcp::new(&gateway, "/mcp/odd").try_list().await;
    assert!(
        error(&odd) == (200, -32603) && odd.text().contains("OpenAPI"),
        "{odd:?}"
    );
    Mcp::new(&gateway, "/mcp/plain")
        .try_list()
        .await
        .refusal(404);

    let post = |body: &'static str| gateway.post("/mcp/pets").body(body).send();
    assert_eq!(error(&post("{").await), (400, -32700));
    let noted = post(r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#).await;
    assert_eq!((noted.status, noted.text()), (202, ""));
    for method in ["GET", "DELETE"] {
        let reply = gateway.call(method, "/mcp/pets").send().await;
        assert_eq!((reply.status, reply.header("allow")), (405, Some("POST")));
        assert_eq!(reply.header("cache-control"), Some("no-store"));
    }
}

#[tokio::test]
async fn only_the_oldest_revision_has_batches() {
    let api = api::upstream();
    let gateway = Gateway::with([api_function("pets", &api)]).start().await;
    let batch = json!([
        { "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": { "name": "purge" } },
        { "jsonrpc": "2.0", "method": "notifications/initialized" },
        { "jsonrpc": "2.0", "id": 2, "method": "other" },
    ]);
    let post = || gateway.post("/mcp/pets").body(batch.to_string());
    let later = post().header("mcp-protocol-version", "2025-06-18");
    assert_eq!(error(&later.send().await), (400, -32600));
    let answers = post().send().await.json();
    assert_eq!(answers.as_array().unwrap().len(), 2);
    assert_eq!(answers[0]["result"]["isError"], false);
    assert_eq!(
        (&answers[1]["id"], &answers[1]["error"]["code"]),
        (&json!(2), &json!(-32601))
    );
}

#[tokio::test]
async fn meta_reaches_the_api_as_headers_and_no_other_header_of_the_callers_does() {
    let api = api::upstream();
    let gateway = Gateway::with([api_function("pets", &api)]).start().await;
    for (path, tool) in [("/mcp/pets", "getPet"), ("/mcp", "pets_getPet")] {
        let mcp = Mcp::new(&gateway, path)
            .header("cookie", "a=1")
            .bearer("replaced");
        let mcp = mcp.meta(json!({ "authToken": "abc", "xSessionId": "s-1" }));
        let headers = mcp.call(tool, json!({ "id": 7 })).await["headers"].take();
        assert_eq!(headers["authorization"], "Bearer abc");
        assert_eq!(headers["x-session-id"], "s-1");
        assert_eq!(headers["x-forwarded-host"], gateway.address.to_string());
        assert!(headers["cookie"].is_null() && headers["mcp-name"].is_null());
    }
    assert!(!api.seen()[0].headers.contains_key("authorization"));
}

#[tokio::test]
async fn a_foreign_origin_is_refused_and_none_is_served() {
    let api = api::upstream();
    let setup = Gateway::with([api_function("pets", &api), server_function("server", &api)]);
    let setup = setup.setting("SlimFaas__CorsAllowOrigin", "*,https://app.test");
    let setup = setup.setting("Cors__Origins", "https://evil.test");
    let gateway = setup
        .setting("CORS_ORIGINS", "*, https://*.Team?.test")
        .start()
        .await;
    for path in ["/mcp", "/mcp/pets", "/mcp/server"] {
        let mcp = Mcp::new(&gateway, path).speaking("2025-11-25");
        for (origin, host, status) in [
            ("https://evil.test", "localhost", 403),
            ("null", "localhost", 403),
            ("http://rebound.test", "rebound.test", 403),
            ("http://localhost:6274", "gateway.test", 403),
            ("http://localhost:6274", "127.0.0.1:1", 200),
            ("https://app.test", "gateway.test", 200),
            ("https://a.team1.test", "gateway.test", 200),
            ("https://a.team1.test.evil.test", "gateway.test", 403),
            ("https://a-team1.test", "gateway.test", 403),
        ] {
            let page = mcp.clone().header("origin", origin).header("host", host);
            assert_eq!(page.try_list().await.status, status, "{path} from {origin}");
        }
        assert_eq!(mcp.try_list().await.status, 200);
    }
}

#[tokio::test]
async fn tools_obey_visibility_and_path_rules() {
    let api = api::upstream();
    let private =
        |name| api_function(name, &api).annotation("SlimFaas/DefaultVisibility", "Private");
    let rules = "SlimFaas/PathsStartWithVisibility";
    let functions = [
        api_function("pets", &api).annotation(rules, "Private:/v1/admin,Private:/v1/pets/13"),
        private("hidden"),
        private("ajar").annotation(rules, "Public:/v1/pets/"),
    ];
    let setup = Gateway::with(functions).setting("SlimGate__InternalNetworks", INSIDER);
    let (gateway, id) = (setup.start().await, |id: u8| json!({ "id": id }));
    let hidden = Mcp::new(&gateway, "/mcp/hidden").try_list().await;
    assert_eq!(
        hidden.body,
        Mcp::new(&gateway, "/mcp/none").try_list().await.body
    );
    assert!(hidden.status == 404 && api.seen().is_empty());

    let outsider = Mcp::new(&gateway, "/mcp/pets");
    assert!(!outsider.names().await.contains(&"purge".into()) && outsider.lacks("purge").await);
    assert!(outsider.failure("getPet", id(13)).await.starts_with("404"));
    assert_eq!(Mcp::new(&gateway, "/mcp/ajar").names().await, ["getPet"]);
    assert!(api.targets().iter().all(|it| it == "/openapi.json"));
    for path in ["/mcp/pets", "/mcp/hidden"] {
        let insider = Mcp::new(&gateway.at(INSIDER), path);
        assert_eq!(insider.names().await, TOOLS);
        insider.call("getPet", id(13)).await;
    }
    let name = "slimgate_mcp_tool_calls_total";
    assert_eq!(gateway.metric(name, &[]).await, 0.0);
    assert_eq!(
        gateway
            .at(INSIDER)
            .metric(name, &[("function", "hidden")])
            .await,
        1.0
    );
}

#[tokio::test]
async fn a_post_to_what_is_hidden_is_read_as_one_to_what_is_unknown() {
    let api = api::upstream();
    let private =
        server_function("hidden", &api).annotation("SlimFaas/DefaultVisibility", "Private");
    let gateway = Gateway::with([private]).start().await;
    for name in ["hidden", "unknown"] {
        for path in ["/function/@/rpc", "/function/@/other", "/mcp/@"] {
            let request = format!("POST {}", path.replace('@', name));
            let mut caller = gateway.wire().await;
            caller
                .ask(&request, &["Content-Length: 2", "Expect: 100-continue"])
                .await;
            assert_eq!(caller.status().await, 100, "{request}");
            caller.send("{}").await;
            assert_eq!(caller.status().await, 404, "{request}");
        }
    }
}

#[tokio::test]
async fn a_broken_connection_cancels_only_a_modern_call() {
    let (api, raw) = (api::upstream(), RawUpstream::new());
    let document = format!("{}/openapi.json", api.url());
    let function = Function::new("pets", raw.url()).annotation("SlimGate/OpenApi", &document);
    let gateway = Gateway::with([function]).start().await;
    let count = async |name, labels| gateway.metric(name, labels).await;
    for (revision, labels) in [
        (MODERN, &[("outcome", "cancelled")]),
        ("2025-11-25", &[("outcome", "ok")]),
    ] {
        let mcp = Mcp::new(&gateway, "/mcp/pets").speaking(revision);
        let caller = tokio::spawn(async move { mcp.try_call("hang", json!({})).await });
        let mut function = raw.called().await;
        caller.abort();
        let open = &[("endpoint", "/mcp/{function}")];
        eventually("it has left", async || {
            count("http_requests_in_progress", open).await == 0.0
        })
        .await;
        match revision {
            MODERN => assert_eq!(function.rest().await, ""),
            _ => function.answer("done").await,
        }
        gateway.until_calls("pets", 0, 0).await;
        assert_eq!(count("slimgate_mcp_tool_calls_total", labels).await, 1.0);
    }
}

#[tokio::test]
async fn an_answer_past_the_limit_fails_the_call_and_names_the_limit() {
    let (api, large) = (
        api::upstream(),
        Upstream::new(async || vec![b'a'; (32 << 20) + 1]),
    );
    let document = format!("{}/openapi.json", api.url());
    let function = Function::new("pets", large.url()).annotation("SlimGate/OpenApi", &document);
    let gateway = Gateway::with([function]).start().await;
    let failure = Mcp::new(&gateway, "/mcp/pets")
        .failure("purge", json!({}))
        .await;
    assert!(failure.contains("32 MiB"), "{failure}");
}

#[tokio::test]
async fn calls_are_counted_and_traced_by_tool_and_no_caller_can_add_a_label() {
    let (api, collector) = (api::upstream(), Collector::new());
    let setup = Gateway::with([api_function("pets", &api), server_function("server", &api)]);
    let gateway = exporting(setup, &collector.server.url()).start().await;
    let [pets, server] =
        ["/mcp/pets", "/mcp/server"].map(|it| Mcp::new(&gateway, it).speaking("2025-11-25"));
    let seen = pets.call("getPet", json!({ "id": 1 })).await;
    pets.failure("fail", json!({})).await;
    server.call("echo", json!({})).await;
    Mcp::new(&gateway, "/mcp")
        .call("server_echo", json!({}))
        .await;
    assert!(pets.lacks("invented").await);
    server.failure("invented", json!({})).await;
    for (function, tool, outcome, count) in [
        ("pets", "getPet", "ok", 1.0),
        ("pets", "fail", "error", 1.0),
        ("server", "echo", "ok", 2.0),
        ("server", "(other)", "error", 1.0),
    ] {
        let labels = [("function", function), ("tool", tool), ("outcome", outcome)];
        let counted = async || {
            gateway
                .metric("slimgate_mcp_tool_calls_total", &labels)
                .await
                == count
        };
        eventually(tool, counted).await;
    }
    assert!(
        !gateway
            .get("/metrics")
            .send()
            .await
            .text()
            .contains("invented")
    );

    let span = collector.span("tools/call getPet").await;
    assert_eq!(attribute(&span.attributes, "gen_ai.tool.name"), "getPet");
    let trace: String = span.trace_id.iter().map(|it| format!("{it:02x}")).collect();
    assert!(
        seen["headers"]["traceparent"]
            .as_str()
            .unwrap()
            .contains(&trace)
    );
    let has_child = async || {
        collector
            .spans()
            .iter()
            .any(|it| it.parent_span_id == span.span_id)
    };
    eventually("the call to the function is its child", has_child).await;
    assert!(collector.span("tools/call fail").await.status.is_some());
    assert!(collector.span("tools/call echo").await.status.is_none());
}
