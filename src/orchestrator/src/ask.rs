//! Giving an order to the task that owns something, and waiting for its answer.

use tokio::sync::{mpsc, oneshot};

/// Where the answer to an order goes.
pub(crate) type Reply<T> = oneshot::Sender<T>;

/// `None` if the task has ended: an order that cannot be sent is dropped with its reply.
pub(crate) async fn ask<O, T>(
    orders: &mpsc::Sender<O>,
    order: impl FnOnce(Reply<T>) -> O,
) -> Option<T> {
    let (reply, answer) = oneshot::channel();
    orders.send(order(reply)).await.ok()?;
    answer.await.ok()
}
