//! What a token says of its holder.

use std::fmt;

use serde_json::{Map, Value};

/// The claims of a JSON Web Token. One in a request's [`Tags`](crate::Tags) has been verified.
pub struct Token {
    claims: Map<String, Value>,
    // Read once, since every call that repeats the token asks for these.
    issuer: Option<String>,
    audiences: Vec<String>,
    times: [Option<Option<f64>>; 2],
    scopes: Vec<String>,
}

impl Token {
    /// A token with these claims.
    pub fn new(claims: Map<String, Value>) -> Self {
        // Issuers differ in the name, and in whether it is a list or one text with spaces.
        let given = ["scope", "scp"].into_iter().filter_map(|it| claims.get(it));
        let texts = given.flat_map(items).filter_map(Value::as_str);
        let scopes = texts.flat_map(str::split_ascii_whitespace);
        let scopes = scopes.map(String::from).collect();
        let audiences = claims.get("aud").into_iter().flat_map(items);
        Self {
            issuer: claims.get("iss").and_then(Value::as_str).map(String::from),
            audiences: audiences
                .filter_map(Value::as_str)
                .map(String::from)
                .collect(),
            times: ["exp", "nbf"].map(|name| claims.get(name).map(Value::as_f64)),
            scopes,
            claims,
        }
    }

    /// Its `iss`.
    pub fn issuer(&self) -> Option<&str> {
        self.issuer.as_deref()
    }

    /// The names in its `aud`.
    pub fn audiences(&self) -> &[String] {
        &self.audiences
    }

    /// Its `exp` and `nbf`, in Unix seconds. One that is there and is no number is `Some(None)`.
    pub fn times(&self) -> [Option<Option<f64>>; 2] {
        self.times
    }

    /// Its `sub`.
    pub fn subject(&self) -> Option<&str> {
        self.claims.get("sub")?.as_str()
    }

    /// The words of its `scope` and `scp`.
    pub fn scopes(&self) -> &[String] {
        &self.scopes
    }

    /// Whether `scope` is among its scopes.
    pub fn has_scope(&self, scope: &str) -> bool {
        self.scopes.iter().any(|it| it == scope)
    }

    /// The claim at a path such as `realm_access.roles`. A name may have dots of its own, as
    /// `kubernetes.io` and URLs do: the longest name that leads to a value wins.
    pub fn claim(&self, path: &str) -> Option<&Value> {
        find(&self.claims, path)
    }

    /// Whether the claim at `path` is `wanted`, or is a list that has it. Numbers and booleans are
    /// compared as JSON writes them, since issuers disagree on whether to quote those.
    pub fn has(&self, path: &str, wanted: &str) -> bool {
        let mut values = self.claim(path).into_iter().flat_map(items);
        values.any(|value| match value {
            Value::String(text) => text == wanted,
            Value::Bool(flag) => wanted.parse() == Ok(*flag),
            Value::Number(number) => wanted.parse().ok().as_ref() == Some(number),
            _ => false,
        })
    }
}

/// Claims are personal, so none is shown.
impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Token").finish_non_exhaustive()
    }
}

fn find<'a>(object: &'a Map<String, Value>, path: &str) -> Option<&'a Value> {
    object.get(path).or_else(|| {
        let below = |(dot, _)| find(object.get(&path[..dot])?.as_object()?, &path[dot + 1..]);
        path.rmatch_indices('.').find_map(below)
    })
}

/// The items of a list, or else the one value.
pub(crate) fn items(value: &Value) -> &[Value] {
    match value {
        Value::Array(items) => items,
        one => std::slice::from_ref(one),
    }
}
