//! OpenAPI 2.0, 3.0 and 3.1 documents as MCP tools. Nothing here does I/O.
//!
//! [`compile`] reads a document once. Each [`Tool`] then turns arguments into an HTTP request, and
//! the answer into a tool result.

use std::fmt;

use bytes::Bytes;
use http::{HeaderMap, Method, Request, StatusCode};
use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;

/// The largest document that [`compile`] takes.
pub const MAX_DOCUMENT_BYTES: usize = 64 << 20;

/// How a document becomes tools.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Options {
    /// Whose names the tools get.
    pub naming: Naming,
    /// Tools are listed as `{prefix}_{name}`, still within 64 characters.
    pub prefix: Option<String>,
    /// Whether tools have an `outputSchema`, and results a `structuredContent`.
    pub structured_content: bool,
}

/// Whose names the tools get.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Naming {
    /// The `operationId`, else method and path.
    #[default]
    OperationId,
    /// Always method and path, as `get_pet_petId`. A call may leave the prefix out.
    SlimFaas,
}

/// Why a whole document gives no tools.
#[derive(Debug, thiserror::Error)]
pub enum DocumentError {
    /// It is JSON or YAML, but something else.
    #[error("it is not an OpenAPI 2.0, 3.0 or 3.1 document: {0}")]
    NotOpenApi(String),
}

/// Something in a document that was skipped or loosened. It prints as one line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    /// Where it is, as `GET /pets`.
    pub place: String,
    /// What is wrong, and what was done about it.
    pub message: String,
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.place, self.message)
    }
}

/// A compiled document.
#[derive(Debug)]
pub struct Api {
    tools: Vec<Tool>,
    diagnostics: Vec<Diagnostic>,
    base_url: Option<String>,
}

/// Compiles a document, JSON or YAML. A large one takes a good part of a second, so call this
/// where blocking is allowed.
pub fn compile(_document: &[u8], _options: &Options) -> Result<Api, DocumentError> {
    Err(DocumentError::NotOpenApi("no version is known".into()))
}

impl Api {
    /// In the document's order.
    pub fn tools(&self) -> &[Tool] {
        &self.tools
    }

    /// The tool that a call names. With [`Naming::SlimFaas`] the prefix is optional, in any case.
    pub fn tool(&self, name: &str) -> Option<&Tool> {
        self.tools.iter().find(|tool| tool.name == name)
    }

    /// What was skipped or loosened.
    pub fn diagnostics(&self) -> &[Diagnostic] {
        &self.diagnostics
    }

    /// The document's own first server, with its variables filled in and no `/` at the end. It
    /// may be relative to the document's address, as `/api/v3` is.
    pub fn base_url(&self) -> Option<&str> {
        self.base_url.as_deref()
    }
}

/// One operation. It serializes as an entry of `tools/list`.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Tool {
    name: String,
    description: String,
    input_schema: Box<RawValue>,
    output_schema: Option<Box<RawValue>>,
    #[serde(skip)]
    method: Method,
}

/// Why arguments give no request. The message names the argument and is meant for the caller.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ArgumentError(String);

impl Tool {
    /// As it is listed, with the prefix.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The name that it has when no prefix is set.
    pub fn bare_name(&self) -> &str {
        &self.name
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
        &self.method
    }

    /// The operation's path, with its `{placeholders}`.
    pub fn path(&self) -> &str {
        &self.name
    }

    /// The media type of the body that it sends, if it sends one.
    pub fn content_type(&self) -> Option<&str> {
        None
    }

    /// Checks the arguments, and makes the request. `null` stands for no arguments. The URI is a
    /// path and query, to be put after a base URL. There is no `Host` or `Content-Length`.
    pub fn request(&self, _arguments: &Value) -> Result<Request<Bytes>, ArgumentError> {
        Err(ArgumentError(self.name.clone()))
    }

    /// The result for the API's whole answer. A gzipped body is unpacked here.
    pub fn result(&self, status: StatusCode, _headers: &HeaderMap, _body: &[u8]) -> ToolResult {
        ToolResult::error(status)
    }
}

/// It serializes as the object `{content, structuredContent?, isError}`, also under
/// `#[serde(flatten)]`.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ToolResult {
    content: Value,
    is_error: bool,
}

impl ToolResult {
    /// A failed call, with one text for the caller.
    pub fn error(message: impl fmt::Display) -> Self {
        Self {
            content: serde_json::json!([{"type": "text", "text": message.to_string()}]),
            is_error: true,
        }
    }

    /// Whether the call failed.
    pub fn is_error(&self) -> bool {
        self.is_error
    }
}
