//! One replica's life: a port, a process, probes, and restarts.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use slimgate_model::{FunctionName, Protocol};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::fleet::{Fleet, Status};
use super::keeper::{Kept, Order};
use super::ports::Lease;
use super::probe::{Probe, Unready};
use super::procfs::{self, Family};
use crate::manifest::{Health, Program, expand};

/// The time between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(5);
/// A replica that is not ready by then is reported once, since its callers see only a wait.
const SLOW_START: Duration = Duration::from_secs(5);
const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(30);

pub(super) struct Replica {
    pub(super) fleet: Arc<Fleet>,
    pub(super) function: FunctionName,
    pub(super) index: usize,
    pub(super) program: Program,
    pub(super) health: Health,
    pub(super) protocol: Protocol,
    pub(super) stop: CancellationToken,
}

/// Why a replica is not running. Each text starts with SlimFaas's name for the reason.
#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("PortRangeExhausted: every port of processPorts is in use")]
    NoPort,
    #[error("ProcessStartFailed: {0}")]
    NotStarted(std::io::Error),
    #[error("ProcessExited: {0}")]
    Exited(String),
    #[error("ReadinessTimeout: not ready after {0} s: {1}")]
    NeverReady(u64, Unready),
    #[error(
        "PortTaken: a program that the command did not start listens on port {0}; \
         if that is meant, as with `docker run`, set health.allowForeignListener"
    )]
    PortTaken(u16),
}

impl Replica {
    /// Keeps the process running until `stop`, and returns once it is gone.
    pub(super) async fn run(self) {
        let mut lease = None;
        let mut backoff = FIRST_BACKOFF;
        while let Some(failure) = self.attempt(&mut lease, &mut backoff).await {
            let pause = match failure {
                Failure::NoPort => Duration::ZERO,
                Failure::NotStarted(_) => FIRST_BACKOFF,
                _ => {
                    let pause = backoff;
                    backoff = MAX_BACKOFF.min(backoff * 2);
                    pause
                }
            };
            self.stop.run_until_cancelled(sleep(pause)).await;
        }
    }

    /// Runs one process to its end, and reports why it failed. `None` means that it was stopped.
    async fn attempt<'a>(
        &'a self,
        lease: &mut Option<Lease<'a>>,
        backoff: &mut Duration,
    ) -> Option<Failure> {
        let Some(port) = self.stop.run_until_cancelled(self.port(lease)).await? else {
            return Some(self.fail(Failure::NoPort));
        };
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        self.report(Status::Starting(address));
        let label = format!("function/{}/{}", self.function, self.index);
        let mut process = match Kept::start(&self.fleet.launcher, &label, &self.order(port)).await {
            Ok(process) => process,
            Err(error) => return Some(self.fail(Failure::NotStarted(error))),
        };
        let family = process.family();
        let failure = tokio::select! {
            () = self.stop.cancelled() => {
                process.stop(GRACE).await;
                return None;
            }
            how = process.exited() => Failure::Exited(how),
            failure = self.watch(address, family, backoff) => failure,
        };
        let failure = self.fail(failure);
        process.kill().await;
        Some(failure)
    }

    /// The port that it had, if that is still free, or else another.
    async fn port<'a>(&'a self, lease: &mut Option<Lease<'a>>) -> Option<u16> {
        let pool = &self.fleet.pool;
        let other = || pool.lease(&self.function);
        *lease = lease.take().filter(Lease::is_free).or_else(other);
        if lease.is_none() {
            // In a full pool, a replica that is stopping may be about to give one back.
            let _ = timeout(FIRST_BACKOFF, pool.returned.notified()).await;
            *lease = other();
        }
        lease.as_ref().map(|lease| lease.port)
    }

    fn order(&self, port: u16) -> Order {
        let fill = |text: &String| expand(text, port, self.index);
        let directory = self.program.working_directory.clone();
        let given = self.program.environment.iter();
        let mut environment = BTreeMap::from([
            (
                "ASPNETCORE_URLS".to_owned(),
                format!("http://127.0.0.1:{port}"),
            ),
            // The inherited one names the supervisor's folder.
            ("PWD".to_owned(), directory.display().to_string()),
        ]);
        environment.extend(given.map(|(name, value)| (name.clone(), fill(value))));
        environment.extend([
            ("PORT".to_owned(), port.to_string()),
            ("SLIMFAAS_PORT".to_owned(), port.to_string()),
            ("SLIMFAAS_REPLICA_INDEX".to_owned(), self.index.to_string()),
        ]);
        Order {
            command: self.program.command.iter().map(fill).collect(),
            directory,
            environment,
            open_files: self.fleet.launcher.open_files,
        }
    }

    /// Probes for as long as the process runs. Only a process that was never ready is given up on.
    async fn watch(
        &self,
        address: SocketAddr,
        family: Option<Family>,
        backoff: &mut Duration,
    ) -> Failure {
        let port = address.port();
        let path = expand(&self.health.path, port, self.index);
        let mut probe = Probe::new(address, path, &self.health, self.protocol);
        let (started, limit) = (Instant::now(), self.health.startup_timeout);
        let mut outcome = until_ready(&mut probe, started, limit.min(SLOW_START)).await;
        if let (Err(why), true) = (&outcome, limit > SLOW_START) {
            self.report(Status::Unready(why.to_string()));
            outcome = until_ready(&mut probe, started, limit).await;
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
            *backoff = FIRST_BACKOFF;
            self.report(Status::Ready);
            let why = loop {
                sleep(self.health.period).await;
                if let Err(why) = probe.run().await {
                    break why;
                }
            };
            self.report(Status::Unready(why.to_string()));
            while probe.run().await.is_err() {
                sleep(self.health.period / 4).await;
            }
        }
    }

    fn fail(&self, failure: Failure) -> Failure {
        self.report(Status::Failed(failure.to_string()));
        failure
    }

    fn report(&self, status: Status) {
        // Its place in the fleet may be a newer replica's by now.
        if !self.stop.is_cancelled() {
            self.fleet.report(&self.function, self.index, status);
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
