//! A request's head, as a worker is told it.

use std::borrow::Cow;
use std::collections::BTreeMap;

use http::HeaderName;
use http::header::{EXPECT, HOST};
use slimgate_model::headers::{self, X_FORWARDED_FOR};
use slimgate_model::{Request, Tags, path};

use crate::protocol::RequestHead;

pub(super) fn head(request: &Request, prefix_len: usize) -> RequestHead<'_> {
    let uri = request.uri();
    let rest = uri.path().get(prefix_len..).unwrap_or_default();
    let decoded = path::decoded(rest.strip_prefix('/').unwrap_or(rest));
    let query = uri.query().map(|query| format!("?{query}"));
    RequestHead {
        method: request.method().as_str(),
        path: String::from_utf8_lossy(&decoded).into_owned(),
        query: query.unwrap_or_default(),
        headers: passed_on(request),
    }
}

fn passed_on(request: &Request) -> BTreeMap<String, Vec<Cow<'_, str>>> {
    let caller = Tags::of(request).caller;
    let is_believed = caller.is_some_and(|it| it.via_trusted_proxy);
    let is_dropped = |name: &HeaderName| {
        matches!(*name, HOST | EXPECT)
            || headers::is_hop_by_hop(name)
            || headers::is_job_credential(name)
            || headers::is_forwarding(name) && !is_believed
            || headers::is_about_a_try(name)
    };
    let mut passed = BTreeMap::<_, Vec<_>>::new();
    let mut put = |name: &HeaderName, value| passed.entry(spelt(name)).or_default().push(value);
    for (name, value) in request.headers() {
        if !is_dropped(name) {
            put(name, String::from_utf8_lossy(value.as_bytes()));
        }
    }
    if let Some(host) = headers::host(request) {
        put(&HOST, String::from_utf8_lossy(host));
    }
    if let Some(caller) = caller {
        put(&X_FORWARDED_FOR, caller.peer.to_string().into());
    }
    passed
}

/// A name in its usual case, since handlers look headers up in a plain map.
fn spelt(name: &HeaderName) -> String {
    const UNUSUAL: [&str; 5] = ["Content-MD5", "DNT", "DPoP", "ETag", "WWW-Authenticate"];
    let is_it = |unusual: &&str| unusual.eq_ignore_ascii_case(name.as_str());
    if let Some(unusual) = UNUSUAL.into_iter().find(is_it) {
        return unusual.to_owned();
    }
    let mut starts_word = true;
    let letters = name.as_str().chars().map(|letter| {
        match std::mem::replace(&mut starts_word, letter == '-') {
            true => letter.to_ascii_uppercase(),
            false => letter,
        }
    });
    letters.collect()
}
