//! An API's answer as structured content, which must fit the tool's output schema.

use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value, json};

use super::Naming;
use super::check::Check;

/// The member that holds what does not fit, by JSON pointer. Many clients show a model nothing but
/// the structured content, so it must not lack a value silently.
const MISFITS: &str = "slimgate/misfits";

/// How a tool's answers become structured content.
pub(super) struct Structure {
    pub(super) check: Check,
    pub(super) wrapper: Option<&'static str>,
    pub(super) naming: Naming,
}

/// No content that holds the answer fits the schema.
pub(super) struct Misfit;

impl Structure {
    /// `text` is `None` for an empty or a binary answer.
    pub(super) fn of(&self, text: Option<&str>) -> Result<Option<Box<RawValue>>, Misfit> {
        let parsed = text.and_then(|it| serde_json::from_str::<Value>(it).ok());
        let written = text.filter(|_| parsed.as_ref().is_some_and(|it| !it.is_null()));
        let answer = match (parsed, text, self.wrapper) {
            (None, ..) if self.naming == Naming::SlimFaas => return Ok(None),
            // Null is how Go writes an empty list.
            (Some(Value::Null), _, Some("items")) | (None, None, Some("items")) => json!([]),
            (Some(Value::Null), _, None) | (None, None, None) => json!({}),
            (Some(answer), ..) => answer,
            // Spring sends a string without its quotes.
            (None, text, _) => text.unwrap_or_default().into(),
        };
        let content = match self.wrapper {
            Some(wrapper) => Value::from_iter([(wrapper, answer)]),
            None => answer,
        };
        // As it was written, since a `Value` rounds long numbers.
        let json = match (self.check.fits(&content), written, self.wrapper) {
            (true, Some(json), None) => RawValue::from_string(json.into()),
            (true, Some(json), Some(key)) => {
                RawValue::from_string(format!(r#"{{"{key}":{json}}}"#))
            }
            (true, None, _) => to_raw_value(&content),
            (false, ..) => to_raw_value(&self.fitted(content).ok_or(Misfit)?),
        };
        json.map(Some).map_err(|_| Misfit)
    }

    /// With as little as possible under [`MISFITS`], and else with all of it there.
    fn fitted(&self, mut whole: Value) -> Option<Value> {
        let with = |mut rest: Value, misfits: Map<String, Value>| {
            rest.as_object_mut()?.insert(MISFITS.into(), misfits.into());
            self.check.fits(&rest).then_some(rest)
        };
        let mut rest = whole.clone();
        let misfits = self.check.take_misfits(&mut rest);
        with(rest, misfits).or_else(|| match self.wrapper {
            Some("items") => {
                let misfits = Map::from_iter([("/items".into(), whole["items"].take())]);
                with(json!({"items": []}), misfits)
            }
            Some(_) => None,
            None => with(json!({}), Map::from_iter([(String::new(), whole)])),
        })
    }
}
