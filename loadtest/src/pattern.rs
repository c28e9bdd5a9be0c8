//! Bodies of any length whose every byte can be checked at the speed of memory.

use std::convert::Infallible;
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use axum::body::Body;
use bytes::Bytes;

/// A prime, so that a lost or repeated buffer of a round size shifts the pattern.
const PERIOD: usize = 65_521;

static BLOCK: LazyLock<String> = LazyLock::new(|| text(PERIOD));

/// Hexadecimal digits that do not repeat, and are safe inside any configuration file.
pub(crate) fn text(length: usize) -> String {
    let words = (1u64..).map(|n| format!("{:016x}", n.wrapping_mul(0x9e37_79b9_7f4a_7c15)));
    let mut text: String = words.take(length.div_ceil(16)).collect();
    text.truncate(length);
    text
}

/// The first `length` bytes of the pattern.
pub(crate) fn pieces(length: u64) -> impl Iterator<Item = &'static [u8]> {
    let piece = move |at: u64| &BLOCK.as_bytes()[..(length - at).min(PERIOD as u64) as usize];
    (0..length).step_by(PERIOD).map(piece)
}

/// A streamed body of `length` bytes.
pub(crate) fn body(length: u64) -> Body {
    let pieces = pieces(length).map(|piece| Ok::<_, Infallible>(Bytes::from_static(piece)));
    Body::from_stream(futures_util::stream::iter(pieces))
}

/// Follows a [`body`] as it arrives.
#[derive(Default)]
pub(crate) struct Checker {
    received: u64,
}

impl Checker {
    pub(crate) fn check(&mut self, mut piece: &[u8]) -> Result<()> {
        while !piece.is_empty() {
            let expected = &BLOCK.as_bytes()[(self.received % PERIOD as u64) as usize..];
            let (now, later) = piece.split_at(piece.len().min(expected.len()));
            ensure!(
                expected.starts_with(now),
                "wrong bytes after {}",
                self.received
            );
            self.received += now.len() as u64;
            piece = later;
        }
        Ok(())
    }

    pub(crate) fn finish(self, length: u64) -> Result<()> {
        ensure!(
            self.received == length,
            "received {} of {length} bytes",
            self.received
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(bytes: &[u8]) -> Result<()> {
        let mut checker = Checker::default();
        bytes
            .chunks(7000)
            .try_for_each(|piece| checker.check(piece))?;
        checker.finish(200_000)
    }

    #[tokio::test]
    async fn only_the_whole_right_body_passes() {
        let mut bytes = axum::body::to_bytes(body(200_000), usize::MAX)
            .await
            .unwrap()
            .to_vec();
        check(&bytes).unwrap();
        assert!(check(&bytes[..199_999]).is_err());
        bytes[150_000] ^= 1;
        assert!(check(&bytes).is_err());
    }
}
