//! Reads a blob from whichever node has good bytes, and changes node in the middle if need be.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{Stream as Chunks, stream};

use super::Blob;
use super::copy::Copy;
use super::line::Turn;
use super::port::{Ask, Stream};
use super::shelf::{Fault, Shelf};
use crate::cluster::peers::Peers;
use crate::opened::Opened;
use crate::raft::NodeId;
use crate::{Error, Store};

/// Checked bytes, in order. It holds no more than two blocks in memory.
pub struct Download {
    first: Option<Bytes>,
    rest: Option<Box<Reader>>,
}

impl Download {
    pub(super) fn of(bytes: Bytes) -> Self {
        let (first, rest) = (Some(bytes), None);
        Self { first, rest }
    }

    /// The next bytes, or `None` at the end.
    pub async fn next(&mut self) -> Result<Option<Bytes>, Error> {
        match (self.first.take(), &mut self.rest) {
            (None, Some(reader)) => reader.next().await,
            (first, _) => Ok(first),
        }
    }

    /// The same, as a stream.
    pub fn into_stream(self) -> impl Chunks<Item = Result<Bytes, Error>> + Send {
        stream::try_unfold(self, |mut download| async {
            Ok(download.next().await?.map(|bytes| (bytes, download)))
        })
    }
}

impl Store {
    /// Starts to read the part of `range` that is within `blob`. It has the first bytes when it
    /// returns, so most failures come before anything is sent on.
    pub async fn read_blob(&self, blob: Blob, range: Range<u64>) -> Result<Download, Error> {
        let mut reader = Box::new(Reader::new(&*self.serving()?, blob, range));
        reader.download = Some(reader.shelf.downloads.turn().await?);
        let first = reader.next().await?;
        let rest = (!reader.range.is_empty()).then_some(reader);
        Ok(Download { first, rest })
    }
}

pub(super) struct Reader {
    shelf: Arc<Shelf>,
    peers: Arc<Peers>,
    blob: Blob,
    /// What is left to read.
    range: Range<u64>,
    /// This node and the other members. The first is the one in use.
    nodes: Vec<NodeId>,
    source: Option<Source>,
    /// A caller's turns. A repair takes none, and so waits for no caller.
    download: Option<Turn>,
    transfer: Option<Turn>,
}

enum Source {
    Here(Copy),
    Peer(Stream),
}

impl Reader {
    pub(super) fn new(opened: &Opened, blob: Blob, range: Range<u64>) -> Self {
        let mut nodes = opened.other_members();
        nodes.insert(0, opened.identity.node);
        Self {
            shelf: Arc::clone(&opened.shelf),
            peers: Arc::clone(&opened.peers),
            blob,
            range: range.start..range.end.min(blob.size),
            nodes,
            source: None,
            download: None,
            transfer: None,
        }
    }

    pub(super) async fn next(&mut self) -> Result<Option<Bytes>, Error> {
        if self.range.is_empty() {
            return Ok(None);
        }
        // A source that breaks is opened once more: a peer hangs up on a caller who pauses.
        if let Some(source) = self.source.take()
            && let Ok(bytes) = self.read(source).await
        {
            return Ok(Some(bytes));
        }
        let mut worst = Fault::Missing;
        for _ in 0..self.nodes.len() {
            let node = self.nodes[0];
            let is_here = node == self.peers.local.node;
            if !is_here && self.download.is_some() && self.transfer.is_none() {
                self.transfer = Some(self.shelf.transfers.turn().await?);
            }
            let read = async {
                let source = match is_here {
                    true => self.open_here().await?,
                    false => self.open_at(node).await?,
                };
                self.read(source).await
            };
            match read.await {
                Ok(bytes) => return Ok(Some(bytes)),
                Err(fault) => worst = worst.max(fault),
            }
            self.nodes.rotate_left(1);
        }
        Err(match worst {
            Fault::Missing => Error::Gone,
            Fault::Damaged => Error::Unreadable,
            Fault::Unavailable => Error::Unavailable,
        })
    }

    async fn open_here(&mut self) -> Result<Source, Fault> {
        let copy = self.shelf.copy(self.blob).await;
        let copy = copy.map_err(|error| self.shelf.report(self.blob.hash, &error))?;
        Ok(Source::Here(copy))
    }

    async fn open_at(&mut self, node: NodeId) -> Result<Source, Fault> {
        let (blob, range) = (self.blob, self.range.clone());
        let stream = Stream::open(&self.peers, node, Ask::Read { blob, range }).await;
        let mut stream = stream.map_err(|_| Fault::Unavailable)?;
        let fault = stream.hear().await.unwrap_or(Some(Fault::Unavailable));
        fault.map_or(Ok(Source::Peer(stream)), Err)
    }

    /// Keeps `source` if it gives bytes.
    async fn read(&mut self, mut source: Source) -> Result<Bytes, Fault> {
        let bytes = match &mut source {
            Source::Here(copy) => (copy.read(&self.range).await)
                .map_err(|error| self.shelf.report(self.blob.hash, &error))?,
            Source::Peer(stream) => stream.receive().await.map_err(|_| Fault::Unavailable)?,
        };
        self.range.start += bytes.len() as u64;
        self.source = Some(source);
        Ok(bytes)
    }
}
