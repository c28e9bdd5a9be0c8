//! A snapshot's way to a follower: an [`Offer`], frames of rows, an empty frame, and the answer.
//!
//! The follower gathers the rows in a file first. Raft halts at a failed install, so a connection
//! that breaks must not be able to cause one.

use std::fs::File;
use std::io::{self, BufReader, Seek, Write};
use std::time::Duration;

use openraft::raft::SnapshotResponse;
use slimgate_peer::Wire;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::message::{Offer, Opening, decode, encode};
use crate::opened::Opened;
use crate::raft::{Snapshot, Types, Vote};
use crate::retention::MAX_HOLD;
use crate::state::Row;

const FRAME_DEADLINE: Duration = Duration::from_secs(20);
/// While it installs, the follower sends an empty frame this often.
const STILL_HERE_PERIOD: Duration = Duration::from_secs(2);

pub(super) async fn send(
    mut wire: Wire,
    cluster: Option<u64>,
    vote: Vote,
    snapshot: Snapshot,
) -> io::Result<SnapshotResponse<Types>> {
    let (meta, mut rows) = (snapshot.meta, snapshot.snapshot);
    let whole = async move {
        let mut frame = encode(&Opening::Snapshot(Offer {
            cluster,
            vote,
            meta,
        }));
        while !frame.is_empty() {
            timeout(FRAME_DEADLINE, wire.send(&frame)).await??;
            let read =
                spawn_blocking(|| Row::next_frame(&mut rows).map(|frame| (frame.into(), rows)));
            (frame, rows) = read.await??;
        }
        // The state file may reuse their pages from here on.
        drop(rows);
        timeout(FRAME_DEADLINE, wire.send(&[])).await??;
        while frame.is_empty() {
            frame = timeout(FRAME_DEADLINE, wire.receive()).await??;
        }
        decode(&frame)
    };
    timeout(MAX_HOLD, whole).await?
}

pub(super) async fn receive(opened: &Opened, offer: Offer, mut wire: Wire) -> io::Result<()> {
    if !opened.join(offer.cluster).await? {
        return Err(io::Error::other("it comes from another cluster"));
    }
    let _restoring = opened.begin_restore()?;
    let mut file = opened.folder.scratch_file()?;
    loop {
        let frame = timeout(FRAME_DEADLINE, wire.receive()).await??;
        if frame.is_empty() {
            break;
        }
        let keep = move || {
            Row::all_in(&frame[..]).try_for_each(|row| row?.check())?;
            file.write_all(&frame).map(|()| file)
        };
        file = spawn_blocking(keep).await??;
    }
    file.rewind()?;
    let snapshot = Snapshot {
        meta: offer.meta,
        snapshot: Box::new(Row::all_in(BufReader::<File>::new(file))),
    };
    let mut install = Box::pin(opened.raft.install_full_snapshot(offer.vote, snapshot));
    let response = loop {
        match timeout(STILL_HERE_PERIOD, &mut install).await {
            Ok(response) => break response.map_err(io::Error::other)?,
            // The install goes on even if the leader has left.
            Err(_) => drop(timeout(FRAME_DEADLINE, wire.send(&[])).await),
        }
    };
    tracing::info!("received a snapshot from the leader");
    timeout(FRAME_DEADLINE, wire.send(&encode(&response))).await?
}
