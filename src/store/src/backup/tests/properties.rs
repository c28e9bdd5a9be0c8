use proptest::prelude::*;
use slimgate_fuzz::{block_on, cuts, damaged, seeded};

use super::*;

fn archive() -> Vec<u8> {
    let folder = TempDir::new().unwrap();
    let (state, _) = state_after(folder.path(), vec![set("a", "value", 5), set("b", "", 0)]);
    block_on(async {
        let parts = Backup::start(7, state.view(), Arc::new(())).into_stream();
        parts.try_collect::<Vec<_>>().await.unwrap().concat()
    })
}

#[test]
fn only_the_archive_as_it_was_written_passes_however_it_is_cut() {
    let whole = archive();
    let bytes = prop_oneof![1 => Just(whole.clone()), 9 => damaged(Just(whole.clone()))];
    proptest!(seeded(500), |(bytes in bytes, cuts in cuts())| {
        let in_pieces = block_on(async { Archive::open(cuts.of(&bytes)).await?.check().await });
        prop_assert_eq!(in_pieces.is_ok(), bytes == whole);
        prop_assert_eq!(format!("{in_pieces:?}"), format!("{:?}", block_on(check(&bytes))));
    });
}
