//! Reads JSON whose keys may be in any case. An error names the key and never the value, which may
//! be a secret.

use serde_json::{Map, Value};

use crate::Dependency;

pub(super) type Read<T> = Result<T, String>;

pub(super) fn json(text: &[u8]) -> Read<Value> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    serde_json::from_slice(text).map_err(|error| format!("expected JSON ({error})"))
}

#[derive(Clone, Copy)]
pub(super) struct Fields<'a>(&'a Map<String, Value>);

impl<'a> Fields<'a> {
    pub(super) fn of(value: &'a Value) -> Read<Self> {
        Ok(Self(value.as_object().ok_or("expected an object")?))
    }

    /// `null` counts as absent.
    pub(super) fn get<T>(self, key: &str, read: fn(&'a Value) -> Read<T>) -> Read<Option<T>> {
        let mut entries = self.0.iter();
        let found =
            entries.find(|(name, value)| name.eq_ignore_ascii_case(key) && !value.is_null());
        found.map(|it| within(key, read(it.1))).transpose()
    }

    pub(super) fn required(self, key: &str) -> Read<String> {
        let found = self.get(key, text)?.filter(|it| !it.is_empty());
        found.ok_or_else(|| format!("{key} is missing"))
    }

    /// The keys that are none of the `known`.
    pub(super) fn others(self, known: &[&str]) -> impl Iterator<Item = String> {
        let is_other = |key: &&String| !known.iter().any(|it| it.eq_ignore_ascii_case(key));
        self.0.keys().filter(is_other).map(|it| format!("{it:.64}"))
    }

    /// Reads every entry of an object whose keys are the user's own words.
    pub(super) fn each<T>(self, read: fn(&str, &'a Value) -> Read<T>) -> Read<Vec<T>> {
        let entries = self.0.iter().filter(|it| !it.1.is_null());
        (entries.map(|(key, value)| within(key, read(key, value)))).collect()
    }
}

fn within<T>(place: &str, read: Read<T>) -> Read<T> {
    read.map_err(|error| format!("{place:.64}: {error}"))
}

pub(super) fn list<T>(value: &Value, read: fn(&Value) -> Read<T>) -> Read<Vec<T>> {
    let items = value.as_array().ok_or("expected a list")?.iter();
    let read = |(at, item)| read(item).map_err(|error| format!("item {}: {error}", at + 1));
    items.enumerate().map(read).collect()
}

pub(super) fn text(value: &Value) -> Read<String> {
    match value {
        // No process can be given one.
        Value::String(text) if text.contains('\0') => Err("expected no zero byte".into()),
        Value::String(text) => Ok(text.clone()),
        // Its digits are lost: 1.10 would become 1.1.
        Value::Number(it) if it.is_f64() => Err("expected a string: put it in quotes".into()),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
        _ => Err("expected a string".into()),
    }
}

pub(super) fn texts(value: &Value) -> Read<Vec<String>> {
    list(value, text)
}

pub(super) fn count(value: &Value) -> Read<u32> {
    let count = text(value).ok().and_then(|it| it.trim().parse().ok());
    count.ok_or_else(|| "expected a whole number that is not negative".into())
}

pub(super) fn dependencies(value: &Value) -> Read<Vec<Dependency>> {
    let list = value.as_array().and(Dependency::list(&value.to_string()));
    list.ok_or_else(|| r#"expected a list such as ["api","processes:redis"]"#.into())
}
