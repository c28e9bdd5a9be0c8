//! The rules of a manifest's top level.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use super::reader::{Field, Findings};
use super::tree::Node;
use super::{Cluster, Function, Manifest, Problem, function, locate, process};

const PORTS: RangeInclusive<u16> = 1..=u16::MAX;
const LOG_LEVELS: [&str; 7] = [
    "Trace",
    "Debug",
    "Information",
    "Warning",
    "Error",
    "Critical",
    "None",
];

pub(super) fn read(root: &Node, folder: &Path) -> Result<Manifest, Vec<Problem>> {
    let findings = Findings::default();
    let root = Field::root(root, &findings);
    if !root.is_given() {
        root.error("is empty: expected keys such as functions and settings");
    }
    let [
        version,
        name,
        cluster,
        pool,
        state,
        settings,
        functions,
        processes,
        jobs,
    ] = root.keys([
        "schemaVersion",
        "name",
        "cluster",
        "processPorts",
        "state",
        "settings",
        "functions",
        "processes",
        "jobs",
    ]);
    version.parsed("1", |text| (text == "1").then_some(()));
    if !jobs.entries().is_empty() {
        jobs.unsupported();
    }
    let processes = (processes.entries().iter())
        .map(|(name, field)| process::read(name, field, folder))
        .collect();
    let name = name.parsed("1 to 63 letters, digits, '.', '_' or '-'", |name| {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        (matches!(name.len(), 1..=63) && name.bytes().all(allowed)).then_some(name)
    });
    let name = name.unwrap_or("slimfaas-local");
    let functions: Vec<_> = (functions.entries().iter())
        .filter_map(|(name, field)| function::read(name, field, folder))
        .collect();
    let process_ports = read_pool(&pool, &functions);
    let manifest = Manifest {
        name: name.to_owned(),
        cluster: read_cluster(&cluster, &process_ports),
        process_ports,
        state_directory: read_state(&state, name, folder),
        settings: settings.variables(),
        functions,
        processes,
        warnings: findings.warnings.take(),
    };
    let mut errors = findings.errors.take();
    errors.sort_by(|a, b| a.place.cmp(&b.place));
    if errors.is_empty() {
        Ok(manifest)
    } else {
        Err(errors)
    }
}

fn read_pool(field: &Field, functions: &[Function]) -> RangeInclusive<u16> {
    let [from, to] = field.keys(["from", "to"]);
    let from = from.number(PORTS).unwrap_or(5000);
    let to = to.number(PORTS).unwrap_or(5999);
    let needed: u64 = (functions.iter().map(|it| u64::from(it.max_processes()))).sum();
    if from > to {
        field.error(format_args!(
            "goes from {from} down to {to}: expected from <= to"
        ));
    } else if needed > u64::from(to - from) + 1 {
        field.error(format_args!(
            "is {from} to {to}: expected room for the functions' {needed} replicas"
        ));
    }
    from..=to
}

fn read_cluster(field: &Field, pool: &RangeInclusive<u16>) -> Cluster {
    let [nodes, entrypoint, http, raft, log_level] = field.keys([
        "nodes",
        "entrypointPort",
        "nodeHttpPortBase",
        "raftPortBase",
        "nodeLogLevel",
    ]);
    let count = nodes.number(1..=7).unwrap_or(1);
    if count == 2 {
        nodes.warn("is 2: the store stops when either node does. 3 nodes outlive the loss of one");
    }
    let mut taken: Vec<RangeInclusive<u16>> = Vec::new();
    let mut ports = |field: Field, default, count: u16| {
        let first = field.number(1..=u16::MAX - (count - 1)).unwrap_or(default);
        let last = first + (count - 1);
        let is = match count {
            1 => format!("is {first}"),
            _ => format!("is {first}, so the nodes take {first} to {last}"),
        };
        let overlaps = |it: &RangeInclusive<u16>| *it.start() <= last && first <= *it.end();
        if overlaps(pool) {
            let (from, to) = (pool.start(), pool.end());
            field.error(format_args!(
                "{is}, which overlaps processPorts ({from} to {to})"
            ));
        } else if taken.iter().any(overlaps) {
            field.error(format_args!(
                "{is}, which overlaps another port of the cluster"
            ));
        }
        taken.push(first..=last);
        first
    };
    Cluster {
        nodes: count,
        entrypoint_port: ports(entrypoint, 30020, 1),
        node_http_port: ports(http, 30021, count),
        raft_port: ports(raft, 3262, count),
        // Refusals are warnings, and a developer must see why a call was refused.
        node_log_level: log_level.choice(&LOG_LEVELS).unwrap_or("Warning"),
    }
}

fn read_state(field: &Field, name: &str, folder: &Path) -> Option<PathBuf> {
    let [mode, directory] = field.keys(["mode", "directory"]);
    let path = match directory.text() {
        Some(path) => locate(path, folder),
        None => folder.join(".slimfaas").join(name),
    };
    if mode.choice(&["persistent", "ephemeral"]) == Some("ephemeral") {
        return None;
    }
    let shared = [Some("/".into()), std::env::home_dir(), Some(folder.into())];
    let mut shared = shared
        .into_iter()
        .flatten()
        .flat_map(|it| it.canonicalize());
    if path
        .canonicalize()
        .is_ok_and(|path| shared.any(|it| it == path))
    {
        directory.error("is the root, home or manifest folder: expected a folder of its own");
    }
    Some(path)
}
