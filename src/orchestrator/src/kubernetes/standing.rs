//! What each pod's address earns it as a caller.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use slimgate_model::job::RunOrder;
use slimgate_model::{Census, Standing};

use super::Pod;

/// The pod that has each address. Of two that show the same one, the older has lost it.
pub(super) struct Holders<'a>(HashMap<IpAddr, &'a Pod>);

impl<'a> Holders<'a> {
    pub(super) fn among(pods: impl Iterator<Item = &'a Arc<Pod>>) -> Self {
        let mut holders: HashMap<_, &Pod> = HashMap::new();
        for pod in pods {
            for address in &pod.addresses {
                let holder = holders.entry(*address).or_insert(pod);
                if (pod.created, !pod.is_terminating) > (holder.created, !holder.is_terminating) {
                    *holder = pod;
                }
            }
        }
        Self(holders)
    }

    pub(super) fn has_lost_address(&self, pod: &Pod) -> bool {
        let is_anothers = |address| self.0.get(address).is_some_and(|it| it.uid != pod.uid);
        !pod.is_on_host_network && pod.addresses.iter().any(is_anothers)
    }
}

/// `own` is this node's pod, whose siblings are gateways too.
pub(super) fn census<'a>(
    pods: impl Iterator<Item = &'a Arc<Pod>>,
    holders: &Holders<'_>,
    own: Option<&Pod>,
    is_trusted: impl Fn(&Pod) -> bool,
) -> Census {
    let is_gateway = |pod: &Pod| {
        own.is_some_and(|own| own.uid == pod.uid || (own.owner.is_some() && own.owner == pod.owner))
    };
    let standing = |pod: &Pod| match pod.is_on_host_network || is_gateway(pod) {
        true => Standing::Shared,
        false if is_trusted(pod) => Standing::Trusted,
        false => Standing::Untrusted,
    };
    let is_arriving = |pod: &Pod| {
        pod.addresses.is_empty() && pod.is_scheduled && !pod.is_terminating && !pod.has_ended
    };
    let mut arriving = pods.filter(|it| is_arriving(it));
    let runs = (holders.0.iter().filter(|(_, pod)| !pod.is_on_host_network))
        .filter_map(|(address, pod)| Some((*address, pod.labels.get(RunOrder::ID_LABEL)?.clone())));
    Census {
        runs: runs.collect(),
        addresses: (holders
            .0
            .iter()
            .map(|(address, pod)| (*address, standing(pod))))
        .collect(),
        expects_trusted: arriving.any(|it| standing(it) == Standing::Trusted),
    }
}
