//! `/mcp`: the tools of every source that the caller may use, each as `{source}_{tool}`.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use futures_util::future::join_all;
use http::HeaderMap;
use http::request::Parts;
use parking_lot::Mutex;
use serde_json::json;
use slimgate_layers::reply;
use slimgate_model::{Cause, FunctionName, Refusal};
use tokio::time::{Duration, Instant, timeout};

use super::Endpoint;
use super::rpc::{Asked, Failure, Reply};
use super::source::{Access, Source};
use crate::calls::tags;
use crate::documents::Purpose;
use crate::listed::Listed;
use crate::protocol::Error;
use crate::toolbox::Toolbox;
use crate::upstream::Server;

/// Many clients refuse a longer name.
const MAX_NAME_BYTES: usize = 64;
const MAX_PREFIX_BYTES: usize = 32;
/// How long a list waits for a source. A first list may have to wake it.
const PATIENCE: Duration = Duration::from_secs(20);
/// How long it waits for one that was slow to fail within the last `GRUDGE`.
const SHORT_PATIENCE: Duration = Duration::from_secs(1);
const GRUDGE: Duration = Duration::from_secs(300);

/// When each source last kept a list waiting in vain.
#[derive(Default)]
pub(super) struct Silent(Mutex<HashMap<FunctionName, Instant>>);

/// Cuts what is too long, with a hash of the whole so that names stay distinct and stable.
fn within(name: Cow<'_, str>, limit: usize) -> Cow<'_, str> {
    if name.len() <= limit {
        return name;
    }
    let (start, hash) = (
        &name[..name.floor_char_boundary(limit - 9)],
        blake3::hash(name.as_bytes()),
    );
    format!("{start}_{:.8}", hash.to_hex().as_str()).into()
}

fn prefix(source: &str) -> Cow<'_, str> {
    match source.contains('.') {
        true => within(source.replace('.', "-").into(), MAX_PREFIX_BYTES),
        false => within(source.into(), MAX_PREFIX_BYTES),
    }
}

fn prefixed(source: &Source, tool: &str) -> String {
    let name = format!("{}_{tool}", prefix(source.name().as_str()));
    within(name.into(), MAX_NAME_BYTES).into_owned()
}

fn is_picked(picked: Option<&[String]>, name: &str) -> bool {
    picked.is_none_or(|all| all.iter().any(|it| it.eq_ignore_ascii_case(name)))
}

impl Endpoint {
    /// A client signs in only when it is refused. So it is, unless it can use something as it is,
    /// and under a default rule unless it has a token that some rule accepts.
    pub(super) async fn enter_combined(
        &self,
        picked: Option<&[String]>,
        asker: &Parts,
    ) -> Result<(), Refusal> {
        let (caller, mut refused) = (tags(asker).caller(), None);
        if let Some(rule) = self.auth.default_rule().filter(|_| picked.is_none()) {
            match self
                .auth
                .judge_by(&rule, None, caller, &asker.headers)
                .await
            {
                Ok(_) => return Ok(()),
                Err(refusal) => refused = Some(refusal),
            }
        }
        let needs_token = refused.is_some();
        for source in self.sources(caller, |name| is_picked(picked, name)) {
            match self.enter(source, asker).await {
                Ok(access) if access.token.is_some() || !needs_token => return Ok(()),
                Ok(_) => {}
                Err(refusal) => refused = refused.or(Some(refusal)),
            }
        }
        refused.map_or(Ok(()), Err)
    }

    pub(super) async fn list_combined(
        &'static self,
        picked: Option<&[String]>,
        asked: Asked<'_>,
    ) -> Reply {
        let caller = tags(asked.asker).caller();
        let sources = self.sources(caller, |name| is_picked(picked, name));
        let lists = join_all(sources.iter().map(|it| self.in_time(it, asked.asker))).await;
        let (mut tools, mut names, mut diagnostics) = (Vec::new(), HashSet::new(), Vec::new());
        let mut diagnose = |name: &str, message: &str| {
            diagnostics.push(json!({ "function": name, "message": message }));
        };
        for (source, list) in sources.iter().zip(lists) {
            let name = source.name().as_str();
            let list = list.inspect_err(|refusal| {
                diagnose(name, refusal.detail());
                if refusal.status().is_server_error() {
                    let why = refusal.note().unwrap_or(refusal.detail());
                    reply::warn(caller.peer, &format!("{name} is left out of /mcp: {why}"));
                }
            });
            for mut tool in list.unwrap_or_default() {
                tool.name = prefixed(source, &tool.name);
                match names.insert(tool.name.clone()) {
                    true => tools.push(tool),
                    false => diagnose(name, &format!("An earlier tool is named {}.", tool.name)),
                }
            }
        }
        for name in picked.unwrap_or_default() {
            if !(sources.iter()).any(|it| it.name().as_str().eq_ignore_ascii_case(name)) {
                diagnose(name, "There are no tools of this name for this caller.");
            }
        }
        let members = match diagnostics.is_empty() {
            true => json!({}),
            false => json!({ "_meta": { "slimgate/diagnostics": diagnostics } }),
        };
        asked.list(tools.iter(), members)
    }

    async fn in_time(
        &'static self,
        source: &Source,
        asker: &Parts,
    ) -> Result<Vec<Listed>, Refusal> {
        let was_silent =
            (self.silent.0.lock().get(source.name())).is_some_and(|it| it.elapsed() < GRUDGE);
        let patience = if was_silent { SHORT_PATIENCE } else { PATIENCE };
        let tools = async {
            self.tools_of(&self.enter(source.clone(), asker).await?, asker)
                .await
        };
        let started = Instant::now();
        let listed = timeout(patience, tools).await.unwrap_or_else(|_| {
            let detail = format!("It gave no list within {} s.", patience.as_secs());
            Err(Refusal::new(Cause::NoAnswer, detail))
        });
        let mut silent = self.silent.0.lock();
        if listed.is_ok() {
            silent.remove(source.name());
        } else if !was_silent && started.elapsed() > SHORT_PATIENCE {
            silent.retain(|_, since| since.elapsed() < GRUDGE);
            silent.insert(source.name().clone(), Instant::now());
        }
        listed
    }

    async fn tools_of(
        &'static self,
        access: &Access,
        asker: &Parts,
    ) -> Result<Vec<Listed>, Refusal> {
        match &access.source {
            Source::Api(owner) => {
                let toolbox = self.documents.get(owner, Purpose::Combined).await?;
                Ok(access.shown(&toolbox).cloned().collect())
            }
            Source::Server(server) => {
                let (upstreams, headers) = (&self.calls.upstreams, self.headers_for(access, asker));
                let tools = self
                    .servers
                    .tools(upstreams, server, asker, headers)
                    .await?;
                let tools = tools.iter().filter_map(Listed::of);
                Ok(tools.filter(|it| access.filter.allows(&it.name)).collect())
            }
        }
    }

    fn headers_for(&self, access: &Access, asker: &Parts) -> HeaderMap {
        let mut headers = HeaderMap::new();
        self.calls.pass_on(asker, &mut headers, true);
        access.prepare(asker, &mut headers);
        headers
    }

    /// A name can start with the prefixes of several sources. As in the list, the first that has
    /// such a tool for this caller gets it.
    pub(super) async fn call_combined(
        &'static self,
        picked: Option<&[String]>,
        name: &str,
        asked: Asked<'_>,
    ) -> Result<Reply, Failure> {
        let fits = |source: &str| {
            let rest = name.strip_prefix(&*prefix(source));
            rest.is_some_and(|it| it.starts_with('_')) && is_picked(picked, source)
        };
        let mut refused = None;
        for source in self.sources(tags(asked.asker).caller(), fits) {
            match self.call_of(source, name, asked).await {
                Ok(Some(called)) => return called,
                Ok(None) => {}
                Err(refusal) => refused = refused.or(Some(refusal)),
            }
        }
        Err(refused.map_or_else(|| Error::unknown_tool(name).into(), Failure::Http))
    }

    /// The outer error means that nothing was called.
    async fn call_of(
        &'static self,
        source: Source,
        name: &str,
        asked: Asked<'_>,
    ) -> Result<Option<Result<Reply, Failure>>, Refusal> {
        let access = self.enter(source, asked.asker).await?;
        let source = &access.source;
        let rest = &name[prefix(source.name().as_str()).len() + 1..];
        // Only a name at the limit can have been cut.
        let may_be_cut = name.len() > MAX_NAME_BYTES - 4;
        let is_it = |tool: &str| tool == rest || (may_be_cut && prefixed(source, tool) == name);
        match source {
            Source::Api(owner) => {
                let find = |toolbox: &Toolbox| toolbox.listed.iter().position(|it| is_it(&it.name));
                match self.start(&access, owner, find, asked).await? {
                    Some(call) => Ok(Some(asked.finish(call).await)),
                    None => Ok(None),
                }
            }
            Source::Server(server) => {
                let (upstreams, headers) = (
                    &self.calls.upstreams,
                    self.headers_for(&access, asked.asker),
                );
                let tools = (self.servers)
                    .tools(upstreams, server, asked.asker, headers.clone())
                    .await?;
                let mut names = tools.iter().filter_map(|it| it.get("name")?.as_str());
                match names.find(|it| is_it(it)) {
                    Some(tool) if access.may_call(tool)? => {
                        Ok(Some(self.call_server(server, tool, headers, asked).await))
                    }
                    _ => Ok(None),
                }
            }
        }
    }

    async fn call_server(
        &self,
        server: &Server,
        tool: &str,
        mut headers: HeaderMap,
        asked: Asked<'_>,
    ) -> Result<Reply, Failure> {
        let meter = self.calls.metrics.meter(server.name().as_str(), tool);
        let mut tally = meter.begin(&tags(asked.asker).span, tool);
        let asker = super::relay::within_span(asked.asker, &tally.span, server, &mut headers);
        let stripped = self.without_tokens(server, &headers, asked.message.raw.as_bytes());
        let reparsed = stripped
            .as_deref()
            .map(crate::protocol::parse)
            .transpose()?;
        let message = reparsed.as_ref().map_or(asked.message, |it| &it.all()[0]);
        let upstreams = &self.calls.upstreams;
        let called = (self.servers)
            .call(
                upstreams,
                server,
                &asker,
                headers,
                tool,
                (message, asked.revision),
            )
            .await;
        tally.end(called.as_ref().map_or(true, |it| it.is_error));
        match called {
            Ok(called) => Ok((called.status, called.json.into_bytes())),
            Err(refusal) => {
                let result = crate::calls::as_result(refusal, tags(&asker).caller().peer)?;
                Ok(asked.result(&result))
            }
        }
    }
}
