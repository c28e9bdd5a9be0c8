//! The gateway's own nodes: the pods of the StatefulSet that this pod belongs to.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::error::Error;
use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use slimgate_model::{ListedNode, NodeList};
use tokio::sync::watch;
use tokio::time::timeout;

use super::api::{Api, explain};
use super::inventory::items;
use super::pod::port;
use super::standing::Holders;
use super::{Controller, Inventory, Pod};
use crate::url_template::UrlTemplate;

const OWN_POD_DEADLINE: Duration = Duration::from_secs(3);

type ByName<T> = BTreeMap<String, Arc<T>>;

/// Lists the gateway's nodes.
pub struct Peers {
    port: u16,
    names: Option<UrlTemplate>,
    list: watch::Sender<NodeList>,
}

/// What the StatefulSet last asked for. It stands when the set is scaled to zero or deleted, so
/// that neither takes a member out of the cluster.
struct Shape {
    set: String,
    ordinals: Range<u32>,
}

impl Peers {
    /// `port` is the cluster port. Pods are reached by address, which needs no DNS and is never
    /// stale, unless `names` gives the hosts that their certificates name.
    pub fn new(port: u16, names: Option<UrlTemplate>) -> Self {
        let list = watch::Sender::default();
        Self { port, names, list }
    }

    pub(super) fn subscribe(&self) -> watch::Receiver<NodeList> {
        self.list.subscribe()
    }

    fn node(&self, name: &str, pod: Option<&Pod>, namespace: &str) -> ListedNode {
        let place = pod.and_then(|pod| pod.place(namespace));
        let address = place.and_then(|place| match &self.names {
            Some(names) => Some(format!("{}:{}", names.fill(&place).ok()?.host(), self.port)),
            None => Some(SocketAddr::new(place.ip, self.port).to_string()),
        });
        let is_own_address = pod.is_some_and(|pod| !pod.is_on_host_network);
        ListedNode {
            name: name.to_owned(),
            address,
            source: place.map(|place| place.ip).filter(|_| is_own_address),
        }
    }

    fn of_set(
        &self,
        own: &Pod,
        Shape {
            set: name,
            ordinals,
        }: &Shape,
        set: Option<&Controller>,
        pods: &ByName<Pod>,
        namespace: &str,
    ) -> NodeList {
        let holders = Holders::among(pods.values());
        let node = |ordinal: u32| {
            let name = format!("{name}-{ordinal}");
            // A pod that has been orphaned is still a member.
            let is_member = |pod: &&Pod| pod.owner.is_none() || pod.ordinal() == Some(ordinal);
            let pod = pods.get(&name).map(|pod| &**pod).filter(is_member);
            self.node(
                &name,
                pod.filter(|pod| !holders.has_lost_address(pod)),
                namespace,
            )
        };
        let ordinal = |pod: &Pod| {
            pod.name
                .strip_prefix(name.as_str())?
                .strip_prefix('-')?
                .parse::<u32>()
                .ok()
        };
        let owned = pods.values().filter(|pod| pod.ordinal().is_some());
        let others = owned.filter_map(|pod| ordinal(pod));
        let leaving = others.filter(|it| !ordinals.contains(it)).map(node);
        let own = ordinal(own).unwrap_or_default();
        let is_leaving = !ordinals.contains(&own);
        let lacks_later = || (own + 1..ordinals.end).any(|it| node(it).address.is_none());
        NodeList {
            listed: ordinals.clone().map(node).collect(),
            leaving: leaving.filter(|it| it.address.is_some()).collect(),
            is_leaving,
            // Such a set also stops its highest pod only while the others that must go are ready.
            is_awaited: set.is_some_and(|set| {
                set.is_ordered && (set.is_rolling || is_leaving || lacks_later())
            }),
        }
    }
}

/// Keeps the list current.
pub(super) async fn follow(peers: Option<&Peers>, inventory: &Inventory) -> Infallible {
    let Some(peers) = peers else {
        return std::future::pending().await;
    };
    let (name, namespace) = (own_name(), inventory.api().namespace());
    let (mut pods, mut sets) = (inventory.pods(), inventory.stateful_sets());
    let (mut shape, mut has_warned) = (None, false);
    loop {
        if let (Some(pods), Some(sets)) = (&*pods.borrow_and_update(), &*sets.borrow_and_update()) {
            let own = pods.get(&name);
            let set = own.and_then(|own| sets.values().find(|set| set.owns(own)));
            if let Some(set) = set.filter(|set| set.scale.requested > 0) {
                shape = Some(Shape {
                    set: set.name.clone(),
                    ordinals: set.first_ordinal..set.first_ordinal + set.scale.requested,
                });
            }
            let list = own.and_then(|own| match &shape {
                Some(shape) => Some(peers.of_set(own, shape, set.map(|it| &**it), pods, namespace)),
                None if own.ordinal().is_some() => None,
                None => Some(NodeList {
                    listed: vec![peers.node(&name, Some(&**own), namespace)],
                    ..NodeList::default()
                }),
            });
            let is_in_no_set = shape.is_none() && own.is_none_or(|own| own.ordinal().is_none());
            if is_in_no_set && !std::mem::replace(&mut has_warned, true) {
                match own {
                    Some(_) => tracing::warn!(
                        "this pod is in no StatefulSet, so it has no peers: run only one such pod"
                    ),
                    None => tracing::error!(
                        name,
                        "no pod has this name, so this node cannot find its peers: set HOSTNAME \
                         to the pod's metadata.name"
                    ),
                }
            }
            if let Some(list) = list.filter(|list| *list != *peers.list.borrow()) {
                peers.list.send_replace(list);
            }
        }
        tokio::select! {
            _ = pods.changed() => {}
            _ = sets.changed() => {}
        }
    }
}

fn own_name() -> String {
    std::env::var("HOSTNAME").unwrap_or_default()
}

/// The TCP ports that this process's container declares. Among several containers, that is the one
/// with `cluster_port`. It asks the API server, and so must be called outside a runtime.
pub fn own_ports(cluster_port: u16) -> BTreeSet<u16> {
    let spec = own_spec().unwrap_or_else(|error| {
        let error = explain(&*error);
        tracing::warn!(
            error,
            "cannot read this pod, and so listens only where the settings say"
        );
        Value::Null
    });
    let ports = |container: &Value| -> BTreeSet<u16> {
        let declared = items(&container["ports"]).iter();
        let tcp = declared.filter(|it| it["protocol"] == "TCP");
        tcp.filter_map(|it| port(&it["containerPort"])).collect()
    };
    match items(&spec["containers"]) {
        [only] => ports(only),
        several => (several
            .iter()
            .map(ports)
            .find(|it| it.contains(&cluster_port)))
        .unwrap_or_default(),
    }
}

fn own_spec() -> Result<Value, Box<dyn Error>> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime.block_on(async {
        // A client of its own, since it ends with this runtime.
        let pods = Api::new(false, "")?.of(&Pod::resource());
        let mut pod = timeout(OWN_POD_DEADLINE, pods.get(&own_name())).await??;
        Ok(pod.data["spec"].take())
    })
}
