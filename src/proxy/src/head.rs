//! What changes in the heads of a request and its response as they cross the proxy.
//!
//! The caller's request is only read, so that it can be tried again on another replica.

use std::io::Write;
use std::net::IpAddr;

use http::header::{CONNECTION, CONTENT_LENGTH, COOKIE, EXPECT, HOST, LOCATION, TE, UPGRADE};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use http_body::Body as _;
use pingora_http::RequestHeader;
use slimgate_model::headers::{
    self, X_FORWARDED_FOR, X_FORWARDED_HOST, X_FORWARDED_PREFIX, X_FORWARDED_PROTO, X_REQUEST_ID,
};
use slimgate_model::{Caller, Cause, Endpoint, Errand, ErrandKind, Refusal, Request, Response};

use crate::{Hop, Version, tunnel};

/// The request that a function is sent.
pub(crate) struct Head<'a> {
    request: &'a Request,
    endpoint: &'a Endpoint,
    caller: &'a Caller,
    prefix: &'a str,
    path: &'a str,
    is_last: bool,
}

impl<'a> Head<'a> {
    pub(crate) fn new(hop: &'a Hop, request: &'a Request) -> Self {
        let target = request.uri().path_and_query().map_or("", |it| it.as_str());
        let (prefix, path) = target
            .split_at_checked(hop.prefix_len)
            .unwrap_or((target, ""));
        Self {
            request,
            endpoint: hop.replica.endpoint(),
            caller: Caller::of(request),
            prefix,
            path,
            is_last: hop.is_last,
        }
    }

    /// The head in HTTP/1.1, followed by `body`. pingora would build it from a
    /// second header map, and could not send a small body in the same write.
    pub(crate) fn to_wire(&self, body: &[u8]) -> Vec<u8> {
        let mut wire = Vec::with_capacity(512 + body.len());
        wire.extend_from_slice(self.request.method().as_str().as_bytes());
        wire.push(b' ');
        for part in self.target() {
            wire.extend_from_slice(part.as_bytes());
        }
        wire.extend_from_slice(b" HTTP/1.1\r\nHost: ");
        wire.extend_from_slice(self.endpoint.authority().as_bytes());
        self.each_header(Version::Http1, |name, parts| {
            wire.extend_from_slice(b"\r\n");
            let start = wire.len();
            wire.extend_from_slice(name.as_bytes());
            capitalise(&mut wire[start..]);
            wire.extend_from_slice(b": ");
            for part in parts {
                wire.extend_from_slice(part);
            }
        });
        if self.is_last {
            wire.extend_from_slice(b"\r\nConnection: close");
        }
        if self.request.body().size_hint().exact().is_none() {
            wire.extend_from_slice(b"\r\nTransfer-Encoding: chunked");
        }
        wire.extend_from_slice(b"\r\n\r\n");
        wire.extend_from_slice(body);
        wire
    }

    /// The head for a pingora session that has to know what was asked.
    pub(crate) fn to_pingora(&self, version: Version) -> Result<Box<RequestHeader>, Refusal> {
        let (authority, target) = (self.endpoint.authority(), self.target().concat());
        let mut head = http::Request::builder().method(self.request.method());
        head = match version {
            Version::Http1 => head.uri(target).header(HOST, authority),
            Version::Http2 => head.uri(format!("{}://{authority}{target}", self.endpoint.scheme())),
        };
        self.each_header(version, |name, parts| {
            head = std::mem::take(&mut head).header(name, parts.concat());
        });
        if version == Version::Http2 {
            head = head.header(TE, "trailers");
        } else if tunnel::is_asked(self.request) {
            head = head
                .header(CONNECTION, "Upgrade")
                .header(UPGRADE, "websocket");
        }
        match head.body(()) {
            Ok(head) => Ok(Box::new(head.into_parts().0.into())),
            Err(error) => Err(Refusal::new(
                Cause::BadRequest,
                format!("The request cannot be forwarded: {error}."),
            )),
        }
    }

    /// The path and query, byte for byte as the caller sent them.
    fn target(&self) -> [&str; 3] {
        let root = if self.path.starts_with('/') { "" } else { "/" };
        [self.endpoint.base_path(), root, self.path]
    }

    /// Gives every header but `Host` to `put`, with its value in parts.
    fn each_header(&self, version: Version, mut put: impl FnMut(&str, &[&[u8]])) {
        let (request, given) = (self.request, self.request.headers());
        // HTTP/2 may split the cookies over several lines. HTTP/1.1 may not.
        let joins_cookies = version == Version::Http1 && request.version() == http::Version::HTTP_2;
        let end_to_end = EndToEnd::of(given);
        for (name, value) in given {
            let passes = match *name {
                HOST | CONTENT_LENGTH | EXPECT => false,
                COOKIE if joins_cookies => false,
                _ if headers::is_forwarding(name) => self.passes_on(name),
                _ if headers::is_about_a_try(name) => is_a_try(request),
                _ => !headers::is_job_credential(name),
            };
            // The id is the gateway's, so the caller's `Connection` cannot take it away.
            if passes && (end_to_end.contains(name) || name == X_REQUEST_ID) {
                put(name.as_str(), &[value.as_bytes()]);
            }
        }
        if joins_cookies && let [_, cookies @ ..] = &joined(given, &COOKIE, b"; ")[..] {
            put("Cookie", cookies);
        }

        // The length is the body's own, whatever the caller's headers claim.
        if let Some(length) = request.body().size_hint().exact()
            && (length > 0 || !request.method().is_safe())
        {
            put(
                "Content-Length",
                &[itoa::Buffer::new().format(length).as_bytes()],
            );
        }

        let mut digits = [0; 48];
        let peer = printed(self.caller.peer, &mut digits);
        match self
            .caller
            .via_trusted_proxy
            .then(|| joined(given, &X_FORWARDED_FOR, b", "))
            .as_deref()
        {
            Some([_, hops @ ..]) => put("X-Forwarded-For", &[hops, &[b", ", peer]].concat()),
            _ => put("X-Forwarded-For", &[peer]),
        }
        if let Some(host) = self.caller.host(request) {
            put("X-Forwarded-Host", &[host]);
        }
        put("X-Forwarded-Proto", &[self.caller_scheme()]);
        let prefix = self.caller_prefix();
        if prefix.iter().any(|part| !part.is_empty()) {
            put("X-Forwarded-Prefix", &prefix);
        }
    }

    /// A trusted proxy's forwarding headers pass, but for the four that are written anew.
    fn passes_on(&self, name: &HeaderName) -> bool {
        let ours = [
            &X_FORWARDED_FOR,
            &X_FORWARDED_HOST,
            &X_FORWARDED_PROTO,
            &X_FORWARDED_PREFIX,
        ];
        self.caller.via_trusted_proxy && !ours.contains(&name) && !name.as_str().contains('_')
    }

    fn caller_scheme(&self) -> &[u8] {
        self.caller.scheme(self.request)
    }

    fn caller_prefix(&self) -> [&[u8]; 2] {
        let outer = self
            .caller
            .reported(self.request, &X_FORWARDED_PREFIX)
            .unwrap_or_default();
        [
            outer.strip_suffix(b"/").unwrap_or(outer),
            self.prefix.as_bytes(),
        ]
    }

    /// `location` as the caller can follow it, if it names the replica. The scheme is not compared,
    /// since a function may take it from `X-Forwarded-Proto`.
    fn relocated(&self, location: &HeaderValue) -> Option<HeaderValue> {
        let location = location.as_bytes();
        let starts = [&b"http://"[..], b"https://", b"//"];
        let rest = starts
            .iter()
            .find_map(|start| location.strip_prefix(*start))?;
        let ends_part = |byte: &u8| b"/?#".contains(byte);
        let (authority, path) =
            rest.split_at(rest.iter().position(ends_part).unwrap_or(rest.len()));
        let path = path.strip_prefix(self.endpoint.base_path().as_bytes())?;
        if !authority.eq_ignore_ascii_case(self.endpoint.authority().as_bytes())
            || !path.first().is_none_or(ends_part)
        {
            return None;
        }
        let (prefix, host) = (
            self.caller_prefix().concat(),
            self.caller.host(self.request)?,
        );
        // A function that knows its prefix has put it there already.
        let unprefixed = path.strip_prefix(&prefix[..]);
        let path = unprefixed
            .filter(|rest| rest.first().is_none_or(ends_part))
            .unwrap_or(path);
        [self.caller_scheme(), b"://", host, &prefix, path]
            .concat()
            .try_into()
            .ok()
    }
}

/// A function must not take a caller's word that this is a try of an async call.
fn is_a_try(request: &Request) -> bool {
    Errand::of(request).is_some_and(|it| matches!(it.kind, ErrandKind::Try { .. }))
}

/// The head that the caller is sent for the function's.
pub(crate) fn answer(
    hop: &Hop,
    request: &Request,
    status: StatusCode,
    mut headers: HeaderMap,
) -> Response {
    // On a reused connection, only an answer shows that an unreachable replica is back.
    hop.replica.mark_reached();
    let end_to_end = EndToEnd::of(&headers);
    let (mut dropped, mut location) = (Vec::new(), None);
    for (name, value) in &headers {
        if !end_to_end.contains(name)
            || (headers::widens_a_service_worker(name) && hop.prefix_len > 0)
        {
            dropped.push(name.clone());
        } else if name == LOCATION {
            location = Head::new(hop, request).relocated(value);
        }
    }
    for name in dropped {
        headers.remove(name);
    }
    if let Some(location) = location {
        headers.insert(LOCATION, location);
    }
    let mut response = Response::default();
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    response
}

/// The headers of a message that are not hop-by-hop, by nature or by its `Connection` header.
struct EndToEnd<'a> {
    /// Sorted, so that a long list against many headers is not quadratic.
    named: Vec<&'a [u8]>,
}

impl<'a> EndToEnd<'a> {
    fn of(message: &'a HeaderMap) -> Self {
        let mut named = Vec::new();
        let is_usual = |line: &HeaderValue| line == "keep-alive" || line == "close";
        if (message.iter()).any(|(name, line)| name == CONNECTION && !is_usual(line)) {
            named.extend(headers::items(message, &CONNECTION));
            named.sort_unstable_by(|a, b| lower(a).cmp(lower(b)));
        }
        Self { named }
    }

    fn contains(&self, name: &HeaderName) -> bool {
        let compare = |named: &&[u8]| lower(named).cmp(name.as_str().bytes());
        !headers::is_hop_by_hop(name) && self.named.binary_search_by(compare).is_err()
    }
}

fn lower(text: &[u8]) -> impl Iterator<Item = u8> {
    text.iter().map(u8::to_ascii_lowercase)
}

/// The lines of a header, each with `separator` before it.
fn joined<'a>(headers: &'a HeaderMap, name: &HeaderName, separator: &'a [u8]) -> Vec<&'a [u8]> {
    let lines = headers.get_all(name).iter();
    lines
        .flat_map(|line| [separator, line.as_bytes()])
        .collect()
}

/// Gives a name in lower case its usual spelling, for functions that look headers up by that.
fn capitalise(name: &mut [u8]) {
    if name.first().is_some_and(u8::is_ascii_lowercase) {
        for word in name.split_mut(|&byte| byte == b'-') {
            if let [first, ..] = word {
                first.make_ascii_uppercase();
            }
        }
    }
}

/// An address as text. `Display` would cost a request as much as all its other headers.
fn printed(address: IpAddr, buffer: &mut [u8; 48]) -> &[u8] {
    let IpAddr::V4(address) = address else {
        let mut rest = &mut buffer[..];
        write!(rest, "{address}").expect("the longest address has 45 characters");
        let unused = rest.len();
        return &buffer[..buffer.len() - unused];
    };
    let mut end = 0;
    for octet in address.octets() {
        // A leading zero is overwritten by the next digit.
        for (least, digit) in [(100, octet / 100), (10, octet / 10 % 10), (0, octet % 10)] {
            buffer[end] = b'0' + digit;
            end += usize::from(octet >= least);
        }
        buffer[end] = b'.';
        end += 1;
    }
    &buffer[..end - 1]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_printed_as_the_standard_library_does() {
        let v4 = (0..=255).map(|octet| IpAddr::from([octet, 0, 255 - octet, octet]));
        for address in v4.chain([
            IpAddr::from([0xffff; 8]),
            IpAddr::from([0, 0, 0, 0, 0, 0, 0, 1]),
        ]) {
            assert_eq!(
                printed(address, &mut [0; 48]),
                address.to_string().as_bytes()
            );
        }
    }
}
