//! What the rate limit remembers.

use std::net::Ipv4Addr;

use slimgate_layers::model::{Caller, Catalog};
use slimgate_layers::rate_limit::{MAX_CALLERS, RateLimitLayer};

use super::{publish, request};

#[test]
fn a_crowd_pushes_out_quiet_callers_and_not_a_busy_one() {
    let catalog = Catalog::default();
    let limit = (
        "SlimGate/RateLimit",
        r#"{"PerSecond":0.0001,"By":"address"}"#,
    );
    let function = publish(&catalog, "f", &[limit], &[]);
    let (layer, anyone) = (
        RateLimitLayer::new(catalog),
        *Caller::of(&request("GET /", &[])),
    );
    let passes = |number: usize| {
        let address = Ipv4Addr::from_bits(number as u32).into();
        layer
            .count(&function, &Caller { address, ..anyone }, None)
            .is_ok()
    };
    let crowd = 1..MAX_CALLERS + 5000;
    assert!(passes(0));
    for number in crowd.clone() {
        assert!(passes(number));
        assert!(number % 100 != 0 || !passes(0));
    }
    assert!(crowd.rev().any(passes), "nobody was forgotten");
}
