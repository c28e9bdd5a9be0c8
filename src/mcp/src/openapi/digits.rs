//! Sends numbers as the caller wrote them. A [`Value`] rounds what 64 bits cannot hold, such as a
//! long id or an amount of money.

use std::borrow::Cow;

use bytes::Bytes;
use http::Request;
use indexmap::IndexMap;
use serde_json::Value;
use serde_json::value::RawValue;

use super::ArgumentError;
use super::content::Encoding;
use super::request::{Call, Place};
use super::style::Kind;

/// A double holds every decimal of so many digits.
const EXACT_DIGITS: usize = 15;

impl Call {
    /// The request for tidy and valid arguments that were read from `json`.
    pub(super) fn exact_request(
        &self,
        mut given: Cow<'_, Value>,
        json: &str,
    ) -> Result<Request<Bytes>, ArgumentError> {
        if !has_double(&given) {
            return self.request(&given);
        }
        let mut written: IndexMap<String, &RawValue> =
            serde_json::from_str(json).map_err(ArgumentError::whole)?;
        let is_json = (self.body.iter()).any(|it| it.encoding == Encoding::Json);
        let mut body = None;
        for (alias, argument) in &self.arguments {
            let (value, raw) = (&given[alias], written.get(alias).map(|it| it.get()));
            match (&argument.place, raw) {
                (Place::Body, _) if !is_json || !has_double(value) => {}
                (Place::Body, Some(raw)) => body = Some(raw.as_bytes().to_vec()),
                // The arguments that are no parameters may have formed it.
                (Place::Body, None)
                    if !written
                        .keys()
                        .any(|it| it == "body" || *it == argument.name) =>
                {
                    written.retain(|name, _| value.get(name).is_some());
                    body = serde_json::to_vec(&written).ok();
                }
                (Place::Field(field), _) if field.media_type.is_some() => {}
                (_, Some(raw))
                    if value.is_f64() && argument.style.kind != Kind::Json && is_long(raw) =>
                {
                    given.to_mut()[alias] = raw.into();
                }
                _ => {}
            }
        }
        let request = self.request(&given)?;
        Ok(request.map(|rounded| body.map_or(rounded, Bytes::from)))
    }
}

fn has_double(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_double),
        Value::Object(members) => members.values().any(has_double),
        _ => value.is_f64(),
    }
}

/// Whether a number is in plain digits, as a parameter's should be, and may have been rounded.
fn is_long(number: &str) -> bool {
    number.len() > EXACT_DIGITS && !number.contains(['e', 'E']) && !number.ends_with(".0")
}
