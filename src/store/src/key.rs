//! The names of stored values.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A family of values with ids of its own. Its number starts each of its keys on disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Space {
    /// The values of `/data/sets`.
    Sets = 1,
    /// The values of `/data/hashsets`.
    Hashsets = 2,
    /// The files of `/data/files`. They are written and read through methods of their own.
    Files = 3,
    /// What the gateway has learnt of its functions, and can learn again.
    Notes = 4,
    /// Where the gateway has taken its callers' MCP sessions.
    Sessions = 5,
}

impl Space {
    pub(crate) const ALL: [Self; 5] = [
        Self::Sets,
        Self::Hashsets,
        Self::Files,
        Self::Notes,
        Self::Sessions,
    ];

    /// The most that a space of the gateway's own may take on disk. Such a space is not data: it
    /// is outside the quota, the counts and backups, and a store that has nothing else is empty.
    pub(crate) fn own_limit(self) -> Option<u64> {
        match self {
            Self::Sets | Self::Hashsets | Self::Files => None,
            Self::Notes => Some(256 << 20),
            Self::Sessions => Some(64 << 20),
        }
    }
}

/// 1 to 200 ASCII letters, digits, `.`, `_` or `-`. It is never used as a path.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Id(String);

/// The text is not an [`Id`].
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("Invalid id. An id is 1 to 200 letters, digits, '.', '_' or '-'.")]
pub struct InvalidId;

impl Id {
    /// An id that nobody can guess: 32 lower-case hex digits.
    pub fn generate() -> Self {
        Self(format!("{:016x}{:016x}", random(), random()))
    }

    /// The id as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Id {
    type Error = InvalidId;

    fn try_from(text: String) -> Result<Self, InvalidId> {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        if (1..=200).contains(&text.len()) && text.bytes().all(allowed) {
            Ok(Self(text))
        } else {
            Err(InvalidId)
        }
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The whole name of a value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Key {
    pub(crate) space: Space,
    pub(crate) id: Id,
}

/// 64 bits from the operating system's generator.
pub(crate) fn random() -> u64 {
    getrandom::u64().expect("the operating system gives random bytes")
}
