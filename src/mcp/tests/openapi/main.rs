//! OpenAPI documents as tools, through the crate's public interface.

#![expect(clippy::unwrap_used, reason = "a panic is how a test's helper fails")]

mod bodies;
mod bounds;
mod documents;
mod names;
mod parameters;
mod properties;
mod public;
mod results;
mod schemas;

use bytes::Bytes;
use http::Request;
use serde_json::{Value, json};
use slimgate_mcp::openapi::{Api, Naming, Options, Tool, compile};

fn options(naming: Naming) -> Options {
    Options {
        naming,
        prefix: None,
        structured_content: true,
    }
}

fn compiled(document: &Value, naming: Naming) -> Api {
    compile(document.to_string().as_bytes(), &options(naming)).unwrap()
}

/// A document of OpenAPI 3.0 with one `POST`.
fn posting(path: &str, operation: Value, schemas: Value) -> Value {
    json!({"openapi": "3.0.3", "paths": {path: {"post": operation}}, "components": {"schemas": schemas}})
}

fn content(media_type: &str, schema: &Value) -> Value {
    json!({"required": true, "content": {media_type: {"schema": schema}}})
}

/// A document whose one operation takes and returns a schema.
fn echoing(schema: &Value, schemas: Value) -> Value {
    let body = content("application/json", schema);
    posting(
        "/x",
        json!({"requestBody": body, "responses": {"200": body}}),
        schemas,
    )
}

fn reference(name: impl std::fmt::Display) -> Value {
    json!({"$ref": format!("#/components/schemas/{name}")})
}

/// The first tool of a document.
struct Only(Api);

impl Only {
    fn of(document: &Value) -> Self {
        Self(compiled(document, Naming::OperationId))
    }

    #[track_caller]
    fn tool(&self) -> &Tool {
        assert!(!self.0.tools().is_empty(), "{:?}", self.0.diagnostics());
        &self.0.tools()[0]
    }

    fn input(&self) -> Value {
        checked(self.tool().input_schema().get())
    }

    fn output(&self) -> Option<Value> {
        self.tool().output_schema().map(|it| checked(it.get()))
    }

    fn arguments(&self) -> Vec<String> {
        self.input()["properties"]
            .as_object()
            .unwrap()
            .keys()
            .cloned()
            .collect()
    }

    /// Whether the schema that clients see takes this body.
    fn offers(&self, body: Value) -> bool {
        jsonschema::is_valid(&self.input(), &json!({"body": body}))
    }

    #[track_caller]
    fn request(&self, arguments: Value) -> Request<Bytes> {
        self.tool().request(&arguments).unwrap()
    }

    #[track_caller]
    fn target(&self, arguments: Value) -> String {
        self.request(arguments).uri().to_string()
    }

    #[track_caller]
    fn body(&self, arguments: Value) -> String {
        String::from_utf8(self.request(arguments).into_body().into()).unwrap()
    }

    #[track_caller]
    fn refusal(&self, arguments: Value) -> String {
        self.tool().request(&arguments).unwrap_err().to_string()
    }
}

/// A schema that is valid, has an object at its root, and whose references all resolve.
#[track_caller]
fn checked(text: &str) -> Value {
    let schema: Value = serde_json::from_str(text).unwrap();
    if let Err(error) = jsonschema::draft202012::meta::validate(&schema) {
        panic!("{error} in {text}");
    }
    assert_eq!(schema["type"], "object");
    assert!(schema.get("$ref").is_none());
    for rest in text.split(r##""$ref":"#/$defs/"##).skip(1) {
        let name = rest.split('"').next().unwrap();
        assert!(schema["$defs"][name].is_object(), "{name} in {text}");
    }
    schema
}

fn is_legal(name: &str, also: &str) -> bool {
    let is_allowed = |it: char| it.is_ascii_alphanumeric() || also.contains(it);
    (1..=64).contains(&name.len()) && name.chars().all(is_allowed)
}

fn notes(api: &Api) -> Vec<String> {
    api.diagnostics().iter().map(ToString::to_string).collect()
}
