//! The gateway as a server's client, in either era.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method};
use serde_json::value::RawValue;
use slimgate_model::{Activity, Outcome, Refusal, Replica};
use tokio::time::timeout;

use super::answer::{Answer, unreadable};
use super::link::{Link, Way};
use crate::era::{INITIALIZE, INITIALIZED, antiquate, modernise};
use crate::object::Object;
use crate::protocol::{METHOD, NAME, PROTOCOL_VERSION, Revision, SESSION_ID};

/// How long the rest of an answer may take once it has begun, unless it is a tool's.
const READ_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_PAGES: usize = 1000;
/// The most that one list may hold, over all its pages.
const MAX_LIST_BYTES: usize = 8 << 20;

/// Each list's method, and the member of its result that has the items.
pub(super) const LISTS: [(&str, &str); 4] = [
    ("tools/list", "tools"),
    ("prompts/list", "prompts"),
    ("resources/list", "resources"),
    ("resources/templates/list", "resourceTemplates"),
];

/// Requests that belong together. Dropping it ends the legacy session that it opened.
pub(super) struct Talk {
    link: Link,
    /// How its next request goes. Only the first is a [`Way::Call`].
    pub(super) way: Way,
    /// What every request carries: the caller's credentials, the revision and the session.
    pub(super) headers: HeaderMap,
    /// The replica that has its legacy session.
    pub(super) replica: Option<Arc<Replica>>,
    is_modern: bool,
    asked: u32,
    /// The function must not fall asleep between two requests.
    awake: Option<Activity>,
}

/// The value of a header that mirrors `text`.
pub(super) fn mirror(text: &str) -> HeaderValue {
    let is_plain = text.bytes().all(|it| (b' '..=b'~').contains(&it))
        && text.trim() == text
        && !text.starts_with("=?base64?");
    let value = match is_plain {
        true => text.to_owned(),
        false => format!("=?base64?{}?=", BASE64_STANDARD.encode(text)),
    };
    value.try_into().expect("printable ASCII makes a header")
}

impl Talk {
    pub(super) fn modern(link: &Link, way: Way) -> Self {
        let mut talk = Self::new(link, way, true);
        let version = HeaderValue::from_static(Revision::July2026.as_str());
        talk.headers.insert(&PROTOCOL_VERSION, version);
        talk
    }

    /// Does the handshake, and gives the answer to `initialize`. Unless that is a success, there
    /// is nothing more to ask.
    pub(super) async fn legacy(
        link: &Link,
        way: Way,
        hello: &Object,
    ) -> Result<(Self, Answer), Refusal> {
        let mut talk = Self::new(link, way, false);
        let response = talk.request(INITIALIZE, hello.clone()).await?;
        talk.replica = response.extensions().get().cloned();
        if let Some(session) = response.headers().get(&SESSION_ID) {
            talk.headers.insert(&SESSION_ID, session.clone());
        }
        let answer = read_promptly(response).await?;
        let version = answer.message.get::<String>(&["result", "protocolVersion"]);
        if let Some(version) = version {
            talk.headers.insert(&PROTOCOL_VERSION, mirror(&version));
            let done = Object::message(INITIALIZED, Object::default());
            talk.post(talk.headers.clone(), &done).await?;
        }
        Ok((talk, answer))
    }

    fn new(link: &Link, way: Way, is_modern: bool) -> Self {
        let mut headers = link.headers_for_reading();
        let of_protocol =
            (headers.keys()).filter(|it| it.as_str().starts_with("mcp-") || *it == "last-event-id");
        for name in of_protocol.cloned().collect::<Vec<_>>() {
            headers.remove(name);
        }
        let accepted = HeaderValue::from_static("application/json, text/event-stream");
        headers.insert(ACCEPT, accepted);
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        Self {
            link: link.clone(),
            way,
            headers,
            replica: None,
            is_modern,
            asked: 0,
            awake: None,
        }
    }

    /// Asks what a server answers at once.
    pub(super) async fn ask(&mut self, method: &str, params: Object) -> Result<Answer, Refusal> {
        read_promptly(self.request(method, params).await?).await
    }

    /// One of the [`LISTS`], with all its pages made one.
    pub(super) async fn list(&mut self, (method, member): (&str, &str)) -> Result<Answer, Refusal> {
        let (mut items, mut params) = (Vec::<Box<RawValue>>::new(), Object::default());
        let (mut bytes, mut is_public) = (0, true);
        for _ in 0..MAX_PAGES {
            let mut page = self.ask(method, params.clone()).await?;
            let Some(more) = page.message.get::<Vec<Box<RawValue>>>(&["result", member]) else {
                return Ok(page);
            };
            bytes += more.iter().map(|it| it.get().len()).sum::<usize>();
            if bytes > MAX_LIST_BYTES {
                break;
            }
            items.extend(more);
            is_public &= page.is_public();
            let cursor = page.message.get::<String>(&["result", "nextCursor"]);
            if let Some(cursor) = cursor.filter(|it| !it.is_empty()) {
                params.set("cursor", cursor);
                continue;
            }
            page.message.edit("result", |result| {
                result.set(member, &items);
                if !is_public {
                    result.replace(&["cacheScope"], "private");
                }
            });
            return Ok(page);
        }
        let mebibytes = MAX_LIST_BYTES >> 20;
        let what = format!("to {method} has over {MAX_PAGES} pages or {mebibytes} MiB");
        Err(unreadable(&what))
    }

    pub(super) async fn request(&mut self, method: &str, mut params: Object) -> Outcome {
        let mut headers = self.headers.clone();
        if self.is_modern {
            modernise(&mut params);
            headers.insert(&METHOD, mirror(method));
            let name = params.get::<String>(&["name"]);
            headers.extend(name.map(|it| (NAME.clone(), mirror(&it))));
        } else {
            antiquate(&mut params);
        }
        // No client's ids look like this, and a client may take the session over.
        self.asked += 1;
        let id = format!("slimgate-{}", self.asked);
        (self.post(headers, &Object::message(method, params).with("id", id))).await
    }

    async fn post(&mut self, headers: HeaderMap, message: &Object) -> Outcome {
        let letter = (Method::POST, headers, message.to_string().into());
        let response = (self.link.send(self.way, self.replica.as_ref(), letter)).await?;
        if matches!(self.way, Way::Call | Way::Errand) && self.awake.is_none() {
            self.way = Way::Errand;
            self.awake = self.link.function().map(|it| it.begin_call());
        }
        Ok(response)
    }
}

async fn read_promptly(response: slimgate_model::Response) -> Result<Answer, Refusal> {
    let late = |_| unreadable(&format!("took over {} s", READ_TIMEOUT.as_secs()));
    (timeout(READ_TIMEOUT, Answer::read(response)).await).map_err(late)?
}

impl Drop for Talk {
    fn drop(&mut self) {
        // There is no runtime while the node exits.
        if self.headers.contains_key(&SESSION_ID)
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let (link, replica) = (self.link.clone(), self.replica.take());
            let letter = (
                Method::DELETE,
                std::mem::take(&mut self.headers),
                Bytes::new(),
            );
            runtime.spawn(async move { link.send(Way::Quiet, replica.as_ref(), letter).await });
        }
    }
}
