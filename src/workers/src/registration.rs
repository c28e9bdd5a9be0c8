//! What a worker says of itself, and the function's settings that follow from it.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use slimgate_model::{FunctionName, FunctionSpec, PathRule, Subscription, Visibility};

/// How long a worker has to answer, unless its `configuration` says otherwise.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);
const DEFAULT_PARALLEL_CALLS: u32 = 10;

/// The payload of a registration, as it came. Null means the default everywhere.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Declared {
    function_name: FunctionName,
    configuration: Option<Configuration>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Configuration {
    depends_on: Option<Vec<String>>,
    subscribe_events: Option<Vec<Event>>,
    default_visibility: Option<String>,
    paths_start_with_visibility: Option<Vec<Path>>,
    configuration: Option<String>,
    replicas_start_as_soon_as_one_function_retrieve_a_request: Option<bool>,
    number_parallel_request: Option<u32>,
    number_parallel_request_per_pod: Option<u32>,
    default_trust: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Event {
    name: String,
    visibility: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Path {
    path: String,
    visibility: Option<String>,
}

/// A registration that has been checked. It travels between nodes as it was declared.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "Declared", into = "Declared")]
pub(crate) struct Registration {
    declared: Declared,
    pub(crate) spec: FunctionSpec,
    /// Each key with its value in a normal form, to compare two workers by.
    terms: [(&'static str, Vec<String>); 9],
}

impl Registration {
    pub(crate) fn name(&self) -> &FunctionName {
        &self.declared.function_name
    }

    /// The first key in which the two differ.
    pub(crate) fn difference(&self, other: &Self) -> Option<&'static str> {
        let mut pairs = self.terms.iter().zip(&other.terms);
        Some(pairs.find(|(ours, theirs)| ours != theirs)?.0.0)
    }
}

impl From<Registration> for Declared {
    fn from(registration: Registration) -> Self {
        registration.declared
    }
}

impl TryFrom<Declared> for Registration {
    type Error = String;

    fn try_from(declared: Declared) -> Result<Self, String> {
        let given = declared.configuration.clone().unwrap_or_default();
        let count = |key, count: Option<u32>| match count {
            Some(0) => Err(format!("{key} is 0: expected 1 or more")),
            count => Ok(count.unwrap_or(DEFAULT_PARALLEL_CALLS)),
        };
        let subscription = |event: Event| Subscription {
            event: event.name,
            visibility: visibility(event.visibility),
        };
        let rule = |Path {
                        path,
                        visibility: word,
                    }| {
            PathRule::new(&path, visibility(word).unwrap_or(Visibility::Public)).ok_or_else(|| {
                format!(
                    "pathsStartWithVisibility has {path:?}: expected a plain prefix such as /admin"
                )
            })
        };
        let rules = given.paths_start_with_visibility.into_iter().flatten();
        let subscriptions = given.subscribe_events.into_iter().flatten();
        let mut spec = FunctionSpec {
            http_timeout: DEFAULT_TIMEOUT,
            visibility: visibility(given.default_visibility).unwrap_or(Visibility::Public),
            path_rules: rules.map(rule).collect::<Result<_, _>>()?,
            subscriptions: subscriptions.map(subscription).collect(),
            parallel_calls: count("numberParallelRequest", given.number_parallel_request)?,
            parallel_calls_per_replica: count(
                "numberParallelRequestPerPod",
                given.number_parallel_request_per_pod,
            )?,
            trusted: !is_word(given.default_trust.as_deref(), "Untrusted"),
            ..FunctionSpec::default()
        };
        spec.async_policy.timeout = DEFAULT_TIMEOUT;
        let json = given.configuration.unwrap_or_default();
        if !json.trim().is_empty() {
            (spec.configure(&json)).map_err(|it| format!("configuration: expected {it}"))?;
        }
        let starts_early = given.replicas_start_as_soon_as_one_function_retrieve_a_request;
        let terms = [
            term("dependsOn", given.depends_on.iter().flatten()),
            term("subscribeEvents", &spec.subscriptions),
            term("defaultVisibility", [spec.visibility]),
            term("pathsStartWithVisibility", &spec.path_rules),
            term("configuration", [json]),
            term(
                "replicasStartAsSoonAsOneFunctionRetrieveARequest",
                [starts_early.unwrap_or(false)],
            ),
            term("numberParallelRequest", [spec.parallel_calls]),
            term(
                "numberParallelRequestPerPod",
                [spec.parallel_calls_per_replica],
            ),
            term("defaultTrust", [spec.trusted]),
        ];
        Ok(Self {
            declared,
            spec,
            terms,
        })
    }
}

fn term(
    key: &'static str,
    values: impl IntoIterator<Item: std::fmt::Debug>,
) -> (&'static str, Vec<String>) {
    let mut values: Vec<_> = values.into_iter().map(|it| format!("{it:?}")).collect();
    values.sort_unstable();
    (key, values)
}

fn visibility(word: Option<String>) -> Option<Visibility> {
    let word = word.filter(|word| !word.trim().is_empty())?;
    Some(match is_word(Some(&word), "Private") {
        true => Visibility::Private,
        false => Visibility::Public,
    })
}

fn is_word(given: Option<&str>, word: &str) -> bool {
    given.is_some_and(|given| given.trim().eq_ignore_ascii_case(word))
}

#[cfg(test)]
mod properties {
    use proptest::prelude::*;
    use serde_json::{Value, json};
    use slimgate_fuzz::{altered, seeded};

    use super::*;

    fn valid() -> Value {
        json!({"functionName": "job", "configuration": {
            "dependsOn": ["api"], "defaultVisibility": "Private", "numberParallelRequest": 2,
            "subscribeEvents": [{"name": "a", "visibility": "Public"}],
            "pathsStartWithVisibility": [{"path": "/a", "visibility": "Private"}, {"path": "b"}],
            "configuration": r#"{"DefaultSync":{"HttpTimeout":7}}"#,
        }})
    }

    proptest! {
        #![proptest_config(seeded(300))]

        #[test]
        fn another_node_reads_a_registration_as_the_first_did(
            given in altered(Just(valid()), "numberParallelRequestPerPod¦defaultTrust¦visibility", json!(["..", "/*", "{}"])),
        ) {
            if let Ok(ours) = serde_json::from_value::<Registration>(given) {
                let theirs: Registration = serde_json::from_value(json!(ours)).unwrap();
                prop_assert_eq!(ours.difference(&theirs), None);
                prop_assert!(ours.spec.parallel_calls.min(ours.spec.parallel_calls_per_replica) > 0);
                prop_assert_eq!(ours.spec, theirs.spec);
            }
        }
    }
}
