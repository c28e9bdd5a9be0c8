//! Bodies of any size, from a file or standard input and to a file or standard output.

use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use clap::builder::{PathBufValueParser, TypedValueParser};
use futures_util::TryStreamExt;
use http::header::CONTENT_LENGTH;
use http::{Request, request};
use http_body::Frame;
use http_body_util::{BodyExt, LengthLimitError, Limited, StreamBody};
use rustix::fs::{Access, access};
use serde_json::Value;
use slimgate_model::Body;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio_util::io::ReaderStream;

use crate::commands::output::{Stdout, write};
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

/// Checks `--output` before anything is sent, since a call's answer comes only once.
pub(super) fn writable() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().try_map(|path| {
        if path.is_dir() {
            return Err(io::Error::from(io::ErrorKind::IsADirectory));
        } else if path.exists() {
            access(&path, Access::WRITE_OK)?;
        } else if path != Path::new(STANDARD_STREAM) {
            access(path.with_file_name("."), Access::WRITE_OK)?;
        }
        Ok(path)
    })
}

/// Writes `body` as it arrives, to a file or else to standard output.
pub(super) async fn download(body: Body, path: Option<&Path>) -> anyhow::Result<()> {
    let Some(path) = path.filter(|it| *it != Path::new(STANDARD_STREAM)) else {
        let mut out = Stdout::new();
        return copy(body, |piece| out.write(piece)).await;
    };
    let shown = path.display();
    let mut file = File::create(path).with_context(|| format!("cannot write {shown}"))?;
    let copied = copy(body, |piece| write(&mut file, piece)).await;
    copied.with_context(|| format!("{shown} is incomplete"))
}

/// Stops early when `take` gives false.
async fn copy(
    mut body: Body,
    mut take: impl FnMut(&[u8]) -> anyhow::Result<bool>,
) -> anyhow::Result<()> {
    while let Some(frame) = body.frame().await {
        if !take(&frame?.into_data().unwrap_or_default())? {
            break;
        }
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
