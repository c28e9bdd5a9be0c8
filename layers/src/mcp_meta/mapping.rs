//! Which keys of `_meta` become which headers.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName, HeaderValue};
use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use slimgate_model::{Cause, Refusal, headers};

/// The deepest nesting of arrays and objects in an MCP message.
pub const MAX_JSON_DEPTH: usize = 128;
/// The longest value that becomes a header.
const MAX_VALUE_BYTES: usize = 64 << 10;

/// Keys of `_meta`, which are case-sensitive, and the header that each one replaces.
#[derive(Clone, Debug)]
pub struct Mapping(BTreeMap<String, HeaderName>);

/// A header that a caller's JSON must not control.
#[derive(Debug, thiserror::Error)]
#[error("{0} is a framing, hop-by-hop or forwarding header, which _meta may not set")]
pub struct ForbiddenHeader(HeaderName);

impl Mapping {
    /// Maps each key to its header.
    pub fn new(keys: BTreeMap<String, HeaderName>) -> Result<Self, ForbiddenHeader> {
        match keys.values().find(|name| headers::is_reserved(name)) {
            Some(name) => Err(ForbiddenHeader(name.clone())),
            None => Ok(Self(keys)),
        }
    }

    pub(super) fn apply(&self, message: &[u8], headers: &mut HeaderMap) -> Result<(), Refusal> {
        if is_too_deep(message) {
            let detail = format!("The MCP message is nested over {MAX_JSON_DEPTH} levels deep.");
            return Err(Refusal::new(Cause::BadRequest, detail));
        }
        if !self.may_be_in(message) {
            return Ok(());
        }
        // What is not a call with an object for `_meta` is the function's to answer.
        for (key, value) in self.mapped_values(message).unwrap_or_default() {
            let name = &self.0[key];
            if let Some(value) = header_value(key, name, value)? {
                headers.insert(name, value);
            }
        }
        Ok(())
    }

    /// Spares most messages a parse. An escape could hide a key from the search.
    fn may_be_in(&self, message: &[u8]) -> bool {
        let has_key = |text: &str| self.0.keys().any(|key| text.contains(key));
        message.contains(&b'\\') || str::from_utf8(message).ok().is_none_or(has_key)
    }

    fn mapped_values<'a>(&'a self, message: &'a [u8]) -> Option<Values<'a>> {
        #[derive(Deserialize)]
        struct Message<'a> {
            #[serde(borrow)]
            params: Params<'a>,
        }
        #[derive(Deserialize)]
        struct Params<'a> {
            #[serde(borrow, rename = "_meta")]
            meta: &'a RawValue,
        }
        // Many servers read past a byte order mark, which files saved on Windows often have.
        let message = message.strip_prefix(b"\xef\xbb\xbf").unwrap_or(message);
        let message: Message = serde_json::from_slice(message).ok()?;
        MappedKeys(self).deserialize(message.params.meta).ok()
    }
}

type Values<'a> = BTreeMap<&'a str, &'a RawValue>;

/// Keeps only the mapped keys of an object, so that memory does not grow with the others.
struct MappedKeys<'a>(&'a Mapping);

impl<'a> DeserializeSeed<'a> for MappedKeys<'a> {
    type Value = Values<'a>;

    fn deserialize<D: Deserializer<'a>>(self, json: D) -> Result<Values<'a>, D::Error> {
        json.deserialize_map(self)
    }
}

impl<'a> Visitor<'a> for MappedKeys<'a> {
    type Value = Values<'a>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut object: M) -> Result<Values<'a>, M::Error> {
        let mut values = Values::new();
        while let Some((key, value)) = object.next_entry::<String, _>()? {
            if let Some((key, _)) = self.0.0.get_key_value(&key) {
                values.insert(key, value);
            }
        }
        Ok(values)
    }
}

/// `None` for null or blank, which leave the caller's own header in place.
fn header_value(
    key: &str,
    name: &HeaderName,
    json: &RawValue,
) -> Result<Option<HeaderValue>, Refusal> {
    // The value may be a secret, so the message names the key only.
    let refuse = |fault| Refusal::new(Cause::BadRequest, format!("_meta.{key} {fault}."));
    if json.get().len() > MAX_VALUE_BYTES {
        return Err(refuse("is over 64 KiB, which is too long for a header"));
    }
    let text = match serde_json::from_str(json.get()).map_err(|_| refuse("is not valid JSON"))? {
        serde_json::Value::Null => return Ok(None),
        serde_json::Value::String(text) => Cow::Owned(text),
        // As it was written, since a large number would not survive being parsed.
        _ if !json.get().contains(['\r', '\n']) => Cow::Borrowed(json.get()),
        pretty_printed => Cow::Owned(pretty_printed.to_string()),
    };
    if text.trim().is_empty() {
        return Ok(None);
    }
    let text = text.trim_matches([' ', '\t']);
    let scheme = text.split_once(' ').map_or("", |(scheme, _)| scheme);
    let has_scheme = ["Bearer", "DPoP"]
        .iter()
        .any(|it| it.eq_ignore_ascii_case(scheme));
    let prefix = if name == AUTHORIZATION && !has_scheme {
        "Bearer "
    } else {
        ""
    };
    let mut value = HeaderValue::try_from(format!("{prefix}{text}"))
        .map_err(|_| refuse("has a line break or control character, so it cannot be a header"))?;
    value.set_sensitive(true);
    Ok(Some(value))
}

/// serde_json skips nested values without recursing, but the function's parser may not.
fn is_too_deep(json: &[u8]) -> bool {
    let (mut depth, mut in_string) = (0_usize, false);
    let mut bytes = json.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => drop(bytes.next()),
            _ if in_string => {}
            b'[' | b'{' if depth == MAX_JSON_DEPTH => return true,
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    fn authorization_for(meta: &str) -> Result<String, Refusal> {
        let mapping = Mapping::new([("authToken".into(), AUTHORIZATION)].into()).unwrap();
        let mut headers = HeaderMap::from_iter([(AUTHORIZATION, "own".parse().unwrap())]);
        let message = format!(r#"{{"method":"tools/call","params":{{"_meta":{meta}}}}}"#);
        mapping.apply(message.as_bytes(), &mut headers)?;
        Ok(headers[AUTHORIZATION].to_str().unwrap().to_owned())
    }

    #[test]
    fn values_replace_the_header_and_gain_a_scheme() {
        for (meta, expected) in [
            (r#"{"authToken":"t"}"#, "Bearer t"),
            (r#"{"authToken":"bearer t"}"#, "bearer t"),
            (r#"{"authToken":"DPoP t"}"#, "DPoP t"),
            (r#"{"authToken":"Basic x"}"#, "Bearer Basic x"),
            (r#"{"auth\u0054oken":true}"#, "Bearer true"),
            (
                r#"{"authToken":123456789012345678901234}"#,
                "Bearer 123456789012345678901234",
            ),
            ("{\"authToken\":{\n \"a\": 1\n}}", r#"Bearer {"a":1}"#),
            (r#"{"authToken":null}"#, "own"),
            (r#"{"authToken":" "}"#, "own"),
            (r#"{"authtoken":"t","x":{"authToken":"t"}}"#, "own"),
            (r#"["authToken"]"#, "own"),
            ("{not json", "own"),
        ] {
            assert_eq!(authorization_for(meta).unwrap(), expected, "{meta}");
        }
    }

    #[test]
    fn line_breaks_are_refused_without_showing_the_value() {
        for value in [r"secret\r\nX-Admin: 1", r"secret\n", r"secret\u0000"] {
            let refusal = authorization_for(&format!(r#"{{"authToken":"{value}"}}"#)).unwrap_err();
            assert_eq!(refusal.cause(), Cause::BadRequest);
            assert!(!refusal.detail().contains("secret"));
        }
    }

    #[test]
    fn depth_counts_brackets_outside_strings_only() {
        assert!(!is_too_deep("[".repeat(MAX_JSON_DEPTH).as_bytes()));
        assert!(is_too_deep("[".repeat(MAX_JSON_DEPTH + 1).as_bytes()));
        assert!(!is_too_deep(
            format!(r#"["\"{}"]"#, "[".repeat(999)).as_bytes()
        ));
    }

    #[test]
    fn headers_that_steer_the_message_cannot_be_targets() {
        for name in [
            "host",
            "content-length",
            "upgrade",
            "x-forwarded-for",
            "x_real_ip",
        ] {
            let keys = [("key".into(), HeaderName::from_static(name))];
            assert!(Mapping::new(keys.into()).is_err(), "{name}");
        }
    }
}

#[cfg(test)]
mod properties {
    use proptest::prelude::*;
    use serde_json::{Value, json};
    use slimgate_fuzz::{altered, seeded};

    use super::*;

    const USER: HeaderName = HeaderName::from_static("x-user");

    fn message() -> impl Strategy<Value = Value> {
        let valid = json!({"method": "a", "params": {"_meta": {"user": "ada"}, "user": "[{"}});
        altered(Just(valid), "user¦User¦_meta¦params", json!(["\\", "\"["]))
    }

    fn depth(json: &Value) -> usize {
        match json {
            Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
            Value::Object(members) => 1 + members.values().map(depth).max().unwrap_or(0),
            _ => 0,
        }
    }

    proptest! {
        #![proptest_config(seeded(300))]

        #[test]
        fn a_header_comes_only_from_its_key_in_meta(message in message(), is_escaped: bool) {
            let mapping = Mapping::new([("user".into(), USER)].into()).unwrap();
            let key = if is_escaped { r"\u0075ser" } else { "user" };
            let (text, mut headers) = (message.to_string().replace("user", key), HeaderMap::new());
            let given = &message["params"]["_meta"]["user"];
            if mapping.apply(text.as_bytes(), &mut headers).is_ok() {
                let is_blank = given.is_null() || given.as_str().is_some_and(|it| it.trim().is_empty());
                prop_assert_eq!(headers.contains_key(USER), !is_blank);
                prop_assert!(is_blank || given.as_str().is_none_or(|it| headers[USER] == it));
            }
        }

        #[test]
        fn depth_is_counted_as_a_parser_counts_it(message in message(), around in 120..130_usize) {
            let text = format!("{}{message}{}", "[".repeat(around), "]".repeat(around));
            prop_assert_eq!(is_too_deep(text.as_bytes()), around + depth(&message) > MAX_JSON_DEPTH);
        }
    }
}
