//! A stand-in for the data routes of SlimFaas 0.81, faults included.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use axum::Json;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{StatusCode, Uri};
use serde_json::json;

use crate::support::Upstream;

pub(super) const DISPOSITION: &str = "attachment; filename=r_.pdf; filename*=UTF-8''r%C3%A9.pdf";

/// What is stored at a path such as `/data/sets/a`.
#[derive(Clone, Default)]
pub(super) struct Stored {
    pub(super) bytes: Bytes,
    pub(super) ticks: Option<i64>,
    /// What the next reads get instead, last first.
    pub(super) faults: Vec<Fault>,
}

#[derive(Clone, Copy)]
pub(super) enum Fault {
    Status(u16),
    /// Half of the body, and then the connection ends.
    Cut,
    /// It is deleted between the list and the read.
    Deleted,
}

pub(super) type Data = Arc<Mutex<BTreeMap<String, Stored>>>;

pub(super) fn ticks_in(milliseconds: i64) -> i64 {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    (now + milliseconds) * 10_000 + 621_355_968_000_000_000
}

pub(super) fn start(data: &Data) -> Upstream {
    let data = Arc::clone(data);
    Upstream::new(async move |uri: Uri| answer(&mut data.lock().unwrap(), uri.path()))
}

fn answer(data: &mut BTreeMap<String, Stored>, path: &str) -> Response {
    let is_live = |stored: &Stored| stored.ticks.is_none_or(|ticks| ticks > ticks_in(0));
    if let "/data/sets" | "/data/hashsets" | "/data/files" = path {
        let line = |(key, stored): (&String, &Stored)| {
            let id = key.strip_prefix(path)?.strip_prefix('/')?;
            // The list of hashsets has no expiries, and has what has expired.
            let ticks = match path {
                "/data/hashsets" => None,
                _ => Some(is_live(stored).then_some(stored.ticks.unwrap_or(-1))?),
            };
            Some(json!({"id": id, "expireAtUtcTicks": ticks}))
        };
        return Json(Vec::from_iter(data.iter().filter_map(line))).into_response();
    }
    let Some(stored) = data.get_mut(path).filter(|it| is_live(it)) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let bytes = stored.bytes.clone();
    match stored.faults.pop() {
        Some(Fault::Status(status)) => StatusCode::from_u16(status).unwrap().into_response(),
        Some(Fault::Deleted) => {
            data.remove(path);
            StatusCode::NOT_FOUND.into_response()
        }
        Some(Fault::Cut) => {
            let parts = [Ok(bytes.slice(..bytes.len() / 2)), Err("cut")];
            let parts = stream::iter(parts).then(async |part| {
                tokio::task::yield_now().await;
                part
            });
            Body::from_stream(parts).into_response()
        }
        None if path.starts_with("/data/files/") => {
            let headers = [
                ("content-type", "application/pdf"),
                ("content-disposition", DISPOSITION),
            ];
            (headers, bytes).into_response()
        }
        None => bytes.into_response(),
    }
}
