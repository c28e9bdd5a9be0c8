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
/// Twice the largest message that a worker sends or is sent.
const MAX_PART_BYTES: usize = 128 << 20;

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
        match self.take(4).await?.get_u32() as usize {
            length @ ..=MAX_PART_BYTES => self.take(length).await,
            _ => Err(io::ErrorKind::InvalidData.into()),
        }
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

#[cfg(test)]
mod properties {
    use proptest::prelude::*;
    use slimgate_fuzz::{Cuts, block_on, cuts, damaged, seeded};

    use super::*;

    type Parts = (String, Vec<u8>, Vec<u8>);

    fn streamed(bytes: &[u8], cuts: &Cuts) -> Body {
        let frames = cuts.of(bytes).map(|it| io::Result::Ok(Frame::data(it)));
        Body::new(StreamBody::new(futures_util::stream::iter(frames)))
    }

    fn whole(body: Body) -> Vec<u8> {
        block_on(body.collect()).unwrap().to_bytes().into()
    }

    fn joined((value, bytes, rest): Parts, cuts: &Cuts) -> Vec<u8> {
        whole(join(&value, bytes.into(), streamed(&rest, cuts)))
    }

    fn read(bytes: &[u8], cuts: &Cuts) -> io::Result<Parts> {
        let (value, bytes, rest) = block_on(split(streamed(bytes, cuts)))?;
        Ok((value, bytes.into(), whole(rest)))
    }

    #[test]
    fn a_length_that_no_part_has_is_refused_at_once() {
        let error = read(&[0xff; 8], &Cuts::default()).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::InvalidData);
    }

    proptest! {
        #![proptest_config(seeded(200))]

        #[test]
        fn parts_arrive_however_they_are_cut(
            mut parts in any::<Parts>(),
            is_large in prop::bool::weighted(0.05),
            (sent, received) in (cuts(), cuts()),
        ) {
            if is_large {
                parts.1.resize(JOINED_BYTES + 1, 7);
            }
            prop_assert!(read(&joined(parts.clone(), &sent), &received).unwrap() == parts);
        }

        #[test]
        fn damaged_parts_read_the_same_however_they_are_cut(
            bytes in damaged(any::<Parts>().prop_map(|it| joined(it, &Cuts::default()))),
            cuts in cuts(),
        ) {
            prop_assert_eq!(read(&bytes, &cuts).ok(), read(&bytes, &Cuts::default()).ok());
        }
    }
}
