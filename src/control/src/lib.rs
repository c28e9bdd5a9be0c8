//! The control loops. Each is a pure decision and a thin loop that observes, asks and applies.

mod consent;
mod dispatch;
mod events;
mod scale;
mod scaler;

pub use dispatch::{DispatchOptions, Dispatcher, Stall, stall, status_of};
pub use events::{Events, Subscriber};
pub use scaler::Scaler;
