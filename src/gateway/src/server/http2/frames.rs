//! Follows the frames that a caller sends, for what hyper does not tell: a head that is
//! unfinished, and streams that are reset as fast as they are opened.

use tokio::time::Instant;

use super::PREFACE;

const HEADER_BYTES: usize = 9;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const CONTINUATION: u8 = 9;
const END_HEADERS: u8 = 4;

/// A reset adds two to the debt and a new stream takes one away. So cancelling up to half of all
/// calls is free, and cancelling every call is allowed this many times, and then at this rate.
const MAX_DEBT: f32 = 1000.0;
const FORGIVEN_PER_SECOND: f32 = 100.0;

pub(super) struct Frames {
    header: [u8; HEADER_BYTES],
    /// How much of `header` has come.
    filled: usize,
    /// How much of the payload is still to come.
    remaining: usize,
    /// Whether more frames must come: those of a head, or the settings after the preface.
    is_continued: bool,
    debt: f32,
    last_reset: Instant,
}

impl Frames {
    pub(super) fn new() -> Self {
        Self {
            header: [0; HEADER_BYTES],
            // The preface is skipped like a payload.
            filled: HEADER_BYTES,
            remaining: PREFACE.len(),
            is_continued: true,
            debt: 0.0,
            last_reset: Instant::now(),
        }
    }

    pub(super) fn follow(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            if self.filled < HEADER_BYTES {
                let (part, rest) = bytes.split_at(bytes.len().min(HEADER_BYTES - self.filled));
                self.header[self.filled..][..part.len()].copy_from_slice(part);
                (self.filled, bytes) = (self.filled + part.len(), rest);
                if self.filled < HEADER_BYTES {
                    return;
                }
                self.begin_frame();
            }
            let skipped = self.remaining.min(bytes.len());
            (self.remaining, bytes) = (self.remaining - skipped, &bytes[skipped..]);
            if self.remaining == 0 {
                self.filled = 0;
            }
        }
    }

    fn begin_frame(&mut self) {
        let [a, b, c, kind, flags, ..] = self.header;
        self.remaining = u32::from_be_bytes([0, a, b, c]) as usize;
        self.is_continued = matches!(kind, HEADERS | CONTINUATION) && flags & END_HEADERS == 0;
        if kind == HEADERS {
            self.debt = (self.debt - 1.0).max(0.0);
        } else if kind == RST_STREAM {
            let now = Instant::now();
            let pause = now - std::mem::replace(&mut self.last_reset, now);
            self.debt = (self.debt - pause.as_secs_f32() * FORGIVEN_PER_SECOND).max(0.0) + 2.0;
        }
    }

    pub(super) fn is_in_head(&self) -> bool {
        self.is_continued || self.filled > 3 && matches!(self.header[3], HEADERS | CONTINUATION)
    }

    pub(super) fn resets_too_often(&self) -> bool {
        self.debt > MAX_DEBT
    }
}

#[cfg(test)]
mod properties {
    use proptest::prelude::*;
    use slimgate_fuzz::{cuts, seeded};

    use super::*;

    proptest! {
        #![proptest_config(seeded(300))]

        #[test]
        fn an_unfinished_head_shows_however_the_frames_are_cut(
            sent in prop::collection::vec((0..11_u8, any::<u8>(), prop_oneof![0..3_u32, 250..260_u32]), 1..5),
            cuts in cuts(),
        ) {
            let mut frames = Frames::new();
            cuts.of(PREFACE).for_each(|piece| frames.follow(&piece));
            prop_assert!(frames.is_in_head());
            for (kind, flags, length) in sent {
                let mut frame = [&length.to_be_bytes()[1..], &[kind, flags, 0, 0, 0, 1]].concat();
                // A payload that would pass for heads, if a length were misread.
                frame.resize(HEADER_BYTES + length as usize, HEADERS);
                let (last, most) = frame.split_last().unwrap();
                let is_head = matches!(kind, HEADERS | CONTINUATION);
                cuts.of(most).for_each(|piece| frames.follow(&piece));
                prop_assert!(frames.is_in_head() || !is_head);
                frames.follow(&[*last]);
                prop_assert_eq!(frames.is_in_head(), is_head && flags & END_HEADERS == 0);
            }
        }
    }
}
