//! Each kind of request, and what its right answer is.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_tungstenite::client_async_with_config;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{self, Message};

use super::caller::{Caller, Failure, expect, in_time};
use super::ledger::{Content, Ledger, Promise, RETENTION};
use super::{Finding, app};
use crate::bench::{mcp, workers};
use crate::pattern;

const DOWNLOAD_BYTES: u64 = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Call,
    SlowCall,
    Wake,
    Download,
    Stream,
    WebSocket,
    Async,
    Event,
    Worker,
    Value,
    LargeValue,
    Increment,
    Read,
    File,
    Job,
    Tool,
    Status,
}

/// Kinds of request, each with its share.
pub(super) type Mix = &'static [(Kind, usize)];

pub(super) const MIX: Mix = &[
    (Kind::Call, 40),
    (Kind::Download, 2),
    (Kind::Stream, 2),
    (Kind::WebSocket, 2),
    (Kind::Async, 10),
    (Kind::Event, 6),
    (Kind::Worker, 8),
    (Kind::Value, 10),
    (Kind::Increment, 5),
    (Kind::Read, 8),
    (Kind::File, 1),
    (Kind::Tool, 6),
];

/// What starts a process or lasts for seconds. At one a second, a function sleeps between its calls.
pub(super) const SELDOM: Mix = &[(Kind::Wake, 1), (Kind::Job, 1), (Kind::Status, 1)];

pub(super) struct Traffic {
    pub(super) caller: Caller,
    pub(super) ledger: Ledger,
    serial: AtomicU64,
    /// The highest that the counter has been seen at.
    count: AtomicU64,
    /// The processes of the function that sleeps.
    sleepers: Mutex<BTreeSet<Bytes>>,
    _workers: JoinSet<()>,
}

impl Traffic {
    /// Returns once every kind of request has had a right answer.
    pub(super) async fn start(ports: [u16; 3]) -> Result<Arc<Self>> {
        let traffic = Self {
            caller: Caller::new(ports),
            ledger: Ledger::default(),
            serial: AtomicU64::new(0),
            count: AtomicU64::new(0),
            sleepers: Mutex::default(),
            // At two nodes, so that the third has to relay.
            _workers: ports[1..].iter().map(|&port| work(port)).collect(),
        };
        for &(kind, _) in MIX.iter().chain(SELDOM) {
            let what = format!("{kind:?} has a right answer");
            super::site::until(&what, async || {
                let outcome = in_time(traffic.exchange(kind)).await;
                outcome.map_err(|it| anyhow::anyhow!("{}", it.text()))
            })
            .await?;
        }
        Ok(Arc::new(traffic))
    }

    /// Makes one request. The ledger is told of a wrong answer.
    pub(super) async fn send(&self, kind: Kind) -> Result<(), Failure> {
        let outcome = in_time(self.exchange(kind)).await;
        if let Err(Failure::Wrong(text)) = &outcome {
            self.ledger.report(format!("{kind:?}: {text}"));
        }
        outcome
    }

    pub(super) fn wakes(&self) -> Finding {
        let count = self.sleepers.lock().map_or(0, |it| it.len());
        Finding {
            check: "A function sleeps and wakes".into(),
            measured: format!("{count} processes answered"),
            target: "More than one".into(),
            is_met: Some(count > 1),
        }
    }

    async fn exchange(&self, kind: Kind) -> Result<(), Failure> {
        let (caller, number) = (&self.caller, self.serial.fetch_add(1, Relaxed));
        let content = |length| Content { number, length };
        match kind {
            Kind::Call => self.echo("echo/echo", content(64 << (number % 7))).await,
            Kind::Worker => self.echo("bench", content(256)).await,
            Kind::SlowCall => caller.get("/function/slow/soak/work").await.map(drop),
            Kind::Wake => {
                let process = caller.get("/function/sleepy/pid").await?;
                if let Ok(mut sleepers) = self.sleepers.lock() {
                    sleepers.insert(process);
                }
                Ok(())
            }
            Kind::Download => {
                let path = format!("/function/echo/bytes/{DOWNLOAD_BYTES}");
                let (body, mut checker) = (caller.get(&path).await?, pattern::Checker::default());
                let checked = checker.check(&body).and(checker.finish(DOWNLOAD_BYTES));
                checked.map_err(|error| Failure::Wrong(error.to_string()))
            }
            Kind::Stream => {
                let events = caller.get("/function/echo/soak/events").await?;
                must(events == app::EVENTS.concat(), "the events differ")
            }
            Kind::WebSocket => self.converse(number).await,
            Kind::Async => {
                let answer = caller.post("/async-function/echo/echo", content(512).bytes());
                let answer = expect(202, answer.await?)?;
                let place = answer.headers().get("location").map(|it| it.to_str());
                let place = place.ok_or_else(|| Failure::Wrong("no Location".into()))??;
                let promise = Promise::Result(format!("{place}/result"), content(512));
                self.ledger.add(promise);
                Ok(())
            }
            Kind::Event => {
                let answer = caller.post("/publish-event/bench/echo", content(256).bytes());
                expect(204, answer.await?).map(drop)
            }
            Kind::Value => self.store("sets", content(256)).await,
            Kind::LargeValue => self.store("sets", content(64 << 10)).await,
            // One that travels in the log, or a blob.
            Kind::File => {
                self.store("files", content(8 << (10 + number % 2 * 5)))
                    .await
            }
            Kind::Increment => self.count("POST", "/data/sets/count/incr", 1).await,
            Kind::Read => self.count("GET", "/data/sets/count", 0).await,
            Kind::Job => {
                let id = caller.make("/job/once", "{}".into(), 202).await?;
                self.ledger.add(Promise::Run(format!("/job/once/{id}")));
                Ok(())
            }
            Kind::Tool => self.call_tool(number).await,
            Kind::Status => self.watch().await,
        }
    }

    async fn echo(&self, function: &str, content: Content) -> Result<(), Failure> {
        let (path, body) = (format!("/function/{function}"), content.bytes());
        let answer = self.caller.post(&path, body.clone()).await?;
        // A node that has just started may not have heard of the workers.
        if answer.status() == 404 && function == "bench" {
            return Err(Failure::Broken("404: no worker is known".into()));
        }
        must(*expect(200, answer)?.body() == body, "the echo differs")
    }

    async fn converse(&self, number: u64) -> Result<(), Failure> {
        let wire = TcpStream::connect((Ipv4Addr::LOCALHOST, self.caller.port())).await?;
        wire.set_nodelay(true)?;
        let url = "ws://127.0.0.1/function/echo/soak/socket";
        let config = WebSocketConfig::default().read_buffer_size(1024);
        let mut socket = match client_async_with_config(url, wire, Some(config)).await {
            Err(tungstenite::Error::Http(answer)) => {
                let body = answer.body().as_deref().unwrap_or_default();
                return Err(Failure::of(answer.status(), body));
            }
            opened => opened?.0,
        };
        for turn in 0..3 {
            let message = Message::text(format!("{number} {turn}"));
            socket.send(message.clone()).await?;
            let echo = socket.next().await.transpose()?.filter(Message::is_text);
            let echo = echo.ok_or_else(|| Failure::Broken("the socket closed".into()))?;
            must(echo == message, "the echo differs")?;
        }
        Ok(socket.close(None).await?)
    }

    async fn store(&self, space: &str, content: Content) -> Result<(), Failure> {
        let id = content.number;
        let mut path = format!("/data/{space}?id={id}");
        // The ledger deletes what it has checked. This is for a write whose answer is lost.
        if !content.is_lasting() {
            path += &format!("&ttl={}", RETENTION.as_millis());
        }
        expect(200, self.caller.post(&path, content.bytes()).await?)?;
        let promise = Promise::Stored(format!("/data/{space}/{id}"), content);
        self.ledger.add(promise);
        Ok(())
    }

    /// The counter is at least `step` above all that was seen of it before the request.
    async fn count(&self, method: &str, path: &str, step: u64) -> Result<(), Failure> {
        let before = self.count.load(Relaxed);
        let answer = expect(200, self.caller.call(method, path).await?)?;
        let text = String::from_utf8_lossy(answer.body());
        let now = text.parse().ok().filter(|&now| now >= before + step);
        let now = now.ok_or_else(|| Failure::Wrong(format!("{text} after {before}")))?;
        self.count.fetch_max(now, Relaxed);
        Ok(())
    }

    async fn call_tool(&self, number: u64) -> Result<(), Failure> {
        let call = json!({ "name": "double", "arguments": { "number": number } });
        let call = mcp::Message::new("tools/call", call);
        let mut head = self.caller.request("POST", "/mcp/echo");
        for (name, value) in call.headers {
            head = head.header(name, value);
        }
        let answer = expect(200, self.caller.send(head, call.body.into()).await?)?;
        let answer: Value = serde_json::from_slice(answer.body()).unwrap_or_default();
        let text = answer["result"]["content"][0]["text"].as_str();
        // That is how MCP tells of a 503.
        if answer["result"]["isError"] == true || answer["error"]["code"] == -32603 {
            return Err(Failure::Refused(answer.to_string()));
        }
        let result = text.and_then(|it| serde_json::from_str::<Value>(it).ok());
        let is_right = result == Some(json!({ "double": number * 2 }));
        must(is_right, "the result differs")
    }

    /// Reads the status stream until a second frame has begun, and hangs up.
    async fn watch(&self) -> Result<(), Failure> {
        let head = self.caller.request("GET", "/status-functions-stream");
        let (head, mut body) = self.caller.open(head, Bytes::new()).await?.into_parts();
        if head.status != 200 {
            return Err(Failure::of(head.status, &body.collect().await?.to_bytes()));
        }
        let mut text = String::new();
        while text.matches("event: state\n").count() < 2 {
            let frame = body.frame().await;
            let frame = frame.ok_or_else(|| Failure::Broken("the stream ended".into()))??;
            text += &String::from_utf8_lossy(&frame.into_data().unwrap_or_default());
        }
        must(text.contains(r#""Name":"echo""#), "a function is missing")
    }
}

fn must(is_right: bool, otherwise: &str) -> Result<(), Failure> {
    (is_right.then_some(())).ok_or_else(|| Failure::Wrong(otherwise.into()))
}

/// A worker that connects again whenever its node has gone.
async fn work(port: u16) {
    loop {
        if let Ok(socket) = workers::register(port).await {
            let _ = workers::echo(socket, Arc::default()).await;
        }
        sleep(Duration::from_millis(100)).await;
    }
}
