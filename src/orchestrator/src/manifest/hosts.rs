//! Warns of a host that two functions claim.

use slimgate_model::Hosts;

use super::{Function, format};

pub(super) fn check(project: &format::Project, functions: &[Function]) {
    let mut hosts = Hosts::default();
    for function in functions {
        hosts.claim(&function.name.as_str(), &function.spec.hosts);
    }
    for conflict in hosts.conflicts() {
        let entry = project.functions.value.get(conflict.loser);
        if let Some(at) = entry.and_then(|it| it.value.annotations.value.get("SlimGate/Hosts")) {
            at.warn(format_args!(
                "claims {}, which stays with {}, since that function is listed first",
                at.shown(&conflict.host),
                conflict.keeper
            ));
        }
    }
}
