//! The state's tables, and the form of a record in them.
//!
//! A record is a CRC-32 of its key and body, then the body in MessagePack. The checksum stays
//! with the record through snapshots and backups.

use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::damage;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Table {
    /// Single records by name, and each producer's last batch.
    Meta,
    Values,
    /// The bulk of large values.
    Pieces,
    /// Every value's key, in order of expiry.
    Expiries,
    /// The key of every value that has an expiry, in order of id.
    Expiring,
    /// References and pins.
    Blobs,
    /// These four hold the queues of async calls.
    Queues,
    Inputs,
    Statuses,
    CallIndex,
    Schedules,
}

pub(super) const TABLES: [Table; 11] = [
    Table::Meta,
    Table::Values,
    Table::Pieces,
    Table::Expiries,
    Table::Expiring,
    Table::Blobs,
    Table::Queues,
    Table::Inputs,
    Table::Statuses,
    Table::CallIndex,
    Table::Schedules,
];

/// One record as it is stored, checksum and all.
pub(crate) struct Row {
    pub(super) table: Table,
    pub(super) key: Vec<u8>,
    pub(super) record: Vec<u8>,
}

/// A whole state, one row at a time: what a snapshot sends.
pub(crate) type Rows = Box<dyn Iterator<Item = io::Result<Row>> + Send>;

impl Table {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Meta => "meta",
            Self::Values => "values",
            Self::Pieces => "pieces",
            Self::Expiries => "expiries",
            Self::Expiring => "expiring",
            Self::Blobs => "blobs",
            Self::Queues => "queues",
            Self::Inputs => "inputs",
            Self::Statuses => "statuses",
            Self::CallIndex => "call-index",
            Self::Schedules => "schedules",
        }
    }

    pub(super) fn unseal<T: DeserializeOwned>(self, key: &[u8], record: &[u8]) -> io::Result<T> {
        record
            .split_first_chunk()
            .filter(|(stored, body)| **stored == checksum(key, body))
            .and_then(|(_, body)| rmp_serde::from_slice(body).ok())
            .ok_or_else(|| damage(format_args!("a record of `{}` is damaged", self.name())))
    }
}

pub(super) fn seal(key: &[u8], body: &impl Serialize) -> Vec<u8> {
    let mut record = Vec::with_capacity(32);
    record.extend([0; 4]);
    rmp_serde::encode::write(&mut record, body).expect("a record can be written to memory");
    let checksum = checksum(key, &record[4..]);
    record[..4].copy_from_slice(&checksum);
    record
}

fn checksum(key: &[u8], body: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(key);
    hasher.update(body);
    hasher.finalize().to_be_bytes()
}
