//! Files of any size, and the blobs that hold their bytes outside the log.
//!
//! A blob's way in:
//!
//! 1. `upload` takes a `pin` in the log, which reserves its space.
//! 2. The bytes go to a `draft` on this node's disk, and from there to each peer's `port`.
//! 3. The pin is given the hash. Only then may a node put its draft on the `shelf`.
//! 4. With a majority's copies synced, a mutation turns the pin into a reference.
//!
//! A `download` reads this node's `copy`, or a peer's. `tend` fetches what the node `wants`, and
//! removes what nothing holds. `voters` keeps a change of members from stranding a blob.

mod blob;
pub(crate) mod copy;
mod download;
pub(crate) mod draft;
mod line;
pub(crate) mod pin;
pub(crate) mod port;
mod push;
pub(crate) mod shelf;
pub(crate) mod tend;
mod upload;
pub(crate) mod voters;
mod wants;

use std::ops::Range;
use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

pub use self::blob::{Blob, Hash};
pub use self::download::Download;
pub use self::pin::{Claim, Pinned};
use self::upload::Patience;
use crate::command::{Mutation, Outcome};
use crate::key::Key;
use crate::message::encode;
use crate::{Condition, Error, Id, Revision, Space, Store, Ttl, Versioned, state};

/// A file up to this size travels in the log like a value, and shares its sync with other writes.
const MAX_INLINE_BYTES: usize = 32 << 10;

/// How a node moves files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileOptions {
    /// The memory for uploads and for downloads from a peer. Each takes a fixed share.
    pub max_in_flight_bytes: u64,
    /// How many more may wait for a share.
    pub max_pending_transfers: usize,
    /// How long one may wait.
    pub queue_wait_timeout: Duration,
    /// Whether to evict a file from the system's cache once it is written or read.
    pub drop_page_cache: bool,
}

impl Default for FileOptions {
    fn default() -> Self {
        Self {
            max_in_flight_bytes: 256 << 20,
            max_pending_transfers: 128,
            queue_wait_timeout: Duration::from_secs(30),
            drop_page_cache: false,
        }
    }
}

/// What a caller says about a file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Label {
    /// Its media type.
    pub media_type: String,
    /// The name under which it is saved.
    pub name: String,
}

/// A stored file. It is the value of its id in [`Space::Files`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct File {
    /// What the caller said about it.
    pub label: Label,
    pub(crate) content: Content,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Content {
    Inline(Bytes),
    Blob(Blob),
}

impl File {
    /// Its length in bytes.
    pub fn size(&self) -> u64 {
        match &self.content {
            Content::Inline(bytes) => bytes.len() as u64,
            Content::Blob(blob) => blob.size,
        }
    }
}

/// A file that is about to be stored.
#[derive(Debug)]
pub struct NewFile {
    /// It replaces the file of this id.
    pub id: Id,
    /// What the caller says about it.
    pub label: Label,
    /// The length that the caller has announced, if any.
    pub size: Option<u64>,
    /// Counts from the end of the upload. Without one, the file does not expire.
    pub ttl: Option<Ttl>,
    /// What the file that it replaces must be.
    pub condition: Condition,
}

impl Store {
    /// Stores a file. What is sure to be refused is refused before `body` is read.
    pub async fn put_file<E: From<Error>>(
        &self,
        new: NewFile,
        body: impl Stream<Item = Result<Bytes, E>>,
    ) -> Result<Revision, E> {
        let (mut body, mut start) = (pin!(body.fuse()), Vec::new());
        let mut is_small = new.size.is_none_or(|it| it <= MAX_INLINE_BYTES as u64);
        while is_small && let Some(bytes) = body.try_next().await? {
            start.extend_from_slice(&bytes);
            is_small = start.len() <= MAX_INLINE_BYTES;
        }
        let (content, pinned) = if is_small {
            (Content::Inline(start.into()), None)
        } else {
            self.check_early(&new).await?;
            let body = stream::iter([Ok(start.into())]).chain(body);
            let pinned = self.upload_blob(new.size, body).await?;
            (Content::Blob(pinned.claim().blob), Some(pinned))
        };
        let (space, id, label) = (Space::Files, new.id, new.label);
        let (key, file) = (Key { space, id }, encode(&File { label, content }));
        let patience = pinned
            .as_ref()
            .map_or_else(Patience::none, |it| it.patience);
        let outcome = loop {
            let put = |key| Mutation::PutFile {
                key,
                file: file.clone(),
                claim: pinned.as_ref().map(Pinned::claim),
                ttl: new.ttl,
            };
            match self.write_if(key.clone(), new.condition.clone(), put).await {
                Ok(outcome) => break outcome,
                Err(error) => patience.wait_out(error).await?,
            }
        };
        match outcome {
            Outcome::Stored(revision) => {
                pinned.into_iter().for_each(Pinned::adopted);
                Ok(revision)
            }
            // The pin has lapsed.
            _ => Err(Error::Unavailable.into()),
        }
    }

    async fn check_early(&self, new: &NewFile) -> Result<(), Error> {
        if new.condition == Condition::NONE {
            return Ok(());
        }
        let current = self.get(Space::Files, new.id.clone()).await?;
        let current = current.map(|current| current.revision);
        let is_met = new.condition.admits(current) && !new.condition.excludes(current);
        is_met.then_some(()).ok_or(Error::ConditionUnmet)
    }

    /// Looks up a live file. Every write that was acknowledged before the call shows.
    pub async fn file(&self, id: Id) -> Result<Option<Versioned<File>>, Error> {
        let Some(Versioned { value, revision }) = self.get(Space::Files, id).await? else {
            return Ok(None);
        };
        let value = state::files::parse(&value).map_err(Error::unreadable)?;
        Ok(Some(Versioned { value, revision }))
    }

    /// Starts to read `range` of a file, like [`read_blob`](Self::read_blob).
    pub async fn read_file(&self, file: &File, range: Range<u64>) -> Result<Download, Error> {
        match &file.content {
            Content::Blob(blob) => self.read_blob(*blob, range).await,
            Content::Inline(bytes) => {
                let end = range.end.min(file.size());
                let part = range.start.min(end) as usize..end as usize;
                Ok(Download::of(bytes.slice(part)))
            }
        }
    }
}
