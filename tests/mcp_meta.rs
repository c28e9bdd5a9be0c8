//! Values in an MCP call's `_meta` become headers.

use hyper::body::Frame;
use serde_json::{Value, json};

use crate::support::{Call, Function, Gateway, RawUpstream, Setup, Upstream, piped_body};

fn mcp(name: &str, url: String) -> Function {
    Function::new(name, url).annotation("SlimGate/Mcp", "/mcp")
}

fn setup(app: &Upstream) -> Setup {
    Gateway::with([mcp("app", app.url())])
}

fn tool_call(meta: Value) -> String {
    let params = json!({ "name": "add", "arguments": { "a": 1 }, "_meta": meta });
    let call = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params });
    format!("{call:#}")
}

fn post(gateway: &Gateway, body: impl Into<axum::body::Body>) -> Call {
    let call = gateway.post("/function/app/mcp");
    call.header("content-type", "application/json").body(body)
}

#[tokio::test]
async fn token_and_session_reach_the_function_and_the_body_is_unchanged() {
    let app = Upstream::echo();
    let gateway = setup(&app).start().await;
    let body = tool_call(json!({ "authToken": "abc", "xSessionId": "s-1", "other": "x" }));
    let (upload, in_pieces) = piped_body();
    for piece in body.as_bytes().chunks(7) {
        upload.send(Frame::data(piece.to_vec().into())).unwrap();
    }
    drop(upload);
    for sent in [body.clone().into(), in_pieces] {
        assert_eq!(post(&gateway, sent).send().await.text(), body);
        assert_eq!(app.header("authorization").unwrap(), "Bearer abc");
        assert_eq!(app.header("x-session-id").unwrap(), "s-1");
        assert_eq!(app.header("other"), None);
    }
}

#[tokio::test]
async fn a_value_replaces_the_incoming_header_unless_it_is_blank() {
    let app = Upstream::echo();
    let gateway = setup(&app).start().await;
    for (meta, authorization) in [
        (json!({ "authToken": "abc" }), "Bearer abc"),
        (json!({ "authToken": "Bearer abc" }), "Bearer abc"),
        (json!({ "authToken": "bEARER abc" }), "bEARER abc"),
        (json!({ "authToken": "dpop abc" }), "dpop abc"),
        (json!({ "authToken": "Basic x" }), "Bearer Basic x"),
        (json!({ "authToken": "a\"b" }), "Bearer a\"b"),
        (json!({ "authToken": null }), "incoming"),
        (json!({ "authToken": "  " }), "incoming"),
        (json!({ "AUTHTOKEN": "abc" }), "incoming"),
        (json!({ "inner": { "authToken": "abc" } }), "incoming"),
        (json!(["authToken"]), "incoming"),
        (json!("authToken"), "incoming"),
    ] {
        let call = post(&gateway, tool_call(meta.clone())).header("authorization", "incoming");
        assert_eq!(call.send().await.status, 200, "{meta}");
        assert_eq!(app.header("authorization").unwrap(), authorization);
    }
}

#[tokio::test]
async fn other_json_values_are_sent_as_their_text() {
    let app = Upstream::echo();
    let gateway = setup(&app).start().await;
    for text in [
        "12345678901234567890123",
        "1.50",
        "true",
        "[1,2]",
        r#"{"a":1}"#,
    ] {
        let body = format!(r#"{{"method":"ping","params":{{"_meta":{{"xSessionId":{text}}}}}}}"#);
        post(&gateway, body).send().await;
        assert_eq!(app.header("x-session-id").unwrap(), text);
    }
    // The line breaks of indented JSON are no part of the value.
    let indented = tool_call(json!({ "xSessionId": { "a": [1] } }));
    assert_eq!(post(&gateway, indented).send().await.status, 200);
    let sent: Value = serde_json::from_str(&app.header("x-session-id").unwrap()).unwrap();
    assert_eq!(sent, json!({ "a": [1] }));
}

#[tokio::test]
async fn a_configured_key_keeps_its_case() {
    let app = Upstream::echo();
    let setup = setup(&app).setting("McpMetaHeaderMapping__tenantId", "X-Tenant");
    let gateway = setup.start().await;
    let meta = json!({ "tenantId": "acme", "tenantid": "other", "authToken": "abc" });
    post(&gateway, tool_call(meta)).send().await;
    assert_eq!(app.header("x-tenant").unwrap(), "acme");
    assert_eq!(app.header("authorization").unwrap(), "Bearer abc");
}

#[tokio::test]
async fn only_the_annotated_path_of_an_annotated_function_is_mapped() {
    let app = Upstream::echo();
    let functions = [mcp("app", app.url()), Function::new("plain", app.url())];
    let gateway = Gateway::with(functions).start().await;
    for (path, mapped) in [
        ("app/mcp?x=1", true),
        ("app/tools", false),
        ("app/mcp2", false),
        ("plain/mcp", false),
    ] {
        let call = gateway.post(&format!("/function/{path}"));
        let call = call.header("content-type", "application/json");
        let body = tool_call(json!({ "authToken": "abc" }));
        assert_eq!(call.body(body).send().await.status, 200);
        assert_eq!(app.header("authorization").is_some(), mapped, "{path}");
    }
}

#[tokio::test]
async fn what_is_not_a_json_call_is_the_functions_to_answer() {
    let app = Upstream::echo();
    let gateway = setup(&app).start().await;
    for body in [
        &b""[..],
        b"{\"params\":",
        b"\xff\xfe",
        b"7",
        b"{\"params\":[1]}",
    ] {
        let reply = post(&gateway, body).send().await;
        assert_eq!((reply.status, &*reply.body), (200, body));
    }
}

#[tokio::test]
async fn a_line_break_in_a_value_is_refused_without_repeating_it() {
    let app = Upstream::echo();
    let gateway = setup(&app).start().await;
    for value in ["hush\r\nX-Admin: 1", "hush\nb", "hush\rb", "hush\0"] {
        let body = tool_call(json!({ "authToken": value }));
        let detail = post(&gateway, body).send().await.refusal(400);
        assert!(
            detail.contains("authToken") && !detail.contains("hush"),
            "{detail}"
        );
    }
    assert!(app.seen().is_empty());
    assert!(!gateway.process.stderr().contains("hush"));
}

#[tokio::test]
async fn bodies_are_taken_up_to_16_mib() {
    let app = Upstream::echo();
    let gateway = setup(&app).start().await;
    let mut body = tool_call(json!({ "authToken": "abc" })).into_bytes();
    body.resize(16 << 20, b' ');
    assert!(post(&gateway, body.clone()).send().await.body == body);
    assert_eq!(app.header("authorization").unwrap(), "Bearer abc");

    let mut caller = gateway.wire().await;
    let length = format!("Content-Length: {}", body.len() + 1);
    let headers = ["Content-Type: application/json", &length];
    caller.ask("POST /function/app/mcp", &headers).await;
    assert_eq!(caller.status().await, 413);

    let (upload, unknown_length) = piped_body();
    upload.send(Frame::data(body.into())).unwrap();
    upload.send(Frame::data(" ".into())).unwrap();
    post(&gateway, unknown_length).send().await.refusal(413);
    assert_eq!(app.seen().len(), 1);
}

#[tokio::test]
async fn json_is_taken_up_to_128_levels_deep() {
    let app = Upstream::echo();
    let gateway = setup(&app).start().await;
    let nested = |levels: usize| {
        let arguments = "[".repeat(levels - 2) + &"]".repeat(levels - 2);
        format!(r#"{{"params":{{"arguments":{arguments},"_meta":{{"authToken":"abc"}}}}}}"#)
    };
    assert_eq!(post(&gateway, nested(128)).send().await.status, 200);
    assert_eq!(app.header("authorization").unwrap(), "Bearer abc");
    for levels in [129, 1_000_000] {
        let detail = post(&gateway, nested(levels)).send().await.refusal(400);
        assert!(detail.contains("128"), "{detail}");
    }
    let brackets_in_text = tool_call(json!({ "note": "\\\"[{".repeat(500) }));
    assert_eq!(post(&gateway, brackets_in_text).send().await.status, 200);
}

#[tokio::test]
async fn a_private_function_shows_no_mapping_error_and_opens_to_the_admin_token() {
    let app = Upstream::echo();
    let token = "the-admin-token-of-this-test-0123456789";
    let private = mcp("app", app.url()).annotation("SlimFaas/DefaultVisibility", "Private");
    let setup = Gateway::with([private]).setting("SlimGate__AdminToken", token);
    let gateway = setup.start().await;
    let send = |value| post(&gateway, tool_call(json!({ "authToken": value }))).send();
    send("a\nb").await.refusal(404);
    send("wrong").await.refusal(404);
    assert_eq!(send(token).await.status, 200);
    assert_eq!(app.header("authorization"), None);
}

#[tokio::test]
async fn a_caller_that_leaves_cancels_its_tool_call() {
    let app = RawUpstream::new();
    let gateway = Gateway::with([mcp("app", app.url())]).start().await;
    let body = tool_call(json!({ "authToken": "abc" }));
    let length = format!("Content-Length: {}", body.len());
    let mut caller = gateway.wire().await;
    let headers = ["Content-Type: application/json", &length];
    caller.ask("POST /function/app/mcp", &headers).await;
    caller.send(&body).await;
    let mut function = app.called().await;
    function.until(&body).await;
    drop(caller);
    assert_eq!(function.rest().await, "");
    gateway.until_calls("app", 0, 0).await;
}

#[tokio::test]
async fn a_byte_order_mark_and_escaped_keys_do_not_hide_a_value() {
    let app = Upstream::echo();
    let gateway = setup(&app).start().await;
    for body in [
        "\u{feff}{\"params\":{\"_meta\":{\"authToken\":\"abc\"}}}\r\n",
        r#"{"p\u0061rams":{"\u005fmeta":{"auth\u0054oken":"\u0061bc"}}}"#,
    ] {
        assert_eq!(post(&gateway, body).send().await.text(), body);
        assert_eq!(app.header("authorization").unwrap(), "Bearer abc");
    }
}
