//! Plays an archive into an empty cluster, through the log.

use std::time::Duration;

use futures_util::stream;
use slimgate_model::{Cause, Refusal};
use tokio::io::AsyncRead;
use tokio::time::{Instant, sleep};

use super::archive::{Part, Parts};
use super::take::Frames;
use super::{Archive, ArchiveError};
use crate::command::{Mutation, Outcome};
use crate::key::random;
use crate::state::Row;
use crate::state::restore::Step;
use crate::{Blob, Error, Store};

/// How long one step is repeated. That is many elections.
const STEP_PATIENCE: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Why a restore did not finish.
#[derive(Debug, thiserror::Error)]
pub enum RestoreError {
    /// Nothing was changed.
    #[error(
        "The store holds data, and a backup is restored only into an empty one. Queued calls, \
         their results and schedules from the API or from SlimData__BackupDirectory count too."
    )]
    NotEmpty,
    /// Nothing was changed.
    #[error(
        "The backup takes {needed} bytes, and the quota is {quota}. \
         Raise SlimGate__QuotaBytes, or use a larger volume."
    )]
    OverQuota {
        /// What the backup takes.
        needed: u64,
        /// The cluster's quota.
        quota: u64,
    },
    /// A later restore goes on in this one's place.
    #[error("Another restore has taken this one's place.")]
    Replaced,
    /// The archive cannot be used.
    #[error("The backup cannot be read: {0}.")]
    Archive(#[from] ArchiveError),
    /// The store failed.
    #[error(transparent)]
    Store(#[from] Error),
}

impl From<RestoreError> for Refusal {
    fn from(error: RestoreError) -> Self {
        let cause = match error {
            RestoreError::NotEmpty | RestoreError::Replaced => Cause::NotEmpty,
            RestoreError::OverQuota { .. } => Cause::StoreFull,
            RestoreError::Archive(_) => Cause::BadRequest,
            RestoreError::Store(error) => return error.into(),
        };
        Self::new(cause, error.to_string())
    }
}

impl Store {
    /// Whether a restore of a backup that takes `needed` bytes of the quota could begin now.
    pub async fn may_restore(&self, needed: u64) -> Result<(), RestoreError> {
        let view = self.confirmed_view().await?;
        let is_free = view.progress().and_then(|it| it.may_restore_over(&view));
        if !is_free.map_err(Error::unreadable)? {
            return Err(RestoreError::NotEmpty);
        }
        let quota = self.shared().volumes.limits().quota;
        (needed <= quota)
            .then_some(())
            .ok_or(RestoreError::OverQuota { needed, quota })
    }

    /// Whether a restore has begun and not finished, as far as this node has heard.
    pub fn is_restoring(&self) -> bool {
        let opened = self.shared().opened.read();
        (opened.as_ref()).is_some_and(|it| it.machine.progress().is_restoring())
    }

    /// Makes the archive's data the cluster's. If it fails half way, the store answers
    /// [`Error::Restoring`] to all else until another restore has finished.
    pub async fn restore<R: AsyncRead + Unpin>(
        &self,
        archive: Archive<R>,
    ) -> Result<(), RestoreError> {
        let (Archive { summary, mut parts }, ticket) = (archive, random());
        self.may_restore(summary.used().total()).await?;
        self.step(ticket, Step::Begin).await?;
        tracing::info!(
            from = format!("{:016x}", summary.cluster),
            "a restore has begun"
        );
        self.clear(ticket).await?;
        let mut part = parts.next().await?;
        while let Part::Rows(rows) = part {
            self.step(ticket, Step::Rows(rows)).await?;
            part = parts.next().await?;
        }
        self.step(ticket, Step::Blobs).await?;
        while let Part::Blob(blob) = part {
            self.restore_blob(blob, &mut parts).await?;
            part = parts.next().await?;
        }
        if !matches!(part, Part::End) {
            return Err(ArchiveError::Format.into());
        }
        self.shared().clock.at_least(summary.last_write());
        self.step(ticket, Step::Finish(summary.progress.into()))
            .await?;
        tracing::info!("the restore has finished");
        Ok(())
    }

    /// Removes what an earlier restore left, and what an empty store keeps about its past.
    async fn clear(&self, ticket: u64) -> Result<(), RestoreError> {
        let rows = self.confirmed_view().await?.rows();
        let mut removals = Frames::of(rows.map_err(Error::unreadable)?, Row::removal);
        while let Some(rows) = removals.next().await.map_err(Error::unreadable)? {
            self.step(ticket, Step::Rows(rows)).await?;
        }
        Ok(())
    }

    /// The rows already refer to the blob, so it stays when the upload's pin goes.
    async fn restore_blob<R: AsyncRead + Unpin>(
        &self,
        blob: Blob,
        parts: &mut Parts<R>,
    ) -> Result<(), RestoreError> {
        let chunks = stream::try_unfold((parts, blob.size), |(parts, left)| async move {
            if left == 0 {
                return Ok(None);
            }
            match parts.next().await? {
                Part::Bytes(bytes) if bytes.len() as u64 <= left => {
                    let left = left - bytes.len() as u64;
                    Ok(Some((bytes, (parts, left))))
                }
                Part::Lost => Err(RestoreError::Store(Error::Gone)),
                _ => Err(ArchiveError::Format.into()),
            }
        });
        match self.upload_blob(Some(blob.size), chunks).await {
            Ok(pinned) if pinned.claim().blob == blob => Ok(()),
            Ok(_) => Err(ArchiveError::Format.into()),
            Err(RestoreError::Store(Error::Gone)) => Ok(()),
            Err(error) => Err(error),
        }
    }

    async fn step(&self, ticket: u64, step: Step) -> Result<(), RestoreError> {
        let deadline = Instant::now() + STEP_PATIENCE;
        loop {
            let mutation = Mutation::Restore {
                ticket,
                step: step.clone(),
            };
            return match self.write(mutation).await {
                Ok(Outcome::Done) => Ok(()),
                Ok(_) if step == Step::Begin => Err(RestoreError::NotEmpty),
                Ok(_) => Err(RestoreError::Replaced),
                Err(Error::Busy | Error::Unavailable | Error::OutcomeUnknown)
                    if Instant::now() < deadline =>
                {
                    sleep(RETRY_PAUSE).await;
                    continue;
                }
                Err(error) => Err(error.into()),
            };
        }
    }
}
