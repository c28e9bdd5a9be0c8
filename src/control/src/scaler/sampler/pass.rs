//! One pass over the functions that are due: their samples first, then their triggers.

use std::rc::Rc;

use futures_util::stream::{FuturesUnordered, StreamExt};
use slimgate_promql::{EvalError, Scope};
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout_at};

use super::{LOOKBACK_INTERVALS, Sampler, Watched, describe_full, scrape};
use crate::scale::{Reading, Verdict};
use crate::scaler::demand::Member;

impl Sampler {
    /// Samples `batch` and reads its triggers. A pass that an alarm brought forward scrapes nothing.
    pub(super) async fn pass(self: Rc<Self>, batch: Vec<Rc<Watched>>, is_alarmed: bool) {
        let began = Instant::now();
        let start = |it| match is_alarmed {
            true => Vec::new(),
            false => self.start_scrapes(it),
        };
        let scrapes: Vec<_> = batch.iter().map(start).collect();
        let is_whole = self.sample_own(&batch, is_alarmed).await;
        let sampler = &self;
        let read = |(watched, scrapes): (Rc<Watched>, Vec<JoinHandle<()>>)| async move {
            // A slower scrape goes on, and counts at a later reading.
            let deadline = began + watched.plan().interval;
            for scrape in scrapes {
                let _ = timeout_at(deadline, scrape).await;
            }
            tokio::task::coop::consume_budget().await;
            sampler.read_triggers(&watched, is_whole, is_alarmed);
        };
        let readings: FuturesUnordered<_> = batch.into_iter().zip(scrapes).map(read).collect();
        readings.collect::<()>().await;
    }

    /// `is_whole` says whether every node has told of its calls.
    fn read_triggers(&self, watched: &Watched, is_whole: bool, is_alarmed: bool) {
        let (Member { function, bell }, plan) = (&watched.member, watched.plan());
        if plan.triggers.is_empty() {
            return;
        }
        let (workload, name, at) = (function.workload(), function.name().as_str(), self.now());
        let scope = Scope::new(Some(name), at, plan.interval * LOOKBACK_INTERVALS);
        let ready = workload.replicas.iter().filter(|it| it.ready).count();
        let sizes = (ready as u32, workload.requested() as u32);
        let store = self.store.borrow();
        let explain = |error: EvalError| match error {
            EvalError::NoData if plan.needs_scrapes && !workload.spec.scrape.is_on() => {
                format!("{error}, and prometheus.io/scrape or prometheus.io/port is not set")
            }
            error => error.to_string(),
        };
        let verdicts = plan
            .triggers
            .iter()
            .zip(&plan.queries)
            .map(|(trigger, query)| {
                let query = query.as_ref().map_err(ToString::to_string);
                let value = query.and_then(|it| it.value(&store, &scope).map_err(explain));
                Verdict::new(trigger, value, sizes)
            });
        let silent = (!is_whole).then(|| "a node does not answer".to_owned());
        let unstored = || watched.refusal.get().map(describe_full);
        let unscraped = || scrape::gap(watched, plan.interval).filter(|_| plan.needs_scrapes);
        let reading = Reading {
            at,
            verdicts: verdicts.collect(),
            gap: silent.or_else(unstored).or_else(unscraped),
            warm_up: plan.warm_up,
        };
        if !is_alarmed && ready > 0 {
            warn_if_blind(watched, &reading);
        }
        bell.ledger.lock().record(&workload, reading, is_alarmed);
        // Nothing is decided for a function with fixed replicas.
        if workload.scale.is_some() {
            bell.news.notify_one();
        }
    }
}

/// A rate has no value at the first readings, so only a lack that outlasts them is logged.
fn warn_if_blind(watched: &Watched, reading: &Reading) {
    let count = watched.blind_readings.get().saturating_add(1);
    (watched.blind_readings).set(if reading.is_blind() { count } else { 0 });
    if watched.blind_readings.get() == LOOKBACK_INTERVALS + 1 {
        let (function, why) = (
            watched.name().as_str(),
            reading.blindness(&watched.plan().triggers),
        );
        tracing::warn!(
            function,
            why,
            "a metric is missing, so the function does not shrink"
        );
    }
}
