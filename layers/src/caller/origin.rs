//! Whether a request comes from a web page that should not share its browser's trust.

use std::net::IpAddr;

use http::header::ORIGIN;
use http::uri::Authority;
use slimgate_model::{Caller, Request, headers};

use super::CallerLayer;

const FOREIGN_PAGE: &str =
    "it comes from a page whose origin SlimFaas__CorsAllowOrigin does not name";
const FOREIGN_HOST: &str = "its Host is not a loopback name, so it needs the admin token";

impl CallerLayer {
    /// Why the caller's address does not count, if it does not.
    pub(super) fn foreign_page(&self, request: &Request, caller: &Caller) -> Option<&'static str> {
        // A page can make its own name resolve to loopback, and is then its own origin.
        if self.local && headers::host(request).is_some_and(|host| !is_loopback(host)) {
            return Some(FOREIGN_HOST);
        }
        let site = request
            .headers()
            .get("sec-fetch-site")
            .map(|it| it.as_bytes());
        let is_own_site = matches!(site, None | Some(b"same-origin" | b"none"));
        let is_ours = match request.headers().get(ORIGIN).map(|it| it.as_bytes()) {
            // The same site as a loopback name is another port of it.
            None => is_own_site || (self.local && site == Some(b"same-site")),
            Some(origin) => {
                let host = (origin.strip_prefix(b"http://")).or(origin.strip_prefix(b"https://"));
                host.is_some_and(|host| {
                    let is_named = |name: &String| name.as_bytes().eq_ignore_ascii_case(origin);
                    let asked = caller.host(request).unwrap_or_default();
                    self.named_origins.iter().any(is_named)
                        || (self.local && is_loopback(host))
                        || (is_own_site && asked.eq_ignore_ascii_case(host))
                })
            }
        };
        (!is_ours).then_some(FOREIGN_PAGE)
    }
}

fn is_loopback(authority: &[u8]) -> bool {
    Authority::try_from(authority).is_ok_and(|authority| {
        let host = authority.host().trim_matches(['[', ']']);
        let last_label = host.rsplit('.').next().unwrap_or(host);
        last_label.eq_ignore_ascii_case("localhost")
            || host
                .parse()
                .is_ok_and(|address: IpAddr| address.is_loopback())
    })
}
