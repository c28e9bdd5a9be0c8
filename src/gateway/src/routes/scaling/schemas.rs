//! The JSON of the `/debug` routes, which the leader writes and any node passes on.

#![expect(dead_code, reason = "only the schemas are used")]

use utoipa::ToSchema;

/// Its keys are read in any case.
#[derive(ToSchema)]
#[schema(rename_all = "camelCase")]
pub(super) struct PromqlQuery {
    #[schema(example = "1 + 1")]
    query: String,
    /// The time to evaluate at. The default is that of the newest sample.
    now_unix_seconds: Option<f64>,
    /// The function whose series it sees. The default is every function.
    deployment: Option<String>,
}

#[derive(ToSchema)]
pub(super) struct PromqlValue {
    value: f64,
}

#[derive(ToSchema)]
pub(super) struct PromqlError {
    error: String,
    /// Why there is no number.
    detail: Option<String>,
}

#[derive(ToSchema)]
#[schema(rename_all = "camelCase")]
pub(super) struct Samples {
    requested_metric_names: Vec<String>,
    /// The seconds that have a sample.
    timestamp_buckets: u64,
    /// The same as `totalPoints`.
    series_count: u64,
    total_points: u64,
    distinct_series: u64,
}
