//! A node's CPU time for each delivery of an event, beside that for a sync call.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Result, ensure};
use axum::Router;
use axum::serve::ListenerExt;
use bytes::Bytes;
use serde_json::{Map, json};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::{Beside, Figures, Plan, Unit};
use crate::bench::workers::Posts;
use crate::kv::Cluster;
use crate::pattern;

const SUBSCRIBERS: usize = 10;

pub(super) async fn rows(plan: &Plan) -> Result<()> {
    for (size, title, connections) in [(64, "64 B", 32), (256 << 10, "256 KiB", 4)] {
        let body = Bytes::from(pattern::text(size));
        let (right, expected) = (Arc::new(AtomicUsize::new(0)), body.clone());
        let count = Arc::clone(&right);
        let subscriber = Router::new().fallback(async move |body: Bytes| {
            count.fetch_add((body == expected).into(), Ordering::Relaxed);
            hyper::StatusCode::NO_CONTENT
        });
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let urls = [format!("http://{}", listener.local_addr()?)];
        let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
        let mut serving = JoinSet::new();
        serving.spawn(axum::serve(listener, subscriber).into_future());

        let functions = (0..SUBSCRIBERS).map(|index| {
            let events = if index == 0 { "one,all" } else { "all" };
            let annotations = json!({ "SlimFaas/SubscribeEvents": events });
            let function = json!({ "urls": urls, "annotations": annotations });
            (format!("subscriber-{index}"), function)
        });
        let manifest = json!({ "functions": functions.collect::<Map<_, _>>() });
        let folder = plan.folder()?;
        let node = Cluster::slimgate_with(&plan.build, folder.path(), 1, &manifest).await?;

        let each_delivery = async |path, copies: usize| {
            let posts = Posts {
                path,
                body: body.clone(),
                is_echoed: false,
                connections,
            };
            right.store(0, Ordering::Relaxed);
            let (times, cpu) = posts.run(&node, 0, plan.length()).await?;
            let (due, came) = (times.len() * copies, right.load(Ordering::Relaxed));
            ensure!(came == due, "{came} of {due} deliveries were right");
            Ok(cpu.as_secs_f64() * 1e6 / due as f64)
        };
        for (path, copies) in [
            ("/publish-event/one", 1),
            ("/publish-event/all", SUBSCRIBERS),
        ] {
            let measure = async {
                let pairs = plan.pairs(
                    async || each_delivery(path, copies).await,
                    async || each_delivery("/function/subscriber-0", 1).await,
                );
                let floor = Beside::Floor("a sync call");
                Ok(Figures::new(Unit::CpuMicroseconds, floor, pairs.await?))
            };
            plan.row(&format!("{title}, each delivery of {copies}"), measure)
                .await;
        }
    }
    Ok(())
}
