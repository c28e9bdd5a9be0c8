//! `/data/files`: bytes of any length, streamed in and out.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::response::IntoResponse;
use bytes::Bytes;
use futures_util::{Stream, stream};
use http::header::{ACCEPT_RANGES, CONTENT_LENGTH, CONTENT_RANGE};
use http::request::Parts;
use http::{HeaderValue, Method, StatusCode};
use http_body::Body as _;
use http_body_util::BodyExt;
use slimgate_model::{Cause, Refusal};
use slimgate_store::{Condition, File, Id, NewFile, Store, Versioned};

use super::api::{Conditions, IdInPath, IdInQuery, Lifetime, Naming, Ranges, Refusals};
use super::etag::{self, If};
use super::parameters::Parameters;
use super::range::{self, Wanted};
use super::{Answer, Data, Shared, is_unchanged, label, not_modified};
use crate::routes::INERT;
use crate::routes::openapi::shared::{Binary, Reads, Writes};
use crate::routes::openapi::{Routes, described, routes};

/// An upload may take any time, as long as it moves.
const MAX_SILENCE: Duration = Duration::from_secs(60);
/// How often a read starts over because its file was replaced before it had opened the bytes.
const MAX_RESTARTS: usize = 16;

/// [`put`] shares its path with the list, and is routed with that.
pub(super) fn router() -> Routes<Arc<Data>> {
    routes!(read, delete).merge(described!(put))
}

/// Store a file of any size
///
/// Its `Content-Type` is kept, and given to downloads.
#[utoipa::path(
    post, path = "/data/files", tag = "Data", operation_id = "createFile",
    params(IdInQuery, Lifetime, Naming, Conditions),
    request_body(content = Binary, content_type = "application/octet-stream"),
    responses(
        Refusals, Writes,
        (status = 200, description = "The id.", body = String, headers(("ETag" = String))),
        (status = 408, description = "Nothing of the file arrived for 60 seconds."),
    ),
)]
pub(super) async fn put(
    data: Shared,
    given: Parameters,
    If(condition): If,
    request: Request,
) -> Answer {
    let (id, ttl) = given.target_or_new()?;
    if is_reserved(&id) {
        let detail = "Invalid id. Ids of the form sf-internal-…-internal are reserved.";
        return Err(Refusal::new(Cause::BadRequest, detail));
    }
    let new = NewFile {
        label: label::of(request.headers(), &id)?,
        id: id.clone(),
        size: request.body().size_hint().exact(),
        ttl,
        condition,
    };
    let stored = data.store.put_file(new, chunks(request.into_body()));
    Ok((etag::header(stored.await?), id.to_string()).into_response())
}

/// Download a file
#[utoipa::path(
    get, path = "/data/files/{id}", tag = "Data", operation_id = "getFile",
    params(IdInPath, Ranges, Conditions),
    responses(
        Refusals, Reads,
        (status = 200, description = "Its bytes, with the type of its upload.", content_type = "*/*", headers(("ETag" = String), ("Content-Disposition" = String))),
        (status = 206, description = "The range.", content_type = "*/*", headers(("ETag" = String), ("Content-Range" = String))),
        (status = 304, description = "It matches `If-None-Match`."),
        (status = 404, description = "It is missing or expired, or hidden from this caller."),
        (status = 416, description = "The range starts past the end."),
        (status = 429, description = "The node has too many transfers, or is over its CPU limit."),
        (status = 500, description = "Its first block is damaged on every node."),
    ),
)]
async fn read(data: Shared, given: Parameters, If(condition): If, head: Parts) -> Answer {
    let (store, id) = (&data.store, given.id()?);
    let find = async || store.file(id.clone()).await?.ok_or_else(Refusal::not_found);
    let (mut found, mut restarts) = (find().await?, 0);
    loop {
        let refusal = match send(store, &found, &condition, &head).await {
            Ok(response) => return Ok(response),
            Err(refusal) => refusal,
        };
        let now = find().await?;
        if now.revision == found.revision || restarts == MAX_RESTARTS {
            return Err(refusal);
        }
        (found, restarts) = (now, restarts + 1);
    }
}

/// Delete a file
#[utoipa::path(
    delete, path = "/data/files/{id}", tag = "Data", operation_id = "deleteFile",
    params(IdInPath, Conditions),
    responses(Refusals, Writes, (status = 204, description = "It is gone, or was not there.")),
)]
async fn delete(data: Shared, given: Parameters, If(condition): If) -> Answer {
    let id = given.id()?;
    if is_reserved(&id) {
        return Err(Refusal::not_found());
    }
    data.store.delete(data.space, id, condition).await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

async fn send(
    store: &Store,
    found: &Versioned<File>,
    condition: &Condition,
    head: &Parts,
) -> Answer {
    let (file, size, tag) = (
        &found.value,
        found.value.size(),
        etag::header(found.revision),
    );
    if is_unchanged(condition, found.revision)? {
        return Ok((tag, not_modified()).into_response());
    }
    let (range, status, part) = match range::wanted(head, size, &tag[0].1) {
        Wanted::Whole => (0..size, StatusCode::OK, None),
        Wanted::Part(range) => {
            let part = format!("bytes {}-{}/{size}", range.start, range.end - 1);
            let part = Some([(CONTENT_RANGE, part)]);
            (range, StatusCode::PARTIAL_CONTENT, part)
        }
        Wanted::PastTheEnd => return Err(past_the_end(size)),
    };
    let length = [(CONTENT_LENGTH, HeaderValue::from(range.end - range.start))];
    let body = match head.method == Method::HEAD {
        true => Body::empty(),
        false => Body::from_stream(store.read_file(file, range).await?.into_stream()),
    };
    let fixed = ([(ACCEPT_RANGES, "bytes")], INERT);
    let label = label::headers(&file.label);
    Ok((status, tag, length, part, fixed, label, body).into_response())
}

fn past_the_end(size: u64) -> Refusal {
    let detail = format!("The range is outside the file, which has {size} bytes.");
    let whole = HeaderValue::try_from(format!("bytes */{size}")).expect("digits make a header");
    Refusal::new(Cause::BadRange, detail).with_header(CONTENT_RANGE, whole)
}

fn chunks(body: Body) -> impl Stream<Item = Result<Bytes, Refusal>> {
    stream::try_unfold(slimgate_model::Body::new(body), |mut body| async {
        let late = "Nothing of the file arrived for 60 seconds. Nothing was changed.";
        let frame = tokio::time::timeout(MAX_SILENCE, body.frame()).await;
        let frame = frame.map_err(|_| Refusal::new(Cause::SlowBody, late))?;
        let chunk = frame
            .transpose()?
            .map(|it| it.into_data().unwrap_or_default());
        Ok(chunk.map(|chunk| (chunk, body)))
    })
}

/// SlimFaas keeps the bodies of async calls under such ids.
fn is_reserved(id: &Id) -> bool {
    let middle = id.as_str().strip_prefix("sf-internal-");
    let middle = middle.and_then(|rest| rest.strip_suffix("-internal"));
    middle.is_some_and(|middle| !middle.is_empty())
}
