//! The JSON of `SlimGate/Auth`, which the token settings share.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use http::header::AUTHORIZATION;
use http::{HeaderName, Uri};
use serde::Deserialize;
use serde_json::Value;

use crate::token::items;
use crate::{headers, path};

const EXAMPLE: &str = r#"JSON such as {"Issuer":"https://id.example.com","Audience":"shop"}"#;

/// Which tokens a function asks for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum AuthChoice {
    /// Those of the gateway's default rule, if there is one.
    #[default]
    Default,
    /// None, whatever the default.
    Open,
    /// Those of its own rule.
    Rule(Arc<AuthRule>),
}

/// What a token must be, and what follows from it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AuthRule {
    /// Who signs it.
    pub issuer: Issuer,
    /// `Audience`: its `aud` has one of these. There is at least one.
    pub audiences: Vec<String>,
    /// `Scopes`: it has all of these. Each fits between quotes in a header.
    pub scopes: Vec<String>,
    /// `Claims`: for each entry, the claim at that path has one of those values.
    pub claims: Vec<(String, Vec<String>)>,
    /// `PublicPaths`.
    pub public_paths: Vec<String>,
    /// `ClaimHeaders`: the path of a claim, and the header that carries it to the function.
    pub claim_headers: Vec<(String, HeaderName)>,
    /// `AllowInternal`: whether an internal caller needs no token.
    pub allows_internal: bool,
}

/// An issuer of tokens, and the way to its keys.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Issuer {
    /// `Issuer`: a token's `iss`, letter for letter.
    pub name: String,
    /// `JwksUrl`. Without one, `name` is a URL for OpenID discovery.
    pub jwks_url: Option<String>,
    /// `CaFile`: the authorities that vouch for its server, in place of the system's.
    pub ca_file: Option<PathBuf>,
    /// `TokenFile`: the bearer token that its server asks for.
    pub token_file: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
struct Written {
    issuer: String,
    audience: Value,
    jwks_url: Option<String>,
    ca_file: Option<PathBuf>,
    token_file: Option<PathBuf>,
    scopes: Option<Value>,
    claims: Option<BTreeMap<String, Value>>,
    public_paths: Option<Value>,
    claim_headers: Option<BTreeMap<String, String>>,
    allow_internal: Option<bool>,
}

impl AuthChoice {
    /// Reads an annotation. The error says what was expected.
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        if text.eq_ignore_ascii_case("none") {
            return Ok(Self::Open);
        }
        if !text.starts_with('{') {
            return Err(format!("None, or {EXAMPLE}"));
        }
        let rule = AuthRule::parse(text)?;
        match rule.issuer.token_file {
            // Whoever may annotate a function could have any file of the gateway's sent to them.
            Some(_) => Err("no TokenFile, which only the gateway's settings may name".into()),
            None => Ok(Self::Rule(Arc::new(rule))),
        }
    }
}

impl AuthRule {
    /// Reads a rule. The error says what was expected.
    pub fn parse(json: &str) -> Result<Self, String> {
        let written: Written =
            serde_json::from_str(json).map_err(|error| format!("{EXAMPLE} ({error})"))?;
        let issuer = Issuer {
            name: written.issuer,
            jwks_url: written.jwks_url,
            ca_file: written.ca_file,
            token_file: written.token_file,
        };
        issuer.check()?;
        let audiences = texts(Some(&written.audience)).filter(|it| !it.is_empty());
        Ok(Self {
            issuer,
            audiences: audiences.ok_or("an Audience that is a name, or a list of names")?,
            scopes: scopes(written.scopes.as_ref())
                .ok_or(r#"Scopes such as ["read","write"], in ASCII and without quotes"#)?,
            claims: claims(written.claims.unwrap_or_default()).ok_or(
                r#"Claims whose values are each a value, a list of them, or {"AnyOf":[…]}"#,
            )?,
            public_paths: texts(written.public_paths.as_ref())
                .filter(|paths| paths.iter().all(|it| is_plain_path(it)))
                .ok_or(r#"PublicPaths such as ["/health"], with no wildcard, query or space"#)?,
            claim_headers: claim_headers(written.claim_headers.unwrap_or_default())?,
            allows_internal: written.allow_internal.unwrap_or(false),
        })
    }

    /// Whether `raw_path` is a public path or below one. Servers decode and tidy paths differently,
    /// so it has to start exactly as written, and have no dot segment to lead out again.
    pub fn is_public(&self, raw_path: &str) -> bool {
        let covers = |public: &String| {
            let rest = raw_path.strip_prefix(public.as_str());
            rest.is_some_and(|it| it.is_empty() || it.starts_with('/') || public.ends_with('/'))
        };
        self.public_paths.iter().any(covers) && path::normalised(raw_path).is_some()
    }
}

impl Issuer {
    fn check(&self) -> Result<(), &'static str> {
        match &self.jwks_url {
            None if !is_url(&self.name) => {
                Err("an Issuer that is an https or http URL, or else a JwksUrl")
            }
            Some(_) if self.name.is_empty() => Err("an Issuer that is not empty"),
            Some(url) if !is_url(url) => {
                Err("a JwksUrl that is an https or http URL with no user name")
            }
            _ => Ok(()),
        }
    }
}

fn is_url(text: &str) -> bool {
    text.parse::<Uri>().is_ok_and(|url| {
        matches!(url.scheme_str(), Some("https" | "http"))
            && url.authority().is_some_and(|it| !it.as_str().contains('@'))
    })
}

fn is_plain_path(path: &str) -> bool {
    path.starts_with('/')
        && !path.contains(['*', '?', '#', ' ', ','])
        && path::normalised(path).is_some()
}

/// One value or a list, each as text. `None` if one is empty or has parts.
fn texts(value: Option<&Value>) -> Option<Vec<String>> {
    let text = |value: &Value| match value {
        Value::String(text) if !text.is_empty() => Some(text.clone()),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
        _ => None,
    };
    value.into_iter().flat_map(items).map(text).collect()
}

fn scopes(value: Option<&Value>) -> Option<Vec<String>> {
    let fits = |byte: u8| byte.is_ascii_graphic() && !b"\"\\".contains(&byte);
    let scope = |word: &str| word.bytes().all(fits).then(|| word.to_owned());
    let words = texts(value)?.join(" ");
    words.split_ascii_whitespace().map(scope).collect()
}

fn claims(written: BTreeMap<String, Value>) -> Option<Vec<(String, Vec<String>)>> {
    let mut claims = Vec::new();
    for (path, wanted) in written {
        let choice = wanted.as_object().filter(|it| it.len() == 1);
        let choice = choice.and_then(|it| it.get("AnyOf"));
        let values = texts(choice.or(Some(&wanted))).filter(|it| !it.is_empty())?;
        match choice {
            Some(_) => claims.push((path, values)),
            None => claims.extend(values.into_iter().map(|it| (path.clone(), vec![it]))),
        }
    }
    Some(claims)
}

fn claim_headers(written: BTreeMap<String, String>) -> Result<Vec<(String, HeaderName)>, String> {
    let mut pairs: Vec<(String, HeaderName)> = Vec::new();
    for (path, name) in written {
        let is_free = |name: &HeaderName| {
            !(name == AUTHORIZATION
                || headers::is_reserved(name)
                || headers::is_about_a_try(name)
                || pairs.iter().any(|(_, taken)| taken == name))
        };
        let header = name.parse().ok().filter(is_free).ok_or_else(|| {
            format!(
                "ClaimHeaders such as {{\"sub\":\"X-User\"}}, each to a header of its own that is not \
                 Authorization or a framing, hop-by-hop or forwarding header ({name:?} is not)"
            )
        })?;
        pairs.push((path, header));
    }
    Ok(pairs)
}
