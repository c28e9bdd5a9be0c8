//! As much of the NATS protocol as a JetStream work queue needs.

use std::net::Ipv4Addr;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufStream};
use tokio::net::TcpStream;

/// The name of the stream, of its subject, and of its consumer.
const QUEUE: &str = "calls";

pub(crate) struct Nats {
    socket: BufStream<TcpStream>,
    inbox: String,
}

impl Nats {
    pub(crate) async fn open(port: u16) -> Result<Self> {
        Self::over(TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?).await
    }

    pub(super) async fn over(socket: TcpStream) -> Result<Self> {
        socket.set_nodelay(true)?;
        let (mut socket, inbox) = (
            BufStream::new(socket),
            format!("inbox.{}", fastrand::u64(..)),
        );
        let hello = format!("CONNECT {{\"verbose\":false}}\r\nSUB {inbox} 1\r\n");
        socket.write_all(hello.as_bytes()).await?;
        Ok(Self { socket, inbox })
    }

    /// Makes the queue, with three replicas on disk, and a consumer with this many messages open.
    pub(crate) async fn create(&mut self, parallel: usize) -> Result<()> {
        let stream = json!({
            "name": QUEUE,
            "subjects": [QUEUE],
            "retention": "workqueue",
            "storage": "file",
            "num_replicas": 3,
        });
        self.ask(
            &format!("$JS.API.STREAM.CREATE.{QUEUE}"),
            &stream.to_string(),
        )
        .await?;
        let consumer =
            json!({ "durable_name": QUEUE, "ack_policy": "explicit", "max_ack_pending": parallel });
        let consumer = json!({ "stream_name": QUEUE, "config": consumer }).to_string();
        let subject = format!("$JS.API.CONSUMER.DURABLE.CREATE.{QUEUE}.{QUEUE}");
        self.ask(&subject, &consumer).await.map(drop)
    }

    /// The name of the queue's leader, and how many messages it holds.
    pub(crate) async fn state(&mut self) -> Result<(String, u64)> {
        let info = self
            .ask(&format!("$JS.API.STREAM.INFO.{QUEUE}"), "")
            .await?;
        let state = info["cluster"]["leader"]
            .as_str()
            .zip(info["state"]["messages"].as_u64());
        let (leader, messages) = state.context("the stream has no leader")?;
        Ok((leader.into(), messages))
    }

    /// Returns once the queue has acknowledged the message.
    pub(super) async fn publish(&mut self, message: &str) -> Result<()> {
        self.send(QUEUE, true, message).await?;
        let (_, answer) = self.receive().await?;
        ensure!(answer.starts_with("{\"stream\""), "answered {answer}");
        Ok(())
    }

    /// Takes `count` messages, and acknowledges each.
    pub(crate) async fn consume(mut self, count: usize) -> Result<()> {
        let next = format!("$JS.API.CONSUMER.MSG.NEXT.{QUEUE}.{QUEUE}");
        self.send(&next, true, &json!({ "batch": count }).to_string())
            .await?;
        for _ in 0..count {
            let (reply, _) = self.receive().await?;
            self.send(
                &reply.context("a message cannot be acknowledged")?,
                false,
                "",
            )
            .await?;
        }
        // Its answer shows that the server has read all that came before.
        self.state().await.map(drop)
    }

    async fn ask(&mut self, subject: &str, payload: &str) -> Result<Value> {
        self.send(subject, true, payload).await?;
        let answer: Value = serde_json::from_str(&self.receive().await?.1)?;
        ensure!(answer["error"].is_null(), "answered {answer}");
        Ok(answer)
    }

    async fn send(&mut self, subject: &str, wants_answer: bool, payload: &str) -> Result<()> {
        let inbox = if wants_answer { &self.inbox } else { "" };
        let frame = format!("PUB {subject} {inbox} {}\r\n{payload}\r\n", payload.len());
        Ok(self.socket.write_all(frame.as_bytes()).await?)
    }

    /// The next message, and where to answer it. What was sent is flushed only before a wait.
    async fn receive(&mut self) -> Result<(Option<String>, String)> {
        loop {
            if futures_util::FutureExt::now_or_never(self.socket.fill_buf()).is_none() {
                self.socket.flush().await?;
            }
            let mut line = String::new();
            self.socket.read_line(&mut line).await?;
            match Vec::from_iter(line.split_whitespace())[..] {
                ["MSG", _, _, ref reply @ .., length] => {
                    let mut payload = vec![0; length.parse::<usize>()? + 2];
                    self.socket.read_exact(&mut payload).await?;
                    return Ok((
                        reply.first().map(|&it| it.into()),
                        String::from_utf8(payload)?,
                    ));
                }
                ["PING"] => self.socket.write_all(b"PONG\r\n").await?,
                ["INFO", ..] => {}
                _ => bail!("answered {line:?}"),
            }
        }
    }
}
