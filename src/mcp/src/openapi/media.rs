//! What a media type means for a tool.

pub(super) const JSON: &str = "application/json";
pub(super) const FORM: &str = "application/x-www-form-urlencoded";
pub(super) const MULTIPART: &str = "multipart/form-data";
pub(super) const BYTES: &str = "application/octet-stream";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Media {
    Json,
    Form,
    Multipart,
    Text,
    Image,
    Audio,
    Binary,
    /// `*/*` or `application/*`, or no type at all.
    Any,
}

/// The type without its parameters.
pub(super) fn essence(media_type: &str) -> &str {
    media_type.split(';').next().unwrap_or_default().trim()
}

/// The value of a header's parameter, such as `charset`.
pub(super) fn parameter<'h>(header: &'h str, name: &str) -> Option<&'h str> {
    let mut rest = header.split_once(';')?.1;
    loop {
        let (key, after) = rest.split_once('=')?;
        let (value, after) = match after.trim_start().strip_prefix('"') {
            Some(quoted) => quoted.split_once('"')?,
            None => after.split_once(';').unwrap_or((after, "")),
        };
        if key.rsplit(';').next()?.trim().eq_ignore_ascii_case(name) {
            return Some(value.trim());
        }
        rest = after;
    }
}

impl Media {
    pub(super) fn of(media_type: &str) -> Self {
        if media_type == JSON {
            return Self::Json;
        }
        let essence = essence(media_type).to_ascii_lowercase();
        let (kind, subtype) = essence.split_once('/').unwrap_or((&essence, "*"));
        let syntax = subtype.rsplit('+').next().unwrap_or(subtype);
        match (kind, syntax.trim_start_matches("x-")) {
            ("image", _) => Self::Image,
            ("audio", _) => Self::Audio,
            (_, "json" | "amz-json-1.0" | "amz-json-1.1") => Self::Json,
            ("application", "www-form-urlencoded") => Self::Form,
            ("multipart", "form-data") => Self::Multipart,
            ("" | "*" | "application", "*") => Self::Any,
            ("text", _)
            | (
                _,
                "xml" | "yaml" | "toml" | "csv" | "ndjson" | "jsonl" | "jsonlines" | "json-seq"
                | "javascript" | "graphql" | "sql" | "sdp" | "jwt" | "pem-file",
            ) => Self::Text,
            _ => Self::Binary,
        }
    }
}
