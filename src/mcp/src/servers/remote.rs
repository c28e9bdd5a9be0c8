//! What crosses to a server that is not ours, and what comes back.

use std::time::Duration;

use http::header::SET_COOKIE;
use http::{HeaderMap, HeaderName};
use slimgate_model::{Cause, Outcome, Refusal, Request, headers};

use super::link::{is_credential, no_url};
use crate::upstream::{Remote, Sender};

/// How long it may take to begin its answer.
const TIMEOUT: Duration = Duration::from_secs(120);

pub(super) async fn send(outside: &Sender, remote: &Remote, mut request: Request) -> Outcome {
    *request.uri_mut() = remote.url.as_str().try_into().map_err(|_| no_url())?;
    let is_withheld = |name: &HeaderName| is_credential(name) && !remote.passes_token;
    remove_headers(request.headers_mut(), |name| {
        headers::is_reserved(name) || headers::is_job_credential(name) || is_withheld(name)
    });
    remote.authorize(request.headers_mut());
    let late = |_| {
        let (name, seconds) = (&remote.name, TIMEOUT.as_secs());
        Refusal::new(
            Cause::NoAnswer,
            format!("{name} did not answer within {seconds} s."),
        )
    };
    let sent = tokio::time::timeout(TIMEOUT, outside.send(request));
    let mut response = sent.await.map_err(late)??;
    // Its cookies are about the gateway's credentials, which are not the caller's.
    remove_headers(response.headers_mut(), |name| {
        headers::is_hop_by_hop(name) || name == SET_COOKIE
    });
    Ok(response)
}

fn remove_headers(headers: &mut HeaderMap, is_removed: impl Fn(&HeaderName) -> bool) {
    for name in Vec::from_iter(headers.keys().filter(|it| is_removed(it)).cloned()) {
        headers.remove(name);
    }
}
