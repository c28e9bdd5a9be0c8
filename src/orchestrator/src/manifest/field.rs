//! A place in the manifest, and what is wrong there. Nothing stops a pass, so one finds every fault.

use std::cell::RefCell;
use std::fmt::Display;
use std::rc::Rc;

use super::variables::{MASK, Variables};
use super::{Place, Problem};

/// How much of a key or a value a message repeats.
const SHOWN_CHARS: usize = 200;
/// A suggestion compares with every name, so only this many problems get one.
const MAX_SUGGESTIONS: usize = 100;
/// The Jaro-Winkler similarity from which a name counts as a slip for another.
const ALIKE: f64 = 0.8;

/// One reading of a manifest.
#[derive(Default)]
pub(super) struct Pass {
    pub(super) variables: Variables,
    pub(super) errors: RefCell<Vec<Problem>>,
    pub(super) warnings: RefCell<Vec<Problem>>,
}

/// A key or a list item, with or without a value.
#[derive(Clone)]
pub(super) struct Field {
    /// The keys that lead here, joined with dots.
    path: String,
    /// Where it is or, if it is absent, where its parent is.
    pub(super) place: Place,
    /// Its text with [`MASK`] for each variable, if it has any.
    pub(super) masked: Option<String>,
    pub(super) pass: Rc<Pass>,
}

impl Field {
    pub(super) fn root(place: Place, pass: Rc<Pass>) -> Self {
        Self {
            path: String::new(),
            place,
            masked: None,
            pass,
        }
    }

    pub(super) fn key(&self, key: &str, place: &Place) -> Self {
        let dot = if self.path.is_empty() { "" } else { "." };
        // Every field below copies the path, so a huge key must not be part of it.
        let key: String = key.escape_debug().take(SHOWN_CHARS).collect();
        self.child(format!("{}{dot}{key}", self.path), place)
    }

    pub(super) fn item(&self, index: usize, place: &Place) -> Self {
        self.child(format!("{}[{index}]", self.path), place)
    }

    pub(super) fn is_root(&self) -> bool {
        self.path.is_empty()
    }

    pub(super) fn error(&self, message: impl Display) {
        self.pass.errors.borrow_mut().push(self.problem(message));
    }

    pub(super) fn warn(&self, message: impl Display) {
        self.pass.warnings.borrow_mut().push(self.problem(message));
    }

    /// Refuses `text`, which is this field's value and no secret unless a variable gave it.
    pub(super) fn refuse(&self, text: &str, expected: impl Display) {
        let text = self.masked.as_deref().unwrap_or(text);
        let shown: String = text.chars().take(SHOWN_CHARS).collect();
        let more = if shown.len() < text.len() { "…" } else { "" };
        self.error(format_args!("is {shown:?}{more}: expected {expected}"));
    }

    /// Something that was read from this field, as a message may show it.
    pub(super) fn shown(&self, part: impl Display) -> String {
        let part = part.to_string();
        match &self.masked {
            Some(masked) if !masked.contains(&part) => MASK.to_owned(),
            _ => part.escape_debug().take(SHOWN_CHARS).collect(),
        }
    }

    /// The end of a message that offers the one of `names` that `name` may be a slip for.
    pub(super) fn suggest<'a>(&self, name: &str, names: impl Iterator<Item = &'a str>) -> String {
        let found = self.pass.errors.borrow().len() + self.pass.warnings.borrow().len();
        match (found < MAX_SUGGESTIONS).then(|| nearest(name, names)) {
            Some(Some((near, true))) => format!(": did you mean {near}?"),
            _ => String::new(),
        }
    }

    fn child(&self, path: String, place: &Place) -> Self {
        Self {
            path,
            ..Self::root(place.clone(), self.pass.clone())
        }
    }

    fn problem(&self, message: impl Display) -> Problem {
        let subject = match self.path.as_str() {
            "" => "the manifest",
            path => path,
        };
        self.place.problem(format_args!("{subject} {message}"))
    }
}

/// The one of `names` that is most like `name`, and whether it is like enough to be what was meant.
pub(super) fn nearest<'a>(
    name: &str,
    names: impl Iterator<Item = &'a str>,
) -> Option<(&'a str, bool)> {
    let fold = |name: &str| -> String {
        let letters = name.chars().take(SHOWN_CHARS);
        letters.map(|it| it.to_ascii_lowercase()).collect()
    };
    let name = fold(name);
    let scored = names.map(|it| (strsim::jaro_winkler(&name, &fold(it)), it));
    let (score, near) = scored.max_by(|a, b| a.0.total_cmp(&b.0))?;
    Some((near, score >= ALIKE))
}
