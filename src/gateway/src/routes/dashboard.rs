//! The dashboard's files, which are built into the binary as they are.

use axum::response::{IntoResponse, Response};
use http::Uri;
use slimgate_model::Refusal;

use super::openapi::{Routes, routes};

macro_rules! files {
    ($($name:literal)+) => {
        &[$(($name, include_str!(concat!("../../dashboard/", $name)))),+]
    };
}

const PAGE: &str = include_str!("../../dashboard/index.html");
const FILES: &[(&str, &str)] = files![
    "actions.mjs" "api.mjs" "body.mjs" "cluster.mjs" "data.mjs" "dom.mjs" "format.mjs"
    "function.mjs" "function_call.mjs" "function_scaling.mjs" "function_settings.mjs"
    "history.mjs" "job.mjs" "job_run.mjs" "jobs.mjs" "layout.mjs" "live.mjs" "logs.mjs"
    "main.mjs" "map.mjs" "mcp.mjs" "mcp_tool.mjs" "overview.mjs" "page.mjs" "parts.mjs"
    "plot.mjs" "queue.mjs" "queue_call.mjs" "queues.mjs" "shell.mjs" "sign_in.mjs"
    "stream.mjs" "table.mjs" "vitals.mjs"
    "icon.svg" "parts.css" "plots.css" "shell.css" "theme.css"
];

/// With no trusted type allowed, the browser refuses to make markup or code of any string.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
                      connect-src 'self'; base-uri 'none'; form-action 'none'; \
                      frame-ancestors 'none'; require-trusted-types-for 'script'; \
                      trusted-types 'none'";

pub(super) fn router<S: Clone + Send + Sync + 'static>() -> Routes<S> {
    routes!(page, file)
}

/// The dashboard
#[utoipa::path(
    get, path = "/", tag = "Node", operation_id = "getDashboard",
    responses((status = 200, description = "The same for every caller.",
        body = String, content_type = "text/html")),
)]
async fn page() -> Response {
    answer("text/html; charset=utf-8", PAGE)
}

/// A file of the dashboard
#[utoipa::path(
    get, path = "/dashboard/{file}", tag = "Node", operation_id = "getDashboardFile",
    params(("file" = String, Path, description = "A name that the page links to.")),
    responses(
        (status = 200, description = "A script, a style sheet or the icon.",
            content((String = "text/javascript"), (String = "text/css"), (String = "image/svg+xml"))),
        (status = 404, description = "There is no such file."),
    ),
)]
async fn file(uri: Uri) -> Result<Response, Refusal> {
    let asked = uri.path().strip_prefix("/dashboard/");
    let found = FILES.iter().find(|(name, _)| Some(*name) == asked);
    let (name, content) = found.ok_or_else(Refusal::not_found)?;
    let kind = match name.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Ok(answer(kind, content))
}

fn answer(kind: &'static str, content: &'static str) -> Response {
    let headers = [
        ("content-type", kind),
        ("content-security-policy", POLICY),
        // Functions' pages have this origin too. `same-origin` would let one of them open the
        // dashboard and keep a hold on its window, where the admin token is typed.
        ("cross-origin-opener-policy", "noopener-allow-popups"),
        ("x-content-type-options", "nosniff"),
        ("referrer-policy", "same-origin"),
        // After an upgrade, no script of the last release may meet one of this.
        ("cache-control", "no-cache"),
    ];
    (headers, content).into_response()
}
