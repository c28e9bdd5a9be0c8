//! Hides what is private from outsiders, before anything can wake.
//!
//! - **Reads:** the [`Target`], the [`Caller`](slimgate_model::Caller), and the path that the
//!   function would see.
//! - **Refuses:** with the same 404 as for an unknown name. A request with no target is private.

use slimgate_model::{Refusal, Request, Tags, Target, Visibility};

use crate::Check;
use crate::check::check_layer;

/// Builds [`Visible`].
#[derive(Clone, Copy, Debug, Default)]
pub struct VisibilityLayer;

check_layer!(VisibilityLayer builds Visible);

impl Check for VisibilityLayer {
    fn check(&self, request: &mut Request) -> Result<(), Refusal> {
        let tags = Tags::of(request);
        let caller = tags.caller();
        if !caller.is_internal() {
            let visibility = match &tags.target {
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
        match &tags.deferred {
            Some(refusal) => Err(Refusal::clone(refusal)),
            None => Ok(()),
        }
    }
}
