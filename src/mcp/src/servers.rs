//! Functions and remote servers that speak MCP themselves.
//!
//! - `pass` decides, for each request, whether the server must answer it, and `filter` hides tools.
//! - `learn` fetches a function's discovery, handshake and `lists`, which answer while it sleeps.
//!   It waits for the end of a `rollout`.
//! - A legacy `session` has a `ticket` for an id, and outlives the replica that it began on.
//! - `listen` holds a listening stream open through any number of sleeps. A call that wakes the
//!   function waits for such `stragglers`.
//! - `combined` lists and calls tools for `/mcp`, in whichever era the server speaks.
//!
//! They all reach a server through a `link`, and `talk` is the gateway as a client.

mod answer;
mod combined;
mod filter;
mod learn;
mod link;
mod listen;
mod lists;
mod pass;
mod remote;
mod rollout;
mod session;
mod stragglers;
mod talk;
mod ticket;

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use http::HeaderMap;
use http::request::Parts;
use serde_json::{Map, Value};
use slimgate_model::{Catalog, Deliver, Function, Nodes, Outcome, Refusal, Tags};
use slimgate_store::Store;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

pub use self::combined::Called;
use self::link::Link;
use crate::protocol::{Message, Revision};
use crate::shelf::Shelf;
use crate::upstream::{Sender, Server, ToolFilter, Upstreams};

/// The most listening streams that one node holds.
const MAX_LISTENERS: usize = 16_384;

/// A tool, as its server lists it. It has a `name` that is a string.
pub type Tool = Map<String, Value>;

/// Counts a caller's request to a function, and gives whether it is within the limit.
pub type Count = Box<dyn Fn(&Function, &Tags) -> bool + Send + Sync>;

/// What [`Servers`] works with.
pub struct Options {
    /// The functions.
    pub catalog: Catalog,
    /// Where lists and sessions are kept.
    pub store: Store,
    /// The leader among them fetches the lists.
    pub nodes: Arc<dyn Nodes>,
    /// The stack below its checks of the caller.
    pub deliver: Deliver,
    /// The proxy alone. It sends to the replica in a request's tags, and counts nothing.
    pub direct: Sender,
    /// Asks for a replica, and returns at once.
    pub wake: Box<dyn Fn(&Function) + Send + Sync>,
    /// The rate limit, for requests that do not pass its layer.
    pub count: Count,
    /// The store's minted token, if the data folder has it. Sessions then need no quorum.
    pub minted_token: Option<String>,
}

/// A cheap handle on the node's dealings with MCP servers.
#[derive(Clone)]
pub struct Servers(Arc<Shared>);

struct Shared {
    options: Options,
    shelf: Shelf,
    learnt: learn::Learnt,
    sessions: session::Sessions,
    seen: combined::Seen,
    listeners: Arc<Semaphore>,
    stragglers: stragglers::Stragglers,
    leaving: CancellationToken,
}

impl Servers {
    /// It fetches no list until it is [run](Self::run) or asked.
    pub fn new(options: Options) -> Self {
        Self(Arc::new(Shared {
            shelf: Shelf::new(options.store.clone()),
            options,
            learnt: learn::Learnt::new(),
            sessions: session::Sessions::new(),
            seen: combined::Seen::new(),
            listeners: Arc::new(Semaphore::new(MAX_LISTENERS)),
            stragglers: Default::default(),
            leaving: CancellationToken::new(),
        }))
    }

    /// Keeps the functions' lists current while this node leads, until it is dropped.
    pub async fn run(self) -> Infallible {
        learn::run(self.0).await
    }

    /// Whether a replica of an earlier revision may answer for `function`.
    pub(crate) fn is_rolling_out(&self, function: &Function) -> bool {
        learn::is_rolling_out(&self.0, function)
    }

    /// Ends the listening streams, so that their clients move to another node.
    pub fn leave(&self) {
        self.0.leaving.cancel();
    }

    /// Answers any request to `/mcp/{name}` whose caller has passed the route's checks. `filter`
    /// is applied to lists and calls.
    ///
    /// Here and below, the caller's headers must already be as the auth layer leaves them, with
    /// the claim headers set, and its tags must have its token: what must not wake a function does not pass through that layer.
    pub async fn pass(
        &self,
        upstreams: &Upstreams,
        server: &Server,
        filter: ToolFilter,
        mut head: Parts,
        body: Bytes,
    ) -> Outcome {
        let headers = std::mem::take(&mut head.headers);
        let mut link = Link::of_caller(&self.0, upstreams, server, &head, headers);
        link.query = head.uri.query().filter(|it| !it.is_empty()).map(From::from);
        pass::pass(link, filter, head.method, body).await
    }

    /// The tools that `server` shows to the caller of `asker`, before any filter. `headers` are
    /// the caller's that the server is to see, such as its token.
    ///
    /// A sleeping function is woken only if nothing is known of its revision, or if its list is
    /// private and this node has not fetched it with these headers.
    pub async fn tools(
        &self,
        upstreams: &Upstreams,
        server: &Server,
        asker: &Parts,
        headers: HeaderMap,
    ) -> Result<Arc<[Tool]>, Refusal> {
        let link = Link::of_caller(&self.0, upstreams, server, asker, headers);
        Ok(combined::offer(&link).await?.tools)
    }

    /// Whether `tool` is in the list that is stored for `server`. It asks nobody.
    pub fn has_listed(&self, server: &Server, tool: &str) -> bool {
        matches!(server, Server::Function(function)
            if learn::stored(&self.0, function).is_some_and(|it| it.has_tool(tool)))
    }

    /// Calls `tool`, by its server's own name for it, as the `tools/call` in `message` asks. The
    /// answer has that message's id and is fit for `revision`.
    pub async fn call(
        &self,
        upstreams: &Upstreams,
        server: &Server,
        asker: &Parts,
        headers: HeaderMap,
        tool: &str,
        (message, revision): (&Message<'_>, Revision),
    ) -> Result<Called, Refusal> {
        let link = Link::of_caller(&self.0, upstreams, server, asker, headers);
        combined::call(link, tool, message, revision).await
    }
}
