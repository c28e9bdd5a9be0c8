//! Takes a blob in: to this node's disk and, while it arrives, to every other member's.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};

use super::draft::Scribe;
use super::pin::{Pin, Pinned};
use super::port::Seal;
use super::push::Pushes;
use super::voters::Quorum;
use crate::opened::Opened;
use crate::{Error, Full, Store};

/// An upload of unknown length runs ahead of its reservation by an eighth, within these bounds.
const LEAST_STEP: u64 = 1 << 20;
const LONGEST_STEP: u64 = 32 << 20;

const MAX_PATIENCE: Duration = Duration::from_secs(20);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// How long a complete upload waits out an outage: as long as sending it again would take, within
/// a bound.
#[derive(Clone, Copy)]
pub(super) struct Patience(Instant);

impl Patience {
    fn after(began: Instant) -> Self {
        Self(Instant::now() + began.elapsed().min(MAX_PATIENCE))
    }

    pub(super) fn none() -> Self {
        Self(Instant::now())
    }

    pub(super) fn has_run_out(self) -> bool {
        Instant::now() >= self.0
    }

    /// Gives `error` back, unless it has changed nothing and another try is worth it.
    pub(super) async fn wait_out(self, error: Error) -> Result<(), Error> {
        if self.has_run_out() || !matches!(error, Error::Unavailable | Error::Busy) {
            return Err(error);
        }
        tokio::time::sleep(RETRY_PAUSE).await;
        Ok(())
    }
}

impl Store {
    /// Stores the bytes of `body`, and returns once they are pinned and on a majority's disks.
    /// An announced `size` that does not fit is refused before `body` is read.
    pub async fn upload_blob<E: From<Error>>(
        &self,
        size: Option<u64>,
        body: impl Stream<Item = Result<Bytes, E>>,
    ) -> Result<Pinned, E> {
        // Not the whole opening, which an upload may outlast.
        let (shelf, peers, members) = {
            let opened = self.serving()?;
            let (shelf, peers) = (Arc::clone(&opened.shelf), Arc::clone(&opened.peers));
            (shelf, peers, opened.other_members())
        };
        let turn = shelf.transfers.turn().await?;
        let (mut pin, mut reserved) = (Pin::new(self.shared()), size.unwrap_or(0));
        pin.set(reserved, None).await?;
        let check_room = |bytes| self.shared().volumes.check_room(bytes).map_err(unwritable);
        check_room(reserved)?;

        let _expected = shelf.expect(pin.ticket);
        let draft = shelf.draft().await.map_err(unwritable)?;
        let mut pushes = Pushes::new(peers, pin.ticket, Arc::clone(&draft.file), turn);
        pushes.include(members);
        let mut scribe = Scribe::start(draft, pushes.on_growth());
        let (mut body, mut received, began) = (pin!(body), 0, Instant::now());
        while let Some(chunk) = body.try_next().await? {
            received += chunk.len() as u64;
            if received.saturating_sub(reserved) > (reserved / 8).clamp(LEAST_STEP, LONGEST_STEP) {
                reserved = received;
                // An election need not end the upload: the last reservation covers it all.
                if let Err(full @ Error::Full(_)) = pin.set(reserved, None).await {
                    return Err(full.into());
                }
            }
            check_room(chunk.len() as u64)?;
            scribe.write(chunk).await.map_err(unwritable)?;
        }
        let draft = scribe.end().await.map_err(unwritable)?;
        let blob = draft.blob().expect("a draft is hashed unless told not to");

        let patience = Patience::after(began);
        loop {
            match pin.set(blob.size, Some(blob.hash)).await {
                Ok(()) => break,
                Err(error) => patience.wait_out(error).await?,
            }
        }
        // From a view that has the pin: see `voters`.
        let (quorum, index) = {
            let view = loop {
                match self.confirmed_view().await {
                    Ok(view) => break view,
                    Err(error) => patience.wait_out(error).await?,
                }
            };
            let applied = view.progress().map_err(Error::unreadable)?.applied;
            let quorum = Quorum::of(&view).map_err(Error::unreadable)?;
            (quorum, applied.map_or(0, |applied| applied.index))
        };
        let digest = draft.digest();
        pushes.seal(
            Seal {
                blob,
                digest,
                index,
            },
            patience,
        );
        pushes.include(quorum.nodes());
        let state = Arc::clone(&self.serving()?.state);
        let is_kept = shelf.keep(draft, blob, state).await.map_err(unwritable)?;
        if !is_kept || !pushes.reach(&quorum).await {
            return Err(Error::Unavailable.into());
        }
        Ok(Pinned {
            pin,
            blob,
            patience,
        })
    }

    pub(crate) fn serving(&self) -> Result<Arc<Opened>, Error> {
        let serving = self.shared().serving.read().clone();
        serving.ok_or(Error::Unavailable)
    }
}

fn unwritable(error: io::Error) -> Error {
    tracing::error!(%error, "cannot write an uploaded file");
    match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Full::Disk.into(),
        _ => Error::Unavailable,
    }
}
