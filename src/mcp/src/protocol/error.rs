//! JSON-RPC errors, and the HTTP status that each is sent with.

use std::borrow::Cow;

use http::StatusCode;
use rmcp::model::{ErrorCode, ErrorData};
use serde::Serialize;
use serde_json::json;
use serde_json::value::RawValue;
use slimgate_model::Response;

use super::Revision;

/// Why a message has no result.
#[derive(Clone, Debug, PartialEq)]
pub struct Error {
    status: StatusCode,
    data: Box<ErrorData>,
}

impl Error {
    /// Any error.
    pub fn new(status: StatusCode, code: ErrorCode, message: impl Into<Cow<'static, str>>) -> Self {
        let data = Box::new(ErrorData::new(code, message, None));
        Self { status, data }
    }

    /// The body is JSON, but no JSON-RPC message.
    pub fn invalid_request(message: impl Into<Cow<'static, str>>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, ErrorCode::INVALID_REQUEST, message)
    }

    /// A well-formed request that its method cannot use.
    pub fn invalid_params(message: impl Into<Cow<'static, str>>) -> Self {
        Self::new(StatusCode::OK, ErrorCode::INVALID_PARAMS, message)
    }

    /// A request that failed through no fault of its own.
    pub fn internal(message: impl Into<Cow<'static, str>>) -> Self {
        Self::new(StatusCode::OK, ErrorCode::INTERNAL_ERROR, message)
    }

    /// For a tool that does not exist, and for one that the caller may not know of.
    pub fn unknown_tool(name: &str) -> Self {
        Self::invalid_params(format!("Unknown tool: {name:.128}"))
    }

    /// A legacy client would take a 404 for the end of its session.
    pub fn unknown_method(method: &str, revision: Revision) -> Self {
        let status = match revision.is_modern() {
            true => StatusCode::NOT_FOUND,
            false => StatusCode::OK,
        };
        let message = format!("Method not found: {method:.128}");
        Self::new(status, ErrorCode::METHOD_NOT_FOUND, message)
    }

    pub(super) fn unsupported(requested: &str) -> Self {
        let code = ErrorCode::UNSUPPORTED_PROTOCOL_VERSION;
        let mut error = Self::new(
            StatusCode::BAD_REQUEST,
            code,
            "Unsupported protocol version",
        );
        let supported = Revision::ALL.map(Revision::as_str);
        error.data.data = Some(json!({ "supported": supported, "requested": requested }));
        error
    }

    /// The HTTP status that it is sent with.
    pub fn status(&self) -> StatusCode {
        self.status
    }

    /// The JSON-RPC message. `id` is `None` if the request's could not be read.
    pub fn to_json(&self, id: Option<&RawValue>) -> Vec<u8> {
        #[derive(Serialize)]
        struct Answer<'a> {
            jsonrpc: &'static str,
            id: Option<&'a RawValue>,
            error: &'a ErrorData,
        }
        let answer = Answer {
            jsonrpc: "2.0",
            id,
            error: &self.data,
        };
        serde_json::to_vec(&answer).expect("an error is JSON")
    }

    /// The whole HTTP answer.
    pub fn to_response(&self, id: Option<&RawValue>) -> Response {
        super::json(self.status, self.to_json(id))
    }
}
