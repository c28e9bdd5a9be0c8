//! Files as arguments, and the multipart bodies that carry them.

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use serde_json::{Value, json};

use super::media::{self, Media};

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::Indifferent)
        .with_decode_allow_trailing_bits(true),
);

/// Whether a schema itself stands for raw bytes.
pub(super) fn is_file(schema: &Value) -> bool {
    let content = schema["contentMediaType"].as_str().map(Media::of);
    let is_raw = content.is_some_and(|it| it != Media::Json) && schema["contentEncoding"].is_null();
    schema["type"] == "file"
        || schema["type"] != "array" && (schema["format"] == "binary" || is_raw)
}

/// The `properties` of a file argument.
pub(super) fn properties() -> Value {
    json!({
        "data": {
            "type": "string",
            "description": "The file's bytes in base64",
            "contentEncoding": "base64",
            "pattern": "^([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$",
        },
        "filename": {"type": "string"},
        "mimeType": {"type": "string", "pattern": "^[a-z]+/[A-Za-z0-9.+_-]+$"},
    })
}

pub(super) struct File<'v> {
    pub(super) bytes: Vec<u8>,
    pub(super) name: Option<&'v str>,
    pub(super) media_type: Option<&'v str>,
}

impl<'v> File<'v> {
    /// Takes `{data, filename?, mimeType?}`, or the data alone. Data is base64, or a URL with it.
    pub(super) fn read(value: &'v Value) -> Result<Self, String> {
        let given = |key| value[key].as_str().filter(|it| !it.is_empty());
        let Some(mut data) = value.as_str().or_else(|| value["data"].as_str()) else {
            return Err("a file is an object with its bytes as base64 in `data`".into());
        };
        let mut media_type = given("mimeType");
        if let Some(url) = data.strip_prefix("data:") {
            let (stated, rest) = url
                .split_once(";base64,")
                .ok_or("its `data:` URL is not base64")?;
            media_type = media_type.or(Some(stated).filter(|it| it.contains('/')));
            data = rest;
        }
        if media_type.is_some_and(|it| it.parse::<mime::Mime>().is_err()) {
            return Err("its `mimeType` is not a media type such as image/png".into());
        }
        // The `base64` command breaks its lines.
        let unbroken: String = data.split_ascii_whitespace().collect();
        let bytes = BASE64.decode(unbroken);
        Ok(Self {
            bytes: bytes.map_err(|error| format!("the file's data is not base64: {error}"))?,
            name: given("filename"),
            media_type,
        })
    }
}

/// A `multipart/form-data` body in the making.
#[derive(Default)]
pub(super) struct Multipart {
    /// Each part's head and content.
    parts: Vec<(String, Vec<u8>)>,
}

impl Multipart {
    pub(super) fn add(
        &mut self,
        name: &str,
        file: Option<&str>,
        kind: Option<&str>,
        bytes: Vec<u8>,
    ) {
        // As browsers do it, apart from the backslash, which could undo the closing quote.
        let quote = |text: &str| {
            let text = text.replace('"', "%22").replace('\\', "%5C");
            text.replace('\r', "%0D").replace('\n', "%0A")
        };
        let mut head = format!("Content-Disposition: form-data; name=\"{}\"", quote(name));
        if let Some(file) = file {
            head.extend(["; filename=\"", &quote(file), "\""]);
        }
        if let Some(kind) = kind {
            head.extend(["\r\nContent-Type: ", kind]);
        }
        self.parts.push((head, bytes));
    }

    /// The content type and the body.
    pub(super) fn finish(self) -> (String, Vec<u8>) {
        // No content can hold its own hash, so none can forge a part.
        let mut hasher = blake3::Hasher::new();
        for (head, content) in &self.parts {
            hasher.update(head.as_bytes()).update(content);
        }
        let hash = hasher.finalize().to_hex();
        let boundary = &hash[..32];
        let mut body = Vec::new();
        for (head, content) in self.parts {
            body.extend(format!("--{boundary}\r\n{head}\r\n\r\n").bytes());
            body.extend(content);
            body.extend(b"\r\n");
        }
        body.extend(format!("--{boundary}--\r\n").bytes());
        (format!("{}; boundary={boundary}", media::MULTIPART), body)
    }
}
