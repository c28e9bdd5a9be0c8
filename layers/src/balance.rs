//! Picks the replica with the fewest open calls, and another if nothing could be sent to it.
//!
//! - **Reads:** the function of the request's target. A request for a route passes.
//! - **Changes:** tags the request with its [`Replica`]. The response body keeps the call
//!   open on that replica until it ends. An [`Errand`]'s response has the replica as an extension.
//! - **Holds:** an [`Errand`] that is pinned to a replica, until that one has room.
//! - **Refuses:** with 503 when no replica is left, handing the request back unsent.

use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::OptionFuture;
use slimgate_model::{
    Cause, Errand, ErrandKind, FunctionCall, Outcome, Refusal, Replica, Request, Response, Slot,
    Tags,
};
use tower::{Layer, Service, ServiceExt};

use crate::{Inner, Waiting, take_ready};

/// Builds [`Balance`].
#[derive(Clone, Copy, Debug, Default)]
pub struct BalanceLayer;

impl<S> Layer<S> for BalanceLayer {
    type Service = Balance<S>;

    fn layer(&self, inner: S) -> Balance<S> {
        Balance { inner }
    }
}

/// The service that [`BalanceLayer`] builds.
#[derive(Clone, Debug)]
pub struct Balance<S> {
    inner: S,
}

impl<S: Inner> Service<Request> for Balance<S> {
    type Response = Response;
    type Error = Refusal;
    type Future = Waiting;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Refusal>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut request: Request) -> Waiting {
        let tags = Tags::of_mut(&mut request);
        if tags.call().is_none() {
            return Box::pin(self.inner.call(request));
        }
        let is_errand = tags.errand.is_some();
        if tags.pin().is_some() {
            return Box::pin(pinned(take_ready(&mut self.inner), request));
        }
        // Claimed here and not in the future, so that the next call in line sees the room taken.
        let Some(mut slot) = claim(tags, &[]) else {
            let refusal = Refusal::new(Cause::NotReady, "No replica can take the call.");
            return Box::pin(std::future::ready(Err(refusal.with_unsent(request))));
        };
        let mut sent = self.inner.call(request);
        let mut inner = self.inner.clone();
        Box::pin(async move {
            let mut tried = Vec::new();
            loop {
                let mut refusal = match sent.await {
                    Ok(mut response) => {
                        if is_errand {
                            response.extensions_mut().insert(slot.replica().clone());
                        }
                        response.body_mut().hold(slot);
                        return Ok(response);
                    }
                    Err(refusal) => refusal,
                };
                let Some(mut request) = refusal.take_unsent() else {
                    return Err(refusal);
                };
                tried.push(slot.replica().clone());
                slot = match claim(Tags::of_mut(&mut request), &tried) {
                    Some(slot) => slot,
                    None => return Err(refusal.with_unsent(request)),
                };
                sent = inner.ready().await?.call(request);
            }
        })
    }
}

async fn pinned(mut inner: impl Inner, mut request: Request) -> Outcome {
    let claim =
        (FunctionCall::of(&request).zip(Errand::of(&request))).and_then(|(call, errand)| {
            let (function, replica) = (call.function.clone(), errand.replica.clone()?);
            let claim = async move { function.claim_on(&replica).await };
            Some(tokio::time::timeout(errand.timeout, claim))
        });
    let Some(Ok(Some(slot))) = OptionFuture::from(claim).await else {
        let refusal = Refusal::new(Cause::NotReady, "The replica is gone, or stayed full.");
        return Err(refusal.with_unsent(request));
    };
    let replica = match Errand::of(&request).map(|it| &it.kind) {
        Some(ErrandKind::Event(_)) => slot.replica().for_events(),
        _ => slot.replica(),
    };
    Tags::of_mut(&mut request).replica = Some(replica.clone());
    let mut response = inner.call(request).await?;
    response.extensions_mut().insert(slot.replica().clone());
    response.body_mut().hold(slot);
    Ok(response)
}

fn claim(tags: &mut Tags, tried: &[Arc<Replica>]) -> Option<Slot> {
    let slot = tags.call()?.function.claim(tried)?;
    tags.replica = Some(slot.replica().clone());
    Some(slot)
}
