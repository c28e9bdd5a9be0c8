//! One try of one call, from the store to the function and back.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderValue, StatusCode};
use slimgate_model::headers::{ELEMENT_ID, LAST_TRY, TRY_NUMBER};
use slimgate_model::{
    Cause, Errand, ErrandKind, Function, FunctionCall, Refusal, Replica, Response,
};
use slimgate_store::calls::{Claim, Ending, LAPSED, Order, Payload, Stage, Status};
use slimgate_store::{Error, Pinned};
use tokio::time::{Instant, timeout};

use super::heads::{RequestHead, ResultHead};
use super::spans::Spans;
use super::{Shared, decide};

/// The layers below keep the timeout until the answer begins. This ends whatever they do not, such
/// as an endless answer, before the claim lapses.
const OVERTIME: Duration = Duration::from_secs(2);

/// A try's ending, and the pin of a large result, to be held until the ending is recorded.
pub(super) type Tried = (Ending, Option<Pinned>);

const UNSENT: Tried = (Ending::Unsent, None);

/// Where a claim is to run.
pub(super) struct Destination {
    pub(super) function: Arc<Function>,
    pub(super) replica: Arc<Replica>,
    /// For how long no try could be sent to any of the function's replicas.
    pub(super) outage: Duration,
}

pub(super) async fn run(
    shared: &Shared,
    queue: &str,
    number: u64,
    claim: Claim,
    destination: Option<Destination>,
) -> Tried {
    let is_claimed = |(it, _): &(Status, _)| it.stage == Stage::Open && it.ticket == claim.ticket;
    let call = shared.queues.order(queue, number).ok().flatten();
    let Some(((status, order), destination)) = call.filter(is_claimed).zip(destination) else {
        return UNSENT;
    };
    let limit = Duration::from_millis(order.retries.timeout);
    let mut spans = Spans::default();
    let sent = timeout(
        limit + OVERTIME,
        send(shared, &status, order, destination, limit, &mut spans),
    )
    .await;
    let tried = sent.unwrap_or(Ok((Ending::Retry(LAPSED, None), None)));
    let failed = |refusal: Refusal| (Ending::Failed(refusal.status().as_u16(), None), None);
    let tried = tried.unwrap_or_else(failed);
    spans.end(&tried.0);
    tried
}

/// Fails if no later try could be sent either.
async fn send(
    shared: &Shared,
    status: &Status,
    order: Order,
    Destination {
        function,
        replica,
        outage,
    }: Destination,
    limit: Duration,
    spans: &mut Spans,
) -> Result<Tried, Refusal> {
    let head = RequestHead::decode(&order.input.head)?;
    let broken = || (decide::ending(500, &head.retry_statuses, None), None);
    let body = match shared.bodies.load(order.input.body).await {
        Ok(body) => body,
        // No node has a good copy. Waiting for one would hold up the calls behind this one.
        Err(Error::Gone | Error::Unreadable) => return Ok(broken()),
        Err(_) => return Ok(UNSENT),
    };
    let (id, is_last) = (
        status.id.to_string(),
        status.next_pause(&order.retries.pauses).is_none(),
    );
    let mut request = head.request(body)?;
    *spans = Spans::begin(shared, &mut request, &function, status, order.delay);
    if !function.is_worker() {
        let headers = request.headers_mut();
        headers.extend(HeaderValue::from_str(&id).map(|id| (ELEMENT_ID.clone(), id)));
        headers.insert(&TRY_NUMBER, status.tries.into());
        headers.insert(
            &LAST_TRY,
            HeaderValue::from_static(if is_last { "true" } else { "false" }),
        );
    }
    let errand = Errand {
        kind: ErrandKind::Try {
            id,
            number: status.tries,
            is_last,
        },
        timeout: limit,
        replica: Some(replica),
    };
    let call = FunctionCall {
        function: function.clone(),
        prefix_len: head.prefix_len,
    };
    let began = Instant::now();
    let refusal = match shared.deliver.send(call, errand, request).await {
        Ok(answer) if answer.status() == StatusCode::ACCEPTED => {
            return Ok((Ending::Deferred(202), None));
        }
        Ok(answer) => match judge(shared, answer, &head.retry_statuses, is_last).await {
            Ok(tried) => return Ok(tried),
            Err(refusal) => refusal,
        },
        Err(refusal) => refusal,
    };
    spans.refused(&refusal);
    let (function, cause) = (
        function.name().as_str(),
        refusal.note().unwrap_or(refusal.detail()),
    );
    tracing::debug!(function, id = %status.id, cause, "an async try got no answer");
    match refusal.cause() {
        Cause::NoAnswer if began.elapsed() >= limit => Ok((Ending::Retry(LAPSED, None), None)),
        Cause::BadRequest | Cause::MethodNotAllowed | Cause::TooLarge => Err(refusal),
        // A restart costs no try, but a function that is ready and never listens must end its calls.
        Cause::Unreachable | Cause::Insecure if outage >= limit => Ok(broken()),
        Cause::NotFound
        | Cause::NotReady
        | Cause::Unreachable
        | Cause::Insecure
        | Cause::FunctionBusy
        | Cause::WorkersBusy
        | Cause::NodeBusy => Ok(UNSENT),
        _ => Ok(broken()),
    }
}

/// What a final answer means for its call. Fails if the answer's body breaks off.
pub(super) async fn judge(
    shared: &Shared,
    answer: Response,
    retry_statuses: &[u16],
    is_last: bool,
) -> Result<Tried, Refusal> {
    let (parts, body) = answer.into_parts();
    let status = parts.status.as_u16();
    let ending = |result| decide::ending(status, retry_statuses, result);
    if !is_last && matches!(ending(None), Ending::Retry(..)) {
        return Ok((ending(None), None));
    }
    match shared
        .bodies
        .store_result(body, shared.max_result_bytes)
        .await
    {
        Ok((body, pinned)) => {
            let head = ResultHead::encode(&parts.headers);
            Ok((ending(Some(Payload { head, body })), pinned))
        }
        Err(broken) if matches!(broken.cause(), Cause::NoAnswer | Cause::BadRequest) => Err(broken),
        // The function has done its work, so it must not be asked again.
        Err(refusal) => {
            shared.metrics.unkept_results.inc();
            tracing::debug!(cause = refusal.detail(), "an async result was not kept");
            Ok((ending(None), None))
        }
    }
}
