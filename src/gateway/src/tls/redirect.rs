//! Sends callers who came without TLS to the same URL with it, before anything can wake.

use http::HeaderValue;
use http::header::{LOCATION, UPGRADE_INSECURE_REQUESTS};
use http::uri::Authority;
use slimgate_layers::Check;
use slimgate_model::{Cause, Refusal, Request, Tags, Target, Visibility};

/// Probes and scrapers call a node by its address, which no certificate names.
const PROBE_ROUTES: [&str; 4] = ["/health", "/ready", "/serving", "/metrics"];

#[derive(Clone, Copy)]
pub(crate) struct Redirect {
    /// The port at which callers reach TLS. With `None`, nobody is redirected.
    pub(crate) port: Option<u16>,
    pub(crate) worker_port: Option<u16>,
}

impl Check for Redirect {
    #[inline]
    fn check(&self, request: &mut Request) -> Result<(), Refusal> {
        match self.port {
            Some(port) if !self.may_stay(request) => Err(to_https(request, port)),
            _ => Ok(()),
        }
    }
}

impl Redirect {
    fn may_stay(&self, request: &Request) -> bool {
        let (tags, path) = (Tags::of(request), request.uri().path());
        let caller = tags.caller();
        if caller.is_tls || caller.scheme(request).eq_ignore_ascii_case(b"https") {
            return true;
        }
        // Functions call each other without TLS. A person's browser is redirected all the same.
        if caller.is_internal() && !request.headers().contains_key(UPGRADE_INSECURE_REQUESTS) {
            return true;
        }
        match &tags.target {
            Some(Target::Route(_)) => {
                let is_worker_port = tags
                    .peer
                    .is_some_and(|it| Some(it.port) == self.worker_port);
                PROBE_ROUTES.contains(&path) || (path == "/ws" && is_worker_port)
            }
            // Not a private one's, which must look like a function that does not exist.
            Some(Target::Function(call)) => {
                call.function.workload().spec.visibility == Visibility::Public
                    && call.is_probe(request)
            }
            _ => false,
        }
    }
}

fn to_https(request: &Request, port: u16) -> Refusal {
    let location = || {
        let asked = Authority::try_from(Tags::of(request).caller().host(request)?).ok()?;
        let host = Some(asked.host()).filter(|it| !it.is_empty())?;
        let target = request.uri().path_and_query().map(|it| it.as_str());
        let target = target.filter(|it| it.starts_with('/')).unwrap_or("/");
        let location = match port {
            443 => format!("https://{host}{target}"),
            port => format!("https://{host}:{port}{target}"),
        };
        HeaderValue::try_from(location).ok()
    };
    match location() {
        Some(location) => Refusal::new(Cause::HttpsOnly, "This gateway is called over HTTPS.")
            .with_header(LOCATION, location),
        None => Refusal::new(Cause::BadRequest, "The request names no valid host."),
    }
}
