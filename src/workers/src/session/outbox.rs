//! The messages that wait for a worker's socket, in order and under a byte limit.

use std::sync::Arc;

use futures_util::{Sink, SinkExt};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio_tungstenite::tungstenite::Message;

use crate::job::Failure;

/// A larger message waits until it can have all of this.
const ROOM_BYTES: usize = 512 << 10;
/// About what a message costs beside its bytes.
const OVERHEAD_BYTES: usize = 128;

#[derive(Clone)]
pub(crate) struct Outbox {
    letters: mpsc::UnboundedSender<Letter>,
    room: Arc<Semaphore>,
}

/// The other end of an [`Outbox`].
pub(crate) struct Courier(mpsc::UnboundedReceiver<Letter>);

pub(crate) struct Letter {
    message: Message,
    _room: Option<OwnedSemaphorePermit>,
    written: Option<oneshot::Sender<()>>,
}

impl Outbox {
    pub(crate) fn new() -> (Self, Courier) {
        let (letters, waiting) = mpsc::unbounded_channel();
        let room = Arc::new(Semaphore::new(ROOM_BYTES));
        (Self { letters, room }, Courier(waiting))
    }

    /// Waits for room. When the socket closes, its letters are dropped and give theirs back.
    pub(crate) async fn reserve(&self, message: Message) -> Letter {
        let room = Arc::clone(&self.room).acquire_many_owned(cost(&message));
        Letter::new(message, room.await.ok())
    }

    pub(crate) fn post(&self, letter: Letter) -> Result<(), Failure> {
        (self.letters.send(letter)).map_err(|_| Failure::Disconnected)
    }

    pub(crate) async fn send(&self, message: Message) -> Result<(), Failure> {
        self.post(self.reserve(message).await)
    }

    /// Waits until the socket has taken the message.
    pub(crate) async fn write(&self, message: Message) -> Result<(), Failure> {
        let (written, wait) = oneshot::channel();
        let mut letter = self.reserve(message).await;
        letter.written = Some(written);
        self.post(letter)?;
        wait.await.map_err(|_| Failure::Disconnected)
    }

    /// Takes no room, so the caller must bound how many it sends.
    pub(crate) fn force(&self, message: Message) {
        let _ = self.post(Letter::new(message, None));
    }

    /// Drops the message if there is no room, as for a worker that asks and does not read.
    pub(crate) fn offer(&self, message: Message) {
        if let Ok(room) = Arc::clone(&self.room).try_acquire_many_owned(cost(&message)) {
            let _ = self.post(Letter::new(message, Some(room)));
        }
    }
}

impl Letter {
    fn new(message: Message, room: Option<OwnedSemaphorePermit>) -> Self {
        Self {
            message,
            _room: room,
            written: None,
        }
    }
}

fn cost(message: &Message) -> u32 {
    (message.len() + OVERHEAD_BYTES).min(ROOM_BYTES) as u32
}

impl Courier {
    /// Writes until the socket fails. Messages that wait together share a write.
    pub(crate) async fn run<S>(&mut self, socket: &mut S) -> Result<(), S::Error>
    where
        S: Sink<Message> + Unpin,
    {
        let (mut letters, mut waiters) = (Vec::new(), Vec::new());
        while self.0.recv_many(&mut letters, 256).await > 0 {
            for letter in letters.drain(..) {
                socket.feed(letter.message).await?;
                waiters.extend(letter.written);
            }
            socket.flush().await?;
            for waiter in waiters.drain(..) {
                let _ = waiter.send(());
            }
        }
        Ok(())
    }
}
