//! The files' rows of `all`.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use axum::body::Body;
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::header::RANGE;
use hyper::{Request, StatusCode};
use tokio::task::spawn_blocking;

use super::{MIB, SMALL_SIZES, SmallFiles, each_second, hash_and_copy, nginx, transfers};
use crate::bench::all::{Beside, Figures, Plan, Unit};
use crate::kv::Cluster;
use crate::{client, pattern};

const NGINX: Beside = Beside::Peer("nginx");
const COPIES: Beside = Beside::Floor("hash, three synced copies");
const RANGE_BYTES: usize = 4 << 10;

pub(crate) async fn rows(plan: &Plan) -> Result<()> {
    let (folder, settings) = (plan.folder()?, &plan.settings);
    let folder = folder.path();
    let mut cluster = Cluster::slimgate(&plan.build, folder, 3).await?;
    let [copies, uploads, sendfile, downloads] =
        transfers(&mut cluster, folder, settings.mib * MIB, settings.rounds).await?;
    for (verb, ours, beside, theirs) in [
        ("Upload", uploads, COPIES, copies),
        ("Download", downloads, NGINX, sendfile),
    ] {
        let pairs = ours.into_iter().zip(theirs).map(<[_; 2]>::from);
        let figures = Figures::new(Unit::MibPerSecond, beside, pairs);
        plan.add(&format!("{verb} {} MiB", settings.mib), figures);
    }

    let ((_nginx, files), ports) = (nginx(folder).await?, cluster.ports());
    for size in SMALL_SIZES {
        let mut small = SmallFiles::new(size, settings.calls as usize / 50);
        let (count, content) = (small.count, pattern::text(size));
        let ours = async || {
            // Equal files would share one blob.
            small.first += count;
            small.upload(&ports).await
        };
        let measure = async {
            let pairs = plan.pairs(ours, async || copy_each(plan, &content, count).await);
            Ok(Figures::new(Unit::PerSecond, COPIES, pairs.await?))
        };
        plan.row(&format!("Upload {} KiB", size >> 10), measure)
            .await;

        let measure = async {
            small.upload(&ports).await?;
            fs::write(folder.join("small"), &content)?;
            let from_nginx = async |_| {
                let bytes = client::get(files, "/small").await?;
                ensure!(bytes == content, "wrong bytes");
                Ok(())
            };
            let pairs = plan.pairs(
                async || small.download(&ports).await,
                async || each_second(count, &from_nginx).await,
            );
            Ok(Figures::new(Unit::PerSecond, NGINX, pairs.await?))
        };
        plan.row(&format!("Download {} KiB", size >> 10), measure)
            .await;
    }
    plan.row("A range of 4 KiB", ranges(plan, folder, ports[0], files))
        .await;
    Ok(())
}

/// The files a second that the disk takes, from as many writers as there are callers.
async fn copy_each(plan: &Plan, content: &str, count: usize) -> Result<f64> {
    let folder = plan.folder()?;
    let source = |number: usize| folder.path().join(number.to_string());
    (0..count).try_for_each(|number| fs::write(source(number), content))?;
    rustix::fs::sync();
    each_second(count, async |number| {
        let source = source(number);
        spawn_blocking(move || hash_and_copy(&source, 3)).await?
    })
    .await
}

async fn ranges(plan: &Plan, folder: &Path, port: u16, files: u16) -> Result<Figures> {
    let content = Bytes::from(pattern::text(16 * MIB as usize));
    fs::write(folder.join("ranges"), &content)?;
    let upload = Request::post("/data/files?id=ranges").body(content.clone().into())?;
    drop(client::send(port, upload).await?);
    let rate = async |port, path: &str| {
        each_second(plan.settings.calls as usize / 10, async |_| {
            let first = fastrand::usize(..content.len() - RANGE_BYTES);
            let last = first + RANGE_BYTES - 1;
            let request = Request::get(path).header(RANGE, format!("bytes={first}-{last}"));
            let request = request.body(Body::empty())?;
            let body = client::expect(StatusCode::PARTIAL_CONTENT, port, request).await?;
            let bytes = body.collect().await?.to_bytes();
            ensure!(bytes == content[first..=last], "wrong bytes");
            Ok(())
        })
        .await
    };
    let pairs = plan.pairs(
        async || rate(port, "/data/files/ranges").await,
        async || rate(files, "/ranges").await,
    );
    Ok(Figures::new(Unit::PerSecond, NGINX, pairs.await?))
}
