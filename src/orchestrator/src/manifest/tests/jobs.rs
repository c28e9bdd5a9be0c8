//! The entries of `jobs`.

use slimgate_model::Visibility;

use super::*;

fn job(annotations: &str, keys: &str) -> String {
    let annotations = format!("annotations: {{SlimFaas/Job: true, {annotations}}}");
    format!("jobs: {{sum: {{command: [a], {annotations}, {keys}}}}}")
}

fn schedule(item: &str) -> String {
    job(&format!("SlimFaas/Schedules: '[{{{item}}}]'"), "")
}

#[test]
fn a_job_is_private_and_takes_no_image() {
    let text = job("SlimFaas/JobImagesWhitelist: '*'", "");
    let job = parse(&text).unwrap().jobs[0].definition();
    assert_eq!((&*job.image, job.images_whitelist.len()), ("local:sum", 0));
    assert_eq!(job.visibility, Visibility::Private);
    assert_eq!((job.parallelism, job.backoff_limit), (1, 1));
    assert_eq!((job.ttl.as_secs(), job.schedules), (60, None));
}

#[test]
fn each_fault_of_a_job_names_its_key() {
    for (text, expected) in [
        ("jobs: {sum: {}}".into(), "jobs.sum.command is missing"),
        ("jobs: {sum: {command: [a]}}".into(), "needs SlimFaas/Job"),
        (job("", "").replace("sum", "ab"), "jobs.ab has a bad name"),
        (job("", "").replace("sum", "default"), "every unknown job"),
        (job("", "backoffLimit: -1"), "a whole number from 0"),
        (job("", "resources: {limits: {cpu: x}}"), "such as 250m"),
        (job("SlimFaas/DefaultVisibility: all", ""), "Public or"),
        (job("SlimFaas/NumberParallelJob: 0", ""), "number from 1"),
        (job("SlimFaas/DependsOn: 'processes:db'", ""), "no such"),
        (job("SlimFaas/Schedule: '[]'", ""), "SlimFaas/Schedules"),
        (schedule(r#""Schedule":"*/0 * * * *""#), "as its minute"),
        (schedule(r#""Args":[]"#), "item 1 cannot be used"),
        (schedule(r#""Schedule":"@daily","Image":"a""#), "no Image"),
    ] {
        assert!(errors(&text).contains(expected), "{}", errors(&text));
    }
}

#[test]
fn what_has_no_effect_on_a_job_is_a_warning() {
    for (text, expected) in [
        (job("", "resources: {limits: {cpu: 1}}"), "not enforced"),
        (job("", "environment: {A: '{port}'}"), "has no port"),
        (job("SlimFaas/ReplicasMin: 1", ""), "has no effect"),
        (schedule(r#""Schedule":"0 0 30 2 *""#), "never occurs"),
    ] {
        let warnings = parse(&text).unwrap().warnings;
        assert_eq!(warnings.len(), 1, "{text}");
        assert!(warnings[0].to_string().contains(expected), "{warnings:?}");
    }
}
