//! Reads into the thread's one buffer.
//!
//! That stays in the CPU's cache for as long as callers take their bytes at once, and a download or
//! a tunnel holds no memory while it waits.

use std::cell::RefCell;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{BufMut, Bytes, BytesMut};
use tokio::io::AsyncRead;
use tokio_util::io::poll_read_buf;

/// The most that is read at once.
const READ_BYTES: usize = 256 << 10;
/// A smaller read is copied out, so that a few bytes for a slow caller do not pin a whole buffer.
const SHARED_BYTES: usize = 32 << 10;

thread_local!(static BUFFER: RefCell<BytesMut> = RefCell::default());

/// Up to `most` bytes, or `None` if the connection has ended.
pub(crate) fn poll_read(
    stream: &mut (impl AsyncRead + Unpin),
    cx: &mut Context<'_>,
    most: u64,
) -> Poll<Option<Bytes>> {
    BUFFER.with_borrow_mut(|buffer| {
        if !buffer.try_reclaim(READ_BYTES) && buffer.capacity() < SHARED_BYTES {
            *buffer = BytesMut::with_capacity(READ_BYTES);
        }
        let mut room = buffer.limit(most.try_into().unwrap_or(usize::MAX));
        Poll::Ready(
            match ready!(poll_read_buf(Pin::new(stream), cx, &mut room)) {
                Ok(SHARED_BYTES..) => Some(buffer.split().freeze()),
                Ok(1..) => {
                    let bytes = Bytes::copy_from_slice(buffer);
                    buffer.clear();
                    Some(bytes)
                }
                _ => None,
            },
        )
    })
}
