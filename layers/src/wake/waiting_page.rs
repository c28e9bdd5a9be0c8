//! What a browser is shown while its function starts.

use http::header::{ACCEPT, CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Method, StatusCode};
use slimgate_model::{Errand, Function, Request, Response, headers};

/// It is the same for every function and path, so nothing that a user wrote can reach it.
const PAGE: &str = concat!(
    include_str!("waiting_page.html"),
    "<script type=\"module\">\n",
    include_str!("waiting_page.mjs"),
    "</script>\n"
);
const POLICY: &str = "default-src 'none'; connect-src 'self'; img-src data:; \
                      script-src 'unsafe-inline'; style-src 'unsafe-inline'";

/// Whether `request` is to get the page, and not wait.
pub(super) fn is_due(function: &Function, request: &Request) -> bool {
    let workload = function.workload();
    workload.spec.has_waiting_page
        && workload.scale.is_some()
        && function.ready_replicas() == 0
        && is_navigation(request)
}

/// Only a GET can be sent again by a reload with no harm.
fn is_navigation(request: &Request) -> bool {
    let is_shown = match request.headers().get("sec-fetch-mode") {
        Some(mode) => mode == "navigate",
        // Browsers send that header only over HTTPS and to loopback.
        None => headers::items(request.headers(), &ACCEPT).any(|it| it.starts_with(b"text/html")),
    };
    is_shown && request.method() == Method::GET && Errand::of(request).is_none()
}

/// Whether `request` is the page's own, which asks to be told when a replica is ready. It never
/// reaches the function, since the page's address may be a link that works only once.
pub(super) fn is_asking(function: &Function, request: &Request) -> bool {
    request.method() == Method::OPTIONS
        && request.headers().contains_key("slimgate-wait")
        && function.workload().spec.has_waiting_page
        && Errand::of(request).is_none()
}

/// With 503, no cache or crawler takes it for the function's page.
pub(super) fn page() -> Response {
    let mut response = Response::new(PAGE.into());
    *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
    let headers = [
        (CONTENT_TYPE, "text/html; charset=utf-8"),
        (CONTENT_SECURITY_POLICY, POLICY),
        (CACHE_CONTROL, "no-store"),
        (RETRY_AFTER, "1"),
    ];
    (response.headers_mut()).extend(headers.map(|(name, it)| (name, HeaderValue::from_static(it))));
    response
}

pub(super) fn ready() -> Response {
    let mut response = Response::default();
    *response.status_mut() = StatusCode::NO_CONTENT;
    response
}
