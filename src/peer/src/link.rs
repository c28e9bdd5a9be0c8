//! The calling end: one connection to an address, made again whenever it breaks.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::{Instant, timeout};

use crate::handshake::{self, Purpose};
use crate::wire::{Frame, Reader, Tunnel, Wire};
use crate::{Error, Local};

const DIAL_DEADLINE: Duration = Duration::from_secs(2);
/// How long a failure to connect stands for later calls too.
const REDIAL_PAUSE: Duration = Duration::from_millis(50);
/// A connection that misses a deadline after this much silence is given up.
const MAX_SILENCE: Duration = Duration::from_secs(2);
const MAX_UNSENT_CALLS: usize = 32;

/// Calls to whichever node has one address.
pub struct Link {
    local: Arc<Local>,
    address: String,
    last_node: Mutex<Option<u64>>,
    dialed: tokio::sync::Mutex<Option<Dialed>>,
}

enum Dialed {
    Open(Arc<Connection>),
    Failed(Instant, Error),
}

struct Connection {
    node: u64,
    unsent: mpsc::Sender<Frame>,
    calls: Arc<Calls>,
}

struct Calls {
    waiting: Mutex<Waiting>,
    give_up: Notify,
}

struct Waiting {
    callers: HashMap<u32, oneshot::Sender<Bytes>>,
    last_tag: u32,
    last_heard: Instant,
}

/// Forgets a call, however it ends.
struct Ticket<'a>(&'a Calls, u32);

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.0.waiting.lock().callers.remove(&self.1);
    }
}

impl Link {
    /// Connects at the first call. `address` is `host:port`, and is resolved each time.
    pub fn new(local: Arc<Local>, address: String) -> Self {
        Self {
            local,
            address,
            last_node: Mutex::default(),
            dialed: tokio::sync::Mutex::default(),
        }
    }

    /// Where it leads.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// The node that the last handshake found there.
    pub fn node(&self) -> Option<u64> {
        *self.last_node.lock()
    }

    /// Sends `body` and waits for the answer. If `to` names a node, no other receives it.
    pub async fn call(
        &self,
        to: Option<u64>,
        body: Bytes,
        deadline: Duration,
    ) -> Result<Bytes, Error> {
        let mut used = None;
        let call = async {
            let connection = used.insert(self.connection().await?);
            if to.is_some_and(|to| to != connection.node) {
                return Err(Error::OtherNode);
            }
            connection.call(body).await
        };
        let result = timeout(deadline, call).await;
        if let (Err(_), Some(connection)) = (&result, used)
            && connection.calls.waiting.lock().last_heard.elapsed() > MAX_SILENCE
        {
            connection.calls.give_up.notify_one();
        }
        result?
    }

    /// Opens a connection of its own to the node `to`, so that its bulk delays no call.
    pub async fn stream(&self, to: u64) -> Result<Wire, Error> {
        match self.dial(Purpose::Stream).await? {
            (wire, node) if node == to => Ok(wire),
            _ => Err(Error::OtherNode),
        }
    }

    /// Opens a [`Tunnel`] to whichever node has the address, and gives that node's id.
    pub async fn tunnel(&self) -> Result<(u64, Tunnel), Error> {
        let (wire, node) = self.dial(Purpose::Tunnel).await?;
        Ok((node, wire.into_tunnel()))
    }

    async fn dial(&self, purpose: Purpose) -> Result<(Wire, u64), Error> {
        let dial = Box::pin(handshake::dial(&self.local, &self.address, purpose));
        let (wire, node) = timeout(DIAL_DEADLINE, dial).await??;
        *self.last_node.lock() = Some(node);
        Ok((wire, node))
    }

    async fn connection(&self) -> Result<Arc<Connection>, Error> {
        let mut dialed = self.dialed.lock().await;
        match &*dialed {
            Some(Dialed::Open(open)) if !open.unsent.is_closed() => return Ok(Arc::clone(open)),
            Some(Dialed::Failed(at, error)) if at.elapsed() < REDIAL_PAUSE => {
                return Err(error.clone());
            }
            _ => {}
        }
        let result = self.dial(Purpose::Calls).await;
        let result = result.map(|(wire, node)| Arc::new(Connection::start(wire, node)));
        *dialed = Some(match result.clone() {
            Ok(open) => Dialed::Open(open),
            Err(error) => Dialed::Failed(Instant::now(), error),
        });
        result
    }
}

impl Connection {
    /// Its task ends when the connection fails or is dropped.
    fn start(mut wire: Wire, node: u64) -> Self {
        let (unsent, frames) = mpsc::channel(MAX_UNSENT_CALLS);
        let calls = Arc::new(Calls {
            waiting: Mutex::new(Waiting {
                callers: HashMap::new(),
                last_tag: 0,
                last_heard: Instant::now(),
            }),
            give_up: Notify::new(),
        });
        let shared = Arc::clone(&calls);
        tokio::spawn(async move {
            tokio::select! {
                _ = wire.writer.drain(frames) => {}
                _ = shared.hand_out_answers(&mut wire.reader) => {}
                () = shared.give_up.notified() => {}
            }
            shared.waiting.lock().callers.clear();
        });
        Self {
            node,
            unsent,
            calls,
        }
    }

    async fn call(&self, body: Bytes) -> Result<Bytes, Error> {
        let (caller, answer) = oneshot::channel();
        let ticket = {
            let mut waiting = self.calls.waiting.lock();
            let tag = waiting.last_tag.wrapping_add(1);
            waiting.last_tag = tag;
            waiting.callers.insert(tag, caller);
            Ticket(&self.calls, tag)
        };
        let broken = || Error::Io("the connection broke".into());
        let sent = self.unsent.send((ticket.1, body)).await;
        sent.map_err(|_| broken())?;
        answer.await.map_err(|_| broken())
    }
}

impl Calls {
    async fn hand_out_answers(&self, reader: &mut Reader) -> io::Result<()> {
        loop {
            let (tag, body) = reader.frame().await?;
            let mut waiting = self.waiting.lock();
            waiting.last_heard = Instant::now();
            if let Some(caller) = waiting.callers.remove(&tag) {
                drop(caller.send(body));
            }
        }
    }
}
