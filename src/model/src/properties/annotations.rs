use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value, json};
use slimgate_fuzz::{altered, mistyped, seeded};

use crate::{AuthChoice, Declared, FunctionSpec, Visibility};

const WORDS: &str = ",¦:¦;¦/¦*¦!¦=¦.¦\"¦[¦]¦{¦}¦%¦\n¦Private¦a¦9";
const KEYS: &str = "Burst¦Value¦Time¦Type¦AnyOf¦JwksUrl¦TokenFile¦Policies¦Other";

fn valid() -> Vec<(String, Value)> {
    let pace = json!({"StabilizationWindowSeconds": 5,
        "Policies": [{"Type": "Pods", "Value": 2, "PeriodSeconds": 10}]});
    let retries = json!({"HttpTimeout": 5, "TimeoutRetries": [1, 2], "HttpStatusRetries": [503]});
    let all = json!({
        "SlimFaas/ReplicasMin": "1",
        "SlimFaas/DependsOn": "api, processes:redis",
        "SlimFaas/DefaultVisibility": "Public",
        "SlimFaas/DefaultTrust": "Trusted",
        "SlimFaas/PathsStartWithVisibility": "Public:/a/b,Private:/a,/c",
        "SlimFaas/SubscribeEvents": "Public:created,deleted",
        "SlimFaas/Configuration": {"DefaultSync": {"HttpTimeout": 7}, "DefaultAsync": retries},
        "SlimFaas/Schedule": schedule(),
        "SlimFaas/Scale": {"ReplicaMax": 4, "ScrapeIntervalMilliseconds": 1000,
            "Triggers": [{"MetricType": "Value", "Query": "sum(a)", "Threshold": 2}],
            "Behavior": {"ScaleUp": pace, "ScaleDown": pace}},
        "SlimGate/Auth": {"Issuer": "https://id.test", "Audience": ["shop"], "Scopes": "a b",
            "Claims": {"role": {"AnyOf": ["x", 1]}}, "PublicPaths": ["/health"],
            "ClaimHeaders": {"sub": "X-User"}},
        "SlimGate/RateLimit": {"PerSecond": 0.5, "Burst": 20, "By": "address"},
        "SlimGate/Kafka": [{"Topic": "orders", "ConsumerGroupId": "g", "CooldownSeconds": 1}],
        "SlimGate/Hosts": "a.test,*.b.test",
        "SlimGate/Mcp": "/mcp",
        "SlimGate/OpenApi": "https://a.test/openapi.json",
        "SlimGate/McpTools": "get_*, !get_secret, put_*=write",
    });
    all.as_object().cloned().into_iter().flatten().collect()
}

fn schedule() -> Value {
    json!({"TimeZoneID": "Europe/Paris", "Default": {"WakeUp": ["2:30", "23:59"],
        "ScaleDownTimeout": [{"Time": "07:00", "Value": 20}, {"Time": "0:00", "Value": 10}]}})
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

/// A valid annotation, or one with a slip in its name, its text or its JSON.
fn annotation() -> impl Strategy<Value = (String, String)> {
    select(valid()).prop_flat_map(|(name, value)| {
        let (right, odd) = (Just(name.clone()), json!([1e9, "Host", "/..", "a@b"]));
        let values = prop_oneof![
            mistyped(Just(text(&value)), WORDS),
            altered(Just(value.clone()), KEYS, odd).prop_map(|it| text(&it)),
        ];
        prop_oneof![
            3 => (right.clone(), Just(text(&value))),
            4 => (right, values),
            1 => (mistyped(Just(name), WORDS), Just(text(&value))),
        ]
    })
}

fn annotations() -> impl Strategy<Value = BTreeMap<String, String>> {
    prop::collection::vec(annotation(), 1..4).prop_map(BTreeMap::from_iter)
}

fn pairs(all: &BTreeMap<String, String>) -> impl DoubleEndedIterator<Item = (&str, &str)> {
    all.iter().map(|(name, value)| (&**name, &**value))
}

#[test]
fn the_samples_are_valid() {
    for (name, value) in valid() {
        FunctionSpec::from_annotations([(&*name, &*text(&value))]).unwrap();
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn annotations_are_usable_and_mean_the_same_in_any_order(given in annotations()) {
        let sorted = |mut spec: FunctionSpec| {
            spec.ignored.sort();
            spec
        };
        let spec = FunctionSpec::from_annotations(pairs(&given)).ok().map(sorted);
        let backwards = FunctionSpec::from_annotations(pairs(&given).rev()).ok().map(sorted);
        prop_assert_eq!(&spec, &backwards);
        if let Some(spec) = spec {
            prop_assert!(!spec.http_timeout.is_zero() && !spec.async_policy.timeout.is_zero());
            prop_assert!(spec.rate_limit.is_none_or(|it| !it.period.is_zero()));
            prop_assert!(spec.scale.up.policies.iter().all(|it| !it.period.is_zero()));
            if let AuthChoice::Rule(rule) = spec.auth {
                prop_assert!(rule.issuer.token_file.is_none() && !rule.audiences.is_empty());
            }
        }
    }

    #[test]
    fn no_history_of_mistakes_opens_a_function(history in prop::collection::vec(annotations(), 1..4)) {
        let mut declared = Declared::default();
        for given in &history {
            let (spec, error) = declared.read(pairs(given));
            let errors = match FunctionSpec::from_annotations(pairs(given)) {
                Ok(plain) => {
                    prop_assert_eq!((spec, error), (plain, None));
                    continue;
                }
                Err(errors) => errors,
            };
            prop_assert!(error.is_some());
            for error in errors {
                match &*error.name {
                    "SlimFaas/DefaultVisibility" | "SlimFaas/PathsStartWithVisibility" => {
                        prop_assert_eq!(spec.visibility_of("/a/b"), Visibility::Private);
                    }
                    "SlimGate/Auth" => prop_assert!(matches!(spec.auth, AuthChoice::Rule(_))),
                    "SlimFaas/DefaultTrust" => prop_assert!(!spec.trusted),
                    _ => {}
                }
            }
        }
    }

    #[test]
    fn a_schedule_is_shown_as_it_is_read_and_wakes_every_day(
        given in altered(Just(schedule()), KEYS, json!(["24:00", "1:5", "Australia/Lord_Howe", "utc"])),
        now in 1_600_000_000..2_200_000_000_i64,
    ) {
        let read = |json: &Value| {
            let spec = FunctionSpec::from_annotations([("SlimFaas/Schedule", &*json.to_string())]);
            spec.ok().and_then(|it| it.schedule)
        };
        if let Some(mut schedule) = read(&given) {
            schedule.skipped.clear();
            prop_assert_eq!(read(&schedule.to_json()), Some(schedule.clone()));
            let now = Timestamp::from_second(now).unwrap();
            let (last, next) = (schedule.last_wake_up(now), schedule.next_wake_up(now));
            prop_assert_eq!(last.is_some(), next.is_some());
            if let Some((last, next)) = last.zip(next) {
                prop_assert!(next.duration_since(last) <= SignedDuration::from_hours(25));
                prop_assert_eq!(schedule.next_wake_up(last), Some(next));
            }
        }
    }
}
