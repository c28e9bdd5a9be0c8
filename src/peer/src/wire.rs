//! Frames on a connection: a length and a tag, four big-endian bytes each, then the body.

use std::io;

use bytes::{BufMut, Bytes};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, BufWriter};
use tokio::io::{ReadHalf, WriteHalf};
use tokio::sync::mpsc;

/// Well above the largest batch.
const MAX_FRAME_BYTES: usize = 16 << 20;
const BUFFER_BYTES: usize = 32 << 10;

/// What a connection runs over: TCP, or TLS.
pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

/// A connection that carries bytes with no frames, for a protocol of its user's.
pub type Tunnel = Box<dyn Socket>;

/// An answer has the tag of its call.
pub(crate) type Frame = (u32, Bytes);

/// A connection that carries frames. Its user sets the deadlines.
pub struct Wire {
    pub(crate) reader: Reader,
    pub(crate) writer: Writer,
}

pub(crate) struct Reader(pub(crate) BufReader<ReadHalf<Box<dyn Socket>>>);
pub(crate) struct Writer(BufWriter<WriteHalf<Box<dyn Socket>>>);

impl Wire {
    pub(crate) fn new(socket: Box<dyn Socket>) -> Self {
        let (reader, writer) = tokio::io::split(socket);
        Self {
            reader: Reader(BufReader::with_capacity(BUFFER_BYTES, reader)),
            writer: Writer(BufWriter::with_capacity(BUFFER_BYTES, writer)),
        }
    }

    /// The reader keeps its buffer, which may hold bytes that came with the handshake.
    pub(crate) fn into_tunnel(self) -> Tunnel {
        Box::new(tokio::io::join(self.reader.0, self.writer.0.into_inner()))
    }

    /// Sends one frame.
    pub async fn send(&mut self, body: &[u8]) -> io::Result<()> {
        self.writer.frame(0, body).await?;
        self.writer.0.flush().await
    }

    /// Waits for the next frame.
    pub async fn receive(&mut self) -> io::Result<Bytes> {
        Ok(self.reader.frame().await?.1)
    }
}

impl Reader {
    pub(crate) async fn frame(&mut self) -> io::Result<Frame> {
        let length = checked(self.0.read_u32().await? as usize)?;
        let tag = self.0.read_u32().await?;
        let mut body = Vec::with_capacity(length);
        while body.len() < length {
            let missing = length - body.len();
            if self.0.read_buf(&mut (&mut body).limit(missing)).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        Ok((tag, body.into()))
    }
}

impl Writer {
    /// Sends bytes that are not a frame.
    pub(crate) async fn plain(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all(bytes).await?;
        self.0.flush().await
    }

    pub(crate) async fn close(&mut self) -> io::Result<()> {
        self.0.shutdown().await
    }

    /// Sends frames until their senders are gone. Those that wait together share a write.
    pub(crate) async fn drain(&mut self, mut frames: mpsc::Receiver<Frame>) -> io::Result<()> {
        while let Some((tag, body)) = frames.recv().await {
            self.frame(tag, &body).await?;
            if frames.is_empty() {
                self.0.flush().await?;
            }
        }
        Ok(())
    }

    async fn frame(&mut self, tag: u32, body: &[u8]) -> io::Result<()> {
        self.0.write_u32(checked(body.len())? as u32).await?;
        self.0.write_u32(tag).await?;
        self.0.write_all(body).await
    }
}

fn checked(length: usize) -> io::Result<usize> {
    match length {
        ..=MAX_FRAME_BYTES => Ok(length),
        _ => Err(io::Error::other("a frame is over 16 MiB")),
    }
}

#[cfg(test)]
mod properties {
    use proptest::prelude::*;
    use slimgate_fuzz::{Cuts, block_on, cuts, damaged, seeded};

    use super::*;

    fn frames() -> impl Strategy<Value = Vec<Frame>> {
        let body = prop_oneof![9 => 0..20_usize, 1 => BUFFER_BYTES - 9..BUFFER_BYTES + 9];
        let body = body.prop_map(|length| Bytes::from_iter((0..length).map(|it| it as u8)));
        prop::collection::vec((any::<u32>(), body), 0..4)
    }

    fn written(frames: &[Frame]) -> Vec<u8> {
        let (ours, mut theirs) = tokio::io::duplex(1 << 20);
        let (mut wire, mut bytes) = (Wire::new(Box::new(ours)), Vec::new());
        block_on(async {
            for (tag, body) in frames {
                wire.writer.frame(*tag, body).await.unwrap();
            }
            wire.writer.close().await.unwrap();
            theirs.read_to_end(&mut bytes).await.unwrap();
        });
        bytes
    }

    fn read(bytes: &[u8], cuts: &Cuts) -> Vec<Frame> {
        let mut wire = Wire::new(Box::new(tokio::io::join(cuts.of(bytes), tokio::io::sink())));
        let mut frames = Vec::new();
        while let Ok(frame) = block_on(wire.reader.frame()) {
            frames.push(frame);
        }
        frames
    }

    proptest! {
        #![proptest_config(seeded(100))]

        #[test]
        fn frames_arrive_however_they_are_cut(frames in frames(), cuts in cuts()) {
            prop_assert!(read(&written(&frames), &cuts) == frames);
        }

        #[test]
        fn a_frame_is_given_only_when_all_of_it_has_come(
            bytes in damaged(frames().prop_map(|it| written(&it))),
            cuts in cuts(),
        ) {
            let frames = read(&bytes, &cuts);
            prop_assert!(bytes.starts_with(&written(&frames)));
            prop_assert!(frames == read(&bytes, &Cuts::default()));
        }
    }
}
