//! Blobs on the cluster port. Each exchange has a connection of its own, which an [`Ask`] opens.
//! These types are a wire format, like those of `message`.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use slimgate_peer::Wire;
use tokio::time::timeout;

use super::draft::Scribe;
use super::shelf::Fault;
use super::{Blob, voters};
use crate::cluster::peers::Peers;
use crate::message::{Opening, decode, encode};
use crate::opened::Opened;
use crate::raft::NodeId;

/// A peer that takes longer over one frame is given up.
const FRAME_DEADLINE: Duration = Duration::from_secs(15);

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Ask {
    /// Frames of bytes follow. After an empty one comes a [`Seal`], or `None` if the upload is
    /// only slow. The answer says whether the blob was kept.
    Keep { ticket: u64 },
    /// The answer is an optional [`Fault`]. Without one, frames of checked bytes follow.
    Read { blob: Blob, range: Range<u64> },
    /// The answer is that of [`voters::lacking`].
    Lacking { changes: u64 },
}

/// The end of an upload.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Seal {
    pub(super) blob: Blob,
    pub(super) digest: u32,
    /// An entry by which the blob was pinned.
    pub(super) index: u64,
}

/// A connection with a deadline on every frame.
pub(super) struct Stream(Wire);

impl Stream {
    pub(super) async fn open(peers: &Peers, node: NodeId, ask: Ask) -> io::Result<Self> {
        let link = peers.link(node).map_err(io::Error::other)?;
        let mut stream = Self(link.stream(node).await.map_err(io::Error::other)?);
        stream.say(&Opening::Blobs(ask)).await?;
        Ok(stream)
    }

    pub(super) async fn send(&mut self, frame: &[u8]) -> io::Result<()> {
        timeout(FRAME_DEADLINE, self.0.send(frame)).await?
    }

    pub(super) async fn receive(&mut self) -> io::Result<Bytes> {
        timeout(FRAME_DEADLINE, self.0.receive()).await?
    }

    async fn say(&mut self, message: &(impl Serialize + Sync)) -> io::Result<()> {
        self.send(&encode(message)).await
    }

    pub(super) async fn hear<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        decode(&self.receive().await?)
    }

    /// Says something between frames of bytes.
    pub(super) async fn interject(&mut self, seal: Option<Seal>) -> io::Result<()> {
        self.send(&[]).await?;
        self.say(&seal).await
    }
}

pub(crate) async fn answer(opened: &Opened, ask: Ask, wire: Wire) {
    let Ok(_slot) = opened.shelf.peer_streams.try_acquire() else {
        return;
    };
    let stream = &mut Stream(wire);
    let answered = match ask {
        Ask::Keep { ticket } => keep(opened, ticket, stream).await,
        Ask::Read { blob, range } => read(opened, blob, range, stream).await,
        Ask::Lacking { changes } => stream.say(&voters::lacking(opened, changes)).await,
    };
    // Usually the peer's caller has left.
    if let Err(error) = answered {
        tracing::debug!(%error, "a file's transfer broke off");
    }
}

async fn keep(opened: &Opened, ticket: u64, stream: &mut Stream) -> io::Result<()> {
    let warn = |error: &io::Error| tracing::warn!(%error, "cannot write a copy of a file");
    let shelf = &opened.shelf;
    let _expected = shelf.expect(ticket);
    let draft = shelf.draft().await.inspect_err(warn)?;
    let mut scribe = Scribe::start(draft.unhashed(), drop);
    let seal: Seal = loop {
        let frame = stream.receive().await?;
        if !frame.is_empty() {
            let room = opened.shared.volumes.check_room(frame.len() as u64);
            room.inspect_err(warn)?;
            scribe.write(frame).await.inspect_err(warn)?;
        } else if let Some(seal) = stream.hear().await? {
            break seal;
        }
    };
    let draft = scribe.end().await.inspect_err(warn)?;
    if (draft.written, draft.digest()) != (seal.blob.size, seal.digest) {
        return Err(io::Error::other("it was damaged on the way")).inspect_err(warn);
    }
    // Until then, this node would take the blob for one that nothing holds.
    timeout(FRAME_DEADLINE, opened.machine.applied(seal.index)).await?;
    let is_kept = shelf.keep(draft, seal.blob, Arc::clone(&opened.state));
    stream.say(&is_kept.await.inspect_err(warn)?).await
}

async fn read(
    opened: &Opened,
    blob: Blob,
    mut range: Range<u64>,
    stream: &mut Stream,
) -> io::Result<()> {
    if range.is_empty() || range.end > blob.size {
        return Err(io::Error::other("the range is not within the blob"));
    }
    let shelf = &opened.shelf;
    let start = async {
        let mut copy = shelf.copy(blob).await?;
        copy.read(&range).await.map(|first| (copy, first))
    };
    let start = (start.await).map_err(|error| shelf.report(blob.hash, &error));
    let fault: Option<Fault> = start.as_ref().err().copied();
    stream.say(&fault).await?;
    let Ok((mut copy, mut bytes)) = start else {
        return Ok(());
    };
    loop {
        stream.send(&bytes).await?;
        range.start += bytes.len() as u64;
        if range.is_empty() {
            return Ok(());
        }
        // Raft shares this thread.
        tokio::task::yield_now().await;
        // At damage the peer asks again from there, and is then told why.
        bytes = copy.read(&range).await?;
    }
}
