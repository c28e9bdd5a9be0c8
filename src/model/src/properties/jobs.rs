use proptest::prelude::*;
use serde_json::{Value, json};
use slimgate_fuzz::{altered, seeded};

use crate::job::{JobRequest, JobsConfiguration, quantity};

const KEYS: &str = "args¦IMAGE¦Value¦SecretRef¦CPU¦memory¦gpu¦Limits¦Schedule¦DependsOn";

fn request() -> Value {
    json!({
        "Schedule": "0 3 * * *", "TimeZone": "UTC", "Args": ["a", 1], "Image": "a:1",
        "BackoffLimit": 2, "DependsOn": ["api", "processes:redis"],
        "Resources": {"Requests": {"cpu": "50m"}, "Limits": {"cpu": "0.5", "memory": "64Mi"}},
        "Environments": [
            {"Name": "A", "Value": "1"},
            {"Name": "B", "SecretRef": {"Name": "s", "Key": "k"}},
            {"Name": "C", "ResourceFieldRef": {"Resource": "limits.cpu"}},
        ],
    })
}

fn odd() -> Value {
    json!([
        "0",
        "-0",
        "1Ei",
        "1e3",
        "9Gi",
        "1m",
        "NaN",
        "a=b",
        "processes: redis",
        "Processes:"
    ])
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn a_request_is_read_back_as_it_was_stored(given in altered(Just(request()), KEYS, odd())) {
        if let Ok(request) = JobRequest::read(&given) {
            prop_assert_eq!(JobRequest::parse(&request.to_json()), Ok(request));
        }
    }

    #[test]
    fn no_request_raises_or_lifts_a_limit(
        definition in prop_oneof![Just(request()), altered(Just(request()), KEYS, odd())],
        given in altered(Just(request()), KEYS, odd()),
    ) {
        let setting = json!({"Configurations": {"job": definition}, "Schedules": {"job": [given]}});
        if let Ok(mut setting) = JobsConfiguration::read(&setting)
            && let Some((job, (_, requests))) = setting.definitions.pop().zip(setting.schedules.pop())
        {
            let granted = job.order(&requests[0], "id", 0, 0).resources;
            prop_assert!(granted.limits.keys().eq(job.resources.limits.keys()));
            for (key, most) in &job.resources.limits {
                let limit = quantity(&granted.limits[key]);
                prop_assert!(limit <= quantity(most));
                prop_assert!(limit > Some(0.0) || limit == quantity(most));
            }
        }
    }
}
