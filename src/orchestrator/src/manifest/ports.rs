//! Checks that no two things take one port, and that the pool has room for all that need it.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::field::Field;
use super::shape::Key;
use super::{Function, Manifest, ProcessPort, format, is_loopback, scalar};

/// Each port that is taken, with the key that takes it.
type Taken = BTreeMap<u16, String>;

pub(super) fn check(project: &format::Project, manifest: &Manifest) {
    let format::Pool { from, to } = &project.pool.value;
    let is_sound = !(from.is_bad || to.is_bad);
    let pool = Some(&manifest.process_ports).filter(|_| is_sound);
    let (from, to) = (from.shown(from.value.get()), to.shown(to.value.get()));
    let cluster = cluster_ports(&project.cluster.value, pool, &format!("{from} to {to}"));
    check_named_ports(project, cluster);
    let Some(pool) = pool else {
        return;
    };
    let replicas = manifest.functions.iter().map(Function::max_processes);
    let replicas: u64 = replicas.map(u64::from).sum();
    let is_auto = |it: &&super::Process| it.port == Some(ProcessPort::Auto);
    let others = manifest.processes.iter().filter(is_auto).count()
        + manifest
            .reserved_ports()
            .filter(|it| pool.contains(it))
            .count();
    if pool.is_empty() {
        (project.pool).error(format_args!(
            "goes from {from} down to {to}: expected from <= to"
        ));
    } else if replicas + others as u64 > pool.len() as u64 {
        let others = match others {
            0 => String::new(),
            count => format!(", and {count} more for processes and debugUrl"),
        };
        project.pool.error(format_args!(
            "is {from} to {to}: expected room for the functions' {replicas} replicas{others}"
        ));
    }
}

fn cluster_ports(
    cluster: &format::Cluster,
    pool: Option<&RangeInclusive<u16>>,
    shown_pool: &str,
) -> Taken {
    let nodes = cluster.nodes.value.get();
    let keys: [(_, &Key<scalar::Port>, _); 3] = [
        ("entrypointPort", &cluster.entrypoint, 1),
        ("nodeHttpPortBase", &cluster.http, nodes),
        ("raftPortBase", &cluster.raft, nodes),
    ];
    let mut taken = Taken::new();
    // A clash with a default is then reported at the key that was written.
    let (given, absent): (Vec<_>, Vec<_>) = keys.into_iter().partition(|it| it.1.is_given);
    for (name, at, count) in absent.into_iter().chain(given).filter(|it| !it.1.is_bad) {
        let first = at.value.get();
        let Some(last) = first.checked_add(count - 1) else {
            let most = u16::MAX - (count - 1);
            at.refuse(
                &first.to_string(),
                format_args!("1 to {most}, to leave a port for each node"),
            );
            continue;
        };
        let is = match (count, at.shown(first), at.shown(last)) {
            (1, first, _) => format!("is {first}"),
            (_, first, last) => format!("is {first}, so the nodes take {first} to {last}"),
        };
        if pool.is_some_and(|pool| (first..=last).any(|port| pool.contains(&port))) {
            at.error(format_args!(
                "{is}, which overlaps processPorts ({shown_pool})"
            ));
        } else if let Some((_, other)) = taken.range(first..=last).next() {
            at.error(format_args!("{is}, which overlaps {other}"));
        }
        taken.extend((first..=last).map(|port| (port, format!("cluster.{name}"))));
    }
    taken
}

/// Checks the ports of processes and of `debugUrl`.
fn check_named_ports(project: &format::Project, cluster: Taken) {
    let refuse = |port: u16, other: &str, at: &Field| {
        at.error(format_args!(
            "has port {}, which {other} takes too",
            at.shown(port)
        ));
    };
    let mut taken = cluster.clone();
    let mut take = |port, key: String, at: &Field| match taken.get(&port) {
        Some(other) => refuse(port, other, at),
        None => drop(taken.insert(port, key)),
    };
    for (name, process) in &project.processes.value.0 {
        let at = &process.value.port;
        if let Some(ProcessPort::Fixed(port)) = at.value {
            take(port, format!("processes.{}", name.escape_debug()), at);
        }
    }
    for (name, function) in &project.functions.value.0 {
        let at = &function.value.debug_url;
        let Some(scalar::DebugUrl(url)) = &at.value else {
            continue;
        };
        if is_loopback(url) {
            take(
                url.port(),
                format!("functions.{}.debugUrl", name.escape_debug()),
                at,
            );
        } else if let Some(other) = cluster.get(&url.port()) {
            // Any name may lead back to this machine, and the gateway would call itself.
            refuse(url.port(), other, at);
        }
    }
}
