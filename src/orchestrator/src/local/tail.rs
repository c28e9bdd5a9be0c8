//! Reading a log's files while the supervisor adds to them, and moves a full one aside.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use futures_util::{Stream, stream};
use hyper::body::Bytes;
use tokio::fs::File;
use tokio::io::AsyncReadExt;
use tokio::time::sleep;

const RECHECK: Duration = Duration::from_millis(50);
const PIECE_BYTES: usize = 64 << 10;

/// A file and its inode.
type Open = (File, u64);

/// All that `files` hold, the older first, and all that is added while `may_grow` says so.
pub(super) fn follow(
    files: [PathBuf; 2],
    may_grow: impl Fn() -> bool + Send + Sync + 'static,
) -> impl Stream<Item = io::Result<Bytes>> + Send {
    let tail = Tail {
        files,
        may_grow: Box::new(may_grow),
        current: None,
        next: None,
        is_complete: false,
    };
    stream::try_unfold(tail, |mut tail| async move {
        Ok(tail.piece().await?.map(|it| (it, tail)))
    })
}

struct Tail {
    files: [PathBuf; 2],
    may_grow: Box<dyn Fn() -> bool + Send + Sync>,
    current: Option<Open>,
    next: Option<Open>,
    is_complete: bool,
}

impl Tail {
    /// A file is read once more after it is known to have its last byte.
    async fn piece(&mut self) -> io::Result<Option<Bytes>> {
        let mut piece = Vec::with_capacity(PIECE_BYTES);
        loop {
            if let Some((file, _)) = &mut self.current
                && file.read_buf(&mut piece).await? > 0
            {
                return Ok(Some(piece.into()));
            }
            if self.next.is_some() {
                self.current = self.next.take();
                continue;
            }
            if self.is_complete {
                return Ok(None);
            }
            let may_grow = (self.may_grow)();
            self.next = successor(&self.files, self.current.as_ref().map(|it| it.1)).await?;
            match (&self.next, may_grow) {
                (None, true) => sleep(RECHECK).await,
                (None, false) => self.is_complete = true,
                (Some(_), _) => {}
            }
        }
    }
}

/// The oldest file that is newer than the one with this inode.
async fn successor(files: &[PathBuf; 2], current: Option<u64>) -> io::Result<Option<Open>> {
    let mut oldest = None;
    // Against the way that files move, so that a move meanwhile hides none.
    for path in files.iter().rev() {
        let file = match File::open(path).await {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            file => file?,
        };
        let inode = file.metadata().await?.ino();
        if Some(inode) == current {
            break;
        }
        oldest = Some((file, inode));
    }
    Ok(oldest)
}
