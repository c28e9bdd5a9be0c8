//! `slimgate restore`: a backup into an empty cluster, or into a new data folder.

use std::path::Path;

use anyhow::{Context, anyhow};
use http::Method;
use prometheus::Registry;
use slimgate_model::Body;
use slimgate_store::{Archive, OpenError, Stopped, Store, Summary};
use tokio::fs::File;
use tokio::io::{AsyncRead, AsyncSeekExt, BufReader};
use tokio_util::io::ReaderStream;

use super::operator::{block_on, byte_bar, describe, lacks, say, unless_stopped};
use super::remote::{Holder, Server, success};
use super::{Failure, load_settings, refused, warn};
use crate::cli::Place;
use crate::node;

const BUFFER_BYTES: usize = 256 << 10;
const UNFINISHED: &str = "the restore did not finish. A store that holds a part of a backup \
                          serves no data until `slimgate restore` is run again";

/// An archive that was read to its end, and is open at its start.
struct Checked {
    file: File,
    size: u64,
    summary: Summary,
}

pub(crate) fn run(path: &Path, place: &Place) -> Result<(), Failure> {
    let holder = place.holder()?;
    block_on(async {
        let checked = check(path).await;
        let unusable = || format!("nothing was restored from {}", path.display());
        let checked = checked.with_context(unusable)?;
        match holder {
            Holder::Cluster(gateway) => Ok(into_cluster(checked, &gateway).await?),
            Holder::Folder(folder) => into_folder(checked, folder).await,
        }
    })
}

async fn check(path: &Path) -> anyhow::Result<Checked> {
    let mut file = File::open(path).await?;
    let size = file.metadata().await?.len();
    let archive = Archive::open(watched("Checking", &mut file, size)).await?;
    let summary = archive.summary.clone();
    let lost = archive.check().await?;
    say(format_args!(
        "{} is whole. It holds {}.",
        path.display(),
        describe(&summary)
    ));
    if lost > 0 {
        warn(&[format!("the backup {}", lacks(lost))]);
    }
    file.rewind()
        .await
        .context("it must be a file that can be read twice")?;
    Ok(Checked {
        file,
        size,
        summary,
    })
}

fn watched<R: AsyncRead + Unpin>(
    doing: &'static str,
    file: R,
    size: u64,
) -> impl AsyncRead + Unpin {
    BufReader::with_capacity(BUFFER_BYTES, byte_bar(doing, size).wrap_async_read(file))
}

async fn into_cluster(backup: Checked, gateway: &Server) -> anyhow::Result<()> {
    let (name, needed) = (gateway.name(), backup.summary.used().total());
    let allowed = gateway
        .open(&format!("/cluster/restore?bytes={needed}"))
        .await;
    allowed.with_context(|| format!("nothing was restored into {name}"))?;
    say(format_args!("Restoring it into the cluster at {name}."));
    let bytes = watched("Restoring", backup.file, backup.size);
    let body = axum::body::Body::from_stream(ReaderStream::with_capacity(bytes, BUFFER_BYTES));
    let request = gateway.request(Method::POST, "/cluster/restore");
    let sent = async { success(gateway.send(request.body(Body::new(body))?).await?).await };
    unless_stopped(sent).await.context(UNFINISHED)?;
    say("Restored. The cluster keeps its own admin token.");
    Ok(())
}

/// Runs a store of one node on the folder, for as long as the restore takes.
async fn into_folder(backup: Checked, folder: &Path) -> Result<(), Failure> {
    let name = folder.display();
    let options = node::lone_store_options(&load_settings(None)?, folder.to_owned());
    // Looked at first, since running a store on it would write to its log.
    match Stopped::open(folder).await.and_then(|it| it.holdings()) {
        Err(OpenError::NoData(_)) => {}
        Ok(held) if held.other_members.is_empty() && held.summary.may_be_restored_over() => {}
        Ok(_) => {
            return Err(refused(format_args!(
                "{name} is not empty: it holds data, or is one member of several. Nothing was \
                 changed. Name a new folder, or move this one away"
            )));
        }
        Err(error) => return Err(anyhow!(error).context("nothing was restored").into()),
    }
    say(format_args!("Restoring it into the folder {name}."));
    let store = Store::open(options, &Registry::new())?;
    let restored = async {
        let allowed = store.may_restore(backup.summary.used().total()).await;
        allowed.context("nothing was restored")?;
        let bytes = watched("Restoring", backup.file, backup.size);
        let restore = async { Ok(store.restore(Archive::open(bytes).await?).await?) };
        unless_stopped(restore).await.context(UNFINISHED)
    };
    let restored = restored.await;
    store.shutdown().await;
    restored?;
    say(format_args!(
        "Restored. Start one node with SlimData__Directory={name}, and any others with empty \
         folders. The new cluster has an admin token of its own."
    ));
    Ok(())
}
