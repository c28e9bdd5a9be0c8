//! Describes the routes that the MCP endpoint serves.

#![expect(dead_code, reason = "only the annotations and schemas are used")]

use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;
use utoipa::openapi::path::Parameter;
use utoipa::openapi::{ObjectBuilder, OneOfBuilder, Type};

use crate::routes::openapi::parameter::{
    header, like, of_type, parameters, path, query, required, text, whole,
};
use crate::routes::openapi::shared::{Invalid, Upload, refusals};
use crate::routes::openapi::{Routes, described};

pub(in crate::routes) fn routes<S: Clone + Send + Sync + 'static>() -> Routes<S> {
    described!(one, listen, end, all, list_tools, call_tool, metadata)
}

refusals! {
    Challenged {
        401: "A valid token is needed. `WWW-Authenticate` says where the resource's metadata is.",
        403: "The token lacks a scope, the `Origin` is foreign, or the target is not allowed.",
    }
}

parameters! {
    Source: [path(
        "function",
        like("^[A-Za-z0-9._-]{1,253}$", "pets"),
        "A function, or an outside API or server that the settings name.",
    )]
    Revision: [
        header(
            "MCP-Protocol-Version",
            text().examples([Value::from("2025-11-25")]),
            "The revision of MCP.",
        ),
        header("Mcp-Session-Id", text(), "The session with an MCP server, if it began one."),
    ]
    Picked: [
        query("functions", text(), "Keeps only these, with commas between."),
        document(),
    ]
    Document: [required(document())]
    Conversion: [
        query("base_url", text(), "Put before each path. The default is the first server."),
        query("tool_prefix", text(), "Put before each tool's name."),
        query("structured_content", of_type(Type::Boolean), "Whether tools have output schemas."),
        query("cache_expiration", whole(0, 65_535), "How many minutes old the document may be."),
        query("mcp_prompt", text(), "Base64 of `{activeTools, tools}`: which to offer, and how."),
        query("oauth", text(), "Base64 of resource metadata, for callers without a token."),
    ]
    ToolName: [path("name", text(), "The tool's name.")]
    Resource: [path("path", like("^mcp(/[^/]+)?$", "mcp"), "`mcp`, or `mcp/{function}`.")]
}

fn document() -> Parameter {
    let description = "An OpenAPI document under one of `SlimGate__Mcp__AllowedTargets`.";
    query("openapi_url", text(), description)
}

/// A JSON-RPC request, notification or answer.
#[derive(Serialize, ToSchema)]
struct McpMessage {
    #[schema(pattern = r"^2\.0$", example = "2.0")]
    jsonrpc: String,
    #[schema(schema_with = id, required = false)]
    id: Option<Value>,
    #[schema(nullable = false, example = "tools/list")]
    method: Option<String>,
    #[schema(value_type = Option<Object>)]
    params: Option<Value>,
    #[schema(value_type = Option<Object>)]
    result: Option<Value>,
    error: Option<McpError>,
}

fn id() -> OneOfBuilder {
    let kinds = [Type::String, Type::Number, Type::Null].map(of_type);
    (kinds.into_iter()).fold(OneOfBuilder::new(), OneOfBuilder::item::<ObjectBuilder>)
}

#[derive(Serialize, ToSchema)]
struct McpError {
    code: i32,
    message: String,
    data: Option<Value>,
}

/// One message, or under revision 2025-03-26 a batch.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
enum McpMessages {
    One(Box<McpMessage>),
    Batch(Vec<McpMessage>),
}

#[derive(ToSchema)]
#[schema(rename_all = "camelCase")]
struct Tool {
    name: String,
    description: Option<String>,
    #[schema(value_type = Object)]
    input_schema: Value,
    #[schema(value_type = Object)]
    output_schema: Value,
    endpoint: ToolEndpoint,
}

/// The operation that a tool calls.
#[derive(ToSchema)]
#[schema(rename_all = "camelCase")]
struct ToolEndpoint {
    url: String,
    method: String,
    content_type: String,
}

#[derive(ToSchema)]
#[schema(rename_all = "camelCase")]
struct ToolResult {
    #[schema(value_type = Vec<Object>)]
    content: Vec<Value>,
    structured_content: Option<Value>,
    is_error: Option<bool>,
}

/// Where a client gets a token (RFC 9728).
#[derive(ToSchema)]
struct ResourceMetadata {
    resource: String,
    authorization_servers: Vec<String>,
    bearer_methods_supported: Vec<String>,
    scopes_supported: Option<Vec<String>>,
}

/// Send an MCP message to one function, API or server
#[utoipa::path(
    post, path = "/mcp/{function}", tag = "MCP", operation_id = "sendMcpMessage",
    params(Source, Revision), request_body = McpMessages,
    responses(
        Challenged, Upload,
        (status = 200, description = "The answer. Only an MCP server may stream it.",
            content((McpMessages = "application/json"), ("text/event-stream"))),
        (status = 202, description = "The message needs no answer."),
        (status = 400, description = "The message is malformed, or its headers contradict it.",
            content((McpMessage = "application/json"), ("application/problem+json"))),
        (status = 404, description = "The name, the session or the method is unknown.",
            content((McpMessage = "application/json"), ("application/problem+json"))),
        (status = "default", description = "An MCP server's own answer.", content_type = "*/*"),
    ),
)]
fn one() {}

/// Listen to an MCP server
#[utoipa::path(
    get, path = "/mcp/{function}", tag = "MCP", operation_id = "listenToMcpServer",
    params(Source, Revision),
    responses(
        Challenged,
        (status = 200, description = "Its notifications and requests.", content_type = "text/event-stream"),
        (status = 400, description = "The session or the revision is missing or wrong.",
            content((McpMessage = "application/json"), ("application/problem+json"))),
        (status = 404, description = "The name or the session is unknown.",
            content((McpMessage = "application/json"), ("application/problem+json"))),
        (status = 405, description = "It has no such stream, as OpenAPI tools have none."),
        (status = "default", description = "An MCP server's own answer.", content_type = "*/*"),
    ),
)]
fn listen() {}

/// End a session with an MCP server
#[utoipa::path(
    delete, path = "/mcp/{function}", tag = "MCP", operation_id = "endMcpSession",
    params(Source, Revision),
    responses(
        Challenged,
        (status = "2XX", description = "The session has ended."),
        (status = 400, description = "The session or the revision is missing or wrong.",
            content((McpMessage = "application/json"), ("application/problem+json"))),
        (status = 404, description = "The name or the session is unknown.",
            content((McpMessage = "application/json"), ("application/problem+json"))),
        (status = 405, description = "It keeps no sessions, as OpenAPI tools keep none."),
        (status = "default", description = "An MCP server's own answer.", content_type = "*/*"),
    ),
)]
fn end() {}

/// Send an MCP message to the combined list
///
/// It has every tool that the caller may use, or with `openapi_url` those of that document.
#[utoipa::path(
    post, path = "/mcp", tag = "MCP", operation_id = "sendCombinedMcpMessage",
    params(Picked, Conversion, Revision), request_body = McpMessages,
    responses(
        Challenged, Upload,
        (status = 200, description = "The answer.", body = McpMessages),
        (status = 202, description = "The message needs no answer."),
        (status = 400, description = "The query or the message is malformed.",
            content((McpMessage = "application/json"), ("application/problem+json"))),
        (status = 404, description = "The method is unknown.",
            content((McpMessage = "application/json"), ("application/problem+json"))),
    ),
)]
fn all() {}

/// List the tools of an OpenAPI document
#[utoipa::path(
    get, path = "/tools", tag = "MCP", operation_id = "listTools", params(Document, Conversion),
    responses(
        Invalid, Challenged,
        (status = 200, description = "A tool for each operation.", body = Vec<Tool>),
        (status = 502, description = "The document cannot be fetched or read."),
    ),
)]
fn list_tools() {}

/// Call a tool of an OpenAPI document
#[utoipa::path(
    post, path = "/tools/{name}", tag = "MCP", operation_id = "callTool",
    params(ToolName, Document, Conversion),
    request_body(content = Option<Object>, description = "The arguments."),
    responses(
        Invalid, Challenged, Upload,
        (status = 200, description = "The result, which may be a failure.", body = ToolResult),
        (status = 404, description = "There is no such tool."),
        (status = 502, description = "The document cannot be fetched or read."),
    ),
)]
fn call_tool() {}

/// Show where to get a token for an MCP endpoint
#[utoipa::path(
    get, path = "/.well-known/oauth-protected-resource/{*path}", tag = "MCP",
    operation_id = "getResourceMetadata", params(Resource),
    responses(
        (status = 200, description = "Its issuers and scopes.", body = ResourceMetadata),
        (status = 404, description = "The endpoint is unknown or hidden, or asks for no token."),
    ),
)]
fn metadata() {}
