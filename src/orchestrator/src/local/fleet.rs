//! Every function's size and replicas: the truth that outlives a node.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use slimgate_model::{FunctionName, ReplicaInfo, Scale, ScaleError};
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use super::child::Launcher;
use super::link::Listing;
use super::ports::Pool;
use super::replica::Replica;
use crate::fixed;
use crate::manifest::{Function, Manifest, Runs};

pub(super) struct Fleet {
    pub(super) launcher: Launcher,
    pub(super) pool: Pool,
    /// Told whenever [`Self::changes_since`] has something new.
    pub(super) changed: watch::Sender<()>,
    state: Mutex<State>,
    tasks: TaskTracker,
}

struct State {
    functions: BTreeMap<FunctionName, Entry>,
    /// Counts the changes to all functions.
    revision: u64,
}

struct Entry {
    function: Function,
    version: u64,
    /// The revision of its latest change.
    changed_at: u64,
    /// One for each replica asked for.
    seats: Vec<Seat>,
    launches: u64,
    waking_since: Option<Instant>,
}

struct Seat {
    info: ReplicaInfo,
    failure: Option<String>,
    _stop: DropGuard,
}

/// What a replica says of itself.
pub(super) enum Status {
    Starting(SocketAddr),
    Ready,
    Unready(String),
    Failed(String),
}

impl Fleet {
    /// Starts every function at its minimum.
    pub(super) fn start(manifest: &Manifest, launcher: Launcher) -> Arc<Self> {
        let fleet = Arc::new(Self {
            launcher,
            pool: Pool::new(manifest.process_ports.clone()),
            changed: watch::Sender::default(),
            state: Mutex::new(State {
                functions: BTreeMap::new(),
                revision: 0,
            }),
            tasks: TaskTracker::new(),
        });
        for function in &manifest.functions {
            let mut entry = Entry {
                function: function.clone(),
                version: 0,
                changed_at: 0,
                seats: Vec::new(),
                launches: 0,
                waking_since: None,
            };
            fleet.resize(&mut entry, function.spec.replicas_min);
            (fleet.state.lock().functions).insert(function.name.clone(), entry);
        }
        fleet
    }

    /// Stops every replica, and waits until they are gone.
    pub(super) async fn stop(&self) {
        self.state.lock().functions.clear();
        self.tasks.close();
        self.tasks.wait().await;
    }

    pub(super) fn scale(
        self: &Arc<Self>,
        name: &FunctionName,
        to: Scale,
    ) -> Result<(), ScaleError> {
        let mut state = self.state.lock();
        let entry = (state.functions.get_mut(name))
            .filter(|entry| matches!(entry.function.runs, Runs::Process(..)))
            .ok_or_else(|| fixed::cannot_scale(name))?;
        if entry.version != to.version {
            return Err(ScaleError::Conflict);
        }
        entry.version += 1;
        self.resize(entry, to.requested);
        self.announce(&mut state, name);
        Ok(())
    }

    fn resize(self: &Arc<Self>, entry: &mut Entry, requested: u32) {
        let Function {
            name, spec, runs, ..
        } = &entry.function;
        let Runs::Process(program, health) = runs else {
            return;
        };
        let (from, to) = (
            entry.seats.len(),
            requested.min(entry.function.max_processes()) as usize,
        );
        let say = |what: &str| {
            self.launcher
                .console
                .say(format_args!("[function/{name}] {what}"))
        };
        match (from, to) {
            _ if from == to => return,
            (0, _) => {
                entry.waking_since = Some(Instant::now());
                say("waking");
            }
            (_, 0) => say("asleep"),
            _ => say(&format!("going from {from} to {to} replicas")),
        }
        entry.seats.truncate(to);
        for index in from..to {
            let stop = CancellationToken::new();
            // A seat is listed before it has a port, so that the node sees which one is last.
            let nowhere = SocketAddr::from((Ipv4Addr::LOCALHOST, *self.pool.range.start()));
            entry.seats.push(Seat {
                info: unready(name, index, &mut entry.launches, nowhere),
                failure: None,
                _stop: stop.clone().drop_guard(),
            });
            let replica = Replica {
                fleet: self.clone(),
                function: name.clone(),
                index,
                program: program.clone(),
                health: health.clone(),
                protocol: spec.protocol,
                stop,
            };
            self.tasks.spawn(replica.run());
        }
    }

    pub(super) fn report(&self, name: &FunctionName, index: usize, status: Status) {
        let mut state = self.state.lock();
        let Some(entry) = state.functions.get_mut(name) else {
            return;
        };
        let Some(seat) = entry.seats.get_mut(index) else {
            return;
        };
        let console = &self.launcher.console;
        let say = |what: &str| console.say(format_args!("[function/{name}/{index}] {what}"));
        seat.info.ready = matches!(status, Status::Ready);
        match status {
            Status::Starting(address) => {
                seat.info = unready(name, index, &mut entry.launches, address);
            }
            Status::Ready => {
                seat.failure = None;
                let port = seat.info.endpoint.port();
                match entry.waking_since.take().map(|it| it.elapsed().as_millis()) {
                    Some(millis) => console.say(format_args!(
                        "[function/{name}] awake in {millis} ms, on port {port}"
                    )),
                    None => say(&format!("ready on port {port}")),
                }
            }
            Status::Unready(why) => say(&format!("not ready: {why}")),
            Status::Failed(why) if seat.failure.as_ref() == Some(&why) => {}
            Status::Failed(why) => say(seat.failure.insert(why)),
        }
        self.announce(&mut state, name);
    }

    fn announce(&self, state: &mut State, name: &FunctionName) {
        state.revision += 1;
        if let Some(entry) = state.functions.get_mut(name) {
            entry.changed_at = state.revision;
        }
        self.changed.send_replace(());
    }

    /// The present state of each function that has changed after the revision `seen`, which it
    /// brings up to date. With `None` that is every function.
    pub(super) fn changes_since(&self, seen: &mut Option<u64>) -> Vec<Listing> {
        let state = self.state.lock();
        let since = seen.replace(state.revision);
        let entries = (state.functions.values()).filter(|it| Some(it.changed_at) > since);
        entries.map(Entry::listing).collect()
    }
}

impl Entry {
    fn listing(&self) -> Listing {
        let name = self.function.name.clone();
        let (scale, replicas) = match &self.function.runs {
            Runs::At(urls) => (None, fixed::replicas(&name, urls)),
            Runs::Debug(url, _) => (None, fixed::replicas(&name, std::slice::from_ref(url))),
            Runs::Process(..) => {
                let scale = Scale {
                    requested: self.seats.len() as u32,
                    version: self.version,
                };
                (
                    Some(scale),
                    self.seats.iter().map(|it| it.info.clone()).collect(),
                )
            }
        };
        Listing {
            name,
            annotations: self.function.annotations.clone(),
            scale,
            replicas,
            failure: self.seats.iter().find_map(|it| it.failure.clone()),
        }
    }
}

fn unready(name: &FunctionName, index: usize, launches: &mut u64, at: SocketAddr) -> ReplicaInfo {
    *launches += 1;
    ReplicaInfo {
        id: format!("{name}-{index}.{launches}"),
        endpoint: at.into(),
        ready: false,
        address: None,
    }
}
