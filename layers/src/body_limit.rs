//! Bounds the size of a request's body, without reading it.
//!
//! - **Refuses:** with 413, at once if the length is declared, and else when the limit is passed.

use http_body::Body as _;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use slimgate_model::{Body, Refusal, Request};

use crate::Check;
use crate::check::check_layer;

/// Builds [`BodyLimit`], with the most bytes that a body may have.
#[derive(Clone, Copy, Debug)]
pub struct BodyLimitLayer(pub u64);

check_layer!(BodyLimitLayer builds BodyLimit);

impl Check for BodyLimitLayer {
    fn check(&self, request: &mut Request) -> Result<(), Refusal> {
        let (limit, size) = (self.0, request.body().size_hint());
        if size.lower() > limit {
            return Err(Refusal::too_large(limit));
        }
        if size.upper().is_none_or(|most| most > limit) {
            let body = std::mem::take(request.body_mut());
            let limited = Limited::new(body, limit.try_into().unwrap_or(usize::MAX));
            *request.body_mut() =
                Body::new(
                    limited.map_err(move |error| match error.is::<LengthLimitError>() {
                        true => Refusal::too_large(limit).into(),
                        false => error,
                    }),
                );
        }
        Ok(())
    }
}
