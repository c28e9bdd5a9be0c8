//! One replica's life: a port, a process, probes, restarts, and its shutdown hook.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use slimgate_model::Protocol;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};

use super::fleet::{Reporter, Status};
use super::keeper::Order;
use super::kept::{Exit, Kept};
use super::ports::Lease;
use super::probe::{Probe, Unready};
use super::procfs::{self, Family};
use crate::backoff::Backoff;
use crate::manifest::{Health, Placeholders, Program, Shutdown};

/// A replica that is not ready by then is reported once, since its callers see only a wait.
const SLOW_START: Duration = Duration::from_secs(5);

pub(super) struct Replica {
    pub(super) seat: Reporter,
    pub(super) program: Program,
    pub(super) health: Health,
    pub(super) shutdown: Option<Shutdown>,
    pub(super) protocol: Protocol,
}

/// Why a replica is not running. Each text starts with SlimFaas's name for the reason.
#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("PortRangeExhausted: every port of processPorts is in use")]
    NoPort,
    #[error("ProcessStartFailed: {0}")]
    NotStarted(std::io::Error),
    #[error("ProcessExited: {0}")]
    Exited(Exit),
    #[error("ReadinessTimeout: not ready after {0} s: {1}")]
    NeverReady(u64, Unready),
    #[error(
        "PortTaken: a program that the command did not start listens on port {0}; \
         if that is meant, as with `docker run`, set health.allowForeignListener"
    )]
    PortTaken(u16),
}

impl Replica {
    /// Keeps the process running until its seat is given up, and returns once it is gone.
    pub(super) async fn run(self) {
        let (mut lease, mut backoff) = (None, Backoff::new());
        loop {
            let mut was_ready = false;
            let Some(failure) = self.attempt(&mut lease, &mut was_ready).await else {
                return;
            };
            if was_ready {
                backoff = Backoff::new();
            }
            let pause = match failure {
                // The attempt itself waits a second for a port.
                Failure::NoPort => Duration::ZERO,
                Failure::NotStarted(_) => Backoff::FIRST,
                _ => backoff.pause(),
            };
            self.seat.report(Status::Failed {
                why: format!("{failure}; next try in {} s", pause.as_secs().max(1)),
                is_crash: !was_ready && !matches!(failure, Failure::NoPort | Failure::PortTaken(_)),
            });
            self.seat.stop.run_until_cancelled(sleep(pause)).await;
        }
    }

    /// Runs one process to its end, and says why it failed. `None` means that it was stopped.
    async fn attempt<'a>(
        &'a self,
        lease: &mut Option<Lease<'a>>,
        was_ready: &mut bool,
    ) -> Option<Failure> {
        let seat = &self.seat;
        let Some(port) = seat.stop.run_until_cancelled(self.port(lease)).await? else {
            return Some(Failure::NoPort);
        };
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        seat.report(Status::Starting(address));
        let launcher = &seat.fleet.launcher;
        let values = launcher.ports.placeholders(Some(port), Some(seat.index));
        let mut process = match Kept::start(launcher, &seat.log, &self.order(port, &values)).await {
            Ok(process) => process,
            Err(error) => return Some(Failure::NotStarted(error)),
        };
        let fill = |path: &str| values.expand(path);
        let mut probe = Probe::new(&address.into(), &self.health, self.protocol, fill);
        let family = process.family();
        let failure = tokio::select! {
            () = seat.stop.cancelled() => None,
            how = process.exited() => Some(Failure::Exited(how)),
            failure = self.watch(&mut probe, port, family, was_ready) => Some(failure),
        };
        if failure.is_some() {
            seat.report(Status::Ending);
            process.kill().await;
            return failure;
        }
        // Until it has been ready, whatever listens on its port may be another program.
        if let Some(hook) = self.shutdown.as_ref().filter(|_| *was_ready) {
            let mut request = probe.into_hook(fill(&hook.path), hook.timeout);
            let outcome = request.run().await;
            if let Err(why) = &outcome {
                seat.log
                    .say(format_args!("the shutdown hook failed: {why}"));
            }
            if !matches!(outcome, Err(Unready::Closed(_))) {
                let _ = timeout(hook.timeout, process.exited()).await;
            }
        }
        process.stop().await;
        None
    }

    /// The port that it had, if that is still free, or else another.
    async fn port<'a>(&'a self, lease: &mut Option<Lease<'a>>) -> Option<u16> {
        let pool = &self.seat.fleet.launcher.ports.pool;
        let other = || pool.lease(self.seat.function.as_str());
        *lease = lease.take().filter(Lease::is_free).or_else(other);
        if lease.is_none() {
            // In a full pool, a replica that is stopping may be about to give one back.
            let _ = timeout(Backoff::FIRST, pool.returned.notified()).await;
            *lease = other();
        }
        lease.as_ref().map(|lease| lease.port)
    }

    fn order(&self, port: u16, values: &Placeholders<'_>) -> Order {
        let mut order = self.seat.fleet.launcher.order(&self.program, values);
        let environment = &mut order.environment;
        (environment.entry("ASPNETCORE_URLS".into())).or_insert(format!("http://127.0.0.1:{port}"));
        environment.insert("SLIMFAAS_PORT".into(), port.to_string());
        environment.insert("SLIMFAAS_REPLICA_INDEX".into(), self.seat.index.to_string());
        order
    }

    /// Probes for as long as the process runs. Only a process that was never ready is given up on.
    async fn watch(
        &self,
        probe: &mut Probe,
        port: u16,
        family: Option<Family>,
        was_ready: &mut bool,
    ) -> Failure {
        let (started, limit) = (Instant::now(), self.health.startup_timeout);
        let mut outcome = until_ready(probe, started, limit.min(SLOW_START)).await;
        if let (Err(why), true) = (&outcome, limit > SLOW_START) {
            let advice = match why {
                Unready::Closed(_) => "; the command must listen at {port}, or the variable PORT",
                Unready::Failed(..) => "",
            };
            self.seat.report(Status::Unready(format!("{why}{advice}")));
            outcome = until_ready(probe, started, limit).await;
        }
        if let Err(last) = outcome {
            return Failure::NeverReady(limit.as_secs(), last);
        }
        let family = family.filter(|_| !self.health.allow_foreign_listener);
        loop {
            // Among hundreds of processes this takes long enough to make other replicas' probes late.
            if let Some(family) = family
                && let Ok(true) =
                    spawn_blocking(move || procfs::is_foreign_listener(port, family)).await
            {
                return Failure::PortTaken(port);
            }
            *was_ready = true;
            self.seat.report(Status::Ready);
            let why = probe.until_it_fails().await;
            self.seat.report(Status::Unready(why.to_string()));
            probe.until_it_passes().await;
        }
    }
}

/// Probes at intervals that are a small part of the time spent so far: a caller is waiting.
async fn until_ready(probe: &mut Probe, started: Instant, limit: Duration) -> Result<(), Unready> {
    loop {
        let why = match probe.run().await {
            Ok(()) => return Ok(()),
            Err(why) if started.elapsed() >= limit => return Err(why),
            Err(why) => why,
        };
        // A refused connection costs the function nothing, while a request does.
        let (part, most) = match why {
            Unready::Closed(_) => (1000, Duration::from_millis(10)),
            Unready::Failed(..) => (200, Duration::from_millis(250)),
        };
        sleep((started.elapsed() / part).clamp(Duration::from_micros(100), most)).await;
    }
}
