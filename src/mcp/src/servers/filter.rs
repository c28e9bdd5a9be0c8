//! Holds what crosses to and from a server to `SlimGate/McpTools`.

use bytes::Bytes;
use futures_util::StreamExt;
use http::header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, ETAG};
use http::{HeaderMap, HeaderValue, StatusCode};
use http_body::Frame;
use http_body_util::StreamBody;
use rmcp::model::ErrorCode;
use serde_json::value::RawValue;
use slimgate_model::{Body, Outcome, Refusal, Response};
use sse_stream::Sse;

use super::answer::{events, unreadable, whole};
use crate::object::Object;
use crate::protocol::{Error, METHOD, Message, NAME, header_text};
use crate::push;
use crate::upstream::ToolFilter;

/// Why `message` must not reach the server, if it must not.
pub(super) fn objection(
    message: &Message<'_>,
    headers: &HeaderMap,
    filter: &ToolFilter,
) -> Option<Error> {
    let mut mirrored = vec![(&METHOD, &*message.method)];
    if message.method == "tools/call" {
        match message.name.as_deref() {
            Some(name) if filter.allows(name) => mirrored.push((&NAME, name)),
            name => return Some(Error::unknown_tool(name.unwrap_or_default())),
        }
    }
    // A server, or a router before it, may go by these and not by the body that was judged.
    let (header, _) = mirrored.into_iter().find(|(header, text)| {
        (headers.get_all(*header).iter()).any(|it| header_text(it).as_deref() != Some(*text))
    })?;
    let why = format!("The {header} header does not match the body.");
    Some(Error::new(
        StatusCode::BAD_REQUEST,
        ErrorCode::HEADER_MISMATCH,
        why,
    ))
}

/// Makes the server read the body as the gateway did, and answer so that the gateway can read it.
pub(super) fn speak_plainly(headers: &mut HeaderMap) {
    headers.remove(ACCEPT_ENCODING);
    headers.remove(CONTENT_ENCODING);
    // Express honours `charset=utf-7`, in which other letters spell a denied tool's name.
    if headers.contains_key(CONTENT_TYPE) {
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    }
}

/// The bytes of an event, without the tools that `filter` hides.
pub(super) fn encode(mut event: Sse, filter: &ToolFilter) -> Result<Bytes, Refusal> {
    if let Some(data) = event.data.as_mut().filter(|_| !filter.is_open())
        && let Some(shown) = without_hidden_tools(data.as_bytes(), filter)
    {
        *data = shown;
    }
    event.encode().map_err(|_| unreadable("has a bad event"))
}

/// Takes the tools that `filter` hides out of every list in `response`.
pub(super) async fn filtered(response: Response, filter: ToolFilter) -> Outcome {
    let (mut head, body) = response.into_parts();
    head.headers.remove(CONTENT_LENGTH);
    head.headers.remove(ETAG);
    let body = if push::is_event_stream(&head.headers) {
        let frames = events(body).map(move |it| encode(it?, &filter).map(Frame::data));
        Body::new(StreamBody::new(frames))
    } else {
        let json = whole(body).await?;
        match without_hidden_tools(&json, &filter) {
            Some(shown) => shown.into(),
            None if head.status == StatusCode::OK => return Err(unreadable("is not JSON")),
            None => json.into(),
        }
    };
    Ok(Response::from_parts(head, body))
}

/// `None` if it is neither a message nor a batch.
fn without_hidden_tools(json: &[u8], filter: &ToolFilter) -> Option<String> {
    let shown = |mut message: Object| {
        hide_tools(&mut message, filter);
        message
    };
    match serde_json::from_slice::<Vec<Object>>(json) {
        Ok(batch) => serde_json::to_string(&Vec::from_iter(batch.into_iter().map(shown))).ok(),
        Err(_) => Some(shown(Object::parse(json)?).to_string()),
    }
}

fn hide_tools(message: &mut Object, filter: &ToolFilter) {
    let Some(mut tools) = message.get::<Vec<Box<RawValue>>>(&["result", "tools"]) else {
        return;
    };
    let name = |tool: &RawValue| Object::parse(tool.get())?.get::<String>(&["name"]);
    tools.retain(|tool| name(tool).is_some_and(|name| filter.allows(&name)));
    message.edit("result", |result| {
        result.set("tools", tools);
        // What is left may depend on the caller's scopes.
        result.replace(&["cacheScope"], "private");
    });
}
