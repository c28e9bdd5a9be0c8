//! Messages between the supervisor and its children: one line of JSON each.

use std::io::{self, BufRead};
use std::os::fd::AsFd;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};

/// A child's end of its socket.
pub(super) fn to_supervisor() -> io::Result<std::os::unix::net::UnixStream> {
    Ok(io::stdin().as_fd().try_clone_to_owned()?.into())
}

pub(super) fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}

pub(super) fn read<T: DeserializeOwned>(from: &mut impl BufRead) -> io::Result<T> {
    let line = from.lines().next().ok_or(io::ErrorKind::UnexpectedEof)??;
    Ok(serde_json::from_str(&line)?)
}

/// Splits a socket for use on the current runtime.
pub(super) fn split(socket: std::os::unix::net::UnixStream) -> io::Result<(Inbox, Outbox)> {
    socket.set_nonblocking(true)?;
    let (reader, writer) = UnixStream::from_std(socket)?.into_split();
    Ok((Inbox(BufReader::new(reader).lines()), Outbox(writer)))
}

pub(super) struct Inbox(Lines<BufReader<OwnedReadHalf>>);

impl Inbox {
    /// Cancelling this loses nothing.
    pub(super) async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let line = self.0.next_line().await?;
        Ok(serde_json::from_str(
            &line.ok_or(io::ErrorKind::UnexpectedEof)?,
        )?)
    }
}

/// Dropping it ends the other side's input.
pub(super) struct Outbox(OwnedWriteHalf);

impl Outbox {
    pub(super) async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.0.write_all(&encode(message)?).await
    }
}
