//! What a server pushes to a client: event streams, and the news that one may listen for.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue};
use http_body::Frame;
use http_body_util::StreamBody;
use serde_json::value::RawValue;
use slimgate_model::{Body, Response};

use crate::object::Object;

/// Asks nginx not to hold events back.
pub(crate) static NO_BUFFERING: (HeaderName, HeaderValue) = (
    HeaderName::from_static("x-accel-buffering"),
    HeaderValue::from_static("no"),
);
/// A comment, so that nothing on the way takes a quiet stream for a dead one.
pub(crate) const KEEP_ALIVE: &[u8] = b": keep-alive\n\n";
pub(crate) const KEEP_ALIVE_PERIOD: Duration = Duration::from_secs(15);

pub(crate) const LISTEN: &str = "subscriptions/listen";
pub(crate) const ACKNOWLEDGED: &str = "notifications/subscriptions/acknowledged";
/// The key of `_meta` that names the [`LISTEN`] request which a notification belongs to.
pub(crate) const SUBSCRIPTION_ID: &str = "io.modelcontextprotocol/subscriptionId";
/// The capabilities whose lists can change.
pub(crate) const LISTED: [&str; 3] = ["tools", "prompts", "resources"];

pub(crate) fn is_event_stream(headers: &HeaderMap) -> bool {
    let kind = headers.get(CONTENT_TYPE).and_then(|it| it.to_str().ok());
    (kind.and_then(|it| it.parse::<mime::Mime>().ok()))
        .is_some_and(|it| it.essence_str() == mime::TEXT_EVENT_STREAM.essence_str())
}

pub(crate) fn event(message: &Object) -> Bytes {
    format!("event: message\ndata: {message}\n\n").into()
}

/// A 200 whose body is these encoded events.
pub(crate) fn stream(events: impl Stream<Item = Bytes> + Send + 'static) -> Response {
    let frames = events.map(|it| Ok::<_, Infallible>(Frame::data(it)));
    let mut response = Response::new(Body::new(StreamBody::new(frames)));
    response.headers_mut().extend([
        (CONTENT_TYPE, HeaderValue::from_static("text/event-stream")),
        (CACHE_CONTROL, HeaderValue::from_static("no-store")),
        NO_BUFFERING.clone(),
    ]);
    response
}

/// A modern client's [`LISTEN`] request, where the server cannot answer it itself.
pub(crate) struct Subscription {
    id: Box<RawValue>,
    wanted: Object,
}

impl Subscription {
    /// Takes the part of the request's filter that these capabilities can honour, or all of it.
    pub(crate) fn new(id: &RawValue, mut wanted: Object, capabilities: Option<&Object>) -> Self {
        if let Some(capabilities) = capabilities {
            wanted.retain(|name| {
                let flag = match name.strip_suffix("ListChanged") {
                    Some(kind) => [kind, "listChanged"],
                    None if name == "resourceSubscriptions" => ["resources", "subscribe"],
                    None => return false,
                };
                capabilities.get(&flag) == Some(true)
            });
        }
        let id = id.to_owned();
        Self { id, wanted }
    }

    pub(crate) fn id(&self) -> &RawValue {
        &self.id
    }

    /// The first message of its stream.
    pub(crate) fn acknowledgement(&self) -> Object {
        let params = self.params().with("notifications", &self.wanted);
        Object::message(ACKNOWLEDGED, params)
    }

    /// The news that a list of one of the [`LISTED`] has changed, if it is wanted.
    pub(crate) fn list_changed(&self, kind: &str) -> Option<Object> {
        let is_wanted = self.wanted.get(&[&format!("{kind}ListChanged")]) == Some(true);
        is_wanted.then(|| list_changed(kind).with("params", self.params()))
    }

    fn params(&self) -> Object {
        Object::default().with("_meta", Object::default().with(SUBSCRIPTION_ID, &self.id))
    }
}

/// The news that a list of one of the [`LISTED`] has changed.
pub(crate) fn list_changed(kind: &str) -> Object {
    let method = format!("notifications/{kind}/list_changed");
    Object::message(&method, Object::default())
}
