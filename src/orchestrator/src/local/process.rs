//! The life of one entry of `processes`: started at boot, and again as its policy says.

use std::sync::Arc;

use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::console::Log;
use super::fleet::Fleet;
use super::kept::{Exit, Kept};
use crate::backoff::Backoff;
use crate::manifest::{Process, RestartPolicy};

/// Runs `process` until `stop` or its policy's end, and returns once it is gone.
pub(super) async fn run(process: Process, fleet: Arc<Fleet>, stop: CancellationToken) {
    let name = &process.name;
    let console = &fleet.launcher.console;
    let log = console.log(
        format_args!("process/{name}"),
        format_args!("process-{name}"),
    );
    let mut backoff = Backoff::new();
    while !stop.is_cancelled() {
        let started = Instant::now();
        let (how, has_failed) = match attempt(&process, &fleet, &log, &stop).await {
            Ok(None) => return,
            Ok(Some(exit)) => (format!("ProcessExited: {exit}"), !exit.is_success()),
            Err(error) => (format!("ProcessStartFailed: {error}"), true),
        };
        if let (RestartPolicy::Never, _) | (RestartPolicy::OnFailure, false) =
            (process.restart_policy, has_failed)
        {
            fleet.report_end_of(name);
            return log.say(format_args!("{how}; its restartPolicy leaves it stopped"));
        }
        let pause = backoff.pause_after(started.elapsed());
        log.say(format_args!("{how}; next try in {} s", pause.as_secs()));
        stop.run_until_cancelled(sleep(pause)).await;
    }
}

/// Runs it once. `None` means that it was stopped.
async fn attempt(
    process: &Process,
    fleet: &Arc<Fleet>,
    log: &Log,
    stop: &CancellationToken,
) -> std::io::Result<Option<Exit>> {
    let launcher = &fleet.launcher;
    let port = launcher.ports.of_processes.get(&process.name).copied();
    let order = launcher.order(&process.program, &launcher.ports.placeholders(port, None));
    let mut child = Kept::start(launcher, log, &order).await?;
    match port {
        Some(port) => log.say(format_args!("started, with port {port}")),
        None => log.say("started"),
    }
    fleet.report_process(&process.name, true);
    let exit = stop.run_until_cancelled(child.exited()).await;
    fleet.report_process(&process.name, false);
    match exit {
        Some(_) => child.kill().await,
        None => child.stop().await,
    }
    Ok(exit)
}
