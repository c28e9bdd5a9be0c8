//! Reads what a client sent.

use std::borrow::Cow;
use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use rmcp::model::ErrorCode;
use serde::Deserialize;
use serde::de::{self, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::{Error, META_CAPABILITIES, META_VERSION, METHOD, NAME, PROTOCOL_VERSION, Revision};

/// The most messages in one batch.
pub const MAX_BATCH: usize = 100;

/// What a POST holds.
#[derive(Debug)]
pub enum Messages<'a> {
    /// One message.
    One(Message<'a>),
    /// One or more, in an array. Only revision 2025-03-26 has these.
    Batch(Vec<Message<'a>>),
}

impl<'a> Messages<'a> {
    /// Each of them.
    pub fn all(&self) -> &[Message<'a>] {
        match self {
            Self::One(message) => std::slice::from_ref(message),
            Self::Batch(messages) => messages,
        }
    }
}

/// A request, a notification, or a client's answer to a server.
#[derive(Debug)]
pub struct Message<'a> {
    /// All of it, as it was written.
    pub raw: &'a str,
    /// A string or a number. A notification has none.
    pub id: Option<&'a RawValue>,
    /// Empty for an answer.
    pub method: Cow<'a, str>,
    /// All of `params`.
    pub params: Option<&'a RawValue>,
    /// `params.name`, or `params.uri` for `resources/read`, if it is a string.
    pub name: Option<Cow<'a, str>>,
    /// `params.arguments`.
    pub arguments: Option<&'a RawValue>,
    /// `params._meta`.
    pub meta: Option<&'a RawValue>,
}

/// Reads the body of a POST.
pub fn parse(body: &[u8]) -> Result<Messages<'_>, Error> {
    let body = str::from_utf8(body).map_err(not_json)?;
    // Files saved on Windows often start with a byte order mark.
    let body = body.trim_start_matches('\u{feff}').trim_ascii();
    let explain = |error: serde_json::Error| match serde_json::from_str::<IgnoredAny>(body) {
        Ok(_) => Error::invalid_request(format!("This is not a JSON-RPC message: {error:.200}.")),
        Err(error) => not_json(error),
    };
    if !body.starts_with('[') {
        return Message::parse(body).map(Messages::One).map_err(explain);
    }
    let mut json = serde_json::Deserializer::from_str(body);
    let batch = json.deserialize_seq(Batch).map_err(explain)?;
    json.end().map_err(explain)?;
    Ok(Messages::Batch(batch))
}

fn not_json(error: impl fmt::Display) -> Error {
    let message = format!("The body is not JSON: {error}.");
    Error::new(StatusCode::BAD_REQUEST, ErrorCode::PARSE_ERROR, message)
}

impl<'a> Message<'a> {
    fn parse(raw: &'a str) -> serde_json::Result<Self> {
        let names = ["jsonrpc", "id", "method", "params", "result", "error"];
        let [version, id, method, params, result, error] = members(raw, names)?;
        let fault = |what| Err(de::Error::custom(what));
        if version.and_then(text).as_deref() != Some("2.0") {
            return fault("jsonrpc must be \"2.0\"");
        }
        let method = match method.and_then(text) {
            Some(method) if !method.is_empty() => method,
            None if method.is_none() && result.or(error).is_some() => Cow::Borrowed(""),
            _ => return fault("method must be a string"),
        };
        let is_id = |id: &RawValue| matches!(id.get().as_bytes()[0], b'"' | b'-' | b'0'..=b'9');
        if !method.is_empty() && !id.is_none_or(is_id) {
            return fault("id must be a string or a number");
        }
        let [name, uri, arguments, meta] = match params.filter(|it| is_object(it)) {
            Some(params) => members(params.get(), ["name", "uri", "arguments", "_meta"])?,
            None => [None; 4],
        };
        let name = if method == "resources/read" {
            uri
        } else {
            name
        };
        Ok(Self {
            raw,
            id,
            method,
            params,
            name: name.and_then(text),
            arguments,
            meta,
        })
    }

    /// The id to answer with, or `None` if no answer is due.
    pub fn request_id(&self) -> Option<&'a RawValue> {
        self.id.filter(|_| !self.method.is_empty())
    }

    /// Any other member of `params`.
    pub fn param(&self, name: &str) -> Option<&'a RawValue> {
        members(self.params?.get(), [name]).ok()?[0]
    }

    /// The revision to answer in. For `initialize` it is the one agreed on. A modern request must
    /// have its `_meta` and the headers that mirror it.
    pub fn revision(&self, headers: &HeaderMap) -> Result<Revision, Error> {
        let [version, capabilities] = (self.meta)
            .and_then(|meta| members(meta.get(), [META_VERSION, META_CAPABILITIES]).ok())
            .unwrap_or_default();
        let missing = |key| {
            let message = format!("params._meta has no valid {key}.");
            Error::new(StatusCode::BAD_REQUEST, ErrorCode::INVALID_PARAMS, message)
        };
        let Some(version) = version else {
            if self.method == "initialize" {
                let asked = self.param("protocolVersion").and_then(text);
                let known = asked.and_then(|it| Revision::named(&it));
                return Ok(known
                    .filter(|it| !it.is_modern())
                    .unwrap_or(Revision::November2025));
            }
            let revision = match headers.get(&PROTOCOL_VERSION) {
                Some(name) => served(&String::from_utf8_lossy(name.as_bytes()))?,
                None if self.method == "server/discover" => Revision::July2026,
                None => Revision::March2025,
            };
            return match revision.is_modern() && self.request_id().is_some() {
                true => Err(missing(META_VERSION)),
                false => Ok(revision),
            };
        };
        let version = text(version).ok_or_else(|| missing(META_VERSION))?;
        if self.request_id().is_none() {
            return served(&version);
        }
        if !capabilities.is_some_and(is_object) {
            return Err(missing(META_CAPABILITIES));
        }
        mirrors(headers, &PROTOCOL_VERSION, &version)?;
        let revision = served(&version)?;
        if revision.is_modern() {
            mirrors(headers, &METHOD, &self.method)?;
            if let ("tools/call" | "prompts/get" | "resources/read", Some(name)) =
                (&*self.method, &self.name)
            {
                mirrors(headers, &NAME, name)?;
            }
        }
        Ok(revision)
    }
}

fn served(name: &str) -> Result<Revision, Error> {
    Revision::named(name).ok_or_else(|| Error::unsupported(name))
}

/// Two lines are refused too, since readers disagree on which counts.
fn mirrors(headers: &HeaderMap, name: &HeaderName, expected: &str) -> Result<(), Error> {
    let mut lines = headers.get_all(name).iter();
    let message = match (lines.next(), lines.next()) {
        (Some(line), None) if header_text(line).as_deref() == Some(expected) => return Ok(()),
        (None, _) => format!("The {name} header is missing."),
        _ => format!("The {name} header does not match the body."),
    };
    let status = StatusCode::BAD_REQUEST;
    Err(Error::new(status, ErrorCode::HEADER_MISMATCH, message))
}

/// The text of a mirroring header, which may be written as `=?base64?…?=`.
pub fn header_text(value: &HeaderValue) -> Option<Cow<'_, str>> {
    let value = value.to_str().ok()?;
    let encoded = value.strip_prefix("=?base64?");
    match encoded.and_then(|it| it.strip_suffix("?=")) {
        Some(encoded) => Some(
            String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?)
                .ok()?
                .into(),
        ),
        None => Some(value.into()),
    }
}

fn is_object(json: &RawValue) -> bool {
    json.get().starts_with('{')
}

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// The text of a JSON string.
pub fn text(json: &RawValue) -> Option<Cow<'_, str>> {
    serde_json::from_str(json.get()).ok().map(|Text(text)| text)
}

/// These members of a JSON object, unparsed.
///
/// One that comes twice, or in another case, is an error: a server behind the gateway might read
/// the one that the gateway did not judge.
pub fn members<'a, const N: usize>(
    object: &'a str,
    names: [&str; N],
) -> serde_json::Result<[Option<&'a RawValue>; N]> {
    let mut json = serde_json::Deserializer::from_str(object);
    let found = json.deserialize_map(Members(names))?;
    json.end().map(|()| found)
}

struct Members<'n, const N: usize>([&'n str; N]);

impl<'a, const N: usize> Visitor<'a> for Members<'_, N> {
    type Value = [Option<&'a RawValue>; N];

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut object: M) -> Result<Self::Value, M::Error> {
        let mut found = [None; N];
        while let Some((Text(key), value)) = object.next_entry::<_, &RawValue>()? {
            // Go reads `ſ` as `s`.
            let folded = (!key.is_ascii()).then(|| key.to_uppercase());
            let folded = folded.as_deref().unwrap_or(&key);
            if let Some(at) = self.0.iter().position(|it| it.eq_ignore_ascii_case(folded))
                && (key != self.0[at] || found[at].replace(value).is_some())
            {
                let name = self.0[at];
                return Err(de::Error::custom(format_args!(
                    "{name} must come once, and in that spelling"
                )));
            }
        }
        Ok(found)
    }
}

struct Batch;

impl<'a> Visitor<'a> for Batch {
    type Value = Vec<Message<'a>>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "1 to {MAX_BATCH} messages in a batch")
    }

    fn visit_seq<S: SeqAccess<'a>>(self, mut array: S) -> Result<Self::Value, S::Error> {
        let mut messages = Vec::new();
        while messages.len() <= MAX_BATCH
            && let Some(raw) = array.next_element::<&RawValue>()?
        {
            messages.push(Message::parse(raw.get()).map_err(de::Error::custom)?);
        }
        match messages.len() {
            1..=MAX_BATCH => Ok(messages),
            count => Err(de::Error::invalid_length(count, &self)),
        }
    }
}
