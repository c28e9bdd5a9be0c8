//! The workers' rows of `all`, beside the same requests to a function that speaks HTTP.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::json;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::{LARGE, Posts, SMALL, echo, register};
use crate::bench::all::{Beside, Figures, Plan, Unit};
use crate::kv::Cluster;
use crate::process::{PATIENCE, Process, free_ports};
use crate::{client, function, pattern};

pub(crate) async fn rows(plan: &Plan) -> Result<()> {
    let (folder, port) = (plan.folder()?, free_ports(1)?);
    let mut function = Process::spawn(&mut function::command(port, folder.path())?)?;
    (function.until(async || client::get(port, "/health").await)).await?;
    let manifest = json!({ "functions": { "http": {
        "urls": [format!("http://127.0.0.1:{port}")],
        "annotations": { "SlimFaas/SubscribeEvents": "http" },
    } } });
    let mut cluster = Cluster::slimgate_with(&plan.build, folder.path(), 3, &manifest).await?;
    let (socket, events) = (
        register(cluster.nodes[0].port).await?,
        Arc::new(AtomicUsize::new(0)),
    );
    let _worker = AbortOnDropHandle::new(tokio::spawn(echo(socket, Arc::clone(&events))));
    let other = &mut cluster.nodes[1];
    let knows_it = async || client::get(other.port, "/function/bench").await;
    other.process.until(knows_it).await?;

    for (kind, is_echoed, [to_worker, to_function]) in [
        ("Echo", true, ["/function/bench", "/function/http/echo"]),
        (
            "Event",
            false,
            ["/publish-event/bench", "/publish-event/http/echo"],
        ),
    ] {
        for (size, title, connections) in [
            (SMALL, "64 B", 1),
            (SMALL, "64 B", 32),
            (LARGE, "512 KiB", 4),
        ] {
            for (node, place) in ["its node", "another node"].into_iter().enumerate() {
                let answered = async |path| {
                    let posts = Posts {
                        path,
                        body: pattern::text(size).into(),
                        is_echoed,
                        connections,
                    };
                    anyhow::Ok(posts.run(&cluster, node, plan.length()).await?.0.len())
                };
                let rate = |count: usize| count as f64 / plan.length().as_secs_f64();
                let ours = async || {
                    events.store(0, Ordering::Relaxed);
                    let count = answered(to_worker).await?;
                    let arrived = async {
                        while !is_echoed && events.load(Ordering::Relaxed) < count {
                            sleep(Duration::from_millis(5)).await;
                        }
                    };
                    (timeout(PATIENCE, arrived).await).context("not every event arrived")?;
                    Ok(rate(count))
                };
                let measure = async {
                    let pairs = plan.pairs(ours, async || answered(to_function).await.map(rate));
                    let floor = Beside::Floor("an HTTP function");
                    Ok(Figures::new(Unit::PerSecond, floor, pairs.await?))
                };
                let name = format!("{kind} of {title}, {connections} at a time, at {place}");
                plan.row(&name, measure).await;
            }
        }
    }
    Ok(())
}
