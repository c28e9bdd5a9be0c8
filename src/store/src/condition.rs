//! What a caller requires of a value before a command may touch it.

use serde::{Deserialize, Serialize};

/// Names one write of one value. Each write gets a higher one than any before it, and never 0.
pub type Revision = u64;

/// Something read or written, with the revision of the value that it belongs to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Versioned<T> {
    /// The content.
    pub value: T,
    /// The write that made it.
    pub revision: Revision,
}

/// A set of revisions. A missing or expired value is in none.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Revisions {
    /// That of any live value.
    Any,
    /// Only these.
    OneOf(Vec<Revision>),
}

impl Revisions {
    fn contains(&self, current: Option<Revision>) -> bool {
        current.is_some_and(|current| match self {
            Self::Any => true,
            Self::OneOf(listed) => listed.contains(&current),
        })
    }
}

/// Both parts must hold. `current` is the revision of the live value, if there is one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Condition {
    /// The value must be one of these.
    pub required: Option<Revisions>,
    /// The value must be none of these.
    pub excluded: Option<Revisions>,
}

impl Condition {
    /// The condition that always holds.
    pub const NONE: Self = Self {
        required: None,
        excluded: None,
    };

    /// Whether the value is among those required.
    pub fn admits(&self, current: Option<Revision>) -> bool {
        self.required.as_ref().is_none_or(|it| it.contains(current))
    }

    /// Whether the value is among those excluded.
    pub fn excludes(&self, current: Option<Revision>) -> bool {
        let excluded = self.excluded.as_ref();
        excluded.is_some_and(|it| it.contains(current))
    }

    /// No less than the bytes that it takes in a batch.
    pub(crate) fn size(&self) -> usize {
        let size = |part: &Option<Revisions>| match part {
            Some(Revisions::OneOf(listed)) => 16 + 9 * listed.len(),
            Some(Revisions::Any) | None => 4,
        };
        size(&self.required) + size(&self.excluded)
    }
}
