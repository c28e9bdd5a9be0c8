//! An MCP client with no state, and the functions that it is tried on.

use serde_json::{Value, json};

use crate::support::{Call, Client, Function, Reply, Upstream};

pub(super) const MODERN: &str = "2026-07-28";
pub(super) const REVISIONS: [&str; 4] = [MODERN, "2025-11-25", "2025-06-18", "2025-03-26"];

pub(super) fn api_function(name: &str, api: &Upstream) -> Function {
    Function::new(name, api.url()).annotation("SlimGate/OpenApi", "/openapi.json")
}

pub(super) fn server_function(name: &str, api: &Upstream) -> Function {
    Function::new(name, api.url()).annotation("SlimGate/Mcp", "/rpc")
}

#[derive(Clone)]
pub(crate) struct Mcp {
    client: Client,
    path: String,
    revision: &'static str,
    headers: Vec<(&'static str, String)>,
    meta: Value,
}

impl Mcp {
    pub(crate) fn new(client: &Client, path: &str) -> Self {
        Self {
            client: *client,
            path: path.into(),
            revision: MODERN,
            headers: Vec::new(),
            meta: json!({}),
        }
    }

    pub(super) fn speaking(self, revision: &'static str) -> Self {
        Self { revision, ..self }
    }

    pub(super) fn header(mut self, name: &'static str, value: &str) -> Self {
        self.headers.push((name, value.into()));
        self
    }

    pub(super) fn bearer(self, token: &str) -> Self {
        self.header("authorization", &format!("Bearer {token}"))
    }

    pub(super) fn meta(self, meta: Value) -> Self {
        Self { meta, ..self }
    }

    pub(super) fn request(&self, method: &str, mut params: Value) -> Call {
        let mut call = (self.client.post(&self.path))
            .header("content-type", "application/json; charset=utf-8")
            .header("accept", "application/json, text/event-stream")
            .header("mcp-protocol-version", self.revision);
        params["_meta"] = self.meta.clone();
        if self.revision == MODERN {
            params["_meta"]["io.modelcontextprotocol/protocolVersion"] = MODERN.into();
            params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = json!({});
            call = call.header("mcp-method", method);
            if let Some(name) = params["name"].as_str() {
                call = call.header("mcp-name", name);
            }
        }
        let message = json!({ "jsonrpc": "2.0", "id": "one", "method": method, "params": params });
        let call = (self.headers.iter()).fold(call, |call, (name, value)| call.header(name, value));
        call.body(message.to_string())
    }

    pub(super) async fn result(&self, method: &str, params: Value) -> Value {
        let reply = self.request(method, params).send().await;
        let mut answer = reply.json();
        assert!(
            reply.status == 200 && answer["result"].is_object(),
            "{reply:?}"
        );
        assert_eq!(answer["id"], "one");
        answer["result"].take()
    }

    pub(super) async fn try_list(&self) -> Reply {
        self.request("tools/list", json!({})).send().await
    }

    pub(super) async fn names(&self) -> Vec<String> {
        names(&self.result("tools/list", json!({})).await["tools"])
    }

    pub(super) async fn try_call(&self, tool: &str, arguments: Value) -> Reply {
        let params = json!({ "name": tool, "arguments": arguments });
        self.request("tools/call", params).send().await
    }

    /// The request that the API says it got.
    pub(crate) async fn call(&self, tool: &str, arguments: Value) -> Value {
        let params = json!({ "name": tool, "arguments": arguments });
        let result = self.result("tools/call", params).await;
        assert_eq!(result["isError"], false, "{result}");
        serde_json::from_str(result["content"][0]["text"].as_str().unwrap()).unwrap()
    }

    /// The text of a call that fails.
    pub(super) async fn failure(&self, tool: &str, arguments: Value) -> String {
        let params = json!({ "name": tool, "arguments": arguments });
        let result = self.result("tools/call", params).await;
        assert_eq!(result["isError"], true, "{result}");
        result["content"][0]["text"].as_str().unwrap().into()
    }

    pub(super) async fn lacks(&self, tool: &str) -> bool {
        error(&self.try_call(tool, json!({})).await) == (200, -32602)
    }
}

pub(super) fn names(tools: &Value) -> Vec<String> {
    let name = |tool: &Value| tool["name"].as_str().unwrap().to_owned();
    tools.as_array().unwrap().iter().map(name).collect()
}

/// The HTTP status, and the JSON-RPC error's code or 0.
pub(super) fn error(reply: &Reply) -> (u16, i64) {
    (
        reply.status,
        reply.json()["error"]["code"].as_i64().unwrap_or(0),
    )
}
