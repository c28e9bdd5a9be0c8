//! Types that both read a part of the tree and describe it in JSON Schema, so the two cannot differ.

use std::marker::PhantomData;
use std::ops::Deref;

use serde_json::{Value as Json, json};

use super::field::{self, Field};
use super::format::is_anchor_holder;
use super::tree::{Node, Value};
use super::variables;

pub(super) const A_MAP: &str = "a map of `key: value` lines";

/// A kind of value.
pub(super) trait Shape: Sized {
    /// `None` once a fault has been reported.
    fn read(value: &Value, at: &Field) -> Option<Self>;

    fn schema() -> Json;
}

/// A field and what it holds. An absent or bad value reads as the default.
pub(super) struct Key<T> {
    at: Field,
    pub(super) value: T,
    pub(super) is_given: bool,
    /// Whether a fault was reported, so that rules about the value would only repeat it.
    pub(super) is_bad: bool,
}

impl<T: Shape> Key<T> {
    /// Without a `default`, `T` must be one that reads null: an option, a map or a section.
    pub(super) fn read(value: &Value, mut at: Field, default: Option<&str>) -> Self {
        let read = match value {
            Value::Null => None,
            Value::Text(text) => variables::interpolate(text, &mut at)
                .and_then(|text| T::read(&Value::Text(text), &at)),
            value => T::read(value, &at),
        };
        let is_given = !matches!(value, Value::Null);
        let default = || {
            let value = default.map_or(Value::Null, |text| Value::Text(text.to_owned()));
            T::read(&value, &at).expect("the format's defaults are valid")
        };
        Self {
            is_given,
            is_bad: is_given && read.is_none(),
            value: read.unwrap_or_else(default),
            at,
        }
    }
}

impl<T> Deref for Key<T> {
    type Target = Field;

    fn deref(&self) -> &Field {
        &self.at
    }
}

impl<T: Shape> Shape for Option<T> {
    fn read(value: &Value, at: &Field) -> Option<Self> {
        match value {
            Value::Null => Some(None),
            value => T::read(value, at).map(Some),
        }
    }

    fn schema() -> Json {
        T::schema()
    }
}

/// What can be in a [`List`].
pub(super) trait Item: Shape {
    /// What a message says that the list should be.
    const LIST: &str;
}

/// A list that is not empty.
pub(super) struct List<T>(pub(super) Vec<Key<Option<T>>>);

impl<T> List<T> {
    pub(super) fn values(&self) -> impl Iterator<Item = (&T, &Field)> {
        (self.0.iter()).filter_map(|item| Some((item.value.as_ref()?, &item.at)))
    }
}

impl<T: Item> Shape for List<T> {
    fn read(value: &Value, at: &Field) -> Option<Self> {
        let item = |(index, node): (usize, &Node)| {
            let item = Key::read(&node.value, at.item(index, &node.place), None);
            if !item.is_given {
                item.error("is null: expected text; put ~ and null in quotes");
            }
            item
        };
        match value {
            Value::List(items) if !items.is_empty() => {
                Some(Self(items.iter().enumerate().map(item).collect()))
            }
            _ => {
                value.mismatch(at, T::LIST);
                None
            }
        }
    }

    fn schema() -> Json {
        json!({ "type": ["array", "null"], "minItems": 1, "items": T::schema() })
    }
}

/// A rule for names.
pub(super) trait Name {
    /// The rule as a regular expression, for the schema.
    const PATTERN: &str;
    /// The rule in words.
    const EXPECTED: &str;

    fn allows(name: &str) -> bool;
}

/// A map whose keys the user chooses, in the file's order.
pub(super) struct Map<N, T>(pub(super) Vec<(String, Key<T>)>, PhantomData<N>);

impl<N, T> Map<N, T> {
    pub(super) fn get(&self, name: &str) -> Option<&Key<T>> {
        self.0.iter().find(|it| it.0 == name).map(|it| &it.1)
    }
}

impl<N: Name, T: Shape> Shape for Map<N, T> {
    fn read(value: &Value, at: &Field) -> Option<Self> {
        let entry = |(name, node): &(String, Node)| {
            let at = at.key(name, &node.place);
            if !N::allows(name) {
                at.error(format_args!("has a bad name: expected {}", N::EXPECTED));
            }
            (name.clone(), Key::read(&node.value, at, None))
        };
        let entries = entries(value, at)?.iter().map(entry).collect();
        Some(Self(entries, PhantomData))
    }

    fn schema() -> Json {
        json!({
            "type": ["object", "null"],
            "propertyNames": { "pattern": N::PATTERN },
            "additionalProperties": or_null(T::schema()),
        })
    }
}

fn entries<'a>(value: &'a Value, at: &Field) -> Option<&'a [(String, Node)]> {
    match value {
        Value::Map(entries) => Some(entries),
        Value::Null => Some(&[]),
        _ => {
            value.mismatch(at, A_MAP);
            None
        }
    }
}

/// A map with fixed keys, which match in any case.
pub(super) struct Section<'a> {
    entries: &'a [(String, Node)],
    at: &'a Field,
}

impl<'a> Section<'a> {
    /// Reports each key that is not one of `names`.
    pub(super) fn open(value: &'a Value, at: &'a Field, names: &[&str]) -> Option<Self> {
        let entries = entries(value, at)?;
        for (key, node) in entries {
            if names.iter().any(|name| name.eq_ignore_ascii_case(key))
                || at.is_root() && is_anchor_holder(key)
            {
                continue;
            }
            let advice = match field::nearest(key, names.iter().copied())? {
                (near, true) => format!("did you mean {near}?"),
                (near, false) => format!("the nearest is {near}, of {}", names.join(", ")),
            };
            (at.key(key, &node.place)).error(format_args!("is an unknown key: {advice}"));
        }
        Some(Self { entries, at })
    }

    pub(super) fn key<T: Shape>(&self, name: &str, default: Option<&str>) -> Key<T> {
        match (self.entries.iter()).find(|(key, _)| key.eq_ignore_ascii_case(name)) {
            Some((key, node)) => Key::read(&node.value, self.at.key(key, &node.place), default),
            None => Key::read(&Value::Null, self.at.key(name, &self.at.place), default),
        }
    }
}

/// The schema of one key of a section.
pub(super) fn property<T: Shape>(doc: &str, default: Option<&str>) -> Json {
    let mut schema = or_null(T::schema());
    schema["description"] = doc.trim().into();
    if let Some(text) = default {
        schema["default"] = text.parse().unwrap_or_else(|_| Json::from(text));
    }
    schema
}

/// Null stands for any value that is absent, or that an overlay deletes.
fn or_null(mut schema: Json) -> Json {
    if let Some(Json::Array(forms)) = schema.get_mut("anyOf") {
        forms.push(json!({ "type": "null" }));
    }
    schema
}

/// Declares maps with fixed keys. Each line is `"key" field: Shape = "default"`, and its doc
/// comment is the key's description in the schema.
macro_rules! sections {
    ($(
        $(#[$meta:meta])*
        $name:ident {$(
            $(#[doc = $doc:literal])+
            $key:literal $field:ident: $shape:ty $(= $default:literal)?,
        )+}
    )+) => {$(
        $(#[$meta])*
        pub(super) struct $name {$(
            $(#[doc = $doc])+
            pub(super) $field: Key<$shape>,
        )+}

        impl Shape for $name {
            fn read(value: &Value, at: &Field) -> Option<Self> {
                let section = Section::open(value, at, &[$($key),+])?;
                Some(Self {$(
                    $field: section.key($key, None$(.or(Some($default)))?),
                )+})
            }

            fn schema() -> Json {
                json!({
                    "type": ["object", "null"],
                    "additionalProperties": false,
                    "properties": {$(
                        $key: property::<$shape>(concat!($($doc),+), None$(.or(Some($default)))?),
                    )+},
                })
            }
        }
    )+};
}

pub(super) use sections;
