//! Keeps this node's shelf in line with the state: fetches what it lacks, and removes the rest.
//!
//! Everything is looked at once, when the store opens. After that only the state's journal is read.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::select_all;
use openraft::LogIdOptionExt;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};

use super::download::Reader;
use super::draft::Scribe;
use super::wants::Want;
use super::{Blob, Hash, pin};
use crate::opened::Opened;
use crate::state::blobs::{self, Change};

/// The least time between two looks at the journal, so that a busy log does not keep it awake.
const PAUSE: Duration = Duration::from_millis(100);
const RETRY_PAUSE: Duration = Duration::from_secs(1);
const LAPSE_PERIOD: Duration = Duration::from_secs(2);
const PAGE: usize = 1000;
const REPAIRS_AT_ONCE: usize = 4;
/// By then the blob has been out of reach for some seconds.
const FAILURES_BEFORE_WARNING: u32 = 4;

pub(crate) async fn run(opened: &Opened) -> io::Result<Infallible> {
    // A state that is behind would not know of blobs that this node has promised to keep.
    while opened.shared.serving.read().is_none() {
        sleep(PAUSE).await;
    }
    (opened.shelf.wants).count_in(&opened.shared.metrics.missing_files);
    let repairs = (0..REPAIRS_AT_ONCE).map(|_| Box::pin(keep_repairing(opened)));
    tokio::select! {
        result = follow(opened) => result,
        result = lapse_pins(opened) => result,
        (result, ..) = select_all(repairs) => result,
    }
}

/// Waits for the next entry after those that the state has now. The wait may begin later.
fn next_entry(opened: &Opened) -> io::Result<impl Future<Output = ()>> {
    let next = opened.state.view().progress()?.applied.next_index();
    Ok(opened.machine.applied(next))
}

/// On the leader, drops the pins that nobody renews. With none, no timer runs.
async fn lapse_pins(opened: &Opened) -> io::Result<Infallible> {
    loop {
        let next_entry = next_entry(opened)?;
        if !blobs::has_lapsed(&opened.state.view(), u64::MAX)? {
            next_entry.await;
        }
        sleep(LAPSE_PERIOD).await;
        let (shared, now) = (&opened.shared, opened.shared.clock.now());
        let leads = *shared.leadership.borrow();
        if leads && blobs::has_lapsed(&opened.state.view(), now)? {
            // The next round tries again.
            let _ = pin::submit(shared, Change::Lapse).await;
        }
    }
}

async fn follow(opened: &Opened) -> io::Result<Infallible> {
    let (mut seen, mut unsettled) = (None, BTreeSet::new());
    loop {
        let next_entry = next_entry(opened)?;
        let (changes, changed) = {
            let view = opened.state.view();
            let changed = seen.map(|seen| blobs::changed_since(&view, seen));
            (blobs::changes(&view)?, changed.transpose()?.flatten())
        };
        match changed {
            Some(changed) => unsettled.extend(changed),
            None => unsettled = survey(opened).await?,
        }
        unsettled = settle(opened, unsettled).await?;
        seen = Some(changes);
        (opened.shelf.wants.changes_seen).store(changes, Ordering::SeqCst);
        sleep(PAUSE).await;
        match unsettled.is_empty() {
            true => next_entry.await,
            false => drop(timeout(RETRY_PAUSE, next_entry).await),
        }
    }
}

/// Settles every blob that the state or the shelf has, and returns those that must wait.
async fn survey(opened: &Opened) -> io::Result<BTreeSet<Hash>> {
    let (mut unsettled, mut after) = (BTreeSet::new(), None);
    loop {
        let page = blobs::all_held(&opened.state.view(), after, PAGE)?;
        after = page.last().copied();
        if after.is_none() {
            break;
        }
        unsettled.extend(settle(opened, page).await?);
    }
    let (shelf, state) = (Arc::clone(&opened.shelf), Arc::clone(&opened.state));
    let strays = spawn_blocking(move || {
        for first_byte in 0..=u8::MAX {
            let warn = |error: &io::Error| tracing::warn!(%error, "cannot list stored files");
            for hash in shelf.list(first_byte).inspect_err(warn).unwrap_or_default() {
                if blobs::held(&state.view(), &hash)?.is_none() {
                    unsettled.insert(hash);
                }
            }
        }
        Ok(unsettled)
    });
    strays.await?
}

/// Notes the blobs that are missing and removes those that nothing holds. Returns those that must
/// be looked at again.
async fn settle(
    opened: &Opened,
    hashes: impl IntoIterator<Item = Hash>,
) -> io::Result<BTreeSet<Hash>> {
    let (hashes, mut unsettled) = (Vec::from_iter(hashes), BTreeSet::new());
    if hashes.is_empty() {
        return Ok(unsettled);
    }
    let (shelf, state) = (Arc::clone(&opened.shelf), Arc::clone(&opened.state));
    let settle = move || {
        for hash in hashes {
            if blobs::held(&state.view(), &hash)?.is_some() {
                if !shelf.path(&hash).exists() {
                    shelf.wants.note_missing(hash);
                }
                continue;
            }
            shelf.wants.forget(&hash);
            match shelf.collect(&hash, &state) {
                Ok(true) => {}
                Ok(false) => drop(unsettled.insert(hash)),
                Err(error) => tracing::warn!(%hash, %error, "cannot remove a deleted file"),
            }
        }
        Ok(unsettled)
    };
    spawn_blocking(settle).await?
}

async fn keep_repairing(opened: &Opened) -> io::Result<Infallible> {
    let shelf = &opened.shelf;
    loop {
        let (hash, want) = shelf.wants.next().await;
        let held = blobs::held(&opened.state.view(), &hash)?;
        let Some(held) = held else {
            shelf.wants.forget(&hash);
            continue;
        };
        if opened.is_alone {
            continue;
        }
        if shelf.is_expected(held.ticket) {
            shelf.wants.put_off(hash, None);
            continue;
        }
        let (size, began) = (held.size, Instant::now());
        let repaired = repair(opened, Blob { hash, size }, want).await;
        if let Err(error) = &repaired
            && want.failures == FAILURES_BEFORE_WARNING
        {
            tracing::warn!(%hash, %error, "cannot get a copy of a file yet, and will keep trying");
        }
        shelf
            .wants
            .put_off(hash, repaired.err().map(|_| began.elapsed()));
    }
}

/// The good blocks of a damaged copy are a source like any other.
async fn repair(opened: &Opened, blob: Blob, want: Want) -> io::Result<()> {
    let (shelf, hash) = (&opened.shelf, blob.hash);
    if !want.is_damaged && shelf.copy(blob).await.is_ok() {
        shelf.wants.forget(&hash);
        return Ok(());
    }
    opened.shared.volumes.check_room(blob.size)?;
    let mut reader = Reader::new(opened, blob, 0..blob.size);
    let mut scribe = Scribe::start(shelf.draft().await?, drop);
    while let Some(bytes) = reader.next().await.map_err(io::Error::other)? {
        scribe.write(bytes).await?;
    }
    let draft = scribe.end().await?;
    if draft.blob() != Some(blob) {
        return Err(io::Error::other("what came is damaged: its hash differs"));
    }
    if shelf.keep(draft, blob, Arc::clone(&opened.state)).await? && want.is_damaged {
        tracing::info!(%hash, "repaired a file from a peer");
    }
    Ok(())
}
