//! How the leader gets every node's consent before it stops a replica.
//!
//! It asks twice. First it asks only when the function was last called, which disturbs nothing. If
//! every node has been quiet for long enough, it asks each to unroute the replicas too.
//!
//! When triggers shrink a function, calls go on to the replicas that stay. The leader then repeats
//! its second question until the last call on the others has ended.
//!
//! A node that unroutes gives a [`Promise`], which holds for one version of the function's size.
//! The leader's write is conditional on that version. So a node takes its promise back by writing
//! the same size itself: whichever write lands first voids the other, and no clock is trusted.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use slimgate_model::{Function, FunctionName, Replica, Scale};
use tokio::time::Instant;

/// How long a node waits for the leader's write before it takes its promise back.
pub(crate) const LAPSE: Duration = Duration::from_secs(2);

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Question {
    pub(crate) function: FunctionName,
    /// The size that the leader means to write, if the replicas beyond it are to be unrouted.
    pub(crate) unroute_for: Option<Scale>,
    /// Whether calls are expected, so that one is no reason to take a promise back.
    pub(crate) is_under_load: bool,
}

/// What one node, or all of them together, have to say.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Answer {
    /// The time since the last call ended. `None` while one is open.
    pub(crate) quiet_for: Option<Duration>,
    /// Whether nothing is open on the unrouted replicas, not even a probe.
    pub(crate) is_drained: bool,
}

/// Why there is no [`Answer`] from some node.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Silence {
    #[error("a node does not answer: {0}")]
    Unreachable(#[from] std::io::Error),
    #[error("a node's answer cannot be read: {0}")]
    Unreadable(#[from] serde_json::Error),
    #[error("a node has another view of the function")]
    OutOfStep,
}

impl Answer {
    /// The least favourable of the other nodes' answers.
    pub(crate) fn of_all(answers: Vec<Result<Self, Silence>>) -> Result<Self, Silence> {
        let mut all = Self {
            quiet_for: Some(Duration::MAX),
            is_drained: true,
        };
        for one in answers {
            let one = one?;
            all.quiet_for = all.quiet_for.min(one.quiet_for);
            all.is_drained &= one.is_drained;
        }
        Ok(all)
    }
}

/// A node's word that it sends nothing to some replicas while the size stays at one version.
pub(crate) struct Promise {
    /// The size that the leader means to write, with the version that it must find.
    pub(crate) to: Scale,
    pub(crate) given_at: Instant,
    /// As in the [`Question`].
    pub(crate) is_under_load: bool,
    /// Whether it only stands for one that a restart may have wiped out.
    pub(crate) is_forgotten: bool,
    unrouted: Vec<Arc<Replica>>,
}

impl Promise {
    /// Unroutes the replicas beyond `to`. What an earlier promise covers stays covered.
    pub(crate) fn give(
        function: &Function,
        to: Scale,
        is_under_load: bool,
        earlier: Option<Self>,
    ) -> Self {
        let mut promise = Self {
            to,
            given_at: Instant::now(),
            is_under_load,
            is_forgotten: false,
            unrouted: earlier.map(|it| it.unrouted).unwrap_or_default(),
        };
        for replica in beyond(function, to.requested) {
            replica.set_draining(true);
            if !promise.covers(&replica) {
                promise.unrouted.push(replica);
            }
        }
        promise
    }

    /// The widest promise that this node could have given before it restarted, already lapsed.
    pub(crate) fn forgotten(function: &Function) -> Option<Self> {
        let least = function.workload().spec.replicas_min;
        let size = function
            .workload()
            .scale
            .filter(|it| it.requested > least)?;
        let mut promise = Self::give(
            function,
            Scale {
                requested: 0,
                ..size
            },
            false,
            None,
        );
        promise.given_at = promise.given_at.checked_sub(LAPSE)?;
        promise.is_forgotten = true;
        Some(promise)
    }

    fn covers(&self, replica: &Arc<Replica>) -> bool {
        self.unrouted.iter().any(|it| Arc::ptr_eq(it, replica))
    }

    /// Where any replica may be the one that stops, every open call must also be young, and so
    /// likely to end within its pod's grace period.
    pub(crate) fn is_drained(&self, function: &Function) -> bool {
        let is_at_risk = self.is_under_load
            && function.workload().picks_victims
            && function.load().is_some_and(|it| it.has_old_call());
        !is_at_risk && self.unrouted.iter().all(|it| it.open_calls() == 0)
    }

    /// Whether the leader is late, or its write would now stop a replica that is still routed.
    pub(crate) fn has_lapsed(&self, function: &Function) -> bool {
        self.given_at.elapsed() >= LAPSE
            || !beyond(function, self.to.requested).all(|it| self.covers(&it))
    }

    /// Routes to the replicas again. Those that were stopped are no longer ready, and those that
    /// `other` covers stay unrouted.
    pub(crate) fn end(self, other: Option<&Self>) {
        (self.unrouted.iter())
            .filter(|replica| !other.is_some_and(|it| it.covers(replica)))
            .for_each(|replica| replica.set_draining(false));
    }
}

/// The replicas that a size of `kept` would stop.
pub(crate) fn beyond(function: &Function, kept: u32) -> impl Iterator<Item = Arc<Replica>> + use<> {
    function.replicas().into_iter().skip(kept as usize)
}
