//! Tells a caller who has closed only its sending side, as `nc -N` does, from one who has left.
//!
//! Both look the same until something is written, which resets a socket that is closed for good.
//! Every HTTP/1 answer starts with the same bytes, so those are sent ahead, one by one, to find
//! out. Once the answer has begun, its own writes do that.

use std::io;
use std::task::Context;
use std::time::Duration;

use tokio::io::ReadBuf;
use tokio::net::TcpStream;
use tokio::time::Instant;

use super::socket::has_hung_up;

const START: &[u8] = b"HTTP/1.";
/// The pause after the first byte. It doubles with each, so that they last for about a minute.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
/// A caller who hangs up during its answer counts as gone once nothing is written for this long.
const SILENCE: Duration = Duration::from_millis(1200);

#[derive(Default)]
pub(super) struct HalfClose {
    /// The number of the call during which something was last written.
    answered: u32,
    /// How many of the next bytes to be written have already gone.
    ahead: usize,
    /// When the last of those went. With this, the caller hung up before its answer began.
    probed_at: Option<Instant>,
    /// When a hang-up was first seen after the last write.
    silent_since: Option<Instant>,
}

impl HalfClose {
    /// Notes a write of `length` bytes during the call of that number, and gives how many of them
    /// are already sent.
    pub(super) fn note_write(&mut self, call: u32, length: usize) -> usize {
        (self.answered, self.silent_since) = (call, None);
        let sent = self.ahead.min(length);
        self.ahead -= sent;
        sent
    }

    /// Fails if the caller of the open `call` has left. Nothing may be waiting to be written.
    /// After the first byte, it looks only when `is_due`.
    pub(super) fn check(
        &mut self,
        stream: &TcpStream,
        call: u32,
        is_due: bool,
        cx: &mut Context<'_>,
    ) -> io::Result<()> {
        let is_unanswered = self.answered != call;
        let is_first = is_unanswered && self.ahead == 0;
        if is_first {
            // Only to be woken by a hang-up: hyper does not read during a call.
            let _ = stream.poll_peek(cx, &mut ReadBuf::new(&mut [0]));
        }
        if !(is_first || is_due) || !has_hung_up(stream) {
            return Ok(());
        }
        if is_unanswered {
            self.probe(stream)?;
        }
        let is_given_up = !is_unanswered
            && self.probed_at.is_none()
            && self.silent_since.get_or_insert_with(Instant::now).elapsed() >= SILENCE;
        match stream.take_error()? {
            None if !is_given_up => Ok(()),
            _ => Err(io::ErrorKind::ConnectionAborted.into()),
        }
    }

    /// One byte is not enough: a caller may read it, and leave later without another sign.
    fn probe(&mut self, stream: &TcpStream) -> io::Result<()> {
        let is_early = |at: Instant| at.elapsed() < FIRST_PAUSE * (1 << self.ahead) / 2;
        if self.ahead == START.len() || self.ahead > 0 && self.probed_at.is_some_and(is_early) {
            return Ok(());
        }
        match stream.try_write(&START[self.ahead..=self.ahead]) {
            Ok(sent) => (self.ahead, self.probed_at) = (self.ahead + sent, Some(Instant::now())),
            // The answer before this one is still on its way, and does the same job.
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }
}
