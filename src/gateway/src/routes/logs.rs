//! The ends of the log files that the supervisor keeps for a function's replicas.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use http::Uri;
use serde::{Deserialize, Serialize};
use slimgate_model::{Caller, Cause, Refusal, Visibility};
use utoipa::{IntoParams, ToSchema};

use super::openapi::shared::{Hidden, Invalid, Name};
use super::openapi::{Routes, routes};
use super::query;
use crate::node::Node;

const DEFAULT_LINES: usize = 200;
const MAX_LINES: usize = 10_000;
const MAX_BYTES_A_REPLICA: u64 = 1 << 20;
const MAX_BYTES: u64 = 16 << 20;

pub(super) fn router() -> Routes<Arc<Node>> {
    routes!(logs)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Tail {
    /// How many lines of each replica. The default is 200, and over 10,000 counts as that.
    tail: Option<usize>,
}

/// The last lines of one replica.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
struct ReplicaLog {
    replica: String,
    lines: Vec<String>,
}

/// A function's logs, in local mode
#[utoipa::path(
    get, path = "/status-function/{name}/logs", tag = "Functions", operation_id = "getFunctionLogs",
    params(Name, Tail),
    responses(
        Hidden, Invalid,
        (status = 200, description = "One for each replica that has ever run.", body = Vec<ReplicaLog>),
    ),
)]
async fn logs(
    State(node): State<Arc<Node>>,
    caller: Caller,
    uri: Uri,
) -> Result<Json<Vec<ReplicaLog>>, Refusal> {
    caller.must_see(Visibility::Private, uri.path())?;
    let lines = query::<Tail>(&uri)?.tail.unwrap_or(DEFAULT_LINES);
    node.catalog.complete().await?;
    let name = uri.path().rsplit('/').nth(1).unwrap_or_default();
    let function = node.catalog.get(name).ok_or_else(Refusal::not_found)?;
    let folder = node.log_folder.clone().ok_or_else(|| {
        let detail = "Only local mode keeps functions' logs. Ask what runs this function.";
        Refusal::new(Cause::NotFound, detail)
    })?;
    let read = move || read_all(&folder, function.name().as_str(), lines.min(MAX_LINES));
    let logs = tokio::task::spawn_blocking(read).await;
    let logs = logs.unwrap_or_else(|error| Err(error.into()));
    let unreadable =
        |error| Refusal::new(Cause::Internal, format!("Cannot read the logs: {error}."));
    logs.map(Json).map_err(unreadable)
}

fn read_all(folder: &Path, function: &str, lines: usize) -> io::Result<Vec<ReplicaLog>> {
    let mut indexes = Vec::new();
    for file in unless_absent(fs::read_dir(folder))?.into_iter().flatten() {
        let name = file?.file_name();
        let rest = (name.to_str()).and_then(|it| it.strip_prefix(function)?.strip_prefix('-'));
        indexes.extend(rest.and_then(|it| it.strip_suffix(".log")?.parse::<u32>().ok()));
    }
    indexes.sort_unstable();
    let most = MAX_BYTES_A_REPLICA.min(MAX_BYTES / indexes.len().max(1) as u64);
    let read = |index| {
        let replica = format!("{function}-{index}");
        let newer = end_of(&folder.join(format!("{replica}.log")), most)?;
        let older = folder.join(format!("{replica}.log.1"));
        let bytes = [end_of(&older, most - newer.len() as u64)?, newer].concat();
        let text = String::from_utf8_lossy(&bytes);
        // The first line of a cut log may have lost its start.
        let all = Vec::from_iter(text.lines().skip(usize::from(bytes.len() as u64 == most)));
        let last = all[all.len().saturating_sub(lines)..].iter();
        let lines = last.map(|&it| it.to_owned()).collect();
        Ok(ReplicaLog { replica, lines })
    };
    indexes.into_iter().map(read).collect()
}

fn end_of(path: &Path, most: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if let Some(mut file) = unless_absent(File::open(path))? {
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(most)))?;
        file.take(most).read_to_end(&mut bytes)?;
    }
    Ok(bytes)
}

/// A user may delete a log at any time.
fn unless_absent<T>(opened: io::Result<T>) -> io::Result<Option<T>> {
    match opened {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        opened => opened.map(Some),
    }
}
