//! Writing a value as a parameter, in each of OpenAPI's styles.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::document::{flag, items};

/// Escapes all that could mean something in a URI.
pub(super) const STRICT: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');
pub(super) const KEEPING_SLASHES: &AsciiSet = &STRICT.remove(b'/');
/// For `allowReserved`. What would end the value or change it is still escaped.
pub(super) const KEEPING_RESERVED: &AsciiSet = &KEEPING_SLASHES
    .remove(b':')
    .remove(b'?')
    .remove(b'@')
    .remove(b'!')
    .remove(b'$')
    .remove(b'\'')
    .remove(b'(')
    .remove(b')')
    .remove(b'*')
    .remove(b',')
    .remove(b'=');
pub(super) const IN_COOKIE: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'%')
    .add(b',')
    .add(b';')
    .add(b'\\');

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// `simple`, `form` and the delimited styles, which differ in the delimiter and the place.
    Plain,
    Label,
    Matrix,
    DeepObject,
    /// The value as JSON text.
    Json,
    /// A form field with no style: like `form`, but an object is JSON text.
    Field,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Style {
    pub(super) kind: Kind,
    pub(super) explodes: bool,
    delimiter: &'static str,
    /// `None` in headers and multipart bodies.
    pub(super) escaped: Option<&'static AsciiSet>,
}

/// A value that has no further structure in its style.
pub(super) fn plain(value: &Value) -> Cow<'_, str> {
    match value {
        Value::String(text) => text.into(),
        Value::Null => "".into(),
        // JSON Schema takes 1.0 for an integer, and servers do not.
        Value::Number(number) if number.is_f64() => {
            number.as_f64().unwrap_or_default().to_string().into()
        }
        other => other.to_string().into(),
    }
}

impl Style {
    pub(super) fn new(kind: Kind, explodes: bool, escaped: Option<&'static AsciiSet>) -> Self {
        Self {
            kind,
            explodes,
            delimiter: ",",
            escaped,
        }
    }

    /// With what a parameter or an encoding of OpenAPI 3 says.
    pub(super) fn declared(mut self, declaration: &Value) -> Self {
        let (style, explode) = (declaration["style"].as_str(), flag(&declaration["explode"]));
        if style.is_some() || explode.is_some() {
            self.kind = Kind::Plain;
        }
        match style {
            Some("label") => self.kind = Kind::Label,
            Some("matrix") => self.kind = Kind::Matrix,
            Some("deepObject") => self.kind = Kind::DeepObject,
            Some("spaceDelimited") => self.delimiter = " ",
            Some("pipeDelimited") => self.delimiter = "|",
            _ => {}
        }
        self.explodes = explode.unwrap_or(style.map_or(self.explodes, |it| it == "form"));
        self
    }

    /// With what a parameter of Swagger 2 says.
    pub(super) fn collected(mut self, parameter: &Value) -> Self {
        let format = parameter["collectionFormat"].as_str();
        self.kind = Kind::Plain;
        self.explodes = format == Some("multi");
        self.delimiter = match format {
            Some("ssv") => " ",
            Some("tsv") => "\t",
            Some("pipes") => "|",
            _ => ",",
        };
        self
    }

    pub(super) fn escape<'t>(&self, text: &'t str) -> Cow<'t, str> {
        (self.escaped).map_or(text.into(), |set| utf8_percent_encode(text, set).into())
    }

    /// Appends a list's items or an object's members, with `joint` between a key and its value.
    fn join(&self, out: &mut String, value: &Value, between: &str, joint: &str) {
        let mut between = std::iter::once("").chain(std::iter::repeat(between));
        let mut push = |key: Option<&str>, value| {
            out.extend(between.next());
            if let Some(key) = key {
                out.extend([&self.escape(key), joint]);
            }
            out.push_str(&self.escape(&plain(value)));
        };
        match value {
            Value::Array(list) => list.iter().for_each(|item| push(None, item)),
            Value::Object(members) => (members.iter()).for_each(|(key, it)| push(Some(key), it)),
            scalar => push(None, scalar),
        }
    }

    /// Appends the value as it stands in a path or a header.
    pub(super) fn write(&self, out: &mut String, name: &str, value: &Value) {
        let delimiter = match self.delimiter {
            "," => ",".into(),
            other => self.escape(other),
        };
        match (self.kind, self.explodes) {
            (Kind::Json, _) => out.push_str(&self.escape(&value.to_string())),
            (Kind::Label, explodes) => {
                let (between, joint) = if explodes { (".", "=") } else { (",", ",") };
                out.push('.');
                self.join(out, value, between, joint);
            }
            (Kind::Matrix, _) => {
                let kind = Kind::Plain;
                Self { kind, ..*self }.pairs(name, value, &mut |name, value| {
                    let joint = if value.is_empty() { "" } else { "=" };
                    out.extend([";", &self.escape(name), joint, value]);
                });
            }
            (_, true) => self.join(out, value, &delimiter, "="),
            (_, false) => self.join(out, value, &delimiter, &delimiter),
        }
    }

    /// Gives each pair of a query, a cookie or a form. Its value is escaped, and its name is not.
    pub(super) fn pairs(&self, name: &str, value: &Value, pair: &mut dyn FnMut(&str, &str)) {
        let mut each = |name: &str, value: &Value| {
            let one = (!value.is_array()).then_some(value);
            for item in one.into_iter().chain(items(value)) {
                pair(name, &self.escape(&plain(item)));
            }
        };
        match (self.kind, value) {
            (Kind::DeepObject, Value::Object(members)) => {
                for (key, member) in members {
                    self.pairs(&format!("{name}[{key}]"), member, pair);
                }
            }
            (Kind::DeepObject, Value::Array(list)) => {
                for (index, item) in list.iter().enumerate() {
                    self.pairs(&format!("{name}[{index}]"), item, pair);
                }
            }
            (Kind::Json, _) => pair(name, &self.escape(&value.to_string())),
            (Kind::Plain, Value::Object(members)) if self.explodes => {
                let members = members.iter().filter(|(_, it)| !it.is_null());
                members.for_each(|(key, member)| each(key, member));
            }
            (Kind::Plain, Value::Array(list)) if list.is_empty() => {}
            (Kind::Plain, Value::Array(_) | Value::Object(_)) if !self.explodes => {
                let mut joined = String::new();
                self.write(&mut joined, name, value);
                pair(name, &joined);
            }
            _ => each(name, value),
        }
    }
}
