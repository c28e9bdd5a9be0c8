//! The wrapping that tells our commands from any other payload in the log.
//!
//! `SLDC/1`, a command id (one byte), the body's length (four bytes, big-endian), the body.

use std::io;

use bytes::Bytes;

use crate::command::Batch;

/// The name of the command format. A release that changes the format changes the name.
pub const PROTOCOL: &str = "SLDC/1";

const BATCH: u8 = 1;
const HEADER: usize = PROTOCOL.len() + 5;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Opened {
    Batch(Batch),
    /// Not an envelope, or not a whole one. Every node skips it alike.
    Foreign {
        command_id: Option<u8>,
    },
}

pub(crate) fn seal(batch: &Batch) -> Bytes {
    let size: usize = batch.mutations.iter().map(|one| one.size()).sum();
    let mut bytes = Vec::with_capacity(HEADER + 64 + size);
    bytes.extend(PROTOCOL.as_bytes());
    bytes.extend([BATCH, 0, 0, 0, 0]);
    rmp_serde::encode::write(&mut bytes, batch).expect("a batch can be written to memory");
    let length = (bytes.len() - HEADER) as u32;
    bytes[HEADER - 4..HEADER].copy_from_slice(&length.to_be_bytes());
    bytes.into()
}

/// Fails on a whole envelope whose command this release does not know. Another node may know it,
/// so skipping it would let their states part.
pub(crate) fn open(payload: &[u8]) -> io::Result<Opened> {
    let Some(&[command_id, a, b, c, d, ref body @ ..]) = payload.strip_prefix(PROTOCOL.as_bytes())
    else {
        return Ok(Opened::Foreign { command_id: None });
    };
    if u32::from_be_bytes([a, b, c, d]) as usize != body.len() {
        let command_id = Some(command_id);
        return Ok(Opened::Foreign { command_id });
    }
    // The decoder's own message is left out: it may quote a stored value.
    match rmp_serde::from_slice(body) {
        Ok(batch) if command_id == BATCH => Ok(Opened::Batch(batch)),
        _ => Err(io::Error::new(
            io::ErrorKind::Unsupported,
            "the log holds a command that this release does not know; run the release that wrote it",
        )),
    }
}
