//! Writes one view of the state, and the blobs that it refers to, as an archive.
//!
//! The view keeps the state file from reusing pages, and the blobs cannot be collected. So a task
//! of its own writes the archive, and lets go of both when the reader is too slow.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryFutureExt, stream};
use tokio::sync::{Semaphore, SemaphorePermit, mpsc};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::timeout;

use super::Summary;
use super::archive::{Part, Writer};
use crate::space::Kind;
use crate::state::{Row, Rows, View, blobs};
use crate::{BUILD, Blob, Error, Store};

const STALL_DEADLINE: Duration = Duration::from_secs(30);
/// The whole may take this long, and a second for each [`SLOWEST_RATE`] bytes.
const LEAST_DEADLINE: Duration = Duration::from_secs(600);
const SLOWEST_RATE: u64 = 1 << 20;

static RUNNING: Semaphore = Semaphore::const_new(4);

/// An archive that is being written.
pub struct Backup {
    parts: mpsc::Receiver<Bytes>,
    writing: JoinHandle<io::Result<()>>,
}

/// Where the bytes of blobs come from.
pub(crate) trait Source: Send + Sync + 'static {
    /// Fails with [`Error::Gone`] or [`Error::Unreadable`] if there is no good copy.
    fn read(&self, blob: Blob) -> impl Stream<Item = Result<Bytes, Error>> + Send;
}

struct Live {
    store: Store,
    _blobs_stay: Arc<()>,
    _turn: SemaphorePermit<'static>,
}

impl Source for Live {
    fn read(&self, blob: Blob) -> impl Stream<Item = Result<Bytes, Error>> + Send {
        let download = async move {
            Ok(self
                .store
                .read_blob(blob, 0..blob.size)
                .await?
                .into_stream())
        };
        download.try_flatten_stream()
    }
}

impl Store {
    /// Starts a backup that has every write in it that was acknowledged before the call.
    pub async fn backup(&self) -> Result<Backup, Error> {
        let _turn = RUNNING.try_acquire().map_err(|_| Error::Busy)?;
        let (cluster, _blobs_stay) = {
            let opened = self.serving()?;
            (opened.cluster(), opened.shelf.pause_collection())
        };
        let live = Live {
            store: self.clone(),
            _blobs_stay,
            _turn,
        };
        Ok(Backup::start(
            cluster.unwrap_or(0),
            self.view().await?,
            live,
        ))
    }
}

impl Backup {
    pub(crate) fn start(cluster: u64, view: Arc<View>, source: impl Source) -> Self {
        let (sender, parts) = mpsc::channel(2);
        let output = Output {
            sender,
            writer: Writer::default(),
        };
        let writing = tokio::spawn(async move {
            let written = output.write(cluster, view, &source).await;
            written.inspect_err(|error| tracing::warn!(%error, "a backup was broken off"))
        });
        Self { parts, writing }
    }

    /// The archive's bytes. After an error they are not a whole archive.
    pub fn into_stream(self) -> impl Stream<Item = io::Result<Bytes>> + Send {
        stream::try_unfold(self, |mut backup| async {
            match backup.parts.recv().await {
                Some(bytes) => Ok(Some((bytes, backup))),
                None => backup.writing.await?.map(|()| None),
            }
        })
    }
}

/// A summary of `view`, and the blobs that it refers to. Blocks the thread.
pub(crate) fn survey(cluster: u64, view: &View) -> io::Result<(Summary, Vec<Blob>)> {
    /// Two rows with short keys.
    const VALUE_FRAMING: u64 = 96;
    let blobs: Vec<_> = blobs::referenced(view).collect::<io::Result<_>>()?;
    let progress = view.progress()?;
    let summary = Summary {
        cluster,
        build: BUILD.into(),
        approximate_bytes: blobs.iter().map(|blob| blob.size).sum::<u64>()
            + progress.value_bytes
            + progress.values * VALUE_FRAMING
            + progress.account.used(Kind::Queues) / 2,
        progress,
    };
    Ok((summary, blobs))
}

struct Output {
    sender: mpsc::Sender<Bytes>,
    writer: Writer,
}

impl Output {
    async fn write(
        mut self,
        cluster: u64,
        view: Arc<View>,
        source: &impl Source,
    ) -> io::Result<()> {
        let prepare = move || io::Result::Ok((survey(cluster, &view)?, view.rows()?));
        let ((summary, blobs), rows) = spawn_blocking(prepare).await??;
        let seconds = summary.approximate_bytes / SLOWEST_RATE;
        let whole = async {
            self.send(Part::Summary(summary.into())).await?;
            self.send_rows(rows).await?;
            for blob in blobs {
                self.send_blob(blob, source).await?;
            }
            self.send(Part::End).await
        };
        let written = timeout(LEAST_DEADLINE + Duration::from_secs(seconds), whole).await;
        written.map_err(|_| io::Error::other("it is read at less than 1 MiB a second"))?
    }

    async fn send_rows(&mut self, rows: Rows) -> io::Result<()> {
        let mut frames = Frames::of(rows, |row| row);
        while let Some(frame) = frames.next().await? {
            self.send(Part::Rows(frame)).await?;
        }
        Ok(())
    }

    async fn send_blob(&mut self, blob: Blob, source: &impl Source) -> io::Result<()> {
        self.send(Part::Blob(blob)).await?;
        let mut chunks = std::pin::pin!(source.read(blob));
        while let Some(chunk) = chunks.next().await {
            match chunk {
                Ok(bytes) => self.send(Part::Bytes(bytes)).await?,
                // One lost file must not cost the backup of all else.
                Err(Error::Gone | Error::Unreadable) => return self.send(Part::Lost).await,
                Err(error) => return Err(io::Error::other(error)),
            }
        }
        Ok(())
    }

    async fn send(&mut self, part: Part) -> io::Result<()> {
        let bytes = self.writer.write(&part);
        let sent = self.sender.send_timeout(bytes, STALL_DEADLINE).await;
        sent.map_err(|_| io::Error::other("its reader has left, or has stopped reading"))
    }
}

/// The rows that are data, some at a time, read off the caller's thread.
pub(super) struct Frames(Option<Rows>);

impl Frames {
    pub(super) fn of(rows: Rows, change: fn(Row) -> Row) -> Self {
        let data = rows.filter(|row| row.as_ref().map_or(true, Row::is_data));
        Self(Some(Box::new(data.map(move |row| row.map(change)))))
    }

    pub(super) async fn next(&mut self) -> io::Result<Option<Bytes>> {
        let Some(mut rows) = self.0.take() else {
            return Ok(None);
        };
        let (frame, rows) = spawn_blocking(|| (Row::next_frame(&mut rows), rows)).await?;
        let frame = Some(Bytes::from(frame?)).filter(|frame| !frame.is_empty());
        self.0 = frame.is_some().then_some(rows);
        Ok(frame)
    }
}
