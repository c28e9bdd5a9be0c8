//! Tells a write that a crash tore from damage to what was synced.

use std::fs::{self, OpenOptions};
use std::io;
use std::path::{Path, PathBuf};

use raft_log::codeq::Decode;
use raft_log::{RaftLogRecord, chunked_wal};

use super::Format;
use crate::error::damage;

/// Cuts a bad record off the end of the log, if nothing valid follows it.
pub(super) fn drop_if_torn(folder: &Path) -> io::Result<()> {
    let Some(path) = last_chunk(folder)? else {
        return Ok(());
    };
    let bytes = fs::read(&path)?;
    let mut tail = &bytes[..];
    while let Ok(rest) = skip_record(tail) {
        tail = rest;
    }
    if tail.is_empty() {
        return Ok(());
    }
    let offset = bytes.len() - tail.len();
    if !is_torn(tail) {
        return Err(damage(format_args!(
            "{} has a bad record at byte {offset}, with valid ones after it",
            path.display()
        )));
    }
    tracing::warn!(file = %path.display(), bytes = tail.len(), "dropped the torn end of the log");
    let file = OpenOptions::new().write(true).open(&path)?;
    file.set_len(offset as u64)?;
    file.sync_all()
}

/// Whether `tail`, which starts with a bad record, is no more than an unfinished write.
fn is_torn(tail: &[u8]) -> bool {
    // A file system may grow a file before it fills it.
    let zeros = tail.iter().rev().take_while(|&&byte| byte == 0).count();
    let written = tail.len() - zeros;
    // Lengths are checked, so a record that runs past the end was cut. Its inside is not
    // searched, since a stored value may itself look like a record.
    let cut = skip_record(&tail[..written])
        .is_err_and(|error| error.kind() == io::ErrorKind::UnexpectedEof);
    // A record starts with its type, a small big-endian number.
    let valid = |at| tail[at..].starts_with(&[0; 3]) && skip_record(&tail[at..]).is_ok();
    cut || !(1..written).any(valid)
}

fn skip_record(mut bytes: &[u8]) -> io::Result<&[u8]> {
    RaftLogRecord::<Format>::decode(&mut bytes)?;
    Ok(bytes)
}

/// The last file with anything in it: the next is created before this one is fully written.
pub(super) fn last_chunk(folder: &Path) -> io::Result<Option<PathBuf>> {
    let mut last = None;
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name();
        if let Ok(offset) = chunked_wal::Config::parse_chunk_file_name(&name.to_string_lossy())
            && entry.metadata()?.len() > 0
        {
            last = last.max(Some((offset, entry.path())));
        }
    }
    Ok(last.map(|(_, path)| path))
}
