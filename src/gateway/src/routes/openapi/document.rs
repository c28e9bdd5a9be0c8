//! Joins the handlers' annotations into one document, and adds what is true of them all.

use serde_json::{Map, Value, json};
use utoipa::openapi::path::Operation;
use utoipa::openapi::{HttpMethod, RefOr, Schema};

use super::Annotated;

const DESCRIPTION: &str = "\
The gateway's own routes. Their words match in any case, and a trailing slash is ignored.

A caller is internal by its address or by a token; any other is an outsider. What is private gives \
an outsider the same 404 as what does not exist.";

/// What one handler says of itself.
pub(super) struct Annotation {
    path: String,
    methods: Vec<HttpMethod>,
    tags: Vec<&'static str>,
    operation: Operation,
    schemas: Vec<(String, RefOr<Schema>)>,
}

impl Annotation {
    pub(super) fn of<A: Annotated>() -> Self {
        let mut schemas = Vec::new();
        A::schemas(&mut schemas);
        Self {
            path: A::path(),
            methods: A::methods(),
            tags: A::tags(),
            operation: A::operation(),
            schemas,
        }
    }

    pub(super) fn renamed(mut self, words: &[(&str, &str)]) -> Self {
        for (from, to) in words {
            for text in [&mut self.path]
                .into_iter()
                .chain(&mut self.operation.operation_id)
            {
                *text = text.replace(from, to);
            }
        }
        self
    }
}

pub(super) fn build(annotations: impl Iterator<Item = Annotation>) -> Value {
    let (mut paths, mut schemas) = (json!({}), Map::new());
    for annotation in annotations {
        for (name, schema) in &annotation.schemas {
            let other = schemas.insert(name.clone(), json!(schema));
            debug_assert!(
                other.is_none_or(|other| other == schemas[name]),
                "two types are named {name}"
            );
        }
        // OpenAPI has no mark for a parameter that takes the rest of the path.
        let item = &mut paths[annotation.path.replace("{*", "{")];
        for (at, method) in annotation.methods.iter().enumerate() {
            let method = json!(method);
            let method = method.as_str().unwrap_or_default();
            item[method] = operation(&annotation, method, at == 0);
        }
    }
    schemas.insert("Problem".into(), problem());
    schemas.sort_keys();
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "slimgate",
            "version": env!("CARGO_PKG_VERSION"),
            "description": DESCRIPTION,
            "license": { "name": env!("CARGO_PKG_LICENSE") },
        },
        "paths": paths,
        "components": { "schemas": schemas, "securitySchemes": security_schemes() },
    })
}

fn operation(annotation: &Annotation, method: &str, is_first: bool) -> Value {
    let mut operation = json!(annotation.operation);
    operation["tags"] = json!(annotation.tags);
    if !is_first {
        let id = annotation.operation.operation_id.as_deref();
        let (initial, rest) = method.split_at(1);
        let (id, initial) = (id.unwrap_or_default(), initial.to_uppercase());
        operation["operationId"] = format!("{id}With{initial}{rest}").into();
    }
    if annotation.operation.security.is_none() {
        // The empty choice is for what is public, and for callers that are internal by address.
        operation["security"] = json!([{}, { "admin": [] }, { "token": [] }]);
    }
    if let ("get" | "delete", Some(members)) = (method, operation.as_object_mut()) {
        members.shift_remove("requestBody");
    }
    if let Some(responses) = operation["responses"].as_object_mut() {
        complete(responses);
    }
    operation
}

/// Adds the refusals that come before any route, and gives every refusal its schema.
fn complete(responses: &mut Map<String, Value>) {
    const PROBLEM: &str = "application/problem+json";
    for (status, description) in [
        ("429", "The node is over its CPU limit."),
        ("503", "The node is starting, or cannot check a token now."),
    ] {
        let response = responses.entry(status);
        response.or_insert_with(|| json!({ "description": description }))["content"][PROBLEM] =
            json!({});
    }
    // A function's own answer can have the status of a refusal.
    let is_passed_on = responses.contains_key("default");
    for (_, response) in (responses.iter_mut()).filter(|it| it.0.starts_with(['4', '5'])) {
        let content = &mut response["content"];
        if content.is_null() || content.get(PROBLEM).is_some() {
            content[PROBLEM] = json!({ "schema": { "$ref": "#/components/schemas/Problem" } });
        }
        if is_passed_on {
            content["*/*"] = json!({});
        }
    }
    responses.sort_keys();
}

fn problem() -> Value {
    json!({
        "type": "object",
        "description": "Why the gateway refused a request (RFC 9457).",
        "required": ["type", "title", "status", "detail"],
        "properties": {
            "type": { "type": "string", "format": "uri" },
            "title": { "type": "string", "description": "The kind of refusal." },
            "status": { "type": "integer", "minimum": 300, "maximum": 599 },
            "detail": { "type": "string", "description": "The cause, for people." },
        },
    })
}

fn security_schemes() -> Value {
    json!({
        "admin": {
            "type": "http",
            "scheme": "bearer",
            "description": "The admin token, which `slimgate token` prints. \
                            It makes a caller internal from any address.",
        },
        "token": {
            "type": "http",
            "scheme": "bearer",
            "bearerFormat": "JWT",
            "description": "A token that meets the function's `SlimGate/Auth`, \
                            or `SlimGate__InternalAuth` or `SlimGate__AdminAuth`.",
        },
    })
}
