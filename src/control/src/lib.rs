//! The control loops. Each is a pure decision and a thin loop that observes, asks and applies.

mod consent;
pub mod cron;
mod dispatch;
mod events;
mod jobs;
mod kafka;
mod scale;
mod scaler;

pub use dispatch::{
    DispatchOptions, Dispatcher, QUEUE_GAUGES, Stall, queue_events, stall, status_of,
};
pub use events::{Events, Subscriber};
pub use jobs::{Jobs, RunKey, RunStatus, RunView};
pub use kafka::{Kafka, KafkaOptions, KafkaSasl, KafkaTls, LoadTls};
pub use scaler::{Explanation, Fetch, Inquiry, InquiryError, SamplerOptions, Scaler};
pub use slimgate_promql::ScrapeLimits;
