//! The listening streams that are not joined to their server, for which a call that wakes it waits.
//!
//! A server drops what it has to say while nobody listens. That includes the questions that a tool
//! asks its client, so the call would hang.

use std::collections::HashMap;
use std::time::Duration;

use tokio::sync::watch;

/// Joining takes one request to a server that has just answered another.
const PATIENCE: Duration = Duration::from_secs(2);

/// How many there are on this node, by the name of their session, or else of their function.
#[derive(Default)]
pub(super) struct Stragglers(watch::Sender<HashMap<String, usize>>);

/// Counts until it is dropped.
pub(super) struct Straggler<'a>(&'a Stragglers, &'a str);

impl Stragglers {
    pub(super) fn add<'a>(&'a self, name: &'a str) -> Straggler<'a> {
        (self.0).send_modify(|counts| *counts.entry(name.to_owned()).or_default() += 1);
        Straggler(self, name)
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.0.borrow().contains_key(name)
    }

    pub(super) async fn until_joined(&self, name: &str) {
        let mut counts = self.0.subscribe();
        let joined = counts.wait_for(|it| !it.contains_key(name));
        let _ = tokio::time::timeout(PATIENCE, joined).await;
    }
}

impl Drop for Straggler<'_> {
    fn drop(&mut self) {
        let Self(Stragglers(counts), name) = *self;
        counts.send_modify(|counts| match counts.get_mut(name) {
            Some(count) if *count > 1 => *count -= 1,
            _ => _ = counts.remove(name),
        });
    }
}
