//! What the leader records of a run. This is a disk format.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use slimgate_store::calls::Run;

/// How much of an orchestrator's words is kept.
const MAX_ERROR_CHARS: usize = 1000;

/// Times are the store's, in milliseconds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Note {
    /// The tries that the orchestrator is known to have made. None of them is asked for again.
    pub(super) tries: u32,
    /// When the next try is due, once the last has failed.
    pub(super) retry_at: Option<u64>,
    pub(super) exit_code: Option<i32>,
    /// Why the last try failed, or why the next cannot be made.
    pub(super) error: Option<String>,
    /// For a run that ended with nothing left in the orchestrator: for how long it is listed.
    pub(super) listed_for: Option<u64>,
}

impl Note {
    pub(super) fn of(run: &Run) -> Self {
        let note = run.note.as_ref().map(|it| rmp_serde::from_slice(it));
        note.and_then(Result::ok).unwrap_or_default()
    }

    pub(super) fn with_error(self, error: &str) -> Self {
        let error = Some(error.chars().take(MAX_ERROR_CHARS).collect());
        Self { error, ..self }
    }

    pub(super) fn encode(&self) -> Bytes {
        let bytes = rmp_serde::to_vec(self).expect("a note can be written to memory");
        bytes.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_note_keeps_its_bytes() {
        let note = Note {
            tries: 1,
            retry_at: Some(2),
            exit_code: Some(-3),
            error: Some("e".into()),
            listed_for: Some(4),
        };
        assert_eq!(note.encode(), &b"\x95\x01\x02\xfd\xa1e\x04"[..]);
    }
}
