//! The schedules that definitions bring, and their ids.

use std::collections::HashSet;

use slimgate_model::job::{JobDefinition, JobRequest};

/// A job's configured schedules, each with 8 hex digits that last as long as the entry does.
pub(super) fn of(job: &JobDefinition) -> impl Iterator<Item = (String, &JobRequest)> {
    let mut taken = HashSet::new();
    job.schedules.iter().flatten().map(move |request| {
        // An id is shown to outsiders, who must not be able to test guesses at a secret with it.
        let shown = JobRequest {
            environments: None,
            ..request.clone()
        };
        let [a, b, c, d, ..] = *blake3::hash(&shown.to_json()).as_bytes();
        let mut id = u32::from_be_bytes([a, b, c, d]);
        while !taken.insert(id) {
            id = id.wrapping_add(1);
        }
        (format!("{id:08x}"), request)
    })
}

/// The id in the store, which no caller can give to a schedule of its own.
pub(super) fn stored_id(id: &str) -> String {
    format!("#{id}")
}
