//! The kinds of single values, and of names.

use std::time::Duration;

use http::uri::PathAndQuery;
use serde_json::{Value as Json, json};
use slimgate_model::Endpoint;
use slimgate_model::job::quantity;

use super::field::Field;
use super::shape::{Item, Name, Shape};
use super::tree::Value;
use super::{ProcessPort, RestartPolicy, variables};

/// A value that is parsed from text. It is no secret, so a message may repeat it.
pub(super) trait Scalar: Sized {
    fn expected() -> String;

    fn parse(text: &str) -> Option<Self>;

    /// The ways to write it, as schemas.
    fn forms() -> Vec<Json>;
}

impl<T: Scalar> Shape for T {
    fn read(value: &Value, at: &Field) -> Option<Self> {
        let Value::Text(text) = value else {
            value.mismatch(at, T::expected());
            return None;
        };
        T::parse(text.trim()).or_else(|| {
            at.refuse(text, T::expected());
            None
        })
    }

    fn schema() -> Json {
        or_variable(T::forms())
    }
}

fn or_variable(mut forms: Vec<Json>) -> Json {
    forms.push(matching(r"\$\{[A-Za-z_][A-Za-z0-9_]*\}"));
    json!({ "anyOf": forms })
}

fn matching(pattern: &str) -> Json {
    json!({ "type": "string", "pattern": pattern })
}

/// A whole number within bounds.
pub(super) struct Number<const LEAST: u32, const MOST: u32>(u32);

pub(super) type Port = Number<1, 65535>;
pub(super) type Count = Number<0, { u32::MAX }>;
pub(super) type Seconds = Number<1, { u32::MAX }>;

impl<const LEAST: u32, const MOST: u32> Number<LEAST, MOST> {
    pub(super) fn get(&self) -> u16 {
        const { assert!(MOST <= u16::MAX as u32) };
        self.0 as u16
    }
}

impl Count {
    pub(super) fn count(&self) -> u32 {
        self.0
    }
}

impl Seconds {
    pub(super) fn duration(&self) -> Duration {
        Duration::from_secs(self.0.into())
    }
}

impl<const LEAST: u32, const MOST: u32> Scalar for Number<LEAST, MOST> {
    fn expected() -> String {
        match LEAST == MOST {
            true => LEAST.to_string(),
            false => format!("a whole number from {LEAST} to {MOST}"),
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let number = text.parse().ok()?;
        (LEAST..=MOST).contains(&number).then_some(Self(number))
    }

    fn forms() -> Vec<Json> {
        let number = json!({ "type": "integer", "minimum": LEAST, "maximum": MOST });
        vec![number, matching("^[0-9]+$")]
    }
}

impl Scalar for ProcessPort {
    fn expected() -> String {
        format!("auto or {}", Port::expected())
    }

    fn parse(text: &str) -> Option<Self> {
        match text.eq_ignore_ascii_case("auto") {
            true => Some(Self::Auto),
            false => Port::parse(text).map(|port| Self::Fixed(port.get())),
        }
    }

    fn forms() -> Vec<Json> {
        [words(&["auto"]), Port::forms()].concat()
    }
}

/// The forms of words that match in any case. Editors offer the first.
fn words(words: &[&str]) -> Vec<Json> {
    let any_case = |word: &&str| -> String {
        let letter = |it: char| ['[', it.to_ascii_uppercase(), it.to_ascii_lowercase(), ']'];
        word.chars().flat_map(letter).collect()
    };
    let pattern = Vec::from_iter(words.iter().map(any_case)).join("|");
    vec![
        json!({ "enum": words }),
        matching(&format!("^({pattern})$")),
    ]
}

/// Makes a [`Scalar`] of a type that is one of a few words.
macro_rules! choice {
    ($type:ty { $($word:literal => $value:expr),+ } $(or $form:expr)?) => {
        impl Scalar for $type {
            fn expected() -> String {
                format!("one of {}", [$($word),+].join(", "))
            }

            fn parse(text: &str) -> Option<Self> {
                let mut choices = [$(($word, $value)),+].into_iter();
                choices.find(|it| it.0.eq_ignore_ascii_case(text)).map(|it| it.1)
            }

            fn forms() -> Vec<Json> {
                [$(vec![$form],)? words(&[$($word),+])].concat()
            }
        }
    };
}

/// A log level, as the gateway's setting spells it.
pub(super) struct LogLevel(pub(super) &'static str);

#[derive(PartialEq)]
pub(super) enum StateMode {
    Persistent,
    Ephemeral,
}

choice!(bool { "true" => true, "false" => false } or json!({ "type": "boolean" }));
choice!(StateMode { "persistent" => Self::Persistent, "ephemeral" => Self::Ephemeral });
choice!(RestartPolicy {
    "always" => Self::Always, "onFailure" => Self::OnFailure, "never" => Self::Never
});
choice!(LogLevel {
    "Trace" => Self("Trace"), "Debug" => Self("Debug"), "Information" => Self("Information"),
    "Warning" => Self("Warning"), "Error" => Self("Error"), "Critical" => Self("Critical"),
    "None" => Self("None")
});

/// The path and query of a request.
pub(super) struct UrlPath(pub(super) String);

impl Scalar for UrlPath {
    fn expected() -> String {
        "a URL path that starts with /".into()
    }

    fn parse(text: &str) -> Option<Self> {
        let is_path = text.starts_with('/') && text.parse::<PathAndQuery>().is_ok();
        is_path.then(|| Self(text.to_owned()))
    }

    fn forms() -> Vec<Json> {
        vec![matching(r"^/\S*$")]
    }
}

/// The name of a project.
pub(super) struct ProjectName(pub(super) String);

impl Scalar for ProjectName {
    fn expected() -> String {
        "1 to 63 letters, digits, '.', '_' or '-'".into()
    }

    fn parse(text: &str) -> Option<Self> {
        is_word(&text.to_ascii_lowercase(), 1, "._-").then(|| Self(text.to_owned()))
    }

    fn forms() -> Vec<Json> {
        let unquoted = json!({ "type": ["number", "boolean"] });
        vec![matching("^[A-Za-z0-9._-]{1,63}$"), unquoted]
    }
}

/// Whether `name` is `least` to 63 lower-case letters, digits or `marks`.
fn is_word(name: &str, least: usize, marks: &str) -> bool {
    let allowed = |it: char| matches!(it, 'a'..='z' | '0'..='9') || marks.contains(it);
    (least..=63).contains(&name.len()) && name.chars().all(allowed)
}

pub(super) enum FunctionNames {}

impl Name for FunctionNames {
    const PATTERN: &str = "^[a-z0-9_-]{3,63}$";
    const EXPECTED: &str = "3 to 63 lower-case letters, digits, '_' or '-'";

    fn allows(name: &str) -> bool {
        is_word(name, 3, "_-")
    }
}

pub(super) enum ProcessNames {}

impl Name for ProcessNames {
    const PATTERN: &str = "^[a-z0-9][a-z0-9_.-]{0,62}$";
    const EXPECTED: &str =
        "1 to 63 lower-case letters, digits, '.', '_' or '-', with a letter or digit first";

    fn allows(name: &str) -> bool {
        is_word(name, 1, "._-") && name.starts_with(char::is_alphanumeric)
    }
}

/// The names of variables, settings and annotations.
pub(super) enum FreeNames {}

impl Name for FreeNames {
    const PATTERN: &str = "^[^=]+$";
    const EXPECTED: &str = "a name that is not empty and has no '='";

    fn allows(name: &str) -> bool {
        !name.is_empty() && !name.contains(['=', '\0'])
    }
}

/// Any text, exactly as it was typed. It may be a secret, so no message repeats it.
pub(super) struct Text(pub(super) String);

impl Shape for Text {
    fn read(value: &Value, at: &Field) -> Option<Self> {
        match value {
            Value::Text(text) if text.contains('\0') => at.error("holds a NUL character"),
            Value::Text(text) => return Some(Self(text.clone())),
            _ => value.mismatch(at, "text; put it in quotes if it starts with [ or {"),
        }
        None
    }

    fn schema() -> Json {
        text_or_placeholder(json!({ "type": ["string", "number", "boolean"] }))
    }
}

/// To YAML, a placeholder without quotes is a map of one key.
fn text_or_placeholder(text: Json) -> Json {
    let placeholder = json!({
        "type": "object",
        "minProperties": 1,
        "maxProperties": 1,
        "propertyNames": { "pattern": r"^(port|replica|entrypoint|processes\..*\.port)$" },
        "additionalProperties": { "type": "null" },
    });
    json!({ "anyOf": [text, placeholder] })
}

/// The value of an environment variable or a setting.
pub(super) struct Variable(pub(super) String);

impl Shape for Variable {
    fn read(value: &Value, at: &Field) -> Option<Self> {
        match value {
            Value::Map(_) => {
                value.mismatch(
                    at,
                    "text; write a nested name as A__B, and put JSON in quotes",
                );
            }
            Value::List(_) => value.mismatch(at, "text, such as a,b; put JSON in quotes"),
            _ => {
                let Text(text) = Text::read(value, at)?;
                if variables::has_default(at.masked.as_deref().unwrap_or(&text)) {
                    at.warn("is passed on as typed: ${NAME:-default} is not filled in");
                }
                return Some(Self(text));
            }
        }
        None
    }

    fn schema() -> Json {
        Text::schema()
    }
}

/// A program's name or one of its arguments.
pub(super) struct Argument(pub(super) String);

impl Shape for Argument {
    fn read(value: &Value, at: &Field) -> Option<Self> {
        let Text(text) = Text::read(value, at)?;
        if text.trim().is_empty() {
            at.error("is blank: expected text");
        }
        Some(Self(text))
    }

    fn schema() -> Json {
        text_or_placeholder(json!({ "type": ["string", "number", "boolean"], "pattern": r"\S" }))
    }
}

impl Item for Argument {
    const LIST: &str = "a list such as [python3, app.py]";
}

/// A URL may hold a password, so it is not a [`Scalar`].
pub(super) struct Url(pub(super) Endpoint);

impl Shape for Url {
    fn read(value: &Value, at: &Field) -> Option<Self> {
        let url = Text::read(value, at)?.0.parse().map(Self);
        url.map_err(|error| at.error(format_args!("cannot be used: {error}")))
            .ok()
    }

    fn schema() -> Json {
        or_variable(vec![matching("^https?://[^/@?#]+(/[^?#]*)?$")])
    }
}

impl Item for Url {
    const LIST: &str = "a list such as [\"http://10.0.0.7:8080\"]";
}

/// An `http` URL whose port is written out.
pub(super) struct DebugUrl(pub(super) Endpoint);

impl Shape for DebugUrl {
    fn read(value: &Value, at: &Field) -> Option<Self> {
        let fault = match Text::read(value, at)?.0.parse::<Endpoint>() {
            Err(error) => error.fault(),
            Ok(url) if url.is_tls() => "its scheme is not http",
            Ok(url) if !url.authority().ends_with(&format!(":{}", url.port())) => "it has no port",
            Ok(url) => return Some(Self(url)),
        };
        at.error(format_args!(
            "cannot be used: {fault}; expected a URL such as http://127.0.0.1:5051"
        ));
        None
    }

    fn schema() -> Json {
        or_variable(vec![matching("^http://[^/@?#]+:[0-9]+(/[^?#]*)?$")])
    }
}

/// An amount of CPU or memory, as Kubernetes writes it.
pub(super) struct Amount(pub(super) String);

impl Scalar for Amount {
    fn expected() -> String {
        "an amount such as 250m, 512Mi or 2".into()
    }

    fn parse(text: &str) -> Option<Self> {
        quantity(text).map(|_| Self(text.to_owned()))
    }

    fn forms() -> Vec<Json> {
        let number = json!({ "type": "number", "minimum": 0 });
        vec![number, matching("^[0-9.]+(m|k|Ki|[MGTPE]i?)?$")]
    }
}
