//! `/data/sets`, `/data/hashsets` and `/data/files`: values, counters and files in the store.

mod api;
mod etag;
mod files;
mod label;
mod list;
mod parameters;
mod range;
mod upload;

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get};
use futures_util::stream;
use http::header::{ACCEPT, ALLOW, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, StatusCode};
use slimgate_model::{Cause, Refusal};
use slimgate_store::{Condition, Error, Revision, Selection, Space, Store, Versioned};

use self::api::{
    Conditions, Counting, DecimalAmount, Entry, IdInPath, IdInQuery, Lifetime, Paging, Refusals,
    WholeAmount,
};
use self::etag::If;
use self::parameters::Parameters;
use self::upload::Uploads;
use super::openapi::shared::{Binary, Reads, Upload, Writes};
use super::openapi::{Routes, described, routes};

const JSON: HeaderValue = HeaderValue::from_static("application/json; charset=utf-8");

struct Data {
    store: Store,
    space: Space,
    uploads: Arc<Uploads>,
}

type Shared = State<Arc<Data>>;
type Answer = Result<Response, Refusal>;

/// The data routes, under their full paths. Who may call them is decided above.
pub(super) fn router(store: Store, max_body_bytes: u64) -> Routes<()> {
    let uploads = Arc::new(Uploads::new(max_body_bytes));
    let data = |space| {
        let (store, uploads) = (store.clone(), Arc::clone(&uploads));
        Arc::new(Data {
            store,
            space,
            uploads,
        })
    };
    let all = || only("GET,POST", get(list).post(set));
    let one = || get(read).delete(delete);
    let hashsets = Router::new()
        .route("/data/hashsets", all())
        .route("/data/hashsets/{id}", only("GET,DELETE", one()))
        .with_state(data(Space::Hashsets));
    let files = files::router()
        .merge(described!(list).renamed(&[("sets", "files"), ("Set", "File")]))
        .map(|router| router.route("/data/files", only("GET,POST", get(list).post(files::put))))
        .map(|router| router.with_state(data(Space::Files)));
    let sets = Router::new().route("/data/sets", all()).route(
        "/data/sets/{id}",
        only("GET,POST,DELETE", one().post(set_at)),
    );
    let common = || -> Routes<Arc<Data>> { described!(list, set, read, delete) };
    common()
        .merge(described!(set_at))
        .merge(routes!(incr, decr, incrby, decrby, incrbyfloat))
        .merge(sets)
        .map(|router| router.with_state(data(Space::Sets)))
        .merge(
            common()
                .renamed(&[("sets", "hashsets"), ("Set", "Hashset")])
                .map(|_| hashsets),
        )
        .merge(files)
}

/// Refuses every other method. axum would answer HEAD as it does GET, and name it in `Allow`.
fn only(methods: &'static str, route: MethodRouter<Arc<Data>>) -> MethodRouter<Arc<Data>> {
    let refuse = async move || {
        let detail = format!("The route takes only {methods}.");
        (
            [(ALLOW, methods)],
            Refusal::new(Cause::MethodNotAllowed, detail),
        )
    };
    route.head(refuse).fallback(refuse)
}

/// Store a value of up to 1 MiB
#[utoipa::path(
    post, path = "/data/sets", tag = "Data", operation_id = "createSet",
    params(IdInQuery, Lifetime, Conditions),
    request_body(content = Binary, content_type = "application/octet-stream"),
    responses(Refusals, Upload, Writes, (status = 200, description = "The id.",
        content((String = "text/plain"), (String = "application/json")), headers(("ETag" = String)))),
)]
async fn set(data: Shared, given: Parameters, If(condition): If, request: Request) -> Answer {
    let (id, ttl) = given.target_or_new()?;
    let as_json = accepts_json(request.headers());
    let value = data.uploads.read(request.into_body()).await?;
    let stored = data
        .store
        .set(data.space, id.clone(), value, ttl, condition);
    let tag = etag::header(stored.await?);
    Ok(if as_json {
        // No character of an id needs escaping.
        (tag, [(CONTENT_TYPE, JSON)], format!("\"{id}\"")).into_response()
    } else {
        (tag, id.to_string()).into_response()
    })
}

/// Store a value under the id in the path
#[utoipa::path(
    post, path = "/data/sets/{id}", tag = "Data", operation_id = "writeSet",
    params(IdInPath, Lifetime, Conditions),
    request_body(content = Binary, content_type = "application/octet-stream"),
    responses(Refusals, Upload, Writes, (status = 200, description = "The id.",
        content((String = "text/plain"), (String = "application/json")), headers(("ETag" = String)))),
)]
async fn set_at(data: Shared, given: Parameters, condition: If, request: Request) -> Answer {
    set(data, given, condition, request).await
}

/// Read a value
#[utoipa::path(
    get, path = "/data/sets/{id}", tag = "Data", operation_id = "getSet",
    params(IdInPath, Conditions),
    responses(
        Refusals, Reads,
        (status = 200, description = "Its bytes.", body = Binary,
            content_type = "application/octet-stream", headers(("ETag" = String))),
        (status = 304, description = "It matches `If-None-Match`."),
        (status = 404, description = "It is missing or expired, or hidden from this caller."),
    ),
)]
async fn read(data: Shared, given: Parameters, If(condition): If) -> Answer {
    let found = data.store.get(data.space, given.id()?).await?;
    let found = found.ok_or_else(Refusal::not_found)?;
    if is_unchanged(&condition, found.revision)? {
        return Ok((etag::header(found.revision), not_modified()).into_response());
    }
    Ok(tagged(found))
}

/// Delete a value
#[utoipa::path(
    delete, path = "/data/sets/{id}", tag = "Data", operation_id = "deleteSet",
    params(IdInPath, Conditions),
    responses(Refusals, Writes, (status = 204, description = "It is gone, or was not there.")),
)]
async fn delete(data: Shared, given: Parameters, If(condition): If) -> Answer {
    data.store
        .delete(data.space, given.id()?, condition)
        .await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

/// List the ids
///
/// With any parameter, the list is in order of id.
#[utoipa::path(
    get, path = "/data/sets", tag = "Data", operation_id = "listSets", params(Paging),
    responses(Refusals, Reads,
        (status = 200, description = "What is live at one moment.", body = Vec<Entry>)),
)]
async fn list(data: Shared, given: Parameters, If(condition): If) -> Answer {
    // The files are in order of id even when they are all listed.
    let by_id = (data.space == Space::Files).then(Selection::default);
    let selection = given.selection()?.or(by_id);
    // A list exists and has no tag, so only `*` matches it.
    const UNTAGGED: Revision = 0;
    if is_unchanged(&condition, UNTAGGED)? {
        return Ok(not_modified());
    }
    let listing = data.store.list(data.space, selection).await?;
    let body = list::body(listing, data.space).await?;
    Ok(([(CONTENT_TYPE, JSON)], body).into_response())
}

/// Add 1
#[utoipa::path(
    post, path = "/data/sets/{id}/incr", tag = "Counters", operation_id = "increment",
    params(IdInPath, Lifetime, Conditions),
    responses(Refusals, Counting, Writes,
        (status = 200, description = "The new value.", body = String, headers(("ETag" = String)))),
)]
async fn incr(data: Shared, given: Parameters, condition: If) -> Answer {
    add(data, given, condition, 1).await
}

/// Subtract 1
#[utoipa::path(
    post, path = "/data/sets/{id}/decr", tag = "Counters", operation_id = "decrement",
    params(IdInPath, Lifetime, Conditions),
    responses(Refusals, Counting, Writes,
        (status = 200, description = "The new value.", body = String, headers(("ETag" = String)))),
)]
async fn decr(data: Shared, given: Parameters, condition: If) -> Answer {
    add(data, given, condition, -1).await
}

/// Add a whole number
#[utoipa::path(
    post, path = "/data/sets/{id}/incrby", tag = "Counters", operation_id = "incrementBy",
    params(IdInPath, WholeAmount, Lifetime, Conditions),
    responses(Refusals, Counting, Writes,
        (status = 200, description = "The new value.", body = String, headers(("ETag" = String)))),
)]
async fn incrby(data: Shared, given: Parameters, condition: If) -> Answer {
    let by = given.integer_by()?;
    add(data, given, condition, by).await
}

/// Subtract a whole number
#[utoipa::path(
    post, path = "/data/sets/{id}/decrby", tag = "Counters", operation_id = "decrementBy",
    params(IdInPath, WholeAmount, Lifetime, Conditions),
    responses(Refusals, Counting, Writes,
        (status = 200, description = "The new value.", body = String, headers(("ETag" = String)))),
)]
async fn decrby(data: Shared, given: Parameters, condition: If) -> Answer {
    let overflow = || Refusal::new(Cause::CommandFailed, "Integer decrement overflow.");
    let by = given.integer_by()?.checked_neg().ok_or_else(overflow)?;
    add(data, given, condition, by).await
}

/// Add a decimal number
#[utoipa::path(
    post, path = "/data/sets/{id}/incrbyfloat", tag = "Counters", operation_id = "incrementByDecimal",
    params(IdInPath, DecimalAmount, Lifetime, Conditions),
    responses(Refusals, Counting, Writes,
        (status = 200, description = "The new value.", body = String, headers(("ETag" = String)))),
)]
async fn incrbyfloat(data: Shared, given: Parameters, If(condition): If) -> Answer {
    let by = given.decimal_by()?;
    let (id, ttl) = given.target()?;
    Ok(tagged(
        data.store.add_decimal(id, by, ttl, condition).await?,
    ))
}

async fn add(data: Shared, given: Parameters, If(condition): If, by: i64) -> Answer {
    let (id, ttl) = given.target()?;
    Ok(tagged(
        data.store.add_integer(id, by, ttl, condition).await?,
    ))
}

fn tagged(body: Versioned<impl IntoResponse>) -> Response {
    (etag::header(body.revision), body.value).into_response()
}

/// Of a body with a known length, axum would say `Content-Length: 0`, which a cache may take for
/// the length of the value that it holds.
fn not_modified() -> Response {
    let nothing = Body::from_stream(stream::empty::<Result<Vec<u8>, Error>>());
    (StatusCode::NOT_MODIFIED, nothing).into_response()
}

/// Judges the condition of a read: refuses it, or says whether the caller already has `current`.
fn is_unchanged(condition: &Condition, current: Revision) -> Result<bool, Error> {
    if !condition.admits(Some(current)) {
        return Err(Error::ConditionUnmet);
    }
    Ok(condition.excludes(Some(current)))
}

/// Whether `Accept` names JSON. A wildcard does not, so curl gets an id that a shell can use.
fn accepts_json(headers: &HeaderMap) -> bool {
    let lines = headers.get_all(ACCEPT).into_iter();
    let mut ranges = lines.flat_map(|line| line.to_str().unwrap_or_default().split(','));
    ranges.any(|range| {
        let mut parts = range.split(';').map(str::trim);
        let is_json = |name: &str| name.eq_ignore_ascii_case("application/json");
        let refuses = |part: &str| {
            part.strip_prefix("q=")
                .is_some_and(|q| q.parse() == Ok(0.0))
        };
        parts.next().is_some_and(is_json) && !parts.any(refuses)
    })
}
