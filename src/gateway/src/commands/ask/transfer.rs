//! Bodies of any size, from a file or standard input and to a file or standard output.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use anyhow::{Context, anyhow};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use futures_util::TryStreamExt;
use http::header::CONTENT_LENGTH;
use http::{Request, request};
use http_body::Frame;
use http_body_util::{BodyExt, LengthLimitError, Limited, StreamBody};
use serde_json::Value;
use slimgate_model::Body;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio_util::io::ReaderStream;

use crate::commands::output::write;
use crate::commands::{Failure, refused};

/// Up to this size a pipe is sent with its length, since simple servers take no chunks.
const WHOLE_BYTES: u64 = 1 << 20;
const PIECE_BYTES: usize = 256 << 10;
const MAX_JSON_BYTES: usize = 64 << 20;
pub(super) const STANDARD_STREAM: &str = "-";

/// What a request is to carry.
#[derive(Default)]
pub(super) struct Upload {
    body: Body,
    /// Unknown for a long pipe.
    pub(super) length: Option<u64>,
}

impl Upload {
    /// An argument, byte for byte.
    pub(super) fn argument(text: std::ffi::OsString) -> Self {
        Self::whole(text.into_vec())
    }

    fn whole(bytes: Vec<u8>) -> Self {
        Self {
            length: Some(bytes.len() as u64),
            body: Bytes::from(bytes).into(),
        }
    }

    /// A file, or standard input.
    pub(super) async fn file(path: &Path) -> Result<Self, Failure> {
        let upload = Self::read(path).await;
        upload.map_err(|error| refused(format_args!("cannot read {}: {error}", path.display())))
    }

    async fn read(path: &Path) -> io::Result<Self> {
        let (mut source, length): (Box<dyn AsyncRead + Send + Unpin>, _) =
            if path == Path::new(STANDARD_STREAM) {
                (Box::new(tokio::io::stdin()), None)
            } else {
                let file = tokio::fs::File::open(path).await?;
                let about = file.metadata().await?;
                (Box::new(file), about.is_file().then_some(about.len()))
            };
        let mut first = Vec::new();
        ((&mut source).take(WHOLE_BYTES + 1).read_to_end(&mut first)).await?;
        if first.len() as u64 <= WHOLE_BYTES {
            return Ok(Self::whole(first));
        }
        let rest = ReaderStream::with_capacity(source, PIECE_BYTES).map_ok(Frame::data);
        let body = Body::new(StreamBody::new(rest)).after(first.into());
        Ok(Self { body, length })
    }

    pub(super) fn finish(self, head: request::Builder) -> http::Result<Request<Body>> {
        let mut request = head.body(self.body)?;
        if let Some(length) = self.length {
            request.headers_mut().insert(CONTENT_LENGTH, length.into());
        }
        Ok(request)
    }
}

/// Writes `body` as it arrives, to a file or else to standard output.
pub(super) async fn download(mut body: Body, path: Option<&Path>) -> anyhow::Result<()> {
    let path = path.filter(|it| *it != Path::new(STANDARD_STREAM));
    let mut out: Box<dyn io::Write> = match path {
        Some(path) => Box::new(
            File::create(path).with_context(|| format!("cannot write {}", path.display()))?,
        ),
        None => Box::new(io::stdout()),
    };
    let mut is_mid_line = false;
    while let Some(frame) = body.frame().await {
        let piece = frame?.into_data().unwrap_or_default();
        if !write(&mut out, &piece)? {
            return Ok(());
        }
        is_mid_line = piece.last().map_or(is_mid_line, |it| *it != b'\n');
    }
    // For the sake of the prompt. A pipe or a file gets the bytes exactly.
    if is_mid_line && path.is_none() && io::stdout().is_terminal() {
        write(&mut out, b"\n")?;
    }
    Ok(())
}

/// For `--json`: puts the body in `object`, unless it goes to a file. Text is under `key`, and
/// anything else under `key` and `Base64`.
pub(super) async fn embed(
    body: Body,
    path: Option<&Path>,
    object: &mut Value,
    key: &str,
) -> anyhow::Result<()> {
    if path.is_some_and(|it| it != Path::new(STANDARD_STREAM)) {
        return download(body, path).await;
    }
    let body = Limited::new(body, MAX_JSON_BYTES).collect().await;
    let body = body.map_err(|error| match error.is::<LengthLimitError>() {
        true => anyhow!("the {key} is over the 64 MiB that --json holds: add --output FILE"),
        false => anyhow!(error),
    })?;
    match String::from_utf8(body.to_bytes().into()) {
        Ok(text) => object[key] = text.into(),
        Err(other) => {
            object[format!("{key}Base64")] = BASE64_STANDARD.encode(other.as_bytes()).into()
        }
    }
    Ok(())
}
