//! A WebSocket worker that a test drives message by message.

use std::ops::Deref;

use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::task::JoinHandle;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::{WebSocketStream, client_async};

use super::{Client, within};

/// One binary message of a sync call.
#[derive(Debug)]
pub(crate) struct Frame {
    pub(crate) kind: u8,
    pub(crate) stream: String,
    pub(crate) flags: u8,
    pub(crate) payload: Vec<u8>,
}

impl Frame {
    pub(crate) const REQUEST_START: u8 = 0x10;
    pub(crate) const REQUEST_CHUNK: u8 = 0x11;
    pub(crate) const REQUEST_END: u8 = 0x12;
    pub(crate) const RESPONSE_START: u8 = 0x20;
    pub(crate) const RESPONSE_CHUNK: u8 = 0x21;
    pub(crate) const RESPONSE_END: u8 = 0x22;
    pub(crate) const CANCEL: u8 = 0x30;

    pub(crate) fn bytes(kind: u8, stream: &str, payload: &[u8]) -> Vec<u8> {
        let length = u32::try_from(payload.len()).unwrap().to_be_bytes();
        [
            &[kind],
            format!("{stream:36}").as_bytes(),
            &[0],
            &length,
            payload,
        ]
        .concat()
    }

    fn parse(bytes: &[u8]) -> Self {
        let length = u32::from_be_bytes(bytes[38..42].try_into().unwrap());
        assert_eq!(bytes.len(), 42 + length as usize);
        Self {
            kind: bytes[0],
            stream: String::from_utf8(bytes[1..37].to_vec()).unwrap(),
            flags: bytes[37],
            payload: bytes[42..].to_vec(),
        }
    }

    pub(crate) fn json(&self) -> Value {
        serde_json::from_slice(&self.payload).unwrap()
    }
}

pub(crate) struct Worker {
    socket: WebSocketStream<TcpStream>,
    /// Empty until it has registered.
    pub(crate) id: String,
}

impl Worker {
    pub(crate) async fn connect(gateway: Client, path: &str) -> Self {
        let url = format!("ws://{}{path}", gateway.address);
        let handshake = client_async(url, gateway.socket().await.unwrap());
        let (socket, _) = within("the handshake", handshake).await.unwrap();
        let id = String::new();
        Self { socket, id }
    }

    pub(crate) async fn registered(gateway: Client, name: &str, configuration: Value) -> Self {
        let mut worker = Self::connect(gateway, "/ws").await;
        let answer = worker.register(name, configuration).await;
        assert_eq!(answer["success"], true, "{answer}");
        worker
    }

    /// Gives the payload of the answer.
    pub(crate) async fn register(&mut self, name: &str, configuration: Value) -> Value {
        let payload = json!({ "functionName": name, "configuration": configuration });
        self.say(0, "hello", payload).await;
        let answer = self.hear(1).await;
        assert_eq!(answer["correlationId"], "hello");
        if answer["payload"]["success"] == true {
            self.id = answer["payload"]["connectionId"].as_str().unwrap().into();
        }
        answer["payload"].clone()
    }

    pub(crate) async fn send(&mut self, message: impl Into<Message>) {
        let sent = within("room in the socket", self.socket.send(message.into()));
        sent.await.unwrap();
    }

    /// Sends the header of a binary message of `length` bytes, and `payload` after it.
    pub(crate) async fn send_raw(&mut self, length: u64, payload: &[u8]) {
        // The last four bytes are a mask that changes nothing.
        let header = [&[0x82, 0xff][..], &length.to_be_bytes(), &[0; 4]].concat();
        for bytes in [&header, payload] {
            let sent = within("room in the socket", self.socket.get_mut().write_all(bytes));
            sent.await.unwrap();
        }
    }

    pub(crate) async fn say(&mut self, kind: u8, id: &str, payload: Value) {
        let envelope = json!({ "type": kind, "correlationId": id, "payload": payload });
        self.send(envelope.to_string()).await;
    }

    /// The next message that is not a protocol ping, or `None` at the socket's end.
    pub(crate) async fn next(&mut self) -> Option<Message> {
        within("a message", async {
            loop {
                match self.socket.next().await?.ok()? {
                    Message::Ping(_) => {}
                    message => return Some(message),
                }
            }
        })
        .await
    }

    /// The next message, which must be an envelope of this type.
    pub(crate) async fn hear(&mut self, kind: u8) -> Value {
        let message = self.next().await.unwrap();
        assert!(message.is_text(), "{message:?}");
        let envelope: Value = serde_json::from_slice(&message.into_data()).unwrap();
        assert_eq!(envelope["type"], kind, "{envelope}");
        envelope
    }

    /// Returns once the gateway has read all that was sent, and checks that it had sent nothing.
    pub(crate) async fn sync(&mut self) {
        self.say(5, "ping", Value::Null).await;
        let pong = json!({ "type": 6, "correlationId": "ping", "payload": null });
        assert_eq!(self.hear(6).await, pong);
    }

    /// Reads up to the gateway's close, and gives its code and reason.
    pub(crate) async fn closed(&mut self) -> (u16, String) {
        within("the close", async {
            loop {
                if let Message::Close(Some(frame)) = self.next().await.unwrap() {
                    let _ = self.socket.flush().await;
                    return (frame.code.into(), frame.reason.to_string());
                }
            }
        })
        .await
    }

    /// The next message, which must be a frame of this kind.
    pub(crate) async fn frame(&mut self, kind: u8) -> Frame {
        let frame = self.any_frame().await;
        assert_eq!(frame.kind, kind, "{frame:?}");
        frame
    }

    pub(crate) async fn any_frame(&mut self) -> Frame {
        let message = self.next().await.unwrap();
        assert!(message.is_binary(), "{message:?}");
        Frame::parse(&message.into_data())
    }

    /// Reads a sync call that has no body, and gives its stream.
    pub(crate) async fn bare_call(&mut self) -> String {
        self.frame(Frame::REQUEST_START).await;
        self.frame(Frame::REQUEST_END).await.stream
    }

    pub(crate) async fn put(&mut self, kind: u8, stream: &str, payload: impl AsRef<[u8]>) {
        self.send(Frame::bytes(kind, stream, payload.as_ref()))
            .await;
    }

    pub(crate) async fn answer(&mut self, stream: &str, head: Value, body: &str) {
        self.put(Frame::RESPONSE_START, stream, head.to_string())
            .await;
        self.put(Frame::RESPONSE_CHUNK, stream, body).await;
        self.put(Frame::RESPONSE_END, stream, "").await;
    }

    /// Sends each sync body back while it arrives, naming itself in `X-Worker`.
    pub(crate) fn echo(mut self) -> Echo {
        let id = self.id.clone();
        let head = json!({ "headers": { "X-Worker": [id] } }).to_string();
        let task = tokio::spawn(async move {
            while let Some(Ok(message)) = self.socket.next().await {
                let Message::Binary(bytes) = message else {
                    continue;
                };
                let frame = Frame::parse(&bytes);
                let (kind, payload) = match frame.kind {
                    Frame::REQUEST_START => (Frame::RESPONSE_START, head.as_bytes()),
                    Frame::REQUEST_CHUNK => (Frame::RESPONSE_CHUNK, &frame.payload[..]),
                    Frame::REQUEST_END => (Frame::RESPONSE_END, &[][..]),
                    _ => continue,
                };
                self.put(kind, &frame.stream, payload).await;
            }
        });
        Echo { id, task }
    }
}

/// A worker that serves by itself, and is known by its id. Dropping it cuts its connection.
pub(crate) struct Echo {
    id: String,
    task: JoinHandle<()>,
}

impl Deref for Echo {
    type Target = str;

    fn deref(&self) -> &str {
        &self.id
    }
}

impl Drop for Echo {
    fn drop(&mut self) {
        self.task.abort();
    }
}
