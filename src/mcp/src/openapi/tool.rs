//! One operation as a tool.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, Method, Request, StatusCode};
use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::check::Check;
use super::names::ToolName;
use super::operation::Operation;
use super::request::Call;
use super::schema::{Graph, Id, Purpose};
use super::structure::Structure;
use super::{Diagnostic, ToolResult};

/// One operation. It serializes as an entry of `tools/list`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Tool {
    name: String,
    description: String,
    input_schema: Box<RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    output_schema: Option<Box<RawValue>>,
    annotations: Annotations,
    #[serde(skip)]
    bare_name: String,
    #[serde(skip)]
    path: String,
    #[serde(skip)]
    server: Option<String>,
    #[serde(skip)]
    call: Call,
    #[serde(skip)]
    check: Check,
    #[serde(skip)]
    structure: Option<Structure>,
}

/// What the method promises. Clients use it to decide when to ask their user first.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Annotations {
    read_only_hint: bool,
    idempotent_hint: bool,
}

/// The input or the output schemas of a document's tools.
pub(super) struct Side {
    name: &'static str,
    /// How many bytes each may take.
    limit: usize,
    /// The tools whose schema is over that.
    cut: Vec<String>,
}

impl Side {
    pub(super) fn new(name: &'static str, limit: usize) -> Self {
        let cut = Vec::new();
        Self { name, limit, cut }
    }

    fn write(&mut self, graph: &Graph, schema: Id, tool: &str) -> Box<RawValue> {
        let (text, is_cut) = graph.write(schema, self.limit, Purpose::default());
        self.cut.extend(is_cut.then(|| tool.to_owned()));
        RawValue::from_string(text).expect("schemas are written as JSON")
    }

    /// One for all tools, since a cut tends to touch hundreds.
    pub(super) fn diagnostic(&self) -> Option<Diagnostic> {
        let Self { name, limit, cut } = self;
        let (count, first) = (cut.len(), cut.first()?);
        let message = format_args!(
            "{count} over {limit} bytes, first that of `{first}`: their deepest parts keep only their type"
        );
        Some(Diagnostic::new(&format!("{name} schemas"), message))
    }
}

/// Why arguments give no request. The message names the argument and is meant for the caller.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ArgumentError(String);

impl ArgumentError {
    pub(super) fn of(argument: &str, cause: impl fmt::Display) -> Self {
        Self(format!("invalid argument `{argument}`: {cause}"))
    }

    pub(super) fn whole(cause: impl fmt::Display) -> Self {
        Self(cause.to_string())
    }
}

impl fmt::Debug for Tool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tool({}: {} {})", self.name, self.call.method, self.path)
    }
}

impl Tool {
    pub(super) fn new(
        operation: Operation,
        name: ToolName,
        graph: &Arc<Graph>,
        [inputs, outputs]: &mut [Side; 2],
    ) -> Self {
        let Operation {
            call,
            input,
            output,
            ..
        } = operation;
        let media_type = call
            .body
            .as_ref()
            .and_then(|it| it.media_type.to_str().ok());
        let is_patch = media_type.is_some_and(|it| it.contains("merge-patch"));
        Self {
            input_schema: inputs.write(graph, input, &name.listed),
            output_schema: output.map(|it| outputs.write(graph, it.schema, &name.listed)),
            name: name.listed,
            description: operation.description,
            annotations: Annotations {
                read_only_hint: call.method.is_safe(),
                idempotent_hint: call.method.is_idempotent(),
            },
            bare_name: name.bare,
            path: operation.path,
            server: operation.server,
            check: Check::new(graph, input, inputs.limit, is_patch),
            structure: output.map(|it| Structure {
                check: Check::new(graph, it.schema, outputs.limit, false),
                wrapper: it.wrapper,
                naming: call.naming,
            }),
            call,
        }
    }

    /// As it is listed, with the prefix.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The name that it has when no prefix is set.
    pub fn bare_name(&self) -> &str {
        &self.bare_name
    }

    /// Summary and description, else method and path.
    pub fn description(&self) -> &str {
        &self.description
    }

    /// JSON Schema 2020-12, with an object at its root.
    pub fn input_schema(&self) -> &RawValue {
        &self.input_schema
    }

    /// Likewise, if structured content is on and the document describes a JSON answer.
    pub fn output_schema(&self) -> Option<&RawValue> {
        self.output_schema.as_deref()
    }

    /// The operation's method.
    pub fn method(&self) -> &Method {
        &self.call.method
    }

    /// The operation's path, with its `{placeholders}`.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// The operation's own first server, if it has one. It is written as [`Api::base_url`] is.
    ///
    /// [`Api::base_url`]: super::Api::base_url
    pub fn base_url(&self) -> Option<&str> {
        self.server.as_deref()
    }

    /// The media type of the body that it sends, if it sends one.
    pub fn content_type(&self) -> Option<&str> {
        self.call.body.as_ref()?.media_type.to_str().ok()
    }

    /// Checks the arguments, and makes the request. `null` stands for no arguments. The URI is a
    /// path and query, to be put after a base URL. There is no `Host` or `Content-Length`.
    pub fn request(&self, arguments: &Value) -> Result<Request<Bytes>, ArgumentError> {
        self.call.request(&*self.checked(arguments)?)
    }

    /// The same from the arguments' JSON text, whose numbers keep all their digits.
    pub fn request_from_json(&self, json: &str) -> Result<Request<Bytes>, ArgumentError> {
        let arguments = serde_json::from_str(json).map_err(ArgumentError::whole)?;
        self.call.exact_request(self.checked(&arguments)?, json)
    }

    fn checked<'v>(&self, arguments: &'v Value) -> Result<Cow<'v, Value>, ArgumentError> {
        let arguments = self.call.tidy(arguments)?;
        self.check.arguments(&arguments).map(|()| arguments)
    }

    /// The result for the API's whole answer. A gzipped body is unpacked here.
    pub fn result(&self, status: StatusCode, headers: &HeaderMap, body: &[u8]) -> ToolResult {
        ToolResult::of(status, headers, body, self.structure.as_ref())
    }
}
