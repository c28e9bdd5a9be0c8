//! A small API with a document, and a smaller MCP server at `/rpc`. It runs in the tests' own
//! process, and as this same test program started again by the supervisor.

use std::io::Write;
use std::{env, fs, future};

use axum::response::{IntoResponse, Redirect, Response};
use axum::{Json, Router};
use http::{HeaderMap, Method, StatusCode, Uri};
use serde_json::{Map, Value, json};
use tokio::net::TcpListener;

use crate::support::{Client, Upstream};

const TEST: &str = "mcp::api::describes_each_request";

/// The API's tools, in the document's order.
pub(super) const TOOLS: [&str; 6] = ["getPet", "addPet", "purge", "fail", "hang", "go"];

pub(super) fn document() -> Value {
    let parameter = |name: &str, place: &str, kind: &str| json!({ "name": name, "in": place, "required": place == "path", "schema": { "type": kind } });
    let object = json!({ "application/json": { "schema": { "type": "object" } } });
    let operation = |id: &str, parameters: Value| {
        let responses = json!({ "200": { "description": "", "content": object } });
        json!({ "operationId": id, "parameters": parameters, "responses": responses })
    };
    let mut add = operation("addPet", json!([parameter("shop", "query", "string")]));
    add["requestBody"] = json!({ "required": true, "content": object });
    json!({
        "openapi": "3.0.3",
        "info": { "title": "Pets", "version": "1" },
        "servers": [{ "url": "/v1" }],
        "paths": {
            "/pets/{id}": { "get": operation("getPet", json!([parameter("id", "path", "integer")])) },
            "/pets": { "post": add },
            "/admin/purge": { "delete": operation("purge", json!([])) },
            "/fail": { "get": operation("fail", json!([])) },
            "/hang": { "get": operation("hang", json!([])) },
            "/go": { "get": operation("go", json!([parameter("to", "query", "string")])) },
        },
    })
}

pub(super) fn upstream() -> Upstream {
    Upstream::new(serve)
}

pub(crate) async fn serve(method: Method, uri: Uri, headers: HeaderMap, body: String) -> Response {
    let line = |(name, value): (&http::HeaderName, &http::HeaderValue)| {
        (name.to_string(), value.to_str().unwrap().into())
    };
    let headers: Map<_, _> = headers.iter().map(line).collect();
    let seen = json!({ "line": format!("{method} {uri}"), "headers": headers, "body": body });
    match uri.path().rsplit('/').next().unwrap() {
        "openapi.json" => {
            note("fetched");
            Json(document()).into_response()
        }
        "rpc" => rpc(&serde_json::from_str(&body).unwrap_or_default(), &seen),
        "fail" => (StatusCode::UNAUTHORIZED, "no entry").into_response(),
        "hang" => {
            let _open = Open;
            note("call-began");
            future::pending().await
        }
        "go" => {
            let query = axum::extract::Query::<Map<String, Value>>::try_from_uri(&uri).unwrap();
            Redirect::temporary(query["to"].as_str().unwrap()).into_response()
        }
        _ => Json(seen).into_response(),
    }
}

/// Stateless and legacy. Its tool `echo` gives back the request.
fn rpc(message: &Value, seen: &Value) -> Response {
    let tool = |name: &str| json!({ "name": name, "inputSchema": { "type": "object" } });
    let result = match message["method"].as_str().unwrap_or_default() {
        _ if message["id"].is_null() => return StatusCode::ACCEPTED.into_response(),
        "initialize" => json!({
            "protocolVersion": "2025-11-25",
            "capabilities": { "tools": {} },
            "serverInfo": { "name": "test", "version": "1" },
        }),
        "tools/list" => json!({ "tools": [tool("echo"), tool("drop")] }),
        "tools/call" => json!({
            "content": [{ "type": "text", "text": seen.to_string() }],
            "isError": message["params"]["name"] != "echo",
        }),
        _ => {
            let error = json!({ "code": -32601, "message": "no such method" });
            let answer = json!({ "jsonrpc": "2.0", "id": message["id"], "error": error });
            return Json(answer).into_response();
        }
    };
    Json(json!({ "jsonrpc": "2.0", "id": message["id"], "result": result })).into_response()
}

pub(crate) fn command() -> Value {
    json!([env::current_exe().unwrap(), "--exact", "--nocapture", TEST])
}

/// Under the supervisor this is the function's `main`. Under the test runner it checks the routes.
#[tokio::test]
async fn describes_each_request() {
    if env::var_os("SLIMFAAS_PORT").is_some() {
        note("started");
        while env::var_os("GATED").is_some() && !fs::exists("gate").unwrap() {
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
        let listener = TcpListener::bind(format!("127.0.0.1:{}", env::var("PORT").unwrap()));
        let routes = Router::new().fallback(serve);
        return axum::serve(listener.await.unwrap(), routes).await.unwrap();
    }
    let api = upstream();
    let reply = Client::new(api.address).get("/a?b").send().await;
    assert_eq!(reply.json()["line"], "GET /a?b");
}

struct Open;

impl Drop for Open {
    fn drop(&mut self) {
        note("call-ended");
    }
}

/// Adds this process's id to the file of that name, if it is a function.
fn note(event: &str) {
    if env::var_os("SLIMFAAS_PORT").is_some() {
        let file = fs::File::options().create(true).append(true).open(event);
        let line = format!("{}\n", std::process::id());
        file.unwrap().write_all(line.as_bytes()).unwrap();
    }
}
