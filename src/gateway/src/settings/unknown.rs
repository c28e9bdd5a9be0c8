//! Explains names that look like settings but are not: retired, misspelt or invented.

use super::source::{Entry, META_SECTION, Origin, key};

/// Names that SlimFaas once read or documented, with their successors.
#[rustfmt::skip]
const RETIRED: &[(&str, Option<&str>)] = &[
    ("SLIMFAAS_ALLOW_UNSECURE_SSL", Some("SlimFaas__AllowUnsecureSsl")),
    ("SLIMFAAS_JOBS_CONFIGURATION", Some("SlimFaas__JobsConfiguration")),
    ("SLIMFAAS_CORS_ALLOW_ORIGIN", Some("SlimFaas__CorsAllowOrigin")),
    ("SLIMFAAS_ORCHESTRATOR", Some("SlimFaas__Orchestrator")),
    ("NAMESPACE", Some("SlimFaas__Namespace")),
    ("BASE_SLIMDATA_URL", Some("SlimFaas__BaseSlimDataUrl")),
    ("BASE_FUNCTION_URL", Some("SlimFaas__BaseFunctionUrl")),
    ("BASE_FUNCTION_POD_URL", Some("SlimFaas__BaseFunctionPodUrl")),
    ("POD_SCALED_UP_BY_DEFAULT_WHEN_INFRASTRUCTURE_HAS_NEVER_CALLED", Some("SlimFaas__PodScaledUpByDefaultWhenInfrastructureHasNeverCalled")),
    ("SLIM_WORKER_DELAY_MILLISECONDS", Some("Workers__QueuesDelayMilliseconds")),
    ("SLIM_JOBS_WORKER_DELAY_MILLISECONDS", Some("Workers__JobsDelayMilliseconds")),
    ("REPLICAS_SYNCHRONISATION_WORKER_DELAY_MILLISECONDS", Some("Workers__ReplicasSynchronizationDelayMilliseconds")),
    ("HISTORY_SYNCHRONISATION_WORKER_DELAY_MILLISECONDS", Some("Workers__HistorySynchronizationDelayMilliseconds")),
    ("SCALE_REPLICAS_WORKER_DELAY_MILLISECONDS", Some("Workers__ScaleReplicasDelayMilliseconds")),
    ("HEALTH_WORKER_DELAY_MILLISECONDS", Some("Workers__HealthDelayMilliseconds")),
    ("HEALTH_WORKER_DELAY_TO_EXIT_SECONDS", Some("Workers__HealthDelayToExitSeconds")),
    ("HEALTH_WORKER_DELAY_TO_START_HEALTH_CHECK_SECONDS", Some("Workers__HealthDelayToStartHealthCheckSeconds")),
    ("SLIMDATA_DIRECTORY", Some("SlimData__Directory")),
    ("SLIMDATA_CONFIGURATION", Some("SlimData__Configuration")),
    ("SLIMDATA_SOCKETS_HTTP_HANDLER_TIMEOUT", Some("RaftClientHandler__ConnectTimeoutMilliseconds")),
    ("SLIMFAAS_PORTS", Some("SlimGate__Port")),
    ("SlimFaas__Ports", Some("SlimGate__Port")),
    ("Workers__DelayMilliseconds", Some("Workers__QueuesDelayMilliseconds")),
    ("MOCK_KUBERNETES_FUNCTIONS", None),
    ("SlimFaas__MockKubernetesFunctions", None),
    ("SlimFaas__Hostname", None),
];

/// Variables of SlimFaas's deployments that belong to other programs too.
const SHARED: [&str; 4] = ["hostname", "docker_host", "dotnet_", "otel_"];

/// What to say about an entry that no setting read, if it was meant for us.
pub(super) fn warning(entry: &Entry, known: &[&str]) -> Option<String> {
    let name = key(&entry.name);
    let is_under = |section: &str| name.starts_with(&key(&format!("{section}__")));

    if let Some((_, successor)) = RETIRED
        .iter()
        .find(|(old, _)| name == key(old) || is_under(old))
    {
        let advice = successor
            .map(|new| format!(": use {new}"))
            .unwrap_or_default();
        return Some(format!("{entry} is retired and ignored{advice}"));
    }
    // Kubernetes sets SLIMGATE_PORT=tcp://… in every pod beside a Service named slimgate.
    let is_service_link = name.ends_with("_port") && entry.value.contains("://");
    // An empty section, as JSON's `null` or `[]` leaves, sets nothing.
    if is_service_link || entry.value.is_empty() || SHARED.iter().any(|s| name.starts_with(s)) {
        return None;
    }

    let mut sections = known
        .iter()
        .filter_map(|known| Some(known.split_once("__")?.0));
    let is_ours = matches!(entry.origin, Origin::Manifest(_)) || sections.any(is_under);
    // Files and the environment also hold other programs' names, which are not our business.
    let tolerance = if is_ours { 3 } else { 1 };
    match nearest(&entry.name, known, tolerance).or_else(|| is_ours.then(|| moved(&name, known))?) {
        Some(near) => Some(format!(
            "{entry} is not a setting and is ignored: did you mean {near}?"
        )),
        None => is_ours.then(|| format!("{entry} is not a setting and is ignored")),
    }
}

/// The known name within `tolerance` typing slips, whatever its case and separators.
fn nearest(name: &str, known: &[&str], tolerance: usize) -> Option<String> {
    let letters = |name: &str| key(name).replace(['_', '.', '-'], "");
    // What follows the last separator may be a list's index, or a key of the user's own.
    let name = name.replace(':', "__");
    let (head, tail) = name.rsplit_once("__").unwrap_or_default();
    let mapping = format!("{META_SECTION}__{tail}");
    let name = letters(if tail.parse::<usize>().is_ok() {
        head
    } else {
        &name
    });
    (known
        .iter()
        .copied()
        .filter(|known| known.contains("__"))
        .chain([mapping.as_str()]))
    .map(|known| (strsim::osa_distance(&name, &letters(known)), known))
    .min()
    .filter(|&(distance, _)| distance <= tolerance)
    .map(|(_, known)| known.escape_debug().to_string())
}

/// The known name that ends in the same word, in another section.
fn moved(name: &str, known: &[&str]) -> Option<String> {
    let last = name.rsplit("__").next()?;
    let found = known
        .iter()
        .find(|known| key(known).rsplit("__").next() == Some(last));
    found.map(|&known| known.into())
}
