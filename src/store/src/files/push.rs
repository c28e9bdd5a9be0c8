//! Sends a draft to the peers while it grows.
//!
//! Each peer's task reads the file at its own pace. So a slow or dead peer holds up nobody, costs
//! no memory, and can start over.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::copy::{BLOCK_BYTES, OpenFile};
use super::line::Turn;
use super::port::{Ask, Seal, Stream};
use super::upload::Patience;
use super::voters::Quorum;
use crate::cluster::peers::Peers;
use crate::raft::NodeId;

const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LAST_PAUSE: Duration = Duration::from_secs(30);
/// While the caller sends nothing, the peer hears this often that the upload goes on.
const STILL_HERE_PERIOD: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Default)]
struct Stage {
    written: u64,
    seal: Option<Seal>,
    patience: Option<Patience>,
}

struct Source {
    peers: Arc<Peers>,
    ticket: u64,
    file: Arc<OpenFile>,
    stage: watch::Sender<Stage>,
}

/// Dropping it before a quorum is reached ends every push, and the peers drop their drafts.
pub(super) struct Pushes {
    source: Arc<Source>,
    included: BTreeSet<NodeId>,
    tasks: JoinSet<Option<NodeId>>,
    _turn: Turn,
}

impl Pushes {
    pub(super) fn new(peers: Arc<Peers>, ticket: u64, file: Arc<OpenFile>, turn: Turn) -> Self {
        Self {
            included: BTreeSet::from([peers.local.node]),
            source: Arc::new(Source {
                peers,
                ticket,
                file,
                stage: watch::Sender::default(),
            }),
            tasks: JoinSet::new(),
            _turn: turn,
        }
    }

    pub(super) fn include(&mut self, nodes: impl IntoIterator<Item = NodeId>) {
        for node in nodes {
            if self.included.insert(node) {
                self.tasks.spawn(Arc::clone(&self.source).push(node));
            }
        }
    }

    /// To be called with the draft's length.
    pub(super) fn on_growth(&self) -> impl Fn(u64) + Send + use<> {
        let stage = self.source.stage.clone();
        move |written| {
            stage.send_if_modified(|now| std::mem::replace(&mut now.written, written) < written);
        }
    }

    pub(super) fn seal(&self, seal: Seal, patience: Patience) {
        self.source
            .stage
            .send_modify(|now| (now.seal, now.patience) = (Some(seal), Some(patience)));
    }

    /// Waits until this node and the peers that have the blob are a quorum, or cannot become one.
    /// The other pushes then go on by themselves.
    pub(super) async fn reach(mut self, quorum: &Quorum) -> bool {
        let mut holders = BTreeSet::from([self.source.peers.local.node]);
        while !quorum.is_met_by(|node| holders.contains(node)) {
            match self.tasks.join_next().await {
                Some(ended) => holders.extend(ended.ok().flatten()),
                None => return false,
            }
        }
        (self.source.stage).send_modify(|now| now.patience = Some(Patience::none()));
        self.tasks.detach_all();
        true
    }
}

impl Source {
    /// Gives up only after a whole try that began once the upload's patience had run out.
    async fn push(self: Arc<Self>, node: NodeId) -> Option<NodeId> {
        let (mut stage, mut pause) = (self.stage.subscribe(), FIRST_PAUSE);
        loop {
            let is_last = stage.borrow().patience.is_some_and(Patience::has_run_out);
            match self.try_push(node, &mut stage).await {
                Ok(is_kept) => return is_kept.then_some(node),
                Err(error) => {
                    let node = format!("{node:016x}");
                    tracing::debug!(node, %error, "could not copy a file to a peer");
                }
            }
            if is_last {
                return None;
            }
            sleep(FIRST_PAUSE).await;
            let _ = timeout(pause, stage.wait_for(|now| now.seal.is_some())).await;
            pause = LAST_PAUSE.min(pause * 2);
        }
    }

    async fn try_push(&self, node: NodeId, stage: &mut watch::Receiver<Stage>) -> io::Result<bool> {
        let ticket = self.ticket;
        let mut stream = Stream::open(&self.peers, node, Ask::Keep { ticket }).await?;
        let (mut sent, mut block) = (0, BytesMut::new());
        loop {
            let now = *stage.borrow_and_update();
            if sent < now.written {
                block.resize((now.written - sent).min(BLOCK_BYTES as u64) as usize, 0);
                block = self.file.fill(block, sent).await?;
                stream.send(&block).await?;
                sent += block.len() as u64;
            } else if now.seal.is_some() {
                stream.interject(now.seal).await?;
                return stream.hear().await;
            } else if timeout(STILL_HERE_PERIOD, stage.changed()).await.is_err() {
                stream.interject(None).await?;
            }
        }
    }
}
