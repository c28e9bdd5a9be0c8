//! The files that a manifest is read from, and places in them.

use std::fmt::{self, Display};
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

/// The largest manifest or env file, in bytes: room for some 20,000 functions.
pub(super) const MAX_BYTES: usize = 8 << 20;

/// A file, or a line of it. Places sort as their files were given.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    rank: usize,
    file: Arc<Path>,
    pub(super) line: Option<u64>,
}

/// Something wrong at one place.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub(super) place: Place,
    message: String,
}

/// The text of a file.
pub(super) struct Source {
    pub(super) text: String,
    place: Place,
}

impl Source {
    /// `rank` is the file's position among those that were given.
    pub(super) fn new(rank: usize, path: &Path, text: &str) -> Self {
        let (file, line) = (path.into(), None);
        Self {
            text: text.trim_start_matches('\u{feff}').to_owned(),
            place: Place { rank, file, line },
        }
    }

    pub(super) fn read(rank: usize, path: &Path) -> Result<Self, Problem> {
        let source = |text: &str| Self::new(rank, path, text);
        let text = read_text(path, MAX_BYTES).map_err(|cause| source("").place.problem(cause))?;
        Ok(source(&text))
    }

    /// The folder that holds the file, as an absolute path.
    pub(super) fn folder(&self) -> Result<std::path::PathBuf, Problem> {
        let mut path =
            std::path::absolute(&self.place.file).map_err(|it| self.place.problem(it))?;
        path.pop();
        Ok(path)
    }

    pub(super) fn line(&self, number: u64) -> Place {
        Place {
            line: Some(number.max(1)),
            ..self.place.clone()
        }
    }
}

/// Reads a UTF-8 file of at most `limit` bytes, which is a whole number of MiB.
pub fn read_text(path: &Path, limit: usize) -> io::Result<String> {
    let mut bytes = Vec::new();
    (File::open(path)?.take(limit as u64 + 1)).read_to_end(&mut bytes)?;
    if bytes.len() > limit {
        let limit = limit >> 20;
        return Err(io::Error::other(format!("over the limit of {limit} MiB")));
    }
    String::from_utf8(bytes).map_err(|_| io::Error::other("not UTF-8 text: save the file as UTF-8"))
}

impl Place {
    pub(super) fn problem(&self, message: impl Display) -> Problem {
        Problem {
            place: self.clone(),
            message: message.to_string(),
        }
    }
}

impl Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.file.display())?;
        self.line.map_or(Ok(()), |line| write!(f, ":{line}"))
    }
}

impl Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.place, self.message)
    }
}
