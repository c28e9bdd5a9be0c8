//! The control loops. Each is a pure decision and a thin loop that observes, asks and applies.

mod consent;
mod scale;
mod scaler;

pub use scaler::Scaler;
