//! The slow things that are done to a container, each in a task of its own.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use slimgate_model::{FunctionName, Replica};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::container::Check;
use super::copy;
use super::engine::{Engine, EngineError, Sighting};

/// How long a replica's open calls may delay its stop. The scaler drains those that it stops
/// beforehand, so this is for those that a new definition replaces.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(30);
const DRAIN_RECHECK: Duration = Duration::from_millis(20);
const SHORTEST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// A health check is a process, and so is run less often than a port is tried.
const SHORTEST_CHECK_PAUSE: Duration = Duration::from_millis(50);
/// A lost packet is sent again only after this long, so a new try is no slower.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const SLOW_START: Duration = Duration::from_secs(20);

/// What is to be done to the container `id`.
pub(super) struct Chore {
    pub(super) id: String,
    pub(super) work: Work,
}

pub(super) enum Work {
    Start,
    Stop {
        replica: Option<Arc<Replica>>,
        grace: Duration,
        removes: bool,
    },
    Copy {
        number: u32,
    },
    /// Waits until the container can take calls, which the engine would tell late or never.
    Probe {
        replica: String,
        address: Option<SocketAddr>,
        check: Option<Check>,
        needless: CancellationToken,
    },
}

/// A chore that has ended.
pub(super) struct Done {
    pub(super) function: FunctionName,
    pub(super) chore: Chore,
    pub(super) outcome: Result<(), String>,
    /// The container that it changed or made, so that nothing waits for an event.
    pub(super) sighting: Option<Sighting>,
}

impl Chore {
    /// `None` for a probe whose answer is no longer needed.
    pub(super) async fn run(self, engine: Engine, function: FunctionName) -> Option<Done> {
        let id = &self.id;
        let mut changed = Some(id.clone());
        let outcome = match &self.work {
            Work::Start => engine.start(id).await,
            Work::Stop {
                replica,
                grace,
                removes,
            } => stop(&engine, id, replica.as_deref(), *grace, *removes).await,
            Work::Copy { number } => {
                let made = copy::create(&engine, &function, id, *number).await;
                made.map(|copy| changed = Some(copy))
            }
            Work::Probe {
                replica,
                address,
                check,
                needless,
            } => {
                let probe = probe(&engine, id, replica, *address, check.as_ref());
                needless.run_until_cancelled(probe).await?;
                changed = None;
                Ok(())
            }
        };
        let sighting = match changed {
            Some(id) => Some(engine.look(id).await),
            None => None,
        };
        let (sighting, outcome) = match sighting.transpose() {
            Ok(sighting) => (sighting, outcome),
            Err(error) => (None, outcome.and(Err(error))),
        };
        Some(Done {
            function,
            chore: self,
            outcome: outcome.map_err(|error| error.to_string()),
            sighting,
        })
    }
}

async fn stop(
    engine: &Engine,
    id: &str,
    replica: Option<&Replica>,
    grace: Duration,
    removes: bool,
) -> Result<(), EngineError> {
    let deadline = Instant::now() + DRAIN_TIMEOUT;
    while replica.is_some_and(|it| it.open_calls() > 0) && Instant::now() < deadline {
        sleep(DRAIN_RECHECK).await;
    }
    let stopped = engine.stop(id, grace).await;
    match removes {
        true => engine.remove(id).await,
        false => stopped,
    }
}

async fn probe(
    engine: &Engine,
    id: &str,
    replica: &str,
    address: Option<SocketAddr>,
    check: Option<&Check>,
) {
    let began = Instant::now();
    let mut has_warned = false;
    let mut pause = |shortest, what: &str| {
        if began.elapsed() > SLOW_START && !std::mem::replace(&mut has_warned, true) {
            tracing::warn!(replica, "a container is not ready yet: {what}");
        }
        sleep((began.elapsed() / 10).clamp(shortest, LONGEST_PAUSE))
    };
    if let Some(address) = address {
        let closed = format!(
            "nothing answers on {address}; it must listen on all addresses, on its highest \
             exposed port or that of SlimGate/Port, and share a network with the gateway"
        );
        let connect = || timeout(CONNECT_TIMEOUT, TcpStream::connect(address));
        while !matches!(connect().await, Ok(Ok(_))) {
            pause(SHORTEST_PAUSE, &closed).await;
        }
    }
    if let Some(check) = check {
        let run = || timeout(check.timeout, engine.run(id, &check.command));
        while !matches!(run().await, Ok(Ok(true))) {
            pause(SHORTEST_CHECK_PAUSE, "its health check has not passed").await;
        }
    }
}
