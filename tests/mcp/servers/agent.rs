//! An MCP client of either era.

use serde_json::{Value, json};

use crate::support::{Call, Client, Reply, Stream};

pub(super) const MODERN: &str = "2026-07-28";
pub(super) const META_VERSION: &str = "io.modelcontextprotocol/protocolVersion";

#[derive(Clone)]
pub(super) struct Agent {
    client: Client,
    path: String,
    pub(super) version: String,
    pub(super) session: Option<String>,
    token: Option<String>,
}

impl Agent {
    /// A modern one.
    pub(super) fn new(client: Client, path: &str) -> Self {
        Self {
            client,
            path: path.into(),
            version: MODERN.into(),
            session: None,
            token: None,
        }
    }

    pub(super) fn token(&self, token: &str) -> Self {
        let token = Some(token.to_owned());
        Self {
            token,
            ..self.clone()
        }
    }

    pub(super) fn at(&self, path: &str) -> Self {
        Self {
            path: path.into(),
            ..self.clone()
        }
    }

    /// The same client and session, through another node.
    pub(super) fn through(&self, client: Client) -> Self {
        Self {
            client,
            ..self.clone()
        }
    }

    /// A legacy one that has done its handshake under this name.
    pub(super) async fn legacy(&self, name: &str) -> Self {
        self.legacy_of(name, "2025-11-25").await
    }

    pub(super) async fn legacy_of(&self, name: &str, version: &str) -> Self {
        let mut agent = self.clone();
        agent.version = version.into();
        let client = json!({ "name": name, "version": "1" });
        let hello = json!({ "protocolVersion": version, "capabilities": {}, "clientInfo": client });
        let reply = agent.request("initialize", hello).send().await;
        let agreed = answer(&reply)["result"]["protocolVersion"].take();
        agent.version = agreed
            .as_str()
            .unwrap_or_else(|| panic!("{reply:?}"))
            .into();
        agent.session = reply.header("mcp-session-id").map(String::from);
        let done = json!({ "jsonrpc": "2.0", "method": "notifications/initialized" });
        assert_eq!(
            agent
                .http("POST")
                .body(done.to_string())
                .send()
                .await
                .status,
            202
        );
        agent
    }

    pub(super) fn http(&self, method: &str) -> Call {
        let mut call = (self.client.call(method, &self.path))
            .header("accept", "application/json, text/event-stream")
            .header("content-type", "application/json; charset=utf-8")
            .header("mcp-protocol-version", &self.version);
        if let Some(session) = &self.session {
            call = call.header("mcp-session-id", session);
        }
        match &self.token {
            Some(token) => call.bearer(token),
            None => call,
        }
    }

    pub(super) fn message(&self, method: &str, mut params: Value) -> Value {
        if self.version == MODERN {
            params["_meta"][META_VERSION] = MODERN.into();
            params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = json!({});
        }
        json!({ "jsonrpc": "2.0", "id": 7, "method": method, "params": params })
    }

    pub(super) fn request(&self, method: &str, params: Value) -> Call {
        let mut call = self.http("POST").header("mcp-method", method);
        if let Some(name) = params["name"].as_str() {
            call = call.header("mcp-name", name);
        }
        call.body(self.message(method, params).to_string())
    }

    pub(super) async fn result(&self, method: &str, params: Value) -> Value {
        let reply = self.request(method, params).send().await;
        let mut answer = answer(&reply);
        assert!(
            answer["id"] == 7 && answer["result"].is_object(),
            "{reply:?}"
        );
        // A client takes the last id that it sees.
        let id = reply.header("mcp-session-id");
        assert!(id.is_none() || id == self.session.as_deref(), "{reply:?}");
        answer["result"].take()
    }

    /// The names on every page.
    pub(super) async fn tools(&self) -> Vec<String> {
        let (mut names, mut params) = (Vec::new(), json!({}));
        loop {
            let page = self.result("tools/list", params).await;
            let tools = page["tools"].as_array().unwrap().iter();
            names.extend(tools.map(|it| it["name"].as_str().unwrap().to_owned()));
            if page["nextCursor"].is_null() {
                return names;
            }
            params = json!({ "cursor": page["nextCursor"] });
        }
    }

    /// What the server knows of the call.
    pub(super) async fn call(&self, tool: &str) -> Value {
        let params = json!({ "name": tool, "arguments": {} });
        self.result("tools/call", params).await["structuredContent"].take()
    }

    /// Opens its era's listening stream.
    pub(super) async fn listen(&self) -> Events {
        let wanted = json!({ "notifications": { "toolsListChanged": true } });
        Events::open(match self.version == MODERN {
            true => self.request("subscriptions/listen", wanted),
            false => self.http("GET"),
        })
        .await
    }
}

/// The one message of a reply, in JSON or as an event.
pub(super) fn answer(reply: &Reply) -> Value {
    let event = reply.text().lines().find_map(|it| it.strip_prefix("data:"));
    serde_json::from_str(event.unwrap_or(reply.text())).unwrap_or_else(|_| panic!("{reply:?}"))
}

pub(super) struct Events {
    stream: Stream,
    unread: String,
}

impl Events {
    pub(super) async fn open(call: Call) -> Self {
        let stream = call.open().await;
        assert!(stream.status == 200, "{:?}", stream.finish().await);
        let buffering = stream.headers.get_all("x-accel-buffering");
        assert_eq!(Vec::from_iter(buffering), ["no"]);
        let unread = String::new();
        Self { stream, unread }
    }

    /// The next message, or null at the end.
    pub(super) async fn next(&mut self) -> Value {
        loop {
            while let Some(end) = self.unread.find('\n') {
                let line: String = self.unread.drain(..=end).collect();
                if let Some(data) = line.strip_prefix("data:") {
                    return serde_json::from_str(data).unwrap();
                }
            }
            match self.stream.piece().await {
                Some(piece) => self.unread += str::from_utf8(&piece).unwrap(),
                None => return Value::Null,
            }
        }
    }
}
