//! What can go wrong, and what the caller may do about it.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use slimgate_model::{Cause, Refusal};

use crate::{CounterError, Full};

/// Why a read or a write failed. Only after [`Error::OutcomeUnknown`] may a write still apply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The value is over [`MAX_VALUE_BYTES`](crate::MAX_VALUE_BYTES).
    #[error("Max allowed size is 1048576 bytes (1 MiB).")]
    TooLarge,
    /// The stored value does not allow the command.
    #[error(transparent)]
    Counter(#[from] CounterError),
    /// The value is not as the request's [`Condition`](crate::Condition) requires.
    #[error("The value is not as If-Match or If-None-Match requires. Nothing was changed.")]
    ConditionUnmet,
    /// There is no room for the write.
    #[error(transparent)]
    Full(#[from] Full),
    /// The store holds only a part of a backup.
    #[error(
        "A restore is under way, or was interrupted. \
         The store serves nothing until `slimgate restore` has run to its end."
    )]
    Restoring,
    /// This node holds as much waiting work as it may.
    #[error("Too many requests are waiting for the store. Nothing was changed.")]
    Busy,
    /// The store did not take the request in time.
    #[error("The store cannot answer now. Nothing was changed.")]
    Unavailable,
    /// The command is newer than the release of some member.
    #[error("This needs every node of the cluster to be upgraded first. Nothing was changed.")]
    NotUpgraded,
    /// The write was sent to the log and not confirmed in time.
    #[error("The store did not confirm the write in time. It may still be applied.")]
    OutcomeUnknown,
    /// No node has the bytes of a blob.
    #[error("No node has the bytes of this file.")]
    Gone,
    /// What is on disk could not be read, or failed its checksum.
    #[error("The stored data is damaged or unreadable. The gateway's log has the cause.")]
    Unreadable,
}

impl Error {
    /// Logs a failed read, whose cause is for the operator alone.
    pub(crate) fn unreadable(error: io::Error) -> Self {
        tracing::error!(%error, "cannot read from the store");
        Self::Unreadable
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let refuse = |cause| Self::new(cause, error.to_string());
        let soon = Duration::from_secs(1);
        match error {
            Error::TooLarge => refuse(Cause::TooLarge),
            Error::Counter(_) => refuse(Cause::CommandFailed),
            Error::ConditionUnmet => refuse(Cause::PreconditionFailed),
            Error::Full(_) => refuse(Cause::StoreFull),
            Error::Restoring => refuse(Cause::StoreUnavailable),
            Error::Busy => refuse(Cause::StoreBusy).with_retry_after(soon),
            Error::Unavailable | Error::NotUpgraded => {
                refuse(Cause::StoreUnavailable).with_retry_after(soon)
            }
            // No invitation to retry: a counter would count twice.
            Error::OutcomeUnknown => refuse(Cause::StoreUnavailable),
            Error::Gone => refuse(Cause::NotFound),
            Error::Unreadable => refuse(Cause::Internal),
        }
    }
}

/// Why the store did not start.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    /// Another process holds the folder's lock.
    #[error(
        "the data folder {0} is in use by another slimgate node; \
         stop that node, or give this one its own folder"
    )]
    InUse(PathBuf),
    /// There is nothing to back up or to recover.
    #[error("{0} holds no data of a slimgate node; a data folder has a file named `format`")]
    NoData(PathBuf),
    /// Files that this process made there would shut the node out.
    #[error("the data folder {folder} belongs to user {owner}; run this as that user")]
    OtherOwner {
        /// The data folder.
        folder: PathBuf,
        /// The id of the user who has run the node.
        owner: u32,
    },
    /// A later release wrote the folder.
    #[error(
        "the data folder {folder} has format {found}, which is newer than this release reads; \
         it was left untouched, so run the release that wrote it"
    )]
    NewerFormat {
        /// The data folder.
        folder: PathBuf,
        /// The format that it names.
        found: u32,
    },
    /// Starting would lose or invent data.
    #[error(
        "the data folder {folder} is damaged: {cause}; \
         move it away, then restore a backup with `slimgate restore` or start empty"
    )]
    Damaged {
        /// The data folder.
        folder: PathBuf,
        /// What was found.
        cause: String,
    },
    /// The folder cannot be read or written.
    #[error("cannot use the data folder {folder} (SlimData__Directory): {cause}")]
    Io {
        /// The data folder.
        folder: PathBuf,
        /// What failed.
        cause: io::Error,
    },
    /// A PEM file of the cluster port cannot be used.
    #[error("cannot set up the cluster port's TLS (SlimGate__ClusterTls__*): {0}")]
    Tls(io::Error),
    /// The registry already has the store's metrics.
    #[error("cannot register the store's metrics: {0}")]
    Metrics(#[from] prometheus::Error),
}

impl OpenError {
    /// Whether the settings name a folder or file that cannot be used.
    pub fn is_bad_setting(&self) -> bool {
        !matches!(self, Self::Damaged { .. } | Self::Metrics(_))
    }

    /// Sorts an error met in `folder`.
    pub(crate) fn in_folder(folder: &Path, cause: io::Error) -> Self {
        let folder = folder.to_owned();
        match is_damage(&cause) {
            true => Self::Damaged {
                folder,
                cause: cause.to_string(),
            },
            false => Self::Io { folder, cause },
        }
    }
}

/// The error for bytes on disk that are not what was written.
pub(crate) fn damage(what: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what.to_string())
}

/// Inside this crate, these kinds mean damage.
pub(crate) fn is_damage(error: &io::Error) -> bool {
    use io::ErrorKind::{InvalidData, UnexpectedEof};
    matches!(error.kind(), InvalidData | UnexpectedEof)
}
