//! How a connection to a server opens in each era, for whoever stands between it and a client.

use http::{HeaderMap, StatusCode};
use rmcp::model::ErrorCode;
use serde_json::json;

use crate::object::Object;
use crate::protocol::{
    Error, META_CAPABILITIES, META_VERSION, Message, PROTOCOL_VERSION, Revision,
};

pub(crate) const DISCOVER: &str = "server/discover";
pub(crate) const INITIALIZE: &str = "initialize";
pub(crate) const INITIALIZED: &str = "notifications/initialized";
const META_CLIENT: &str = "io.modelcontextprotocol/clientInfo";
/// Its transport is not served, but servers that have a later transport still agree on it.
const OLDEST_VERSION: &str = "2024-11-05";

/// As [`Message::revision`], for a server that may be older than any revision that is served.
pub(crate) fn revision(message: &Message<'_>, headers: &HeaderMap) -> Result<Revision, Error> {
    match headers.get(&PROTOCOL_VERSION) {
        Some(version) if version == OLDEST_VERSION => Ok(Revision::March2025),
        _ => message.revision(headers),
    }
}

/// The parameters of the gateway's own `initialize`.
pub(crate) fn hello(version: &str) -> Object {
    (Object::default().with("protocolVersion", version))
        .with("capabilities", Object::default())
        .with("clientInfo", client())
}

/// Gives `params` what a modern request needs in `_meta`, unless they have it.
pub(crate) fn modernise(params: &mut Object) {
    let mut meta: Object = params.get(&["_meta"]).unwrap_or_default();
    if !meta.has(META_VERSION) {
        meta.set(META_VERSION, Revision::July2026.as_str());
        meta.set(META_CAPABILITIES, Object::default());
        meta.set(META_CLIENT, client());
        params.set("_meta", meta);
    }
}

/// Takes the protocol's own keys out of `_meta`. A server of both eras refuses them in a session.
pub(crate) fn antiquate(params: &mut Object) {
    params.edit("_meta", |meta| {
        meta.retain(|key| ![META_VERSION, META_CAPABILITIES, META_CLIENT].contains(&key));
    });
}

/// Whether `answer`, to discovery, offers the modern revision.
pub(crate) fn offers_modern(answer: &Object) -> bool {
    let versions = answer.get::<Vec<String>>(&["result", "supportedVersions"]);
    versions.is_some_and(|it| it.iter().any(|it| it == Revision::July2026.as_str()))
}

fn client() -> serde_json::Value {
    json!({ "name": "slimgate", "version": env!("CARGO_PKG_VERSION") })
}

impl Error {
    pub(crate) fn no_session() -> Self {
        Self::invalid_request("The Mcp-Session-Id header is missing.")
    }

    /// The 404 at which a client starts a new session.
    pub(crate) fn unknown_session() -> Self {
        Self::new(
            StatusCode::NOT_FOUND,
            ErrorCode::INVALID_REQUEST,
            "Session not found",
        )
    }
}
