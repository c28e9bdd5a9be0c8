//! Turning an API's answer into a tool result.

use std::borrow::Cow;
use std::fmt;
use std::io::Read;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use encoding_rs::{Encoding, UTF_8};
use flate2::read::{MultiGzDecoder, ZlibDecoder};
use http::header::{CONTENT_DISPOSITION, CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, StatusCode};
use percent_encoding::percent_decode_str;
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::media::{self, Media};
use super::structure::{Misfit, Structure};

const MAX_UNPACKED_BYTES: u64 = 32 << 20;

/// It serializes as the object `{content, structuredContent?, isError}`, also under
/// `#[serde(flatten)]`.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ToolResult {
    content: [Content; 1],
    #[serde(skip_serializing_if = "Option::is_none")]
    structured_content: Option<Box<RawValue>>,
    is_error: bool,
}

#[derive(Debug, Serialize)]
#[serde(
    tag = "type",
    rename_all = "lowercase",
    rename_all_fields = "camelCase"
)]
enum Content {
    Text { text: String },
    Image { mime_type: String, data: String },
    Audio { mime_type: String, data: String },
    Resource { resource: Value },
}

impl ToolResult {
    /// A failed call, with one text for the caller.
    pub fn error(message: impl fmt::Display) -> Self {
        let text = message.to_string();
        Self {
            content: [Content::Text { text }],
            structured_content: None,
            is_error: true,
        }
    }

    /// Whether the call failed.
    pub fn is_error(&self) -> bool {
        self.is_error
    }

    pub(super) fn of(
        status: StatusCode,
        headers: &HeaderMap,
        body: &[u8],
        structure: Option<&Structure>,
    ) -> Self {
        let body = match unpack(&header(headers, CONTENT_ENCODING), body) {
            Ok(body) => body,
            Err(cause) => return Self::error(format_args!("HTTP {status}, but {cause}")),
        };
        let media_type = header(headers, CONTENT_TYPE);
        let media = Media::of(&media_type);
        let text = match media {
            _ if body.is_empty() => Some(format!("HTTP {status}")),
            Media::Json | Media::Text | Media::Form | Media::Any => decode(&media_type, &body),
            _ => None,
        };
        if !status.is_success() {
            return Self::error(match text {
                Some(text) if body.is_empty() => text,
                Some(text) => format!("HTTP {status}\n{text}"),
                None => format!("HTTP {status}\n({} bytes of {media_type})", body.len()),
            });
        }
        let answer = text.as_deref().filter(|_| !body.is_empty());
        let structured_content = match (structure.map(|it| it.of(answer)), &text) {
            (Some(Ok(content)), _) => content,
            // Clients throw away a success that has no structured content, with its text.
            (Some(Err(Misfit)), Some(text)) => {
                return Self::error(format_args!(
                    "The call succeeded, but its answer does not fit the tool's output schema:\n{text}"
                ));
            }
            _ => None,
        };
        let content = match text {
            Some(text) => Content::Text { text },
            None => binary(media, &media_type, headers, &body),
        };
        Self {
            content: [content],
            structured_content,
            is_error: false,
        }
    }
}

fn header(headers: &HeaderMap, name: HeaderName) -> Cow<'_, str> {
    String::from_utf8_lossy(headers.get(name).map_or(&[], |it| it.as_bytes()))
}

fn unpack<'b>(coding: &str, body: &'b [u8]) -> Result<Cow<'b, [u8]>, String> {
    let packed: Box<dyn Read> = match coding.trim().to_ascii_lowercase().as_str() {
        _ if body.is_empty() => return Ok(body.into()),
        "gzip" | "x-gzip" => Box::new(MultiGzDecoder::new(body)),
        "deflate" => Box::new(ZlibDecoder::new(body)),
        "br" | "zstd" | "compress" => {
            return Err(format!(
                "the answer is packed as {coding}, which was not asked for"
            ));
        }
        // `identity`, or a character set in the wrong header.
        _ => return Ok(body.into()),
    };
    let mut unpacked = Vec::new();
    match packed
        .take(MAX_UNPACKED_BYTES + 1)
        .read_to_end(&mut unpacked)
    {
        Ok(length) if length as u64 <= MAX_UNPACKED_BYTES => Ok(unpacked.into()),
        Ok(_) => Err(format!(
            "the answer unpacks to over {} MiB",
            MAX_UNPACKED_BYTES >> 20
        )),
        Err(error) => Err(format!("the answer cannot be unpacked: {error}")),
    }
}

/// `None` if it is not text in its character set, so that no byte is lost.
fn decode(media_type: &str, body: &[u8]) -> Option<String> {
    let charset = media::parameter(media_type, "charset");
    let encoding = charset.and_then(|it| Encoding::for_label(it.as_bytes()));
    let (text, _, is_damaged) = encoding.unwrap_or(UTF_8).decode(body);
    (!is_damaged).then(|| text.into_owned())
}

fn binary(media: Media, media_type: &str, headers: &HeaderMap, body: &[u8]) -> Content {
    let mime_type = match media {
        Media::Any => media::BYTES.to_owned(),
        _ => media::essence(media_type).to_ascii_lowercase(),
    };
    let data = STANDARD.encode(body);
    match media {
        Media::Image => return Content::Image { mime_type, data },
        Media::Audio => return Content::Audio { mime_type, data },
        _ => {}
    }
    let disposition = header(headers, CONTENT_DISPOSITION);
    let extended =
        media::parameter(&disposition, "filename*").and_then(|it| it.splitn(3, '\'').nth(2));
    let name = match extended {
        Some(escaped) => percent_decode_str(escaped).decode_utf8_lossy(),
        None => media::parameter(&disposition, "filename")
            .unwrap_or("download")
            .into(),
    };
    let mut resource = json!({
        "uri": format!("slimfaas://tool-result/{}", &blake3::hash(body).to_hex()[..32]),
        "name": name,
        "mimeType": mime_type,
        "size": body.len(),
    });
    resource["blob"] = data.into();
    Content::Resource { resource }
}
