//! What is stored of a request and of its answer, beside their bodies. These are a disk format.

use std::net::IpAddr;

use bytes::Bytes;
use http::header::{
    ACCEPT_ENCODING, AUTHORIZATION, CONNECTION, CONTENT_ENCODING, CONTENT_TYPE, HOST,
};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Uri, Version};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use slimgate_model::headers::{self, X_REQUEST_ID};
use slimgate_model::{Body, Caller, Refusal, Request, Tags, Token};
use slimgate_store::Error;
use slimgate_store::calls::{Content, Idempotency};

/// Lines of `name:value`. Neither part can hold a line feed, nor a name a colon.
#[derive(Serialize, Deserialize)]
struct Lines(Bytes);

impl Lines {
    fn of<'a>(headers: impl Iterator<Item = (&'a HeaderName, &'a [u8])>) -> Self {
        let mut lines = Vec::with_capacity(256);
        for (name, value) in headers {
            for part in [name.as_str().as_bytes(), b":", value, b"\n"] {
                lines.extend_from_slice(part);
            }
        }
        Self(lines.into())
    }

    fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.0.split(|&byte| byte == b'\n').filter_map(|line| {
            let colon = line.iter().position(|&byte| byte == b':')?;
            Some((&line[..colon], &line[colon + 1..]))
        })
    }

    fn headers(&self) -> HeaderMap {
        let header = |(name, value): (&[u8], &[u8])| {
            let value = HeaderValue::from_maybe_shared(self.0.slice_ref(value));
            HeaderName::from_bytes(name).ok().zip(value.ok())
        };
        self.iter().filter_map(header).collect()
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct RequestHead {
    method: String,
    /// The path and query, byte for byte.
    target: String,
    pub(super) prefix_len: usize,
    is_http2: bool,
    lines: Lines,
    address: IpAddr,
    peer: IpAddr,
    via_trusted_proxy: bool,
    is_internal: bool,
    is_tls: bool,
    pub(super) retry_statuses: Vec<u16>,
}

impl RequestHead {
    pub(super) fn of(request: &Request, prefix_len: usize, retry_statuses: &[u16]) -> Self {
        let (given, caller) = (request.headers(), Caller::of(request));
        let is_dropped = |name: &HeaderName| {
            let is_named = |item: &[u8]| item.eq_ignore_ascii_case(name.as_str().as_bytes());
            headers::is_framing(name)
                || headers::is_hop_by_hop(name)
                || (name != X_REQUEST_ID && headers::items(given, &CONNECTION).any(is_named))
                // Whoever reads the result may not know the caller's encodings.
                || name == ACCEPT_ENCODING
                || headers::is_about_a_try(name)
        };
        let kept = given.iter().filter(|(name, _)| !is_dropped(name));
        let kept = kept.map(|(name, value)| (name, value.as_bytes()));
        let host = HOST;
        let target = request.uri().path_and_query();
        Self {
            method: request.method().to_string(),
            target: target.map_or("", |it| it.as_str()).to_owned(),
            prefix_len,
            is_http2: request.version() == Version::HTTP_2,
            lines: Lines::of(kept.chain(headers::host(request).map(|it| (&host, it)))),
            address: caller.address,
            peer: caller.peer,
            via_trusted_proxy: caller.via_trusted_proxy,
            is_internal: caller.is_internal(),
            is_tls: caller.is_tls,
            retry_statuses: retry_statuses.to_vec(),
        }
    }

    pub(super) fn encode(&self) -> Bytes {
        encode(self)
    }

    pub(super) fn decode(bytes: &[u8]) -> Result<Self, Refusal> {
        decode(bytes)
    }

    /// The request again, as its caller made it.
    pub(super) fn request(&self, body: Body) -> Result<Request, Refusal> {
        let mut request = Request::new(body);
        let method = Method::from_bytes(self.method.as_bytes());
        *request.method_mut() = method.map_err(|_| Error::Unreadable)?;
        *request.uri_mut() = Uri::try_from(&self.target).map_err(|_| Error::Unreadable)?;
        *request.headers_mut() = self.lines.headers();
        if self.is_http2 {
            *request.version_mut() = Version::HTTP_2;
        }
        Tags::of_mut(&mut request).caller = Some(Caller {
            address: self.address,
            peer: self.peer,
            via_trusted_proxy: self.via_trusted_proxy,
            is_tls: self.is_tls,
            is_admin: false,
            outside_because: (!self.is_internal).then_some("it was one when it queued the call"),
        });
        Ok(request)
    }

    /// A caller is known by its verified token's subject, which outlasts the token; or else by its
    /// `Authorization`; or else by its address.
    pub(super) fn idempotency(
        &self,
        queue: &str,
        key: &HeaderValue,
        token: Option<&Token>,
        body: &Content,
    ) -> Idempotency {
        let is_credential = |(name, _): &(&[u8], _)| *name == AUTHORIZATION.as_str().as_bytes();
        let credentials = self
            .lines
            .iter()
            .filter(is_credential)
            .map(|(_, value)| value);
        let credentials: Vec<_> = credentials.collect();
        let address = credentials.is_empty().then_some(self.address);
        let body = match body {
            Content::Inline(bytes) => blake3::hash(bytes).to_string(),
            Content::Blob(claim) => claim.blob.hash.to_string(),
        };
        Idempotency {
            key: match token.and_then(|it| it.issuer().zip(it.subject())) {
                Some(subject) => digest(&(queue, key.as_bytes(), subject)),
                None => digest(&(queue, key.as_bytes(), credentials, address)),
            },
            request: digest(&(&self.method, self.target.get(self.prefix_len..), body)),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct ResultHead(Lines);

impl ResultHead {
    /// Only what is needed to read the body. Cookies and the like are not for whoever has the id.
    pub(super) fn encode(headers: &HeaderMap) -> Bytes {
        let kept = headers
            .iter()
            .filter(|(name, _)| matches!(**name, CONTENT_TYPE | CONTENT_ENCODING));
        encode(&Self(Lines::of(
            kept.map(|(name, value)| (name, value.as_bytes())),
        )))
    }

    pub(super) fn decode(bytes: &[u8]) -> Result<Self, Refusal> {
        decode(bytes)
    }

    pub(super) fn headers(&self) -> HeaderMap {
        self.0.headers()
    }
}

fn encode(head: &impl Serialize) -> Bytes {
    let bytes = rmp_serde::to_vec(head).expect("a head can be written to memory");
    bytes.into()
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Refusal> {
    rmp_serde::from_slice(bytes).map_err(|_| Error::Unreadable.into())
}

pub(crate) fn digest(parts: &impl Serialize) -> Bytes {
    Bytes::copy_from_slice(&blake3::hash(&encode(parts)).as_bytes()[..16])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn heads_and_digests_keep_their_bytes() {
        let request = http::Request::put("/async-function/f/a?b")
            .header("x-kept", "a:b")
            .header("connection", "x-hop")
            .header("x-hop", "1")
            .header("content-type", "text/x")
            .header("content-length", "0")
            .header("slimfaas_last-try", "true");
        let request = request.body(Body::empty()).unwrap();
        let head = RequestHead::of(&request, 17, &[503]);
        let key = HeaderValue::from_static("k");
        let digests = head.idempotency("f", &key, None, &Content::Inline("body".into()));
        let result = ResultHead::encode(request.headers());
        let all = [head.encode(), result, digests.key, digests.request];
        let golden = [
            r"\x9b\xa3PUT\xb5/async-function/f/a?b\x11\xc2\xc4\x1fx-kept:a:b\ncontent-type:text/x\n\x81\xa2V4\x94\x00\x00\x00\x00\x81\xa2V4\x94\x00\x00\x00\x00\xc2\xc2\xc2\x91\xcd\x01\xf7",
            r"\xc4\x14content-type:text/x\n",
            r"\x12\xba\xbe\x82\x00\xb6\x8b\x01<@^c\xbd\xbf\xb1\xe2",
            r"Mo\xd1w:\x1b\xd6\xe9\x1b\x8f\xf8=\x0b\xa8\xad{",
        ];
        assert_eq!(all.map(|it| it.escape_ascii().to_string()), golden);
    }
}
