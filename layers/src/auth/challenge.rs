//! What can be wrong with a token, and how RFC 6750 has that said.

use std::sync::Arc;
use std::time::Duration;

use http::header::WWW_AUTHENTICATE;
use slimgate_model::{AuthRule, Cause, Refusal};

#[derive(Debug)]
pub(super) enum Fault {
    Missing,
    Repeated,
    Malformed,
    Algorithm,
    Issuer,
    Audience,
    NoExpiry,
    Expired,
    Early,
    /// With why the last fetch of the keys failed, if it did.
    UnknownKey(Option<Arc<str>>),
    Signature,
    Scope,
    /// With the claim's path.
    Claim(String),
    /// No key could be fetched, for this reason, so the token may well be good.
    NoKeys(Arc<str>),
}

impl Fault {
    /// Nothing of the token is repeated, to the caller or in the log.
    pub(super) fn refusal(&self, rule: &AuthRule) -> Refusal {
        let (cause, error) = match self {
            Self::Missing => (Cause::Unauthorized, None),
            Self::Repeated => (Cause::BadRequest, Some("invalid_request")),
            Self::Scope | Self::Claim(_) => (Cause::Forbidden, Some("insufficient_scope")),
            Self::NoKeys(_) => (Cause::IssuerUnavailable, None),
            _ => (Cause::Unauthorized, Some("invalid_token")),
        };
        let detail = self.detail();
        let refusal = Refusal::new(cause, detail).with_note(self.note(rule));
        if cause == Cause::IssuerUnavailable {
            return refusal.with_retry_after(Duration::from_secs(1));
        }
        let mut challenge = r#"Bearer realm="slimgate""#.to_owned();
        if let Some(error) = error {
            challenge += &format!(r#", error="{error}", error_description="{detail}""#);
        }
        if !rule.scopes.is_empty() {
            challenge += &format!(r#", scope="{}""#, rule.scopes.join(" "));
        }
        match challenge.try_into() {
            Ok(challenge) => refusal.with_header(WWW_AUTHENTICATE, challenge),
            Err(_) => refusal,
        }
    }

    fn detail(&self) -> &'static str {
        match self {
            Self::Missing => "This needs a token, sent as Authorization: Bearer.",
            Self::Repeated => "The header Authorization is given twice.",
            Self::Malformed => "The token is not a signed JSON Web Token of a known algorithm.",
            Self::Algorithm => "The token's algorithm is not one that its key is for.",
            Self::Issuer => "The token's issuer is missing or is not the expected one.",
            Self::Audience => "The token's audience is missing or is not the expected one.",
            Self::NoExpiry => "The token has no expiry time.",
            Self::Expired => "The token has expired.",
            Self::Early => "The token is not valid yet.",
            Self::UnknownKey(_) => "The token's key is not among the issuer's.",
            Self::Signature => "The token's signature is wrong.",
            Self::Scope => "The token lacks a required scope.",
            Self::Claim(_) => "The token lacks a required claim.",
            Self::NoKeys(_) => "The issuer's keys cannot be fetched, so no token can be checked.",
        }
    }

    fn note(&self, rule: &AuthRule) -> String {
        let (detail, issuer) = (self.detail(), &rule.issuer.name);
        match self {
            Self::Audience => format!("{detail} Audience is {:?}.", rule.audiences),
            Self::Scope => format!("{detail} Scopes is {:?}.", rule.scopes),
            Self::Claim(path) => format!("{detail} It is {path:?} of Claims."),
            Self::NoKeys(why) | Self::UnknownKey(Some(why)) => {
                format!("{detail} Issuer is {issuer:?}, and the last fetch failed: {why}")
            }
            _ => format!("{detail} Issuer is {issuer:?}."),
        }
    }
}
