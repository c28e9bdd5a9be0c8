//! The query of `/mcp` and `/tools`.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use slimgate_model::{Cause, Refusal};
use url::Url;

use super::prompt::Prompt;
use crate::openapi::{Naming, Options};

/// Every parameter that is not blank.
#[derive(Default)]
pub(super) struct Query {
    /// The names in `functions`, if it is there at all.
    pub(super) functions: Option<Vec<String>>,
    pub(super) document: Option<Url>,
    pub(super) base: Option<Url>,
    pub(super) options: Options,
    pub(super) lifetime: Duration,
    pub(super) prompt: Prompt,
    /// Still in base64.
    pub(super) oauth: Option<String>,
}

impl Query {
    pub(super) fn parse(query: Option<&str>) -> Result<Self, Refusal> {
        let mut parsed = Self {
            lifetime: Duration::from_secs(20 * 60),
            ..Self::default()
        };
        parsed.options.naming = Naming::SlimFaas;
        let mut needs_document = false;
        for (name, value) in form_urlencoded::parse(query.unwrap_or_default().as_bytes()) {
            let (name, text) = (name.to_ascii_lowercase(), value.trim());
            let url = || {
                let url = Url::parse(text).ok().filter(|it| it.has_host());
                url.ok_or_else(|| bad(&name, "is not an absolute URL"))
            };
            match name.as_str() {
                "functions" => {
                    let names = text.split(',').map(str::trim).filter(|it| !it.is_empty());
                    (parsed.functions.get_or_insert_default()).extend(names.map(String::from));
                    continue;
                }
                "openapi_url" => parsed.document = Some(url()?),
                _ if text.is_empty() => continue,
                "base_url" => parsed.base = Some(url()?),
                "tool_prefix" => parsed.options.prefix = Some(text.into()),
                "structured_content" => {
                    parsed.options.structured_content = text.eq_ignore_ascii_case("true");
                }
                "cache_expiration" => {
                    let minutes = text.parse::<u16>();
                    let minutes = minutes.map_err(|_| bad(&name, "is not 0 to 65535 minutes"))?;
                    parsed.lifetime = Duration::from_secs(u64::from(minutes) * 60);
                }
                "mcp_prompt" => parsed.prompt = Prompt::new(decode(&name, &value)?)?,
                "oauth" => {
                    decode::<Map<String, Value>>(&name, &value)?;
                    parsed.oauth = Some(value.replace(' ', "+").trim().into());
                }
                _ => continue,
            }
            needs_document = true;
        }
        if !parsed.options.structured_content {
            parsed.prompt.drop_output_schemas();
        }
        match (&parsed.document, &parsed.functions) {
            // Or a misspelt name would get the tools of every function.
            (None, _) if needs_document => Err(bad("openapi_url", "is missing")),
            (Some(_), Some(_)) => Err(bad("functions", "does not go with openapi_url")),
            _ => Ok(parsed),
        }
    }
}

pub(super) fn bad(name: &str, fault: &str) -> Refusal {
    Refusal::new(Cause::BadRequest, format!("{name} {fault}."))
}

/// Base64 of JSON, in either alphabet. A `+` that was not escaped has become a space.
pub(super) fn decode<T: DeserializeOwned>(name: &str, text: &str) -> Result<T, Refusal> {
    let text = text.trim_end_matches(['=', '\r', '\n']);
    let text = text.replace([' ', '-'], "+").replace('_', "/");
    let json = (BASE64_STANDARD_NO_PAD.decode(text)).map_err(|_| bad(name, "is not base64"))?;
    let json = json.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&json);
    serde_json::from_slice(json).map_err(|_| bad(name, "does not hold a JSON object"))
}
