//! Makes the [`Manifest`] of keys that have been read, and checks the rules that span several.

use std::path::{Component, Path, PathBuf};

use super::program::{Owner, Scope, require_command};
use super::scalar::StateMode;
use super::shape::Key;
use super::{Cluster, Manifest, Process, SettingLine, dependencies, format, function, job, ports};

pub(super) fn read(root: &Key<format::Project>, folder: &Path) -> Manifest {
    let project = &root.value;
    let scope = Scope::new(project, folder);
    let (functions, processes) = (&project.functions.value.0, &project.processes.value.0);
    let settings = || project.settings.value.0.iter();
    let line = |at: &Key<_>| SettingLine {
        place: at.place.clone(),
        has_variable: at.masked.is_some(),
    };
    let format::Pool { from, to } = &project.pool.value;
    let mut manifest = Manifest {
        name: project.name.value.0.clone(),
        cluster: cluster(&project.cluster.value),
        process_ports: from.value.get()..=to.value.get(),
        state_directory: state_directory(project, &scope),
        settings: settings()
            .filter_map(|(name, at)| Some((name.clone(), at.value.as_ref()?.0.clone())))
            .collect(),
        setting_lines: settings()
            .map(|(name, at)| (name.clone(), line(at)))
            .collect(),
        functions: ((0..).zip(functions))
            .filter_map(|(position, (name, entry))| function::read(name, position, entry, &scope))
            .collect(),
        processes: (processes.iter())
            .map(|(name, entry)| process(name, entry, &scope))
            .collect(),
        jobs: (project.jobs.value.0.iter())
            .filter_map(|(name, entry)| job::read(name, entry, &scope))
            .collect(),
        warnings: Vec::new(),
    };
    ports::check(project, &manifest);
    dependencies::check(project, &manifest, &scope);
    super::hosts::check(project, &manifest.functions);
    manifest.warnings = root.pass.warnings.take();
    manifest.warnings.sort_by(|a, b| a.place.cmp(&b.place));
    manifest
}

fn cluster(keys: &format::Cluster) -> Cluster {
    let nodes = keys.nodes.value.get();
    if nodes == 2 {
        (keys.nodes)
            .warn("is 2: the store stops when either node does. 3 nodes outlive the loss of one");
    }
    Cluster {
        nodes,
        entrypoint_port: keys.entrypoint.value.get(),
        node_http_port: keys.http.value.get(),
        raft_port: keys.raft.value.get(),
        node_log_level: keys.log_level.value.0,
    }
}

fn process(name: &str, entry: &Key<format::Process>, scope: &Scope) -> Process {
    let keys = &entry.value;
    require_command(entry, &keys.command, "");
    let has_port = keys.port.is_given;
    let owner = Owner::Process { has_port };
    Process {
        name: name.to_owned(),
        program: scope.program(owner, &keys.command, &keys.directory, &keys.environment),
        port: keys.port.value,
        restart_policy: keys.restart_policy.value,
    }
}

fn state_directory(project: &format::Project, scope: &Scope) -> Option<PathBuf> {
    let format::State { mode, directory } = &project.state.value;
    if mode.value == StateMode::Ephemeral {
        return None;
    }
    let path = match &directory.value {
        Some(path) => scope.locate(&path.0),
        None => scope.folder.join(".slimfaas").join(&project.name.value.0),
    };
    let shared = [
        Some("/".into()),
        std::env::home_dir(),
        Some(scope.folder.into()),
    ];
    let real = resolved(&path);
    if shared.iter().flatten().any(|it| resolved(it) == real) {
        directory.error("is the root, home or manifest folder: expected a folder of its own");
    }
    Some(path)
}

/// Where `path` will lead once its missing folders have been made.
fn resolved(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut real, part| {
        match part {
            Component::ParentDir => _ = real.pop(),
            part => real.push(part),
        }
        real.canonicalize().unwrap_or(real)
    })
}
