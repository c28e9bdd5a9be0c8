//! A file is a value that may refer to a blob. Ids, expiry, revisions and lists are the values'.

use std::io;

use bytes::Bytes;

use super::{Progress, View, blobs, values};
use crate::command::Outcome;
use crate::error::damage;
use crate::files::Content;
use crate::key::Key;
use crate::space::Kind;
use crate::{Blob, Claim, File, Space};

pub(crate) fn parse(value: &[u8]) -> io::Result<File> {
    rmp_serde::from_slice(value).map_err(|_| damage("the record of a file is damaged"))
}

/// The blob of the file at `key`, expired or not.
fn blob(view: &View, key: &Key) -> io::Result<Option<Blob>> {
    if key.space != Space::Files {
        return Ok(None);
    }
    let file = values::value(view, key)?.map(|value| parse(&value.bytes));
    Ok(file.transpose()?.and_then(|file| match file.content {
        Content::Blob(blob) => Some(blob),
        Content::Inline(_) => None,
    }))
}

fn release(view: &mut View, progress: &mut Progress, blob: Option<Blob>) -> io::Result<()> {
    blob.map_or(Ok(()), |blob| {
        progress.account.release(Kind::Files, blob.cost());
        blobs::release(view, &blob)
    })
}

pub(super) fn put(
    view: &mut View,
    progress: &mut Progress,
    key: &Key,
    file: Bytes,
    claim: Option<Claim>,
    expiry: Option<u64>,
) -> io::Result<Outcome> {
    if let Some(claim) = &claim
        && !blobs::is_pinned(view, claim)?
    {
        return Ok(Outcome::Done);
    }
    let old = blob(view, key)?;
    // The record may use the room that the pin has kept for it, and that of the blob it replaces.
    let room = claim.map_or(0, |_| blobs::RECORD_ROOM) + old.map_or(0, |old| old.cost());
    progress.account.release(Kind::Files, room);
    let put = values::put(view, progress, key, file, expiry)?;
    progress.account.add(Kind::Files, room);
    let revision = match put {
        Ok(revision) => revision,
        Err(full) => return Ok(Outcome::Full(full)),
    };
    if let Some(claim) = &claim {
        blobs::adopt(view, progress, claim)?;
        progress.account.add(Kind::Files, claim.blob.cost());
    }
    release(view, progress, old)?;
    Ok(Outcome::Stored(revision))
}

/// Lets go of the blob of a value that is about to be removed, if it has one.
pub(super) fn before_removal(
    view: &mut View,
    progress: &mut Progress,
    key: &Key,
) -> io::Result<()> {
    let old = blob(view, key)?;
    release(view, progress, old)
}
