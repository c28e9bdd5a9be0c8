//! An MCP server of both eras: a handler for the tests' own process, and this same test program
//! started again, on HTTP or on standard input and output.
//!
//! Variables steer it: `LEGACY` for one that knows only the handshake, and `PUBLIC` for lists that
//! any caller may be given. It notes events as files in its working folder.

use std::collections::HashMap;
use std::convert::Infallible;
use std::io::{BufRead, Write};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::{env, fs, process};

use axum::Router;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt, stream};
use http::{HeaderMap, Method, StatusCode};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::broadcast;

use super::agent::{META_VERSION, MODERN};
use crate::support::Upstream;

const TEST: &str = "mcp::servers::server::pages_its_tools";
pub(super) const TOOLS: [&str; 4] = ["whoami", "hang", "announce", "crash"];

pub(super) fn command() -> Vec<String> {
    let program = env::current_exe().unwrap().display().to_string();
    [&program, "--exact", "--nocapture", TEST]
        .map(String::from)
        .into()
}

/// Started with `STDIO` or by the supervisor, this is the server's `main`.
#[tokio::test]
async fn pages_its_tools() {
    let is_set = |name| env::var_os(name).is_some();
    let server = Server::new(is_set("LEGACY"), is_set("PUBLIC"));
    if is_set("STDIO") {
        note("started");
        server.serve_stdio();
        process::exit(0);
    } else if is_set("SLIMFAAS_PORT") {
        note("started");
        let listener = TcpListener::bind(format!("127.0.0.1:{}", env::var("PORT").unwrap()));
        let routes = Router::new()
            .fallback(async move |method, headers, body| server.serve(method, headers, body));
        return axum::serve(listener.await.unwrap(), routes).await.unwrap();
    }
    let page = |params| {
        server
            .result("tools/list", &params, &mut json!({}))
            .unwrap()
    };
    assert_eq!(page(json!({}))["nextCursor"], "rest");
    assert!(page(json!({ "cursor": "rest" }))["nextCursor"].is_null());
}

fn note(event: &str) {
    if env::var_os("SLIMFAAS_PORT")
        .or(env::var_os("STDIO"))
        .is_some()
    {
        let file = fs::File::options().create(true).append(true).open(event);
        (file
            .unwrap()
            .write_all(format!("{}\n", process::id()).as_bytes()))
        .unwrap();
    }
}

/// Notes when a stream ends.
struct Open(&'static str);

impl Drop for Open {
    fn drop(&mut self) {
        note(self.0);
    }
}

#[derive(Clone)]
pub(super) struct Server {
    is_legacy: bool,
    is_public: bool,
    /// What each session has been told, by its id.
    sessions: Arc<Mutex<HashMap<String, Value>>>,
    news: broadcast::Sender<Value>,
}

impl Server {
    pub(super) fn new(is_legacy: bool, is_public: bool) -> Self {
        Self {
            is_legacy,
            is_public,
            sessions: Arc::default(),
            news: broadcast::Sender::new(16),
        }
    }

    pub(super) fn upstream(&self) -> Upstream {
        let server = self.clone();
        Upstream::new(
            async move |method: Method, headers: HeaderMap, body: String| {
                server.serve(method, headers, body)
            },
        )
    }

    pub(super) fn open_sessions(&self) -> usize {
        self.sessions.lock().unwrap().len()
    }

    /// `known` is all that the server knows of its caller, which `whoami` gives back.
    fn result(&self, method: &str, params: &Value, known: &mut Value) -> Option<Value> {
        let capabilities = json!({ "tools": { "listChanged": true }, "logging": {} });
        let tool = |name: &str| json!({ "name": name, "inputSchema": { "type": "object" } });
        Some(match method {
            "server/discover" if !self.is_legacy => {
                json!({ "supportedVersions": [MODERN], "capabilities": capabilities })
            }
            "initialize" => {
                known["client"] = params["clientInfo"]["name"].clone();
                let asked = params["protocolVersion"].as_str()?;
                json!({
                    "protocolVersion": if asked == "2025-06-18" { asked } else { "2025-11-25" },
                    "capabilities": capabilities,
                    "serverInfo": { "name": "test", "version": "1" },
                })
            }
            "ping" => json!({}),
            "logging/setLevel" | "resources/subscribe" => {
                known[method] = params.clone();
                json!({})
            }
            "tools/list" if params["cursor"].is_null() => {
                json!({ "tools": [tool(TOOLS[0])], "nextCursor": "rest" })
            }
            "tools/list" => {
                let mut tools: Vec<_> = TOOLS[1..].iter().map(|it| tool(it)).collect();
                let own = known["authorization"].as_str();
                tools.extend(own.map(|it| tool(&it.replace("Bearer ", "for-"))));
                tools.extend(Path::new("upgraded").exists().then(|| tool("new")));
                json!({ "tools": tools })
            }
            "tools/call" => {
                match params["name"].as_str()? {
                    "announce" => drop(self.news.send(changed())),
                    "crash" => process::exit(3),
                    _ => {}
                }
                let mut told = known.clone();
                (told["pid"], told["params"]) = (process::id().into(), params.clone());
                json!({ "content": [], "structuredContent": told })
            }
            _ => return None,
        })
    }

    fn answer(&self, message: &Value, known: &mut Value) -> Value {
        let (method, params) = (message["method"].as_str().unwrap(), &message["params"]);
        let Some(mut result) = self.result(method, params, known) else {
            let error = json!({ "code": -32601, "message": "Method not found" });
            return json!({ "jsonrpc": "2.0", "id": message["id"], "error": error });
        };
        if params["_meta"][META_VERSION].is_string() {
            (result["resultType"], result["ttlMs"]) = ("complete".into(), 0.into());
            result["cacheScope"] = if self.is_public { "public" } else { "private" }.into();
        }
        json!({ "jsonrpc": "2.0", "id": message["id"], "result": result })
    }

    fn serve(&self, method: Method, headers: HeaderMap, body: String) -> Response {
        let header = |name| headers.get(name).map(|it| it.to_str().unwrap());
        let message: Value = serde_json::from_str(&body).unwrap_or_default();
        let mut known = json!({ "authorization": header("authorization") });
        if header("mcp-protocol-version") == Some(MODERN) {
            if self.is_legacy {
                return (StatusCode::BAD_REQUEST, "No valid session").into_response();
            } else if header("mcp-method") != message["method"].as_str() {
                let error = json!({ "code": -32020, "message": "The server's own words" });
                let answer = json!({ "jsonrpc": "2.0", "id": message["id"], "error": error });
                return (StatusCode::BAD_REQUEST, axum::Json(answer)).into_response();
            }
            let name = message["params"]["name"].as_str();
            return match (message["method"].as_str(), name) {
                (Some("subscriptions/listen"), _) => {
                    let method = "notifications/subscriptions/acknowledged";
                    self.listen(Some(json!({ "jsonrpc": "2.0", "method": method })))
                }
                (_, Some("hang")) => held("hanging", "dropped", stream::pending()),
                _ => axum::Json(self.answer(&message, &mut known)).into_response(),
            };
        }
        let sessions = &mut *self.sessions.lock().unwrap();
        let id = match header("mcp-session-id") {
            None if message["method"] == "initialize" => {
                let id = format!("{:x}", fastrand::u64(..));
                sessions.insert(id.clone(), json!({ "session": id }));
                id
            }
            None => return StatusCode::BAD_REQUEST.into_response(),
            Some(id) => id.to_owned(),
        };
        let Some(session) = sessions.get_mut(&id) else {
            return StatusCode::NOT_FOUND.into_response();
        };
        session["authorization"] = known["authorization"].take();
        let response = match method {
            Method::GET => self.listen(None),
            Method::DELETE => {
                sessions.remove(&id);
                StatusCode::OK.into_response()
            }
            _ if let Some(batch) = message.as_array() => {
                let answers = batch.iter().map(|it| self.answer(it, session));
                axum::Json(Vec::from_iter(answers)).into_response()
            }
            _ if message["id"].is_null() => StatusCode::ACCEPTED.into_response(),
            _ => events(stream::iter([self.answer(&message, session)])),
        };
        ([("mcp-session-id", id)], response).into_response()
    }

    fn listen(&self, first: Option<Value>) -> Response {
        let news = stream::unfold(self.news.subscribe(), async |mut news| {
            Some((news.recv().await.ok()?, news))
        });
        held("listening", "deaf", stream::iter(first).chain(news))
    }

    /// Like most real ones, it starts with a line that is no message.
    fn serve_stdio(&self) {
        println!("\nThe test server is running");
        let mut known = json!({});
        for line in std::io::stdin().lock().lines() {
            let message: Value = serde_json::from_str(&line.unwrap()).unwrap();
            let params = &message["params"];
            match (message["method"].as_str().unwrap(), params["name"].as_str()) {
                ("notifications/cancelled", _) if params["requestId"] == known["hanging"] => {
                    note("dropped");
                }
                _ if message["id"].is_null() => {}
                (_, Some("hang")) => {
                    known["hanging"] = message["id"].clone();
                    let token = &params["_meta"]["progressToken"];
                    let params = json!({ "progressToken": token, "progress": 1 });
                    let method = "notifications/progress";
                    println!(
                        "{}",
                        json!({ "jsonrpc": "2.0", "method": method, "params": params })
                    );
                }
                (_, name) => {
                    println!("{}", self.answer(&message, &mut known));
                    if name == Some("announce") {
                        println!("{}", changed());
                    }
                }
            }
        }
    }
}

fn changed() -> Value {
    json!({ "jsonrpc": "2.0", "method": "notifications/tools/list_changed" })
}

fn held(
    start: &str,
    end: &'static str,
    messages: impl Stream<Item = Value> + Send + 'static,
) -> Response {
    note(start);
    let open = Open(end);
    events(messages.inspect(move |_| {
        let _open = &open;
    }))
}

fn events(messages: impl Stream<Item = Value> + Send + 'static) -> Response {
    let events = messages.map(|it| format!("event: message\r\ndata: {it}\r\n\r\n"));
    let body = stream::iter([": open\r\n\r\n".to_owned()]).chain(events);
    let kind = [("content-type", "text/event-stream; charset=utf-8")];
    (kind, Body::from_stream(body.map(Ok::<_, Infallible>))).into_response()
}
