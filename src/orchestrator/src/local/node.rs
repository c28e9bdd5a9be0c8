//! Keeping a gateway node running.

use std::io;
use std::net::TcpListener;
use std::os::unix::net::UnixStream;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Signal, kill_process};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::NODE_COMMAND;
use super::child::Child;
use super::fleet::Fleet;
use super::link::{self, Boot};
use super::runs::Runs;

/// A node that ran for this long had started properly.
const SETTLED: Duration = Duration::from_secs(10);
/// What a node is given to close its store, after it has drained.
const CLOSING: Duration = Duration::from_secs(5);
const MAX_FAILED_STARTS: u32 = 5;

pub(super) struct Node {
    pub(super) index: u16,
    pub(super) boot: Boot,
    pub(super) listeners: Vec<TcpListener>,
    pub(super) fleet: Arc<Fleet>,
    pub(super) runs: Arc<Runs>,
    /// How long it may take to drain.
    pub(super) grace: Duration,
}

impl Node {
    /// Restarts the node until `stop`, then drains it. Fails if the node cannot start at all.
    pub(super) async fn run(self, stop: &CancellationToken) -> io::Result<()> {
        let name = format!("slimfaas-{}", self.index);
        let label = format!("node/{name}");
        let log = self.fleet.launcher.console.log(&label, name);
        let (mut early_exits, mut failed_starts) = (0, 0);
        while !stop.is_cancelled() {
            let started = Instant::now();
            let (mut child, socket) = self.fleet.launcher.launch(NODE_COMMAND, &log)?;
            // This fails only if the node has already died, which the wait below reports.
            let _ = link::hand_over(&socket, &self.listeners);
            let pid = child.pid();
            let mut served = Box::pin(serve(
                &mut child,
                socket,
                &self.boot,
                &self.fleet,
                &self.runs,
            ));
            let Some(status) = stop.run_until_cancelled(&mut served).await else {
                // With this copy closed, callers are refused once the node stops accepting.
                drop(self.listeners);
                // Not SIGTERM, at which a leader would wait for another node to take over.
                pid.map(|pid| kill_process(pid, Signal::INT));
                let drained = timeout(self.grace + CLOSING, served).await.is_ok();
                return if drained { Ok(()) } else { child.kill().await };
            };
            drop(served);
            child.finish_output().await;
            let status = status?;
            if started.elapsed() >= SETTLED {
                (early_exits, failed_starts) = (0, 0);
            }
            failed_starts += u32::from(status.code().is_some_and(|code| code != 0));
            if failed_starts == MAX_FAILED_STARTS {
                return Err(io::Error::other(format!(
                    "the node cannot start; the output of {label} says why"
                )));
            }
            log.say(format_args!("ended ({status}); restarting"));
            let pause = Duration::from_millis(100) * early_exits.min(20);
            early_exits += 1;
            stop.run_until_cancelled(sleep(pause)).await;
        }
        Ok(())
    }
}

async fn serve(
    child: &mut Child,
    socket: UnixStream,
    boot: &Boot,
    fleet: &Arc<Fleet>,
    runs: &Arc<Runs>,
) -> io::Result<ExitStatus> {
    // A node without its link ends by itself.
    let _ = link::serve(socket, boot, fleet, runs).await;
    child.wait().await
}
