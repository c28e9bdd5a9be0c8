//! The three token rules. Each is one JSON text, or a section with the same keys.

use std::sync::Arc;

use serde_json::{Map, Value};
use slimgate_layers::auth::Rules;
use slimgate_model::AuthRule;

use super::reader::Reader;
use super::source::Entry;
use super::value::Parse;

const KEYS: [&str; 10] = [
    "Issuer",
    "Audience",
    "JwksUrl",
    "CaFile",
    "TokenFile",
    "Scopes",
    "Claims",
    "PublicPaths",
    "ClaimHeaders",
    "AllowInternal",
];

pub(super) fn read(r: &mut Reader) -> Rules {
    Rules {
        default: rule(r, "SlimGate__Auth", AuthRule::parse),
        internal: rule(r, "SlimGate__InternalAuth", grant),
        admin: rule(r, "SlimGate__AdminAuth", grant),
    }
}

fn grant(json: &str) -> Result<AuthRule, String> {
    let rule = AuthRule::parse(json)?;
    match rule.public_paths.is_empty() && rule.claim_headers.is_empty() && !rule.allows_internal {
        true => Ok(rule),
        false => {
            Err("no PublicPaths, ClaimHeaders or AllowInternal, which are for functions".into())
        }
    }
}

fn rule(r: &mut Reader, name: &'static str, parse: impl Parse<AuthRule>) -> Option<Arc<AuthRule>> {
    let section = r.section(name);
    let whole = r.get(name, &parse);
    let Some((_, first)) = section.first() else {
        return whole.map(Arc::new);
    };
    if whole.is_some() {
        r.report(format!("{first}: {name} is also given as one value"));
        return None;
    }
    let mut object = Value::Object(Map::new());
    for (_, entry) in &section {
        insert(&mut object, entry);
    }
    let expected = match parse(&with_lists(object).to_string()) {
        Ok(rule) => return Some(Arc::new(rule)),
        Err(expected) => expected,
    };
    r.report(format!(
        "{first} and the rest of {name}: expected {expected}"
    ));
    None
}

/// Puts the entry's value where its name says. Names of claims keep their case and their colons.
fn insert(object: &mut Value, entry: &Entry) {
    let (key, below) = first_word(first_word(first_word(entry.name.trim()).1).1);
    let key = (KEYS.into_iter().find(|it| it.eq_ignore_ascii_case(key))).unwrap_or(key);
    let text = entry.value.trim();
    // So a file writes `null` and `[]`. A claim with a blank value stays, and is refused.
    if text.is_empty() && below.is_empty() {
        return;
    }
    let mut place = object;
    for part in [key].into_iter().chain(below.split_terminator("__")) {
        if !place.is_object() {
            *place = Value::Object(Map::new());
        }
        place = &mut place[part];
    }
    *place = match text.to_ascii_lowercase().parse::<bool>() {
        Ok(flag) if key == "AllowInternal" => flag.into(),
        _ => text.into(),
    };
}

/// Splits a name at its first `__` or `:`.
fn first_word(name: &str) -> (&str, &str) {
    let splits = [name.split_once("__"), name.split_once(':')].into_iter();
    let first = splits.flatten().min_by_key(|(word, _)| word.len());
    first.unwrap_or((name, ""))
}

/// Turns each object whose keys are all indexes into a list.
fn with_lists(value: Value) -> Value {
    let Value::Object(object) = value else {
        return value;
    };
    let is_list = !object.is_empty() && object.keys().all(|it| it.parse::<usize>().is_ok());
    let entries = object.into_iter().map(|(key, it)| (key, with_lists(it)));
    match is_list {
        true => entries.map(|(_, value)| value).collect(),
        false => entries.collect(),
    }
}
