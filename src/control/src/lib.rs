//! The control loops. Each is a pure decision and a thin loop that observes, asks and applies.

mod consent;
mod events;
mod scale;
mod scaler;

pub use events::Events;
pub use scaler::Scaler;
