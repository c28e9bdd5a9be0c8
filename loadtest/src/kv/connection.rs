//! One connection to a store, which succeeds only on the right answer.

use std::io::Write;
use std::net::Ipv4Addr;

use anyhow::{Context, Result, bail, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::System;
use super::etcd::Etcd;
use super::nats::Nats;

pub(crate) enum Connection {
    Slimgate(Wire),
    Etcd(Box<Etcd>),
    Redis(Wire),
    Queue(Wire, &'static str),
    Nats(Box<Nats>),
}

impl Connection {
    pub(crate) async fn open(system: System, port: u16) -> Result<Self> {
        let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
        socket.set_nodelay(true)?;
        let buffer = Vec::with_capacity(8 << 10);
        Ok(match system {
            System::Slimgate => Self::Slimgate(Wire { socket, buffer }),
            System::Etcd => Self::Etcd(Box::new(Etcd::over(socket).await?)),
            System::Redis => Self::Redis(Wire { socket, buffer }),
            System::Queue(function) => Self::Queue(Wire { socket, buffer }, function),
            System::Nats => Self::Nats(Box::new(Nats::over(socket).await?)),
        })
    }

    pub(crate) async fn write(&mut self, key: &str, value: &str) -> Result<()> {
        let length = value.len();
        match self {
            Self::Slimgate(wire) => {
                let (out, host) = (&mut wire.buffer, "Host: localhost");
                write!(out, "POST /data/sets/{key} HTTP/1.1\r\n{host}\r\n")?;
                write!(out, "Content-Length: {length}\r\n\r\n{value}")?;
                wire.exchange(|answer| http(answer, key)).await
            }
            Self::Queue(wire, function) => {
                let out = &mut wire.buffer;
                write!(
                    out,
                    "POST /async-function/{function}/echo HTTP/1.1\r\nHost: localhost\r\n"
                )?;
                write!(out, "Content-Length: {length}\r\n\r\n{value}")?;
                wire.exchange(|answer| http_status(answer, 202, "")).await
            }
            Self::Nats(nats) => nats.publish(value).await,
            Self::Etcd(etcd) => etcd.write(key, value.as_bytes()).await,
            Self::Redis(wire) => {
                let out = &mut wire.buffer;
                write!(out, "*3\r\n$3\r\nSET\r\n${}\r\n{key}\r\n", key.len())?;
                write!(out, "${length}\r\n{value}\r\n")?;
                wire.exchange(|answer| exactly(answer, "+OK\r\n")).await
            }
        }
    }

    pub(super) async fn read(&mut self, key: &str, expected: &str) -> Result<()> {
        match self {
            Self::Slimgate(wire) => {
                let out = &mut wire.buffer;
                write!(
                    out,
                    "GET /data/sets/{key} HTTP/1.1\r\nHost: localhost\r\n\r\n"
                )?;
                wire.exchange(|answer| http(answer, expected)).await
            }
            Self::Queue(..) | Self::Nats(_) => bail!("a queue has no keys to read"),
            Self::Etcd(etcd) => etcd.read(key, expected.as_bytes()).await,
            Self::Redis(wire) => {
                write!(
                    wire.buffer,
                    "*2\r\n$3\r\nGET\r\n${}\r\n{key}\r\n",
                    key.len()
                )?;
                let expected = format!("${}\r\n{expected}\r\n", expected.len());
                wire.exchange(|answer| exactly(answer, &expected)).await
            }
        }
    }
}

/// A socket with one request at a time.
pub(crate) struct Wire {
    socket: TcpStream,
    buffer: Vec<u8>,
}

impl Wire {
    /// Sends the buffer, and reads until `is_whole` accepts the answer or fails.
    async fn exchange(&mut self, is_whole: impl Fn(&[u8]) -> Result<bool>) -> Result<()> {
        self.socket.write_all(&self.buffer).await?;
        self.buffer.clear();
        loop {
            let read = self.socket.read_buf(&mut self.buffer).await?;
            ensure!(read > 0, "the connection was closed");
            if is_whole(&self.buffer)? {
                self.buffer.clear();
                return Ok(());
            }
        }
    }
}

fn exactly(answer: &[u8], expected: &str) -> Result<bool> {
    let is_right = expected.as_bytes().starts_with(answer);
    ensure!(is_right, "answered {}", answer.escape_ascii());
    Ok(answer.len() == expected.len())
}

fn http(answer: &[u8], expected: &str) -> Result<bool> {
    http_status(answer, 200, expected)
}

fn http_status(answer: &[u8], status: u16, expected: &str) -> Result<bool> {
    let mut headers = [httparse::EMPTY_HEADER; 16];
    let mut head = httparse::Response::new(&mut headers);
    let httparse::Status::Complete(body) = head.parse(answer)? else {
        return Ok(false);
    };
    let mut headers = head.headers.iter();
    let length = headers.find(|it| it.name.eq_ignore_ascii_case("content-length"));
    let length: usize = str::from_utf8(length.context("no Content-Length")?.value)?.parse()?;
    let is_right = head.code == Some(status) && length == expected.len();
    ensure!(is_right, "answered {}", answer.escape_ascii());
    exactly(&answer[body..], expected)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_200_with_the_right_body_counts() {
        let right = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nab";
        for end in 0..=right.len() {
            let is_whole = http(&right.as_bytes()[..end], "ab").unwrap();
            assert_eq!(is_whole, end == right.len());
        }
        for (part, wrong) in [("200", "503"), ("ab", "ax"), ("ab", "abc"), (": 2", ": 1")] {
            assert!(http(right.replace(part, wrong).as_bytes(), "ab").is_err());
        }
    }
}
