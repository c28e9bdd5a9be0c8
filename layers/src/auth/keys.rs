//! An issuer's public keys: how they are found, and how they check a signature.

use bytes::Bytes;
use futures_util::future::BoxFuture;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::{Jwk, KeyOperations, PublicKeyUse};
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey, Header, Validation};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;
use slimgate_model::Issuer;

use super::Fault;

/// Reads documents from issuers. Any function of that shape is one.
pub trait Fetch: Send + Sync + 'static {
    /// The body of a 200 answer to a GET of `url`, of a bounded size, or else why there is none.
    /// It must verify `https`, and follow no redirect.
    fn get(&self, issuer: Issuer, url: String) -> BoxFuture<'static, Result<Bytes, String>>;
}

impl<F, Got> Fetch for F
where
    F: Fn(Issuer, String) -> Got + Send + Sync + 'static,
    Got: Future<Output = Result<Bytes, String>> + Send + 'static,
{
    fn get(&self, issuer: Issuer, url: String) -> BoxFuture<'static, Result<Bytes, String>> {
        Box::pin(self(issuer, url))
    }
}

/// The keys of one fetch that can check signatures.
pub(super) struct Keys(Vec<(Jwk, DecodingKey)>);

impl Keys {
    pub(super) async fn fetch(fetch: &dyn Fetch, issuer: &Issuer) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Set {
            keys: Vec<Value>,
        }
        let url = match &issuer.jwks_url {
            Some(url) => url.clone(),
            None => discover(fetch, issuer).await?,
        };
        let set: Set = document(fetch, issuer, url, "the key set").await?;
        // A set may have keys of kinds that are unknown here, beside good ones.
        Ok(Self(set.keys.into_iter().filter_map(usable).collect()))
    }

    pub(super) fn is_same(&self, other: &Self) -> bool {
        let jwks = self.0.iter().map(|(jwk, _)| jwk);
        jwks.eq(other.0.iter().map(|(jwk, _)| jwk))
    }

    /// Checks the signature of `token`, whose header this is. `UnknownKey` means that newer keys
    /// might accept it. Keys that the token itself brings or points to are never used.
    pub(super) fn check(&self, token: &[u8], header: &Header) -> Result<(), Fault> {
        let mut signature_only = Validation::new(header.alg);
        signature_only.required_spec_claims.clear();
        (signature_only.validate_exp, signature_only.validate_aud) = (false, false);
        let mut fault = Fault::UnknownKey(None);
        for (jwk, key) in &self.0 {
            let is_named = match (&header.kid, &jwk.common.key_id) {
                (Some(wanted), Some(id)) if wanted != id => continue,
                (wanted, id) => wanted.is_some() && id.is_some(),
            };
            let stated = jwk.common.key_algorithm.map(Algorithm::try_from);
            let fits = key.family() == header.alg.family()
                && stated.is_none_or(|stated| stated.is_ok_and(|it| it == header.alg));
            let checked =
                fits.then(|| jsonwebtoken::decode::<IgnoredAny>(token, key, &signature_only));
            match checked.map(|it| it.map_err(|error| error.into_kind())) {
                Some(Ok(_)) => return Ok(()),
                _ if !is_named => {}
                Some(Err(ErrorKind::InvalidSignature)) => fault = Fault::Signature,
                Some(Err(_)) => fault = Fault::Malformed,
                None => fault = Fault::Algorithm,
            }
        }
        Err(fault)
    }
}

fn usable(jwk: Value) -> Option<(Jwk, DecodingKey)> {
    let jwk: Jwk = serde_json::from_value(jwk).ok()?;
    let (purpose, operations) = (&jwk.common.public_key_use, &jwk.common.key_operations);
    let verifies = matches!(purpose, None | Some(PublicKeyUse::Signature))
        && (operations.as_ref()).is_none_or(|it| it.contains(&KeyOperations::Verify));
    let key = DecodingKey::from_jwk(&jwk).ok()?;
    // Whoever can read a shared secret can sign with it.
    (verifies && key.family() != AlgorithmFamily::Hmac).then_some((jwk, key))
}

/// The address of the keys, by OpenID Connect Discovery.
async fn discover(fetch: &dyn Fetch, issuer: &Issuer) -> Result<String, String> {
    #[derive(Deserialize)]
    struct Metadata {
        issuer: Option<String>,
        jwks_uri: String,
    }
    let base = issuer.name.trim_end_matches('/');
    let url = format!("{base}/.well-known/openid-configuration");
    let found: Metadata = document(fetch, issuer, url, "the discovery document").await?;
    if let Some(other) = found.issuer.filter(|it| *it != issuer.name) {
        return Err(format!(
            "the discovery document names the issuer {other:.200}"
        ));
    }
    if !found.jwks_uri.starts_with("https://") && !base.starts_with("http://") {
        return Err("the discovery document's jwks_uri is not https: set JwksUrl".into());
    }
    Ok(found.jwks_uri)
}

async fn document<T: DeserializeOwned>(
    fetch: &dyn Fetch,
    issuer: &Issuer,
    url: String,
    what: &str,
) -> Result<T, String> {
    let body = fetch.get(issuer.clone(), url).await;
    let body = body.map_err(|why| format!("cannot get {what}: {why}"))?;
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body);
    serde_json::from_slice(body).map_err(|error| format!("cannot read {what}: {error}"))
}
