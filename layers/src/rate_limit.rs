//! Holds calls to the pace of their function's `SlimGate/RateLimit`.
//!
//! - **Reads:** the target of a sync or async call, the caller's address, and its verified token.
//! - **Refuses:** with 429 and `Retry-After`. A refused call is not counted.

use std::convert::Infallible;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use governor::{DefaultDirectRateLimiter, Quota};
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use slimgate_model::{Caller, Catalog, Cause, Function, LimitBy, Refusal, Request, Tags};
use slimgate_model::{Target, Token};

use crate::Check;
use crate::check::check_layer;

/// How many callers are remembered. Beyond that the least active are forgotten, and start afresh.
pub const MAX_CALLERS: usize = 100_000;

/// Builds [`RateLimited`]. Its clones and their services share the counts.
#[derive(Clone)]
pub struct RateLimitLayer {
    catalog: Catalog,
    counts: Arc<Counts>,
}

/// Keys are keyed hashes, so a long subject costs no more memory than a short one.
type Buckets = Cache<u64, Arc<Bucket>>;

struct Bucket {
    limiter: DefaultDirectRateLimiter,
    /// What the last refusal said. The limiter cannot be asked without counting a call.
    refuses_until: Mutex<Option<Instant>>,
}

struct Counts {
    hasher: RandomState,
    /// Apart from the callers', so that a crowd cannot push a function's count out.
    functions: Buckets,
    callers: Buckets,
}

check_layer!(RateLimitLayer builds RateLimited);

impl RateLimitLayer {
    /// Limits the functions of `catalog`.
    pub fn new(catalog: Catalog) -> Self {
        let counts = Arc::new(Counts {
            hasher: RandomState::new(),
            functions: Cache::new(MAX_CALLERS),
            callers: Cache::new(MAX_CALLERS),
        });
        Self { catalog, counts }
    }

    /// Counts one call to `function`, or refuses it.
    pub fn count(
        &self,
        function: &Function,
        caller: &Caller,
        token: Option<&Token>,
    ) -> Result<(), Refusal> {
        let Some(bucket) = self.bucket(function, caller, token) else {
            return Ok(());
        };
        bucket.limiter.check().map_err(|refused| {
            let until = refused.earliest_possible();
            *bucket.refuses_until.lock() = Some(until);
            too_fast(function, until)
        })
    }

    /// Refuses a caller that [`count`](Self::count) has told to wait, until that wait is over.
    /// It counts nothing.
    pub fn hold_back(
        &self,
        function: &Function,
        caller: &Caller,
        token: Option<&Token>,
    ) -> Result<(), Refusal> {
        let bucket = self.bucket(function, caller, token);
        match bucket.and_then(|it| *it.refuses_until.lock()) {
            Some(until) if until > Instant::now() => Err(too_fast(function, until)),
            _ => Ok(()),
        }
    }

    fn bucket(
        &self,
        function: &Function,
        caller: &Caller,
        token: Option<&Token>,
    ) -> Option<Arc<Bucket>> {
        let limit = function.workload().spec.rate_limit?;
        let counts = &*self.counts;
        let (buckets, subject, network) = match (limit.by, token.and_then(Token::subject)) {
            (LimitBy::Function, _) => (&counts.functions, None, None),
            (LimitBy::Subject, Some(subject)) => (&counts.callers, Some(subject), None),
            _ => (&counts.callers, None, Some(caller.network())),
        };
        let name = function.name().as_str();
        let key = counts.hasher.hash_one((name, limit, subject, network));
        let Ok(bucket) = buckets.get_or_insert_with(&key, || {
            let quota = Quota::with_period(limit.period).expect("a period is not zero");
            Ok::<_, Infallible>(Arc::new(Bucket {
                limiter: DefaultDirectRateLimiter::direct(quota.allow_burst(limit.burst)),
                refuses_until: Mutex::default(),
            }))
        });
        Some(bucket)
    }
}

fn too_fast(function: &Function, until: Instant) -> Refusal {
    let wait = until.saturating_duration_since(Instant::now());
    let wait = Duration::from_secs_f64(wait.as_secs_f64().ceil().max(1.0));
    let name = function.name();
    let detail = format!("Calls to {name} come faster than its SlimGate/RateLimit allows.");
    Refusal::new(Cause::RateLimited, detail).with_retry_after(wait)
}

impl Check for RateLimitLayer {
    fn check(&self, request: &mut Request) -> Result<(), Refusal> {
        if !self.catalog.may_have_guards() {
            return Ok(());
        }
        let tags = Tags::of(request);
        match &tags.target {
            Some(Target::Function(call) | Target::Async(call)) => {
                self.count(&call.function, tags.caller(), tags.token.as_deref())
            }
            _ => Ok(()),
        }
    }
}
