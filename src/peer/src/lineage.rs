//! What a cluster's id says of its past.
//!
//! The high half names a family: a founded cluster and all that were recovered from it. The next
//! byte counts recoveries, and the rest tells apart two that started from the same cluster.

use std::cmp::Ordering;

use crate::Error;

const FAMILY: u64 = 0xffff_ffff_0000_0000;
const RECOVERIES: u64 = 0xff00_0000;
const ONE_RECOVERY: u64 = 0x0100_0000;

/// The id of a new cluster.
pub fn founded(random: u64) -> u64 {
    (random & !RECOVERIES).max(1)
}

/// The id of a cluster that is recovered from a member of `old`.
pub fn successor(old: u64, random: u64) -> u64 {
    let recoveries = ((old & RECOVERIES) + ONE_RECOVERY).min(RECOVERIES);
    old & FAMILY | recoveries | random & !(FAMILY | RECOVERIES)
}

/// Whether the cluster began with a recovery.
pub fn is_recovered(id: u64) -> bool {
    id & RECOVERIES != 0
}

/// Refuses a peer of another cluster. A node that has none yet may talk to any.
pub(crate) fn admit(ours: Option<u64>, theirs: Option<u64>) -> Result<(), Error> {
    let Some((ours, theirs)) = ours.zip(theirs).filter(|(ours, theirs)| ours != theirs) else {
        return Ok(());
    };
    let is_family = ours & FAMILY == theirs & FAMILY;
    Err(match (theirs & RECOVERIES).cmp(&(ours & RECOVERIES)) {
        Ordering::Greater if is_family => Error::Successor,
        Ordering::Less if is_family => Error::Predecessor,
        _ => Error::OtherCluster,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_recovered_cluster_knows_its_forebears_from_its_rivals() {
        let (first, stranger) = (founded(u64::MAX), founded(u64::MAX / 3));
        let (second, rival) = (successor(first, 1), successor(first, 2));
        let third = successor(second, u64::MAX);
        assert_eq!([first, second].map(is_recovered), [false, true]);
        for (ours, theirs, verdict) in [
            (second, second, Ok(())),
            (first, second, Err(Error::Successor)),
            (first, third, Err(Error::Successor)),
            (third, first, Err(Error::Predecessor)),
            (second, rival, Err(Error::OtherCluster)),
            (stranger, second, Err(Error::OtherCluster)),
        ] {
            assert_eq!(admit(Some(ours), Some(theirs)), verdict);
        }
    }
}
