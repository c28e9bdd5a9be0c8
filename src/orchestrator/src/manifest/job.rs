//! One entry of `jobs`, and its rules.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use slimgate_model::AnnotationError;
use slimgate_model::job::{EnvVar, JobDefinition, JobName, Resources};

use super::Program;
use super::format::{self, Amounts, Annotations, JOB_MARK};
use super::function::{check_mark, without_secret};
use super::program::{Owner, Scope, require_command};
use super::shape::Key;

const WHITELIST: &str = "SlimFaas/JobImagesWhitelist";

/// One entry of `jobs`: a program that runs to its end, at a request or on a schedule.
#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    /// Its name.
    pub name: JobName,
    /// How to start a run. A request's arguments follow the command's.
    pub program: Program,
    annotations: BTreeMap<String, String>,
    resources: Resources,
    backoff_limit: u32,
    ttl: Duration,
    restart_policy: String,
}

impl Job {
    /// What the gateway queues its runs by.
    pub fn definition(&self) -> JobDefinition {
        self.annotated().0
    }

    fn annotated(&self) -> (JobDefinition, Vec<AnnotationError>) {
        let variables = self.program.environment.iter();
        let mut job = JobDefinition {
            name: self.name.clone(),
            title: self.name.to_string(),
            image: format!("local:{}", self.name),
            resources: self.resources.clone().or_default(),
            environment: variables.map(|(name, it)| EnvVar::new(name, it)).collect(),
            backoff_limit: self.backoff_limit,
            ttl: self.ttl,
            restart_policy: self.restart_policy.clone(),
            ..JobDefinition::default()
        };
        let annotations = self.annotations.iter().filter(|it| it.0 != WHITELIST);
        let errors = job.annotate(annotations.map(|(name, text)| (&**name, &**text)));
        (job, errors)
    }
}

/// `None` if its name cannot be used, which has been reported.
pub(super) fn read(name: &str, entry: &Key<format::Job>, scope: &Scope) -> Option<Job> {
    let keys = &entry.value;
    require_command(entry, &keys.command, "");
    check_mark(&keys.annotations, JOB_MARK, keys.command.is_given);
    if keys.resources.is_given {
        keys.resources.warn("is not enforced in local mode");
    }
    let texts = keys.annotations.value.0.iter();
    let job = Job {
        program: scope.program(
            Owner::Job,
            &keys.command,
            &keys.directory,
            &keys.environment,
        ),
        name: name.parse().ok()?,
        annotations: texts
            .filter_map(|(name, at)| Some((name.clone(), at.value.as_ref()?.0.clone())))
            .collect(),
        resources: Resources {
            requests: amounts(&keys.resources.value.requests.value),
            limits: amounts(&keys.resources.value.limits.value),
        },
        backoff_limit: keys.backoff_limit.value.count(),
        ttl: Duration::from_secs(keys.ttl.value.count().into()),
        restart_policy: keys.restart_policy.value.0.clone(),
    };
    if job.name.is_default() {
        entry.error("has the name that stands for every unknown job: expected another");
    } else if name.len() > 30 {
        entry.warn("can only run on a schedule: POST /job takes names of up to 30 characters");
    }
    check_annotations(&job, &keys.annotations.value);
    Some(job)
}

fn amounts(map: &Amounts) -> BTreeMap<String, String> {
    (map.0.iter())
        .filter_map(|(name, at)| Some((name.clone(), at.value.as_ref()?.0.clone())))
        .collect()
}

fn check_annotations(job: &Job, map: &Annotations) {
    let (definition, errors) = job.annotated();
    for (name, at) in &map.0 {
        let is_ours = name.starts_with("SlimFaas/") || name.starts_with("SlimGate/");
        let is_known = JobDefinition::annotation_names().any(|it| it == name);
        if let Some(error) = errors.iter().find(|it| it.name == *name) {
            at.refuse(&error.value, without_secret(&error.expected, at));
        } else if name == WHITELIST || is_ours && !is_known {
            at.warn("has no effect on a job in local mode");
        }
    }
    if let (0, Some(at)) = (
        definition.parallelism,
        map.get("SlimFaas/NumberParallelJob"),
    ) {
        at.refuse("0", "a whole number from 1");
    }
    let Some(at) = map.get("SlimFaas/Schedules") else {
        return;
    };
    for (item, request) in (1..).zip(definition.schedules.iter().flatten()) {
        let fault = match request.cron() {
            // The parser's words would repeat what a variable gave.
            Err(_) if at.masked.is_some() => "its Schedule or TimeZone is not valid".into(),
            Err(error) => error.to_string(),
            Ok(_) if !request.image.is_empty() => "a local job takes no Image".into(),
            Ok(cron) => {
                if !cron.ever_occurs() {
                    at.warn(format_args!("item {item} never occurs"));
                }
                continue;
            }
        };
        at.error(format_args!("item {item} cannot be used: {fault}"));
    }
}
