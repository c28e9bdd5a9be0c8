//! The name of some bytes.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::space::file_cost;

/// The BLAKE3 hash of a blob's bytes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Hash(#[serde(with = "serde_bytes")] pub(crate) [u8; 32]);

impl Hash {
    pub(crate) fn from_hex(text: &str) -> Option<Self> {
        Some(Self(blake3::Hash::from_hex(text).ok()?.into()))
    }
}

impl fmt::Display for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&blake3::Hash::from(self.0).to_hex())
    }
}

impl fmt::Debug for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Bytes that are kept outside the log, for as long as the state refers to them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blob {
    /// Equal bytes are stored once.
    pub hash: Hash,
    /// Their length.
    pub size: u64,
}

impl Blob {
    /// What each holder of a reference adds to the account.
    pub(crate) fn cost(&self) -> u64 {
        file_cost(self.size)
    }
}
