//! A list of any length, read page by page from one moment's state.

use std::io;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, mpsc};

use crate::state::{self, Listed, View};
use crate::{Error, Id, Space};

const PAGE_LINES: usize = 1000;
/// An open list keeps the state file from reusing pages, so a slow reader is cut off.
const LIFETIME: Duration = Duration::from_secs(60);

/// Which values a list in order of id has.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// Only ids that start with this.
    pub prefix: Option<Id>,
    /// Only ids that sort after this one, which need not exist.
    pub after: Option<Id>,
    /// No more than this many.
    pub limit: Option<NonZeroU64>,
}

/// Part of a list.
#[derive(Debug)]
pub struct Page {
    /// The next values, in order. Only the last page may have none.
    pub lines: Vec<Listed>,
    /// Whether the list ends here.
    pub is_last: bool,
}

/// Live values of a space. A [`Selection`] is in order of id. The whole list has those without an
/// expiry first, then goes by expiry, then by id.
#[derive(Debug)]
pub struct Listing(mpsc::Receiver<Result<Page, Error>>);

impl Listing {
    pub(crate) fn start(
        view: Arc<View>,
        space: Space,
        selection: Option<Selection>,
        time: u64,
        slot: OwnedSemaphorePermit,
    ) -> Self {
        let limit = selection.as_ref().and_then(|selection| selection.limit);
        let mut cursor = Cursor {
            view,
            space,
            selection,
            time,
            last: None,
            wanted: limit.map_or(u64::MAX, NonZeroU64::get),
        };
        let (pages, receiver) = mpsc::channel(1);
        // A task of its own, since a caller that has stopped reading polls no deadline.
        tokio::spawn(tokio::time::timeout(LIFETIME, async move {
            let _slot = slot;
            while let Ok(room) = pages.reserve().await {
                let page = match cursor.next_page() {
                    Ok(page) => page,
                    Err(error) => return room.send(Err(Error::unreadable(error))),
                };
                let is_last = page.is_last;
                if is_last || !page.lines.is_empty() {
                    room.send(Ok(page));
                }
                if is_last {
                    return;
                }
                // Lets the thread look at its sockets between pages.
                tokio::task::yield_now().await;
            }
        }));
        Self(receiver)
    }

    /// The next page. Fails after the last one, or once the list has been open for a minute.
    pub async fn next_page(&mut self) -> Result<Page, Error> {
        self.0.recv().await.unwrap_or(Err(Error::Unavailable))
    }
}

/// How far a list has come.
struct Cursor {
    view: Arc<View>,
    space: Space,
    selection: Option<Selection>,
    time: u64,
    /// The last line looked at, live or not.
    last: Option<Listed>,
    /// How many more lines the limit allows.
    wanted: u64,
}

impl Cursor {
    /// Looks at no more than a page of lines, so expired ones may leave it short or empty.
    fn next_page(&mut self) -> io::Result<Page> {
        let (view, last) = (&self.view, self.last.as_ref());
        let count = self.wanted.min(PAGE_LINES as u64) as usize;
        let mut lines = match &self.selection {
            None => state::listed(view, self.space, self.time, last, count)?,
            Some(Selection { prefix, after, .. }) => {
                let after = last.map(|last| &last.id).or(after.as_ref());
                let [prefix, after] = [prefix.as_ref(), after].map(|id| id.map_or("", Id::as_str));
                state::listed_by_id(view, self.space, prefix, after, count)?
            }
        };
        let is_exhausted = lines.len() < count;
        self.last = lines.last().cloned();
        lines.retain(|line| line.is_live(self.time));
        self.wanted -= lines.len() as u64;
        let is_last = is_exhausted || self.wanted == 0;
        Ok(Page { lines, is_last })
    }
}
