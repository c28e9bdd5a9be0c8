//! Who serves which name: this node's workers and the other nodes', joined into the catalog.
//!
//! Two nodes can give a name to different configurations at once, or while they are cut off from
//! each other. Every node then prefers the older, and the younger's workers are disconnected.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use slimgate_model::{Catalog, FunctionName, ReplicaInfo, Workload};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use crate::registration::Registration;
use crate::relay::Link;
use crate::session::Session;

const MAX_WORKERS: usize = 4096;
/// A refusal is final, so a worker that replaces one with another configuration waits this long
/// for the news that the old one has left.
const HANDOVER_TIME: Duration = Duration::from_millis(500);

/// One node's workers, by their function's name in lower case.
pub(crate) type Listings = BTreeMap<String, Listing>;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Listing {
    registration: Arc<Registration>,
    /// When the name was taken, and a random number against ties.
    since: (SystemTime, u32),
    /// Each connection's id, and whether it takes calls.
    workers: BTreeMap<String, bool>,
}

/// The way to one worker.
#[derive(Clone)]
pub(crate) enum Route {
    Here(Arc<Session>),
    Through(Link),
}

/// Why a worker is not registered.
pub(crate) enum Denial {
    ForNow(&'static str),
    ForGood(String),
}

pub(crate) struct Roster {
    catalog: Catalog,
    state: Mutex<State>,
    routes: RwLock<HashMap<String, Route>>,
    /// Counts the changes of this node's own workers.
    version: watch::Sender<u64>,
}

#[derive(Default)]
struct State {
    own: Listings,
    sessions: HashMap<String, Arc<Session>>,
    /// By the node's address.
    others: BTreeMap<String, Listings>,
}

impl State {
    fn listings<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a Listing> {
        let nodes = std::iter::once(&self.own).chain(self.others.values());
        nodes.filter_map(move |listings| listings.get(key))
    }

    fn holder<'a>(&'a self, key: &'a str) -> Option<&'a Listing> {
        self.listings(key).min_by_key(|listing| listing.since)
    }
}

/// A worker's place in the roster. Dropping it fails the worker's open calls.
pub(crate) struct Seat<'a> {
    roster: &'a Roster,
    key: String,
    pub(crate) name: FunctionName,
    pub(crate) session: Arc<Session>,
}

impl Roster {
    pub(crate) fn new(catalog: Catalog) -> Self {
        Self {
            catalog,
            state: Mutex::default(),
            routes: RwLock::default(),
            version: watch::Sender::new(1),
        }
    }

    pub(crate) fn route(&self, worker: &str) -> Option<Route> {
        self.routes.read().get(worker).cloned()
    }

    pub(crate) fn version(&self) -> u64 {
        *self.version.borrow()
    }

    /// This node's workers and their version, once that is above `seen`.
    pub(crate) async fn own_after(&self, seen: u64) -> (u64, Listings) {
        drop(self.version.subscribe().wait_for(|&it| it > seen).await);
        let state = self.state.lock();
        (self.version(), state.own.clone())
    }

    pub(crate) async fn join(
        &self,
        registration: Registration,
        session: Session,
    ) -> Result<Seat<'_>, Denial> {
        let (registration, session) = (Arc::new(registration), Arc::new(session));
        let (mut changes, deadline) = (self.catalog.subscribe(), Instant::now() + HANDOVER_TIME);
        loop {
            let joined = self.try_join(&registration, &session);
            if joined.is_ok() || timeout_at(deadline, changes.changed()).await.is_err() {
                return joined;
            }
        }
    }

    fn try_join(
        &self,
        registration: &Arc<Registration>,
        session: &Arc<Session>,
    ) -> Result<Seat<'_>, Denial> {
        let name = registration.name();
        let key = name.as_str().to_ascii_lowercase();
        let mut state = self.state.lock();
        if self.catalog.is_orchestrated(&key) {
            let why = format!("{name} is the name of a function that the gateway runs.");
            return Err(Denial::ForGood(why));
        }
        if state.sessions.len() >= MAX_WORKERS {
            return Err(Denial::ForNow("This node already has 4096 workers."));
        }
        // The first worker's spelling and order of rules hold for as long as any worker stays.
        let (first, since) = match state.holder(&key) {
            Some(holder) => (Arc::clone(&holder.registration), holder.since),
            None => (
                Arc::clone(registration),
                (SystemTime::now(), fastrand::u32(..)),
            ),
        };
        if let Some(differs) = first.difference(registration) {
            let why = format!("{name} has connected workers whose {differs} is different.");
            return Err(Denial::ForGood(why));
        }
        let name = first.name().clone();
        let listing = state.own.entry(key.clone()).or_insert(Listing {
            registration: first,
            since,
            workers: BTreeMap::new(),
        });
        if listing.registration.difference(registration).is_some() {
            return Err(Denial::ForNow(
                "Workers that lost this name are still leaving.",
            ));
        }
        listing.workers.insert(session.id.clone(), true);
        state
            .sessions
            .insert(session.id.clone(), Arc::clone(session));
        (self.routes.write()).insert(session.id.clone(), Route::Here(Arc::clone(session)));
        self.publish(&state, &key);
        Ok(Seat {
            roster: self,
            key,
            name,
            session: Arc::clone(session),
        })
    }

    /// Replaces what is known of the node at `address`. With no news, its workers are forgotten.
    pub(crate) fn learn(&self, address: &str, news: Option<(&Link, Listings)>) {
        let ids = |listings: &Listings| -> BTreeSet<String> {
            let ids = listings.values().flat_map(|it| it.workers.keys());
            ids.cloned().collect()
        };
        let mut state = self.state.lock();
        let old = state.others.remove(address).unwrap_or_default();
        let mut keys: BTreeSet<String> = old.keys().cloned().collect();
        let mut gone = ids(&old);
        if let Some((link, listings)) = news {
            let mut routes = self.routes.write();
            for id in ids(&listings) {
                gone.remove(&id);
                routes.insert(id, Route::Through(link.clone()));
            }
            keys.extend(listings.keys().cloned());
            state.others.insert(address.to_owned(), listings);
        }
        keys.iter().for_each(|key| self.show(&state, key));
        let mut routes = self.routes.write();
        gone.iter().for_each(|id| drop(routes.remove(id)));
    }

    /// Disconnects workers whose name the orchestrator has taken since they registered.
    pub(crate) async fn yield_to_orchestrator(&self) -> Infallible {
        let mut changes = self.catalog.subscribe();
        loop {
            changes
                .changed()
                .await
                .expect("the roster holds the catalog");
            let state = self.state.lock();
            let keys = state
                .others
                .values()
                .chain([&state.own])
                .flat_map(Listings::keys);
            keys.filter(|key| !self.catalog.get(key).is_some_and(|it| it.is_worker()))
                .for_each(|key| self.show(&state, key));
        }
    }

    fn publish(&self, state: &State, key: &str) {
        self.show(state, key);
        self.version.send_modify(|version| *version += 1);
    }

    /// Brings the catalog up to date for one name.
    fn show(&self, state: &State, key: &str) {
        let Some(Listing { registration, .. }) = state.holder(key) else {
            return self.catalog.remove_workers(key);
        };
        let agrees = |it: &&Listing| it.registration.difference(registration).is_none();
        // A node that has moved can be known at two addresses for a moment.
        let workers = state
            .listings(key)
            .filter(agrees)
            .flat_map(|it| &it.workers);
        let workers: BTreeMap<_, _> = workers.collect();
        let workload = Workload {
            spec: registration.spec.clone(),
            replicas: workers.into_iter().filter_map(replica).collect(),
            ..Workload::default()
        };
        let is_shown = self.catalog.update_workers(registration.name(), workload);
        let loser = state.own.get(key).filter(|own| !is_shown || !agrees(own));
        for id in loser.into_iter().flat_map(|it| it.workers.keys()) {
            state.sessions[id].evicted.cancel();
        }
    }
}

/// A worker has no address to call, and the one that it calls from gains no trust.
fn replica((id, &ready): (&String, &bool)) -> Option<ReplicaInfo> {
    Some(ReplicaInfo {
        id: id.clone(),
        endpoint: format!("http://ws-{id:.8}").parse().ok()?,
        ready,
        address: None,
    })
}

impl Seat<'_> {
    /// Has every node stop giving the worker new calls.
    pub(crate) fn withdraw(&self) {
        self.session.leave();
        self.change(|workers| _ = workers.insert(self.session.id.clone(), false));
    }

    /// Waits until some other worker serves the name.
    pub(crate) async fn replaced(&self) {
        if let Some(function) = self.roster.catalog.get(&self.key) {
            let mut changes = function.subscribe();
            drop(changes.wait_for(|()| function.ready_replicas() > 0).await);
        }
    }

    fn change(&self, change: impl FnOnce(&mut BTreeMap<String, bool>)) {
        let mut state = self.roster.state.lock();
        if let Some(listing) = state.own.get_mut(&self.key) {
            change(&mut listing.workers);
            if listing.workers.is_empty() {
                state.own.remove(&self.key);
            }
        }
        self.roster.publish(&state, &self.key);
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        let id = &self.session.id;
        self.change(|workers| _ = workers.remove(id));
        self.roster.state.lock().sessions.remove(id);
        self.roster.routes.write().remove(id);
        self.session.close();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::session::Outbox;

    #[test]
    fn a_full_node_asks_a_worker_to_come_back_and_takes_it_once_another_has_left() {
        let roster = Roster::new(Catalog::default());
        let join = |number: usize| {
            let declared = serde_json::json!({ "functionName": format!("job{}", number % 256) });
            let session = Session::new(format!("{number:032x}"), Outbox::new().0, 1);
            roster.try_join(&serde_json::from_value(declared).unwrap(), &session.into())
        };
        let mut seats: Vec<_> = (0..4096).map_while(|number| join(number).ok()).collect();
        assert_eq!(seats.len(), 4096);
        assert!(matches!(join(4096), Err(Denial::ForNow(why)) if why.contains("4096")));
        assert_eq!(roster.catalog.get("job0").unwrap().ready_replicas(), 16);
        seats.pop();
        assert!(join(4096).is_ok());
        drop(seats);
        assert!(roster.catalog.list().is_empty() && roster.routes.read().is_empty());
    }
}
