//! A node's way to the supervisor's runs.

use std::path::PathBuf;
use std::sync::OnceLock;

use futures_util::future::BoxFuture;
use slimgate_model::job::{JobRunner, RunError, RunInfo, RunOrder};
use slimgate_model::{Body, Catalog};
use tokio::sync::mpsc;

use super::link::{GONE, Request, ToSupervisor, Waiter};
use super::{console, tail};
use crate::ask::ask;
use crate::run;

pub(super) struct Runner {
    pub(super) requests: mpsc::Sender<Request>,
    /// Every node reads the supervisor's log files for itself.
    pub(super) logs: PathBuf,
    /// Set when the link is watched.
    pub(super) catalog: OnceLock<Catalog>,
}

impl Runner {
    async fn ask(&self, request: ToSupervisor) -> Result<(), RunError> {
        let answer = ask(&self.requests, |it| (request, Some(Waiter::Run(it)))).await;
        answer.ok_or_else(gone)?
    }
}

impl JobRunner for Runner {
    fn start<'a>(&'a self, order: &'a RunOrder) -> BoxFuture<'a, Result<(), RunError>> {
        Box::pin(self.ask(ToSupervisor::Start(Box::new(order.clone()))))
    }

    fn remove<'a>(&'a self, run: &'a RunInfo) -> BoxFuture<'a, Result<(), RunError>> {
        Box::pin(async move {
            self.ask(ToSupervisor::Remove(run.id.clone())).await?;
            run::until_forgotten(self.catalog.get().ok_or_else(gone)?.jobs(), &run.id).await
        })
    }

    fn logs<'a>(&'a self, run: &'a RunInfo, follow: bool) -> BoxFuture<'a, Result<Body, RunError>> {
        Box::pin(async move {
            let (catalog, id) = (self.catalog.get().ok_or_else(gone)?.clone(), run.id.clone());
            let may_grow =
                move || follow && (catalog.jobs().run(&id)).is_some_and(|it| !it.phase.has_ended());
            let files = console::files(&self.logs, &run.name());
            Ok(run::body(tail::follow(files, may_grow)))
        })
    }
}

fn gone() -> RunError {
    RunError::Unavailable(GONE.into())
}
