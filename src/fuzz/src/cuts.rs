//! Bytes that arrive in pieces, as they do from a socket.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use proptest::prelude::*;
use tokio::io::{AsyncRead, ReadBuf};

/// The sizes of the pieces, which repeat. The default is one piece.
#[derive(Clone, Debug, Default)]
pub struct Cuts(Vec<usize>);

/// From a byte at a time to a few hundred.
pub fn cuts() -> impl Strategy<Value = Cuts> {
    prop::collection::vec(prop_oneof![1..4_usize, 1..300_usize], 1..5).prop_map(Cuts)
}

impl Cuts {
    /// Cuts `bytes` up. No piece is empty.
    pub fn of(&self, bytes: &[u8]) -> Pieces {
        let (mut rest, mut sizes) = (Bytes::copy_from_slice(bytes), self.0.iter().cycle());
        let piece = || {
            let size = sizes.next().map_or(rest.len(), |&it| it.min(rest.len()));
            (size > 0).then(|| rest.split_to(size))
        };
        Pieces(std::iter::from_fn(piece).collect())
    }
}

/// Gives one piece at a time, as an iterator or as a reader.
#[derive(Debug)]
pub struct Pieces(VecDeque<Bytes>);

impl Iterator for Pieces {
    type Item = Bytes;

    fn next(&mut self) -> Option<Bytes> {
        self.0.pop_front()
    }
}

impl AsyncRead for Pieces {
    fn poll_read(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if let Some(piece) = self.0.front_mut() {
            buffer.put_slice(&piece.split_to(piece.len().min(buffer.remaining())));
        }
        self.0.pop_front_if(|piece| piece.is_empty());
        Poll::Ready(Ok(()))
    }
}
