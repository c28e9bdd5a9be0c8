//! Checks a token against a rule, and remembers its signature so that a repeat costs a look-up.
//!
//! Only the signature is remembered, with the keys that accepted it. Everything else is compared
//! with the rule at each call, so what one rule accepts says nothing to another.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::SystemTime;

use jsonwebtoken::AlgorithmFamily;
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use slimgate_model::{AuthRule, Caller, Issuer, Token};

use super::Fault;
use super::keyring::Keyring;
use super::keys::{Fetch, Keys};

/// How far an issuer's clock may be ahead. Expiry has no such allowance.
const EARLY_SECONDS: f64 = 30.0;
const MAX_ISSUERS: usize = 4096;
const CACHE_BYTES: u64 = 64 << 20;
const CACHE_TOKENS: usize = 10_000;

pub(super) type Verdict = Result<Arc<Token>, Fault>;

pub(super) struct Verifier {
    fetch: Arc<dyn Fetch>,
    keyrings: Cache<Issuer, Arc<Keyring>>,
    signed: Cache<Box<[u8]>, Arc<Signed>, ByMemory>,
}

struct Signed {
    token: Arc<Token>,
    /// Rules can name one issuer and get its keys from different places.
    accepted_by: Vec<(Arc<Keyring>, Arc<Keys>)>,
}

#[derive(Clone)]
struct ByMemory;

impl Weighter<Box<[u8]>, Arc<Signed>> for ByMemory {
    /// An estimate of the text and its parsed claims.
    fn weight(&self, text: &Box<[u8]>, _: &Arc<Signed>) -> u64 {
        1024 + 6 * text.len() as u64
    }
}

impl Verifier {
    pub(super) fn new(fetch: Arc<dyn Fetch>) -> Self {
        Self {
            fetch,
            keyrings: Cache::new(MAX_ISSUERS),
            signed: Cache::with_weighter(CACHE_TOKENS, CACHE_BYTES, ByMemory),
        }
    }

    /// The verdict, if it needs no signature checked.
    pub(super) fn recall(&self, rule: &AuthRule, text: &[u8]) -> Option<Verdict> {
        let signed = self.signed.get(text)?;
        if let Err(fault) = is_meant_for(rule, &signed.token) {
            return Some(Err(fault));
        }
        let mut accepted_by = signed.accepted_by.iter();
        accepted_by
            .any(|(keyring, keys)| keyring.issuer == rule.issuer && keyring.still_has(keys))
            .then(|| entitled(rule, signed.token.clone()))
    }

    pub(super) async fn verify(&self, rule: &AuthRule, text: &[u8], caller: &Caller) -> Verdict {
        if let Some(verdict) = self.recall(rule, text) {
            return verdict;
        }
        // Read before it is believed, so that a token which fails anyway causes no fetch.
        let read = jsonwebtoken::dangerous::insecure_decode(text).map_err(|_| Fault::Malformed)?;
        let (header, token) = (read.header, Arc::new(Token::new(read.claims)));
        if header.alg.family() == AlgorithmFamily::Hmac {
            return Err(Fault::Algorithm);
        }
        is_meant_for(rule, &token)?;
        let Ok(keyring) = self.keyrings.get_or_insert_with(&rule.issuer, || {
            let keyring = Keyring::new(rule.issuer.clone(), self.fetch.clone());
            Ok::<_, Infallible>(Arc::new(keyring))
        });
        let keys = keyring.check(text, &header, caller.network()).await?;
        let known = self.signed.peek(text);
        let mut accepted_by = known.map_or_else(Vec::new, |it| it.accepted_by.clone());
        accepted_by.retain(|(other, _)| other.issuer != rule.issuer);
        accepted_by.push((keyring, keys));
        let signed = Signed {
            token: token.clone(),
            accepted_by,
        };
        self.signed.insert(text.into(), Arc::new(signed));
        entitled(rule, token)
    }
}

/// Whether the token is for this rule and for now. A failure is a 401.
fn is_meant_for(rule: &AuthRule, token: &Token) -> Result<(), Fault> {
    if token.issuer() != Some(&rule.issuer.name) {
        return Err(Fault::Issuer);
    }
    if !rule
        .audiences
        .iter()
        .any(|it| token.audiences().contains(it))
    {
        return Err(Fault::Audience);
    }
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let now = now.as_secs_f64();
    match token.times().into() {
        (Some(None), _) | (_, Some(None)) => Err(Fault::Malformed),
        (None, _) => Err(Fault::NoExpiry),
        (Some(Some(expiry)), _) if expiry <= now => Err(Fault::Expired),
        (_, Some(Some(start))) if start > now + EARLY_SECONDS => Err(Fault::Early),
        _ => Ok(()),
    }
}

/// Whether a verified token allows enough. A failure is a 403.
fn entitled(rule: &AuthRule, token: Arc<Token>) -> Verdict {
    if !rule.scopes.iter().all(|it| token.has_scope(it)) {
        return Err(Fault::Scope);
    }
    for (path, values) in &rule.claims {
        if !values.iter().any(|it| token.has(path, it)) {
            return Err(Fault::Claim(path.clone()));
        }
    }
    Ok(token)
}
