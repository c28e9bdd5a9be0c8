//! A document's bytes as a tree of values.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};
use serde_saphyr::options::{DuplicateKeyPolicy, NonFiniteFloatPolicy};

use super::{Diagnostic, DocumentError, MAX_DOCUMENT_BYTES};

/// As deep as the JSON parser goes.
const MAX_DEPTH: usize = 128;
const MAX_NODES: usize = 8_000_000;
const MAX_ALIASED_NODES: usize = 1_000_000;

pub(super) fn parse(bytes: &[u8], notes: &mut Vec<Diagnostic>) -> Result<Value, DocumentError> {
    if bytes.len() > MAX_DOCUMENT_BYTES {
        let cause = format!("the limit is {} MiB", MAX_DOCUMENT_BYTES >> 20);
        return Err(DocumentError::TooLarge(cause));
    }
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(bytes);
    if is_damaged {
        let message = "it is not valid UTF-8, so some characters were replaced";
        notes.push(Diagnostic::new("the document", message));
    }
    if !text.trim_start().starts_with(['{', '[']) {
        return yaml(&text);
    }
    serde_json::from_str(&text).map_err(|error| DocumentError::Syntax {
        format: "JSON",
        cause: error.to_string(),
    })
}

fn yaml(text: &str) -> Result<Value, DocumentError> {
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_nodes: MAX_NODES,
            max_events: 2 * MAX_NODES,
            max_aliases: MAX_ALIASED_NODES,
            max_anchors: MAX_ALIASED_NODES,
            max_merge_keys: MAX_ALIASED_NODES,
            max_total_scalar_bytes: MAX_DOCUMENT_BYTES,
            // One anchor may well serve every operation. The other limits stop an alias bomb.
            enforce_alias_anchor_ratio: false,
        },
        alias_limits: serde_saphyr::alias_limits! {
            max_total_replayed_events: MAX_ALIASED_NODES,
        },
        // The last one wins, as in JSON.
        duplicate_keys: DuplicateKeyPolicy::PassThrough,
        non_finite_float_policy: NonFiniteFloatPolicy::PassThrough,
        // OpenAPI asks for YAML 1.2, where `NO`, `on` and `y` are text.
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        allow_numeric_underscores: false,
        // Whoever named the document's address may not be allowed to read it.
        with_snippet: false,
    };
    match serde_saphyr::from_str_with_options(text, options) {
        Ok(Yaml(root)) => Ok(root),
        Err(error) if error.budget_breach().is_some() => Err(DocumentError::TooLarge(format!(
            "YAML may have {MAX_DEPTH} levels of nesting and {MAX_NODES} values, of which \
             {MAX_ALIASED_NODES} from aliases"
        ))),
        Err(error) => Err(DocumentError::Syntax {
            format: "YAML",
            cause: error.render_with_formatter(&serde_saphyr::UserMessageFormatter),
        }),
    }
}

/// [`Value`] itself refuses integers beyond 64 bits, which documents have as rounded bounds.
struct Yaml(Value);

impl<'de> Deserialize<'de> for Yaml {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyValue).map(Self)
    }
}

struct AnyValue;

macro_rules! scalars {
    ($($visit:ident($type:ty) $(as $cast:ty)?),*) => {$(
        fn $visit<E>(self, value: $type) -> Result<Value, E> {
            Ok(Value::from(value $(as $cast)?))
        }
    )*};
}

impl<'de> Visitor<'de> for AnyValue {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    scalars!(
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_i128(i128) as f64,
        visit_u128(u128) as f64,
        visit_f64(f64),
        visit_str(&str),
        visit_string(String)
    );

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let mut list = Vec::new();
        while let Some(Yaml(item)) = items.next_element()? {
            list.push(item);
        }
        Ok(list.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut map = Map::new();
        while let Some((key, Yaml(value))) = entries.next_entry::<Option<String>, _>()? {
            map.insert(key.unwrap_or_else(|| "null".into()), value);
        }
        Ok(map.into())
    }
}
