//! YAML to a tree whose scalars are the text that was typed, each with its place.

use std::fmt::{self, Display};

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::options::{DuplicateKeyPolicy, NonFiniteFloatPolicy};
use serde_saphyr::{Error, Location, Spanned};

use super::field::Field;
use super::placeholder::Placeholder;
use super::source::{MAX_BYTES, Place, Problem, Source};

/// The deepest nesting. A manifest needs five levels.
const MAX_DEPTH: usize = 16;
/// The most keys and values, counting each use of an alias.
const MAX_NODES: usize = 500_000;
/// The most text, counting each use of an alias; and the most that variables may add.
pub(super) const MAX_TEXT_BYTES: usize = 4 * MAX_BYTES;

/// A value. In a map, its place is that of its key.
pub(super) struct Node {
    pub(super) place: Place,
    pub(super) value: Value,
}

pub(super) enum Value {
    /// `null`, `~` or nothing.
    Null,
    Text(String),
    List(Vec<Node>),
    /// In the file's order, with duplicate keys kept.
    Map(Vec<(String, Node)>),
}

impl Value {
    /// Reports that this is the wrong kind of value, and does not repeat it.
    pub(super) fn mismatch(&self, at: &Field, expected: impl Display) {
        let found = match self {
            Self::Null => "missing",
            Self::Text(_) => "text",
            Self::List(items) if items.is_empty() => "an empty list",
            Self::List(_) => "a list",
            Self::Map(_) => "a map",
        };
        at.error(format_args!("is {found}: expected {expected}"));
    }
}

pub(super) fn parse(source: &Source) -> Result<Node, Vec<Problem>> {
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_nodes: MAX_NODES,
            max_merge_keys: MAX_NODES,
            max_total_scalar_bytes: MAX_TEXT_BYTES,
            // One anchor may well serve every function. The other limits stop an alias bomb.
            enforce_alias_anchor_ratio: false,
        },
        duplicate_keys: DuplicateKeyPolicy::PassThrough,
        non_finite_float_policy: NonFiniteFloatPolicy::PassThrough,
        // Otherwise a value such as `!secret` is a tag with no value, and silently absent.
        reject_unsupported_tags: true,
        // The lines around an error may hold a secret.
        with_snippet: false,
    };
    let error = match serde_saphyr::from_str_with_options(&source.text, options) {
        Ok(root) => return Ok(source.node(root)),
        Err(error) => error,
    };
    let place = source.place(error.location().unwrap_or(Location::UNKNOWN));
    let problem = match error.budget_breach() {
        Some(_) => place.problem(format_args!(
            "over a manifest's limits: {MAX_DEPTH} levels of nesting, and {MAX_NODES} values or \
             {} MiB of text once aliases are expanded",
            MAX_TEXT_BYTES >> 20
        )),
        None if matches!(error, Error::UnsupportedTag { .. }) => {
            place.problem("a value that starts with ! is a tag to YAML: put it in quotes")
        }
        None => place.problem(format_args!(
            "not valid YAML: {}",
            error.render_with_formatter(&serde_saphyr::UserMessageFormatter)
        )),
    };
    Err(std::iter::once(problem)
        .chain(bare_braces(source, &place))
        .collect())
}

/// The cause of a syntax error at `place`, if its line is like `[--port={port}]` or `[${NAME}]`.
fn bare_braces(source: &Source, place: &Place) -> Option<Problem> {
    let (line, _) = (source.text.lines().zip(1..)).find(|it| Some(it.1) == place.line)?;
    let has_placeholder = Placeholder::candidates(line).any(|it| Placeholder::named(it).is_some());
    (has_placeholder || line.contains("${")).then(|| {
        place.problem(
            "text with {port}, ${NAME} or the like may need quotes, as in \"--port={port}\"",
        )
    })
}

/// A likely cause of errors in text pasted from a web page, which no editor shows.
pub(super) fn no_break_space(source: &Source) -> Option<Problem> {
    let (_, line) = (source.text.lines().zip(1..)).find(|it| it.0.contains('\u{a0}'))?;
    let cause = "this line has a no-break space (U+00A0), which is not a space to YAML";
    Some(source.line(line).problem(cause))
}

impl Source {
    fn place(&self, location: Location) -> Place {
        self.line(location.line())
    }

    fn typed_at(&self, location: Location) -> String {
        let span = location.span();
        let bytes = span.byte_offset().zip(span.byte_len());
        let text = bytes.and_then(|(at, len)| self.text.get(at as usize..(at + len) as usize));
        text.unwrap_or_default().to_owned()
    }

    fn node(&self, raw: Spanned<Raw>) -> Node {
        let value = match raw.value {
            Raw::Null => Value::Null,
            Raw::Typed => Value::Text(self.typed_at(raw.defined)),
            Raw::Text(text) => Value::Text(text),
            Raw::List(items) => Value::List(items.into_iter().map(|it| self.node(it)).collect()),
            Raw::Map(entries) => match &entries[..] {
                // To YAML, a placeholder without quotes is a map.
                [only] if is_placeholder(only) => Value::Text(format!("{{{}}}", only.0.value)),
                _ => Value::Map(entries.into_iter().map(|it| self.entry(it)).collect()),
            },
        };
        let place = self.place(raw.referenced);
        Node { place, value }
    }

    fn entry(&self, (key, value): Entry) -> (String, Node) {
        let mut node = self.node(value);
        node.place = self.place(key.defined);
        (key.value, node)
    }
}

fn is_placeholder((key, value): &Entry) -> bool {
    Placeholder::named(&key.value).is_some() && matches!(value.value, Raw::Null)
}

type Entry = (Spanned<String>, Spanned<Raw>);

enum Raw {
    Null,
    /// A boolean or a number. Its value would lose how it was typed: `1.10`, `0755`, `on`.
    Typed,
    Text(String),
    List(Vec<Spanned<Raw>>),
    Map(Vec<Entry>),
}

impl<'de> Deserialize<'de> for Raw {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(RawVisitor)
    }
}

struct RawVisitor;

macro_rules! visit_typed {
    ($($visit:ident: $type:ty),*) => {$(
        fn $visit<E>(self, _: $type) -> Result<Raw, E> {
            Ok(Raw::Typed)
        }
    )*};
}

impl<'de> Visitor<'de> for RawVisitor {
    type Value = Raw;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text, a list or a map")
    }

    visit_typed!(visit_bool: bool, visit_f64: f64);
    visit_typed!(visit_i64: i64, visit_u64: u64, visit_i128: i128, visit_u128: u128);

    fn visit_unit<E>(self) -> Result<Raw, E> {
        Ok(Raw::Null)
    }

    fn visit_str<E>(self, text: &str) -> Result<Raw, E> {
        Ok(Raw::Text(text.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Raw, A::Error> {
        let items = std::iter::from_fn(|| list.next_element().transpose());
        items.collect::<Result<_, _>>().map(Raw::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Raw, A::Error> {
        let entries = std::iter::from_fn(|| map.next_entry().transpose());
        entries.collect::<Result<_, _>>().map(Raw::Map)
    }
}
