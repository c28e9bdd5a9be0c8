//! The bodies that nodes exchange: a JSON value, then some bytes, then a stream. The first two
//! each follow their length.

use std::io;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use http_body_util::BodyExt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use slimgate_model::Body;

pub(super) fn join(value: &impl Serialize, bytes: &[u8], rest: Body) -> Body {
    let value = serde_json::to_vec(value).expect("a message can be written to memory");
    let whole = rest.as_bytes().map_or(&[][..], |it| it);
    let mut start = BytesMut::with_capacity(8 + value.len() + bytes.len() + whole.len());
    for part in [&value[..], bytes] {
        start.put_u32(part.len() as u32);
        start.put_slice(part);
    }
    start.put_slice(whole);
    match rest.as_bytes() {
        Some(_) => start.freeze().into(),
        None => rest.after(start.freeze()),
    }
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
            let mut joined = BytesMut::from(std::mem::take(&mut self.unread));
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
