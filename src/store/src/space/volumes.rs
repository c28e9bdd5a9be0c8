//! The limits that this node stamps while it leads.

use parking_lot::Mutex;

use super::Limits;

#[derive(Default)]
pub(crate) struct Volumes {
    limits: Mutex<Limits>,
}

impl Volumes {
    pub(crate) fn limits(&self) -> Limits {
        *self.limits.lock()
    }
}
