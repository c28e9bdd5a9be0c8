use proptest::prelude::*;
use slimgate_fuzz::{damaged, seeded};

use super::*;

/// A whole envelope, so that `body` is what gets tried.
fn around(body: &[u8]) -> Vec<u8> {
    let length = (body.len() as u32).to_be_bytes();
    [PROTOCOL.as_bytes(), &[BATCH], &length, body].concat()
}

fn sealed() -> impl Strategy<Value = Bytes> {
    prop::sample::subsequence(every_mutation(), 1..4).prop_map(|some| seal(&batch(1, some)))
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn whatever_opens_is_sealed_again_as_the_same_batch(
        payload in prop_oneof![
            damaged(sealed()),
            damaged(sealed().prop_map(|it| it.slice(HEADER..))).prop_map(|body| around(&body)),
        ],
    ) {
        let is_whole = payload.get(HEADER..).is_some_and(|body| {
            let expected = around(body);
            (0..HEADER).all(|at| at == PROTOCOL.len() || payload[at] == expected[at])
        });
        match open(&payload) {
            Ok(Opened::Batch(batch)) => {
                prop_assert!(is_whole);
                prop_assert_eq!(open(&seal(&batch)).unwrap(), Opened::Batch(batch));
            }
            Ok(Opened::Foreign { .. }) => prop_assert!(!is_whole),
            Err(_) => prop_assert!(is_whole),
        }
    }
}
