//! A JSON object that is edited near its top, and otherwise stays as it was written.

use std::fmt;

use indexmap::IndexMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

/// Its members are not parsed, so numbers keep every digit and large results cost one copy.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Object(IndexMap<String, Box<RawValue>>);

impl Object {
    pub(crate) fn parse(json: impl AsRef<[u8]>) -> Option<Self> {
        serde_json::from_slice(json.as_ref()).ok()
    }

    /// A notification, or a request once it has an `id`.
    pub(crate) fn message(method: &str, params: impl Serialize) -> Self {
        Self::envelope()
            .with("method", method)
            .with("params", params)
    }

    /// A successful answer, which has no `id` yet.
    pub(crate) fn success(result: impl Serialize) -> Self {
        Self::envelope().with("result", result)
    }

    /// A failed answer, which has no `id` yet.
    pub(crate) fn failure(code: rmcp::model::ErrorCode, message: &str) -> Self {
        let error = Self::default().with("code", code).with("message", message);
        Self::envelope().with("error", error)
    }

    fn envelope() -> Self {
        Self::default().with("jsonrpc", "2.0")
    }

    /// Whether it is the answer to a request.
    pub(crate) fn is_answer(&self) -> bool {
        !self.has("method") && (self.has("result") || self.has("error"))
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// The member at the end of `path`, if it is there and is a `T`.
    pub(crate) fn get<T: DeserializeOwned>(&self, path: &[&str]) -> Option<T> {
        let (first, rest) = path.split_first()?;
        let mut json: &RawValue = self.0.get(*first)?;
        for name in rest {
            json = crate::protocol::members(json.get(), [*name]).ok()?[0]?;
        }
        serde_json::from_str(json.get()).ok()
    }

    pub(crate) fn set(&mut self, name: &str, value: impl Serialize) {
        let json = to_raw_value(&value).expect("every map here has text for keys");
        self.0.insert(name.to_owned(), json);
    }

    #[must_use]
    pub(crate) fn with(mut self, name: &str, value: impl Serialize) -> Self {
        self.set(name, value);
        self
    }

    pub(crate) fn remove(&mut self, name: &str) -> Option<Box<RawValue>> {
        self.0.shift_remove(name)
    }

    pub(crate) fn retain(&mut self, mut is_kept: impl FnMut(&str) -> bool) {
        self.0.retain(|name, _| is_kept(name));
    }

    /// Changes the member `name`, if it is an object.
    pub(crate) fn edit<T>(&mut self, name: &str, edit: impl FnOnce(&mut Self) -> T) -> Option<T> {
        let mut member: Self = self.get(&[name])?;
        let edited = edit(&mut member);
        self.set(name, member);
        Some(edited)
    }

    /// Replaces the member at the end of `path`, if there is one, and gives what it was.
    pub(crate) fn replace(
        &mut self,
        path: &[&str],
        value: impl Serialize,
    ) -> Option<Box<RawValue>> {
        let old = self.get(path)?;
        self.set_within(path, &value);
        Some(old)
    }

    fn set_within(&mut self, path: &[&str], value: &impl Serialize) {
        match path {
            [name] => self.set(name, value),
            _ => _ = self.edit(path[0], |it| it.set_within(&path[1..], value)),
        }
    }
}

impl fmt::Display for Object {
    /// On one line, as stdio and event streams need. JSON has line breaks only between its tokens.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let json = serde_json::to_string(self).map_err(|_| fmt::Error)?;
        json.split(['\n', '\r']).try_for_each(|it| f.write_str(it))
    }
}
