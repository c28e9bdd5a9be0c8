use proptest::prelude::*;
use slimgate_fuzz::{block_on, damaged, seeded};

use super::*;

#[test]
fn a_damaged_log_is_refused_untouched_or_loses_only_its_end() {
    let entries = entries(4, 10);
    let log = block_on(Written::new(&entries));
    proptest!(seeded(200), |(bytes in damaged(Just(log.bytes.clone())))| {
        match log.reopen_as(&bytes) {
            Ok(kept) => {
                prop_assert!(entries.starts_with(&kept));
                prop_assert!(kept == entries || !bytes.starts_with(&log.bytes));
                prop_assert_eq!(read_back(log.folder.path()).unwrap(), kept);
            }
            Err(error) => {
                prop_assert_eq!(error.kind(), io::ErrorKind::InvalidData);
                prop_assert_eq!(fs::read(&log.file).unwrap(), bytes);
            }
        }
    });
}
