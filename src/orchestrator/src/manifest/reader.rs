//! Typed reading of a tree. A bad value is noted and reads as absent, so one pass finds them all.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

use super::Problem;
use super::tree::{Node, Place, Value};

/// What a pass has found.
#[derive(Default)]
pub(super) struct Findings {
    pub(super) errors: RefCell<Vec<Problem>>,
    pub(super) warnings: RefCell<Vec<Problem>>,
}

/// A place in the manifest, with or without a value.
#[derive(Clone)]
pub(super) struct Field<'a> {
    /// The keys that lead here, joined with dots.
    path: String,
    /// Where the value is or, without one, where its parent is.
    place: &'a Place,
    value: &'a Value,
    findings: &'a Findings,
}

impl<'a> Field<'a> {
    pub(super) fn root(node: &'a Node, findings: &'a Findings) -> Self {
        Self {
            path: String::new(),
            place: &node.place,
            value: &node.value,
            findings,
        }
    }

    pub(super) fn is_given(&self) -> bool {
        !matches!(self.value, Value::Null)
    }

    pub(super) fn error(&self, message: impl Display) {
        self.findings
            .errors
            .borrow_mut()
            .push(self.problem(message));
    }

    pub(super) fn warn(&self, message: impl Display) {
        self.findings
            .warnings
            .borrow_mut()
            .push(self.problem(message));
    }

    /// Refuses a key that SlimFaas knows and slimgate does not act on.
    pub(super) fn unsupported(&self) {
        if self.is_given() {
            self.error("is not supported by this version of slimgate");
        }
    }

    pub(super) fn text(&self) -> Option<&'a str> {
        match self.value {
            Value::Null => return None,
            Value::Text(text) if text.contains('\0') => self.error("holds a NUL character"),
            Value::Text(text) => return Some(text),
            _ => self.mismatch("text; put it in quotes if it starts with [ or {"),
        }
        None
    }

    /// Reads text that is no secret, and quotes it if `parse` refuses it.
    pub(super) fn parsed<T>(
        &self,
        expected: impl Display,
        parse: impl FnOnce(&'a str) -> Option<T>,
    ) -> Option<T> {
        match self.value {
            Value::Null => {}
            Value::Text(text) => match parse(text.trim()) {
                None => self.error(format_args!("is {text:?}: expected {expected}")),
                parsed => return parsed,
            },
            _ => self.mismatch(expected),
        }
        None
    }

    pub(super) fn number<T>(&self, range: RangeInclusive<T>) -> Option<T>
    where
        T: FromStr + PartialOrd + Display,
    {
        let (least, most) = (range.start(), range.end());
        self.parsed(
            format_args!("a whole number from {least} to {most}"),
            |text| text.parse().ok().filter(|it| range.contains(it)),
        )
    }

    /// One of `words`, in any case.
    pub(super) fn choice(&self, words: &[&'static str]) -> Option<&'static str> {
        self.parsed(format_args!("one of {}", words.join(", ")), |text| {
            (words.iter().copied()).find(|word| word.eq_ignore_ascii_case(text))
        })
    }

    /// The items of a list that must have some.
    pub(super) fn items(&self, expected: &str) -> Vec<Self> {
        match self.value {
            Value::List(items) if !items.is_empty() => (items.iter().enumerate())
                .map(|(index, node)| self.at(format!("{}[{index}]", self.path), node))
                .collect(),
            _ => {
                self.mismatch(expected);
                Vec::new()
            }
        }
    }

    /// The entries of a map whose keys the user chooses.
    pub(super) fn entries(&self) -> Vec<(&'a str, Self)> {
        let entries = match self.value {
            Value::Map(entries) => &entries[..],
            Value::Null => &[],
            _ => {
                self.mismatch("a map of `key: value` lines");
                &[]
            }
        };
        let mut seen = HashSet::new();
        let entry = |(key, node): &'a (String, Node)| {
            let field = self.at(self.path_to(key), node);
            if seen.insert(key) {
                return Some((key.as_str(), field));
            }
            field.error("is given twice");
            None
        };
        entries.iter().filter_map(entry).collect()
    }

    /// The values of a map whose keys are `names`, in any case. Other keys are errors.
    pub(super) fn keys<const N: usize>(&self, names: [&str; N]) -> [Self; N] {
        let mut found = [const { None }; N];
        for (key, field) in self.entries() {
            match names.iter().position(|name| name.eq_ignore_ascii_case(key)) {
                Some(index) if found[index].is_some() => field.error("is given twice"),
                Some(index) => found[index] = Some(field),
                // As in a Compose file, these are a home for anchors.
                None if self.path.is_empty() && key.starts_with("x-") => {}
                None => field.error(format_args!(
                    "is an unknown key: expected one of {}",
                    names.join(", ")
                )),
            }
        }
        std::array::from_fn(|index| {
            found[index].take().unwrap_or_else(|| Self {
                path: self.path_to(names[index]),
                value: &Value::Null,
                ..*self
            })
        })
    }

    /// A map of variables. An entry with no value is left out.
    pub(super) fn variables(&self) -> BTreeMap<String, String> {
        let variable = |(name, field): (&str, Self)| {
            if name.is_empty() || name.contains(['=', '\0']) {
                field.error("cannot name a variable");
            }
            match field.value {
                Value::Map(_) => {
                    field.mismatch("text; write a nested name as A__B, and put JSON in quotes")
                }
                Value::List(_) => field.mismatch("text, such as a,b; put JSON in quotes"),
                _ => return Some((name.to_owned(), field.text()?.to_owned())),
            }
            None
        };
        self.entries().into_iter().filter_map(variable).collect()
    }

    fn mismatch(&self, expected: impl Display) {
        let found = match self.value {
            Value::Null => "missing",
            Value::Text(_) => "text",
            Value::List(items) if items.is_empty() => "an empty list",
            Value::List(_) => "a list",
            Value::Map(_) => "a map",
        };
        self.error(format_args!("is {found}: expected {expected}"));
    }

    fn at(&self, path: String, node: &'a Node) -> Self {
        Self {
            path,
            ..Self::root(node, self.findings)
        }
    }

    fn path_to(&self, key: &str) -> String {
        let dot = if self.path.is_empty() { "" } else { "." };
        // Every field below copies the path, so a huge key must not be part of it.
        let key: String = key.escape_debug().take(100).collect();
        format!("{}{dot}{key}", self.path)
    }

    fn problem(&self, message: impl Display) -> Problem {
        let subject = match self.path.as_str() {
            "" => "the manifest",
            path => path,
        };
        Problem {
            place: self.place.clone(),
            message: format!("{subject} {message}"),
        }
    }
}
