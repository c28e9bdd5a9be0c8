//! Decides whether a caller is internal, and tags the request with its [`Caller`].
//!
//! - **Reads:** the socket's peer, forwarding headers, `Origin`, `Sec-Fetch-Site`, `Host` and
//!   `Authorization`.
//! - **Changes:** removes the admin token, so that no function sees it.
//! - **Refuses:** with 503, a minted admin token that it cannot check yet, rather than pass it on.
//!   Refusing outsiders is the visibility layer's job.

mod address;
pub mod newcomer;
mod origin;

use std::sync::{Arc, OnceLock};

use http::header::{AUTHORIZATION, Entry};
use http::{HeaderMap, HeaderValue};
use ipnet::IpNet;
use slimgate_model::{Caller, Catalog, Cause, MINTED_TOKEN_PREFIX, Refusal, Request, Tags};
use subtle::ConstantTimeEq;

use crate::Check;
use crate::check::check_layer;

/// Builds [`Identify`]. With the default one, nobody is internal.
#[derive(Clone, Default)]
pub struct CallerLayer {
    /// The replicas of its trusted functions are internal.
    pub catalog: Catalog,
    /// Callers from these networks are internal.
    pub internal_networks: Arc<[IpNet]>,
    /// Only these peers are believed about whom they forward for.
    pub trusted_proxies: Arc<[IpNet]>,
    /// Pages from these origins may use the browser's address. `*` is not a name.
    pub named_origins: Arc<[String]>,
    /// A developer's machine: 127.0.0.1 and ::1 are internal, and so are pages served from loopback.
    pub local: bool,
    /// `Authorization: Bearer` with this token is internal from anywhere. It may be set later.
    pub admin_token: Arc<OnceLock<String>>,
}

check_layer!(CallerLayer builds Identify);

impl Check for CallerLayer {
    fn check(&self, request: &mut Request) -> Result<(), Refusal> {
        let mut caller = match Tags::of(request).peer {
            Some(peer) => self.by_address(peer, request.headers()),
            None => *Caller::of(request),
        };
        // A browser lends its address to every page that it shows.
        if caller.is_internal() {
            caller.outside_because = self.foreign_page(request, &caller);
        }
        if self.admin_token.get().is_none() && has_minted_token(request) {
            let detail = "This node has not joined its cluster yet, so it cannot check the token.";
            return Err(Refusal::new(Cause::NotReady, detail));
        }
        if self.take_admin_token(request) {
            (caller.outside_because, caller.is_admin) = (None, true);
        }
        Tags::of_mut(request).caller = Some(caller);
        Ok(())
    }
}

fn has_minted_token(request: &Request) -> bool {
    let mut tokens = request
        .headers()
        .get_all(AUTHORIZATION)
        .iter()
        .filter_map(bearer);
    tokens.any(|token| token.starts_with(MINTED_TOKEN_PREFIX.as_bytes()))
}

pub(crate) fn bearer(value: &HeaderValue) -> Option<&[u8]> {
    let (scheme, token) = value.as_bytes().split_at_checked(7)?;
    scheme
        .eq_ignore_ascii_case(b"Bearer ")
        .then(|| token.trim_ascii())
}

/// Removes some of the `Authorization` lines.
pub(crate) fn remove_authorization(headers: &mut HeaderMap, goes: impl Fn(&HeaderValue) -> bool) {
    if let Entry::Occupied(entry) = headers.entry(AUTHORIZATION) {
        let values: Vec<_> = entry.remove_entry_mult().1.collect();
        for value in values.into_iter().filter(|value| !goes(value)) {
            headers.append(AUTHORIZATION, value);
        }
    }
}

/// Overwrites a token that an MCP message may have brought in `_meta`. Its length must not change.
pub(crate) fn mask_in_message(request: &mut Request, token: &str) {
    let message = request.body().as_bytes().map(|bytes| str::from_utf8(bytes));
    if let Some(message) = message.and_then(Result::ok).filter(|it| it.contains(token)) {
        let masked = message.replace(token, &"*".repeat(token.len()));
        request.body_mut().set_bytes(masked.into());
    }
}

impl CallerLayer {
    /// Whether the request has the admin token, which it then no longer does.
    fn take_admin_token(&self, request: &mut Request) -> bool {
        let Some(token) = self.admin_token.get().filter(|token| !token.is_empty()) else {
            return false;
        };
        let is_token = |value: &HeaderValue| {
            bearer(value).is_some_and(|given| given.ct_eq(token.as_bytes()).into())
        };
        if !request
            .headers()
            .get_all(AUTHORIZATION)
            .iter()
            .any(is_token)
        {
            return false;
        }
        // Another `Authorization` line beside it is the caller's credential for the function.
        remove_authorization(request.headers_mut(), is_token);
        mask_in_message(request, token);
        true
    }
}
