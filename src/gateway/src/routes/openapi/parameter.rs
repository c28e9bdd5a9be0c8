//! Declares parameters that several routes take, or that no struct is parsed into.

use serde_json::Value;
use utoipa::openapi::path::{Parameter, ParameterBuilder, ParameterIn};
use utoipa::openapi::{ObjectBuilder, Required, Type};

/// Makes each name a type for `params(…)`, which stands for its list of parameters.
macro_rules! parameters {
    ($($(#[$doc:meta])* $name:ident: [$($parameter:expr),+ $(,)?])+) => {$(
        $(#[$doc])*
        pub(crate) enum $name {}

        impl utoipa::IntoParams for $name {
            fn into_params(
                _: impl Fn() -> Option<utoipa::openapi::path::ParameterIn>,
            ) -> Vec<utoipa::openapi::path::Parameter> {
                vec![$($parameter),+]
            }
        }
    )+};
}
pub(crate) use parameters;

pub(crate) fn path(name: &str, schema: ObjectBuilder, description: &str) -> Parameter {
    required(parameter(ParameterIn::Path, name, schema, description))
}

pub(crate) fn query(name: &str, schema: ObjectBuilder, description: &str) -> Parameter {
    parameter(ParameterIn::Query, name, schema, description)
}

pub(crate) fn header(name: &str, schema: ObjectBuilder, description: &str) -> Parameter {
    parameter(ParameterIn::Header, name, schema, description)
}

pub(crate) fn required(mut parameter: Parameter) -> Parameter {
    parameter.required = Required::True;
    parameter
}

fn parameter(at: ParameterIn, name: &str, schema: ObjectBuilder, description: &str) -> Parameter {
    ParameterBuilder::new()
        .name(name)
        .parameter_in(at)
        .description(Some(description))
        .schema(Some(schema))
        .build()
}

pub(crate) fn of_type(kind: Type) -> ObjectBuilder {
    ObjectBuilder::new().schema_type(kind)
}

pub(crate) fn text() -> ObjectBuilder {
    of_type(Type::String)
}

/// Text that matches `pattern`, as `example` does.
pub(crate) fn like(pattern: &str, example: &str) -> ObjectBuilder {
    (text().pattern(Some(pattern))).examples([Value::from(example)])
}

pub(crate) fn whole(least: i64, most: i64) -> ObjectBuilder {
    (of_type(Type::Integer).minimum(Some(least))).maximum(Some(most))
}

pub(crate) fn seconds() -> ObjectBuilder {
    of_type(Type::Number).minimum(Some(0))
}
