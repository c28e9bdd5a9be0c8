//! When a function's lists are fetched: once for each revision, and at each wake.

use std::collections::HashMap;
use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use slimgate_model::{Cause, Function, FunctionName, Refusal, Workload};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

use super::Shared;
use super::link::{Link, Way, until_awake};
use super::lists::Lists;
use super::rollout::Rollout;
use crate::shelf::Topic;

/// How many functions are woken at a time only to be asked.
const COLD_FETCHES: usize = 4;
/// A function that is slower than this to start lets the next one go ahead.
const LONGEST_TURN: Duration = Duration::from_secs(30);
/// After a failure the function is left alone for this long, and four times longer after each next.
const FIRST_REST: Duration = Duration::from_secs(60);
const LONGEST_REST: Duration = Duration::from_secs(6 * 3600);
/// After so many failures it is no longer started unless a client asks for something.
const MAX_UNASKED_TRIES: u32 = 3;

/// This node's memory of the functions' lists.
pub(super) struct Learnt {
    functions: Mutex<HashMap<FunctionName, Arc<Entry>>>,
    turns: Semaphore,
}

#[derive(Default)]
struct Entry {
    /// The stored lists, parsed, and the stamp that they had.
    parsed: Mutex<Option<(String, Arc<Lists>)>>,
    rollout: Mutex<Rollout>,
    /// Locked during a fetch.
    failure: tokio::sync::Mutex<Option<Failure>>,
}

struct Failure {
    revision: String,
    why: Refusal,
    /// How many there have been in a row.
    count: u32,
    until: Instant,
}

impl Failure {
    fn is_final(&self, revision: &str) -> bool {
        self.revision == revision && self.count >= MAX_UNASKED_TRIES
    }
}

impl Learnt {
    pub(super) fn new() -> Self {
        Self {
            functions: Mutex::default(),
            turns: Semaphore::new(COLD_FETCHES),
        }
    }

    fn entry(&self, function: &Function) -> Arc<Entry> {
        let mut functions = self.functions.lock();
        functions
            .entry(function.name().clone())
            .or_default()
            .clone()
    }
}

/// Whether it is an MCP server that can sleep. One at a fixed address is always asked itself.
pub(super) fn can_sleep(workload: &Workload) -> bool {
    workload.spec.mcp_path.is_some() && workload.scale.is_some()
}

/// Whether a replica of an earlier revision may answer for the function.
pub(super) fn is_rolling_out(shared: &Shared, function: &Function) -> bool {
    let entry = shared.learnt.entry(function);
    let mut rollout = entry.rollout.lock();
    rollout.is_under_way(&function.workload())
}

fn replaced() -> Refusal {
    Refusal::new(Cause::NotReady, "Its replicas are being replaced.")
}

/// The lists of the function's present revision, if the store has them.
pub(super) fn stored(shared: &Shared, function: &Function) -> Option<Arc<Lists>> {
    let workload = Some(function.workload()).filter(|it| can_sleep(it))?;
    let (name, revision) = (function.name().as_str(), &workload.revision);
    let stamp = shared.shelf.stamp(Topic::Lists, name, revision)?;
    let entry = shared.learnt.entry(function);
    let mut parsed = entry.parsed.lock();
    if parsed.as_ref().is_none_or(|(known, _)| *known != stamp) {
        let json = shared.shelf.get(Topic::Lists, name, revision)?;
        *parsed = Some((stamp, Arc::new(serde_json::from_slice(&json).ok()?)));
    }
    parsed.as_ref().map(|(_, lists)| lists.clone())
}

/// The same, fetched first if need be. The fetch goes on when the caller leaves.
pub(super) async fn lists(
    shared: &Arc<Shared>,
    function: &Arc<Function>,
) -> Result<Arc<Lists>, Refusal> {
    if let Some(lists) = stored(shared, function) {
        return Ok(lists);
    }
    let entry = shared.learnt.entry(function);
    // Callers wait here and not in the task, so those who leave leave nothing behind.
    drop(entry.failure.lock().await);
    let (shared, function) = (shared.clone(), function.clone());
    let fetched = tokio::spawn(async move { first_fetch(&shared, &function).await });
    let stopped = |_| Refusal::new(Cause::NotReady, "The gateway is stopping.");
    fetched.await.map_err(stopped)?
}

async fn first_fetch(
    shared: &Arc<Shared>,
    function: &Arc<Function>,
) -> Result<Arc<Lists>, Refusal> {
    let entry = shared.learnt.entry(function);
    let mut failure = entry.failure.lock().await;
    let revision = function.workload().revision.clone();
    failure.take_if(|it| it.revision != revision);
    if let Some(lists) = stored(shared, function) {
        return Ok(lists);
    } else if let Some(failure) = failure.as_ref().filter(|it| Instant::now() < it.until) {
        return Err(failure.why.clone());
    } else if is_rolling_out(shared, function) {
        return Err(replaced());
    }
    let turn = tokio::select! {
        biased;
        () = until_awake(function) => None,
        turn = shared.learnt.turns.acquire() => turn.ok(),
    };
    // Another node may have done it meanwhile.
    if let Some(lists) = stored(shared, function) {
        return Ok(lists);
    }
    let mut fetch = pin!(fetch(shared, function, Way::Errand));
    let in_turn = timeout(LONGEST_TURN, &mut fetch).await;
    drop(turn);
    let fetched = match in_turn {
        Ok(fetched) => fetched,
        Err(_) => fetch.await,
    };
    note(&mut failure, revision, &fetched);
    fetched
}

async fn fetch(
    shared: &Arc<Shared>,
    function: &Arc<Function>,
    way: Way,
) -> Result<Arc<Lists>, Refusal> {
    let (name, revision) = (
        function.name().as_str(),
        function.workload().revision.clone(),
    );
    let fetched = async {
        let (link, before) = (Link::of_gateway(shared, function), stored(shared, function));
        let _awake = (way == Way::Errand).then(|| function.begin_call());
        let lists = Lists::fetch(&link, way, before.as_deref()).await?;
        if is_rolling_out(shared, function) || function.workload().revision != revision {
            return Err(replaced());
        }
        let json = serde_json::to_vec(&lists).expect("lists are JSON");
        (shared.shelf.put(Topic::Lists, name, &revision, json.into())).await?;
        Ok(Arc::new(lists))
    };
    fetched.await.inspect_err(|why: &Refusal| {
        let why = why.note().unwrap_or(why.detail());
        tracing::warn!(function = name, why, "cannot fetch and keep the MCP lists");
    })
}

/// Tends every function, since any may become a server, and forgets those that are gone.
pub(super) async fn run(shared: Arc<Shared>) -> Infallible {
    let options = &shared.options;
    // Until then this node cannot tell what the store has, and would wake functions in vain.
    options.store.admin_token().await;
    while options.catalog.complete().await.is_err() {}
    let (mut listed, mut leadership) = (options.catalog.subscribe(), options.nodes.leadership());
    let mut tended: HashMap<FunctionName, Arc<Function>> = HashMap::new();
    let (mut tasks, mut has_leftovers) = (JoinSet::new(), true);
    loop {
        has_leftovers |= tended.extract_if(|_, it| it.is_removed()).count() > 0;
        while tasks.try_join_next().is_some() {}
        for function in options.catalog.select(|it| !it.is_worker()) {
            if tended
                .insert(function.name().clone(), function.clone())
                .is_none()
            {
                tasks.spawn(tend(shared.clone(), function));
            }
        }
        (shared.learnt.functions.lock()).retain(|name, _| tended.contains_key(name));
        if has_leftovers && *leadership.borrow_and_update() {
            let names: Vec<_> = tended.keys().map(FunctionName::to_string).collect();
            has_leftovers = shared.shelf.keep_only(&names).await.is_err();
        }
        tokio::select! {
            Ok(()) = leadership.changed() => {}
            _ = listed.changed() => {}
        }
    }
}

async fn tend(shared: Arc<Shared>, function: Arc<Function>) {
    let (mut changes, mut leadership) = (function.subscribe(), shared.options.nodes.leadership());
    let ready = || {
        let workload = function.workload();
        let ready = workload.replicas.iter().filter(|it| it.ready);
        ready.map(|it| it.id.clone()).collect::<Vec<_>>()
    };
    // The replicas that were ready at the last fetch, and whether it has slept since.
    let (mut asked, mut has_slept) = (Vec::new(), true);
    while !function.is_removed() {
        changes.mark_unchanged();
        has_slept |= function.workload().requested() == 0;
        let mut retry = None;
        let leads = *leadership.borrow_and_update();
        // Every node follows a rollout, since any may be asked or come to lead.
        let is_server = can_sleep(&function.workload());
        let is_followed = is_server || function.workload().spec.open_api.is_some();
        let is_mixed = is_followed && is_rolling_out(&shared, &function);
        if is_server && !is_mixed && leads {
            let now = ready();
            let is_all_new = !now.iter().any(|it| asked.contains(it));
            // A node that started during a rollout took the old replicas for new ones.
            let has_replaced = asked.iter().any(|it| !now.contains(it))
                && now.len() == function.workload().requested();
            if !now.is_empty() && (is_all_new || has_replaced) {
                // A replica that keeps restarting must not keep its function awake this way.
                let way = if has_slept { Way::Errand } else { Way::Quiet };
                (asked, has_slept) = (now, false);
                Box::pin(refresh(&shared, &function, way)).await;
                continue;
            }
            if !is_known(&shared, &function) && !is_given_up(&shared, &function).await {
                let fetched = Box::pin(first_fetch(&shared, &function)).await;
                if fetched.is_ok() {
                    (asked, has_slept) = (ready(), false);
                } else {
                    let entry = shared.learnt.entry(&function);
                    let until = entry.failure.lock().await.as_ref().map(|it| it.until);
                    retry = until.filter(|it| *it > Instant::now());
                }
            }
        }
        tokio::select! {
            Ok(()) = leadership.changed() => {}
            _ = changes.changed() => {}
            () = sleep_until(retry.unwrap_or_else(Instant::now)), if retry.is_some() => {}
        }
    }
}

fn is_known(shared: &Shared, function: &Function) -> bool {
    let (name, workload) = (function.name().as_str(), function.workload());
    (shared.shelf.stamp(Topic::Lists, name, &workload.revision)).is_some()
}

async fn is_given_up(shared: &Shared, function: &Function) -> bool {
    let entry = shared.learnt.entry(function);
    let failure = entry.failure.lock().await;
    (failure.as_ref()).is_some_and(|it| it.is_final(&function.workload().revision))
}

/// Asks a function that has just become ready.
async fn refresh(shared: &Arc<Shared>, function: &Arc<Function>, way: Way) {
    let entry = shared.learnt.entry(function);
    // Whoever holds the lock is asking it already.
    let Ok(mut failure) = entry.failure.try_lock() else {
        return;
    };
    let revision = function.workload().revision.clone();
    note(&mut failure, revision, &fetch(shared, function, way).await);
}

fn note(failure: &mut Option<Failure>, revision: String, fetched: &Result<Arc<Lists>, Refusal>) {
    let before = failure.take().filter(|it| it.revision == revision);
    let earlier = before.map_or(0, |it| it.count);
    let rest = FIRST_REST.saturating_mul(4_u32.saturating_pow(earlier));
    *failure = fetched.as_ref().err().map(|why| Failure {
        revision,
        why: why.clone(),
        count: earlier.saturating_add(1),
        until: Instant::now() + rest.min(LONGEST_REST),
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_revision_that_keeps_failing_is_given_up_until_it_answers() {
        let mut failure = None;
        let mut fail = |revision: &str| {
            note(&mut failure, revision.into(), &Err(replaced()));
            failure.as_ref().unwrap().is_final(revision)
        };
        let finals = ["1", "1", "1", "2", "2", "2"].map(&mut fail);
        assert_eq!(finals, [false, false, true, false, false, true]);
        assert!((0..100).all(|_| fail("2")));
        let last = failure.as_ref().unwrap();
        assert!(!last.is_final("3") && last.until <= Instant::now() + LONGEST_REST);
        note(&mut failure, "2".into(), &Ok(Arc::default()));
        assert!(failure.is_none());
    }
}
