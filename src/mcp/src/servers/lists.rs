//! What a function answered the gateway, and which of it a caller may be given.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};
use slimgate_model::{Cause, Refusal};

use super::Tool;
use super::answer::Answer;
use super::link::{Link, Way};
use super::talk::{LISTS, Talk};
use crate::era::{DISCOVER, INITIALIZE, hello, offers_modern};
use crate::object::Object;
use crate::protocol::{Revision, SESSION_ID};

/// The versions that `initialize` may ask for, newest first.
const LEGACY_VERSIONS: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];
const AGREED: [&str; 2] = ["result", "protocolVersion"];

/// Answers by method, refusals too: a client reads those to choose an era or to sign in. Only the
/// gateway's own requests, which have no credentials, fill it. It is stored as JSON.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Lists {
    modern: BTreeMap<String, Answer>,
    /// For the newest version that the server has.
    legacy: BTreeMap<String, Answer>,
    /// What the server agrees on when it is asked for an older version.
    versions: BTreeMap<String, String>,
    pub(super) has_sessions: bool,
    #[serde(skip)]
    tools: OnceLock<Result<Arc<[Tool]>, Refusal>>,
}

impl Lists {
    /// Asks the server for everything. What `before` knows of older versions is not asked again.
    pub(super) async fn fetch(
        link: &Link,
        way: Way,
        before: Option<&Self>,
    ) -> Result<Self, Refusal> {
        let mut lists = Self::default();
        let mut modern = Talk::modern(link, way);
        let discovery = discover(&mut modern).await?;
        if offers_modern(&discovery.message) {
            lists.modern = each_list(&mut modern).await?;
        }
        let (mut legacy, handshake) = Talk::legacy(link, way, &hello(LEGACY_VERSIONS[0])).await?;
        if let Some(newest) = handshake.message.get::<String>(&AGREED) {
            lists.has_sessions = legacy.headers.contains_key(&SESSION_ID);
            lists.legacy = each_list(&mut legacy).await?;
            lists.versions = match before.filter(|it| !it.versions.is_empty()) {
                Some(before) => before.versions.clone(),
                None => older_versions(link, way, &newest).await?,
            };
        } else if !offers_modern(&discovery.message) && !handshake.is_denial() {
            return Err(handshake.refusal(INITIALIZE));
        }
        lists.modern.insert(DISCOVER.into(), discovery);
        if handshake.is_lasting() {
            lists.legacy.insert(INITIALIZE.into(), handshake);
        }
        Ok(lists)
    }

    pub(super) fn is_modern(&self) -> bool {
        (self.modern.get(DISCOVER)).is_some_and(|it| offers_modern(&it.message))
    }

    pub(super) fn is_legacy(&self) -> bool {
        self.legacy.get(INITIALIZE).is_some_and(Answer::is_success)
    }

    /// The answer that the caller of `link` may be given.
    pub(super) fn answer(&self, link: &Link, is_modern: bool, method: &str) -> Option<&Answer> {
        let answer = self.era(is_modern).get(method)?;
        let is_shared = (link.function()).is_some_and(|it| it.workload().spec.shares_mcp_lists);
        // A legacy result has no scope, so the same server's modern one speaks for it.
        let twin = self.modern.get(if method == INITIALIZE {
            DISCOVER
        } else {
            method
        });
        let is_public = answer.is_public() || twin.is_some_and(Answer::is_public);
        // That a server lacks an era or a list is no secret. It holds if the rest is for everyone.
        let is_lack = !answer.is_success() && self.opening().is_some_and(Answer::is_public);
        let is_for_all = (is_shared || is_public || is_lack) && !answer.is_denial();
        (is_for_all || !link.has_credentials()).then_some(answer)
    }

    /// The answer to an `initialize` that asks for `version`.
    pub(super) fn handshake(&self, link: &Link, version: &str) -> Option<Answer> {
        let mut answer = self.answer(link, false, INITIALIZE)?.clone();
        if let Some(agreed) = self.versions.get(version) {
            answer.message.replace(&AGREED, agreed);
        }
        Some(answer)
    }

    pub(super) fn capabilities(&self, is_modern: bool) -> Option<Object> {
        let opening = if is_modern { DISCOVER } else { INITIALIZE };
        (self.era(is_modern).get(opening)?.message).get(&["result", "capabilities"])
    }

    /// The tools, or why there are none, if the caller of `link` may be told.
    pub(super) fn tools(&self, link: &Link) -> Option<Result<Arc<[Tool]>, Refusal>> {
        if let Some(denial) = self.opening().filter(|it| it.is_denial()) {
            return (!link.has_credentials()).then(|| Err(denial.refusal("the gateway")));
        }
        let answer = self.answer(link, self.is_modern(), LISTS[0].0)?;
        Some(self.tools.get_or_init(|| tools_in(answer)).clone())
    }

    pub(super) fn has_tool(&self, name: &str) -> bool {
        let answer = self.era(self.is_modern()).get(LISTS[0].0);
        let tools = answer.map(|answer| self.tools.get_or_init(|| tools_in(answer)));
        matches!(tools, Some(Ok(tools)) if tools.iter().any(|it| it["name"] == name))
    }

    /// Whether the lists of `kind`, such as `tools`, have the same items as in `other`.
    pub(super) fn agrees_with(&self, other: &Self, is_modern: bool, kind: &str) -> bool {
        let mut of_kind = LISTS.iter().filter(|(method, _)| method.starts_with(kind));
        of_kind.all(|(method, member)| {
            let items = |lists: &Self| {
                let answer = lists.era(is_modern).get(*method)?;
                answer.message.get::<serde_json::Value>(&["result", member])
            };
            items(self) == items(other)
        })
    }

    fn opening(&self) -> Option<&Answer> {
        match self.is_modern() {
            true => self.modern.get(DISCOVER),
            false => self.legacy.get(INITIALIZE),
        }
    }

    fn era(&self, is_modern: bool) -> &BTreeMap<String, Answer> {
        if is_modern {
            &self.modern
        } else {
            &self.legacy
        }
    }
}

/// A server that has never heard of discovery may answer it with anything, or hang up.
pub(super) async fn discover(talk: &mut Talk) -> Result<Answer, Refusal> {
    match talk.ask(DISCOVER, Object::default()).await {
        Ok(answer) if answer.is_lasting() => return Ok(answer),
        Err(refusal) if refusal.cause() != Cause::NoAnswer => return Err(refusal),
        _ => {}
    }
    let version = Revision::July2026.as_str();
    let message = format!("The server does not speak revision {version}.");
    Ok(Answer {
        status: 400,
        challenge: None,
        message: Object::failure(rmcp::model::ErrorCode::INVALID_REQUEST, &message),
    })
}

/// The tools in an answer to `tools/list`. A server without that method has none.
pub(super) fn tools_in(answer: &Answer) -> Result<Arc<[Tool]>, Refusal> {
    let code = answer.message.get(&["error", "code"]);
    let listed = answer
        .message
        .get::<Vec<serde_json::Value>>(&["result", "tools"]);
    let named = |tool| match tool {
        serde_json::Value::Object(tool) if tool.get("name")?.is_string() => Some(tool),
        _ => None,
    };
    match listed {
        Some(listed) => Ok(listed.into_iter().filter_map(named).collect()),
        None if code == Some(rmcp::model::ErrorCode::METHOD_NOT_FOUND) => Ok(Arc::default()),
        None => Err(answer.refusal(LISTS[0].0)),
    }
}

/// Those without a capability too, since some clients ask for every list. One that is too large or
/// broken is left for the server to answer.
async fn each_list(talk: &mut Talk) -> Result<BTreeMap<String, Answer>, Refusal> {
    let mut answers = BTreeMap::new();
    for list in LISTS {
        match talk.list(list).await {
            Ok(answer) if answer.is_lasting() => drop(answers.insert(list.0.to_owned(), answer)),
            Err(refusal) if refusal.cause() != Cause::NoAnswer => return Err(refusal),
            Ok(answer) => warn(list.0, &answer.refusal(list.0)),
            Err(refusal) => warn(list.0, &refusal),
        }
    }
    Ok(answers)
}

fn warn(method: &str, why: &Refusal) {
    tracing::warn!(method, %why, "an MCP list is not kept, so asking for it wakes its function");
}

async fn older_versions(
    link: &Link,
    way: Way,
    newest: &str,
) -> Result<BTreeMap<String, String>, Refusal> {
    let mut versions = BTreeMap::new();
    for version in LEGACY_VERSIONS.into_iter().filter(|it| *it < newest) {
        let (_, answer) = Talk::legacy(link, way, &hello(version)).await?;
        versions.extend(
            answer
                .message
                .get(&AGREED)
                .map(|it| (version.to_owned(), it)),
        );
    }
    Ok(versions)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_lists_keep_their_bytes() {
        let golden = concat!(
            r#"{"modern":{"server/discover":{"status":401,"challenge":"Bearer","#,
            r#""message":{"jsonrpc":"2.0","error":{"code":-32600,"message":"no"}}}},"#,
            r#""legacy":{},"versions":{"2024-11-05":"2025-03-26"},"has_sessions":true}"#,
        );
        let lists: Lists = serde_json::from_str(golden).unwrap();
        assert!(lists.has_sessions && lists.modern[DISCOVER].is_denial());
        assert_eq!(serde_json::to_string(&lists).unwrap(), golden);
    }
}
