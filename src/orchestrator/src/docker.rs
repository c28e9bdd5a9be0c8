//! Functions and jobs as containers of Docker or Podman, found by their labels.
//!
//! - `engine`, `container` and `watch` know containers and nothing of functions.
//! - `labels` says what a container is to a function, and `group` decides what is done with each.
//! - `fleet` is the one loop that owns the groups. It hands their `chore`s to tasks.
//! - `runner` acts on the jobs' containers, `launch` makes one, and `runs` is what `fleet` saw of them.
//!
//! An engine keeps no size, so the size lives here, and starts as the number of running
//! containers. That is why one gateway node serves a namespace.

mod chore;
mod container;
mod copy;
mod engine;
mod fleet;
mod group;
mod labels;
mod launch;
mod runner;
mod runs;
mod unit;
mod watch;

use std::io;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use slimgate_model::job::JobRunner;
use slimgate_model::{Catalog, FunctionName, Orchestrator, Scale, ScaleError};
use tokio::sync::{Mutex, mpsc};

pub use self::engine::{EngineAddress, UnusableSocket};
use self::fleet::{Fleet, Order};
use self::runner::Runner;
use self::watch::News;
use crate::ask::ask;

/// The orchestrator of one namespace of one engine.
pub struct Docker {
    address: EngineAddress,
    runner: Runner,
    orders: mpsc::Sender<Order>,
    inbox: Mutex<(mpsc::Receiver<News>, mpsc::Receiver<Order>)>,
}

impl Docker {
    /// Refuses a socket that no wait would mend. An engine that is only down is waited for.
    pub fn new(address: EngineAddress, namespace: &str) -> Result<Self, UnusableSocket> {
        address.check()?;
        let (orders, inbox) = mpsc::channel(64);
        let (news, heard) = mpsc::channel(64);
        Ok(Self {
            address,
            runner: Runner {
                namespace: namespace.into(),
                runs: Arc::default(),
                news,
            },
            orders,
            inbox: Mutex::new((heard, inbox)),
        })
    }
}

impl Orchestrator for Docker {
    fn watch<'a>(&'a self, catalog: &'a Catalog) -> BoxFuture<'a, io::Error> {
        Box::pin(async move {
            let (news, orders) = &mut *self.inbox.lock().await;
            let (reporter, runs) = (self.runner.news.clone(), &self.runner.runs);
            runs.open(catalog);
            let fleet = Fleet::new(catalog, &self.runner.namespace, runs);
            tokio::select! {
                never = watch::follow(&self.address, labels::WATCHED, reporter) => match never {},
                error = fleet.run(news, orders) => error,
            }
        })
    }

    fn scale<'a>(
        &'a self,
        function: &'a FunctionName,
        to: Scale,
    ) -> BoxFuture<'a, Result<(), ScaleError>> {
        Box::pin(async move {
            let function = function.clone();
            let answer = ask(&self.orders, |reply| Order {
                function,
                to,
                reply,
            })
            .await;
            answer.ok_or_else(|| ScaleError::Failed("the gateway is stopping".into()))?
        })
    }

    fn runner(&self) -> Option<Arc<dyn JobRunner>> {
        Some(Arc::new(self.runner.clone()))
    }
}
