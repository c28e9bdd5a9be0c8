//! Refusals and parameters that many routes have.
//!
//! List refusals first in `responses`, so that a route's own words for a status replace theirs.

use std::collections::BTreeMap;

use utoipa::ToSchema;
use utoipa::openapi::path::Parameter;
use utoipa::openapi::{RefOr, Response};

use super::parameter::{like, parameters, path, text};

/// Makes each name a type for `responses(…)`, which stands for its refusals.
macro_rules! refusals {
    ($($(#[$doc:meta])* $name:ident { $($status:literal: $text:literal,)+ })+) => {$(
        $(#[$doc])*
        pub(crate) enum $name {}

        impl utoipa::IntoResponses for $name {
            fn responses() -> $crate::routes::openapi::shared::Responses {
                $crate::routes::openapi::shared::responses(&[$(($status, $text)),+])
            }
        }
    )+};
}
pub(crate) use refusals;

refusals! {
    /// The route is for internal callers, or names something that may be private or absent.
    Hidden {
        404: "There is no such thing, or it is private and the caller is an outsider.",
    }
    /// The route has a parameter or a body that can be wrong.
    Invalid {
        400: "The request is malformed. `detail` names the fault.",
    }
    /// The route asks for the function's token, if that has a rule.
    Guarded {
        401: "The function asks for a token, and this one is missing or not valid.",
        403: "The token lacks a scope or a claim.",
    }
    /// The route reads a body.
    Upload {
        408: "The body did not arrive in time.",
        413: "The body is over its limit.",
    }
    /// The route reads the store.
    Reads {
        503: "The store has no quorum, or the node is starting.",
    }
    /// The route writes to the store.
    Writes {
        429: "The store or the node is too busy, or a rate limit is reached. Nothing was stored.",
        503: "The store has no quorum, or the node is starting. Without `Retry-After`, the write may have happened.",
        507: "The store is at its quota, or its disk is full. Nothing was stored.",
    }
}

pub(crate) type Responses = BTreeMap<String, RefOr<Response>>;

pub(crate) fn responses(refusals: &[(u16, &str)]) -> Responses {
    let response = |&(status, text): &(u16, &str)| (status.to_string(), Response::new(text).into());
    refusals.iter().map(response).collect()
}

parameters! {
    /// A function's `{name}` in the path.
    Name: [function("name")]
    /// The same, as `{function}`.
    FunctionInPath: [function("function")]
    /// What follows a route's own segments.
    Rest: [path("path", text(), "The path that the function gets. It may be empty, or have slashes.")]
}

fn function(parameter: &str) -> Parameter {
    let name = like("^[A-Za-z0-9._-]{1,253}$", "hello");
    path(parameter, name, "The function's name.")
}

/// Any bytes.
#[derive(ToSchema)]
#[schema(value_type = String, format = Binary)]
pub(crate) struct Binary(#[expect(dead_code, reason = "it is only a schema")] Vec<u8>);
