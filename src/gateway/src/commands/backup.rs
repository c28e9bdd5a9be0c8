//! `slimgate backup`: the data of a running cluster or a stopped node, in one file.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, anyhow};
use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use http_body_util::BodyExt;
use indicatif::HumanBytes;
use slimgate_store::{Archive, ArchiveError, Stopped};
use tempfile::NamedTempFile;
use tokio_util::io::StreamReader;

use super::operator::{block_on, byte_bar, confirm, describe, lacks, say, unless_stopped};
use super::remote::Holder;
use super::{Failure, refused};
use crate::cli::Place;

pub(crate) fn run(path: &Path, place: &Place) -> Result<(), Failure> {
    let name = path.display();
    let is_taken = path.symlink_metadata().is_ok();
    if is_taken && !path.is_file() || path == Path::new("-") {
        return Err(refused(format_args!(
            "{name} is not a plain file; name the file to write"
        )));
    } else if is_taken {
        let question = format!("{name} exists. Replace it, once the new backup is whole?");
        confirm(&question, place.yes)?;
    }
    let holder = place.holder()?;
    let folder = std::path::absolute(path)?.with_file_name("");
    if !folder.is_dir() {
        return Err(refused(format_args!(
            "there is no folder {}",
            folder.display()
        )));
    }
    // It is private from the start, and is removed unless it gets its name.
    let mut draft = tempfile::Builder::new()
        .prefix(".slimgate-backup-")
        .tempfile_in(&folder)
        .map_err(|error| {
            refused(format_args!(
                "cannot write in {}: {}",
                folder.display(),
                error.kind()
            ))
        })?;
    let lost = block_on(async {
        let saved = unless_stopped(async { save(source(holder, path).await?, &mut draft).await });
        Ok(saved.await.context("no backup was written")?)
    })?;
    let size = draft.as_file().metadata()?.len();
    if lost > 0 && is_taken {
        let (_, kept) = draft.keep()?;
        let (kept, lacks) = (kept.display(), lacks(lost));
        return Err(
            anyhow!("the new backup {lacks}; it is in {kept}, and {name} is as it was").into(),
        );
    }
    match is_taken {
        true => draft.persist(path),
        false => draft.persist_noclobber(path),
    }
    .with_context(|| format!("cannot name the backup {name}"))?;
    File::open(folder)?.sync_all()?;
    say(format_args!(
        "Wrote and checked {name}, {}. Keep it private: it holds the credentials of queued calls.",
        HumanBytes(size)
    ));
    match lost {
        0 => Ok(()),
        _ => Err(anyhow!("the backup {}", lacks(lost)).into()),
    }
}

async fn source(
    holder: Holder<'_>,
    path: &Path,
) -> anyhow::Result<BoxStream<'static, io::Result<Bytes>>> {
    let path = path.display();
    let gateway = match holder {
        Holder::Cluster(gateway) => gateway,
        Holder::Folder(data) => {
            say(format_args!(
                "Backing up the folder {} to {path}.",
                data.display()
            ));
            let stopped = Stopped::open(data).await?;
            let holdings = stopped.holdings()?;
            anyhow::ensure!(
                !holdings.is_restoring,
                "the folder holds an unfinished restore"
            );
            if !holdings.other_members.is_empty() {
                say(
                    "This is one member of several. It lacks what the others wrote while it was away.",
                );
            }
            return Ok(stopped.backup().into_stream().boxed());
        }
    };
    say(format_args!(
        "Backing up the cluster at {} to {path}.",
        gateway.name()
    ));
    let bytes = gateway.open("/cluster/backup").await?.into_data_stream();
    let broke = |_| io::Error::other("the gateway broke off, and its log has the cause");
    Ok(bytes.map_err(broke).boxed())
}

/// Checks the archive while it is written. Returns how many files it lacks.
async fn save(
    source: BoxStream<'_, io::Result<Bytes>>,
    draft: &mut NamedTempFile,
) -> anyhow::Result<u64> {
    let bar = byte_bar("Backing up", 0);
    let written = source.map(|bytes| {
        let bytes = bytes?;
        draft.write_all(&bytes)?;
        bar.inc(bytes.len() as u64);
        // The length is an estimate.
        bar.set_length(bar.length().unwrap_or(0).max(bar.position()));
        io::Result::Ok(bytes)
    });
    let checked = async {
        let archive = Archive::open(StreamReader::new(written)).await?;
        bar.suspend(|| say(format_args!("It holds {}.", describe(&archive.summary))));
        bar.set_length(archive.summary.approximate_bytes);
        archive.check().await
    };
    let lost = checked.await.map_err(|error| match error {
        ArchiveError::Io(error) => anyhow!(error),
        error => anyhow!(error).context("what came is no good"),
    })?;
    draft.as_file().sync_all()?;
    Ok(lost)
}
