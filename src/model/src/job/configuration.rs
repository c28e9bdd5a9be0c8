//! The JSON of `SlimFaas__JobsConfiguration`.

use std::time::Duration;

use serde_json::Value;

use super::annotations::visibility;
use super::fields::{self, Fields, Read};
use super::{Definitions, EnvVar, JobDefinition, JobName, JobRequest, Resources};

const KEYS: [&str; 2] = ["Configurations", "Schedules"];
/// Those that [`definition`] reads.
const JOB_KEYS: [&str; 10] = [
    "Image",
    "ImagesWhitelist",
    "Resources",
    "Environments",
    "DependsOn",
    "Visibility",
    "NumberParallelJob",
    "BackoffLimit",
    "TtlSecondsAfterFinished",
    "RestartPolicy",
];

/// The jobs and schedules of the setting.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct JobsConfiguration {
    /// `Configurations`.
    pub definitions: Vec<JobDefinition>,
    /// `Schedules`, by the name that they were listed under.
    pub schedules: Vec<(JobName, Vec<JobRequest>)>,
}

impl JobsConfiguration {
    /// Reads the setting. The error names the key at fault, and never a value.
    pub fn parse(json: &str) -> Result<Self, String> {
        Self::read(&fields::json(json.as_bytes())?)
    }

    /// As [`parse`](Self::parse), for JSON that has been parsed.
    pub fn read(json: &Value) -> Result<Self, String> {
        let fields = Fields::of(json)?;
        let definitions = fields.get("Configurations", |it| Fields::of(it)?.each(definition))?;
        let schedules = fields.get("Schedules", |it| {
            Fields::of(it)?.each(|name, list| {
                let name = name.parse::<JobName>().map_err(|it| it.to_string())?;
                Ok((name, JobRequest::read_schedules(list)?))
            })
        })?;
        Ok(Self {
            definitions: definitions.unwrap_or_default(),
            schedules: schedules.unwrap_or_default(),
        })
    }

    /// What [`read`](Self::read) passes over: keys that it does not know, and a mistyped visibility.
    pub fn warnings(json: &Value) -> Vec<String> {
        let Ok(fields) = Fields::of(json) else {
            return Vec::new();
        };
        let of_jobs = fields.get("Configurations", |it| Fields::of(it)?.each(warnings));
        let of_jobs = of_jobs.ok().flatten().unwrap_or_default();
        let own = fields.others(&KEYS).map(unknown);
        own.chain(of_jobs.concat()).collect()
    }

    /// Every job: these, with an orchestrator's in the place of any but the default.
    pub(super) fn merge(&self, published: &[JobDefinition]) -> Definitions {
        let published = published.iter().filter(|it| !it.name.is_default());
        let default = JobDefinition::default();
        let all = [&default]
            .into_iter()
            .chain(&self.definitions)
            .chain(published);
        let mut jobs: Definitions = all.map(|it| (it.name.clone(), it.clone().into())).collect();
        let is_own = |name| jobs.get(name).is_some_and(|it| it.schedules.is_some());
        let inherited: Vec<_> = self.schedules.iter().filter(|it| !is_own(&it.0)).collect();
        for (name, schedules) in inherited {
            let name = Some(name).filter(|it| jobs.contains_key(it));
            if let Some(job) = jobs.get_mut(name.unwrap_or(&default.name)) {
                let known = std::sync::Arc::make_mut(job)
                    .schedules
                    .get_or_insert_default();
                known.extend_from_slice(schedules);
            }
        }
        jobs
    }
}

fn unknown(key: String) -> String {
    format!("{key} is not a known key, and has no effect")
}

fn warnings(name: &str, job: &Value) -> Read<Vec<String>> {
    let fields = Fields::of(job)?;
    let seen_by = fields.get("Visibility", fields::text)?;
    let mistyped = (seen_by.filter(|it| visibility(it).is_none()))
        .map(|_| "Visibility is neither Public nor Private, so the job is private".into());
    let all = fields.others(&JOB_KEYS).map(unknown).chain(mistyped);
    Ok(all.map(|it| format!("{name:.64}: {it}")).collect())
}

fn definition(name: &str, value: &Value) -> Read<JobDefinition> {
    let usual = JobDefinition::new(name).map_err(|it| it.to_string())?;
    let fields = Fields::of(value)?;
    let seen_by = fields.get("Visibility", fields::text)?;
    let resources = fields.get("Resources", Resources::read)?;
    let ttl = fields.get("TtlSecondsAfterFinished", fields::count)?;
    Ok(JobDefinition {
        image: fields.get("Image", fields::text)?.unwrap_or_default(),
        images_whitelist: (fields.get("ImagesWhitelist", fields::texts)?).unwrap_or_default(),
        resources: resources.unwrap_or_default().or_default(),
        environment: (fields.get("Environments", EnvVar::read_list)?).unwrap_or_default(),
        depends_on: (fields.get("DependsOn", fields::dependencies)?).unwrap_or_default(),
        visibility: (seen_by.and_then(|it| visibility(&it))).unwrap_or(usual.visibility),
        parallelism: (fields.get("NumberParallelJob", fields::count)?).unwrap_or(usual.parallelism),
        backoff_limit: (fields.get("BackoffLimit", fields::count)?).unwrap_or(usual.backoff_limit),
        ttl: ttl.map_or(usual.ttl, |it| Duration::from_secs(it.into())),
        restart_policy: (fields.get("RestartPolicy", fields::text)?)
            .unwrap_or(usual.restart_policy),
        ..usual
    })
}
