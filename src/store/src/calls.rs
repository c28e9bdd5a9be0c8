//! Durable queues of calls. They know nothing of HTTP: a call is bytes, and a try ends with a code.
//!
//! 1. Any node *accepts* an [`Order`], which gets the next number of its queue.
//! 2. A node makes an [`Offer`], and the log gives it *claims* within the offer's limits. It learns
//!    of them from the queue's [`Summary`], so a lost answer loses no claim.
//! 3. Any node *settles* a claim by its ticket. One that nobody settles lapses, in `upkeep`.
//! 4. An ended call is kept until its [`Retention`] ends, or the space is needed.
//!
//! The [`Runs`] of jobs are calls too. Times are the store's, in milliseconds.

pub(crate) mod command;
mod handle;
mod id;
pub(crate) mod runs;
mod status;
pub(crate) mod upkeep;

pub use self::command::{
    Acceptance, Content, Ending, Idempotency, Offer, Order, Payload, Place, Retention, Retries,
    Settlement,
};
pub use self::handle::{Page, Queues};
pub use self::id::CallId;
pub(crate) use self::id::Secret;
pub use self::runs::{Run, Runs, RunsView};
pub use self::status::{Claim, Dropped, Stage, State, Status, Summary, Totals};
pub(crate) use self::status::{Head, Holder};

/// The name of a queue. It must have no zero byte.
pub type QueueName = std::sync::Arc<str>;

/// The most that [`Content::Inline`] may hold. With a head of the usual size, that takes 128 KiB.
pub const MAX_INLINE_BYTES: usize = 120 << 10;

/// The most claims that one queue has open, whatever an offer allows.
pub const MAX_OPEN_CLAIMS: u32 = 4096;

/// The code of a try that was not settled in time, or whose node was lost.
pub const LAPSED: u16 = u16::MAX;
