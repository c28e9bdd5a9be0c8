//! JSON-RPC as the four revisions of MCP carry it over HTTP. Nothing here does I/O.
//!
//! [`parse`] reads a body, [`Message::revision`] tells its era and checks its headers, and
//! [`result`] and [`Error`] write the answer. A message borrows from its body, since rmcp's own
//! messages would copy every argument before the tool is even known.

mod error;
mod message;

use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderName, HeaderValue, StatusCode};
use serde::Serialize;
use serde_json::value::RawValue;
use slimgate_model::Response;

pub use self::error::Error;
pub use self::message::{MAX_BATCH, Message, Messages, header_text, members, parse, text};

/// The revision that a request is written in.
pub static PROTOCOL_VERSION: HeaderName = HeaderName::from_static("mcp-protocol-version");
/// Mirrors a modern request's method.
pub static METHOD: HeaderName = HeaderName::from_static("mcp-method");
/// Mirrors the name or URI that a modern request is about.
pub static NAME: HeaderName = HeaderName::from_static("mcp-name");
/// A legacy session.
pub static SESSION_ID: HeaderName = HeaderName::from_static("mcp-session-id");

/// The key of `_meta` that makes a request modern.
pub const META_VERSION: &str = "io.modelcontextprotocol/protocolVersion";
/// The other key that every modern request has.
pub const META_CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";

/// A revision of the protocol, oldest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Revision {
    /// The only one with batches, and the one that a request without a version is in.
    March2025,
    /// Adds structured content.
    June2025,
    /// The last with `initialize` and sessions.
    November2025,
    /// The modern one: every request stands alone.
    July2026,
}

impl Revision {
    /// Newest first.
    pub const ALL: [Self; 4] = [
        Self::July2026,
        Self::November2025,
        Self::June2025,
        Self::March2025,
    ];

    /// As the protocol writes it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::March2025 => "2025-03-26",
            Self::June2025 => "2025-06-18",
            Self::November2025 => "2025-11-25",
            Self::July2026 => "2026-07-28",
        }
    }

    /// The revision of that name, if it is served.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|it| it.as_str() == name)
    }

    /// Whether it has no handshake and no session.
    pub fn is_modern(self) -> bool {
        self == Self::July2026
    }
}

/// The answer to the request `id`. `members` must serialize as a struct or a map, and in the modern
/// revision gains a `resultType`.
pub fn result(id: &RawValue, revision: Revision, members: &impl Serialize) -> Vec<u8> {
    #[derive(Serialize)]
    struct Answer<'a, T> {
        jsonrpc: &'static str,
        id: &'a RawValue,
        result: Typed<'a, T>,
    }
    #[derive(Serialize)]
    struct Typed<'a, T> {
        #[serde(rename = "resultType", skip_serializing_if = "Option::is_none")]
        kind: Option<&'static str>,
        #[serde(flatten)]
        members: &'a T,
    }
    let answer = Answer {
        jsonrpc: "2.0",
        id,
        result: Typed {
            kind: revision.is_modern().then_some("complete"),
            members,
        },
    };
    let mut json = Vec::with_capacity(512);
    serde_json::to_writer(&mut json, &answer).expect("a result is an object with text keys");
    json
}

/// An HTTP answer with a JSON body that no cache may keep.
pub fn json(status: StatusCode, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(body.into().into());
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

/// The empty 202 for a notification.
pub fn accepted() -> Response {
    let mut response = Response::default();
    *response.status_mut() = StatusCode::ACCEPTED;
    (response.headers_mut()).insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}
