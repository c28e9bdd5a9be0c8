//! Every function's size and replicas: the truth that outlives a node.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use slimgate_model::{Dependency, Endpoint, FunctionName, ReplicaInfo, Scale, ScaleError};
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use super::child::Launcher;
use super::console::Log;
use super::debug;
use super::link::Listing;
use super::probe::Probe;
use super::replica::Replica;
use crate::fixed;
use crate::manifest::{Function, Manifest, Placeholders, Runs};

pub(super) struct Fleet {
    pub(super) launcher: Launcher,
    /// Told whenever there is something new for the nodes.
    pub(super) changed: watch::Sender<()>,
    /// Each node's link holds a token for as long as that node may have a call open on a replica.
    pub(super) callers: TaskTracker,
    state: Mutex<State>,
    tasks: TaskTracker,
}

#[derive(Default)]
struct State {
    functions: BTreeMap<FunctionName, Entry>,
    /// The entries of `processes` that run now.
    running: BTreeSet<String>,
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
    missing_process: Option<String>,
    /// Whether that one has ended for good. It then stays the missing one.
    has_process_ended: bool,
}

struct Seat {
    info: ReplicaInfo,
    failure: Option<String>,
    is_crashing: bool,
    _stop: DropGuard,
}

/// A replica's side of its seat.
pub(super) struct Reporter {
    pub(super) fleet: Arc<Fleet>,
    pub(super) function: FunctionName,
    pub(super) index: usize,
    pub(super) log: Log,
    /// Cancelled when the seat is given up.
    pub(super) stop: CancellationToken,
}

/// What a replica says of itself.
pub(super) enum Status {
    Starting(SocketAddr),
    Ready,
    Unready(String),
    /// It takes no more calls. The reason follows its last output.
    Ending,
    Failed {
        why: String,
        /// Whether the command is at fault, and was never ready.
        is_crash: bool,
    },
}

impl Fleet {
    /// Starts every function at its minimum, unless it has to wait for a process.
    pub(super) fn start(manifest: &Manifest, launcher: Launcher) -> Arc<Self> {
        let fleet = Arc::new(Self {
            launcher,
            changed: watch::Sender::default(),
            callers: TaskTracker::new(),
            state: Mutex::default(),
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
                missing_process: missing_process(function, &BTreeSet::new()),
                has_process_ended: false,
            };
            fleet.boot(&mut entry);
            (fleet.state.lock().functions).insert(function.name.clone(), entry);
        }
        fleet
    }

    /// Has the nodes refuse new calls, gives the open ones `patience` to end, and then stops every
    /// replica. Returns once they are gone.
    pub(super) async fn stop(&self, patience: Duration) {
        self.callers.close();
        {
            let state = &mut *self.state.lock();
            for entry in state.functions.values_mut() {
                self.announce(&mut state.revision, entry);
            }
            self.changed.send_replace(());
        }
        let _ = timeout(patience, self.callers.wait()).await;
        (self.state.lock().functions.values_mut()).for_each(|it| it.seats.clear());
        self.tasks.close();
        self.tasks.wait().await;
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.callers.is_closed()
    }

    pub(super) fn scale(
        self: &Arc<Self>,
        name: &FunctionName,
        to: Scale,
    ) -> Result<(), ScaleError> {
        let state = &mut *self.state.lock();
        let entry = (state.functions.get_mut(name))
            .filter(|entry| matches!(entry.function.runs, Runs::Process(..)))
            .ok_or_else(|| fixed::cannot_scale(name))?;
        // The node has not yet heard of what forbids this, and hears of it before the answer.
        let is_held = entry.missing_process.is_some() && to.requested as usize > entry.seats.len();
        if entry.version != to.version || is_held || self.is_stopping() {
            return Err(ScaleError::Conflict);
        }
        entry.version += 1;
        self.resize(entry, to.requested);
        self.announce(&mut state.revision, entry);
        Ok(())
    }

    /// Lets the functions that depend on a process rise, or keeps them from it. None is stopped.
    pub(super) fn report_process(self: &Arc<Self>, name: &str, is_running: bool) {
        let state = &mut *self.state.lock();
        match is_running {
            true => state.running.insert(name.to_owned()),
            false => state.running.remove(name),
        };
        self.changed.send_replace(());
        for entry in state.functions.values_mut() {
            let missing = missing_process(&entry.function, &state.running);
            if entry.missing_process != missing && !entry.has_process_ended {
                entry.missing_process = missing;
                self.boot(entry);
                self.announce(&mut state.revision, entry);
            }
        }
    }

    pub(super) fn running_processes(&self) -> BTreeSet<String> {
        self.state.lock().running.clone()
    }

    /// Tells the functions that depend on a process that it will not run again.
    pub(super) fn report_end_of(&self, name: &str) {
        let (state, process) = (&mut *self.state.lock(), Dependency::Process(name.into()));
        for entry in state.functions.values_mut() {
            if entry.function.spec.depends_on.contains(&process) {
                (entry.missing_process, entry.has_process_ended) = (Some(name.into()), true);
                self.announce(&mut state.revision, entry);
            }
        }
    }

    /// Gives a function the replicas that it has without any call.
    fn boot(self: &Arc<Self>, entry: &mut Entry) {
        let least = entry.function.spec.replicas_min;
        match entry.function.runs.clone() {
            _ if self.is_stopping() => {}
            Runs::Debug(url, health) if entry.seats.is_empty() => {
                let probe = Probe::new(&url, &health, entry.function.spec.protocol, |path| {
                    let ports = &self.launcher.ports;
                    ports.placeholders(Some(url.port()), Some(0)).expand(path)
                });
                let seat = self.add_seat(entry, "debug", url);
                self.tasks.spawn(async move {
                    (seat.stop.run_until_cancelled(debug::watch(probe, &seat))).await;
                });
            }
            Runs::Process(..)
                if entry.missing_process.is_none() && entry.seats.len() < least as usize =>
            {
                entry.version += 1;
                self.resize(entry, least);
            }
            _ => {}
        }
    }

    fn resize(self: &Arc<Self>, entry: &mut Entry, requested: u32) {
        let Runs::Process(program, health) = entry.function.runs.clone() else {
            return;
        };
        let (from, to) = (
            entry.seats.len(),
            requested.min(entry.function.max_processes()) as usize,
        );
        let (console, name) = (&self.launcher.console, &entry.function.name);
        let say = |what: &str| console.say(format_args!("[function/{name}] {what}"));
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
            // A seat is listed before it has a port, so that the node sees which one is last.
            let nowhere = (Ipv4Addr::LOCALHOST, *self.launcher.ports.pool.range.start());
            let replica = Replica {
                seat: self.add_seat(entry, &index.to_string(), SocketAddr::from(nowhere).into()),
                program: program.clone(),
                health: health.clone(),
                shutdown: entry.function.shutdown.clone(),
                protocol: entry.function.spec.protocol,
            };
            self.tasks.spawn(replica.run());
        }
    }

    fn add_seat(self: &Arc<Self>, entry: &mut Entry, title: &str, at: Endpoint) -> Reporter {
        let (name, stop) = (&entry.function.name, CancellationToken::new());
        entry.launches += 1;
        entry.seats.push(Seat {
            info: unready(format!("{name}-{title}.{}", entry.launches), at),
            failure: None,
            is_crashing: false,
            _stop: stop.clone().drop_guard(),
        });
        Reporter {
            fleet: self.clone(),
            function: name.clone(),
            index: entry.seats.len() - 1,
            log: (self.launcher.console).log(
                format_args!("function/{name}/{title}"),
                format_args!("{name}-{title}"),
            ),
            stop,
        }
    }

    fn announce(&self, revision: &mut u64, entry: &mut Entry) {
        *revision += 1;
        entry.changed_at = *revision;
        self.changed.send_replace(());
    }

    /// The present state of each function that has changed after the revision `seen`, which it
    /// brings up to date. With `None` that is every function.
    pub(super) fn changes_since(&self, seen: &mut Option<u64>) -> Vec<Listing> {
        let state = self.state.lock();
        let since = seen.replace(state.revision);
        let entries = (state.functions.values()).filter(|it| Some(it.changed_at) > since);
        // `{port}` and `{replica}` differ from one replica to the next, and are filled in at a scrape.
        let placeholders = self.launcher.ports.placeholders(None, None);
        let listings = entries.map(|it| it.listing(&placeholders, self.is_stopping()));
        listings.collect()
    }
}

impl Reporter {
    pub(super) fn report(&self, status: Status) {
        let (name, index) = (&self.function, self.index);
        let state = &mut *self.fleet.state.lock();
        // Its place in the fleet may be a newer replica's by now.
        let entry = state.functions.get_mut(name);
        let Some(entry) = entry.filter(|_| !self.stop.is_cancelled()) else {
            return;
        };
        let seat = &mut entry.seats[index];
        seat.info.ready = matches!(status, Status::Ready);
        match status {
            Status::Starting(address) => {
                entry.launches += 1;
                seat.info = unready(format!("{name}-{index}.{}", entry.launches), address.into());
            }
            Status::Ready => {
                (seat.failure, seat.is_crashing) = (None, false);
                let port = seat.info.endpoint.port();
                match entry.waking_since.take().map(|it| it.elapsed().as_millis()) {
                    Some(millis) => self.fleet.launcher.console.say(format_args!(
                        "[function/{name}] awake in {millis} ms, on port {port}"
                    )),
                    None => self.log.say(format_args!("ready on port {port}")),
                }
            }
            Status::Unready(why) => self.log.say(format_args!("not ready: {why}")),
            Status::Ending => {}
            Status::Failed { why, is_crash } => {
                seat.is_crashing = is_crash;
                if seat.failure.as_ref() != Some(&why) {
                    self.log.say(seat.failure.insert(why));
                }
            }
        }
        self.fleet.announce(&mut state.revision, entry);
    }
}

impl Entry {
    fn listing(&self, placeholders: &Placeholders, is_stopping: bool) -> Listing {
        let name = self.function.name.clone();
        let seated = self.seats.iter().map(|seat| ReplicaInfo {
            ready: seat.info.ready && !is_stopping,
            ..seat.info.clone()
        });
        let (replicas, is_closed) = match &self.function.runs {
            Runs::At(urls) => (fixed::replicas(&name, urls), false),
            Runs::Process(..) | Runs::Debug(..) => (seated.collect(), is_stopping),
        };
        let can_scale = matches!(self.function.runs, Runs::Process(..)) && !is_closed;
        Listing {
            name,
            annotations: (self.function.annotations.iter())
                .map(|(name, text)| (name.clone(), placeholders.expand(text)))
                .collect(),
            revision: self.function.revision(),
            position: self.function.position,
            scale: can_scale.then_some(Scale {
                requested: self.seats.len() as u32,
                version: self.version,
            }),
            replicas,
            failure: self.seats.iter().find_map(|it| it.failure.clone()),
            is_crashing: !self.seats.is_empty() && self.seats.iter().all(|it| it.is_crashing),
            missing_process: self.missing_process.clone(),
            has_process_ended: self.has_process_ended,
            is_closed,
        }
    }
}

fn missing_process(function: &Function, running: &BTreeSet<String>) -> Option<String> {
    function.spec.depends_on.iter().find_map(|it| match it {
        Dependency::Process(name) if !running.contains(name) => Some(name.clone()),
        _ => None,
    })
}

fn unready(id: String, endpoint: Endpoint) -> ReplicaInfo {
    ReplicaInfo {
        id,
        endpoint,
        ready: false,
        address: None,
    }
}

#[cfg(test)]
mod tests {
    use super::super::console::Console;
    use super::super::ports::{Pool, Ports};
    use super::*;

    /// It never yields, so no replica's task gets as far as starting a process.
    #[tokio::test]
    async fn a_size_is_capped_and_the_highest_indexes_stop_first() {
        let folder = tempfile::tempdir().unwrap();
        let text = r#"
            functions:
              api:
                command: [app]
                annotations: {SlimFaas/Function: true, SlimFaas/Scale: '{"ReplicaMax":3}'}
        "#;
        let manifest = Manifest::parse(text, &folder.path().join("a.yaml")).unwrap();
        let ports = Ports {
            entrypoint: manifest.cluster.entrypoint_port,
            of_processes: BTreeMap::new(),
            pool: Pool::new(manifest.process_ports.clone(), manifest.reserved_ports()),
        };
        let (console, _) = Console::open(folder.path().into());
        let fleet = Fleet::start(&manifest, Launcher::new(console, ports).unwrap());
        let resize = |version, requested| {
            let name = &manifest.functions[0].name;
            fleet.scale(name, Scale { requested, version }).unwrap();
            let replicas = fleet.changes_since(&mut None).remove(0).replicas;
            Vec::from_iter(replicas.into_iter().map(|it| it.id))
        };
        assert_eq!(resize(0, 9), ["api-0.1", "api-1.2", "api-2.3"]);
        assert_eq!(resize(1, 1), ["api-0.1"]);
        assert_eq!(resize(2, 2), ["api-0.1", "api-1.4"]);
    }
}
