//! The name of a job, and of its runs.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

const DEFAULT: &str = "default";
const INFIX: &str = "-slimfaas-job-";

/// A job's name, in lower case however it was written.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct JobName(Arc<str>);

/// Text that cannot name a job.
#[derive(Debug, thiserror::Error)]
#[error("{0:?} cannot name a job: expected 1 to 63 letters, digits, '.', '_' or '-'")]
pub struct InvalidJobName(String);

impl JobName {
    /// What a route answers to a name that [`in_route`](Self::in_route) refuses.
    pub const ROUTE_RULE: &str =
        "Function name must match pattern [a-z0-9_-] and be between 3 and 30 characters";

    /// Reads the name in a `POST` or `DELETE`, whose rule is narrower than a definition's.
    pub fn in_route(name: &str) -> Option<Self> {
        let fits = (3..=30).contains(&name.len()) && !name.contains('.');
        name.parse().ok().filter(|_| fits)
    }

    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether it names the definition that stands in for unknown names.
    pub fn is_default(&self) -> bool {
        self.as_str() == DEFAULT
    }

    /// The name of the run with this id: the same on every node, and at most 63 bytes long.
    pub fn of_run(&self, id: &str) -> String {
        // FNV-1a, which no upgrade changes.
        let mut hash = id.bytes().fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| {
            (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
        });
        let mut name = format!("{:.41}{INFIX}", self.0);
        for _ in 0..8 {
            name.extend(char::from_digit((hash % 36) as u32, 36));
            hash /= 36;
        }
        name
    }
}

impl Default for JobName {
    fn default() -> Self {
        Self(DEFAULT.into())
    }
}

impl FromStr for JobName {
    type Err = InvalidJobName;

    fn from_str(name: &str) -> Result<Self, InvalidJobName> {
        match name.len() <= 63 && name.parse::<crate::FunctionName>().is_ok() {
            true => Ok(Self(name.to_ascii_lowercase().into())),
            false => Err(InvalidJobName(name.to_owned())),
        }
    }
}

impl TryFrom<String> for JobName {
    type Error = InvalidJobName;

    fn try_from(name: String) -> Result<Self, InvalidJobName> {
        name.parse()
    }
}

impl fmt::Display for JobName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
