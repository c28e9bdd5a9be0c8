//! The calls of etcd's `KV` gRPC service that the load needs.

use anyhow::{Context, Result, bail, ensure};
use bytes::{Buf, BufMut, Bytes};
use h2::client::SendRequest;
use hyper::{Request, StatusCode, Uri};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::client;
use crate::process::PATIENCE;

// Field numbers, from etcd's `rpc.proto` and `kv.proto`.
const REQUEST_KEY: u64 = 1;
const PUT_VALUE: u64 = 2;
const RANGE_END: u64 = 2;
const RANGE_LIMIT: u64 = 3;
const RANGE_KEYS_ONLY: u64 = 8;
const RESPONSE_HEADER: u64 = 1;
const RANGE_PAIRS: u64 = 2;
const PAIR_KEY: u64 = 1;
const PAIR_VALUE: u64 = 5;

const VARINT: u64 = 0;
const DELIMITED: u64 = 2;
/// Wide enough that a large answer does not wait for it.
const WINDOW_BYTES: u32 = 8 << 20;

pub(crate) struct Etcd {
    sender: SendRequest<Bytes>,
    put: Uri,
    range: Uri,
    delete: Uri,
}

impl Etcd {
    pub(crate) async fn open(port: u16) -> Result<Self> {
        Self::over(client::connect(port).await?).await
    }

    pub(super) async fn over(socket: TcpStream) -> Result<Self> {
        let service = format!("http://{}/etcdserverpb.KV", socket.peer_addr()?);
        let (sender, connection) = h2::client::Builder::new()
            .initial_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES)
            .handshake(socket)
            .await?;
        tokio::spawn(connection);
        Ok(Self {
            sender,
            put: format!("{service}/Put").parse()?,
            range: format!("{service}/Range").parse()?,
            delete: format!("{service}/DeleteRange").parse()?,
        })
    }

    pub(super) async fn write(&mut self, key: &str, value: &[u8]) -> Result<()> {
        let message = encode(&[(REQUEST_KEY, key.as_bytes()), (PUT_VALUE, value)]);
        let answer = self.call(self.put.clone(), message).await?;
        field(&answer, RESPONSE_HEADER).map(drop)
    }

    /// A range read is linearizable unless it asks not to be.
    pub(super) async fn read(&mut self, key: &str, expected: &[u8]) -> Result<()> {
        let message = encode(&[(REQUEST_KEY, key.as_bytes())]);
        let answer = self.call(self.range.clone(), message).await?;
        let value = field(field(&answer, RANGE_PAIRS)?, PAIR_VALUE)?;
        ensure!(value == expected, "{key} has another value");
        Ok(())
    }

    pub(super) async fn delete(&mut self, key: &str) -> Result<()> {
        let message = encode(&[(REQUEST_KEY, key.as_bytes())]);
        let answer = self.call(self.delete.clone(), message).await?;
        field(&answer, RESPONSE_HEADER).map(drop)
    }

    /// Asks for `limit` keys past `after`, or with 0 for all of them, without their values.
    pub(crate) async fn list(&mut self, after: &str, limit: u64) -> Result<Vec<u8>> {
        let first = format!("{after}\0");
        let mut message = encode(&[(REQUEST_KEY, first.as_bytes()), (RANGE_END, b"\0")]);
        for (number, value) in [(RANGE_LIMIT, limit), (RANGE_KEYS_ONLY, 1)] {
            put_varint(&mut message, number << 3 | VARINT);
            put_varint(&mut message, value);
        }
        let answer = timeout(4 * PATIENCE, self.call(self.range.clone(), message));
        answer.await.context("no answer")?
    }

    /// The keys in the answer to a [`list`](Self::list).
    pub(crate) fn keys(mut answer: &[u8]) -> Result<Vec<String>> {
        let mut keys = Vec::new();
        while let Some(pair) = next_field(&mut answer, RANGE_PAIRS)? {
            keys.push(str::from_utf8(field(pair, PAIR_KEY)?)?.into());
        }
        Ok(keys)
    }

    async fn call(&mut self, method: Uri, message: Vec<u8>) -> Result<Vec<u8>> {
        let request = Request::post(method)
            .header("content-type", "application/grpc")
            .header("te", "trailers")
            .body(())?;
        std::future::poll_fn(|context| self.sender.poll_ready(context)).await?;
        let (response, mut stream) = self.sender.send_request(request, false)?;
        // Not compressed, then the length.
        let framed = [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat();
        stream.send_data(framed.into(), true)?;

        let (head, mut body) = response.await?.into_parts();
        ensure!(head.status == StatusCode::OK, "answered {}", head.status);
        let mut answer = Vec::new();
        while let Some(piece) = body.data().await.transpose()? {
            body.flow_control().release_capacity(piece.len())?;
            answer.extend_from_slice(&piece);
        }
        // A call that fails at once has its status in the head.
        let end = body.trailers().await?.unwrap_or(head.headers);
        let is_ok = end.get("grpc-status").is_some_and(|status| status == "0");
        ensure!(is_ok && answer.len() >= 5, "answered {end:?}");
        Ok(answer.split_off(5))
    }
}

fn encode(fields: &[(u64, &[u8])]) -> Vec<u8> {
    let mut message = Vec::with_capacity(512);
    for &(number, content) in fields {
        put_varint(&mut message, number << 3 | DELIMITED);
        put_varint(&mut message, content.len() as u64);
        message.put_slice(content);
    }
    message
}

fn put_varint(message: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        message.put_u8(value as u8 | 0x80);
        value >>= 7;
    }
    message.put_u8(value as u8);
}

/// The first length-delimited field with this number.
fn field(mut message: &[u8], number: u64) -> Result<&[u8]> {
    let found = next_field(&mut message, number)?;
    found.with_context(|| format!("the answer lacks field {number}"))
}

fn next_field<'a>(message: &mut &'a [u8], number: u64) -> Result<Option<&'a [u8]>> {
    while !message.is_empty() {
        let (tag, length) = (varint(message)?, varint(message)?);
        match tag & 7 {
            VARINT => {}
            DELIMITED => {
                let content = message.split_off(..length as usize);
                let content = content.context("a field is cut short")?;
                if tag >> 3 == number {
                    return Ok(Some(content));
                }
            }
            other => bail!("the answer has a field of wire type {other}"),
        }
    }
    Ok(None)
}

fn varint(bytes: &mut &[u8]) -> Result<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = bytes.try_get_u8()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
    }
    bail!("a number is too long")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_length_over_127_takes_two_bytes() {
        let message = encode(&[(1, b"k"), (2, &[7; 256])]);
        assert_eq!(message, [&b"\x0a\x01k\x12\x80\x02"[..], &[7; 256]].concat());
        assert_eq!(field(&message, 2).unwrap(), [7; 256]);
    }

    #[test]
    fn a_field_is_found_past_numbers_and_only_if_it_is_whole() {
        let pair = b"\x0a\x01k\x10\x96\x01\x2a\x02hi";
        assert_eq!(field(pair, PAIR_VALUE).unwrap(), b"hi");
        assert!((0..pair.len()).all(|end| field(&pair[..end], PAIR_VALUE).is_err()));
    }
}
