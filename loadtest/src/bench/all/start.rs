//! The time from a new process to its first answer: a node's, a cluster's and a job's.

use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};

use super::data::ETCD;
use super::plan::timed;
use super::{Beside, Figures, Plan, Unit, status};
use crate::bench::jobs;
use crate::bench::proxy::servers::{Peer, Upstream};
use crate::kv::{Cluster, Connection};
use crate::process::{PATIENCE, Process, free_ports};
use crate::{client, cores, pattern};

pub(super) async fn rows(plan: &Plan) -> Result<()> {
    let folder = plan.folder()?;
    let upstream = Upstream::start(folder.path(), cores::pair()?.1).await?;
    let node = async |functions| {
        let (folder, port) = (plan.folder()?, free_ports(1)?);
        let manifest = status::manifest(functions, upstream.port);
        first_call(plan.build.node(folder.path(), port, &manifest)?, port).await
    };
    let beside = async |peer: Peer| {
        let theirs = async || {
            let port = free_ports(1)?;
            first_call(peer.command(folder.path(), port, upstream.port, 1)?, port).await
        };
        let pairs = plan.pairs(async || node(1).await, theirs).await?;
        let peer = Beside::Peer(peer.title());
        anyhow::Ok(Figures::new(Unit::Milliseconds, peer, pairs))
    };
    let measure = async { Ok((beside(Peer::Nginx).await?).also(beside(Peer::Traefik).await?)) };
    plan.row("A new node, to its first proxied call", measure)
        .await;

    let functions = plan.settings.functions as usize;
    let measure = async {
        let pairs = plan.pairs(async || node(functions).await, async || node(1).await);
        let floor = Beside::Floor("one function");
        Ok(Figures::new(Unit::Milliseconds, floor, pairs.await?))
    };
    plan.row(&format!("A new node with {functions} functions"), measure)
        .await;

    let ours = async || {
        let folder = plan.folder()?;
        first_write(Cluster::slimgate(&plan.build, folder.path(), 3)).await
    };
    let theirs = async || {
        let folder = plan.folder()?;
        first_write(Cluster::etcd(folder.path(), 3)).await
    };
    let measure = async {
        let pairs = plan.pairs(ours, theirs).await?;
        Ok(Figures::new(Unit::Milliseconds, ETCD, pairs))
    };
    plan.row("Three new nodes, to their first write", measure)
        .await;
    Ok(())
}

async fn first_call(mut command: Command, port: u16) -> Result<f64> {
    let began = Instant::now();
    let _proxy = Process::spawn(&mut command)?;
    let answer = client::first_answer(port, "/function/bench/small").await?;
    let milliseconds = began.elapsed().as_secs_f64() * 1e3;
    ensure!(answer == pattern::text(64), "answered {answer:?}");
    Ok(milliseconds)
}

async fn first_write(start: impl Future<Output = Result<Cluster>>) -> Result<f64> {
    let write = async {
        let cluster = start.await?;
        let mut connection = Connection::open(cluster.system, cluster.nodes[0].port).await?;
        tokio::time::timeout(PATIENCE, connection.write("first", "1")).await??;
        Ok(cluster)
    };
    Ok(timed(write).await?.0)
}

pub(super) async fn job(plan: &Plan) -> Result<()> {
    let pairs = jobs::measure(&plan.build, 15 * plan.settings.rounds).await?;
    let pairs = pairs.into_iter().map(|(direct, posted)| [posted, direct]);
    let floor = Beside::Floor("starting its process");
    let figures = Figures::new(Unit::Milliseconds, floor, pairs);
    plan.add("From the request until the job runs", figures);
    Ok(())
}
