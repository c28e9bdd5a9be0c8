//! Spaces out the tries to replicas that could not be sent one.

use std::collections::HashMap;
use std::time::Duration;

use slimgate_store::calls::Offer;
use tokio::time::Instant;

/// Such a replica rests for a quarter of the time that this has been so, within these bounds. For
/// a while after that, it gets one try at a time.
const SHORTEST_REST: Duration = Duration::from_millis(10);
const LONGEST_REST: Duration = Duration::from_secs(2);
const PROBATION: Duration = Duration::from_secs(5);

/// By place.
#[derive(Default)]
pub(super) struct Rests(HashMap<u64, Rest>);

struct Rest {
    since: Instant,
    until: Instant,
}

impl Rests {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Notes a try that could not be sent.
    pub(super) fn begin(&mut self, place: u64, now: Instant) {
        let (since, until) = (now, now);
        let rest = self.0.entry(place).or_insert(Rest { since, until });
        rest.until = now + ((now - rest.since) / 4).clamp(SHORTEST_REST, LONGEST_REST);
    }

    /// Notes a try that counted.
    pub(super) fn end(&mut self, place: u64) {
        if !self.is_empty() {
            self.0.remove(&place);
        }
    }

    pub(super) fn next_end(&self, now: Instant) -> Option<Instant> {
        let ends = self.0.values().map(|rest| rest.until);
        ends.filter(|&end| end > now).min()
    }

    /// For how long nothing could be sent to any of `places`.
    pub(super) fn outage(&self, mut places: impl Iterator<Item = u64>, now: Instant) -> Duration {
        let shorter = |least: Duration, place| Some(least.min(now - self.0.get(&place)?.since));
        places.try_fold(Duration::MAX, shorter).unwrap_or_default()
    }

    /// Takes the resting places out of `offer`, and limits those on probation.
    pub(super) fn restrict(&mut self, offer: &mut Offer, now: Instant) {
        self.0.retain(|_, rest| now < rest.until + PROBATION);
        offer.places.retain_mut(|place| {
            self.0.get(&place.id).is_none_or(|rest| {
                place.limit = 1;
                rest.until <= now
            })
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replica_that_always_refuses_is_tried_ever_less_often() {
        let (mut rests, start) = (Rests::default(), Instant::now());
        let (mut now, mut tries) = (start, 0);
        while now - start < Duration::from_secs(120) {
            rests.begin(7, now);
            (now, tries) = (rests.next_end(now).unwrap(), tries + 1);
        }
        assert!((60..100).contains(&tries), "{tries}");
        assert_eq!(rests.outage([7].into_iter(), now), now - start);
        // Another replica may still take the call.
        assert_eq!(rests.outage([7, 8].into_iter(), now), Duration::ZERO);
    }
}
