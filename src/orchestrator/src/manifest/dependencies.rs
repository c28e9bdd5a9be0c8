//! Checks that `SlimFaas/DependsOn` names what exists, and never goes round in a circle.

use std::collections::BTreeMap;

use slimgate_model::{Cycle, Dependency};

use super::program::Scope;
use super::{Manifest, format};

const DEPENDS_ON: &str = "SlimFaas/DependsOn";

pub(super) fn check(project: &format::Project, manifest: &Manifest, scope: &Scope) {
    let functions = &manifest.functions;
    let entries = project.functions.value.0.iter();
    let fields: BTreeMap<_, _> = entries
        .map(|(name, entry)| (&**name, entry.value.annotations.value.get(DEPENDS_ON)))
        .collect();
    let field = |name: &str| fields.get(name).copied().flatten();
    let of_functions = functions
        .iter()
        .filter_map(|it| Some((field(it.name.as_str())?, it.spec.depends_on.clone())));
    let of_jobs = manifest.jobs.iter().filter_map(|job| {
        let entry = project.jobs.value.get(job.name.as_str())?;
        let at = entry.value.annotations.value.get(DEPENDS_ON)?;
        Some((at, job.definition().depends_on))
    });
    for (at, dependencies) in of_functions.chain(of_jobs) {
        for dependency in &dependencies {
            let names = || format!("names {}", at.shown(dependency));
            match dependency {
                Dependency::Process(name) if !scope.processes.contains_key(&**name) => {
                    scope.refuse_unknown_process(name, &names(), at);
                }
                // It is not an error, since a WebSocket worker may register under that name.
                Dependency::Function(name) if !fields.contains_key(name.as_str()) => {
                    let advice = match scope.processes.contains_key(name.as_str()) {
                        true => format!(": did you mean processes:{name}?"),
                        false => at.suggest(name.as_str(), fields.keys().copied()),
                    };
                    at.warn(format_args!(
                        "{}, but functions has no such entry{advice}",
                        names()
                    ));
                }
                _ => {}
            }
        }
    }
    for cycle in Cycle::find(
        functions
            .iter()
            .map(|it| (&it.name, &it.spec.depends_on[..])),
    ) {
        if let Some(at) = cycle
            .members()
            .first()
            .and_then(|name| field(name.as_str()))
        {
            at.error(format_args!(
                "is part of a cycle, so none of these can start: {cycle}"
            ));
        }
    }
}
