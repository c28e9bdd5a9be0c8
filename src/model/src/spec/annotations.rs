//! Annotations to a [`FunctionSpec`].

use std::time::Duration;

use super::{AuthChoice, FunctionSpec, PathRule, Protocol, RateLimit, Subscription, Visibility};
use crate::Dependency;

/// An annotation that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{name} is {value:?}: expected {expected}")]
pub struct AnnotationError {
    /// The annotation's full name.
    pub name: String,
    /// Its value.
    pub value: String,
    /// What would have been right.
    pub expected: String,
}

/// Applies one annotation's value, or says what was expected.
type Apply = fn(&mut FunctionSpec, &str) -> Result<(), String>;

/// It cannot be blank: a template whose variable is unset would leave the function open.
pub(super) const AUTH: &str = "SlimGate/Auth";

const ANNOTATIONS: &[(&str, Apply)] = &[
    // The orchestrator reads this one to tell functions from other workloads.
    ("SlimFaas/Function", |_, _| Ok(())),
    ("SlimFaas/ReplicasMin", |spec, value| {
        number(value, 0).map(|count| spec.replicas_min = count)
    }),
    ("SlimFaas/ReplicasAtStart", |spec, value| {
        number(value, 0).map(|count| spec.replicas_at_start = count)
    }),
    (
        "SlimFaas/TimeoutSecondBeforeSetReplicasMin",
        |spec, value| {
            number(value, 0).map(|seconds| spec.idle_timeout = Duration::from_secs(seconds.into()))
        },
    ),
    ("SlimFaas/Schedule", super::schedule::apply),
    ("SlimFaas/Scale", super::scale::apply),
    ("SlimFaas/DependsOn", |spec, value| {
        spec.depends_on = Dependency::list(value).ok_or("a list such as api,processes:redis")?;
        Ok(())
    }),
    (
        "SlimFaas/ReplicasStartAsSoonAsOneFunctionRetrieveARequest",
        |spec, value| {
            let flag = value.to_ascii_lowercase().parse();
            spec.wakes_with_any_call = flag.map_err(|_| "true or false")?;
            Ok(())
        },
    ),
    ("SlimFaas/DefaultVisibility", |spec, value| {
        visibility(value).map(|visibility| spec.visibility = visibility)
    }),
    ("SlimFaas/PathsStartWithVisibility", |spec, value| {
        let rules: Result<_, _> = list(value).map(path_rule).collect();
        rules.map(|rules| spec.path_rules = rules)
    }),
    ("SlimFaas/DefaultTrust", trust),
    ("SlimFaas/DefaultTrusted", trust),
    ("SlimGate/Trusted", |spec, value| {
        let flag = value.to_ascii_lowercase().parse::<bool>();
        spec.trusted &= flag.map_err(|_| "true or false")?;
        Ok(())
    }),
    ("SlimFaas/Configuration", FunctionSpec::configure),
    ("SlimFaas/NumberParallelRequest", |spec, value| {
        number(value, 1).map(|calls| spec.parallel_calls = calls)
    }),
    ("SlimFaas/NumberParallelRequestPerPod", |spec, value| {
        number(value, 1).map(|calls| spec.parallel_calls_per_replica = calls)
    }),
    ("SlimFaas/SubscribeEvents", |spec, value| {
        let subscriptions: Result<_, _> = list(value).map(subscription).collect();
        subscriptions.map(|subscriptions| spec.subscriptions = subscriptions)
    }),
    ("SlimGate/WakeOnEvent", |spec, value| {
        let wakes = value.to_ascii_lowercase().parse();
        spec.wakes_on_event = wakes.map_err(|_| "true or false")?;
        Ok(())
    }),
    (AUTH, |spec, value| {
        AuthChoice::parse(value).map(|choice| spec.auth = choice)
    }),
    ("SlimGate/RateLimit", |spec, value| {
        RateLimit::parse(value).map(|limit| spec.rate_limit = Some(limit))
    }),
    ("SlimGate/MaxConcurrency", |spec, value| {
        number(value, 1).map(|calls| spec.max_concurrency = Some(calls))
    }),
    ("SlimGate/ProbePaths", |spec, value| {
        let paths: Result<_, _> = list(value).map(plain_path).collect();
        paths.map(|paths| spec.probe_paths = paths)
    }),
    ("SlimGate/Mcp", |spec, value| {
        plain_path(value).map(|path| spec.mcp_path = Some(path))
    }),
    ("SlimGate/OpenApi", |spec, value| {
        document(value).map(|place| spec.open_api = Some(place))
    }),
    ("SlimGate/McpTools", |spec, value| {
        value.parse().map(|rules| spec.tool_rules = rules)
    }),
    ("SlimGate/Hosts", |spec, value| {
        spec.hosts = list(value).map(str::parse).collect::<Result<_, &str>>()?;
        Ok(())
    }),
    ("SlimGate/WaitingPage", |spec, value| {
        let flag = value.to_ascii_lowercase().parse();
        spec.has_waiting_page = flag.map_err(|_| "true or false")?;
        Ok(())
    }),
    ("SlimGate/McpSharedLists", |spec, value| {
        let is_shared = value.to_ascii_lowercase().parse();
        spec.shares_mcp_lists = is_shared.map_err(|_| "true or false")?;
        Ok(())
    }),
    ("SlimGate/Kafka", |spec, value| {
        super::KafkaBinding::list(value).map(|bindings| spec.kafka = bindings)
    }),
    ("SlimGate/Protocol", |spec, value| {
        spec.protocol = match value.to_ascii_lowercase().as_str() {
            "auto" => Protocol::Auto,
            "http1" => Protocol::Http1,
            "http2" | "h2c" => Protocol::Http2,
            _ => return Err("auto, http1 or http2".into()),
        };
        Ok(())
    }),
];

impl FunctionSpec {
    /// Parses annotations, and reports every bad one. A blank value means the default.
    ///
    /// A name that looks like a slip for one of ours is an error, because ignoring a misspelt
    /// visibility would leave a function open. Other `SlimFaas/` names go to [`Self::ignored`].
    pub fn from_annotations<'a>(
        annotations: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<Self, Vec<AnnotationError>> {
        let mut spec = Self::default();
        let mut errors = Vec::new();
        for (name, value) in annotations {
            if let Err(expected) = apply(&mut spec, name, value.trim()) {
                errors.push(AnnotationError {
                    name: name.to_owned(),
                    value: value.to_owned(),
                    expected,
                });
            }
        }
        // Both would be served at `/mcp/{function}`.
        if spec.mcp_path.is_some() && spec.open_api.take().is_some() {
            spec.ignored.push("SlimGate/OpenApi".into());
        }
        if errors.is_empty() {
            Ok(spec)
        } else {
            Err(errors)
        }
    }
}

fn apply(spec: &mut FunctionSpec, name: &str, value: &str) -> Result<(), String> {
    if let Some((_, apply)) = ANNOTATIONS.iter().find(|(known, _)| *known == name) {
        return if value.is_empty() && name != AUTH {
            Ok(())
        } else {
            apply(spec, value)
        };
    }
    spec.scrape.note(name, value);
    let lower = name.to_ascii_lowercase();
    // It is spelt nearly as the minimum is, which would be the worst advice.
    if lower == "slimfaas/replicasmax" {
        return Err("the key ReplicaMax, inside SlimFaas/Scale".into());
    }
    if let Some(meant) = meant(name) {
        return Err(format!("the name {meant}"));
    }
    if lower.starts_with("slimgate/") {
        let ours: Vec<_> = known().filter(|it| it.starts_with("SlimGate/")).collect();
        return Err(format!("one of the names {}", ours.join(", ")));
    }
    if lower.starts_with("slimfaas/") {
        spec.ignored.push(name.to_owned());
    }
    Ok(())
}

fn known() -> impl Iterator<Item = &'static str> {
    ANNOTATIONS.iter().map(|(known, _)| *known)
}

/// The annotation that `name` is, or looks like a slip for.
pub(super) fn meant(name: &str) -> Option<&'static str> {
    let lower = name.to_ascii_lowercase();
    let is_near = |known: &&str| {
        let known = known.to_ascii_lowercase();
        let other_prefix = lower.starts_with("slim")
            && lower.split_once('/').map(|it| it.1) == known.split_once('/').map(|it| it.1);
        other_prefix
            || (lower.len().abs_diff(known.len()) <= 2
                && strsim::damerau_levenshtein(&lower, &known) <= 2)
    };
    (known().find(|it| *it == name)).or_else(|| known().find(is_near))
}

/// Whether an annotation of this name leaves a trace in a spec.
pub(super) fn is_read(name: &str) -> bool {
    let lower = name.to_ascii_lowercase();
    lower.starts_with("slim") || lower.starts_with("prometheus.io/")
}

fn number(value: &str, least: u32) -> Result<u32, String> {
    let number = value.parse().ok().filter(|&number| number >= least);
    number.ok_or_else(|| format!("a whole number from {least} to {}", u32::MAX))
}

fn list(value: &str) -> impl Iterator<Item = &str> {
    value.split(',').map(str::trim).filter(|it| !it.is_empty())
}

fn visibility(value: &str) -> Result<Visibility, String> {
    match value.trim().to_ascii_lowercase().as_str() {
        "public" | "0" => Ok(Visibility::Public),
        "private" | "1" => Ok(Visibility::Private),
        _ => Err("Public or Private".into()),
    }
}

fn trust(spec: &mut FunctionSpec, value: &str) -> Result<(), String> {
    // The annotation has two names. If they disagree, the safer one holds.
    spec.trusted &= match value.to_ascii_lowercase().as_str() {
        "trusted" | "0" => true,
        "untrusted" | "1" => false,
        _ => return Err("Trusted or Untrusted".into()),
    };
    Ok(())
}

fn path_rule(entry: &str) -> Result<PathRule, String> {
    let expected = || "a list such as Private:/admin,Public:/docs".to_owned();
    let (visibility, prefix) = match entry.split_once(':') {
        // A misspelt `Private:` must not become a public rule.
        Some((word, prefix)) if !word.starts_with('/') => {
            (visibility(word).map_err(|_| expected())?, prefix.trim())
        }
        _ => (Visibility::Public, entry),
    };
    // Nor must one that is in the wrong place, or that has lost its colon or the comma before it.
    let lower = prefix.to_ascii_lowercase();
    let is_garbled = (lower.contains("private:") || lower.contains("public:"))
        || lower.ends_with(":private")
        || (prefix == entry && lower.starts_with("private"));
    PathRule::new(prefix, visibility)
        .filter(|_| !is_garbled)
        .ok_or_else(|| format!("{}, with plain prefixes and commas", expected()))
}

fn plain_path(value: &str) -> Result<String, String> {
    if value.starts_with('/') && !value.contains(['?', '#', ' ']) {
        Ok(value.to_owned())
    } else {
        Err("a path that starts with / and has no query".into())
    }
}

fn document(value: &str) -> Result<String, String> {
    let is_usable = |uri: http::Uri| match uri.scheme_str() {
        Some("http" | "https") => uri.authority().is_some_and(|it| !it.as_str().contains('@')),
        _ => value.starts_with('/'),
    };
    match value.parse().is_ok_and(is_usable) {
        true => Ok(value.to_owned()),
        false => Err("a path such as /openapi.json, or an http or https URL with no user".into()),
    }
}

fn subscription(entry: &str) -> Result<Subscription, String> {
    let expected = || "a list such as Public:created,Private:audit,deleted".to_owned();
    let (visibility, event) = match entry.split_once(':') {
        // A misspelt `Private:` must not open the event to everyone.
        Some((word, event)) => (
            Some(visibility(word).map_err(|_| expected())?),
            event.trim(),
        ),
        None => (None, entry),
    };
    match event.is_empty() {
        true => Err(expected()),
        false => Ok(Subscription {
            event: event.to_owned(),
            visibility,
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_in_any_case_and_blank_is_the_default() {
        let spec = FunctionSpec::from_annotations([
            ("SlimFaas/ReplicasMin", " 2 "),
            ("SlimFaas/ReplicasAtStart", ""),
            ("SlimFaas/DefaultVisibility", "pRIVATE"),
            ("SlimFaas/DefaultTrusted", "untrusted"),
            ("SlimFaas/DefaultTrust", "Trusted"),
            (
                "SlimFaas/Configuration",
                r#"{"DefaultSync":{"HttpTimeout":7},"DefaultAsync":{}}"#,
            ),
            ("SlimFaas/Colour", "a"),
            ("SlimGate/ProbePaths", "/health, /live,"),
            ("example.com/team", "shop"),
        ]);
        let expected = FunctionSpec {
            replicas_min: 2,
            visibility: Visibility::Private,
            trusted: false,
            http_timeout: Duration::from_secs(7),
            probe_paths: vec!["/health".into(), "/live".into()],
            ignored: vec!["SlimFaas/Colour".into()],
            ..FunctionSpec::default()
        };
        assert_eq!(spec, Ok(expected));
    }

    #[test]
    fn either_way_of_refusing_trust_holds() {
        for (trust, trusted, expected) in [
            ("Trusted", "False", false),
            ("Trusted", "nope", false),
            ("Untrusted", "true", false),
            ("Trusted", "true", true),
        ] {
            let both = [
                ("SlimFaas/DefaultTrust", trust),
                ("SlimGate/Trusted", trusted),
            ];
            let (spec, _) = crate::Declared::default().read(both);
            assert_eq!(spec.trusted, expected, "{both:?}");
        }
    }

    #[test]
    fn every_bad_annotation_is_reported_with_what_was_expected() {
        let cases = [
            ("SlimFaas/ReplicasMin", "-1", "a whole number from 0"),
            ("SlimGate/MaxConcurrency", "0", "a whole number from 1"),
            ("SlimFaas/DefaultVisibility", "Secret", "Public or Private"),
            (
                "SlimFaas/DefaultVisibilty",
                "Private",
                "SlimFaas/DefaultVisibility",
            ),
            (
                "slimfaas/defaultvisibility",
                "Private",
                "SlimFaas/DefaultVisibility",
            ),
            (
                "SlimGate/DefaultVisibility",
                "Private",
                "SlimFaas/DefaultVisibility",
            ),
            (
                "SlimFaas/PathsStartWithVisibility",
                "Privat:/a",
                "Private:/admin",
            ),
            (
                "SlimFaas/PathsStartWithVisibility",
                "Private:/a/*",
                "plain prefixes",
            ),
            ("SlimFaas/Configuration", "{", "JSON"),
            ("SlimGate/Mcp", "mcp", "starts with /"),
            ("SlimGate/Password", "x", "one of the names"),
        ];
        let annotations = cases.map(|(name, value, _)| (name, value));
        let errors = FunctionSpec::from_annotations(annotations).unwrap_err();
        assert_eq!(errors.len(), cases.len());
        for (error, (name, value, expected)) in errors.iter().zip(cases) {
            assert_eq!((&*error.name, &*error.value), (name, value));
            assert!(error.expected.contains(expected), "{error}");
        }
    }
}
