//! Refusals and parameters that many routes have.
//!
//! List refusals first in `responses`, so that a route's own words for a status replace theirs.

use std::collections::BTreeMap;

use utoipa::openapi::path::{Parameter, ParameterBuilder, ParameterIn};
use utoipa::openapi::{RefOr, Required, Response};
use utoipa::{IntoParams, IntoResponses, PartialSchema};

macro_rules! refusals {
    ($($(#[$doc:meta])* $name:ident { $($status:literal: $text:literal,)+ })+) => {$(
        $(#[$doc])*
        pub(crate) enum $name {}

        impl IntoResponses for $name {
            fn responses() -> BTreeMap<String, RefOr<Response>> {
                responses(&[$(($status, $text)),+])
            }
        }
    )+};
}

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
        503: "The store has no quorum, or the node is starting. `detail` says if the write may have happened.",
        507: "The store is at its quota, or its disk is full. Nothing was stored.",
    }
}

fn responses(refusals: &[(u16, &str)]) -> BTreeMap<String, RefOr<Response>> {
    let response = |&(status, text): &(u16, &str)| (status.to_string(), Response::new(text).into());
    refusals.iter().map(response).collect()
}

/// A function's `{name}` in the path.
pub(crate) enum Name {}

impl IntoParams for Name {
    fn into_params(_: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
        vec![in_path("name", "The function's name.")]
    }
}

fn in_path(name: &str, description: &str) -> Parameter {
    ParameterBuilder::new()
        .name(name)
        .parameter_in(ParameterIn::Path)
        .required(Required::True)
        .description(Some(description))
        .schema(Some(String::schema()))
        .build()
}
