//! The settings of the status stream.

use std::time::Duration;

use super::reader::Reader;
use super::value::{boolean, decimal, milliseconds, whole};
use crate::status::Options;

const LARGEST: usize = i32::MAX as usize;
const SHORTEST_INTERVAL: Duration = Duration::from_millis(50);

#[rustfmt::skip]
pub(super) fn read(r: &mut Reader) -> Options {
    let mut s = Options::default();
    r.set("SlimFaas__EnableFront", &mut s.is_enabled, boolean);
    r.set("SlimFaas__StatusStream__StateIntervalMilliseconds", &mut s.interval, milliseconds);
    r.set("SlimFaas__StatusStream__MaxSseClients", &mut s.max_clients, whole(0..=LARGEST));
    r.set("SlimFaas__StatusStream__SubscriberChannelCapacity", &mut s.backlog, whole(0..=LARGEST));
    r.set("SlimFaas__StatusStream__RecentActivityLimit", &mut s.recent, whole(0..=LARGEST));
    r.set("SlimFaas__StatusStream__LiveActivityBatchSize", &mut s.batch, whole(0..=LARGEST));
    r.set("SlimFaas__StatusStream__MaxLiveEventsPerSecond", &mut s.events_per_second, whole(0..=LARGEST));
    r.set("SlimFaas__StatusStream__LiveEventSamplingRatio", &mut s.sampling_ratio, decimal(0.0..=1.0));
    Options {
        interval: s.interval.max(SHORTEST_INTERVAL),
        backlog: s.backlog.max(1),
        batch: s.batch.max(1),
        ..s
    }
}
