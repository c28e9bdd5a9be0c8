//! The section `SlimGate__Mcp`. An error here never repeats a value, since URLs hold keys too.

use std::collections::BTreeMap;
use std::path::absolute;

use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue};
use slimgate_mcp::upstream::Remote;
use slimgate_mcp::{Options, OutsideApi};
use slimgate_model::Visibility;
use url::Url;

use super::reader::Reader;
use super::source::Entry;
use super::value::{self, boolean, network, one_of, some};

const APIS: &str = "SlimGate__Mcp__Apis";
const SERVERS: &str = "SlimGate__Mcp__Servers";
const SHARED_KEYS: &str = "Token, Headers__<name>, PassToken, Visibility or Tools";

#[rustfmt::skip]
pub(super) fn read(r: &mut Reader) -> Options {
    let mut options = Options::default();
    r.set("SlimGate__PublicUrl", &mut options.public_url, some(prefix));
    r.list("SlimGate__Mcp__AllowedTargets", &mut options.guard.targets, prefix);
    r.list("SlimGate__Mcp__AllowedNetworks", &mut options.guard.networks, network);
    r.set("SlimGate__Mcp__PassTokenToTargets", &mut options.passes_token_to_targets, boolean);
    r.set("SlimGate__Mcp__StructuredContent", &mut options.structured_content, boolean);
    // Other programs read the second too, so no value is an error.
    for name in ["Cors__Origins", "CORS_ORIGINS"] {
        r.list(name, &mut options.origins, |text: &str| Ok::<_, String>(text.to_owned()));
    }
    options.apis = targets(r, APIS);
    options.servers = targets(r, SERVERS).into_iter().map(|it| it.remote).collect();
    for Remote { name, .. } in &options.servers {
        if options.apis.iter().any(|it| it.remote.name == *name) {
            r.report(format!("{name} is in both {APIS} and {SERVERS}: expected a name for each"));
        }
    }
    options
}

/// What has been read of one target so far.
#[derive(Default)]
struct Draft {
    url: Option<Url>,
    base_url: Option<Url>,
    headers: HeaderMap,
    passes_token: bool,
    is_public: bool,
    tool_rules: slimgate_model::ToolRules,
    has_fault: bool,
}

fn targets(r: &mut Reader, section: &str) -> Vec<OutsideApi> {
    let mut drafts = BTreeMap::<String, Draft>::new();
    for (key, entry) in r.section(section) {
        if entry.value.trim().is_empty() {
            continue;
        }
        let (name, key) = key.split_once("__").unwrap_or((&key, ""));
        let draft = drafts.entry(name.to_owned()).or_default();
        if let Err(expected) = draft.set(section == APIS, key, &entry) {
            draft.has_fault = true;
            r.report(format!("{entry} cannot be used: expected {expected}"));
        }
    }
    let needed = if section == APIS { "OpenApi" } else { "Url" };
    let mut targets = Vec::new();
    for (name, draft) in drafts.into_iter().filter(|(_, it)| !it.has_fault) {
        match (name.parse(), draft.url) {
            (Err(error), _) => r.report(format!("{section}: {error}")),
            (_, None) => r.report(format!("{section}__{name}__{needed} is missing")),
            (Ok(name), Some(url)) => targets.push(OutsideApi {
                base_url: draft.base_url,
                remote: Remote {
                    name,
                    url,
                    headers: draft.headers,
                    passes_token: draft.passes_token,
                    // Whoever calls it spends the operator's key.
                    visibility: match draft.is_public {
                        true => Visibility::Public,
                        false => Visibility::Private,
                    },
                    tool_rules: draft.tool_rules,
                },
            }),
        }
    }
    targets
}

impl Draft {
    fn set(&mut self, is_api: bool, key: &str, entry: &Entry) -> Result<(), String> {
        let text = entry.value.trim();
        match (key, key.strip_prefix("headers__")) {
            ("openapi", _) if is_api => self.url = Some(document(text)?),
            ("baseurl", _) if is_api => self.base_url = Some(url(text)?),
            ("url", _) if !is_api => self.url = Some(url(text)?),
            ("passtoken", _) => self.passes_token = boolean(text)?,
            ("tools", _) => self.tool_rules = text.parse()?,
            ("visibility", _) => {
                self.is_public = one_of(&[("Private", false), ("Public", true)])(text)?;
            }
            ("token", _) => {
                let line = format!("Bearer {}", value::token(text)?);
                self.headers.insert(AUTHORIZATION, secret(&line)?);
            }
            (_, Some(name)) => drop(
                self.headers
                    .insert(value::mapped_header(name)?, secret(text)?),
            ),
            // Ignoring a misspelt `Tools` would leave every tool open.
            _ if is_api => return Err(format!("{APIS}__<name>__OpenApi, BaseUrl, {SHARED_KEYS}")),
            _ => return Err(format!("{SERVERS}__<name>__Url, {SHARED_KEYS}")),
        }
        Ok(())
    }
}

fn secret(text: &str) -> Result<HeaderValue, String> {
    let mut value = HeaderValue::try_from(text).map_err(|_| "one line of text")?;
    value.set_sensitive(true);
    Ok(value)
}

fn url(text: &str) -> Result<Url, String> {
    let is_usable = |url: &Url| {
        matches!(url.scheme(), "http" | "https") && !url.authority().contains(['@', '*'])
    };
    let url = text.parse().ok().filter(is_usable);
    url.ok_or("an http or https URL with no user name or wildcard".into())
}

fn prefix(text: &str) -> Result<Url, String> {
    match text.contains(['?', '#', '*']) {
        true => Err("a URL with no query or wildcard, such as https://api.example.com/v1".into()),
        false => url(text),
    }
}

fn document(text: &str) -> Result<Url, String> {
    if text.contains("://") {
        return url(text);
    }
    let file = absolute(text).ok().filter(|it| it.is_file());
    (file.and_then(|it| Url::from_file_path(it).ok()))
        .ok_or("an http or https URL, or the path of a file that exists".into())
}
