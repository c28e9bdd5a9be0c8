//! Sends an event to every ready replica of every subscriber that the publisher may reach.
//!
//! An event is held in memory only, by the node that took it, and the publisher's 204 comes when
//! every delivery has ended.

mod delivery;
mod tally;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use http::{HeaderMap, StatusCode};
use prometheus::proto::MetricFamily;
use slimgate_model::{
    Budget, Caller, Catalog, Cause, Deliver, Function, FunctionSpec, Outcome, Refusal, Request,
    Response, Visibility, path,
};
use tokio::sync::Semaphore;

use self::delivery::Event;
use self::tally::Tally;
use crate::Scaler;

const MAX_OPEN_EVENTS: usize = 10_000;
/// This many of the largest events fit in memory together.
const LARGEST_IN_BUDGET: usize = 4;
const SMALLEST_BUDGET_BYTES: usize = 64 << 20;

/// A function that an event goes to.
pub struct Subscriber {
    /// The function.
    pub function: Arc<Function>,
    /// The publisher's headers, as this function is to get them.
    pub headers: HeaderMap,
}

/// A cheap handle that publishes events.
#[derive(Clone)]
pub struct Events(Arc<Shared>);

struct Shared {
    catalog: Catalog,
    deliver: Deliver,
    scaler: Scaler,
    max_bytes: u32,
    budget: Budget,
    open: Arc<Semaphore>,
    tally: Tally,
}

impl Events {
    /// Publishes to the functions of `catalog`, with bodies of up to `max_bytes`.
    pub fn new(
        catalog: Catalog,
        deliver: Deliver,
        scaler: Scaler,
        max_bytes: u32,
    ) -> prometheus::Result<Self> {
        let budget = SMALLEST_BUDGET_BYTES.max(max_bytes as usize * LARGEST_IN_BUDGET);
        Ok(Self(Arc::new(Shared {
            catalog,
            deliver,
            scaler,
            max_bytes,
            budget: Budget::new("event", budget),
            open: Arc::new(Semaphore::new(MAX_OPEN_EVENTS)),
            tally: Tally::new()?,
        })))
    }

    /// Publishes `request` as the event `name`. Subscribers see its path from `prefix_len` on.
    /// `worker_room` gives the largest body that a WebSocket worker could be sent with it.
    pub async fn publish(
        self,
        mut request: Request,
        name: String,
        subscribers: Vec<Subscriber>,
        prefix_len: usize,
        worker_room: impl FnOnce(&Request) -> u64,
    ) -> Outcome {
        let mut limit = self.0.max_bytes;
        if subscribers.iter().any(|it| it.function.is_worker()) {
            limit = worker_room(&request).min(limit.into()) as u32;
        }
        let open = self.0.open.clone().try_acquire_owned().map_err(|_| {
            let detail = format!("{MAX_OPEN_EVENTS} events are already being delivered.");
            Refusal::new(Cause::NodeBusy, detail).with_retry_after(Duration::from_secs(1))
        })?;
        let body = std::mem::take(request.body_mut());
        let mut body = self.0.budget.read(body, limit).await?;
        body.hold(open);
        let event = Event::new(self.0, name, &request, prefix_len, &body);
        // A task, so that a publisher who leaves does not leave half the replicas unserved.
        let delivered = tokio::spawn(async move {
            let send = |Subscriber { function, headers }| {
                let event = event.with_headers(headers);
                async move { event.send_to(&function).await }
            };
            join_all(subscribers.into_iter().map(send)).await;
            drop(body);
        });
        (delivered.await).map_err(|_| Refusal::new(Cause::Internal, "The delivery failed."))?;
        let mut response = Response::default();
        *response.status_mut() = StatusCode::NO_CONTENT;
        Ok(response)
    }

    /// The counts of deliveries, for the functions whose name `is_shown`.
    pub fn metrics(&self, is_shown: impl Fn(&str) -> bool) -> Vec<MetricFamily> {
        self.0.tally.families(is_shown)
    }

    /// The event's name, with which the path up to `prefix_len` ends, and the subscribers that are
    /// visible to the caller. There is at least one.
    pub fn subscribers(
        &self,
        request: &Request,
        prefix_len: usize,
    ) -> Result<(String, Vec<Arc<Function>>), Refusal> {
        let (caller, whole) = (Caller::of(request), request.uri().path());
        let (prefix, rest) = whole.split_at_checked(prefix_len).unwrap_or((whole, ""));
        let name = path::decoded(prefix.rsplit('/').next().unwrap_or_default());
        let name = String::from_utf8(name).map_err(|_| Refusal::not_found())?;
        let mut is_hidden = false;
        let subscribers = self.0.catalog.select(|function| {
            let visibility = visibility(&function.workload().spec, &name, rest);
            is_hidden |= visibility == Some(Visibility::Private);
            visibility.is_some_and(|it| caller.sees(it))
        });
        if subscribers.is_empty() {
            if is_hidden {
                caller.must_see(Visibility::Private, whole)?;
            }
            return Err(Refusal::not_found());
        }
        Ok((name, subscribers))
    }
}

/// Who may publish `event` to a function at `path`, if it subscribes. A path rule can close a
/// public subscription, but cannot open a private one.
fn visibility(spec: &FunctionSpec, event: &str, path: &str) -> Option<Visibility> {
    let subscription = spec.subscriptions.iter().find(|it| it.event == event)?;
    let path = if path.is_empty() { "/" } else { path };
    Some(match subscription.visibility.unwrap_or(spec.visibility) {
        Visibility::Public => spec.visibility_under(Visibility::Public, path),
        Visibility::Private => Visibility::Private,
    })
}

#[cfg(test)]
mod tests {
    use super::Visibility::{Private, Public};
    use super::*;

    #[test]
    fn a_subscription_and_the_path_rules_must_both_be_public() {
        for (default, event, path, expected) in [
            ("Public", "bare", "", Some(Public)),
            ("Private", "bare", "", Some(Private)),
            ("Private", "bare", "/open", Some(Private)),
            ("Private", "open", "/x", Some(Public)),
            ("Private", "open", "/Admin/x", Some(Private)),
            ("Public", "open", "/x/../admin", Some(Private)),
            ("Public", "closed", "/open", Some(Private)),
            ("Public", "Open", "", None),
        ] {
            let spec = FunctionSpec::from_annotations([
                ("SlimFaas/DefaultVisibility", default),
                (
                    "SlimFaas/SubscribeEvents",
                    "bare, Public:open,private: closed",
                ),
                ("SlimFaas/PathsStartWithVisibility", "Private:/admin,/open"),
            ]);
            let found = visibility(&spec.unwrap(), event, path);
            assert_eq!(found, expected, "{default} {event} {path}");
        }
    }
}
