//! The seed and the inputs that property tests share. Only tests depend on this crate.
//!
//! Random bytes seldom get past a parser's first check. So an input is either made of a grammar's
//! own words, or is a valid one with a few things changed.

mod cuts;
mod edits;
mod json;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

pub use cuts::{Cuts, Pieces, cuts};
pub use edits::{damaged, mistyped};
pub use json::altered;

/// So many cases, and the same ones in every run. `proptest!` lets `PROPTEST_CASES` and
/// `PROPTEST_RNG_SEED` replace both.
pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(7),
        // A finding is kept as a plain test, which outlasts changes to the generators.
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

/// One of `words`, which have a `¦` between them.
pub fn word(words: &'static str) -> impl Strategy<Value = &'static str> + Clone {
    prop::sample::select(Vec::from_iter(words.split('¦')))
}

/// Fewer than `most` of `words`, in any order.
pub fn soup(words: &'static str, most: usize) -> impl Strategy<Value = String> + Clone {
    prop::collection::vec(word(words), 0..most).prop_map(|words| words.concat())
}

/// Runs an async parser, which `proptest!` cannot await.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build();
    runtime.expect("a runtime can start").block_on(future)
}
