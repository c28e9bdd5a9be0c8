//! Kinds of header that a proxy treats specially.

use http::HeaderName;
use http::header::{
    CONNECTION, CONTENT_LENGTH, EXPECT, FORWARDED, HOST, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION,
    TE, TRAILER, TRANSFER_ENCODING, UPGRADE,
};

/// The chain of addresses that a request passed through.
pub static X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
/// The host that the caller asked for.
pub static X_FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
/// The scheme that the caller used.
pub static X_FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
/// The part of the caller's path that the function does not see.
pub static X_FORWARDED_PREFIX: HeaderName = HeaderName::from_static("x-forwarded-prefix");
/// Names one request in the caller's, the gateway's and the function's logs.
pub static X_REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
/// The id of an async call.
pub static ELEMENT_ID: HeaderName = HeaderName::from_static("slimfaas-element-id");
/// Which try of an async call this is, from 1.
pub static TRY_NUMBER: HeaderName = HeaderName::from_static("slimfaas-try-number");
/// Whether no try will follow a failure.
pub static LAST_TRY: HeaderName = HeaderName::from_static("slimfaas-last-try");

/// Whether the header tells a function which async call a request is a try of.
/// CGI-style servers read `_` as `-`, so those spellings would pass for the real thing.
pub fn is_about_a_try(name: &HeaderName) -> bool {
    let name = name.as_str();
    name.starts_with("slimfaas")
        && [&ELEMENT_ID, &TRY_NUMBER, &LAST_TRY]
            .iter()
            .any(|ours| **ours == *name.replace('_', "-"))
}

/// Whether the header is a job's proof of who it is, which is for the gateway alone.
pub fn is_job_credential(name: &HeaderName) -> bool {
    matches!(name.as_str(), "x-slimfaas-job" | "x-slimfaas-job-signature")
}

/// Whether an answer's header lets a service worker take over pages above its own path. From a
/// function under a prefix, those are the dashboard's and the other functions'.
pub fn widens_a_service_worker(name: &HeaderName) -> bool {
    name.as_str() == "service-worker-allowed"
}

/// Whether the header concerns one connection only (RFC 9110, section 7.6.1).
pub fn is_hop_by_hop(name: &HeaderName) -> bool {
    matches!(
        *name,
        CONNECTION | TE | TRANSFER_ENCODING | UPGRADE | PROXY_AUTHENTICATE | PROXY_AUTHORIZATION
    ) || matches!(
        name.as_str(),
        "keep-alive" | "proxy-connection" | "http2-settings"
    )
}

/// Whether the header says where a message goes or where it ends.
pub fn is_framing(name: &HeaderName) -> bool {
    matches!(
        *name,
        HOST | CONTENT_LENGTH | TRANSFER_ENCODING | TRAILER | EXPECT
    )
}

/// Whether the header is a proxy's account of who called and how.
pub fn is_forwarding(name: &HeaderName) -> bool {
    let text = name.as_str();
    // CGI-style servers read `_` as `-`, so `X_Forwarded_For` would pass for the real thing.
    let starts = |prefix: &str| {
        text.len() >= prefix.len()
            && (prefix.bytes().zip(text.bytes())).all(|(a, b)| a == b || (a, b) == (b'-', b'_'))
    };
    name == FORWARDED || starts("x-forwarded-") || (text.len() == 9 && starts("x-real-ip"))
}

/// Whether the header steers or describes the message's way, so that only the proxy may set it.
pub fn is_reserved(name: &HeaderName) -> bool {
    is_framing(name) || is_hop_by_hop(name) || is_forwarding(name)
}

/// The items of a comma-separated header, over all of its lines.
pub fn items<'a>(
    headers: &'a http::HeaderMap,
    name: &HeaderName,
) -> impl DoubleEndedIterator<Item = &'a [u8]> + use<'a> {
    let lines = headers.get_all(name).into_iter();
    lines
        .flat_map(|line| line.as_bytes().split(|&byte| byte == b','))
        .map(<[u8]>::trim_ascii)
}

/// The length that an answer declares. It is left as one line of digits, since HTTP/2 clients
/// refuse even two that agree. If it is no number, or several, it is removed.
pub fn settle_length(headers: &mut http::HeaderMap) -> Option<u64> {
    let number = |item: &[u8]| {
        let digits = str::from_utf8(item).ok().filter(|it| !it.starts_with('+'));
        digits?.parse::<u64>().ok()
    };
    let lengths = items(headers, &CONTENT_LENGTH).map(number);
    let length = lengths.reduce(|a, b| a.filter(|_| a == b))?;
    match length {
        Some(length) => headers.insert(CONTENT_LENGTH, length.into()),
        None => headers.remove(CONTENT_LENGTH),
    };
    length
}

/// The host and port that the caller asked for.
pub fn host<B>(request: &http::Request<B>) -> Option<&[u8]> {
    match request.uri().authority() {
        Some(authority) => Some(authority.as_str().as_bytes()),
        None => request.headers().get(HOST).map(|host| host.as_bytes()),
    }
}
