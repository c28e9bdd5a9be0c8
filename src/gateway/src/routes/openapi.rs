//! `/openapi.json`, and the router that gathers it from the handlers' annotations.
//!
//! To add a route, as `status.rs` does:
//!
//! 1. Put `#[utoipa::path]` on its handler, with a `tag`, an `operation_id` that no other has, its
//!    `params` and its `responses`. The handler's doc comment is published as the summary.
//! 2. List the handler in its module's `routes!`, and its path in [`table`](super::table).
//!
//! A status of 400 or more that names no `body` is a [`Refusal`](slimgate_model::Refusal), and gets
//! that schema. [`shared`] has the refusals and parameters that many routes have. Schemas share one
//! namespace, so give a type with a common name another by `#[schema(as = …)]`.

mod calling;
mod document;
pub(super) mod parameter;
pub(super) mod shared;

use std::sync::{Arc, OnceLock};

use axum::Router;
use axum::handler::Handler;
use axum::routing::{MethodFilter, get, on};
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use utoipa::__dev::{SchemaReferences, Tags};
use utoipa::openapi::HttpMethod;

use self::document::Annotation;

/// The [`Routes`] of these annotated handlers, each at the path and methods that it names.
macro_rules! routes {
    ($($handler:ident),+ $(,)?) => {
        pastey::paste! {
            $crate::routes::openapi::Routes::new()$(.serve::<[<__path_ $handler>], _, _>($handler))+
        }
    };
}
pub(super) use routes;

/// [`Routes`] that only describe these annotated functions, for what is routed by other means.
macro_rules! described {
    ($($handler:ident),+ $(,)?) => {
        pastey::paste! {
            $crate::routes::openapi::Routes::new()$(.describe::<[<__path_ $handler>]>())+
        }
    };
}
pub(super) use described;

/// What `#[utoipa::path]` makes of a function.
pub(crate) trait Annotated: utoipa::Path + SchemaReferences + Tags<'static> {}

impl<A: utoipa::Path + SchemaReferences + Tags<'static>> Annotated for A {}

/// A router, and the way to describe it later. utoipa's own router builds every schema at once,
/// which would cost memory on the many nodes that are never asked for the document.
pub(crate) struct Routes<S> {
    router: Router<S>,
    annotations: Vec<Later>,
}

/// An annotation, and the words to replace in its path and operation id.
type Later = (fn() -> Annotation, &'static [(&'static str, &'static str)]);

impl<S: Clone + Send + Sync + 'static> Routes<S> {
    pub(super) fn new() -> Self {
        Router::new().into()
    }

    pub(super) fn serve<A: Annotated, H: Handler<T, S>, T: 'static>(self, handler: H) -> Self {
        let methods = A::methods().into_iter().map(filter);
        let methods = methods.reduce(MethodFilter::or);
        let route = on(methods.expect("utoipa demands a method"), handler);
        (self.describe::<A>()).map(|router| router.route(&A::path(), route))
    }

    pub(super) fn describe<A: Annotated>(mut self) -> Self {
        self.annotations.push((Annotation::of::<A>, &[]));
        self
    }

    /// For handlers that serve a second path too: describes them with these words replaced.
    pub(super) fn renamed(mut self, words: &'static [(&str, &str)]) -> Self {
        self.annotations.iter_mut().for_each(|it| it.1 = words);
        self
    }

    pub(super) fn merge(mut self, other: impl Into<Self>) -> Self {
        let other = other.into();
        self.annotations.extend(other.annotations);
        self.map(|router| router.merge(other.router))
    }

    /// Changes the router, as to add a layer or give it its state.
    pub(super) fn map<T>(self, change: impl FnOnce(Router<S>) -> Router<T>) -> Routes<T> {
        Routes {
            router: change(self.router),
            annotations: self.annotations,
        }
    }

    /// The router, with `/openapi.json` added.
    pub(super) fn finish(self) -> Router<S> {
        let all = self.merge(calling::routes()).merge(described!(document_of));
        let shared = Arc::new((all.annotations, OnceLock::new()));
        let serve = async move || {
            let document = shared.1.get_or_init(|| document_of(&shared.0));
            ([(CONTENT_TYPE, "application/json")], document.clone())
        };
        all.router.route("/openapi.json", get(serve))
    }
}

impl<S> From<Router<S>> for Routes<S> {
    fn from(router: Router<S>) -> Self {
        let annotations = Vec::new();
        Self {
            router,
            annotations,
        }
    }
}

fn filter(method: HttpMethod) -> MethodFilter {
    match method {
        HttpMethod::Get => MethodFilter::GET,
        HttpMethod::Put => MethodFilter::PUT,
        HttpMethod::Post => MethodFilter::POST,
        HttpMethod::Head => MethodFilter::HEAD,
        HttpMethod::Patch => MethodFilter::PATCH,
        HttpMethod::Trace => MethodFilter::TRACE,
        HttpMethod::Delete => MethodFilter::DELETE,
        HttpMethod::Options => MethodFilter::OPTIONS,
    }
}

/// This document
#[utoipa::path(
    get, path = "/openapi.json", tag = "Node", operation_id = "getOpenApi",
    responses((status = 200, description = "The same for every caller.", body = Object)),
)]
fn document_of(annotations: &[Later]) -> Bytes {
    let annotations = annotations.iter().map(|(of, words)| of().renamed(words));
    let document = document::build(annotations).to_string();
    // The types' comments are written for Rust.
    document.replace("`None`", "`null`").into()
}
