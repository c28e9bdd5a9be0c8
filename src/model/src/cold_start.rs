//! How long a function took to wake. Every node sees the same updates, so each can tell by itself.

use std::collections::VecDeque;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use crate::Workload;

const KEPT: usize = 20;

/// One start from no replicas.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ColdStart {
    /// When a replica was ready.
    pub ended: Timestamp,
    /// How long after it was asked for.
    pub took: Duration,
}

#[derive(Debug, Default)]
pub(crate) struct ColdStarts {
    began: Option<Instant>,
    pub(crate) latest: VecDeque<ColdStart>,
}

impl ColdStarts {
    pub(crate) fn follow(&mut self, before: &Workload, after: &Workload) {
        if after.requested() == 0 {
            self.began = None;
        } else if before.scale.is_some_and(|it| it.requested == 0) {
            self.began = Some(Instant::now());
        }
        if let Some(began) = (self.began).take_if(|_| after.replicas.iter().any(|it| it.ready)) {
            if self.latest.len() == KEPT {
                self.latest.pop_front();
            }
            let (ended, took) = (Timestamp::now(), began.elapsed());
            self.latest.push_back(ColdStart { ended, took });
        }
    }
}
