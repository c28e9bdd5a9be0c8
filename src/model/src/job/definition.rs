//! What a user declares about a job, and what that lets a request do.

use std::collections::{BTreeSet, HashSet};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::{EnvVar, InvalidJobName, JobName, JobRequest, Resources, RunOrder};
use crate::{Catalog, Cause, Dependency, Refusal, Visibility};

/// A job, from the setting, a CronJob or a manifest. `Debug` shows only its name.
#[derive(Clone, PartialEq, Eq)]
pub struct JobDefinition {
    /// Its name.
    pub name: JobName,
    /// Its name as it was written.
    pub title: String,
    /// Empty if every request must bring one. A manifest's job has `local:<name>`.
    pub image: String,
    /// The images that a request may name. `*` matches any run of characters.
    pub images_whitelist: Vec<String>,
    /// The most that a run gets.
    pub resources: Resources,
    /// The variables of every run. An outside caller may set only those that have a value.
    pub environment: Vec<EnvVar>,
    /// What must be ready before a run starts.
    pub depends_on: Vec<Dependency>,
    /// Who may start, see and cancel runs.
    pub visibility: Visibility,
    /// The most runs that have started and not ended.
    pub parallelism: u32,
    /// How many tries may follow the first.
    pub backoff_limit: u32,
    /// How long the orchestrator keeps a run that has ended, with its log.
    pub ttl: Duration,
    /// The pod's, in Kubernetes.
    pub restart_policy: String,
    /// Its configured schedules, whose expressions are not checked yet. `None` takes the setting's.
    pub schedules: Option<Vec<JobRequest>>,
    /// Whatever else its orchestrator needs for a run. It comes back in each [`RunOrder`].
    pub template: Option<Arc<serde_json::Value>>,
}

impl Default for JobDefinition {
    /// The definition that stands in for unknown names, until the setting replaces it.
    fn default() -> Self {
        Self {
            name: JobName::default(),
            title: "Default".into(),
            image: String::new(),
            images_whitelist: Vec::new(),
            resources: Resources::default().or_default(),
            environment: Vec::new(),
            depends_on: Vec::new(),
            visibility: Visibility::Private,
            parallelism: 1,
            backoff_limit: 1,
            ttl: Duration::from_secs(60),
            restart_policy: "Never".into(),
            schedules: None,
            template: None,
        }
    }
}

impl JobDefinition {
    /// A private job with every default.
    pub fn new(title: &str) -> Result<Self, InvalidJobName> {
        Ok(Self {
            name: title.parse()?,
            title: title.to_owned(),
            ..Self::default()
        })
    }

    /// Whether such a caller may start, see and cancel its runs and schedules.
    pub fn is_open_to(&self, is_internal: bool) -> bool {
        is_internal || self.visibility == Visibility::Public
    }

    /// Whether such a caller may ask for this. A firing counts as internal. Every refusal is a 400.
    pub fn admit(&self, request: &JobRequest, is_internal: bool) -> Result<(), Refusal> {
        let refused = |detail: String| Refusal::new(Cause::BadRequest, detail);
        if !self.is_open_to(is_internal) {
            return Err(Self::closed(Cause::BadRequest));
        }
        let (image, job) = (&request.image, &self.title);
        if image.is_empty() && self.image.is_empty() {
            let detail = format!("The job {job} has no image, and the request names none.");
            return Err(refused(detail));
        }
        let is_listed = || self.images_whitelist.iter().any(|it| matches(it, image));
        if !(image.is_empty() || (is_reference(image) && is_listed())) {
            let detail = format!("The image {image:.200} is not on the whitelist of {job}.");
            return Err(refused(detail));
        }
        let mut amounts = request.resources.iter().flat_map(Resources::amounts);
        if let Some((key, _)) = amounts.find(|it| !has_usual_unit(it.1)) {
            let detail = format!("Resources: {key:.64}: expected the unit m, Mi or Gi, or none.");
            return Err(refused(detail));
        }
        if request.to_json().len() > JobRequest::MAX_BYTES {
            let detail = format!("A request may take {} bytes.", JobRequest::MAX_BYTES);
            return Err(Refusal::new(Cause::TooLarge, detail));
        }
        // What comes from a Secret or the like is no parameter.
        let declared = self.environment.iter().filter(|it| it.value().is_some());
        let declared: HashSet<_> = declared.map(|it| &it.name).collect();
        for variable in request.environments.iter().flatten() {
            let fault = match variable.value() {
                _ if is_internal => continue,
                None => "only an internal caller may give a reference",
                Some(_) if declared.contains(&variable.name) => continue,
                Some(_) => {
                    "only an internal caller may set a variable that the job does not declare \
                     with a value"
                }
            };
            let name = &variable.name;
            return Err(refused(format!("Environments: {name:.64}: {fault}.")));
        }
        Ok(())
    }

    /// For a caller to whom a job is not open. It reads the same whether the job exists or not.
    pub fn closed(cause: Cause) -> Refusal {
        let detail = "No public job has this name. A private one takes only internal callers.";
        Refusal::new(cause, detail)
    }

    /// Leaves in an outsider's `DependsOn` only public functions, and what the job names itself.
    /// An unknown name goes as a private one does, so that nothing tells the two apart.
    pub fn confine(&self, request: &mut JobRequest, catalog: &Catalog) {
        let own: HashSet<_> = self.depends_on.iter().map(ToString::to_string).collect();
        let is_public = |name: &str| {
            (catalog.get(name))
                .is_some_and(|it| it.workload().spec.visibility == Visibility::Public)
        };
        if let Some(names) = &mut request.depends_on {
            names.retain(|name| own.contains(name) || is_public(name));
        }
    }

    /// What a run of this request waits for.
    pub fn dependencies(&self, request: &JobRequest) -> Vec<Dependency> {
        match &request.depends_on {
            Some(names) => names.iter().filter_map(|it| it.parse().ok()).collect(),
            None => self.depends_on.clone(),
        }
    }

    /// The first try of a request that was admitted. Times are in Unix milliseconds.
    pub fn order(&self, request: &JobRequest, id: &str, queued: u64, started: u64) -> RunOrder {
        let mut asked = BTreeSet::new();
        // The last of a name wins, as it does in a process.
        let given = request.environments.iter().flatten().rev();
        let given: Vec<_> = given.filter(|it| asked.insert(it.name.clone())).collect();
        let replacement = |name: &str| given.iter().copied().find(|it| it.name == name);
        // In its place, since a later variable may refer to it.
        let declared = (self.environment.iter()).map(|it| replacement(&it.name).unwrap_or(it));
        let is_new = |it: &&EnvVar| self.environment.iter().all(|known| known.name != it.name);
        let added = given.iter().rev().copied().filter(is_new);
        let image = Some(&request.image).filter(|it| !it.is_empty());
        RunOrder {
            id: id.to_owned(),
            job: self.name.clone(),
            name: self.name.of_run(id),
            attempt: 1,
            image: image.unwrap_or(&self.image).clone(),
            args: request.args.clone(),
            environment: declared.chain(added).cloned().collect(),
            asked,
            resources: (self.resources).lowered_to(&request.resources.clone().unwrap_or_default()),
            depends_on: (self.dependencies(request).iter().map(ToString::to_string)).collect(),
            backoff_limit: self.backoff_limit,
            ttl: self.ttl,
            restart_policy: self.restart_policy.clone(),
            queued_at: queued,
            started_at: started,
            template: self.template.clone(),
        }
    }
}

impl fmt::Debug for JobDefinition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "JobDefinition({})", self.title)
    }
}

fn has_usual_unit(amount: &str) -> bool {
    let unit = amount.trim_start_matches(|it: char| it.is_ascii_digit() || it == '.');
    matches!(unit, "" | "m" | "Mi" | "Gi")
}

/// Keeps out what a `*` would match and an engine would read as more than an image's name.
fn is_reference(image: &str) -> bool {
    let is_allowed = |it: u8| it.is_ascii_alphanumeric() || b"._-/:@+[]".contains(&it);
    image.bytes().all(is_allowed) && !image.contains("..")
}

fn matches(pattern: &str, image: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else {
        return pattern == image;
    };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = (image.strip_prefix(first)).and_then(|it| it.strip_suffix(last));
    let find = |inner| {
        (middle.split('*')).try_fold(inner, |rest: &str, part| Some(rest.split_once(part)?.1))
    };
    inner.and_then(find).is_some()
}
