//! The parameters and schemas that the data routes' annotations name.

use utoipa::ToSchema;
use utoipa::openapi::{ObjectBuilder, Type};

use crate::routes::openapi::parameter::{
    header, like, of_type, parameters, path, query, required, text, whole,
};
use crate::routes::openapi::shared::refusals;

refusals! {
    /// What any data route can refuse for.
    Refusals {
        400: "The id, a parameter or a condition is malformed.",
        404: "The caller is an outsider, and `Data__DefaultVisibility` is not `Public`.",
        412: "`If-Match` or `If-None-Match` does not hold. Nothing changed.",
    }
    Counting {
        409: "The value is not a number of this kind, or would overflow. Nothing changed.",
    }
}

parameters! {
    IdInPath: [path("id", id(), "Case-sensitive.")]
    IdInQuery: [query("id", id(), "Without it, one is made up.")]
    Lifetime: [query("ttl", whole(1, i64::MAX), "Milliseconds until it expires.")]
    Conditions: [
        header("If-Match", tags(), "Goes ahead only with one of these tags, or with `*` any."),
        header("If-None-Match", tags(), "Goes ahead only with none of these, or with `*` if absent."),
    ]
    Paging: [
        query("prefix", id(), "Keeps the ids that start with it."),
        query("after", id(), "Keeps the ids that sort after it."),
        query("limit", of_type(Type::Integer).minimum(Some(1)), "Keeps the first so many."),
    ]
    WholeAmount: [required(query("by", whole(i64::MIN, i64::MAX), "The amount."))]
    DecimalAmount: [required(query("by", of_type(Type::Number), "The amount, in base 10."))]
    Ranges: [
        header("Range", like("^bytes=", "bytes=0-99"), "One range. Several give the whole file."),
        header("If-Range", text(), "The range counts only if this is the file's tag."),
    ]
    Naming: [header("Content-Disposition", text(), "Its `filename` names the download.")]
}

fn id() -> ObjectBuilder {
    like("^[A-Za-z0-9._-]{1,200}$", "visits")
}

fn tags() -> ObjectBuilder {
    text().pattern(Some(r#"^(\*|(W/)?"[!#-~]*"(, ?(W/)?"[!#-~]*")*)$"#))
}

/// A line of a list.
#[derive(ToSchema)]
#[schema(as = DataEntry, rename_all = "camelCase")]
#[expect(dead_code, reason = "lists are written by hand, a page at a time")]
pub(super) struct Entry {
    id: String,
    /// Unix milliseconds × 10000 + 621355968000000000. With no expiry it is -1, or for a hashset
    /// null.
    #[schema(required)]
    expire_at_utc_ticks: Option<i64>,
}
