//! `/data/sets`: values and counters in the store.

mod list;
mod parameters;
mod upload;

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get, post};
use bytes::Bytes;
use http::header::{ACCEPT, ALLOW, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, StatusCode};
use slimgate_model::{Cause, Refusal};
use slimgate_store::{Space, Store};

use self::parameters::Parameters;
use self::upload::Uploads;

const JSON: HeaderValue = HeaderValue::from_static("application/json; charset=utf-8");

struct Data {
    store: Store,
    uploads: Uploads,
}

type Shared = State<Arc<Data>>;

/// The data routes, under their full paths. Who may call them is decided above.
pub(crate) fn router(store: Store) -> Router {
    let all = only("GET,POST", get(list).post(set));
    let one = only("GET,POST,DELETE", get(read).post(set).delete(delete));
    let uploads = Uploads::new();
    Router::new()
        .route("/data/sets", all)
        .route("/data/sets/{id}", one)
        .route("/data/sets/{id}/incr", post(incr))
        .route("/data/sets/{id}/decr", post(decr))
        .route("/data/sets/{id}/incrby", post(incrby))
        .route("/data/sets/{id}/decrby", post(decrby))
        .route("/data/sets/{id}/incrbyfloat", post(incrbyfloat))
        .with_state(Arc::new(Data { store, uploads }))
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

async fn set(data: Shared, given: Parameters, request: Request) -> Result<Response, Refusal> {
    let (id, ttl) = given.target_or_new()?;
    let as_json = accepts_json(request.headers());
    let value = data.uploads.read(request.into_body()).await?;
    data.store.set(Space::Sets, id.clone(), value, ttl).await?;
    Ok(if as_json {
        // No character of an id needs escaping.
        ([(CONTENT_TYPE, JSON)], format!("\"{id}\"")).into_response()
    } else {
        id.to_string().into_response()
    })
}

async fn read(data: Shared, given: Parameters) -> Result<Bytes, Refusal> {
    let value = data.store.get(Space::Sets, given.id()?).await?;
    value.ok_or_else(Refusal::not_found)
}

async fn delete(data: Shared, given: Parameters) -> Result<StatusCode, Refusal> {
    data.store.delete(Space::Sets, given.id()?).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn list(data: Shared) -> Result<Response, Refusal> {
    let body = list::body(data.store.list(Space::Sets).await?).await?;
    Ok(([(CONTENT_TYPE, JSON)], body).into_response())
}

async fn incr(data: Shared, given: Parameters) -> Result<String, Refusal> {
    add(data, given, 1).await
}

async fn decr(data: Shared, given: Parameters) -> Result<String, Refusal> {
    add(data, given, -1).await
}

async fn incrby(data: Shared, given: Parameters) -> Result<String, Refusal> {
    let by = given.integer_by()?;
    add(data, given, by).await
}

async fn decrby(data: Shared, given: Parameters) -> Result<String, Refusal> {
    let overflow = || Refusal::new(Cause::CommandFailed, "Integer decrement overflow.");
    let by = given.integer_by()?.checked_neg().ok_or_else(overflow)?;
    add(data, given, by).await
}

async fn incrbyfloat(data: Shared, given: Parameters) -> Result<String, Refusal> {
    let by = given.decimal_by()?;
    let (id, ttl) = given.target()?;
    Ok(data.store.add_decimal(id, by, ttl).await?)
}

async fn add(data: Shared, given: Parameters, by: i64) -> Result<String, Refusal> {
    let (id, ttl) = given.target()?;
    Ok(data.store.add_integer(id, by, ttl).await?)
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
