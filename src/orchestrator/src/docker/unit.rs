//! One container of a function, from run to run.

use std::net::SocketAddr;
use std::time::Duration;

use slimgate_model::{Function, ReplicaInfo};
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::chore::Work;
use super::container::{Container, State};
use super::labels::{self, Role};
use crate::backoff::Backoff;

/// Where calls go when a container names no port.
const HTTP_PORT: u16 = 80;
/// Whoever has just created a container is about to connect and start it.
const MAKERS_TURN: Duration = Duration::from_secs(1);
/// What someone else stopped or removed is left so for this long, unless a call needs it.
/// `compose down` stops the gateway last, and could not remove what was started or made meanwhile.
pub(super) const REST: Duration = Duration::from_secs(30);
pub(super) const REST_RECHECK: Duration = Duration::from_millis(100);
/// The exit codes of a program that obeyed a stop, or was ended by SIGINT, SIGKILL or SIGTERM.
const STOPPED_CODES: [i64; 4] = [0, 130, 137, 143];

pub(super) struct Unit {
    pub(super) container: Container,
    pub(super) role: Role,
    /// Whether it is one of the replicas that are asked for.
    pub(super) is_member: bool,
    /// Whether it was one, and has not been stopped since.
    pub(super) is_leaving: bool,
    /// Why its last run ended or never began, until it is ready again.
    failure: Option<String>,
    pub(super) is_crashing: bool,
    pending: Option<Pending>,
    run: Option<Run>,
    backoff: Backoff,
    not_before: Instant,
    rests_until: Instant,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Pending {
    Start,
    Stop,
}

struct Run {
    replica: String,
    /// Ends the probe when the run does.
    probe: Option<DropGuard>,
    has_passed_probe: bool,
    was_ready: bool,
}

impl Unit {
    /// `is_new` is false for what was there before the gateway.
    pub(super) fn new(container: Container, role: Role, is_new: bool) -> Self {
        let now = Instant::now();
        let is_users = is_new && role == Role::Original;
        let mut unit = Self {
            container: Container::default(),
            role,
            is_member: false,
            is_leaving: false,
            failure: None,
            is_crashing: false,
            pending: None,
            run: None,
            backoff: Backoff::new(),
            not_before: if is_users { now + MAKERS_TURN } else { now },
            rests_until: now,
        };
        unit.observe(container);
        unit
    }

    pub(super) fn observe(&mut self, container: Container) {
        let runs = matches!(container.state, State::Running | State::Paused);
        let is_same_run = runs && container.started_at == self.container.started_at;
        self.container = container;
        if let Some(ended) = self.run.take_if(|_| !is_same_run)
            && self.is_member
            && self.pending.is_none()
        {
            self.fail(self.ending(), !ended.was_ready);
            let container = &self.container;
            let is_stopped = STOPPED_CODES.contains(&container.exit_code);
            if ended.was_ready && is_stopped && !container.is_out_of_memory {
                self.rests_until = Instant::now() + REST;
            }
        }
        if runs && self.run.is_none() {
            let Container {
                name, started_at, ..
            } = &self.container;
            let run = blake3::hash(started_at.as_bytes()).to_hex();
            self.run = Some(Run {
                replica: format!("{name}-{}", &run[..8]),
                probe: None,
                has_passed_probe: false,
                was_ready: false,
            });
        }
        self.note_readiness();
    }

    pub(super) fn is_up(&self) -> bool {
        self.container.state != State::Stopped
    }

    pub(super) fn is_idle(&self) -> bool {
        self.pending.is_none()
    }

    /// Whether it may be running already, at an address that is not known yet.
    pub(super) fn is_arriving(&self) -> bool {
        self.pending == Some(Pending::Start) && self.run.is_none()
    }

    pub(super) fn enlist(&mut self) {
        (self.is_member, self.is_leaving) = (true, false);
    }

    pub(super) fn dismiss(&mut self) {
        (self.is_member, self.is_leaving) = (false, true);
        (self.failure, self.is_crashing) = (None, false);
        self.backoff = Backoff::new();
        (self.not_before, self.rests_until) = (Instant::now(), Instant::now());
    }

    /// What a member needs next. A time to ask again goes to `due`.
    pub(super) fn bring_up(&mut self, is_called: bool, due: &mut Vec<Instant>) -> Option<Work> {
        let now = Instant::now();
        if self.is_up() {
            return self.probe();
        } else if self.pending.is_some() {
            return None;
        } else if now < self.not_before {
            due.push(self.not_before);
            return None;
        } else if now < self.rests_until && !is_called {
            due.push(now + REST_RECHECK);
            return None;
        }
        self.pending = Some(Pending::Start);
        Some(Work::Start)
    }

    /// What any other needs next: a stop, and for a clone its removal.
    pub(super) fn put_away(
        &mut self,
        function: Option<&Function>,
        due: &mut Vec<Instant>,
    ) -> Option<Work> {
        let removes = matches!(self.role, Role::Clone(_));
        if self.pending.is_some() {
            return None;
        } else if !(removes || self.is_leaving && self.is_up()) {
            self.is_leaving = false;
            return None;
        } else if Instant::now() < self.not_before {
            due.push(self.not_before);
            return None;
        }
        self.pending = Some(Pending::Stop);
        let id = self.run.as_ref().map(|it| it.replica.as_str());
        let mut replicas = function.into_iter().flat_map(Function::replicas);
        Some(Work::Stop {
            replica: replicas.find(|it| Some(it.id()) == id),
            grace: self.container.stop_grace,
            removes,
        })
    }

    fn probe(&mut self) -> Option<Work> {
        let address = self.container.address?;
        let port = self.port();
        let run = self.run.as_mut()?;
        if run.probe.is_some() || run.was_ready || self.pending == Some(Pending::Stop) {
            return None;
        }
        let needless = CancellationToken::new();
        run.probe = Some(needless.clone().drop_guard());
        Some(Work::Probe {
            replica: run.replica.clone(),
            address: port.map(|port| SocketAddr::new(address.ip, port)),
            check: self.container.check.clone(),
            needless,
        })
    }

    /// Takes the end of a chore, after the sighting that came with it.
    pub(super) fn finish(&mut self, work: &Work, outcome: Result<(), String>) {
        let name = self.container.name.clone();
        match (work, outcome) {
            (Work::Probe { replica, .. }, _) => {
                if let Some(run) = self.run.as_mut().filter(|it| it.replica == *replica) {
                    run.has_passed_probe = true;
                }
                return self.note_readiness();
            }
            (Work::Start, _) if self.run.is_some() || !self.is_member => {}
            (Work::Start, Ok(())) => self.fail(self.ending(), true),
            (Work::Start, Err(error)) => self.fail(format!("{name} cannot start: {error}"), true),
            (_, Ok(())) => self.is_leaving = false,
            (_, Err(error)) => {
                tracing::warn!(container = name, error, "cannot stop a container");
                self.not_before = Instant::now() + self.backoff.pause();
            }
        }
        self.pending = None;
        self.note_readiness();
    }

    /// It is listed, and so trusted, from when it has an address until it exits.
    pub(super) fn replica(&self) -> Option<ReplicaInfo> {
        let address = self.container.address?;
        Some(ReplicaInfo {
            id: self.run.as_ref()?.replica.clone(),
            endpoint: SocketAddr::new(address.ip, self.port().unwrap_or(HTTP_PORT)).into(),
            ready: self.is_member && self.is_ready(),
            address: address.is_near.then_some(address.ip),
        })
    }

    pub(super) fn failure(&self) -> Option<String> {
        let Container { name, .. } = &self.container;
        let is_settled = self.run.is_some() && self.pending.is_none();
        match (self.container.address, self.container.is_healthy) {
            (None, _) if is_settled => Some(format!("{name} has no address on any network")),
            (_, Some(false)) if is_settled => Some(format!("{name} fails its health check")),
            _ => self.failure.clone(),
        }
    }

    fn port(&self) -> Option<u16> {
        labels::port(&self.container).ok().flatten()
    }

    fn is_ready(&self) -> bool {
        let has_passed_probe = self.run.as_ref().is_some_and(|it| it.has_passed_probe);
        self.container.state == State::Running
            && self.pending != Some(Pending::Stop)
            && self.container.is_healthy.unwrap_or(has_passed_probe)
    }

    fn note_readiness(&mut self) {
        if self.is_ready()
            && let Some(run) = &mut self.run
        {
            (run.was_ready, run.probe) = (true, None);
            (self.failure, self.is_crashing) = (None, false);
            self.backoff = Backoff::new();
            self.rests_until = Instant::now();
        }
    }

    fn ending(&self) -> String {
        let Container {
            name, exit_code, ..
        } = &self.container;
        match self.container.is_out_of_memory {
            true => format!("{name} ran out of memory"),
            false if self.run.is_none() && self.container.state == State::Running => {
                format!("{name} was restarted")
            }
            false => format!("{name} exited with code {exit_code}"),
        }
    }

    fn fail(&mut self, why: String, is_crashing: bool) {
        tracing::warn!("the container {why}");
        (self.failure, self.is_crashing) = (Some(why), is_crashing);
        self.not_before = Instant::now() + self.backoff.pause();
    }
}
