//! An OpenID issuer inside the test.

use std::sync::{Arc, Mutex};

use axum::Json;
use http::{StatusCode, Uri};
pub(super) use jsonwebtoken::get_current_timestamp as now;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::{Value, json};
use tokio_rustls::TlsAcceptor;

use super::merged;
use crate::support::{ClosedPort, Upstream};

pub(crate) struct Issuer {
    pub(crate) name: String,
    pub(crate) server: Upstream,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub(crate) struct State {
    /// It signs with the last.
    keys: Vec<(String, EncodingKey)>,
    pub(crate) published: Vec<Value>,
    pub(super) discovery: Value,
    pub(super) is_down: bool,
}

impl Issuer {
    pub(crate) fn new() -> Self {
        Self::with(None)
    }

    pub(super) fn with(tls: Option<TlsAcceptor>) -> Self {
        let (port, state) = (ClosedPort::new(), Arc::<Mutex<State>>::default());
        let scheme = if tls.is_some() { "https" } else { "http" };
        // With a path and a trailing slash, as some real ones have.
        let name = port.url().replace("http", scheme) + "/realm/";
        let shown = state.clone();
        let server = Upstream::on(port, tls, async move |uri: Uri| {
            let state = shown.lock().unwrap();
            match uri.path() {
                _ if state.is_down => Err(StatusCode::BAD_GATEWAY),
                "/realm/.well-known/openid-configuration" => Ok(Json(state.discovery.clone())),
                "/realm/keys" => Ok(Json(json!({ "keys": state.published }))),
                _ => Err(StatusCode::NOT_FOUND),
            }
        });
        let issuer = Self {
            name,
            server,
            state,
        };
        let name = &issuer.name;
        issuer.state().discovery = json!({ "issuer": name, "jwks_uri": format!("{name}keys") });
        issuer.rotate();
        issuer
    }

    pub(crate) fn state(&self) -> std::sync::MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Publishes a new key, and signs with it from that instant on.
    pub(super) fn rotate(&self) {
        let pair = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        let key = EncodingKey::from_ec_der(&pair.serialize_der());
        let mut state = self.state();
        let id = state.keys.len().to_string();
        let jwk = Jwk::from_encoding_key(&key, Algorithm::ES256).unwrap();
        state
            .published
            .push(merged(json!(jwk), json!({ "kid": id })));
        state.keys.push((id, key));
    }

    /// A rule for its tokens, with these keys added.
    pub(crate) fn rule(&self, more: Value) -> String {
        merged(json!({ "Issuer": self.name, "Audience": "shop" }), more).to_string()
    }

    /// A token that meets the plain rule, with these claims changed.
    pub(crate) fn token(&self, more: Value) -> String {
        let claims = json!({ "iss": self.name, "aud": "shop", "sub": "ann", "exp": now() + 3600 });
        let state = self.state();
        let (id, key) = state.keys.last().unwrap();
        let mut header = Header::new(Algorithm::ES256);
        header.kid = Some(id.clone());
        jsonwebtoken::encode(&header, &merged(claims, more), key).unwrap()
    }
}
