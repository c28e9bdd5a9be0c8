//! Hides what is private from outsiders, before anything can wake.
//!
//! - **Reads:** the [`Target`], the [`Caller`], and the path that the function would see.
//! - **Refuses:** with the same 404 as for an unknown name. A request with no target is private.

use slimgate_model::{Caller, Refusal, Request, Tags, Target, Visibility};

use crate::Check;
use crate::check::check_layer;

/// Builds [`Visible`].
#[derive(Clone, Copy, Debug, Default)]
pub struct VisibilityLayer;

check_layer!(VisibilityLayer builds Visible);

/// A refusal from a layer above, which only a caller who passes this layer may see.
#[derive(Clone, Debug)]
pub(crate) struct Deferred(pub(crate) Refusal);

impl Check for VisibilityLayer {
    fn check(&self, request: &mut Request) -> Result<(), Refusal> {
        let caller = Caller::of(request);
        if !caller.is_internal() {
            let visibility = match &Tags::of(request).target {
                Some(Target::Function(call) | Target::Async(call)) => {
                    let (_, path) = call.split(request.uri());
                    call.function.workload().spec.visibility_of(path)
                }
                Some(Target::Event { .. }) => Visibility::Public,
                Some(Target::Route(visibility)) => *visibility,
                None => Visibility::Private,
            };
            caller.must_see(visibility, request.uri().path())?;
        }
        match request.extensions_mut().remove() {
            Some(Deferred(refusal)) => Err(refusal),
            None => Ok(()),
        }
    }
}
