//! From a run's order to the Job that is created for it.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use kube::api::DynamicObject;
use serde::Deserialize;
use serde_json::{Value, json};
use slimgate_model::job::{EnvSource, EnvVar, RunError, RunOrder};

use crate::kubernetes::inventory::items;
use crate::script::CommandLine;

/// The name of a Job's definition, which not every label could hold.
pub(super) const RUN_OF: &str = "SlimGate/RunOf";
pub(super) const TTL: &str = "SlimGate/TtlSeconds";
/// Names the run's own container, even after a webhook has put another before it.
pub(super) const MAIN_CONTAINER: &str = "kubectl.kubernetes.io/default-container";

/// The leader removes a Job after its TTL. Kubernetes does so only this much later, so that a run
/// which ends while the gateway is down is still there to be recorded.
const TTL_MARGIN: Duration = Duration::from_secs(24 * 3600);

/// A name that fits a Job, a container and a label's value. `name` has at most 63 bytes.
pub(super) fn object_name(name: &str) -> String {
    match name.replace(['_', '.'], "-").trim_matches('-') {
        "" => "job".into(),
        name => name.into(),
    }
}

/// Gives `job` its definition's whole template, with the order laid over the first container.
pub(super) fn fill(job: &mut DynamicObject, order: &RunOrder) -> Result<(), RunError> {
    let bare = || {
        let container = json!({ "name": object_name(order.job.as_str()) });
        json!({ "spec": { "template": { "spec": { "containers": [container] } } } })
    };
    let mut template = order.template.as_deref().cloned().unwrap_or_else(bare);
    let mut labels = BTreeMap::from(order.labels().map(|(key, value)| (key.to_owned(), value)));
    labels.insert(RunOrder::NAME_LABEL.into(), object_name(&order.name));
    let mut annotations = BTreeMap::from([
        (RUN_OF.to_owned(), order.job.to_string()),
        (TTL.to_owned(), order.ttl.as_secs().to_string()),
    ]);
    if !order.depends_on.is_empty() {
        annotations.insert("SlimFaas/DependsOn".into(), order.depends_on.join(","));
    }
    job.metadata.labels = Some(joined(&template["metadata"]["labels"], labels.clone()));
    job.metadata.annotations = Some(joined(&template["metadata"]["annotations"], annotations));

    let mut spec = template["spec"].take();
    // An indexed Job with a limit for each index has none in all, unless it says so.
    if spec["backoffLimitPerIndex"].is_null() {
        spec["backoffLimit"] = order.backoff_limit.min(i32::MAX as u32).into();
    }
    let kept = order.ttl.saturating_add(TTL_MARGIN).as_secs();
    spec["ttlSecondsAfterFinished"] = kept.min(i32::MAX as u64).into();
    let pod = &mut spec["template"];
    pod["spec"]["restartPolicy"] = order.restart_policy.as_str().into();
    fill_container(&mut pod["spec"]["containers"][0], order)?;
    pod["metadata"]["labels"] = json!(joined(&pod["metadata"]["labels"], labels));
    if pod["metadata"]["annotations"][MAIN_CONTAINER].is_null() {
        let name = pod["spec"]["containers"][0]["name"].clone();
        pod["metadata"]["annotations"][MAIN_CONTAINER] = name;
    }
    job.data = json!({ "spec": spec });
    Ok(())
}

fn joined(theirs: &Value, ours: BTreeMap<String, String>) -> BTreeMap<String, String> {
    let mut all = BTreeMap::deserialize(theirs).unwrap_or_default();
    all.extend(ours);
    all
}

fn fill_container(container: &mut Value, order: &RunOrder) -> Result<(), RunError> {
    container["image"] = order.image.as_str().into();
    container["resources"]["requests"] = json!(order.resources.requests);
    container["resources"]["limits"] = json!(order.resources.limits);
    let words = |key: &str| Vec::deserialize(&container[key]).unwrap_or_default();
    let line = CommandLine::new(words("command"), words("args"));
    let declared = items(&container["env"]);
    if let Some(name) = line.script().and_then(|it| pasted(it, declared, order)) {
        return Err(RunError::Refused(format!(
            "Kubernetes would paste a value of the request into the job's script, at \
             $({name:.64}): let the script read that variable itself"
        )));
    }
    container["env"] = environment(declared, order).into();
    if !order.args.is_empty() {
        let asked = order.args.iter().map(|it| literal(it));
        container["args"] = line.kept()?.into_iter().chain(asked).collect();
    }
    Ok(())
}

/// Kubernetes replaces `$(NAME)` by a variable, which may hold a Secret, and `$$` by `$`.
fn literal(text: &str) -> String {
    text.replace('$', "$$")
}

/// A `$(NAME)` in `script` that would bring in a request's value, if only by way of other variables.
fn pasted<'a>(script: &'a str, declared: &[Value], order: &RunOrder) -> Option<&'a str> {
    let mut asked: HashSet<_> = order.asked.iter().map(String::as_str).collect();
    // A value can refer only to the variables before it.
    for variable in declared {
        if references(variable["value"].as_str().unwrap_or_default()).any(|it| asked.contains(it)) {
            asked.extend(variable["name"].as_str());
        }
    }
    references(script).find(|it| asked.contains(it))
}

fn references(text: &str) -> impl Iterator<Item = &str> {
    (text.split("$(").skip(1)).filter_map(|it| Some(it.split_once(')')?.0))
}

/// The template's variables as they are, but for those that the request sets, and then the others.
fn environment(declared: &[Value], order: &RunOrder) -> Vec<Value> {
    let asked = |name: &str| {
        let mut all = order.environment.iter();
        (order.asked.contains(name)).then(|| all.find(|it| it.name == name))?
    };
    let written = |it: &EnvVar| variable(it, order.asked.contains(&it.name));
    let replaced = |it: &Value| (it["name"].as_str().and_then(asked)).map_or(it.clone(), written);
    let names: HashSet<_> = declared.iter().map(|it| it["name"].as_str()).collect();
    let others = (order.environment.iter()).filter(|it| !names.contains(&Some(it.name.as_str())));
    (declared.iter().map(replaced).chain(others.map(written))).collect()
}

fn variable(EnvVar { name, source }: &EnvVar, is_asked: bool) -> Value {
    let from = match source {
        EnvSource::Value(it) if is_asked => return json!({ "name": name, "value": literal(it) }),
        EnvSource::Value(value) => return json!({ "name": name, "value": value }),
        EnvSource::SecretRef { name, key } => {
            json!({ "secretKeyRef": { "name": name, "key": key } })
        }
        EnvSource::ConfigMapRef { name, key } => {
            json!({ "configMapKeyRef": { "name": name, "key": key } })
        }
        EnvSource::FieldRef { field_path } => json!({ "fieldRef": { "fieldPath": field_path } }),
        EnvSource::ResourceFieldRef {
            container_name,
            resource,
            divisor,
        } => json!({ "resourceFieldRef": {
            "containerName": container_name,
            "resource": resource,
            "divisor": if divisor.is_empty() { "1" } else { divisor },
        }}),
    };
    json!({ "name": name, "valueFrom": from })
}

#[cfg(test)]
mod tests {
    use slimgate_model::job::{JobDefinition, JobName, JobRequest};

    use super::*;

    #[test]
    fn every_name_of_a_job_gives_names_that_kubernetes_takes() {
        for (job, container) in [("a_b.c", "a-b-c"), ("etl_", "etl"), ("___", "job")] {
            assert_eq!(object_name(job), container);
        }
        let longest: JobName = "a".repeat(63).parse().unwrap();
        assert_eq!(object_name(&longest.of_run("id")).len(), 63);
    }

    #[test]
    fn a_requests_value_is_never_pasted_into_a_script() {
        let request = JobRequest::parse(br#"{"Environments": [{"Name": "WORD", "Value": "x"}]}"#);
        let order = JobDefinition::default().order(&request.unwrap(), "id", 0, 0);
        let env = json!([
            {"name": "WORD", "value": "declared"},
            {"name": "LINE", "value": "<$(WORD)>"},
            {"name": "OWN", "value": "fixed"},
        ]);
        for (command, fault) in [
            (json!(["sh", "-c", "echo $(WORD)"]), Some("$(WORD)")),
            (json!(["sh", "-c", "echo $(cat $(LINE))"]), Some("$(LINE)")),
            (json!(["python", "-c", "print('$(WORD)')"]), Some("$(WORD)")),
            (json!(["sh", "-c", "echo $WORD $(OWN) $(date)"]), None),
            (json!(["sh", "-c", "echo $0", "$(WORD)"]), None),
            (json!(["etl", "$(WORD)"]), None),
        ] {
            let filled = fill_container(&mut json!({"command": command, "env": env}), &order);
            match (filled, fault) {
                (Ok(()), None) => {}
                (Err(RunError::Refused(why)), Some(part)) if why.contains(part) => {}
                (filled, _) => panic!("{command}: {filled:?}"),
            }
        }
    }
}
