//! Keeps the catalog in step with the inventory.

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::sync::Arc;

use parking_lot::Mutex;
use slimgate_model::{Catalog, FunctionName, Workload};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use super::resize::Resizer;
use super::standing::{Holders, census};
use super::workload::Tracked;
use super::{Controller, Inventory, Options, Pod};

pub(super) struct Functions {
    options: Options,
    /// The name of this node's pod, if it is in one.
    host: String,
    tracked: Mutex<HashMap<FunctionName, Tracked>>,
    verdicts: Arc<Notify>,
}

/// Where the result of a look at the inventory goes.
struct Outlets<'a> {
    catalog: &'a Catalog,
    resizer: &'a Resizer,
    namespace: &'a str,
}

impl Functions {
    pub(super) fn new(options: Options) -> Self {
        Self {
            options,
            host: std::env::var("HOSTNAME").unwrap_or_default(),
            tracked: Mutex::default(),
            verdicts: Arc::default(),
        }
    }

    /// A function's controller and pods, as the catalog last had them.
    pub(super) fn get(&self, name: &FunctionName) -> Option<(Arc<Controller>, Vec<Arc<Pod>>)> {
        let tracked = self.tracked.lock();
        tracked
            .get(name)
            .map(|it| (it.controller.clone(), it.pods.clone()))
    }

    pub(super) async fn run(
        &self,
        inventory: &Inventory,
        resizer: &Resizer,
        catalog: &Catalog,
    ) -> Infallible {
        let outlets = Outlets {
            catalog,
            resizer,
            namespace: inventory.api().namespace(),
        };
        let (mut pods, mut deployments, mut sets) = (
            inventory.pods(),
            inventory.deployments(),
            inventory.stateful_sets(),
        );
        loop {
            let deadline = match (
                &*pods.borrow_and_update(),
                &*deployments.borrow_and_update(),
                &*sets.borrow_and_update(),
            ) {
                (Some(pods), Some(deployments), Some(sets)) => {
                    self.look(deployments.values().chain(sets.values()), pods, &outlets)
                }
                _ => None,
            };
            // The inventory outlives this loop, so its channels stay open.
            tokio::select! {
                _ = pods.changed() => {}
                _ = deployments.changed() => {}
                _ = sets.changed() => {}
                () = self.verdicts.notified() => {}
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {}
            }
        }
    }

    /// Tells the catalog what has changed, and gives the time of the next look that is due.
    fn look<'a>(
        &self,
        controllers: impl Iterator<Item = &'a Arc<Controller>>,
        pods: &BTreeMap<String, Arc<Pod>>,
        outlets: &Outlets<'_>,
    ) -> Option<Instant> {
        let functions = by_name(controllers.filter(|it| it.annotations.is_some()));
        let function_of = |pod: &Pod| {
            let name = pod
                .deployment()
                .or(pod.owner.as_ref().map(|it| it.name.as_str()))?;
            let (controller, _) = functions.get(name)?;
            controller.owns(pod).then_some(*controller)
        };
        let holders = Holders::among(pods.values());
        let mut owned: HashMap<&str, Vec<Arc<Pod>>> = HashMap::new();
        for pod in pods
            .values()
            .filter(|it| !it.has_ended && !holders.has_lost_address(it))
        {
            if let Some(controller) = function_of(pod) {
                owned.entry(&controller.name).or_default().push(pod.clone());
            }
        }

        let (mut tracked, catalog) = (self.tracked.lock(), outlets.catalog);
        tracked.retain(|name, _| {
            let exists = functions.contains_key(name.as_str());
            if !exists {
                catalog.remove(name);
            }
            exists
        });
        let mut updates = Vec::new();
        for (&name, &(controller, _)) in &functions {
            // An object that is made anew inherits no settings from the one before it.
            if tracked
                .get(name)
                .is_none_or(|it| it.controller.uid != controller.uid)
                && let Ok(name) = name.parse()
            {
                tracked.insert(name, Tracked::new(controller.clone()));
            }
            if let Some(function) = tracked.get_mut(name)
                && function.follow(controller, owned.remove(name).unwrap_or_default())
            {
                updates.push((
                    name,
                    function.workload(&self.options, outlets.namespace, &self.verdicts),
                ));
            }
        }

        // First, since a pod may call back as soon as it is called.
        let is_trusted = |pod: &Pod| match function_of(pod) {
            Some(_) if pod.is_trusted == Some(false) => false,
            Some(controller) => tracked
                .get(controller.name.as_str())
                .is_some_and(|it| it.is_trusted),
            None => pod.is_trusted.unwrap_or(pod.attempt.is_some()),
        };
        let own = pods.get(&self.host).map(|it| &**it);
        catalog.take_census(census(pods.values(), &holders, own, is_trusted));
        for (name, mut workload) in updates {
            let (controller, has_twin) = functions[name];
            if has_twin {
                let twins =
                    "a Deployment and a StatefulSet have its name, and only the older is used";
                workload.error.get_or_insert_with(|| twins.into());
            }
            if let Some((name, _)) = tracked.get_key_value(name) {
                outlets.publish(name, controller, workload);
            }
        }
        if !catalog.is_complete() {
            let (namespace, functions) = (outlets.namespace, tracked.len());
            tracing::info!(namespace, functions, "watching Kubernetes");
            catalog.mark_complete();
        }
        tracked.values().filter_map(Tracked::deadline).min()
    }
}

/// The oldest controller of each name, and whether there is another.
fn by_name<'a>(
    controllers: impl Iterator<Item = &'a Arc<Controller>>,
) -> HashMap<&'a str, (&'a Arc<Controller>, bool)> {
    let mut functions = HashMap::new();
    for controller in controllers {
        (functions.entry(controller.name.as_str()))
            .and_modify(|(first, has_twin): &mut (&'a Arc<Controller>, bool)| {
                *first = std::cmp::min_by_key(*first, controller, |it| it.created);
                *has_twin = true;
            })
            .or_insert((controller, false));
    }
    functions
}

impl Outlets<'_> {
    fn publish(&self, name: &FunctionName, controller: &Controller, workload: Workload) {
        let (function, known) = (name.as_str(), self.catalog.get(name.as_str()));
        let known = known.map(|it| it.workload());
        let known = known.as_deref();
        if known == Some(&workload) {
            return;
        }
        let is_new = |error: &&String| known.is_none_or(|it| it.error.as_ref() != Some(error));
        if let Some(error) = workload.error.as_ref().filter(is_new) {
            tracing::warn!(function, error, "its definition has a fault");
            self.resizer.record_fault(controller, error);
        }
        if let Some(failure) = &workload.failure
            && known.is_none_or(|it| it.failure.is_none())
        {
            tracing::warn!(function, failure, "a replica cannot start");
        }
        let ignored = &workload.spec.ignored;
        if !ignored.is_empty() && known.is_none_or(|it| it.spec.ignored != *ignored) {
            tracing::warn!(
                function,
                annotations = ignored.join(", "),
                "these have no effect"
            );
        }
        self.catalog.update(name, workload);
    }
}
