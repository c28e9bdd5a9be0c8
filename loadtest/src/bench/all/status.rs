//! The routes that describe many functions, beside nginx sending the same bytes from a file.

use std::fs;

use anyhow::{Context, Result, ensure};
use axum::body::Body;
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::Request;
use serde_json::{Map, Value, json};
use tokio::time::timeout;

use super::{Beside, Figures, Plan, Unit};
use crate::bench::files::nginx;
use crate::client;
use crate::kv::Cluster;
use crate::process::PATIENCE;

const STREAM: &str = "/status-functions-stream";

/// `count` functions at one port. The first is `bench`, and the others are `bench-1` and so on.
pub(super) fn manifest(count: usize, port: u16) -> Value {
    let function = json!({ "urls": [format!("http://127.0.0.1:{port}")] });
    let functions = (0..count).map(|index| (name(index), function.clone()));
    json!({ "functions": functions.collect::<Map<_, _>>() })
}

fn name(index: usize) -> String {
    match index {
        0 => "bench".into(),
        _ => format!("bench-{index}"),
    }
}

pub(super) async fn rows(plan: &Plan) -> Result<()> {
    let (folder, count) = (plan.folder()?, plan.settings.functions as usize);
    let (_nginx, files) = nginx(folder.path()).await?;
    let manifest = manifest(count, files);
    let node = Cluster::slimgate_with(&plan.build, folder.path(), 1, &manifest).await?;
    let port = node.nodes[0].port;
    // So that each function has all its metrics.
    for index in 0..count {
        client::get(port, &format!("/function/{}/files.conf", name(index))).await?;
    }

    let lists_all = |list: &Value| list.as_array().is_some_and(|it| it.len() == count);
    let json = |bytes: &[u8]| serde_json::from_slice::<Value>(bytes).unwrap_or_default();
    let label = format!("function=\"{}\"", name(count - 1));
    type IsRight<'a> = &'a dyn Fn(&[u8]) -> bool;
    let routes: [(&str, IsRight<'_>); 4] = [
        ("/status-function/bench", &|it| json(it)["Name"] == "bench"),
        ("/status-functions", &|it| lists_all(&json(it))),
        (STREAM, &|it| {
            let state = it.strip_prefix(b"event: state\ndata: ");
            state.is_some_and(|state| lists_all(&json(state)["Functions"]))
        }),
        ("/metrics", &|it| {
            str::from_utf8(it).is_ok_and(|page| page.contains(&label))
        }),
    ];
    for (path, is_right) in routes {
        let check = |answer: Bytes| {
            let text = || String::from_utf8_lossy(&answer);
            ensure!(is_right(&answer), "answered {:.300}", text());
            Ok(())
        };
        let ask = async || match path {
            STREAM => timeout(PATIENCE, first_frame(port)).await?,
            _ => client::get(port, path).await,
        };
        let measure = async {
            fs::write(folder.path().join("copy"), ask().await?)?;
            let copy = async || client::get(files, "/copy").await;
            let pairs = plan.pairs(
                async || plan.latency(&ask, check).await,
                async || plan.latency(&copy, check).await,
            );
            let floor = Beside::Floor("nginx, the same bytes");
            Ok(Figures::new(Unit::Milliseconds, floor, pairs.await?))
        };
        plan.row(&format!("{path}, {count} functions"), measure)
            .await;
    }
    Ok(())
}

async fn first_frame(port: u16) -> Result<Bytes> {
    let request = Request::get(format!("{STREAM}?activity=false")).body(Body::empty())?;
    let (mut body, mut frame) = (client::send(port, request).await?, Vec::new());
    while !frame.ends_with(b"\n\n") {
        let piece = body.frame().await.context("the stream ended")??;
        frame.extend_from_slice(&piece.into_data().unwrap_or_default());
    }
    Ok(frame.into())
}
