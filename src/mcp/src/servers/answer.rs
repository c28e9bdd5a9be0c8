//! Reads a server's answers, whether they are JSON or an event stream.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt};
use http::header::WWW_AUTHENTICATE;
use http::{HeaderValue, StatusCode};
use http_body_util::{BodyExt, Limited};
use rmcp::model::ErrorCode;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use slimgate_model::{Body, Cause, Refusal, Response};
use sse_stream::{Sse, SseStream};

use crate::object::Object;
use crate::{protocol, push};

/// The largest message that the gateway reads. One that it only passes on has no limit.
const MAX_MESSAGE_BYTES: usize = 32 << 20;

/// A server's answer to one request, fit to be given to another.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Answer {
    pub(super) status: u16,
    /// Its `WWW-Authenticate`.
    pub(super) challenge: Option<String>,
    /// It has a `result` or an `error`, and no `id`.
    pub(super) message: Object,
}

impl Answer {
    /// Reads up to the answer, and drops what comes before it. An HTTP error whose body is no
    /// JSON-RPC message is given one.
    pub(super) async fn read(response: Response) -> Result<Self, Refusal> {
        let (head, body) = response.into_parts();
        let message = if push::is_event_stream(&head.headers) {
            let messages = events(body).try_filter_map(async |it| {
                Ok(it.data.and_then(Object::parse).filter(Object::is_answer))
            });
            std::pin::pin!(messages).try_next().await?
        } else {
            Object::parse(whole(body).await?).filter(|it| it.has("jsonrpc") && it.is_answer())
        };
        let mut message = match message {
            Some(message) => message,
            None if head.status.is_success() => return Err(unreadable("is no JSON-RPC answer")),
            None => Object::failure(ErrorCode::INVALID_REQUEST, &head.status.to_string()),
        };
        message.remove("id");
        let challenge = head.headers.get(WWW_AUTHENTICATE);
        Ok(Self {
            status: head.status.as_u16(),
            challenge: challenge.and_then(|it| Some(it.to_str().ok()?.to_owned())),
            message,
        })
    }

    pub(super) fn is_success(&self) -> bool {
        self.status == 200 && self.message.has("result")
    }

    /// Whether the server wants other credentials.
    pub(super) fn is_denial(&self) -> bool {
        matches!(self.status, 401 | 403)
    }

    /// Whether asking again is likely to give the same.
    pub(super) fn is_lasting(&self) -> bool {
        let code = self.message.get(&["error", "code"]);
        !matches!(self.status, 408 | 429 | 500..) && code != Some(ErrorCode::INTERNAL_ERROR)
    }

    pub(super) fn is_public(&self) -> bool {
        let scope: Option<String> = self.message.get(&["result", "cacheScope"]);
        scope.as_deref() == Some("public")
    }

    pub(super) fn into_response(self, id: Option<&RawValue>) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::BAD_GATEWAY);
        let mut response = protocol::json(status, self.message.with("id", id).to_string());
        let challenge = self.challenge.and_then(|it| HeaderValue::try_from(it).ok());
        (response.headers_mut()).extend(challenge.map(|it| (WWW_AUTHENTICATE, it)));
        response
    }

    /// For a request of the gateway's own that did not succeed.
    pub(super) fn refusal(&self, method: &str) -> Refusal {
        let code = self.message.get::<i64>(&["error", "code"]);
        let code = code
            .map(|it| format!(" and error {it}"))
            .unwrap_or_default();
        let detail = format!(
            "The server answered {method} with status {}{code}.",
            self.status
        );
        Refusal::new(Cause::NoAnswer, detail)
    }
}

pub(super) fn unreadable(what: &str) -> Refusal {
    Refusal::new(Cause::NoAnswer, format!("The server's answer {what}."))
}

fn cut_off() -> Refusal {
    let mebibytes = MAX_MESSAGE_BYTES >> 20;
    unreadable(&format!(
        "broke off, or has a message of over {mebibytes} MiB"
    ))
}

pub(super) async fn whole(body: Body) -> Result<Bytes, Refusal> {
    let read = Limited::new(body, MAX_MESSAGE_BYTES).collect().await;
    Ok(read.map_err(|_| cut_off())?.to_bytes())
}

/// The events of a stream. The parser has no limit of its own.
pub(super) fn events(body: Body) -> impl Stream<Item = Result<Sse, Refusal>> + Send + Unpin {
    let unparsed = Arc::new(AtomicUsize::new(0));
    let counted = unparsed.clone();
    let chunks = body.into_data_stream().map(move |chunk| {
        let chunk = chunk?;
        match counted.fetch_add(chunk.len(), Relaxed) > MAX_MESSAGE_BYTES {
            true => Err(cut_off()),
            false => Ok(chunk),
        }
    });
    SseStream::from_bytes_stream(chunks).map(move |event| {
        unparsed.store(0, Relaxed);
        event.map_err(|_| cut_off())
    })
}
