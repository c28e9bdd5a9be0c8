//! The keywords that hold plain values.

use indexmap::IndexSet;
use serde_json::{Number, Value};

use super::{Node, Part, Use};
use crate::openapi::document::{flag, is_set, items, text};

const TYPES: [&str; 7] = [
    "string", "integer", "number", "boolean", "array", "object", "null",
];
const COUNTS: [&str; 8] = [
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
    "minContains",
    "maxContains",
    "minProperties",
    "maxProperties",
];
const BOUNDS: [[&str; 2]; 2] = [
    ["minimum", "exclusiveMinimum"],
    ["maximum", "exclusiveMaximum"],
];
/// A short example shows a format. A long one only fills the model's context.
const MAX_EXAMPLE_BYTES: usize = 256;

pub(super) fn constrains(keyword: &str) -> bool {
    COUNTS.contains(&keyword)
        || BOUNDS.as_flattened().contains(&keyword)
        || matches!(
            keyword,
            "type" | "enum" | "const" | "format" | "multipleOf" | "uniqueItems"
        )
}

pub(super) fn describe(node: &mut Node, schema: &Value) {
    if let Some(description) = text(&schema["description"]) {
        node.describe(&description);
    }
}

pub(super) fn annotate(node: &mut Node, schema: &Value, usage: Use) {
    if schema["title"].is_string() {
        node.show("title", &schema["title"]);
    }
    describe(node, schema);
    if is_set(&schema["deprecated"]) {
        node.show("deprecated", &true.into());
    }
    let examples = if usage == Use::Output {
        // An API may add values to an enumeration at any time.
        [&schema["const"]].into_iter().chain(items(&schema["enum"]))
    } else {
        if let Some(default) = schema.get("default") {
            node.show("default", &as_typed(default, schema));
        }
        [&schema["example"]]
            .into_iter()
            .chain(items(&schema["examples"]))
    };
    let examples: Vec<_> = (examples.filter(|it| !it.is_null()))
        .map(|it| as_typed(it, schema))
        .collect();
    if !examples.is_empty() {
        let part = Part::json(&examples.into());
        if usage == Use::Output || part.length() <= MAX_EXAMPLE_BYTES {
            node.set("examples", part, false);
        }
    }
}

pub(super) fn set_type(node: &mut Node, schema: &Value, with_null: bool) {
    let stated = match &schema["type"] {
        Value::Null => return,
        Value::Array(names) => names.as_slice(),
        name => std::slice::from_ref(name),
    };
    let known = stated.iter().map(|name| match name {
        // YAML's `[string, null]`.
        Value::Null => Some("null"),
        name if name == "file" => Some("string"),
        name => {
            (TYPES.into_iter()).find(|it| name.as_str().is_some_and(|n| n.eq_ignore_ascii_case(it)))
        }
    });
    // An invented type could mean anything.
    let known: Option<IndexSet<_>> = known.collect();
    let Some(mut types) = known.filter(|it| !it.is_empty()) else {
        return;
    };
    // Kubernetes, where Swagger 2 has no unions.
    types.extend((schema["format"] == "int-or-string").then_some("integer"));
    types.extend(with_null.then_some("null"));
    match types.len() {
        1 => node.rule("type", &types[0].into()),
        _ => node.rule("type", &types.into_iter().collect()),
    }
}

pub(super) fn constrain(node: &mut Node, schema: &Value, with_null: bool) {
    let values = items(&schema["enum"]);
    // Swagger 2 documents often put the items' values on the array.
    let is_misplaced = schema["type"] == "array" && !values.iter().any(Value::is_array);
    if !values.is_empty() && !is_misplaced {
        let values = values.iter().map(|it| as_typed(it, schema));
        let values: IndexSet<_> = values.chain(with_null.then_some(Value::Null)).collect();
        // Azure's open enumerations take other values too.
        let is_open = is_set(&schema["x-ms-enum"]["modelAsString"]);
        node.set("enum", Part::json(&values.into_iter().collect()), !is_open);
    }
    if let Some(value) = schema.get("const") {
        node.rule("const", &as_typed(value, schema));
    }
    for keyword in ["format", "contentEncoding", "contentMediaType"] {
        if schema[keyword].is_string() {
            node.show(keyword, &schema[keyword]);
        }
    }
    for [inclusive, exclusive] in BOUNDS {
        if let Some(bound) = number(&schema[inclusive]) {
            // Before 3.1 the second keyword is a flag on the first.
            let keyword = [inclusive, exclusive][usize::from(is_set(&schema[exclusive]))];
            node.rule(keyword, &bound.into());
        }
        if let Some(bound) = number(&schema[exclusive]) {
            node.rule(exclusive, &bound.into());
        }
    }
    if let Some(step) = number(&schema["multipleOf"]).filter(|it| it.as_f64() > Some(0.0)) {
        node.rule("multipleOf", &step.into());
    }
    for keyword in COUNTS {
        let count = number(&schema[keyword]).and_then(|it| it.as_f64());
        if let Some(count) = count.filter(|it| *it >= 0.0) {
            node.rule(keyword, &(count as u64).into());
        }
    }
    if is_set(&schema["uniqueItems"]) {
        node.rule("uniqueItems", &true.into());
    }
}

fn number(value: &Value) -> Option<Number> {
    (value.as_number().cloned()).or_else(|| value.as_str()?.trim().parse().ok())
}

/// A value with or without quotes, as its schema's type wants it.
fn as_typed(value: &Value, schema: &Value) -> Value {
    let changed = match schema["type"].as_str() {
        Some("string") => text(value).map(Value::from),
        Some("integer" | "number") => number(value).map(Value::from),
        Some("boolean") => flag(value).map(Value::from),
        _ => None,
    };
    changed.unwrap_or_else(|| value.clone())
}
