//! Lists and calls one server's tools for `/mcp`, whichever eras it and the caller speak.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, HeaderName, StatusCode};
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use serde_json::{Value, json};
use slimgate_model::{Cause, Refusal};
use tokio::time::Instant;

use super::answer::Answer;
use super::link::{Link, Way};
use super::lists::{discover, tools_in};
use super::talk::{LISTS, Talk, mirror};
use super::{Tool, learn};
use crate::era::{INITIALIZE, hello, offers_modern};
use crate::object::Object;
use crate::protocol::{Error, Message, Revision};

/// How long a list is used while its server could be asked at no cost to its sleep.
const FRESH_AWAKE: Duration = Duration::from_secs(10);
/// How long the same credentials are shown the same private list while its function sleeps.
const FRESH_ASLEEP: Duration = Duration::from_secs(3600);
const SEEN_BYTES: u64 = 64 << 20;

/// The answer to a `tools/call`.
#[derive(Debug)]
pub struct Called {
    /// The HTTP status to send it with.
    pub status: StatusCode,
    /// The whole JSON-RPC message.
    pub json: String,
    /// Whether it is an error, or a result that says that the tool failed.
    pub is_error: bool,
}

/// What a server offers one caller.
#[derive(Clone)]
pub(super) struct Offer {
    pub(super) tools: Arc<[Tool]>,
    is_modern: bool,
}

/// The offers that callers were made, by a hash of the server and of all that they showed it.
pub(super) struct Seen(Cache<blake3::Hash, Sighting, BySize>);

#[derive(Clone)]
struct Sighting {
    offer: Offer,
    at: Instant,
    bytes: usize,
}

#[derive(Clone)]
struct BySize;

impl Weighter<blake3::Hash, Sighting> for BySize {
    /// Parsed JSON takes several times its text.
    fn weight(&self, _: &blake3::Hash, sighting: &Sighting) -> u64 {
        256 + 6 * sighting.bytes as u64
    }
}

impl Seen {
    pub(super) fn new() -> Self {
        // So few items make one shard, in which the largest list still fits.
        Self(Cache::with_weighter(32, SEEN_BYTES, BySize))
    }
}

fn key(link: &Link) -> blake3::Hash {
    let revision = link.function().map(|it| it.workload().revision.clone());
    let mut hasher = blake3::Hasher::new();
    let mut add = |part: &[u8]| _ = hasher.update(part).update(b"\n");
    add(link.server.name().as_str().as_bytes());
    add(revision.unwrap_or_default().as_bytes());
    // What an old replica says must not stand for the new revision.
    let is_mixed = (link.function()).is_some_and(|it| learn::is_rolling_out(&link.shared, it));
    add(&[is_mixed.into()]);
    let of_one_request = [
        "x-request-id",
        "traceparent",
        "tracestate",
        "content-length",
    ];
    for (name, value) in &link.headers {
        if !of_one_request.contains(&name.as_str()) && !name.as_str().starts_with("mcp-") {
            add(name.as_ref());
            add(value.as_bytes());
        }
    }
    hasher.finalize()
}

pub(super) async fn offer(link: &Link) -> Result<Offer, Refusal> {
    let sleeper = link
        .function()
        .filter(|it| learn::can_sleep(&it.workload()));
    let lists = match sleeper {
        Some(function) => Some(learn::lists(&link.shared, function).await),
        None => None,
    };
    let is_asleep = sleeper.is_some_and(|it| it.ready_replicas() == 0);
    let stored = match lists {
        Some(Ok(lists)) => lists.tools(link).map(|tools| {
            let is_modern = lists.is_modern();
            tools.map(|tools| Offer { tools, is_modern })
        }),
        // It is dead, or no server. Without the store, though, it can still be asked.
        Some(Err(why)) if is_asleep && !is_of_the_store(&why) => return Err(why),
        _ => None,
    };
    if is_asleep && let Some(stored) = stored {
        return stored;
    }
    let (seen, key) = (&link.shared.seen.0, key(link));
    let fresh = if is_asleep { FRESH_ASLEEP } else { FRESH_AWAKE };
    if let Some(sighting) = seen.get(&key).filter(|it| it.at.elapsed() < fresh) {
        return Ok(sighting.offer);
    }
    let way = if stored.is_some() {
        Way::Quiet
    } else {
        Way::Call
    };
    match ask(link, way).await {
        Ok(sighting) => {
            seen.insert(key, sighting.clone());
            Ok(sighting.offer)
        }
        Err(refusal) => stored.unwrap_or(Err(refusal)),
    }
}

fn is_of_the_store(why: &Refusal) -> bool {
    matches!(
        why.cause(),
        Cause::StoreBusy | Cause::StoreFull | Cause::StoreUnavailable
    )
}

async fn ask(link: &Link, way: Way) -> Result<Sighting, Refusal> {
    let mut modern = Talk::modern(link, way);
    let is_modern = offers_modern(&discover(&mut modern).await?.message);
    let answer = match is_modern {
        true => modern.list(LISTS[0]).await?,
        false => legacy(link, way).await?.list(LISTS[0]).await?,
    };
    let tools = tools_in(&answer)?;
    Ok(Sighting {
        offer: Offer { tools, is_modern },
        at: Instant::now(),
        bytes: answer.message.to_string().len(),
    })
}

/// A session of its own, since what one caller leaves in a session is not for the next.
async fn legacy(link: &Link, way: Way) -> Result<Talk, Refusal> {
    let (talk, answer) = Talk::legacy(link, way, &hello(Revision::November2025.as_str())).await?;
    match answer.is_success() {
        true => Ok(talk),
        false => Err(answer.refusal(INITIALIZE)),
    }
}

pub(super) async fn call(
    link: Link,
    name: &str,
    message: &Message<'_>,
    revision: Revision,
) -> Result<Called, Refusal> {
    let offer = offer(&link).await?;
    let Some(tool) = offer.tools.iter().find(|it| it["name"] == name) else {
        let json = Error::unknown_tool(name).to_json(message.id);
        return Ok(Called {
            status: StatusCode::OK,
            json: String::from_utf8_lossy(&json).into_owned(),
            is_error: true,
        });
    };
    let params = message.params.and_then(|it| Object::parse(it.get()));
    let mut params = params.unwrap_or_default().with("name", name);
    // The caller is sent one answer, and nothing before it.
    params.edit("_meta", |it| it.remove("progressToken"));
    let mut talk = match offer.is_modern {
        true => Talk::modern(&link, Way::Call),
        false => legacy(&link, Way::Call).await?,
    };
    if let Some(schema) = tool
        .get("inputSchema")
        .filter(|it| offer.is_modern && mirrors(it))
    {
        let arguments = params.get(&["arguments"]).unwrap_or_default();
        mirror_arguments(schema, &arguments, &mut talk.headers);
    }
    let answer = Answer::read(talk.request("tools/call", params).await?).await?;
    if answer.is_denial() || answer.status >= 500 {
        return Err(answer.refusal("tools/call"));
    }
    let is_bad_request = revision.is_modern() && answer.status == 400;
    let mut answer = answer.message.with("id", message.id);
    answer.edit("result", |result| fit(result, revision));
    Ok(Called {
        status: if is_bad_request {
            StatusCode::BAD_REQUEST
        } else {
            StatusCode::OK
        },
        is_error: answer.has("error") || answer.get(&["result", "isError"]) == Some(true),
        json: answer.to_string(),
    })
}

/// Makes a tool's result one that a client of `revision` can read.
fn fit(result: &mut Object, revision: Revision) {
    let kind = result.get::<String>(&["resultType"]);
    if revision.is_modern() {
        return result.set("resultType", kind.as_deref().unwrap_or("complete"));
    }
    if kind.is_some_and(|it| it != "complete") {
        let text = "The tool needs input that only a client of revision 2026-07-28 can give here.";
        *result = (Object::default().with("isError", true))
            .with("content", json!([{ "type": "text", "text": text }]));
    }
    result.remove("resultType");
    if result.get::<Object>(&["structuredContent"]).is_none() {
        result.remove("structuredContent");
    }
}

const MIRRORED: &str = "x-mcp-header";

fn properties(schema: &Value) -> impl Iterator<Item = (&String, &Value)> {
    schema["properties"].as_object().into_iter().flatten()
}

fn mirrors(schema: &Value) -> bool {
    properties(schema).any(|(_, it)| it[MIRRORED].is_string() || mirrors(it))
}

/// A modern server refuses a call unless the arguments that it marks come as headers too.
fn mirror_arguments(schema: &Value, arguments: &Value, headers: &mut HeaderMap) {
    for (name, property) in properties(schema) {
        let text = match &arguments[name] {
            Value::Null | Value::Array(_) => continue,
            object @ Value::Object(_) => {
                mirror_arguments(property, object, headers);
                continue;
            }
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        let header = property[MIRRORED]
            .as_str()
            .map(|it| format!("mcp-param-{it}"));
        let header = header.and_then(|it| HeaderName::try_from(it).ok());
        headers.extend(header.map(|it| (it, mirror(&text))));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marked_arguments_are_mirrored_at_any_depth() {
        let inner = json!({ "properties": { "id": { MIRRORED: "Id" } } });
        let marked =
            json!({ "city": { MIRRORED: "City" }, "absent": { MIRRORED: "No" }, "of": inner });
        let arguments = json!({ "city": "é", "of": { "id": 7 }, "other": "x" });
        let mut headers = HeaderMap::new();
        mirror_arguments(&json!({ "properties": marked }), &arguments, &mut headers);
        assert_eq!(headers.len(), 2);
        assert_eq!(headers["mcp-param-city"], "=?base64?w6k=?=");
        assert_eq!(headers["mcp-param-id"], "7");
    }

    #[test]
    fn a_result_is_made_fit_for_its_callers_era() {
        let fitted = |result: &str, revision| {
            let mut result = Object::parse(result).unwrap();
            fit(&mut result, revision);
            result.to_string()
        };
        let (modern, legacy) = (Revision::July2026, Revision::November2025);
        let asking = r#"{"resultType":"input_required"}"#;
        assert_eq!(fitted(asking, modern), asking);
        assert!(fitted(asking, legacy).starts_with(r#"{"isError":true"#));
        assert_eq!(fitted("{}", modern), r#"{"resultType":"complete"}"#);
        let array = r#"{"resultType":"complete","structuredContent":[1],"n":1.10}"#;
        assert_eq!(fitted(array, legacy), r#"{"n":1.10}"#);
    }
}
