//! One connection to a store, which succeeds only on the right answer.

use std::fmt::Arguments;
use std::io::Write;

use anyhow::{Context, Result, bail, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::System;
use super::etcd::Etcd;
use super::nats::Nats;
use crate::client;

pub(crate) enum Connection {
    Slimgate(Wire),
    Route(Wire, &'static str),
    Etcd(Box<Etcd>),
    Redis(Wire),
    Queue(Wire, &'static str),
    Nats(Box<Nats>),
}

impl Connection {
    pub(crate) async fn open(system: System, port: u16) -> Result<Self> {
        let socket = client::connect(port).await?;
        let buffer = Vec::with_capacity(8 << 10);
        Ok(match system {
            System::Slimgate => Self::Slimgate(Wire { socket, buffer }),
            System::Route(route) => Self::Route(Wire { socket, buffer }, route),
            System::Etcd => Self::Etcd(Box::new(Etcd::over(socket).await?)),
            System::Redis => Self::Redis(Wire { socket, buffer }),
            System::Queue(function) => Self::Queue(Wire { socket, buffer }, function),
            System::Nats => Self::Nats(Box::new(Nats::over(socket).await?)),
        })
    }

    pub(crate) async fn write(&mut self, key: &str, value: &str) -> Result<()> {
        match self {
            Self::Slimgate(wire) => {
                wire.request(format_args!("POST /data/sets/{key}"), "", value)?;
                wire.exchange(|answer| http(answer, key)).await
            }
            Self::Route(wire, route) => {
                wire.request(format_args!("POST /data/{route}?id={key}"), "", value)?;
                wire.exchange(|answer| http(answer, key)).await
            }
            Self::Queue(wire, function) => {
                wire.request(
                    format_args!("POST /async-function/{function}/echo"),
                    "",
                    value,
                )?;
                wire.exchange(|answer| http_status(answer, 202, "")).await
            }
            Self::Nats(nats) => nats.publish(value).await,
            Self::Etcd(etcd) => etcd.write(key, value.as_bytes()).await,
            Self::Redis(wire) => {
                let out = &mut wire.buffer;
                write!(out, "*3\r\n$3\r\nSET\r\n${}\r\n{key}\r\n", key.len())?;
                write!(out, "${}\r\n{value}\r\n", value.len())?;
                wire.exchange(|answer| exactly(answer, "+OK\r\n")).await
            }
        }
    }

    pub(super) async fn read(&mut self, key: &str, expected: &str) -> Result<()> {
        match self {
            Self::Slimgate(wire) => {
                wire.request(format_args!("GET /data/sets/{key}"), "", "")?;
                wire.exchange(|answer| http(answer, expected)).await
            }
            Self::Route(wire, route) => {
                wire.request(format_args!("GET /data/{route}/{key}"), "", "")?;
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

    pub(super) async fn delete(&mut self, key: &str) -> Result<()> {
        match self {
            Self::Route(wire, route) => {
                wire.request(format_args!("DELETE /data/{route}/{key}"), "", "")?;
                wire.exchange(|answer| http_status(answer, 204, "")).await
            }
            Self::Etcd(etcd) => etcd.delete(key).await,
            _ => bail!("this store is sent no deletes"),
        }
    }

    pub(super) async fn renew(&mut self, key: &str, value: &str) -> Result<()> {
        let Self::Route(wire, route) = self else {
            bail!("this store is sent no conditions");
        };
        wire.request(
            format_args!("POST /data/{route}?id={key}&ttl=3600000"),
            "If-Match: *\r\n",
            value,
        )?;
        wire.exchange(|answer| http(answer, key)).await
    }

    /// Others count too, so any number is right. The caller checks their sum.
    pub(super) async fn count(&mut self, key: &str, command: &str) -> Result<()> {
        let Self::Route(wire, route) = self else {
            bail!("this store has no counters");
        };
        wire.request(format_args!("POST /data/{route}/{key}/{command}"), "", "")?;
        wire.exchange(|answer| match body(answer, 200)? {
            Some(body) => Ok(str::from_utf8(body)?.parse::<f64>().map(|_| true)?),
            None => Ok(false),
        })
        .await
    }
}

/// A socket with one request at a time.
pub(crate) struct Wire {
    socket: TcpStream,
    buffer: Vec<u8>,
}

impl Wire {
    /// Puts an HTTP request in the buffer. Each of `fields` ends its line.
    fn request(&mut self, line: Arguments<'_>, fields: &str, body: &str) -> Result<()> {
        let out = &mut self.buffer;
        write!(out, "{line} HTTP/1.1\r\nHost: localhost\r\n{fields}")?;
        if !body.is_empty() {
            write!(out, "Content-Length: {}\r\n", body.len())?;
        }
        Ok(write!(out, "\r\n{body}")?)
    }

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
    ensure!(is_right, "answered {}", excerpt(answer));
    Ok(answer.len() == expected.len())
}

fn http(answer: &[u8], expected: &str) -> Result<bool> {
    http_status(answer, 200, expected)
}

fn http_status(answer: &[u8], status: u16, expected: &str) -> Result<bool> {
    let Some(body) = body(answer, status)? else {
        return Ok(false);
    };
    ensure!(body == expected.as_bytes(), "answered {}", excerpt(answer));
    Ok(true)
}

/// The body of an answer with this status, once all of it has come.
fn body(answer: &[u8], status: u16) -> Result<Option<&[u8]>> {
    let mut headers = [httparse::EMPTY_HEADER; 24];
    let mut head = httparse::Response::new(&mut headers);
    let httparse::Status::Complete(start) = head.parse(answer)? else {
        return Ok(None);
    };
    let mut headers = head.headers.iter();
    let length = match headers.find(|it| it.name.eq_ignore_ascii_case("content-length")) {
        None if status == 204 => 0,
        length => str::from_utf8(length.context("no Content-Length")?.value)?.parse()?,
    };
    let body = &answer[start..];
    let is_right = head.code == Some(status) && body.len() <= length;
    ensure!(is_right, "answered {}", excerpt(answer));
    Ok((body.len() == length).then_some(body))
}

fn excerpt(answer: &[u8]) -> String {
    answer[..answer.len().min(1000)].escape_ascii().to_string()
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
