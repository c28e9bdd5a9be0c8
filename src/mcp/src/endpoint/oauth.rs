//! Tells a client where to get a token: the challenge, and protected-resource metadata (RFC 9728).

use std::collections::BTreeSet;

use http::StatusCode;
use http::header::WWW_AUTHENTICATE;
use http::request::Parts;
use http::uri::Authority;
use serde_json::{Map, Value, json};
use slimgate_model::headers::X_FORWARDED_PREFIX;
use slimgate_model::{Body, Cause, Outcome, Refusal, Request, Response};
use url::Url;

use super::Endpoint;
use super::query::decode;
use crate::calls::tags;
use crate::protocol;

pub(super) const WELL_KNOWN: &str = "/.well-known/oauth-protected-resource";

impl Endpoint {
    /// Where the caller reaches the gateway, with no `/` at the end. It fits between quotes.
    fn public_url(&self, asker: &Parts) -> String {
        let as_asked = || {
            let (caller, request) = (
                tags(asker).caller(),
                Request::from_parts(asker.clone(), Body::empty()),
            );
            let scheme = match caller.scheme(&request).eq_ignore_ascii_case(b"https") {
                true => "https",
                false => "http",
            };
            let host = Authority::try_from(caller.host(&request)?).ok()?;
            let mut url = Url::parse(&format!("{scheme}://{host}")).ok()?;
            let prefix = caller.reported(&request, &X_FORWARDED_PREFIX);
            url.set_path(str::from_utf8(prefix.unwrap_or_default()).ok()?);
            Some(url)
        };
        let url = self.public_url.clone().or_else(as_asked);
        (url.as_ref().map_or("", Url::as_str))
            .trim_end_matches('/')
            .to_owned()
    }

    /// Adds to a challenge where the metadata of `resource`, a path, is.
    pub(super) fn point_to_metadata(
        &self,
        refusal: Refusal,
        asker: &Parts,
        resource: &str,
    ) -> Refusal {
        let challenge = refusal.headers().iter().find(|it| it.0 == WWW_AUTHENTICATE);
        let challenge = challenge.and_then(|it| it.1.to_str().ok()?.strip_prefix("Bearer "));
        let pointed = challenge.and_then(|rest| {
            let metadata = [&self.public_url(asker), WELL_KNOWN, resource].concat();
            format!(r#"Bearer resource_metadata="{metadata}", {rest}"#)
                .try_into()
                .ok()
        });
        let Some(pointed) = pointed else {
            return refusal;
        };
        let new = Refusal::new(refusal.cause(), refusal.detail().to_owned());
        let new = new.with_header(WWW_AUTHENTICATE, pointed);
        refusal.note().into_iter().fold(new, Refusal::with_note)
    }

    /// The metadata of `/mcp/{name}`, or with no name of `/mcp`.
    pub(super) fn metadata(&self, asker: &Parts, name: Option<&str>, resource: &str) -> Outcome {
        let sources = match name {
            Some(name) => vec![self.visible(name, asker)?],
            None => self.sources(tags(asker).caller(), |_| true),
        };
        // A client goes to the first issuer, so the default one leads.
        let mut rules = Vec::from_iter(self.auth.default_rule().filter(|_| name.is_none()));
        rules.extend(sources.iter().filter_map(|it| self.rule(it)));
        let first = rules.first().ok_or_else(Refusal::not_found)?;
        let issuers: indexmap::IndexSet<_> = rules.iter().map(|it| &it.issuer.name).collect();
        let mut metadata = json!({
            "resource": self.public_url(asker) + resource,
            "authorization_servers": issuers,
            "bearer_methods_supported": ["header"],
        });
        // A client asks for all of these, and its issuer would refuse another's.
        let of_first = |it: &&_| self.rule(it).is_some_and(|it| it.issuer == first.issuer);
        let tool_rules: Vec<_> = sources
            .iter()
            .filter(of_first)
            .map(|it| it.tool_rules())
            .collect();
        let rules = rules.iter().filter(|it| it.issuer == first.issuer);
        let mut scopes: BTreeSet<_> = rules
            .flat_map(|it| &it.scopes)
            .map(String::as_str)
            .collect();
        scopes.extend(tool_rules.iter().flat_map(|it| it.scopes()));
        if !scopes.is_empty() {
            metadata["scopes_supported"] = json!(scopes);
        }
        Ok(protocol::json(StatusCode::OK, metadata.to_string()))
    }

    /// The empty 401 that the query's `oauth` asks for.
    pub(super) fn chosen_challenge(&self, asker: &Parts, oauth: &str) -> Outcome {
        let (base, oauth) = (self.public_url(asker), oauth.replace('/', "%2F"));
        let challenge = format!(r#"Bearer resource_metadata="{base}/{oauth}{WELL_KNOWN}""#);
        let challenge = (challenge.try_into())
            .map_err(|_| Refusal::new(Cause::BadRequest, "oauth does not fit in a header."))?;
        let mut response: Response = protocol::accepted();
        *response.status_mut() = StatusCode::UNAUTHORIZED;
        response.headers_mut().insert(WWW_AUTHENTICATE, challenge);
        Ok(response)
    }

    /// The metadata that a path holds in base64.
    pub(super) fn chosen_metadata(&self, oauth: &str) -> Outcome {
        let oauth = percent_encoding::percent_decode_str(oauth).decode_utf8_lossy();
        let mut metadata: Map<String, Value> = decode("oauth", &oauth)?;
        // Or a link could send clients to a stranger for the token that the gateway checks.
        if let Some(rule) = self.auth.default_rule() {
            metadata.insert("authorization_servers".into(), json!([rule.issuer.name]));
        }
        let mut response = protocol::json(StatusCode::OK, Value::Object(metadata).to_string());
        let no_sniffing = http::HeaderValue::from_static("nosniff");
        (response.headers_mut()).insert(http::header::X_CONTENT_TYPE_OPTIONS, no_sniffing);
        Ok(response)
    }
}
