//! The clients for what is not one of our functions. Each is made when it is first used.

use std::error::Error;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use http_body_util::BodyExt;
use hyper_util::client::legacy::connect::dns::Name;
use slimgate_mcp::Guard;
use slimgate_mcp::upstream::Sender;
use slimgate_model::{Body, Cause, Refusal};

use crate::client;

/// With a `guard`, it connects only to the addresses that it has just checked, so that a second
/// look-up cannot give another.
pub(crate) fn sender(guard: Option<Guard>) -> Sender {
    let guard = guard.map(Arc::new);
    let resolver = tower::service_fn(move |name| {
        let lookup: futures_util::future::BoxFuture<_> = Box::pin(resolve(name, guard.clone()));
        lookup
    });
    let client = OnceLock::new();
    Sender::new(move |request| {
        let host = request.uri().authority().cloned();
        let client = client.get_or_init(|| client::with_resolver(true, resolver.clone()));
        let sent = (client.as_ref().map(|it| it.request(request))).map_err(|error| {
            Refusal::new(Cause::Internal, "The gateway cannot read its TLS roots.")
                .with_note(format!("{error:#}"))
        });
        Box::pin(async move {
            let host = host.as_ref().map_or("", |it| it.as_str());
            let response = sent?.await.map_err(|error| refusal(host, &error))?;
            let broken = |_| Refusal::new(Cause::NoAnswer, "The answer broke off.");
            Ok(response.map(|body| Body::new(body.map_err(broken))))
        })
    })
}

type Addresses = std::vec::IntoIter<SocketAddr>;

async fn resolve(name: Name, guard: Option<Arc<Guard>>) -> Result<Addresses, axum::BoxError> {
    let name = name.as_str();
    let found: Vec<_> = tokio::net::lookup_host((name, 0)).await?.collect();
    let is_refused = |it: &&SocketAddr| guard.iter().any(|guard| !guard.may_resolve(name, it.ip()));
    match found.iter().find(is_refused) {
        Some(address) => {
            let detail = format!("{name} leads to an address that the gateway may not reach.");
            let address = address.ip();
            let note = format!("{name} is at {address}, outside SlimGate__Mcp__AllowedNetworks");
            Err(Refusal::new(Cause::NotAllowed, detail)
                .with_note(note)
                .into())
        }
        None => Ok(found.into_iter()),
    }
}

fn refusal(host: &str, error: &hyper_util::client::legacy::Error) -> Refusal {
    let first: &(dyn Error + 'static) = error;
    let causes = || std::iter::successors(Some(first), |it| (*it).source());
    if let Some(refusal) = causes().find_map(|it| it.downcast_ref::<Refusal>()) {
        return refusal.clone();
    }
    let root = causes().last().unwrap_or(first);
    match error.is_connect() {
        true => Refusal::new(
            Cause::Unreachable,
            format!("Cannot connect to {host}: {root}."),
        ),
        false => Refusal::new(Cause::NoAnswer, format!("{host} gave no answer: {root}.")),
    }
}
