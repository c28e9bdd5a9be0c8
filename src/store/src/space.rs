//! How much may be stored.
//!
//! The `account` is part of the state, and decides in `apply`. The leader stamps the limits into
//! each entry, so that every node decides alike.

mod account;
mod volumes;

pub use self::account::Full;
pub(crate) use self::account::{Account, Kind, Limits, file_cost, row_cost};
pub(crate) use self::volumes::Volumes;
