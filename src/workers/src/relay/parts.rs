//! The bodies that nodes exchange: a JSON value, then some bytes, then a stream. The first two
//! each follow their length.

use std::io;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use futures_util::TryStreamExt;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use serde::Serialize;
use serde::de::DeserializeOwned;
use slimgate_model::Body;

/// More than this is not worth copying to save a write.
const JOINED_BYTES: usize = 64 << 10;
/// How many waiting pieces of a stream go in one write. Workers often send 32 KiB at a time.
const JOINED_PIECES: usize = 8;

pub(super) fn join(value: &impl Serialize, bytes: Bytes, rest: Body) -> Body {
    let value = serde_json::to_vec(value).expect("a message can be written to memory");
    let mut start = BytesMut::new();
    start.put_u32(value.len() as u32);
    start.put_slice(&value);
    start.put_u32(bytes.len() as u32);
    if bytes.len() > JOINED_BYTES {
        return rest.after(bytes).after(start.freeze());
    }
    start.put_slice(&bytes);
    let Some(whole) = rest.as_bytes() else {
        return in_fewer_pieces(rest.after(start.freeze()));
    };
    start.put_slice(whole);
    start.freeze().into()
}

/// HTTP/2 makes a write of each piece, and the other node wakes for each write.
fn in_fewer_pieces(body: Body) -> Body {
    let batches = body.into_data_stream().try_ready_chunks(JOINED_PIECES);
    // An error resets the stream, which discards what came just before it anyway.
    let frames = batches.map_err(|error| error.1).map_ok(|pieces| {
        Frame::data(match &pieces[..] {
            [piece] => piece.clone(),
            pieces => pieces.concat().into(),
        })
    });
    Body::new(StreamBody::new(frames))
}

pub(super) async fn split<T: DeserializeOwned>(body: Body) -> io::Result<(T, Bytes, Body)> {
    let mut reader = Reader {
        body,
        unread: Bytes::new(),
    };
    let value = serde_json::from_slice(&reader.part().await?)?;
    let bytes = reader.part().await?;
    Ok((value, bytes, reader.body.after(reader.unread)))
}

struct Reader {
    body: Body,
    unread: Bytes,
}

impl Reader {
    async fn part(&mut self) -> io::Result<Bytes> {
        let length = self.take(4).await?.get_u32();
        self.take(length as usize).await
    }

    async fn take(&mut self, length: usize) -> io::Result<Bytes> {
        if self.unread.len() < length {
            let mut joined = BytesMut::with_capacity(length);
            joined.put_slice(&self.unread);
            while joined.len() < length {
                let frame = self
                    .body
                    .frame()
                    .await
                    .ok_or(io::ErrorKind::UnexpectedEof)?;
                joined.put(
                    frame
                        .map_err(io::Error::other)?
                        .into_data()
                        .unwrap_or_default(),
                );
            }
            self.unread = joined.freeze();
        }
        Ok(self.unread.split_to(length))
    }
}
