//! One function: from its controller and its pods to what the catalog is told.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use slimgate_model::{Declared, FunctionSpec, ReplicaInfo, Site, Workload};
use tokio::sync::Notify;
use tokio::time::Instant;

use super::probe::Prober;
use super::{Controller, Kind, Options, Pod};
use crate::url_template::Place;

/// How long pods that a smaller size should stop stay unrouted, if Kubernetes does not stop them.
const LEAVING_TIME: Duration = Duration::from_secs(30);
/// The same once the size has risen again: their deletion may be on its way all the same.
const REPRIEVE_TIME: Duration = Duration::from_secs(2);

/// What is remembered of a function between two looks.
pub(super) struct Tracked {
    pub(super) controller: Arc<Controller>,
    /// Those that have not ended, with the first to be stopped last.
    pub(super) pods: Vec<Arc<Pod>>,
    pub(super) is_trusted: bool,
    declared: Declared,
    /// By each pod's uid.
    probing: HashMap<String, Probing>,
    leaving: Option<Leaving>,
    /// Whether something has changed since the last [`workload`](Self::workload).
    is_stale: bool,
}

enum Probing {
    /// With the verdict that the catalog was given.
    Direct(Prober, bool),
    /// The kubelet has found it ready, and alone judges it until it has restarted more often.
    Over { restarts: u64 },
}

/// The pods that a write is about to stop, until Kubernetes shows which it has chosen.
struct Leaving {
    uids: Vec<String>,
    kept: usize,
    until: Instant,
}

impl Tracked {
    pub(super) fn new(controller: Arc<Controller>) -> Self {
        Self {
            controller,
            pods: Vec::new(),
            is_trusted: false,
            declared: Declared::default(),
            probing: HashMap::new(),
            leaving: None,
            is_stale: true,
        }
    }

    /// Takes the latest state, and gives whether the catalog needs a new workload.
    pub(super) fn follow(&mut self, controller: &Arc<Controller>, mut pods: Vec<Arc<Pod>>) -> bool {
        let (before, after) = (self.controller.scale.requested, controller.scale.requested);
        let now = Instant::now();
        if after < before {
            // By the order that the nodes had when they agreed to it.
            let beyond = staying(&self.pods).enumerate().filter(|(index, pod)| {
                let first = controller.first_ordinal;
                pod.ordinal()
                    .map_or(*index as u32, |it| it.saturating_sub(first))
                    >= after
            });
            self.leaving = Some(Leaving {
                uids: beyond.map(|(_, pod)| pod.uid.clone()).collect(),
                kept: after as usize,
                until: now + LEAVING_TIME,
            });
        } else if let Some(leaving) = self.leaving.as_mut().filter(|_| after > before) {
            leaving.until = leaving.until.min(now + REPRIEVE_TIME);
        }
        let is_over = |it: &mut Leaving| now >= it.until || staying(&pods).count() <= it.kept;
        self.is_stale |= self.leaving.take_if(is_over).is_some();

        match controller.kind {
            Kind::StatefulSet => pods.sort_by_key(|it| (it.is_terminating, it.ordinal())),
            // As a ReplicaSet ranks them, and the same on every node.
            Kind::Deployment => pods.sort_by_key(|it| {
                let progress = (it.is_terminating, it.addresses.is_empty(), !it.is_ready);
                (progress, Reverse(it.deletion_cost), it.created)
            }),
        }
        let has_news = |it: &Probing| matches!(it, Probing::Direct(prober, told) if prober.has_passed() != *told);
        self.is_stale |= !Arc::ptr_eq(controller, &self.controller)
            || !pods
                .iter()
                .map(Arc::as_ptr)
                .eq(self.pods.iter().map(Arc::as_ptr))
            || self.probing.values().any(has_news);
        (self.controller, self.pods) = (controller.clone(), pods);
        self.is_stale
    }

    /// When it has to be looked at again though nothing has changed.
    pub(super) fn deadline(&self) -> Option<Instant> {
        self.leaving.as_ref().map(|it| it.until)
    }

    /// Also starts and ends probes, whose verdicts are told to `news`.
    pub(super) fn workload(
        &mut self,
        options: &Options,
        namespace: &str,
        news: &Arc<Notify>,
    ) -> Workload {
        self.is_stale = false;
        if options.call_url.has_address() {
            self.probe(news);
        }
        let controller = &self.controller;
        let annotations = controller.annotations.iter().flatten();
        let (spec, error) =
            (self.declared).read(annotations.map(|(name, value)| (&**name, &**value)));
        self.is_trusted = spec.trusted;
        let mut workload = Workload {
            spec: self.with_scraping(spec),
            error,
            revision: controller.revision.clone(),
            created: controller.created,
            scale: Some(controller.scale),
            is_stateful_set: controller.kind == Kind::StatefulSet,
            resources: Some(controller.resources.clone()),
            ..Workload::default()
        };
        let mut unroutable = None;
        for pod in &self.pods {
            let Some(place) = pod.place(namespace) else {
                continue;
            };
            match self.replica(pod, place, options) {
                Ok((replica, site)) => {
                    workload.sites.insert(replica.id.clone(), site);
                    workload.replicas.push(replica);
                }
                Err(why) => unroutable = Some(format!("its pods cannot be called: {why}")),
            }
        }
        let mut ordinals = (self.pods.iter().filter(|it| !it.addresses.is_empty()))
            .zip(controller.first_ordinal..);
        workload.picks_victims = !options.call_url.names_a_pod()
            || !workload.is_stateful_set
            || ordinals.any(|(pod, due)| !pod.is_terminating && pod.ordinal() != Some(due));
        self.note_failure(&mut workload, unroutable);
        workload
    }

    fn probe(&mut self, news: &Arc<Notify>) {
        let mut before = std::mem::take(&mut self.probing);
        for pod in staying(&self.pods) {
            let earlier = match before.remove(&pod.uid) {
                _ if pod.is_ready => Some(Probing::Over {
                    restarts: pod.restarts,
                }),
                earlier => earlier,
            };
            let prober = match earlier {
                Some(over @ Probing::Over { restarts }) if restarts == pod.restarts => {
                    self.probing.insert(pod.uid.clone(), over);
                    continue;
                }
                Some(Probing::Direct(prober, _)) => Some(prober),
                _ => None,
            };
            if let (Some(plan), Some(ip)) = (&pod.probes, pod.addresses.first()) {
                let prober = Prober::start(plan, *ip, prober, news);
                let verdict = prober.has_passed();
                (self.probing).insert(pod.uid.clone(), Probing::Direct(prober, verdict));
            }
        }
    }

    /// A webhook may give pods the scrape annotations that their template lacks.
    fn with_scraping(&self, mut spec: FunctionSpec) -> FunctionSpec {
        let scraped = self.pods.iter().find(|it| it.scrape.is_on());
        if let Some(pod) = scraped.filter(|_| !spec.scrape.is_on()) {
            spec.scrape = pod.scrape.clone();
        }
        spec
    }

    fn replica(
        &self,
        pod: &Pod,
        place: Place<'_>,
        options: &Options,
    ) -> Result<(ReplicaInfo, Site), String> {
        let function = &self.controller.name;
        let endpoint = options.call_url.fill(&Place { function, ..place })?;
        let events = match options.event_url.fill(&place) {
            // A function that takes no events needs no port for them.
            Err(_) => None,
            Ok(events) => Some(events).filter(|it| *it != endpoint),
        };
        let has_passed = matches!(self.probing.get(&pod.uid), Some(Probing::Direct(_, true)));
        let is_leaving = pod.is_terminating
            || self.controller.scale.requested == 0
            || self
                .leaving
                .as_ref()
                .is_some_and(|it| it.uids.contains(&pod.uid));
        // A StatefulSet gives a new pod the name of the old one.
        let mut id = match self.controller.kind {
            Kind::Deployment => pod.name.clone(),
            Kind::StatefulSet => format!("{}.{:.8}", pod.name, pod.uid),
        };
        if pod.restarts > 0 {
            id = format!("{id}.{}", pod.restarts);
        }
        let replica = ReplicaInfo {
            id,
            endpoint,
            ready: (pod.is_ready || has_passed) && !is_leaving,
            address: Some(place.ip).filter(|_| !pod.is_on_host_network),
        };
        let site = Site {
            name: pod.name.clone(),
            address: (place.ip, pod.ports.first().copied().unwrap_or(80)).into(),
            scrape: pod.scrape.clone(),
            events,
        };
        Ok((replica, site))
    }

    /// A failure stops all growth, so one pod's crash counts only while no other is ready.
    fn note_failure(&self, workload: &mut Workload, unroutable: Option<String>) {
        let is_down = !workload.replicas.iter().any(|it| it.ready);
        let mut counted = staying(&self.pods).filter(|it| is_down || !it.is_scheduled);
        let of_pod =
            counted.find_map(|it| Some(format!("{}: {}", it.name, it.trouble.as_ref()?.text)));
        let is_lasting = |pod: &Arc<Pod>| pod.trouble.as_ref().is_some_and(|it| it.is_lasting);
        let has_no_way_in = unroutable.is_some() && workload.replicas.is_empty();
        if workload.requested() > 0 {
            workload.is_crashing =
                has_no_way_in || (of_pod.is_some() && staying(&self.pods).all(is_lasting));
            workload.failure = (unroutable.clone().filter(|_| is_down))
                .or(of_pod)
                .or_else(|| self.controller.failure.clone());
        }
        workload.error = workload.error.take().or(unroutable);
    }
}

/// The pods that count towards the size.
pub(super) fn staying(pods: &[Arc<Pod>]) -> impl Iterator<Item = &Arc<Pod>> {
    pods.iter().filter(|it| !it.is_terminating)
}
