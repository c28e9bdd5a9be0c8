//! What a job's definition lets a request do.

use serde_json::{Value, json};
use slimgate_model::job::{JobDefinition, JobRequest, JobsConfiguration, quantity};
use slimgate_model::{Catalog, Visibility};

fn request(body: Value) -> JobRequest {
    JobRequest::read(&body).expect("a good request")
}

fn job(body: Value) -> JobDefinition {
    let setting = json!({"Configurations": {"etl": body}}).to_string();
    let mut setting = JobsConfiguration::parse(&setting).expect("a good setting");
    setting.definitions.remove(0)
}

#[test]
fn keys_are_read_in_any_case_and_the_stored_form_reads_back() {
    let lower = request(json!({
        "args": ["a", 2], "IMAGE": null, "dependson": ["api"], "unknown": {},
        "resources": {"limits": {"CPU": 0.5}},
        "environments": [{"name": "a", "value": "b"},
            {"name": "B", "value": "", "secretRef": {"name": "s", "key": "k"}}],
    }));
    let stored = json!({
        "Args": ["a", "2"], "Image": "", "DependsOn": ["api"],
        "Resources": {"Requests": {}, "Limits": {"cpu": "0.5"}},
        "Environments": [{"Name": "a", "Value": "b"},
            {"Name": "B", "SecretRef": {"Name": "s", "Key": "k"}}],
    });
    assert_eq!(serde_json::to_value(&lower).unwrap(), stored);
    assert_eq!(JobRequest::parse(&lower.to_json()).as_ref(), Ok(&lower));
    assert_eq!(serde_json::from_value::<JobRequest>(stored).unwrap(), lower);
}

#[test]
fn an_error_names_the_key_and_never_the_value() {
    for (body, cause) in [
        ("null", "expected an object"),
        (r#"{"Args":"hunter2"}"#, "Args: expected a list"),
        (r#"{"Args":["hunter2\u0000"]}"#, "Args: item 1: expected no"),
        (
            r#"{"Environments":[{"Value":"hunter2"}]}"#,
            "Name is missing",
        ),
        (r#"{"Environments":[{"Name":"A=hunter2"}]}"#, "no '='"),
        (
            r#"{"Resources":{"Limits":{"cpu":"hunter2"}}}"#,
            "Limits: cpu",
        ),
        (r#"{"Args":[1.10]}"#, "put it in quotes"),
        (r#"{"Args":[hunter2]}"#, "line 1 column 10"),
    ] {
        let error = JobRequest::parse(body.as_bytes()).unwrap_err();
        assert!(
            error.contains(cause) && !error.contains("hunter2"),
            "{error}"
        );
    }
}

#[test]
fn the_whitelist_matches_whole_names() {
    let list = ["reg.test/etl:*", "*/tools/*:v1", "a*a"];
    let job = job(json!({"Image": "own", "ImagesWhitelist": list}));
    let admits = |image| job.admit(&request(json!({"Image": image})), true).is_ok();
    for image in ["", "reg.test/etl:4.2", "x/y/tools/z:v1", "aa"] {
        assert!(admits(image), "{image}");
    }
    for image in [
        "own",
        "reg.test/etl",
        "regxtest/etl:1",
        "REG.test/etl:1",
        "a",
    ] {
        assert!(!admits(image), "{image}");
    }
    assert!(!admits("reg.test/etl:1&fromImage=other") && !admits("x/tools/z:v12"));
}

#[test]
fn an_outside_caller_sets_only_declared_variables_to_plain_values() {
    let declared = json!([{"Name": "MODE", "Value": "slow"}, {"Name": "KEPT", "Value": "1"}]);
    let job = job(json!({"Image": "own", "Visibility": "public", "Environments": declared}));
    let secret = json!({"Name": "MODE", "SecretRef": {"Name": "s", "Key": "k"}});
    for (variable, is_open) in [
        (json!({"Name": "MODE", "Value": "fast"}), true),
        (json!({"Name": "mode", "Value": "fast"}), false),
        (secret, false),
    ] {
        let request = request(json!({"Environments": [variable]}));
        assert_eq!(job.admit(&request, false).is_ok(), is_open);
        assert!(job.admit(&request, true).is_ok());
    }
    let asked = [("NEW", "a"), ("MODE", "b"), ("MODE", "c")];
    let asked = asked.map(|(name, value)| json!({"Name": name, "Value": value}));
    let order = job.order(&request(json!({"Environments": asked})), "id", 0, 0);
    let variables = order.environment.iter();
    let variables: Vec<_> = variables
        .map(|it| (&*it.name, it.value().unwrap()))
        .collect();
    assert_eq!(variables, [("MODE", "c"), ("KEPT", "1"), ("NEW", "a")]);
}

#[test]
fn an_outside_caller_does_not_replace_what_a_secret_gives() {
    let declared = json!([{"Name": "KEY", "SecretRef": {"Name": "s", "Key": "k"}}]);
    let job = job(json!({"Image": "own", "Visibility": "public", "Environments": declared}));
    let request = request(json!({"Environments": [{"Name": "KEY", "Value": "mine"}]}));
    assert!(job.admit(&request, false).is_err());
    assert!(job.admit(&request, true).is_ok());
}

#[test]
fn a_request_can_only_lower_the_resources() {
    let most = json!({"cpu": "2", "memory": "1G"});
    let job = job(json!({"Image": "own", "Resources": {"Requests": most, "Limits": most}}));
    let got = |limits: Value| {
        let asked = request(json!({"Resources": {"Limits": limits}}));
        serde_json::to_value(job.order(&asked, "id", 0, 0).resources).unwrap()
    };
    let lowered = json!({"cpu": "500m", "memory": "1G"});
    assert_eq!(
        got(json!({"cpu": "500m", "memory": "1Gi", "gpu": "1"})),
        json!({"Requests": lowered, "Limits": lowered})
    );
    assert_eq!(got(json!({"cpu": "0"}))["Limits"], most);
    assert_eq!(quantity("1.5Gi"), Some(1_610_612_736.0));
    assert_eq!(["-1", "inf", "1x", ""].map(quantity), [None; 4]);
}

#[test]
fn what_has_no_effect_in_the_setting_is_named() {
    let job = json!({"image": "a", "NumberParallelJobs": 2, "Visibility": "Pubic"});
    let setting = json!({"configurations": {"etl": job}, "Schedules": {}, "report": {}});
    let expected = [
        "report is not a known key, and has no effect",
        "etl: NumberParallelJobs is not a known key, and has no effect",
        "etl: Visibility is neither Public nor Private, so the job is private",
    ];
    assert_eq!(JobsConfiguration::warnings(&setting), expected);
}

#[test]
fn only_the_word_public_opens_a_job() {
    for (word, seen) in [
        ("PUBLIC", Visibility::Public),
        ("Pubic", Visibility::Private),
    ] {
        assert_eq!(job(json!({"Visibility": word})).visibility, seen);
        let mut annotated = JobDefinition::new("etl").unwrap();
        let errors = annotated.annotate([("SlimFaas/DefaultVisibility", word)]);
        assert_eq!(annotated.visibility, seen);
        assert_eq!(errors.is_empty(), seen == Visibility::Public);
    }
}

#[test]
fn an_orchestrators_job_replaces_the_settings_and_inherits_its_schedules() {
    let hourly = json!([{"Schedule": "0 * * * *"}]);
    let setting = json!({
        "Configurations": {"Etl": {"Image": "old"}},
        "Schedules": {"ETL": hourly, "own": hourly, "unknown": hourly},
    });
    let catalog = Catalog::default();
    let board = catalog.jobs();
    board.configure(JobsConfiguration::parse(&setting.to_string()).unwrap());
    let mut published = ["etl", "own", "default"].map(|it| JobDefinition::new(it).unwrap());
    published[1].annotate([("SlimFaas/Schedules", "[]")]);
    board.define(published.into());
    let schedules = |name| board.resolve(name).schedules.as_ref().unwrap().len();
    assert_eq!(["eTl", "own", "other"].map(schedules), [1, 0, 1]);
    assert_eq!(board.resolve("etl").image, "");
    assert_eq!(board.resolve("other").title, "Default");
    board.define(Vec::new());
    assert_eq!(board.resolve("etl").image, "old");
}
