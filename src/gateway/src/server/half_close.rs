//! Tells a caller who has closed only its sending side, as `nc -N` does, from one who has left.
//!
//! Both look the same until something is written, which resets a socket that is closed for good.
//! Every HTTP/1 answer starts with the same byte, so that one is sent ahead to find out.

use std::io;
use std::task::Context;

use tokio::io::ReadBuf;
use tokio::net::TcpStream;

use super::socket::has_hung_up;

#[derive(Default)]
pub(super) struct HalfClose {
    /// The number of the call during which something was last written.
    answered: u32,
    is_probed: bool,
    /// Whether the next byte to be written has already gone.
    is_ahead: bool,
}

impl HalfClose {
    /// Notes a write during the call of that number, and gives whether its first byte is sent.
    pub(super) fn note_write(&mut self, call: u32) -> bool {
        self.answered = call;
        std::mem::take(&mut self.is_ahead)
    }

    /// Fails if the caller of the open `call` has left. Nothing may be waiting to be written.
    /// Once the answer has begun, it looks only when `is_due`.
    pub(super) fn check(
        &mut self,
        stream: &TcpStream,
        call: u32,
        is_due: bool,
        cx: &mut Context<'_>,
    ) -> io::Result<()> {
        let can_probe = !self.is_probed && self.answered != call;
        if can_probe {
            // Only to be woken by a hang-up: hyper does not read during a call.
            let _ = stream.poll_peek(cx, &mut ReadBuf::new(&mut [0]));
        }
        if !(can_probe || is_due) || !has_hung_up(stream) {
            return Ok(());
        }
        if can_probe {
            stream.try_write(b"H")?;
            (self.is_probed, self.is_ahead) = (true, true);
        }
        match stream.take_error()? {
            None if self.is_probed => Ok(()),
            _ => Err(io::ErrorKind::ConnectionAborted.into()),
        }
    }
}
