//! When the leader holds a call back, so that the next can carry more.
//!
//! No commit waits for such a call while a quorum is quicker, and a read at any follower ends the wait.

use std::time::Duration;

use futures_util::{Stream, StreamExt, stream};
use openraft::raft::AppendEntriesRequest;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::log::{APPEND_BYTES, size};
use crate::raft::Types;

/// How long word of a commit waits for entries to travel with.
const NOTICE_DELAY: Duration = Duration::from_millis(2);
/// How long a follower rests after a quorum has done without it.
const REST: Duration = Duration::from_millis(4);

type Append = AppendEntriesRequest<Types>;

/// Changes whenever a follower begins a read, for which it must catch up.
pub(crate) type Hurry = watch::Receiver<()>;

/// Drops a request that only tells of a commit, if the next follows soon and tells of it too. That
/// halves the calls under load. A heartbeat is the first of its stream, and never waits.
pub(super) fn merge_notices(
    requests: impl Stream<Item = Append> + Unpin,
    hurry: Hurry,
) -> impl Stream<Item = Append> {
    let start = (requests.fuse(), hurry, true);
    stream::unfold(start, |(mut requests, mut hurry, is_first)| async move {
        let mut request = requests.next().await?;
        if !is_first && request.entries.is_empty() {
            let mut delay = std::pin::pin!(sleep(NOTICE_DELAY));
            while request.entries.is_empty() {
                tokio::select! {
                    biased;
                    Some(next) = requests.next() => request = next,
                    _ = hurry.changed() => break,
                    () = &mut delay => break,
                }
            }
        }
        Some((request, (requests, hurry, false)))
    })
}

/// The index of the request's last entry, unless it has so many that the follower may be behind.
pub(super) fn end_if_small(request: &Append) -> Option<u64> {
    let bytes: usize = request.entries.iter().map(|it| size(&it.payload)).sum();
    let is_small = bytes < APPEND_BYTES / 2 && request.entries.len() < 100;
    Some(request.entries.last().filter(|_| is_small)?.log_id.index)
}

/// For a follower whose answer came after a quorum's. It then takes several entries in one sync,
/// and if a quicker one stalls or dies, its next answer is in time and it rests no more.
pub(super) async fn rest(hurry: &mut Hurry) {
    drop(timeout(REST, hurry.changed()).await);
}
