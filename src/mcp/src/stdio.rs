//! Serves a server that speaks MCP on its standard input and output over Streamable HTTP.
//!
//! Such a server has one client, and its first request fixes its era. So each legacy `session` gets
//! a `process` of its own, and all `modern` requests share one.

mod modern;
mod process;
mod session;

use std::ffi::OsString;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use http::header::{ACCEPT, ALLOW, ORIGIN};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use rmcp::model::ErrorCode;
use slimgate_model::{Budget, Request, Response};
use tokio::time::timeout;

use self::process::Launcher;
use crate::object::Object;
use crate::protocol::{self, Error, Message, Messages};
use crate::push::{self, KEEP_ALIVE, KEEP_ALIVE_PERIOD};

const MAX_BODY_BYTES: u32 = 16 << 20;
const BUDGET_BYTES: usize = 128 << 20;
/// An answer that takes longer is sent as a stream, whose comments show that the call is alive.
const JSON_PATIENCE: Duration = Duration::from_secs(10);

/// What to run.
#[derive(Clone, Debug)]
pub struct Options {
    /// The server's program.
    pub program: OsString,
    /// Its arguments.
    pub arguments: Vec<OsString>,
    /// The most processes that legacy sessions have at a time.
    pub max_processes: usize,
    /// Whether the modern revision is refused, so that no two clients share a process.
    pub is_sessions_only: bool,
}

/// A cheap handle on the endpoint and its processes.
#[derive(Clone)]
pub struct Bridge(Arc<Shared>);

struct Shared {
    launcher: Launcher,
    budget: Budget,
    sessions: session::Sessions,
    modern: Option<modern::Modern>,
}

impl Bridge {
    /// Starts a first process, which the first client will get.
    pub fn start(options: Options) -> io::Result<Self> {
        Ok(Self(Arc::new(Shared {
            launcher: Launcher::start(options.program, options.arguments)?,
            budget: Budget::new("MCP message", BUDGET_BYTES),
            sessions: session::Sessions::new(options.max_processes),
            modern: (!options.is_sessions_only).then(modern::Modern::default),
        })))
    }

    /// Resolves if the command ends before it has ever answered, with how it ended.
    pub async fn failure(&self) -> String {
        self.0.launcher.failure().await
    }

    /// Ends every process, and returns once they are gone.
    pub async fn stop(&self) {
        self.0.launcher.stop().await;
    }

    /// Answers a request to the MCP endpoint.
    pub async fn serve(&self, request: Request) -> Response {
        let (head, body) = request.into_parts();
        let refuse = |status, why: String| {
            Error::new(status, ErrorCode::INVALID_REQUEST, why).to_response(None)
        };
        if !head.headers.get_all(ORIGIN).iter().all(is_loopback) {
            return refuse(StatusCode::FORBIDDEN, "The Origin is not allowed.".into());
        }
        let outcome = match head.method {
            Method::POST => {
                return match self.0.budget.read(body, MAX_BODY_BYTES).await {
                    Ok(body) => {
                        let bytes = body.as_bytes().map_or(&[][..], |it| it);
                        self.post(&head.headers, bytes).await
                    }
                    Err(refusal) => refuse(refusal.status(), refusal.detail().into()),
                };
            }
            Method::GET => self.0.sessions.listen(&head.headers),
            Method::DELETE => self.0.sessions.end(&head.headers),
            _ => {
                let why = "The endpoint does not take this method.";
                let mut response = refuse(StatusCode::METHOD_NOT_ALLOWED, why.into());
                let allowed = HeaderValue::from_static("GET, POST, DELETE");
                response.headers_mut().insert(ALLOW, allowed);
                return response;
            }
        };
        outcome.unwrap_or_else(|error| error.to_response(None))
    }

    async fn post(&self, headers: &HeaderMap, body: &[u8]) -> Response {
        let messages = match protocol::parse(body) {
            Ok(messages) => messages,
            Err(error) => return error.to_response(None),
        };
        let Messages::One(message) = &messages else {
            let answered = self.0.sessions.post(&self.0.launcher, headers, &messages);
            return answered.await.unwrap_or_else(|it| it.to_response(None));
        };
        let outcome = match crate::era::revision(message, headers) {
            Ok(revision) if revision.is_modern() => modern::post(&self.0, headers, message).await,
            Ok(_) => (self.0.sessions.post(&self.0.launcher, headers, &messages)).await,
            Err(error) => Err(error),
        };
        outcome.unwrap_or_else(|error| error.to_response(message.request_id()))
    }
}

/// Any web page could otherwise reach the server, by a name that it points at this machine.
fn is_loopback(origin: &HeaderValue) -> bool {
    let origin = origin.to_str().ok().and_then(|it| url::Url::parse(it).ok());
    origin.is_some_and(|it| crate::guard::is_loopback(&it))
}

fn object(message: &Message<'_>) -> Object {
    Object::parse(message.raw).expect("a message is an object")
}

fn unavailable(why: impl Into<String>) -> Error {
    let status = StatusCode::SERVICE_UNAVAILABLE;
    Error::new(status, ErrorCode::INTERNAL_ERROR, why.into())
}

/// An event stream of `messages`, with a comment whenever they pause.
fn events(messages: impl Stream<Item = Object> + Send + 'static) -> Response {
    let events = stream::unfold(messages.boxed(), async |mut messages| {
        let event = match timeout(KEEP_ALIVE_PERIOD, messages.next()).await {
            Ok(message) => push::event(&message?),
            Err(_) => KEEP_ALIVE.into(),
        };
        Some((event, messages))
    });
    // Some clients and proxies hold a response back until its first byte.
    push::stream(stream::iter([Bytes::from(KEEP_ALIVE)]).chain(events))
}

/// The response to one request, from all that the server says about it. That is JSON if the answer
/// comes first and soon, with the status that `status_of` gives for it.
async fn respond(
    headers: &HeaderMap,
    messages: impl Stream<Item = Object> + Send + 'static,
    status_of: fn(&Object) -> StatusCode,
) -> Response {
    let mut messages = messages.boxed();
    let accepted = headers
        .get_all(ACCEPT)
        .iter()
        .filter_map(|it| it.to_str().ok());
    let takes_stream = accepted
        .into_iter()
        .any(|it| it.contains("text/event-stream"));
    let answer = if takes_stream {
        match timeout(JSON_PATIENCE, messages.next()).await {
            Ok(Some(answer)) if answer.is_answer() => Some(answer),
            Ok(None) => None,
            first => return events(stream::iter(first.ok().flatten()).chain(messages)),
        }
    } else {
        let mut answers = messages.filter(|it| std::future::ready(it.is_answer()));
        answers.next().await
    };
    match answer {
        Some(answer) => protocol::json(status_of(&answer), answer.to_string()),
        // The client has cancelled it.
        None => events(stream::empty()),
    }
}
