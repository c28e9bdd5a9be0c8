//! The gateway's own series for a function, each counted once for the cluster.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use slimgate_model::{DURATION_BOUNDS, FunctionName, Load, Trigger};
use slimgate_promql::{Labels, Scrape, Wanted};
use tokio::time::Instant;

use super::{Sampler, Watched};
use crate::dispatch::{QUEUE_GAUGES, queue_events};
use crate::scaler::Shared;
use crate::scaler::demand::Demand;
use crate::scaler::talk::Message;

/// Their target in the store. No replica has such an id.
pub(super) const TARGET: &str = "/gateway";
pub(in crate::scaler) const DURATION: &str = "slimgate_function_call_duration_seconds";
/// The names of the series that count calls start so.
const CALL_PREFIXES: [&str; 2] = ["slimgate_function_", "slimfaas_function_"];
const OTHER_PREFIXES: [&str; 2] = ["slimfaas_autoscaler_", "slimfaaskafka_"];
/// A node answers on its store's thread, which must not be held for long.
const FUNCTIONS_PER_QUESTION: usize = 500;

pub(super) fn is_own(metric: &str) -> bool {
    (CALL_PREFIXES.iter().chain(&OTHER_PREFIXES)).any(|it| metric.starts_with(it))
}

/// Every node can tell this without parsing the query, and so measures from the first call on.
pub(in crate::scaler) fn may_read_calls(trigger: &Trigger) -> bool {
    CALL_PREFIXES.iter().any(|it| trigger.query.contains(it))
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Counter {
    Answers(usize),
    Bucket(usize),
    Microseconds,
}

/// One node's calls to one function.
#[derive(Serialize, Deserialize)]
struct Tally {
    open: usize,
    sync: usize,
    waiting: usize,
    counts: Vec<(Counter, u64)>,
    /// Counting the calls to the functions that need this one.
    quiet_for: Option<Duration>,
}

/// One node's answer, with an entry for each function that was asked about.
#[derive(Serialize, Deserialize)]
pub(in crate::scaler) struct Tallies {
    node: u64,
    functions: Vec<Option<Tally>>,
}

/// A function's counters for all nodes. They do not fall when a node is silent or restarts.
#[derive(Default)]
pub(super) struct Totals {
    by_node: HashMap<u64, BTreeMap<Counter, u64>>,
    sums: BTreeMap<Counter, u64>,
}

impl Totals {
    fn add(&mut self, tallies: &[(u64, Tally)], is_whole: bool) {
        let is_first = self.by_node.is_empty();
        for (node, tally) in tallies {
            // What a node counted before it was first heard of did not happen just now.
            let counts = is_first || self.by_node.contains_key(node);
            let seen = self.by_node.entry(*node).or_default();
            for &(counter, count) in &tally.counts {
                let before = seen.entry(counter).or_default();
                let added = if counts {
                    count.saturating_sub(*before)
                } else {
                    0
                };
                *self.sums.entry(counter).or_default() += added;
                *before = count.max(*before);
            }
        }
        if is_whole {
            (self.by_node).retain(|node, _| tallies.iter().any(|it| it.0 == *node));
        }
    }

    fn get(&self, counter: Counter) -> f64 {
        self.sums.get(&counter).map_or(0.0, |&it| it as f64)
    }
}

impl Shared {
    /// Each function comes with whether a query reads its calls. The alarms are set anew.
    pub(in crate::scaler) fn tallies(
        &self,
        functions: &[(FunctionName, bool)],
        is_alarmed: bool,
    ) -> Tallies {
        let graph = self.graph.borrow().clone();
        let tally = |(name, is_read): &(FunctionName, bool)| {
            let member = graph.get(name)?;
            let (function, mut counts) = (&member.function, Vec::new());
            if *is_read {
                let load: &Load = member.bell.measure(function);
                load.calls
                    .set_above(function.sync_calls() as u64, is_alarmed);
                let answers = function.answers().iter();
                counts.extend(answers.map(|(code, count)| (Counter::Answers(code), count)));
                let buckets = load.buckets().enumerate().filter(|it| it.1 > 0);
                counts.extend(buckets.map(|(index, count)| (Counter::Bucket(index), count)));
                counts.push((Counter::Microseconds, load.microseconds()));
            }
            Some(Tally {
                open: function.open_calls(),
                sync: function.sync_calls(),
                waiting: function.waiting_calls(),
                counts,
                quiet_for: Demand::of(&graph.sources(name)).quiet_for(),
            })
        };
        Tallies {
            node: self.id,
            functions: functions.iter().map(tally).collect(),
        }
    }
}

impl Sampler {
    /// Stores the series of `batch`, and gives whether every node has told of its calls.
    pub(super) async fn sample_own(&self, batch: &[Rc<Watched>], is_alarmed: bool) -> bool {
        let parts = batch.chunks(FUNCTIONS_PER_QUESTION);
        let wholes = join_all(parts.map(|part| self.sample_part(part, is_alarmed))).await;
        !wholes.contains(&false)
    }

    async fn sample_part(&self, part: &[Rc<Watched>], is_alarmed: bool) -> bool {
        let entry = |it: &Rc<Watched>| (it.name().clone(), it.plan().has_own_series);
        let functions: Vec<_> = part.iter().map(entry).collect();
        let question = Message::Tally(functions.clone(), is_alarmed);
        let answers = self.shared.ask::<Tallies>(&question).await;
        let is_whole = answers.iter().all(Result::is_ok);
        let own = self.shared.tallies(&functions, is_alarmed);
        let nodes = answers.into_iter().flatten().chain([own]);
        let mut nodes: Vec<_> = nodes
            .map(|it| (it.node, it.functions.into_iter()))
            .collect();
        let (now, at) = (Instant::now(), self.now());
        for watched in part {
            let tallies = nodes
                .iter_mut()
                .filter_map(|(node, rest)| Some((*node, rest.next()??)));
            let tallies: Vec<_> = tallies.collect();
            let quiet_for = tallies.iter().filter_map(|it| it.1.quiet_for).min();
            if let Some(last_call) = quiet_for.and_then(|it| now.checked_sub(it)) {
                watched.member.bell.ledger.lock().keep_since(last_call);
            }
            let (plan, name) = (watched.plan(), watched.name().as_str());
            watched.refusal.set(None);
            if !plan.has_own_series || watched.due.get().is_none() {
                continue;
            }
            let mut page = Page(&plan.wanted, Scrape::default());
            let mut totals = watched.totals.borrow_mut();
            totals.add(&tallies, is_whole);
            page.put_calls(&tallies, &totals);
            self.put_queue(&mut page, watched, is_alarmed);
            page.put_others(watched);
            let namespace = &*self.options.namespace;
            let labels = [("function", name), ("job", name), ("namespace", namespace)];
            let stored = (self.store.borrow_mut()).append(
                name,
                TARGET,
                &Labels::from_iter(labels),
                at,
                &page.1,
            );
            if let Err(full) = stored {
                watched.refusal.set(Some(full));
                self.asked.borrow_mut().forget_about(name);
            }
        }
        is_whole
    }

    fn put_queue(&self, page: &mut Page, watched: &Watched, is_alarmed: bool) {
        let (Some(queues), name) = (&self.shared.queues, watched.name().as_str()) else {
            return;
        };
        let summary = queues.summary(name);
        let age = "slimgate_function_queue_oldest_age_seconds";
        if page.0.contains(age) {
            let milliseconds = summary.as_ref().map_or(Ok(0), |_| queues.oldest_age(name));
            page.put(
                age,
                &[],
                milliseconds.map_or(f64::NAN, |it| it as f64 / 1000.0),
            );
        }
        let summary = summary.unwrap_or_default();
        if let Some(load) = watched.member.function.load() {
            load.queue.set_above(summary.ready(), is_alarmed);
        }
        for (name, _, stages) in QUEUE_GAUGES {
            page.put(name, &[], summary.count(stages) as f64);
        }
        page.put("slimgate_function_queue_bytes", &[], summary.bytes() as f64);
        page.put(
            "slimgate_function_queue_paused",
            &[],
            summary.is_paused().into(),
        );
        for (event, count) in queue_events(&summary) {
            let labels = [("event", event)];
            page.put("slimgate_function_queue_calls_total", &labels, count as f64);
        }
    }
}

/// Keeps the samples that are wanted.
struct Page<'a>(&'a Wanted, Scrape);

impl Page<'_> {
    fn put(&mut self, name: &str, labels: &[(&str, &str)], value: f64) {
        if self.0.contains(name) {
            (self.1).push(Labels::metric(name, labels.iter().copied()), value);
        }
    }

    fn put_calls(&mut self, tallies: &[(u64, Tally)], totals: &Totals) {
        let sum =
            |read: fn(&Tally) -> usize| tallies.iter().map(|it| read(&it.1)).sum::<usize>() as f64;
        self.put("slimgate_function_open_calls", &[], sum(|it| it.open));
        self.put("slimgate_function_open_sync_calls", &[], sum(|it| it.sync));
        self.put("slimgate_function_waiting_calls", &[], sum(|it| it.waiting));

        // 200 is always there: with no series, a function that nobody calls could never shrink.
        let others = totals.sums.keys().filter_map(|it| match it {
            Counter::Answers(code) if *code != 200 => Some(*code),
            _ => None,
        });
        for code in others.chain([200]) {
            let count = totals.get(Counter::Answers(code));
            self.put(
                "slimgate_function_calls_total",
                &[("code", &code.to_string())],
                count,
            );
        }

        let (bucket, mut count) = (format!("{DURATION}_bucket"), 0.0);
        for index in 0..=DURATION_BOUNDS.len() {
            count += totals.get(Counter::Bucket(index));
            if self.0.contains(&bucket) {
                let bound = DURATION_BOUNDS
                    .get(index)
                    .map_or("+Inf".into(), f64::to_string);
                self.put(&bucket, &[("le", &bound)], count);
            }
        }
        self.put(&format!("{DURATION}_count"), &[], count);
        let seconds = totals.get(Counter::Microseconds) / 1e6;
        self.put(&format!("{DURATION}_sum"), &[], seconds);
    }

    fn put_others(&mut self, watched: &Watched) {
        let function = &watched.member.function;
        let (ready, requested) = (function.ready_replicas(), function.workload().requested());
        self.put("slimfaas_autoscaler_ready_replicas", &[], ready as f64);
        self.put(
            "slimfaas_autoscaler_current_replicas",
            &[],
            requested as f64,
        );
        for ((name, labels), &value) in watched.member.bell.gauges.lock().iter() {
            let labels = labels.iter().filter(|it| it.0 != "function");
            self.put(
                name,
                &Vec::from_iter(labels.map(|it| (it.0, &*it.1))),
                value,
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_silent_or_restarted_node_makes_no_counter_fall_or_leap() {
        let mut totals = Totals::default();
        let mut add = |counts: &[(u64, u64)], is_whole| {
            let tally = |count| Tally {
                open: 0,
                sync: 0,
                waiting: 0,
                counts: vec![(Counter::Answers(200), count)],
                quiet_for: None,
            };
            let tallies = Vec::from_iter(counts.iter().map(|&(node, count)| (node, tally(count))));
            totals.add(&tallies, is_whole);
            totals.get(Counter::Answers(200))
        };
        assert_eq!(add(&[(1, 100), (2, 50)], false), 150.0);
        assert_eq!(add(&[(1, 110), (3, 1_000_000)], false), 160.0);
        assert_eq!(add(&[(1, 110), (2, 55), (3, 1_000_001)], true), 166.0);
        assert_eq!(add(&[(1, 110), (4, 0), (3, 1_000_001)], true), 166.0);
        assert_eq!(add(&[(1, 110), (4, 4), (3, 1_000_001)], true), 170.0);
    }
}
