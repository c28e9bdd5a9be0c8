//! What a user declares about a function.

mod annotations;
mod auth;
mod configuration;
mod declared;
mod kafka;
mod rate_limit;
mod scale;
mod schedule;
mod scrape;
mod tool_rules;

use std::time::Duration;

pub use annotations::AnnotationError;
pub use auth::{AuthChoice, AuthRule, Issuer};
pub use configuration::RetryPolicy;
pub use declared::Declared;
pub use kafka::KafkaBinding;
pub use rate_limit::{LimitBy, RateLimit};
pub use scale::{MetricType, Pace, Policy, ScaleSpec, Trigger, Unit};
pub use schedule::Schedule;
pub use scrape::ScrapeSpec;
pub use tool_rules::ToolRules;

use crate::{Dependency, FunctionName, HostPattern, path};

/// Who may use a function, a path or a route.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, utoipa::ToSchema)]
pub enum Visibility {
    /// Anyone.
    Public,
    /// Internal callers only.
    Private,
}

/// The visibility of every path that starts with a prefix.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PathRule {
    /// Starts with a slash, is decoded, and is in lower case.
    pub prefix: String,
    /// Who may call those paths.
    pub visibility: Visibility,
}

impl PathRule {
    /// `None` unless `prefix` is plain. A wildcard or a missing separator would match nothing, and
    /// leave open what it should close.
    pub fn new(prefix: &str, visibility: Visibility) -> Option<Self> {
        let is_odd = |it: char| {
            it.is_whitespace() || it.is_control() || "*?#|^\"{}[]\u{200b}\u{feff}".contains(it)
        };
        // No reading of a path keeps its parameters.
        if prefix.contains(is_odd) || path::decoded(prefix).contains(&b';') {
            return None;
        }
        let prefix = path::folded(&path::normalised(prefix)?);
        Some(Self { prefix, visibility })
    }
}

/// An event that a function is sent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subscription {
    /// The event's name.
    pub event: String,
    /// Who may publish it to this function. `None` means the function's own visibility.
    pub visibility: Option<Visibility>,
}

/// The HTTP version spoken to a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// HTTP/2 for gRPC calls, HTTP/1.1 for all others.
    Auto,
    /// Always HTTP/1.1.
    Http1,
    /// Always HTTP/2: h2c, or h2 over TLS.
    Http2,
}

/// A function's settings, parsed from its annotations.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FunctionSpec {
    /// `SlimFaas/ReplicasMin`: the size when idle.
    pub replicas_min: u32,
    /// `SlimFaas/ReplicasAtStart`: the size when woken.
    pub replicas_at_start: u32,
    /// `SlimFaas/TimeoutSecondBeforeSetReplicasMin`.
    pub idle_timeout: Duration,
    /// `SlimFaas/Schedule`.
    pub schedule: Option<Schedule>,
    /// `SlimFaas/Scale`.
    pub scale: ScaleSpec,
    /// The `prometheus.io/` annotations.
    pub scrape: ScrapeSpec,
    /// `SlimFaas/DependsOn`: what must run before it starts.
    pub depends_on: Vec<Dependency>,
    /// `SlimFaas/ReplicasStartAsSoonAsOneFunctionRetrieveARequest`: whether a call to any function
    /// counts as one to this.
    pub wakes_with_any_call: bool,
    /// `DefaultSync.HttpTimeout`: bounds the wait for a replica, then the wait for its answer.
    pub http_timeout: Duration,
    /// `DefaultAsync`.
    pub async_policy: RetryPolicy,
    /// `DefaultPublish`.
    pub publish_policy: RetryPolicy,
    /// `SlimFaas/NumberParallelRequest`: the most async calls that run at once.
    pub parallel_calls: u32,
    /// `SlimFaas/NumberParallelRequestPerPod`: the most that run on one replica.
    pub parallel_calls_per_replica: u32,
    /// `SlimFaas/SubscribeEvents`.
    pub subscriptions: Vec<Subscription>,
    /// `SlimGate/WakeOnEvent`: whether an event wakes it.
    pub wakes_on_event: bool,
    /// `SlimFaas/DefaultVisibility`.
    pub visibility: Visibility,
    /// `SlimFaas/PathsStartWithVisibility`. The first match wins.
    pub path_rules: Vec<PathRule>,
    /// `SlimFaas/DefaultTrust`: whether its replicas are internal callers.
    pub trusted: bool,
    /// `SlimGate/Auth`.
    pub auth: AuthChoice,
    /// `SlimGate/RateLimit`.
    pub rate_limit: Option<RateLimit>,
    /// `SlimGate/MaxConcurrency`: the most open calls on one replica.
    pub max_concurrency: Option<u32>,
    /// `SlimGate/ProbePaths`: paths whose GET and HEAD never wake it or keep it awake.
    pub probe_paths: Vec<String>,
    /// `SlimGate/Mcp`: the path of its MCP endpoint.
    pub mcp_path: Option<String>,
    /// `SlimGate/OpenApi`: its document, as a path on it or as a URL.
    pub open_api: Option<String>,
    /// `SlimGate/McpTools`.
    pub tool_rules: ToolRules,
    /// `SlimGate/Hosts`: the hosts that it serves at `/`.
    pub hosts: Vec<HostPattern>,
    /// `SlimGate/WaitingPage`: whether a browser is shown a page while it starts.
    pub has_waiting_page: bool,
    /// `SlimGate/McpSharedLists`: whether its MCP lists are the same for every caller.
    pub shares_mcp_lists: bool,
    /// `SlimGate/Kafka`: the lag that wakes it.
    pub kafka: Vec<KafkaBinding>,
    /// `SlimGate/Protocol`.
    pub protocol: Protocol,
    /// The names of annotations that were given and have no effect, to warn of.
    pub ignored: Vec<String>,
}

impl Default for FunctionSpec {
    fn default() -> Self {
        Self {
            replicas_min: 0,
            replicas_at_start: 1,
            idle_timeout: Duration::from_secs(300),
            schedule: None,
            scale: ScaleSpec::default(),
            scrape: ScrapeSpec::default(),
            depends_on: Vec::new(),
            wakes_with_any_call: false,
            http_timeout: Duration::from_secs(120),
            async_policy: RetryPolicy::default(),
            publish_policy: RetryPolicy::default(),
            parallel_calls: 10,
            parallel_calls_per_replica: 10,
            subscriptions: Vec::new(),
            wakes_on_event: false,
            visibility: Visibility::Public,
            path_rules: Vec::new(),
            trusted: true,
            auth: AuthChoice::Default,
            rate_limit: None,
            max_concurrency: None,
            probe_paths: Vec::new(),
            mcp_path: None,
            open_api: None,
            tool_rules: ToolRules::default(),
            hosts: Vec::new(),
            has_waiting_page: false,
            shares_mcp_lists: false,
            kafka: Vec::new(),
            protocol: Protocol::Auto,
            ignored: Vec::new(),
        }
    }
}

impl FunctionSpec {
    /// The functions among its dependencies.
    pub fn function_dependencies(&self) -> impl Iterator<Item = &FunctionName> {
        self.depends_on.iter().filter_map(Dependency::function)
    }

    /// The size that a call wakes the function to.
    pub fn awake_replicas(&self) -> u32 {
        self.replicas_at_start.max(self.replicas_min).max(1)
    }

    /// Who may call `raw_path`. The path is forwarded as it came and servers read it differently,
    /// so a public rule must cover both its strictest and its most forgiving reading, and a private
    /// one either. That also holds for a server that reads it some way in between.
    pub fn visibility_of(&self, raw_path: &str) -> Visibility {
        self.visibility_under(self.visibility, raw_path)
    }

    /// The same, with `default` for a path that no rule covers.
    pub fn visibility_under(&self, default: Visibility, raw_path: &str) -> Visibility {
        if self.path_rules.is_empty() {
            return default;
        }
        let Some(normal) = path::normalised(raw_path) else {
            return Visibility::Private;
        };
        let readings = [normal, path::decoded(raw_path)].map(|it| path::folded(&it));
        let rule = self.path_rules.iter().find(|rule| {
            let is_covered = |reading: &String| reading.starts_with(&rule.prefix);
            match rule.visibility {
                Visibility::Public => readings.iter().all(is_covered),
                Visibility::Private => readings.iter().any(is_covered),
            }
        });
        rule.map_or(default, |rule| rule.visibility)
    }
}

#[cfg(test)]
mod tests {
    use super::Visibility::{Private, Public};
    use super::*;

    fn spec(default: &str, rules: &str) -> FunctionSpec {
        let annotations = [
            ("SlimFaas/DefaultVisibility", default),
            ("SlimFaas/PathsStartWithVisibility", rules),
        ];
        FunctionSpec::from_annotations(annotations).unwrap()
    }

    #[test]
    fn the_first_plain_prefix_wins_in_any_case() {
        let spec = spec(
            "Public",
            "Public:/admin/help, Private:Admin,private:/Café,Private:/ΟΣ",
        );
        for (path, expected) in [
            ("/admin/help/1", Public),
            ("/ADMIN", Private),
            ("/administrator", Private),
            ("/CAF%C3%89", Private),
            ("/%CE%9F%CE%A3.json", Private),
            ("/", Public),
            ("/a%2Fb//c/", Public),
        ] {
            assert_eq!(spec.visibility_of(path), expected, "{path}");
        }
    }

    #[test]
    fn no_disguise_reaches_a_private_path() {
        let spec = spec("Public", "Public:/admin/help,Private:/admin");
        for path in [
            "//admin",
            "/x/../admin",
            "/x/%2e%2e/admin",
            "/x%2F..%2Fadmin",
            "/%61dmin",
            "/admin/../x",
            "/admin/help/../users",
            "/admin//help",
            "//admin/;x/help",
            "/;x%2Fy/admin",
        ] {
            assert_eq!(spec.visibility_of(path), Private, "{path}");
        }
    }

    #[test]
    fn a_rule_that_would_close_nothing_is_refused() {
        for rules in [
            "Private:/a;Private:/b",
            "Private:/a;/b",
            "Private:/a\t/b",
            "Private:/aPrivate:/b",
            "Private:/a?b=1",
            "Private:/a/{id}",
            "Private:\"/a\"",
            "Private/a",
            "Private=/a",
            "/a:Private",
        ] {
            let annotations = [("SlimFaas/PathsStartWithVisibility", rules)];
            assert!(
                FunctionSpec::from_annotations(annotations).is_err(),
                "{rules}"
            );
        }
        let spec = spec(
            "Public",
            "Private:/private/a:b,Private:private,Private:/c%7B",
        );
        for path in ["/private/a:b", "/private", "/c%7b"] {
            assert_eq!(spec.visibility_of(path), Private, "{path}");
        }
    }

    #[test]
    fn a_bare_rule_opens_a_path_of_a_private_function() {
        let spec = spec("Private", "/open");
        assert_eq!(spec.visibility_of("/open/1"), Public);
        for path in ["/", "/open/../secret", "//open"] {
            assert_eq!(spec.visibility_of(path), Private, "{path}");
        }
    }
}
