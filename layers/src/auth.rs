//! Asks for a bearer token where a function's rule wants one, before anything can wake.
//!
//! - **Reads:** the target of a sync or async call, the caller, and `Authorization`.
//! - **Changes:** tags the request with its verified [`Token`], and sets the rule's claim headers
//!   in place of any that the caller sent.
//! - **Holds:** a call whose key has to be fetched first.
//! - **Refuses:** with 400, 401 and 403 as RFC 6750 describes them, and with 503 while none of the
//!   issuer's keys could be fetched.
//!
//! [`GrantLayer`] makes a caller internal or admin by the same check.

mod challenge;
mod claim_headers;
mod grant;
mod keyring;
mod keys;
mod misses;
mod verifier;

use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::Either;
use http::HeaderMap;
use http::header::AUTHORIZATION;
use slimgate_model::{
    AuthChoice, AuthRule, Caller, Catalog, Function, Refusal, Request, Response, Tags, Target,
    Token,
};
use tower::{Layer, Service};

use self::challenge::Fault;
pub use self::grant::{Grant, GrantLayer};
pub use self::keys::Fetch;
use self::verifier::{Verdict, Verifier};
use crate::caller::bearer;
use crate::{Inner, Waiting, take_ready};

/// The rules that hold for a whole gateway.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rules {
    /// For every function that makes no choice of its own.
    pub default: Option<Arc<AuthRule>>,
    /// A token that meets it makes its caller internal.
    pub internal: Option<Arc<AuthRule>>,
    /// A token that meets it counts as the admin token.
    pub admin: Option<Arc<AuthRule>>,
}

/// Judges tokens. It is the layer that builds [`Authorized`], and a cheap handle for routes that
/// reach a function by another way. Its clones share keys and verified tokens.
#[derive(Clone)]
pub struct Auth(Arc<Shared>);

struct Shared {
    catalog: Catalog,
    rules: Rules,
    verifier: Verifier,
}

impl Auth {
    /// Guards the functions of `catalog`. Nothing is fetched until a token needs it.
    pub fn new(catalog: Catalog, rules: Rules, fetch: impl Fetch) -> Self {
        Self(Arc::new(Shared {
            catalog,
            rules,
            verifier: Verifier::new(Arc::new(fetch)),
        }))
    }

    /// The rule for functions that make no choice of their own.
    pub fn default_rule(&self) -> Option<Arc<AuthRule>> {
        self.0.rules.default.clone()
    }

    /// The rule that holds for `function`: its own, or else the default.
    pub fn rule(&self, function: &Function) -> Option<Arc<AuthRule>> {
        match &function.workload().spec.auth {
            AuthChoice::Default => self.default_rule(),
            AuthChoice::Open => None,
            AuthChoice::Rule(rule) => Some(rule.clone()),
        }
    }

    /// Whether a caller with these headers may use `path` of `function`, as the layer would decide.
    /// With no path, it is the function as a whole. Visibility is not judged here.
    ///
    /// Gives the token that met the rule, or `None` if the caller passes without one.
    pub async fn judge(
        &self,
        function: &Function,
        path: Option<&str>,
        caller: &Caller,
        headers: &HeaderMap,
    ) -> Result<Option<Arc<Token>>, Refusal> {
        match self.rule(function) {
            Some(rule) => self.judge_by(&rule, path, caller, headers).await,
            None => Ok(None),
        }
    }

    /// As [`judge`](Self::judge), by any rule.
    pub async fn judge_by(
        &self,
        rule: &AuthRule,
        path: Option<&str>,
        caller: &Caller,
        headers: &HeaderMap,
    ) -> Result<Option<Arc<Token>>, Refusal> {
        let verdict = self.verify(rule, headers, caller).await;
        let is_public = path.is_some_and(|path| rule.is_public(path));
        conclude(verdict, rule, is_public, caller)
    }

    /// Makes the headers of a judged request fit for the function: sets its rule's claim headers,
    /// and keeps from it a token that only made the caller internal, which it could use itself.
    pub fn prepare(
        rule: Option<&AuthRule>,
        token: Option<&Token>,
        has_grant: bool,
        headers: &mut HeaderMap,
    ) {
        if has_grant && token.is_none() {
            headers.remove(AUTHORIZATION);
        }
        if let Some(rule) = rule {
            claim_headers::set(&rule.claim_headers, token, headers);
        }
    }

    async fn verify(&self, rule: &AuthRule, headers: &HeaderMap, caller: &Caller) -> Verdict {
        let text = only_token(headers)?;
        self.0.verifier.verify(rule, text, caller).await
    }

    fn is_in_use(&self) -> bool {
        let Shared { catalog, rules, .. } = &*self.0;
        catalog.may_have_guards() | rules.default.is_some() | rules.has_grants()
    }
}

impl Rules {
    fn has_grants(&self) -> bool {
        self.internal.is_some() | self.admin.is_some()
    }
}

fn only_token(headers: &HeaderMap) -> Result<&[u8], Fault> {
    let mut lines = headers.get_all(AUTHORIZATION).iter();
    match (lines.next(), lines.next()) {
        // The function might believe the one that was not verified.
        (_, Some(_)) => Err(Fault::Repeated),
        (line, None) => line.and_then(bearer).ok_or(Fault::Missing),
    }
}

/// A caller that needs no token passes with a bad one too, as if it had none.
fn conclude(
    verdict: Verdict,
    rule: &AuthRule,
    is_public: bool,
    caller: &Caller,
) -> Result<Option<Arc<Token>>, Refusal> {
    match verdict {
        Ok(token) => Ok(Some(token)),
        Err(_) if is_public || (rule.allows_internal && caller.is_internal()) => Ok(None),
        Err(fault) => Err(fault.refusal(rule)),
    }
}

impl<S> Layer<S> for Auth {
    type Service = Authorized<S>;

    fn layer(&self, inner: S) -> Authorized<S> {
        let auth = self.clone();
        Authorized { auth, inner }
    }
}

/// The service that [`Auth`] builds.
#[derive(Clone)]
pub struct Authorized<S> {
    auth: Auth,
    inner: S,
}

impl<S: Inner> Service<Request> for Authorized<S> {
    type Response = Response;
    type Error = Refusal;
    type Future = Either<S::Future, Waiting>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Refusal>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut request: Request) -> Self::Future {
        if self.auth.is_in_use()
            && let Some(pending) = self.auth.admit_at_once(&mut request)
        {
            return Either::Right(self.finish(pending, request));
        }
        Either::Left(self.inner.call(request))
    }
}

/// Why a request cannot pass at once.
enum Pending {
    Refused(Refusal),
    Unverified {
        rule: Arc<AuthRule>,
        is_public: bool,
    },
}

impl<S: Inner> Authorized<S> {
    #[cold]
    fn finish(&mut self, pending: Pending, mut request: Request) -> Waiting {
        let (rule, is_public) = match pending {
            Pending::Refused(refusal) => return Box::pin(std::future::ready(Err(refusal))),
            Pending::Unverified { rule, is_public } => (rule, is_public),
        };
        let (auth, mut inner) = (self.auth.clone(), take_ready(&mut self.inner));
        Box::pin(async move {
            let (caller, headers) = (*Caller::of(&request), request.headers());
            let verdict = auth.verify(&rule, headers, &caller).await;
            let token = conclude(verdict, &rule, is_public, &caller)?;
            admit(&mut request, Some(&rule), token, !is_public);
            inner.call(request).await
        })
    }
}

impl Auth {
    /// Decides on all but a token that is new, with no future and no clone of the stack.
    fn admit_at_once(&self, request: &mut Request) -> Option<Pending> {
        let tags = Tags::of(request);
        let Some(Target::Function(call) | Target::Async(call)) = &tags.target else {
            return None;
        };
        let Some(rule) = self.rule(&call.function) else {
            admit(request, None, None, false);
            return None;
        };
        let is_public = rule.is_public(call.split(request.uri()).1);
        let verdict = match only_token(request.headers()) {
            Ok(text) => self.0.verifier.recall(&rule, text),
            Err(fault) => Some(Err(fault)),
        };
        match verdict.map(|it| conclude(it, &rule, is_public, tags.caller())) {
            Some(Ok(token)) => admit(request, Some(&rule), token, !is_public),
            Some(Err(refusal)) => return Some(Pending::Refused(refusal)),
            None => return Some(Pending::Unverified { rule, is_public }),
        }
        None
    }
}

fn admit(request: &mut Request, rule: Option<&AuthRule>, token: Option<Arc<Token>>, guarded: bool) {
    let has_grant = Tags::of(request).has_grant;
    Auth::prepare(rule, token.as_deref(), has_grant, request.headers_mut());
    let tags = Tags::of_mut(request);
    (tags.token, tags.is_guarded) = (token, guarded);
}
