//! A list of any length, read page by page from one moment's state.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, mpsc};

use crate::state::{self, Listed, View};
use crate::{Error, Space};

const PAGE_LINES: usize = 1000;
/// An open list keeps the state file from reusing pages, so a slow reader is cut off.
const LIFETIME: Duration = Duration::from_secs(60);

/// Part of a list.
#[derive(Debug)]
pub struct Page {
    /// The next values, in order.
    pub lines: Vec<Listed>,
    /// Whether the list ends here.
    pub is_last: bool,
}

/// The live values of a space: those without an expiry first, then by expiry, then by id.
#[derive(Debug)]
pub struct Listing(mpsc::Receiver<Result<Page, Error>>);

impl Listing {
    pub(crate) fn start(
        view: Arc<View>,
        space: Space,
        time: u64,
        slot: OwnedSemaphorePermit,
    ) -> Self {
        let (pages, receiver) = mpsc::channel(1);
        // A task of its own, since a caller that has stopped reading polls no deadline.
        tokio::spawn(tokio::time::timeout(LIFETIME, async move {
            let _slot = slot;
            let mut after = None;
            while let Ok(room) = pages.reserve().await {
                let lines = match state::listed(&view, space, time, after.as_ref(), PAGE_LINES) {
                    Ok(lines) => lines,
                    Err(error) => return room.send(Err(Error::unreadable(error))),
                };
                let is_last = lines.len() < PAGE_LINES;
                after = lines.last().cloned();
                room.send(Ok(Page { lines, is_last }));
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
