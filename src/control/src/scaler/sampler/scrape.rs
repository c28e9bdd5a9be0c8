//! Fetches the metrics pages of replicas.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use http::Uri;
use http::header::{ACCEPT, ACCEPT_ENCODING, LOCATION, USER_AGENT};
use http_body_util::BodyExt;
use slimgate_model::{Body, Response};
use slimgate_promql::{Labels, Parser, Scrape, ScrapeError, Wanted};
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{Instant, timeout};

use super::{LOOKBACK_INTERVALS, Sampler, Watched, describe_full};

const FORMATS: &str =
    "application/openmetrics-text;version=1.0.0;q=0.5,text/plain;version=0.0.4;q=0.4,*/*;q=0.1";
/// Some frameworks send `/metrics` on to `/metrics/`.
const MAX_REDIRECTS: usize = 3;

/// The `reason` label of a failure, in the order of [`Fault`].
pub(in crate::scaler) const FAILURE_REASONS: [&str; 9] = [
    "bad_annotation",
    "connection",
    "timeout",
    "http_status",
    "response_too_large",
    "line_too_long",
    "too_many_series",
    "malformed",
    "store_full",
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fault {
    BadAnnotation,
    Connection,
    Timeout,
    Status,
    ResponseTooLarge,
    LineTooLong,
    TooManySeries,
    Malformed,
    StoreFull,
}

struct Failure(Fault, String);

impl From<ScrapeError> for Failure {
    fn from(error: ScrapeError) -> Self {
        let fault = match error {
            ScrapeError::ResponseTooLarge(_) => Fault::ResponseTooLarge,
            ScrapeError::LineTooLong(_) => Fault::LineTooLong,
            ScrapeError::TooManySeries(_) => Fault::TooManySeries,
            ScrapeError::Malformed { .. } => Fault::Malformed,
        };
        Self(fault, error.to_string())
    }
}

/// A ready replica.
pub(super) struct Target {
    id: String,
    url: Result<Uri, &'static str>,
    labels: Labels,
    is_busy: Cell<bool>,
    /// When its last scrape began, or why that failed.
    last: RefCell<Option<Result<Instant, Failure>>>,
}

/// Why the series of some ready replica are missing, if they are.
pub(super) fn gap(watched: &Watched, interval: Duration) -> Option<String> {
    let targets = watched.targets.borrow();
    targets.values().find_map(|target| {
        let why = match &*target.last.borrow() {
            Some(Ok(at)) if at.elapsed() < interval * (LOOKBACK_INTERVALS - 1) + interval / 2 => {
                return None;
            }
            Some(Err(Failure(_, why))) => why.clone(),
            _ => "it has not answered yet".into(),
        };
        Some(format!(
            "the replica {} cannot be scraped: {why}",
            target.id
        ))
    })
}

impl Sampler {
    /// Starts to scrape each ready replica that is not being scraped, and ends the series of others.
    pub(super) fn start_scrapes(self: &Rc<Self>, watched: &Rc<Watched>) -> Vec<JoinHandle<()>> {
        let (workload, name) = (watched.member.function.workload(), watched.name().as_str());
        let (mut before, scrapes) = (watched.targets.take(), watched.plan().scrapes);
        let (mut targets, mut started) = (BTreeMap::new(), Vec::new());
        let replicas = workload.replicas.iter().enumerate();
        for (index, replica) in replicas.filter(|(_, it)| scrapes && it.ready) {
            let site = workload.sites.get(&replica.id);
            let url = match site {
                Some(site) if !site.scrape.is_on() => continue,
                Some(site) => site.scrape.url(&site.address.into(), index),
                None => workload.spec.scrape.url(&replica.endpoint, index),
            };
            let known = before.remove(&replica.id).filter(|it| it.url == url);
            let target = known.unwrap_or_else(|| {
                let instance = url.as_ref().ok().and_then(Uri::authority);
                let labels = Labels::from_iter([
                    ("job", name),
                    ("namespace", &self.options.namespace),
                    ("pod", site.map_or(&replica.id, |it| &it.name)),
                    ("instance", instance.map_or("", |it| it.as_str())),
                ]);
                Rc::new(Target {
                    id: replica.id.clone(),
                    url,
                    labels,
                    is_busy: Cell::new(false),
                    last: RefCell::default(),
                })
            });
            if !target.is_busy.replace(true) {
                started.push(spawn_local(
                    self.clone().scrape(watched.clone(), target.clone()),
                ));
            }
            targets.insert(replica.id.clone(), target);
        }
        watched.targets.replace(targets);
        for id in before.keys() {
            let at = self.now();
            self.store.borrow_mut().mark_stale(name, id, at);
        }
        started
    }

    async fn scrape(self: Rc<Self>, watched: Rc<Watched>, target: Rc<Target>) {
        let is_slow = matches!(*target.last.borrow(), Some(Err(Failure(Fault::Timeout, _))));
        let _slow_permit = match is_slow {
            true => self.slow_permits.acquire().await.ok(),
            false => None,
        };
        let _permit = self.permits.acquire().await;
        let (began, at, plan) = (Instant::now(), self.now(), watched.plan());
        // Boxed, so that the scrapes that wait for a permit stay small.
        let page = timeout(
            self.options.timeout,
            Box::pin(self.read(&target, &plan.wanted)),
        )
        .await;
        let page = page.unwrap_or_else(|_| {
            let seconds = self.options.timeout.as_secs();
            Err(Failure(
                Fault::Timeout,
                format!("it gave no page within {seconds} s"),
            ))
        });
        target.is_busy.set(false);
        if !(watched.targets.borrow().get(&target.id)).is_some_and(|it| Rc::ptr_eq(it, &target)) {
            return;
        }

        // A failure ends the replica's series, as a page without them does.
        let (mut samples, failure) = match page {
            Ok(samples) => (samples, None),
            Err(failure) => (Scrape::default(), Some(failure)),
        };
        if plan.wanted.contains("up") {
            samples.push(Labels::metric("up", []), failure.is_none().into());
        }
        let (name, metrics) = (watched.name().as_str(), &self.shared.metrics);
        let stored =
            (self.store.borrow_mut()).append(name, &target.id, &target.labels, at, &samples);
        let full = |error| Failure(Fault::StoreFull, describe_full(error));
        let failure = failure.or(stored.err().map(full));
        (metrics.scrape_seconds.with_label_values(&[name])).observe(began.elapsed().as_secs_f64());
        match &failure {
            None => metrics
                .last_scrape
                .with_label_values(&[name])
                .set(at / 1000),
            Some(Failure(fault, _)) => {
                let labels = [name, FAILURE_REASONS[*fault as usize]];
                metrics.scrape_failures.with_label_values(&labels).inc();
                if matches!(fault, Fault::TooManySeries | Fault::StoreFull) {
                    // An operator's query must not crowd out the triggers.
                    self.asked.borrow_mut().forget_about(name);
                }
            }
        }
        target.last.replace(Some(failure.map_or(Ok(began), Err)));
    }

    async fn read(&self, target: &Target, wanted: &Wanted) -> Result<Scrape, Failure> {
        let url = target.url.clone();
        let url = url.map_err(|why| Failure(Fault::BadAnnotation, why.into()))?;
        let mut response = self.get(url.clone()).await?;
        for _ in 0..MAX_REDIRECTS {
            match redirection(&url, &response) {
                Some(next) => response = self.get(next).await?,
                None => break,
            }
        }
        if !response.status().is_success() {
            let why = format!("{} answers {}", url.path(), response.status());
            return Err(Failure(Fault::Status, why));
        }
        let mut parser = Parser::new(wanted, self.options.limits);
        while let Some(frame) = response.frame().await {
            let frame =
                frame.map_err(|_| Failure(Fault::Connection, "its page broke off".into()))?;
            parser.feed(&frame.into_data().unwrap_or_default())?;
        }
        Ok(parser.finish()?)
    }

    async fn get(&self, url: Uri) -> Result<Response, Failure> {
        let request = http::Request::get(url)
            .header(ACCEPT, FORMATS)
            .header(ACCEPT_ENCODING, "identity")
            .header(USER_AGENT, "slimgate");
        let request = (request.body(Body::empty())).expect("the headers are constants");
        ((self.fetch)(request).await).map_err(|why| Failure(Fault::Connection, why))
    }
}

/// Where `response` sends the scrape, if that is another path of the same server.
fn redirection(from: &Uri, response: &Response) -> Option<Uri> {
    let location =
        (response.headers().get(LOCATION)).filter(|_| response.status().is_redirection())?;
    let mut to = Uri::try_from(location.as_bytes()).ok()?.into_parts();
    if to.authority.is_some() && to.authority.as_ref() != from.authority() {
        return None;
    }
    (to.scheme, to.authority) = (from.scheme().cloned(), from.authority().cloned());
    Uri::from_parts(to).ok()
}
