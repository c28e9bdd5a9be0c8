//! The wrapping that tells our commands from any other payload in the log.
//!
//! `SLDC/1`, a command id (one byte), the body's length (four bytes, big-endian), the body.

use std::io;

use bytes::Bytes;

use crate::command::Batch;

/// The name of the command format. A release that changes the format changes the name.
pub const PROTOCOL: &str = "SLDC/1";

const BATCH: u8 = 1;
const HEADER: usize = PROTOCOL.len() + 5;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Opened {
    Batch(Batch),
    /// Not an envelope, or not a whole one. Every node skips it alike.
    Foreign {
        command_id: Option<u8>,
    },
}

pub(crate) fn seal(batch: &Batch) -> Bytes {
    let size: usize = batch.mutations.iter().map(|one| one.size()).sum();
    let mut bytes = Vec::with_capacity(HEADER + 64 + size);
    bytes.extend(PROTOCOL.as_bytes());
    bytes.extend([BATCH, 0, 0, 0, 0]);
    rmp_serde::encode::write(&mut bytes, batch).expect("a batch can be written to memory");
    let length = (bytes.len() - HEADER) as u32;
    bytes[HEADER - 4..HEADER].copy_from_slice(&length.to_be_bytes());
    bytes.into()
}

/// Fails on a whole envelope whose command this release does not know. Another node may know it,
/// so skipping it would let their states part.
pub(crate) fn open(payload: &[u8]) -> io::Result<Opened> {
    let Some(&[command_id, a, b, c, d, ref body @ ..]) = payload.strip_prefix(PROTOCOL.as_bytes())
    else {
        return Ok(Opened::Foreign { command_id: None });
    };
    if u32::from_be_bytes([a, b, c, d]) as usize != body.len() {
        let command_id = Some(command_id);
        return Ok(Opened::Foreign { command_id });
    }
    // The decoder's own message is left out: it may quote a stored value.
    match rmp_serde::from_slice(body) {
        Ok(batch) if command_id == BATCH => Ok(Opened::Batch(batch)),
        _ => Err(io::Error::new(
            io::ErrorKind::Unsupported,
            "the log holds a command that this release does not know; run the release that wrote it",
        )),
    }
}

#[cfg(test)]
mod tests {
    mod properties;

    use proptest::prelude::*;
    use slimgate_fuzz::seeded;

    use super::*;
    use crate::command::Mutation;
    use crate::counter::Amount;
    use crate::testing::{batch, hex, key, only_if, set};
    use crate::{Revisions, Space, Ttl};

    fn every_mutation() -> Vec<Mutation> {
        let add = |amount, ttl| Mutation::Add {
            key: key("n"),
            amount,
            ttl: Ttl::new(ttl),
        };
        let (space, candidate) = (Space::Sets, "t".into());
        vec![
            set("a", "v", 0),
            set("a", "", 1000),
            Mutation::Delete { key: key("a") },
            add(Amount::Integer(-5), 0),
            add(Amount::Decimal("1.50".parse().unwrap()), 7),
            Mutation::Sweep { space, limit: 8 },
            Mutation::MintAdminToken { candidate },
            only_if(
                "a",
                Some(Revisions::OneOf(vec![5, 300])),
                Some(Revisions::Any),
                set("a", "v", 0),
            ),
            Mutation::Sweep {
                space: Space::Hashsets,
                limit: 8,
            },
        ]
    }

    #[test]
    fn commands_keep_their_bytes() {
        let batch = batch(3, every_mutation());
        let sealed = seal(&batch);
        let golden = concat!(
            "534c44432f3101000000d495090203679981a35365749392a453657473a161c40176c081a3536574",
            "9392a453657473a161c400cd03e881a644656c6574659192a453657473a16181a34164649392a453",
            "657473a16e81a7496e7465676572fbc081a34164649392a453657473a16e81a7446563696d616ca3",
            "312e350781a5537765657092a4536574730881ae4d696e7441646d696e546f6b656e91a17481a249",
            "669392a453657473a1619281a54f6e654f669205cd012ca3416e7981a35365749392a453657473a1",
            "61c40176c081a5537765657092a8486173687365747308",
        );
        assert_eq!(hex(&sealed), golden);
        assert_eq!(open(&sealed).unwrap(), Opened::Batch(batch));
    }

    #[test]
    fn an_envelope_of_the_wrong_length_or_protocol_is_foreign() {
        let sealed = seal(&batch(1, every_mutation()));
        let cut = (0..sealed.len()).map(|end| sealed[..end].to_vec());
        let others = [
            [&sealed[..], &[0]].concat(),
            [b"SLDC/2", &sealed[6..]].concat(),
        ];
        for payload in cut.chain(others) {
            assert!(matches!(open(&payload), Ok(Opened::Foreign { .. })));
        }
    }

    #[test]
    fn an_unknown_command_in_a_whole_envelope_is_an_error() {
        let sealed = seal(&batch(1, every_mutation()));
        let variant = sealed.windows(5).position(|name| name == b"Sweep").unwrap();
        for at in [PROTOCOL.len(), variant] {
            let mut payload = sealed.to_vec();
            payload[at] += 1;
            let error = open(&payload).unwrap_err();
            assert_eq!(error.kind(), io::ErrorKind::Unsupported);
        }
    }

    proptest! {
        #![proptest_config(seeded(64))]

        #[test]
        fn size_is_an_upper_bound(name in "[a-z]{1,200}", length in 0..70_000_usize) {
            let amount = Amount::Decimal("-7.9228162514264337593543950335".parse().unwrap());
            let add = Mutation::Add { key: key(&name), amount, ttl: Some(Ttl::MAX) };
            let many = || Some(Revisions::OneOf(vec![u64::MAX; length % 100]));
            let guarded = only_if(&name, many(), many(), add.clone());
            for mutation in [set(&name, vec![0xff; length], u64::MAX), add, guarded] {
                prop_assert!(rmp_serde::to_vec(&mutation).unwrap().len() <= mutation.size());
            }
        }
    }
}
