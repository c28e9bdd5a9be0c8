//! The name of a function.

use std::borrow::Borrow;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// A function's name: safe in a path, a header, a metric label and a file name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct FunctionName(Arc<str>);

/// Text that cannot name a function.
#[derive(Debug, thiserror::Error)]
#[error("{0:?} cannot name a function: expected 1 to 253 letters, digits, '.', '_' or '-'")]
pub struct InvalidName(String);

impl FunctionName {
    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for FunctionName {
    type Err = InvalidName;

    fn from_str(name: &str) -> Result<Self, InvalidName> {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        if matches!(name, "" | "." | "..") || name.len() > 253 || !name.bytes().all(allowed) {
            return Err(InvalidName(name.to_owned()));
        }
        Ok(Self(name.into()))
    }
}

impl TryFrom<String> for FunctionName {
    type Error = InvalidName;

    fn try_from(name: String) -> Result<Self, InvalidName> {
        name.parse()
    }
}

impl Borrow<str> for FunctionName {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for FunctionName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
