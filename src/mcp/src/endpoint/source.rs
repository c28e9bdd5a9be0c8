//! What is served under a name, and what one caller may use of it.

use std::sync::Arc;

use http::HeaderMap;
use http::header::WWW_AUTHENTICATE;
use http::request::Parts;
use slimgate_layers::auth::Auth;
use slimgate_model::{
    AuthRule, Caller, Cause, Function, FunctionName, FunctionSpec, Refusal, Token, ToolRules,
    Visibility,
};

use super::Endpoint;
use crate::calls::tags;
use crate::documents::Owner;
use crate::listed::Listed;
use crate::toolbox::{Toolbox, base_path};
use crate::upstream::{Remote, Server, ToolFilter};

/// Something that has tools.
#[derive(Clone)]
pub(super) enum Source {
    Api(Owner),
    Server(Server),
}

enum Kind<'a> {
    Function(&'a Function),
    Remote(&'a Remote),
}

impl Source {
    fn of(function: Arc<Function>) -> Option<Self> {
        let workload = function.workload();
        match (&workload.spec.mcp_path, &workload.spec.open_api) {
            (Some(_), _) => Some(Self::Server(Server::Function(function))),
            (_, Some(_)) => Some(Self::Api(Owner::Function(function))),
            _ => None,
        }
    }

    fn kind(&self) -> Kind<'_> {
        match self {
            Self::Api(Owner::Function(it)) | Self::Server(Server::Function(it)) => {
                Kind::Function(it)
            }
            Self::Api(Owner::Outside(api)) => Kind::Remote(&api.remote),
            Self::Server(Server::Remote(remote)) => Kind::Remote(remote),
        }
    }

    pub(super) fn name(&self) -> &FunctionName {
        match self.kind() {
            Kind::Function(function) => function.name(),
            Kind::Remote(remote) => &remote.name,
        }
    }

    /// Public if an outsider may use some of it.
    pub(super) fn visibility(&self) -> Visibility {
        let of_function = |spec: &FunctionSpec| match &spec.mcp_path {
            Some(path) => spec.visibility_of(path),
            None if (spec.path_rules.iter()).any(|it| it.visibility == Visibility::Public) => {
                Visibility::Public
            }
            None => spec.visibility,
        };
        match self.kind() {
            Kind::Function(function) => of_function(&function.workload().spec),
            Kind::Remote(remote) => remote.visibility,
        }
    }

    pub(super) fn tool_rules(&self) -> ToolRules {
        match self.kind() {
            Kind::Function(function) => function.workload().spec.tool_rules.clone(),
            Kind::Remote(remote) => remote.tool_rules.clone(),
        }
    }

    /// Whether the path rules hide some of its tools.
    pub(super) fn has_path_rules(&self) -> bool {
        matches!(self.kind(), Kind::Function(it) if !it.workload().spec.path_rules.is_empty())
    }
}

/// A source whose checks a caller has passed.
pub(super) struct Access {
    pub(super) source: Source,
    pub(super) filter: ToolFilter,
    /// The caller's token, if it met the source's rule.
    pub(super) token: Option<Arc<Token>>,
    rule: Option<Arc<AuthRule>>,
    caller: Caller,
}

impl Endpoint {
    /// A name of the settings goes before a function's.
    pub(super) fn source(&self, name: &str) -> Option<Source> {
        let mut remotes = self.remotes.iter();
        match remotes.find(|it| it.name().as_str().eq_ignore_ascii_case(name)) {
            Some(remote) => Some(remote.clone()),
            None => Source::of(self.catalog.get(name)?),
        }
    }

    /// The sources that are `wanted` and that `caller` may know of, by name.
    pub(super) fn sources(&self, caller: &Caller, wanted: impl Fn(&str) -> bool) -> Vec<Source> {
        let is_taken = |name: &str| {
            (self.remotes.iter()).any(|it| it.name().as_str().eq_ignore_ascii_case(name))
        };
        let functions =
            (self.catalog).select(|it| wanted(it.name().as_str()) && !is_taken(it.name().as_str()));
        let remotes = self.remotes.iter().filter(|it| wanted(it.name().as_str()));
        let all = remotes
            .cloned()
            .chain(functions.into_iter().filter_map(Source::of));
        let mut sources: Vec<_> = all.filter(|it| caller.sees(it.visibility())).collect();
        sources.sort_unstable_by(|a, b| a.name().cmp(b.name()));
        sources
    }

    pub(super) fn rule(&self, source: &Source) -> Option<Arc<AuthRule>> {
        match source.kind() {
            Kind::Function(function) => self.auth.rule(function),
            Kind::Remote(_) => self.auth.default_rule(),
        }
    }

    /// Checks the caller's token, before anything is fetched or woken for it.
    pub(super) async fn enter(&self, source: Source, asker: &Parts) -> Result<Access, Refusal> {
        let (caller, rule) = (*tags(asker).caller(), self.rule(&source));
        let mut token = None;
        if let Some(rule) = &rule {
            let path = match source.kind() {
                Kind::Function(function) => function.workload().spec.mcp_path.clone(),
                Kind::Remote(_) => None,
            };
            let judged = (self.auth).judge_by(rule, path.as_deref(), &caller, &asker.headers);
            token = Box::pin(judged).await?;
        }
        let rules = source.tool_rules();
        let needs_none =
            caller.is_admin || (caller.is_internal() && rule.iter().any(|it| it.allows_internal));
        let is_granted = |scope: &&str| needs_none || token.iter().any(|it| it.has_scope(scope));
        let scopes = rules.scopes().filter(is_granted).map(Into::into).collect();
        Ok(Access {
            source,
            filter: ToolFilter { rules, scopes },
            token,
            rule,
            caller,
        })
    }
}

impl Access {
    /// Does to the headers for a server what the auth layer would.
    pub(super) fn prepare(&self, asker: &Parts, headers: &mut HeaderMap) {
        let (rule, token) = match self.source.kind() {
            Kind::Function(_) => (self.rule.as_deref(), self.token.as_deref()),
            Kind::Remote(_) => (None, None),
        };
        Auth::prepare(rule, token, tags(asker).has_grant, headers);
    }

    /// The tools that the caller may list.
    pub(super) fn shown<'a>(
        &'a self,
        toolbox: &'a Toolbox,
    ) -> impl Iterator<Item = &'a Listed> + Clone {
        let is_shown = move |(index, tool): (usize, &'a Listed)| {
            (self.filter.allows(&tool.name) && self.reaches(toolbox, index)).then_some(tool)
        };
        toolbox.listed.iter().enumerate().filter_map(is_shown)
    }

    /// Whether the tool at `index` is on a path that the caller may use.
    pub(super) fn reaches(&self, toolbox: &Toolbox, index: usize) -> bool {
        match self.source.kind() {
            Kind::Function(function)
                if !self.caller.is_internal() && self.source.has_path_rules() =>
            {
                let base = base_path(&toolbox.bases[index]);
                let path = [base, toolbox.api.tools()[index].path()].concat();
                function.workload().spec.visibility_of(&path) == Visibility::Public
            }
            _ => true,
        }
    }

    /// Whether the caller may call `tool`. If more scopes would do, the refusal asks for them.
    pub(super) fn may_call(&self, tool: &str) -> Result<bool, Refusal> {
        if self.filter.allows(tool) {
            return Ok(true);
        }
        let (Some(needed), Some(rule)) = (self.filter.rules.scopes_for(tool), &self.rule) else {
            return Ok(false);
        };
        // A client replaces its token, so it must ask for what it has already too.
        let had = rule.scopes.iter().chain(&self.filter.scopes);
        let mut scopes: Vec<_> = had.map(String::as_str).chain(needed).collect();
        scopes.sort_unstable();
        scopes.dedup();
        let (cause, error) = match self.token.is_some() {
            true => (Cause::Forbidden, r#"error="insufficient_scope", "#),
            false => (Cause::Unauthorized, ""),
        };
        let scopes = scopes.join(" ");
        let challenge = format!(r#"Bearer {error}scope="{scopes}""#).try_into();
        Err(Refusal::new(
            cause,
            format!("The tool needs a token with the scopes {scopes}."),
        )
        .with_header(
            WWW_AUTHENTICATE,
            challenge.expect("scopes are visible ASCII"),
        ))
    }
}
