//! Hands a request to what is an MCP server itself, and watches how its tool call ends.

use bytes::Bytes;
use http::HeaderMap;
use http::header::AUTHORIZATION;
use http::request::Parts;
use http_body_util::BodyExt;
use slimgate_model::trace::Span;
use slimgate_model::{Body, Outcome, Response, Tags};

use super::Endpoint;
use super::source::Access;
use crate::calls::tags;
use crate::metrics::{Metrics, OTHER, Tally};
use crate::object::Object;
use crate::protocol::{self, Messages};
use crate::upstream::Server;

/// How much of an answer is kept to tell how the call ended. Errors are shorter.
const WATCHED_BYTES: usize = 64 << 10;

impl Endpoint {
    pub(super) async fn relay(
        &'static self,
        access: &Access,
        server: &Server,
        asker: &Parts,
        body: Bytes,
    ) -> Outcome {
        let mut watch = None;
        if let Ok(Messages::One(message)) = protocol::parse(&body)
            && let ("tools/call", Some(tool)) = (&*message.method, message.name.as_deref())
            && access.may_call(tool)?
        {
            watch = Some(self.watch(server, tool, &tags(asker).span));
        }
        let mut headers = asker.headers.clone();
        access.prepare(asker, &mut headers);
        let span = watch
            .as_ref()
            .map_or(&tags(asker).span, |it| &it.tally.span);
        let mut head = within_span(asker, span, server, &mut headers);
        let body = self
            .without_tokens(server, &headers, &body)
            .map_or(body, Bytes::from);
        head.headers = headers;
        head.extensions.get_or_insert_default::<Tags>().token = access.token.clone();
        let (upstreams, filter) = (&self.calls.upstreams, access.filter.clone());
        let outcome = self
            .servers
            .pass(upstreams, server, filter, head, body)
            .await;
        match (outcome, watch) {
            (Ok(response), Some(watch)) => Ok(watch.over(response)),
            (outcome, mut watch) => {
                watch.iter_mut().for_each(|it| it.tally.end(true));
                outcome
            }
        }
    }

    /// A caller chooses the name, so it becomes a label only once the server has shown it is one.
    fn watch(&'static self, server: &Server, tool: &str, span: &Span) -> Watch {
        let (metrics, name) = (&self.calls.metrics, server.name().as_str());
        let known = metrics.known(name, tool);
        let known = known
            .or_else(|| (self.servers.has_listed(server, tool)).then(|| metrics.meter(name, tool)));
        Watch {
            unproven: known.is_none().then(|| (metrics, name.into(), tool.into())),
            tally: known
                .unwrap_or_else(|| metrics.meter(name, OTHER))
                .begin(span, tool),
            is_stream: false,
            seen: Vec::new(),
            is_long: false,
        }
    }

    /// The message without the token in its `_meta`, if it has one that `server` must not see.
    pub(super) fn without_tokens(
        &self,
        server: &Server,
        headers: &HeaderMap,
        json: &[u8],
    ) -> Option<Vec<u8>> {
        let is_wanted = !matches!(server, Server::Remote(remote) if !remote.passes_token);
        if is_wanted && headers.contains_key(AUTHORIZATION) {
            return None;
        }
        let json = json.strip_prefix(b"\xef\xbb\xbf").unwrap_or(json);
        let strip = |message: &mut Object| {
            let remove = |meta: &mut Object| {
                self.token_keys
                    .iter()
                    .filter_map(|it| meta.remove(it))
                    .count()
            };
            message
                .edit("params", |it| it.edit("_meta", remove))
                .flatten()
                .unwrap_or(0)
        };
        match Object::parse(json) {
            Some(mut one) => (strip(&mut one) > 0).then(|| one.to_string().into_bytes()),
            None => {
                let mut batch: Vec<Object> = serde_json::from_slice(json).ok()?;
                let removed: usize = batch.iter_mut().map(strip).sum();
                serde_json::to_vec(&batch).ok().filter(|_| removed > 0)
            }
        }
    }
}

/// A copy of `asker` whose calls belong to `span`.
pub(super) fn within_span(
    asker: &Parts,
    span: &Span,
    server: &Server,
    headers: &mut HeaderMap,
) -> Parts {
    let mut head = asker.clone();
    head.extensions.get_or_insert_default::<Tags>().span = span.clone();
    if let Server::Remote(_) = server {
        span.propagate(headers);
    }
    head
}

/// Reads an answer as it passes, and records the call when the answer is dropped.
struct Watch {
    tally: Tally,
    /// The server's name and the tool's, while the tool has no label.
    unproven: Option<(&'static Metrics, Box<str>, Box<str>)>,
    is_stream: bool,
    /// The JSON so far, or a stream's present line.
    seen: Vec<u8>,
    is_long: bool,
}

impl Watch {
    fn over(mut self, mut response: Response) -> Response {
        self.is_stream = crate::push::is_event_stream(response.headers());
        if !response.status().is_success() {
            self.tally.end(true);
        } else if let Some(whole) = response.body().as_bytes() {
            self.read(whole);
        } else {
            let body = std::mem::take(response.body_mut());
            *response.body_mut() = Body::new(body.inspect_frame(move |frame| {
                self.read(frame.data_ref().map_or(&[][..], |it| &it[..]));
            }));
        }
        response
    }

    fn read(&mut self, data: &[u8]) {
        let is_stream = self.is_stream;
        for piece in data.split_inclusive(|&byte| is_stream && byte == b'\n') {
            self.is_long |= self.seen.len() + piece.len() > WATCHED_BYTES;
            if !self.is_long {
                self.seen.extend_from_slice(piece);
            }
            if is_stream && piece.ends_with(b"\n") {
                self.judge();
            }
        }
    }

    fn judge(&mut self) {
        let json = self.seen.strip_prefix(b"data:").unwrap_or(&self.seen);
        let answer = Object::parse(json).filter(Object::is_answer);
        let is_error =
            answer.map(|it| it.has("error") || it.get(&["result", "isError"]) == Some(true));
        if let Some(is_error) = is_error.or(self.is_long.then_some(false)) {
            self.tally.end(is_error);
            if let Some((metrics, server, tool)) = self.unproven.take_if(|_| !is_error) {
                self.tally.meter = metrics.meter(&server, &tool);
            }
        }
        self.seen.clear();
        self.is_long = false;
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.judge();
    }
}
