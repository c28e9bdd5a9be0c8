//! Strikes one process at a time, and waits for the cluster to be whole again.

use std::cell::Cell;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tokio::time::{Instant, sleep};

use super::site::{SPARED, Site, until};
use crate::client;

/// Longer than an election.
const STOPPED: Duration = Duration::from_secs(3);
/// For workers to connect again and a function to restart, once the cluster is whole.
const AFTERMATH: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill(Role),
    Terminate(Role),
    Stop(Role),
    KillFunction,
}

#[derive(Clone, Copy, Debug)]
enum Role {
    Leader,
    Follower,
}

const FAULTS: [Fault; 7] = [
    Fault::Kill(Role::Leader),
    Fault::KillFunction,
    Fault::Stop(Role::Leader),
    Fault::Kill(Role::Follower),
    Fault::Terminate(Role::Leader),
    Fault::Stop(Role::Follower),
    Fault::Terminate(Role::Follower),
];

/// Gives the number of faults. `calm_since` is `None` during one, and otherwise the end of the last.
pub(super) async fn strike_for(
    site: &Site,
    length: Duration,
    pause: Duration,
    calm_since: &Cell<Option<Instant>>,
) -> Result<usize> {
    let (began, mut count) = (Instant::now(), 0);
    while began.elapsed() + pause < length {
        let (fault, nodes) = (FAULTS[count % FAULTS.len()], site.node_ids()?);
        sleep(pause).await;
        ensure!(site.node_ids()? == nodes, "a node died by itself");
        calm_since.set(None);
        eprintln!("{:.0?}: {fault:?}", began.elapsed());
        (strike(site, fault).await).with_context(|| format!("at {fault:?}"))?;
        site.leader().await?;
        sleep(AFTERMATH).await;
        calm_since.set(Some(Instant::now()));
        count += 1;
    }
    Ok(count)
}

async fn strike(site: &Site, fault: Fault) -> Result<()> {
    match fault {
        Fault::Kill(role) => end(site, role, Signal::KILL).await,
        Fault::Terminate(role) => end(site, role, Signal::TERM).await,
        Fault::Stop(role) => stop(site, choose(role, site.leader().await?)).await,
        Fault::KillFunction => {
            let id = client::get(site.ports[SPARED], "/function/echo/pid").await?;
            signal(str::from_utf8(&id)?.parse()?, Signal::KILL)
        }
    }
}

/// A follower is never the spared node.
fn choose(role: Role, leader: usize) -> usize {
    match role {
        Role::Leader => leader,
        Role::Follower => leader % 2 + 1,
    }
}

async fn end(site: &Site, role: Role, with: Signal) -> Result<()> {
    let node = until("another node than the spared one leads", async || {
        let node = choose(role, site.leader().await?);
        if node == SPARED {
            stop(site, node).await?;
        }
        ensure!(node != SPARED, "it still does");
        Ok(node)
    });
    let node = node.await?;
    let id = site.node_id(node)?;
    signal(id, with)?;
    until("the node has been started again", async || {
        ensure!(site.node_id(node)? != id, "it has not ended");
        Ok(())
    })
    .await
}

async fn stop(site: &Site, node: usize) -> Result<()> {
    /// Lets the process go on even if the run is interrupted.
    struct Stopped(u32);
    impl Drop for Stopped {
        fn drop(&mut self) {
            let _ = signal(self.0, Signal::CONT);
        }
    }
    let stopped = Stopped(site.node_id(node)?);
    signal(stopped.0, Signal::STOP)?;
    sleep(STOPPED).await;
    Ok(())
}

fn signal(id: u32, signal: Signal) -> Result<()> {
    let id = Pid::from_raw(id.try_into()?).context("no process has the id 0")?;
    Ok(kill_process(id, signal)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_follower_to_strike_neither_leads_nor_is_spared() {
        for leader in 0..3 {
            let follower = choose(Role::Follower, leader);
            assert!(follower < 3 && follower != leader && follower != SPARED);
        }
    }
}
