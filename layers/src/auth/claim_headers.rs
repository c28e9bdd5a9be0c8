//! Carries claims to a function in headers that no caller can write or remove.

use http::header::CONNECTION;
use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;
use slimgate_model::{Token, headers};

/// Sets each header to its claim. Without the token or the claim, the header is absent.
pub(super) fn set(pairs: &[(String, HeaderName)], token: Option<&Token>, given: &mut HeaderMap) {
    if pairs.is_empty() {
        return;
    }
    let is_ours = |name: &[u8]| pairs.iter().any(|(_, ours)| is_alike(ours.as_ref(), name));
    let forged = given.keys().filter(|name| is_ours(name.as_ref()));
    for name in forged.cloned().collect::<Vec<_>>() {
        given.remove(name);
    }
    // A proxy drops the headers that `Connection` names.
    if headers::items(given, &CONNECTION).any(is_ours) {
        let others = headers::items(given, &CONNECTION).filter(|it| !is_ours(it));
        let others = HeaderValue::try_from(others.collect::<Vec<_>>().join(&b','));
        given.remove(CONNECTION);
        given.extend(others.map(|others| (CONNECTION, others)));
    }
    for (path, name) in pairs {
        if let Some(value) = token.and_then(|it| text(it.claim(path)?)) {
            given.insert(name, value);
        }
    }
}

/// CGI-style servers read `-`, `_` and `.` in a name as one and the same.
fn is_alike(ours: &[u8], theirs: &[u8]) -> bool {
    let fold = |byte: &u8| (byte.is_ascii_alphanumeric()).then(|| byte.to_ascii_lowercase());
    ours.len() == theirs.len() && ours.iter().map(fold).eq(theirs.iter().map(fold))
}

fn text(claim: &Value) -> Option<HeaderValue> {
    let text = match claim {
        Value::Null => return None,
        Value::String(text) if is_plain(text) => text.clone(),
        Value::Array(items) => items.iter().map(item).collect::<Vec<_>>().join(","),
        other => json(other),
    };
    // As bytes, since a value made from text may only have ASCII.
    text.into_bytes().try_into().ok()
}

/// An item keeps no comma, so that splitting the list at commas cannot make two of it.
fn item(value: &Value) -> String {
    match value {
        Value::String(text) if is_plain(text) && !text.contains(',') => text.clone(),
        Value::String(_) => json(value).replace(',', r"\u002c"),
        _ => item(&json(value).into()),
    }
}

/// Whether the text arrives as it is, and cannot be taken for another one's JSON.
fn is_plain(text: &str) -> bool {
    text.trim() == text && !text.starts_with('"') && !text.contains(char::is_control)
}

/// JSON leaves this one control character bare, and a header cannot have it.
fn json(value: &Value) -> String {
    value.to_string().replace('\x7f', r"\u007f")
}
