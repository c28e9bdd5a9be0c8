//! A copy of the API's schedules in a folder of its own, from which a new cluster gets them back.

use std::borrow::Cow;
use std::convert::Infallible;
use std::fs;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use slimgate_model::job::JobName;
use slimgate_store::Store;
use slimgate_store::schedules::{Origin, Put, Schedule, Schedules};
use tempfile::NamedTempFile;
use tokio::task::{spawn_blocking, yield_now};
use tokio::time::sleep;

use super::{FIRST_PAUSE, PAGE, now};

/// SlimFaas's own file may be beside it.
const FILE: &str = "slimgate-schedules.json";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Backup {
    /// The one that it is a copy of.
    cluster: String,
    schedules: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Entry {
    job: JobName,
    id: String,
    is_from_outside: bool,
    takes_default: bool,
    request: Box<RawValue>,
}

/// Restores the file in `folder` into a cluster that has had no schedules. Then it keeps the file
/// current, with at most one write in each `interval`.
pub async fn keep_backup(store: Store, folder: PathBuf, interval: Duration) -> Infallible {
    let (schedules, path) = (store.schedules(), folder.join(FILE));
    let mut editions = schedules.editions();
    // Until that has worked, a write could replace the only copy.
    let (cluster, mut has_file) = loop {
        store.admin_token().await;
        match recover(&store, &path).await {
            Ok(found) => break found,
            Err(error) if error.is::<slimgate_store::Error>() && !store.is_ready() => {
                sleep(10 * FIRST_PAUSE).await;
            }
            Err(error) => {
                warn(&path, &error);
                sleep(interval).await;
            }
        }
    };
    loop {
        editions.mark_unchanged();
        match write(&schedules, &cluster, &path, has_file).await {
            Ok(false) => {}
            Ok(true) => {
                has_file = true;
                sleep(interval).await;
            }
            Err(error) => {
                warn(&path, &error);
                sleep(interval).await;
                continue;
            }
        }
        // The store holds the sender.
        let _ = editions.changed().await;
    }
}

fn warn(path: &Path, error: &anyhow::Error) {
    let (file, error) = (path.display(), format!("{error:#}"));
    tracing::warn!(%file, error, "schedules are not copied to SlimData__BackupDirectory");
}

/// Gives the cluster's id, and whether there is a file.
async fn recover(store: &Store, path: &Path) -> anyhow::Result<(String, bool)> {
    let schedules = store.schedules();
    schedules.catch_up().await?;
    let is_edited = schedules.is_edited()?;
    let cluster = store.status().await.cluster_id;
    let cluster = cluster.ok_or(slimgate_store::Error::Unavailable)?;
    let text = match tokio::fs::read(path).await {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok((cluster, false)),
        read => read.context("cannot read the file")?,
    };
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text);
    let why: Cow<str> = match serde_json::from_slice::<Backup>(text) {
        Ok(backup) if backup.cluster == cluster || backup.schedules.is_empty() => {
            return Ok((cluster, true));
        }
        Ok(_) if is_edited => {
            "it is another cluster's, and this one has schedules of its own".into()
        }
        Ok(backup) => {
            for page in backup.schedules.chunks(PAGE) {
                let put = |it: &Entry| schedules.put(it.schedule(), Put::Recover);
                try_join_all(page.iter().map(put)).await?;
            }
            let (file, count) = (path.display(), backup.schedules.len());
            tracing::info!(%file, count, "restored the schedules");
            return Ok((cluster, true));
        }
        // serde's own words may quote a variable's value.
        Err(error) => format!("it cannot be read at line {}", error.line()).into(),
    };
    let kept = path.with_extension(format!("{}.json", now()));
    let moved = tokio::fs::rename(path, &kept).await;
    moved.context("cannot set the file aside")?;
    tracing::warn!(kept_as = %kept.display(), %why, "the file of schedules is not restored");
    Ok((cluster, false))
}

impl Entry {
    fn schedule(&self) -> Schedule {
        Schedule {
            job: self.job.to_string(),
            id: self.id.clone(),
            origin: match self.is_from_outside {
                true => Origin::Outside,
                false => Origin::Internal,
            },
            body: self.request.get().to_owned().into(),
            last: now(),
            takes_default: self.takes_default,
        }
    }

    fn of(schedule: Schedule) -> anyhow::Result<Self> {
        Ok(Self {
            job: schedule.job.try_into()?,
            id: schedule.id,
            is_from_outside: schedule.origin == Origin::Outside,
            takes_default: schedule.takes_default,
            request: serde_json::from_slice(&schedule.body)?,
        })
    }
}

/// Returns false if there is nothing to write, and no file that would be out of date.
async fn write(
    store: &Schedules,
    cluster: &str,
    path: &Path,
    has_file: bool,
) -> anyhow::Result<bool> {
    store.catch_up().await?;
    let mut schedules = Vec::new();
    let mut page = store.page(0, PAGE)?;
    while let Some(&(last, _)) = page.last() {
        for (_, schedule) in page
            .into_iter()
            .filter(|it| it.1.origin != Origin::Configured)
        {
            schedules.push(Entry::of(schedule)?);
        }
        yield_now().await;
        page = store.page(last + 1, PAGE)?;
    }
    if schedules.is_empty() && !has_file {
        return Ok(false);
    }
    let (cluster, path) = (cluster.to_owned(), path.to_owned());
    spawn_blocking(move || replace(&path, &Backup { cluster, schedules })).await??;
    Ok(true)
}

/// The file is whole at every moment, and only its owner can read it.
fn replace(path: &Path, backup: &Backup) -> anyhow::Result<()> {
    let folder = path.parent().context("it is in no folder")?;
    fs::create_dir_all(folder)?;
    let mut file = NamedTempFile::with_prefix_in(".slimgate-", folder)?;
    file.write_all(&serde_json::to_vec_pretty(backup)?)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(fs::File::open(folder)?.sync_all()?)
}
