//! Annotations to a [`JobDefinition`].

use super::{JobDefinition, JobRequest, fields};
use crate::{AnnotationError, Dependency, Visibility};

/// Applies one annotation's value, or says what was expected.
type Apply = fn(&mut JobDefinition, &str) -> Result<(), String>;

const MARK: &str = "SlimFaas/Job";
const SCHEDULES: &str = "SlimFaas/Schedules";

const ANNOTATIONS: &[(&str, Apply)] = &[
    (MARK, |_, _| Ok(())),
    ("SlimFaas/JobImagesWhitelist", |job, value| {
        let images = value.split(',').map(str::trim).filter(|it| !it.is_empty());
        job.images_whitelist = images.map(str::to_owned).collect();
        Ok(())
    }),
    ("SlimFaas/DependsOn", |job, value| {
        job.depends_on = Dependency::list(value).ok_or("a list such as api,processes:redis")?;
        Ok(())
    }),
    ("SlimFaas/DefaultVisibility", |job, value| {
        job.visibility = visibility(value).ok_or("Public or Private")?;
        Ok(())
    }),
    ("SlimFaas/NumberParallelJob", |job, value| {
        job.parallelism = value.parse().map_err(|_| "a whole number")?;
        Ok(())
    }),
    (SCHEDULES, |job, value| {
        let read = fields::json(value.as_bytes()).and_then(|it| JobRequest::read_schedules(&it));
        job.schedules = Some(read.clone().unwrap_or_default());
        let example = r#"JSON such as [{"Schedule":"0 3 * * *","Args":["all"]}]"#;
        (read.map(drop)).map_err(|error| format!("{example} ({error})"))
    }),
];

pub(super) fn visibility(value: &str) -> Option<Visibility> {
    match value.trim().to_ascii_lowercase().as_str() {
        "public" => Some(Visibility::Public),
        "private" => Some(Visibility::Private),
        _ => None,
    }
}

impl JobDefinition {
    /// Whether these annotations have `SlimFaas/Job: "true"`.
    pub fn is_marked<'a>(annotations: impl IntoIterator<Item = (&'a str, &'a str)>) -> bool {
        let mut annotations = annotations.into_iter();
        annotations.any(|(name, value)| name == MARK && value.trim().eq_ignore_ascii_case("true"))
    }

    /// The names of the annotations that a job has.
    pub fn annotation_names() -> impl Iterator<Item = &'static str> {
        ANNOTATIONS.iter().map(|it| it.0)
    }

    /// Applies annotations, and gives the bad ones. Each of those leaves a safe default, so a
    /// CronJob can be served with a warning where a manifest is refused.
    pub fn annotate<'a>(
        &mut self,
        annotations: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Vec<AnnotationError> {
        let apply = |(name, value): (&str, &str)| {
            let is_near = |known: &&str| {
                strsim::damerau_levenshtein(&name.to_lowercase(), &known.to_lowercase()) <= 2
            };
            let (expected, is_shown) = match ANNOTATIONS.iter().find(|it| it.0 == name) {
                Some(_) if value.trim().is_empty() => return None,
                // Schedules hold environment variables.
                Some((_, apply)) => (apply(self, value.trim()).err()?, name != SCHEDULES),
                None => {
                    let meant = Self::annotation_names().find(is_near)?;
                    (format!("the name {meant}"), false)
                }
            };
            Some(AnnotationError {
                name: name.to_owned(),
                value: if is_shown { value } else { "…" }.to_owned(),
                expected,
            })
        };
        annotations.into_iter().filter_map(apply).collect()
    }
}
