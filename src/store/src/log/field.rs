//! How our types are written inside the log's records.

use std::io::{self, Read, Write};

use raft_log::codeq::{Decode, Encode};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::damage;

/// Far above any batch. Erased flash reads as 0xff, and four of those are their own CRC-32.
const MAX_BYTES: u32 = 64 << 20;

/// A length, the CRC-32 of that length, and that many bytes of MessagePack.
///
/// A record's own checksum comes at its end, too late to vouch for a length. Unchecked, one
/// flipped bit there would read as a record that a crash cut short.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Field<T>(pub(super) T);

impl<T: Serialize> Encode for Field<T> {
    fn encode<W: Write>(&self, mut writer: W) -> io::Result<usize> {
        let body = rmp_serde::to_vec(&self.0).map_err(io::Error::other)?;
        let length = u32::try_from(body.len()).map_err(io::Error::other)?;
        let length = length.to_be_bytes();
        writer.write_all(&length)?;
        writer.write_all(&crc32fast::hash(&length).to_be_bytes())?;
        writer.write_all(&body)?;
        Ok(8 + body.len())
    }
}

impl<T: DeserializeOwned> Decode for Field<T> {
    fn decode<R: Read>(mut reader: R) -> io::Result<Self> {
        let (mut length, mut checksum) = ([0; 4], [0; 4]);
        reader.read_exact(&mut length)?;
        reader.read_exact(&mut checksum)?;
        let size = u32::from_be_bytes(length);
        if crc32fast::hash(&length).to_be_bytes() != checksum || size > MAX_BYTES {
            return Err(damage("a length in the log fails its check"));
        }
        let mut body = vec![0; size as usize];
        reader.read_exact(&mut body)?;
        match rmp_serde::from_slice(&body) {
            Ok(value) => Ok(Self(value)),
            Err(_) => Err(damage("a record of the log cannot be decoded")),
        }
    }
}
