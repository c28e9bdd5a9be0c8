//! What a container's labels make it.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Duration;

use slimgate_model::FunctionName;
use slimgate_model::job::{RunInfo, RunOrder, RunPhase};

use super::container::{Container, State};

const FUNCTION: &str = "SlimFaas/Function";
pub(super) const TEMPLATE: &str = "SlimFaas/template";
pub(super) const CLONE_OF: &str = "SlimGate/CloneOf";
const NAMESPACE: &str = "SlimFaas/Namespace";
const PORT: &str = "SlimGate/Port";
const TRUSTED: &str = "SlimGate/Trusted";
const JOB: &str = "SlimGate/Job";
const TRY: &str = "SlimGate/Try";
const TTL: &str = "SlimFaas/TtlSecondsAfterFinished";

/// A container with neither is of no interest.
pub(super) const WATCHED: &[&str] = &[FUNCTION, TRUSTED];

/// Labels that only containers have, and that are no part of a function's settings.
const OWN: [&str; 5] = [
    NAMESPACE,
    TEMPLATE,
    CLONE_OF,
    PORT,
    "SlimFaas/PublishedPorts",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// The user's own. It is stopped and started, and never removed.
    Original,
    /// What SlimFaas leaves of a function whose container it has removed. It is only ever copied.
    Template,
    /// A copy of the container with this id, or one that SlimFaas made of a template.
    Clone(Option<String>),
}

/// The function of `namespace` that a container belongs to, or what keeps it from having one.
pub(super) fn place(
    container: &Container,
    namespace: &str,
) -> Result<Option<(FunctionName, Role)>, String> {
    let is_set = |name| is_set(container, name);
    let service = container.label("com.docker.compose.service");
    let role = match container.label(CLONE_OF) {
        _ if !is_set(FUNCTION) => return Ok(None),
        Some(source) => Role::Clone(Some(source.to_owned())),
        None if service.is_some_and(|it| it.starts_with("sf-replica-")) => Role::Clone(None),
        None if is_set(TEMPLATE) => Role::Template,
        // `compose run` gives a service's labels to a shell or a migration.
        None if is_set("com.docker.compose.oneoff") => return Ok(None),
        None => Role::Original,
    };
    match container.label(NAMESPACE) {
        None => return Err(format!("it needs the label {NAMESPACE}: {namespace}")),
        Some(other) if other != namespace => return Ok(None),
        Some(_) => {}
    }
    let name = container.label("app");
    let name = name.ok_or("it needs the label app, with the function's name")?;
    let name = name.parse().map_err(|why| format!("its label app {why}"))?;
    port(container)?;
    Ok(Some((name, role)))
}

/// The port that takes calls, if the container names any.
pub(super) fn port(container: &Container) -> Result<Option<u16>, String> {
    let Some(text) = container.label(PORT).filter(|it| !it.is_empty()) else {
        return Ok(container.port);
    };
    match text.parse() {
        Ok(port @ 1..) => Ok(Some(port)),
        _ => Err(format!(
            "{PORT} is {text:?}: expected a port from 1 to 65535"
        )),
    }
}

/// The labels that are read as annotations.
pub(super) fn annotations(container: &Container) -> impl Iterator<Item = (&str, &str)> + Clone {
    let labels = container.labels.iter();
    (labels.map(|(name, value)| (name.as_str(), value.as_str()))).filter(|it| !OWN.contains(&it.0))
}

/// The address of a running container that is labelled as trusted, function or not.
pub(super) fn trusted_address(container: &Container, namespace: &str) -> Option<IpAddr> {
    let is_trusted = is_set(container, TRUSTED)
        && container.label(NAMESPACE) == Some(namespace)
        && container.state == State::Running;
    let address = container.address.filter(|it| it.is_near && is_trusted);
    address.map(|it| it.ip)
}

/// The labels of a try's container. They make it trusted while it runs, and no function, whatever
/// its image says.
pub(super) fn of_try(order: &RunOrder, namespace: &str) -> HashMap<String, String> {
    let own = [
        (FUNCTION, "false".to_owned()),
        (TRUSTED, "true".to_owned()),
        (NAMESPACE, namespace.to_owned()),
        ("SlimFaas/DependsOn", order.depends_on.join(",")),
        (JOB, order.job.to_string()),
        (TRY, order.attempt.to_string()),
        (TTL, order.ttl.as_secs().to_string()),
    ];
    let all = own.into_iter().chain(order.labels());
    all.map(|(name, value)| (name.into(), value)).collect()
}

/// The try that a container of `namespace` was made for, as it was before it started.
pub(super) fn try_of(container: &Container, namespace: &str) -> Option<RunInfo> {
    container.label(NAMESPACE).filter(|it| *it == namespace)?;
    Some(RunInfo {
        id: container.label(RunOrder::ID_LABEL)?.to_owned(),
        job: container.label(JOB)?.parse().ok()?,
        phase: RunPhase::Pending,
        tries: container.label(TRY)?.parse().ok()?,
        exit_code: None,
        error: None,
        ended_at: None,
        ttl: Duration::from_secs(container.label(TTL)?.parse().ok()?),
    })
}

fn is_set(container: &Container, label: &str) -> bool {
    let value = container.label(label).map(str::to_ascii_lowercase);
    matches!(value.as_deref(), Some("true" | "1" | "yes" | "y"))
}
