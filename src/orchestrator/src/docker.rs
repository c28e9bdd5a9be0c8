//! Functions as containers of Docker or Podman, found by their labels.
//!
//! - `engine`, `container` and `watch` know containers and nothing of functions.
//! - `labels` says what a container is to a function, and `group` decides what is done with each.
//! - `fleet` is the one loop that owns the groups. It hands their `chore`s to tasks.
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
mod unit;
mod watch;

use std::io;

use futures_util::future::BoxFuture;
use slimgate_model::{Catalog, FunctionName, Orchestrator, Scale, ScaleError};
use tokio::sync::{Mutex, mpsc};

pub use self::engine::{EngineAddress, UnusableSocket};
use self::fleet::{Fleet, Order};
use crate::ask::ask;

/// The orchestrator of one namespace of one engine.
pub struct Docker {
    address: EngineAddress,
    namespace: String,
    orders: mpsc::Sender<Order>,
    inbox: Mutex<mpsc::Receiver<Order>>,
}

impl Docker {
    /// Refuses a socket that no wait would mend. An engine that is only down is waited for.
    pub fn new(address: EngineAddress, namespace: &str) -> Result<Self, UnusableSocket> {
        address.check()?;
        let (orders, inbox) = mpsc::channel(64);
        Ok(Self {
            address,
            namespace: namespace.to_owned(),
            orders,
            inbox: Mutex::new(inbox),
        })
    }
}

impl Orchestrator for Docker {
    fn watch<'a>(&'a self, catalog: &'a Catalog) -> BoxFuture<'a, io::Error> {
        Box::pin(async move {
            let mut orders = self.inbox.lock().await;
            let (reporter, news) = mpsc::channel(64);
            let fleet = Fleet::new(catalog, &self.namespace);
            tokio::select! {
                never = watch::follow(&self.address, labels::WATCHED, reporter) => match never {},
                error = fleet.run(news, &mut orders) => error,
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
}
