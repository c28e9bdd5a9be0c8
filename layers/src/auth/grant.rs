//! Makes a caller internal, or admin, by a token that meets the gateway's rule for that.
//!
//! - **Reads:** the first two `Authorization` lines.
//! - **Changes:** the caller. If the token has another credential beside it, it is removed here.
//!   Otherwise the auth layer removes it, unless the function's own rule accepts it too. In an
//!   MCP message it is overwritten.
//! - **Refuses:** with 503, a token for such a rule while its issuer's keys cannot be fetched.

use std::task::{Context, Poll};

use futures_util::future::Either;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue};
use slimgate_model::{AuthRule, Caller, Refusal, Request, Response, Tags};
use tower::{Layer, Service};

use super::verifier::Verdict;
use super::{Auth, Fault};
use crate::caller::{bearer, mask_in_message, remove_authorization};
use crate::{Inner, Waiting, take_ready};

/// One for the gateway and one for the function. More would only multiply the work.
const MAX_LINES: usize = 2;
const UNMET: &str = "its token does not meet SlimGate__InternalAuth or SlimGate__AdminAuth";

/// Builds [`Grant`]. It goes above the visibility layer.
#[derive(Clone)]
pub struct GrantLayer(pub Auth);

impl<S> Layer<S> for GrantLayer {
    type Service = Grant<S>;

    fn layer(&self, inner: S) -> Grant<S> {
        Grant {
            auth: self.0.0.rules.has_grants().then(|| self.0.clone()),
            inner,
        }
    }
}

/// The service that [`GrantLayer`] builds.
#[derive(Clone)]
pub struct Grant<S> {
    auth: Option<Auth>,
    inner: S,
}

impl<S: Inner> Service<Request> for Grant<S> {
    type Response = Response;
    type Error = Refusal;
    type Future = Either<S::Future, Waiting>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Refusal>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut request: Request) -> Self::Future {
        let Some(auth) = &self.auth else {
            return Either::Left(self.inner.call(request));
        };
        if let Some(found) = recall(auth, request.headers()) {
            found.apply(&mut request);
            return Either::Left(self.inner.call(request));
        }
        let (auth, mut inner) = (auth.clone(), take_ready(&mut self.inner));
        Either::Right(Box::pin(async move {
            let (caller, headers) = (*Caller::of(&request), request.headers());
            let found = verify(&auth, headers, &caller).await?;
            found.apply(&mut request);
            inner.call(request).await
        }))
    }
}

/// One token to try against one rule.
struct Trial<'a> {
    line: &'a HeaderValue,
    token: &'a [u8],
    rule: &'a AuthRule,
    is_admin: bool,
}

fn trials<'a>(auth: &'a Auth, headers: &'a HeaderMap) -> Vec<Trial<'a>> {
    let (rules, mut trials) = (&auth.0.rules, Vec::new());
    for line in headers.get_all(AUTHORIZATION).iter().take(MAX_LINES) {
        for (rule, is_admin) in [(&rules.admin, true), (&rules.internal, false)] {
            if let (Some(rule), Some(token)) = (rule, bearer(line)) {
                trials.push(Trial {
                    line,
                    token,
                    rule,
                    is_admin,
                });
            }
        }
    }
    trials
}

fn recall(auth: &Auth, headers: &HeaderMap) -> Option<Found> {
    let mut found = Found::Nothing;
    for trial in trials(auth, headers) {
        found.add(&trial, &auth.0.verifier.recall(trial.rule, trial.token)?);
    }
    Some(found)
}

async fn verify(auth: &Auth, headers: &HeaderMap, caller: &Caller) -> Result<Found, Refusal> {
    let mut found = Found::Nothing;
    for trial in trials(auth, headers) {
        match auth
            .0
            .verifier
            .verify(trial.rule, trial.token, caller)
            .await
        {
            Err(fault @ Fault::NoKeys(_)) => return Err(fault.refusal(trial.rule)),
            verdict => found.add(&trial, &verdict),
        }
    }
    Ok(found)
}

enum Found {
    Nothing,
    /// A token of the right issuer that does not meet the rule.
    Unmet,
    Grant {
        line: HeaderValue,
        is_admin: bool,
    },
}

impl Found {
    fn add(&mut self, trial: &Trial<'_>, verdict: &Verdict) {
        *self = match (&*self, verdict) {
            (Self::Grant { .. }, _) | (_, Err(Fault::Malformed | Fault::Issuer)) => return,
            (_, Err(_)) => Self::Unmet,
            (_, Ok(_)) => Self::Grant {
                line: trial.line.clone(),
                is_admin: trial.is_admin,
            },
        };
    }

    fn apply(self, request: &mut Request) {
        let mut caller = *Caller::of(request);
        match self {
            Self::Nothing => return,
            Self::Unmet => caller.outside_because = caller.outside_because.and(Some(UNMET)),
            Self::Grant { line, is_admin } => {
                caller.outside_because = None;
                caller.is_admin |= is_admin;
                if let Some(Ok(token)) = bearer(&line).map(str::from_utf8) {
                    mask_in_message(request, token);
                }
                match request.headers().get_all(AUTHORIZATION).iter().count() {
                    1 => Tags::of_mut(request).has_grant = true,
                    _ => remove_authorization(request.headers_mut(), |it| *it == line),
                }
            }
        }
        Tags::of_mut(request).caller = Some(caller);
    }
}
