//! The loop that owns every function's containers, and tells the catalog of them.

use std::collections::{HashMap, HashSet};
use std::io;
use std::net::IpAddr;

use slimgate_model::{Catalog, Census, FunctionName, Scale, ScaleError, Standing, Workload};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::chore::Done;
use super::engine::{Engine, Sighting};
use super::group::Group;
use super::labels;
use super::runs::Runs;
use super::watch::{News, RENEWAL};
use crate::ask::Reply;

/// A size for a function, from the scaler.
pub(super) struct Order {
    pub(super) function: FunctionName,
    pub(super) to: Scale,
    pub(super) reply: Reply<Result<(), ScaleError>>,
}

pub(super) struct Fleet<'a> {
    catalog: &'a Catalog,
    namespace: &'a str,
    runs: &'a Runs,
    /// The engine, or why there is none. That is blank until it has first been tried.
    engine: Result<Engine, String>,
    groups: HashMap<FunctionName, Group>,
    /// By container. One that is gone stays a while, so that a late answer cannot bring it back.
    known: HashMap<String, Known>,
    /// Published ports give these addresses to outsiders.
    bridges: Vec<IpAddr>,
    /// The functions to plan for and publish again.
    touched: HashSet<FunctionName>,
    chores: JoinSet<Option<Done>>,
}

struct Known {
    asked_at: Instant,
    function: Option<FunctionName>,
    /// The id of the run that it is a try of.
    run: Option<String>,
    /// Its address, while a label of its own makes it trusted.
    trusted: Option<IpAddr>,
}

impl Known {
    fn is_in_use(&self) -> bool {
        self.function.is_some() || self.run.is_some() || self.trusted.is_some()
    }
}

impl<'a> Fleet<'a> {
    pub(super) fn new(catalog: &'a Catalog, namespace: &'a str, runs: &'a Runs) -> Self {
        Self {
            catalog,
            namespace,
            runs,
            engine: Err(String::new()),
            groups: HashMap::new(),
            known: HashMap::new(),
            bridges: Vec::new(),
            touched: HashSet::new(),
            chores: JoinSet::new(),
        }
    }

    pub(super) async fn run(
        mut self,
        news: &mut mpsc::Receiver<News>,
        orders: &mut mpsc::Receiver<Order>,
    ) -> io::Error {
        loop {
            let due = self.groups.values().filter_map(|it| it.due).min();
            tokio::select! {
                Some(news) = news.recv() => self.hear(news),
                Some(order) = orders.recv() => self.obey(order),
                Some(ended) = self.chores.join_next() => match ended {
                    Ok(Some(done)) => self.finish(done),
                    Ok(None) => {}
                    Err(panic) => return panic.into(),
                },
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {
                    let groups = self.groups.iter().filter(|(_, group)| group.due == due);
                    self.touched.extend(groups.map(|(name, _)| name.clone()));
                }
            }
            self.settle();
        }
    }

    fn hear(&mut self, news: News) {
        match news {
            News::Seen(sighting) => return self.see(sighting),
            News::Lost(why) => {
                if self.engine.as_ref().err().is_none_or(String::is_empty) {
                    tracing::warn!("{why}; calls to running replicas go on");
                }
                self.engine = Err(why);
            }
            News::Listed {
                engine,
                asked_at,
                ids,
                sightings,
                bridges,
            } => {
                // One failed question about the networks must not let outsiders in.
                if !bridges.is_empty() {
                    self.bridges = bridges;
                }
                if std::mem::replace(&mut self.engine, Ok(engine)).is_err() {
                    let (namespace, containers) = (self.namespace, ids.len());
                    tracing::info!(namespace, containers, "following the container engine");
                }
                let gone = self.known.iter();
                let gone = gone.filter(|(id, it)| it.is_in_use() && !ids.contains(*id));
                let gone = gone.map(|(id, _)| Sighting {
                    id: id.clone(),
                    asked_at,
                    container: None,
                });
                let gone: Vec<_> = gone.collect();
                for sighting in sightings.into_iter().chain(gone) {
                    self.see(sighting);
                }
                (self.known).retain(|id, it| {
                    it.is_in_use() || ids.contains(id) || it.asked_at.elapsed() < RENEWAL
                });
            }
        }
        self.touched.extend(self.groups.keys().cloned());
        self.settle();
        self.runs.follow(self.engine.clone());
        if self.engine.is_ok() && !self.catalog.is_complete() {
            self.catalog.mark_complete();
        }
    }

    fn see(&mut self, sighting: Sighting) {
        let Sighting {
            id,
            asked_at,
            container,
        } = sighting;
        let before = self.known.get(&id);
        if before.is_some_and(|it| it.asked_at > asked_at) {
            return;
        }
        let trusted =
            (container.as_ref()).and_then(|it| labels::trusted_address(it, self.namespace));
        let pending = (container.as_ref()).and_then(|it| labels::try_of(it, self.namespace));
        let run = pending.as_ref().map(|it| it.id.clone());
        if let Some((pending, container)) = pending.zip(container.as_ref()) {
            self.runs.see(pending, container);
        } else if let Some(run) = before.and_then(|it| it.run.as_ref()) {
            self.runs.forget(run, &id);
        }
        let placed = container.and_then(|it| match labels::place(&it, self.namespace) {
            Ok(place) => Some((place?, it)),
            Err(why) => {
                if before.is_none() {
                    tracing::warn!(container = it.name, "a container is ignored: {why}");
                }
                None
            }
        });
        let mut function = None;
        if let Some(((name, role), container)) = placed {
            let group = self.groups.entry(name.clone()).or_insert_with(Group::new);
            group.observe(container, role, self.catalog.is_complete());
            self.touched.insert(name.clone());
            function = Some(name);
        } else if let Some(name) = before.and_then(|it| it.function.as_ref())
            && let Some(group) = self.groups.get_mut(name)
        {
            group.forget(&id);
            self.touched.insert(name.clone());
        }
        self.known.insert(
            id,
            Known {
                asked_at,
                function,
                run,
                trusted,
            },
        );
    }

    fn obey(&mut self, order: Order) {
        let outcome = match (&self.engine, self.groups.get_mut(&order.function)) {
            // Replicas that cannot be stopped stay in use.
            (Err(why), _) => Err(ScaleError::Failed(why.clone())),
            (_, None) => Err(ScaleError::Conflict),
            (_, Some(group)) => group.resize(order.to),
        };
        self.touched.insert(order.function);
        self.settle();
        let _ = order.reply.send(outcome);
    }

    fn finish(&mut self, done: Done) {
        if let Some(sighting) = done.sighting {
            self.see(sighting);
        }
        if let Some(group) = self.groups.get_mut(&done.function) {
            group.finish(&done.chore, done.outcome);
            self.touched.insert(done.function);
        }
    }

    /// Chores start only after the catalog has heard, so no call is sent to what they stop.
    fn settle(&mut self) {
        for name in self.touched.drain() {
            let Some(group) = self.groups.get_mut(&name) else {
                continue;
            };
            let function = self.catalog.get(name.as_str()).filter(|it| !it.is_worker());
            group.due = None;
            let chores = (self.engine.as_ref()).map(|it| (it, group.plan(function.as_deref())));
            match group.workload() {
                None => self.catalog.remove(&name),
                Some(mut workload) => {
                    let last = function.map(|it| Workload::clone(&it.workload()));
                    if let Some(error) = &workload.error
                        && last.as_ref().is_none_or(|it| it.error != workload.error)
                    {
                        tracing::warn!(function = name.as_str(), "a label is wrong: {error}");
                    }
                    if !workload.replicas.iter().any(|it| it.ready) {
                        workload.failure = self.engine.clone().err().or(workload.failure);
                    }
                    if last.as_ref() != Some(&workload) {
                        self.catalog.update(&name, workload);
                    }
                }
            }
            if let Ok((engine, chores)) = chores {
                for chore in chores {
                    self.chores.spawn(chore.run(engine.clone(), name.clone()));
                }
            }
            if group.is_empty() {
                self.groups.remove(&name);
            }
        }
        self.take_census();
    }

    fn take_census(&self) {
        let trusted = self.known.values().filter_map(|it| it.trusted);
        let trusted = trusted.map(|ip| (ip, Standing::Trusted));
        let shared = self.bridges.iter().map(|&ip| (ip, Standing::Shared));
        let runs = (self.known.values()).filter_map(|it| Some((it.trusted?, it.run.clone()?)));
        self.catalog.take_census(Census {
            runs: runs.collect(),
            addresses: trusted.chain(shared).collect(),
            expects_trusted: self.runs.expects_trusted()
                || self.groups.values().any(Group::expects_trusted),
        });
    }
}
