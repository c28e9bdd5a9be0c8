//! The functions that exist now.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use arc_swap::ArcSwap;
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::job::JobBoard;
use crate::{
    AuthChoice, Cause, Census, Function, FunctionName, HostConflict, Hosts, Refusal, Standing,
    Workload,
};

/// A cheap handle on the live set of functions. Requests read it without taking a lock.
#[derive(Clone, Debug, Default)]
pub struct Catalog(Arc<Shared>);

/// A copy shares its entries, so adding one function does not cost as much as listing them all.
type Functions<K> = rpds::HashTrieMapSync<K, Arc<Function>, foldhash::fast::RandomState>;

#[derive(Debug, Default)]
struct Shared {
    functions: ArcSwap<Functions<FunctionName>>,
    /// Those of them that workers serve, by their name in lower case.
    workers: ArcSwap<Functions<String>>,
    /// Of the census, and of the replicas of trusted functions.
    standings: ArcSwap<HashMap<IpAddr, Standing>>,
    census: watch::Sender<Census>,
    /// The census's own, where a request can read it with no lock.
    expects_trusted: AtomicBool,
    hosts: ArcSwap<Hosts<Arc<Function>>>,
    /// Spares each request a look at `hosts` where there are none.
    has_hosts: AtomicBool,
    has_had_guards: AtomicBool,
    waiting: Arc<AtomicUsize>,
    complete: AtomicBool,
    listed: watch::Sender<()>,
    writer: Mutex<()>,
    jobs: JobBoard,
}

impl Catalog {
    /// The function of that name. One that workers serve is found in any case.
    pub fn get(&self, name: &str) -> Option<Arc<Function>> {
        (self.0.functions.load().get(name).cloned()).or_else(|| self.of_workers(name))
    }

    /// The function that serves the host which `request` names, if one does.
    pub fn of_host<B>(&self, request: &http::Request<B>) -> Option<Arc<Function>> {
        if !self.0.has_hosts.load(Ordering::Acquire) {
            return None;
        }
        let host = crate::headers::host(request)?;
        self.0.hosts.load().find(host).cloned()
    }

    /// Each claim to a host that an older function has.
    pub fn host_conflicts(&self) -> Vec<HostConflict<Arc<Function>>> {
        self.0.hosts.load().conflicts().to_vec()
    }

    /// False only while no function has had a token rule or a rate limit of its own, which spares
    /// each request a look at its function's.
    pub fn may_have_guards(&self) -> bool {
        self.0.has_had_guards.load(Ordering::Acquire)
    }

    /// The jobs and their runs.
    pub fn jobs(&self) -> &JobBoard {
        &self.0.jobs
    }

    /// Every function, by name.
    pub fn list(&self) -> Vec<Arc<Function>> {
        let mut functions = self.select(|_| true);
        functions.sort_unstable_by(|a, b| a.name().cmp(b.name()));
        functions
    }

    /// The functions that are `wanted`, in no order.
    pub fn select(&self, mut wanted: impl FnMut(&Function) -> bool) -> Vec<Arc<Function>> {
        let functions = self.0.functions.load();
        functions
            .values()
            .filter(|it| wanted(it))
            .cloned()
            .collect()
    }

    /// Whether an orchestrator has a function of this name, in any case.
    pub fn is_orchestrated(&self, name: &str) -> bool {
        let is_it =
            |it: &Function| !it.is_worker() && it.name().as_str().eq_ignore_ascii_case(name);
        self.0.functions.load().values().any(|it| is_it(it))
    }

    /// Whether `address` belongs to a replica of a trusted function.
    pub fn trusts(&self, address: IpAddr) -> bool {
        self.standing(address) == Some(Standing::Trusted)
    }

    /// What `address` earns its callers, if it is known.
    pub fn standing(&self, address: IpAddr) -> Option<Standing> {
        self.0.standings.load().get(&address).copied()
    }

    /// Replaces what the orchestrator has said of addresses, beside those of its replicas.
    pub fn take_census(&self, census: Census) {
        let _writer = self.0.writer.lock();
        if *self.0.census.borrow() != census {
            // The addresses first: a request that finds nobody expected must find the newcomer.
            self.collect_standings(&census);
            (self.0.expects_trusted).store(census.expects_trusted, Ordering::Release);
            self.0.census.send_replace(census);
        }
    }

    /// The runs of jobs that have an address of their own.
    pub fn runs_by_address(&self) -> Vec<(IpAddr, crate::job::RunInfo)> {
        let runs = self.0.census.borrow().runs.clone();
        let known = |(address, id): (_, String)| Some((address, self.jobs().run(&id)?));
        runs.into_iter().filter_map(known).collect()
    }

    /// Whether an unknown address may be about to become trusted.
    pub fn expects_trusted(&self) -> bool {
        self.0.expects_trusted.load(Ordering::Acquire)
    }

    /// Waits until `address` is known, or nothing trusted lacks an address.
    pub async fn learn_of(&self, address: IpAddr) {
        let is_settled = |it: &Census| !it.expects_trusted || it.addresses.contains_key(&address);
        // The sender lives in the catalog, so the wait cannot fail.
        let _ = self.0.census.subscribe().wait_for(is_settled).await;
    }

    /// Adds a function or brings it up to date. Its counters and its waiting calls carry over.
    /// Workers that have its name lose it.
    pub fn update(&self, name: &FunctionName, workload: Workload) -> Arc<Function> {
        let _writer = self.0.writer.lock();
        self.note_guards(&workload);
        self.drop_workers(name.as_str());
        let known = self.get(name.as_str());
        let is_new = known.is_none();
        let function = known.unwrap_or_else(|| {
            Arc::new(Function::new(name.clone(), false, self.0.waiting.clone()))
        });
        let trusted_before = function.trusted_addresses();
        let (before, after) = (&function.workload().spec, &workload.spec);
        let is_rewired = before.depends_on != after.depends_on
            || before.kafka != after.kafka
            || before.wakes_with_any_call != after.wakes_with_any_call;
        let is_rehosted = before.hosts != after.hosts
            || (!after.hosts.is_empty() && function.workload().created != workload.created);
        function.update(workload);
        if is_new {
            self.edit(|functions| functions.insert_mut(name.clone(), function.clone()));
        } else if is_rewired {
            self.0.listed.send_replace(());
        }
        if is_rehosted {
            self.collect_hosts();
        }
        if function.trusted_addresses() != trusted_before {
            self.collect_trusted();
        }
        function
    }

    /// Removes a function. Calls that wait for it are refused.
    pub fn remove(&self, name: &FunctionName) {
        let _writer = self.0.writer.lock();
        if let Some(function) = self.get(name.as_str()).filter(|it| !it.is_worker()) {
            function.mark_removed();
            self.edit(|functions| _ = functions.remove_mut(name));
            self.collect_trusted();
            if !function.workload().spec.hosts.is_empty() {
                self.collect_hosts();
            }
        }
    }

    /// As [`update`](Self::update), for a function that WebSocket workers serve. It does nothing,
    /// and gives false, if the name is an orchestrator's.
    pub fn update_workers(&self, name: &FunctionName, workload: Workload) -> bool {
        let _writer = self.0.writer.lock();
        self.note_guards(&workload);
        match self.of_workers(name.as_str()) {
            Some(function) if *function.workload() == workload => {}
            Some(function) => function.update(workload),
            None if self.is_orchestrated(name.as_str()) => return false,
            None => {
                let function = Arc::new(Function::new(name.clone(), true, self.0.waiting.clone()));
                function.update(workload);
                let key = name.as_str().to_ascii_lowercase();
                replace(&self.0.workers, |it| it.insert_mut(key, function.clone()));
                self.edit(|functions| functions.insert_mut(name.clone(), function));
            }
        }
        true
    }

    /// As [`remove`](Self::remove), for a function that WebSocket workers served.
    pub fn remove_workers(&self, name: &str) {
        let _writer = self.0.writer.lock();
        self.drop_workers(name);
    }

    /// Says that every function has been listed once, so that a name not found is unknown.
    pub fn mark_complete(&self) {
        self.0.complete.store(true, Ordering::Release);
        self.0.listed.send_replace(());
    }

    /// Whether [`mark_complete`](Self::mark_complete) has been called.
    pub fn is_complete(&self) -> bool {
        self.0.complete.load(Ordering::Acquire)
    }

    /// Waits for [`mark_complete`](Self::mark_complete), for up to 30 seconds.
    pub async fn complete(&self) -> Result<(), Refusal> {
        let mut listed = self.subscribe();
        let wait = listed.wait_for(|()| self.is_complete());
        let late = |_| {
            Refusal::new(
                Cause::NotReady,
                "The gateway has not learnt its functions yet.",
            )
        };
        tokio::time::timeout(Duration::from_secs(30), wait)
            .await
            .map(drop)
            .map_err(late)
    }

    /// Reports each time that a function is added or removed, or changes its hosts or what it is
    /// woken with.
    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.0.listed.subscribe()
    }

    /// Must come before any request can see the workload.
    fn note_guards(&self, Workload { spec, .. }: &Workload) {
        if matches!(spec.auth, AuthChoice::Rule(_)) || spec.rate_limit.is_some() {
            self.0.has_had_guards.store(true, Ordering::Release);
        }
    }

    fn of_workers(&self, name: &str) -> Option<Arc<Function>> {
        let workers = self.0.workers.load();
        workers.get(&name.to_ascii_lowercase()).cloned()
    }

    fn drop_workers(&self, name: &str) {
        if let Some(function) = self.of_workers(name) {
            function.mark_removed();
            replace(&self.0.workers, |it| {
                it.remove_mut(&name.to_ascii_lowercase());
            });
            self.edit(|functions| _ = functions.remove_mut(function.name()));
        }
    }

    fn edit(&self, edit: impl FnOnce(&mut Functions<FunctionName>)) {
        replace(&self.0.functions, edit);
        self.0.listed.send_replace(());
    }

    fn collect_hosts(&self) {
        let mut claimants = self.select(|it| !it.workload().spec.hosts.is_empty());
        claimants.sort_by_cached_key(|it| (it.workload().created, it.name().clone()));
        let mut hosts = Hosts::default();
        for function in &claimants {
            hosts.claim(function, &function.workload().spec.hosts);
        }
        let has_hosts = !hosts.is_empty();
        self.0.hosts.store(Arc::new(hosts));
        self.0.has_hosts.store(has_hosts, Ordering::Release);
        self.0.listed.send_replace(());
    }

    fn collect_trusted(&self) {
        self.collect_standings(&self.0.census.borrow());
    }

    fn collect_standings(&self, census: &Census) {
        let functions = self.0.functions.load();
        let trusted = functions.values().flat_map(|it| it.trusted_addresses());
        let counted = census.addresses.iter().map(|(address, it)| (*address, *it));
        let all = trusted.map(|it| (it, Standing::Trusted)).chain(counted);
        self.0.standings.store(Arc::new(all.collect()));
    }
}

fn replace<T: Clone>(shared: &ArcSwap<T>, edit: impl FnOnce(&mut T)) {
    let mut value = T::clone(&shared.load());
    edit(&mut value);
    shared.store(Arc::new(value));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_is_the_oldest_claimants_whatever_the_order_of_listing() {
        let catalog = Catalog::default();
        let list = |name: &str, created, hosts| {
            let spec = crate::FunctionSpec::from_annotations([("SlimGate/Hosts", hosts)]).unwrap();
            let workload = Workload {
                spec,
                created,
                ..Workload::default()
            };
            catalog.update(&name.parse().unwrap(), workload);
        };
        let request = http::Request::get("http://app.test/").body(()).unwrap();
        let owner = || Some(catalog.of_host(&request)?.name().to_string());
        list("young", 3, "app.test");
        list("old", 1, "app.test");
        list("middle", 2, "app.test");
        assert_eq!(owner().unwrap(), "old");
        assert_eq!(catalog.host_conflicts().len(), 2);
        catalog.remove(&"old".parse().unwrap());
        assert_eq!(owner().unwrap(), "middle");
        list("middle", 2, "");
        assert_eq!(owner().unwrap(), "young");
        list("young", 3, "");
        assert_eq!(owner(), None);
    }

    #[test]
    fn an_orchestrator_keeps_its_names_and_takes_them_from_workers() {
        let (catalog, name) = (Catalog::default(), |it: &str| it.parse().unwrap());
        assert!(catalog.update_workers(&name("Job"), Workload::default()));
        let workers = catalog.get("jOB").unwrap();
        catalog.remove(&name("Job"));
        assert!(workers.is_worker() && !workers.is_removed());

        catalog.update(&name("job"), Workload::default());
        assert!(workers.is_removed() && catalog.get("Job").is_none());
        assert!(!catalog.update_workers(&name("JOB"), Workload::default()));
        catalog.remove_workers("job");
        assert!(!catalog.get("job").unwrap().is_worker());
    }
}
