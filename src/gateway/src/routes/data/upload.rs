//! Reads a value from a request, within bounds on its size, its time and the node's memory.

use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use http_body::Body as _;
use http_body_util::BodyExt;
use slimgate_model::{Cause, Refusal};
use slimgate_store::{Error, MAX_VALUE_BYTES};
use tokio::sync::Semaphore;

const BUDGET_BYTES: usize = 64 << 20;
const DEADLINE: Duration = Duration::from_secs(60);

/// The room that this node has for values that are still arriving.
pub(super) struct Uploads {
    room: Semaphore,
    max_body_bytes: u64,
}

impl Uploads {
    pub(super) fn new(max_body_bytes: u64) -> Self {
        let room = Semaphore::new(BUDGET_BYTES);
        Self {
            room,
            max_body_bytes,
        }
    }

    /// Names the lower of the two limits, so that a caller who heeds the refusal gets through.
    fn check(&self, size: u64) -> Result<(), Refusal> {
        let limit = self.max_body_bytes.min(MAX_VALUE_BYTES as u64);
        if size <= limit {
            Ok(())
        } else if limit < MAX_VALUE_BYTES as u64 {
            Err(Refusal::too_large(limit))
        } else {
            Err(Error::TooLarge.into())
        }
    }

    pub(super) async fn read(&self, body: Body) -> Result<Bytes, Refusal> {
        let late = "The value did not arrive within 60 seconds. Nothing was changed.";
        tokio::time::timeout(DEADLINE, self.collect(body))
            .await
            .map_err(|_| Refusal::new(Cause::SlowBody, late))?
    }

    async fn collect(&self, body: Body) -> Result<Bytes, Refusal> {
        // Before the first read, so that a caller waiting for `100 Continue` sends nothing.
        let declared = body.size_hint().lower();
        self.check(declared)?;
        let mut body = slimgate_model::Body::new(body);
        let mut value = Vec::with_capacity(declared as usize);
        // Room is taken as bytes arrive: a caller that only announces a value holds none.
        let mut room = self.room.try_acquire_many(0).map_err(|_| Error::Busy)?;
        while let Some(frame) = body.frame().await {
            let Ok(data) = frame?.into_data() else {
                continue;
            };
            self.check((value.len() + data.len()) as u64)?;
            let more = self.room.try_acquire_many(data.len() as u32);
            room.merge(more.map_err(|_| Error::Busy)?);
            value.extend_from_slice(&data);
        }
        Ok(value.into())
    }
}
