//! The JSON of `SlimFaas/Configuration`.

use std::num::NonZeroU32;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::FunctionSpec;

/// How an async call or an event is tried.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RetryPolicy {
    /// `HttpTimeout`: for one try of an async call, and for all the tries of an event.
    pub timeout: Duration,
    /// `TimeoutRetries`: the pause after each try but the last.
    pub pauses: Vec<Duration>,
    /// `HttpStatusRetries`: the answers that call for another try.
    pub statuses: Vec<u16>,
}

impl Default for RetryPolicy {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(120),
            pauses: [2, 4, 8].map(Duration::from_secs).into(),
            statuses: vec![500, 502, 503],
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Configuration {
    default_sync: Option<Section>,
    default_async: Option<Section>,
    default_publish: Option<Section>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Section {
    http_timeout: Option<NonZeroU32>,
    timeout_retries: Option<Vec<u32>>,
    http_status_retries: Option<Vec<u16>>,
}

impl Section {
    fn apply(self, policy: &mut RetryPolicy) {
        if let Some(timeout) = self.http_timeout {
            policy.timeout = seconds(timeout.get());
        }
        if let Some(pauses) = self.timeout_retries {
            policy.pauses = pauses.into_iter().map(seconds).collect();
        }
        if let Some(statuses) = self.http_status_retries {
            policy.statuses = statuses;
        }
    }
}

fn seconds(count: u32) -> Duration {
    Duration::from_secs(count.into())
}

impl FunctionSpec {
    /// Applies the keys that `json` has. The error says what was expected.
    pub fn configure(&mut self, json: &str) -> Result<(), String> {
        let configuration: Configuration = serde_json::from_str(json).map_err(|error| {
            format!(r#"JSON such as {{"DefaultSync":{{"HttpTimeout":120}}}} ({error})"#)
        })?;
        if let Some(timeout) = configuration.default_sync.and_then(|it| it.http_timeout) {
            self.http_timeout = seconds(timeout.get());
        }
        if let Some(section) = configuration.default_async {
            section.apply(&mut self.async_policy);
        }
        if let Some(section) = configuration.default_publish {
            section.apply(&mut self.publish_policy);
        }
        Ok(())
    }
}
