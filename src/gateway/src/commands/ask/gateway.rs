//! A gateway's JSON routes, and the two ways to show what they answer.

use std::fmt::Display;
use std::time::Duration;

use anyhow::{Context, anyhow};
use clap::Args;
use http::{Method, Request, Response, StatusCode};
use hyper::body::Incoming;
use serde_json::Value;
use slimgate_model::Body;
use tokio::time::{Instant, sleep};

use crate::cli::Remote;
use crate::commands::Failure;
use crate::commands::output::{note, print};
use crate::commands::remote::{NOT_A_GATEWAY, Server, TOKEN_ADVICE, refusal, short_body};

/// Requests in flight, for a command that asks about every function.
pub(super) const AT_ONCE: usize = 16;
const POLL_PAUSE: Duration = Duration::from_millis(100);
/// How long a wait goes on without an answer. It covers an election, or a node's restart.
const MAX_OUTAGE: Duration = Duration::from_secs(30);

// Global, so that they can stand before a subcommand and after it.
#[derive(Args)]
#[command(
    mut_arg("url", |it| it.global(true).display_order(100)),
    mut_arg("token", |it| it.global(true).display_order(101))
)]
pub(super) struct Options {
    #[command(flatten)]
    remote: Remote,
    /// Print JSON, for scripts
    #[arg(long, global = true, display_order = 102)]
    json: bool,
}

impl Options {
    pub(super) fn gateway(&self) -> Result<Gateway, Failure> {
        Ok(Gateway {
            server: self.remote.gateway()?,
            json: self.json,
        })
    }
}

/// Each request names its `subject`, such as `function api`, for the message about a 404.
pub(super) struct Gateway {
    pub(super) server: Server,
    /// Whether the output is for a script.
    pub(super) json: bool,
}

impl Gateway {
    /// The head of a successful answer to a `GET`.
    pub(super) async fn open(
        &self,
        path: &str,
        subject: &str,
    ) -> anyhow::Result<Response<Incoming>> {
        let response = self.server.ask(Method::GET, path).await?;
        self.success(response, subject).await
    }

    pub(super) async fn get(&self, path: &str, subject: &str) -> anyhow::Result<Value> {
        json(self.open(path, subject).await?).await
    }

    pub(super) async fn list(&self, path: &str, subject: &str) -> anyhow::Result<Vec<Value>> {
        match self.get(path, subject).await? {
            Value::Array(items) => Ok(items),
            _ => Err(anyhow!(NOT_A_GATEWAY)),
        }
    }

    /// The head of a successful answer. A change may take much longer than a look.
    pub(super) async fn send(
        &self,
        request: Request<Body>,
        subject: &str,
    ) -> anyhow::Result<Response<Incoming>> {
        self.success(self.server.send(request).await?, subject)
            .await
    }

    /// Like [`send`](Self::send), for a request with no body.
    pub(super) async fn order(
        &self,
        method: Method,
        path: &str,
        subject: &str,
    ) -> anyhow::Result<Response<Incoming>> {
        let request = self.server.request(method, path).body(Body::empty())?;
        self.send(request, subject).await
    }

    /// Asks again and again, also through a short outage, until the answer is `wanted`.
    pub(super) async fn until(
        &self,
        path: &str,
        subject: &str,
        mut wanted: impl FnMut(&Value) -> bool,
    ) -> anyhow::Result<Value> {
        let mut last_answer = Instant::now();
        loop {
            let may_pass = |status: StatusCode| {
                status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS
            };
            match self.server.ask(Method::GET, path).await {
                Err(_) if last_answer.elapsed() < MAX_OUTAGE => {}
                Ok(it) if may_pass(it.status()) && last_answer.elapsed() < MAX_OUTAGE => {}
                response => {
                    let answer = json(self.success(response?, subject).await?).await?;
                    if wanted(&answer) {
                        return Ok(answer);
                    }
                    last_answer = Instant::now();
                }
            }
            sleep(POLL_PAUSE).await;
        }
    }

    async fn success(
        &self,
        response: Response<Incoming>,
        subject: &str,
    ) -> anyhow::Result<Response<Incoming>> {
        match response.status() {
            status if status.is_success() => Ok(response),
            StatusCode::NOT_FOUND => Err(self.not_found(subject).await),
            _ => Err(refusal(response).await),
        }
    }

    /// A 404 does not tell what is private from what is absent, but only an outsider gets both.
    pub(super) async fn not_found(&self, subject: &str) -> anyhow::Error {
        let name = self.server.name();
        match self.is_outsider().await {
            true if self.server.authorizations.is_empty() => {
                anyhow!("found no {subject} that an outsider may use; {TOKEN_ADVICE}")
            }
            true => anyhow!("found no public {subject}, and {}", self.wrong_token()),
            false => anyhow!("there is no {subject} at {name}"),
        }
    }

    /// With a wrong token, a list would pass for the whole although it lacks what is private.
    pub(super) async fn warn_of_a_wrong_token(&self) {
        if !self.server.authorizations.is_empty() && self.is_outsider().await {
            let fault = self.wrong_token();
            note(format_args!(
                "warning: this is only what is public, as {fault}"
            ));
        }
    }

    fn wrong_token(&self) -> String {
        let name = self.server.name();
        format!("the token is not the admin token of {name}; {TOKEN_ADVICE}")
    }

    async fn is_outsider(&self) -> bool {
        let private = self.server.ask(Method::GET, "/cluster").await;
        private.is_ok_and(|it| it.status() == StatusCode::NOT_FOUND)
    }

    /// Prints `answer` for a script, or else what `for_people` makes.
    pub(super) fn show<T: Display>(
        &self,
        answer: &Value,
        for_people: impl FnOnce() -> T,
    ) -> Result<(), Failure> {
        Ok(match self.json {
            true => print(answer),
            false => print(for_people()),
        }?)
    }
}

pub(super) async fn json(response: Response<Incoming>) -> anyhow::Result<Value> {
    serde_json::from_slice(&short_body(response).await?).context(NOT_A_GATEWAY)
}

/// Fails with the first failure, and says how many there were.
pub(super) fn all_of<T>(outcomes: Vec<anyhow::Result<T>>) -> anyhow::Result<()> {
    let mut errors = outcomes.into_iter().filter_map(Result::err);
    match (errors.next(), errors.count()) {
        (None, _) => Ok(()),
        (Some(error), 0) => Err(error),
        (Some(error), more) => Err(error.context(format!("{} failed; the first", more + 1))),
    }
}

/// The items of an array. An absent one has none.
pub(super) fn items(array: &Value) -> &[Value] {
    array.as_array().map_or(&[], Vec::as_slice)
}
