//! The id of a call.

use std::fmt;

use serde::{Deserialize, Serialize};

const NUMBER_BITS: u64 = (1 << 48) - 1;

/// The 74 random bits of an id, as they lie in a UUID of version 8.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Secret(pub(crate) u16, pub(crate) u64);

impl Secret {
    pub(crate) fn generate() -> Self {
        // A cryptographic generator that the system seeds, so that an id costs no system call.
        let bits: u128 = rand::random();
        Self(0x8000 | (bits >> 116) as u16, 1 << 63 | bits as u64 >> 2)
    }

    /// Laid over the number, so that ids differ from their first digit, as people expect.
    fn mask(self) -> u64 {
        self.1.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 16
    }
}

/// A call's number, by which it is stored in order, and a secret, without which it is not shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallId {
    /// Counts the calls of its queue.
    pub number: u64,
    pub(crate) secret: Secret,
}

impl CallId {
    /// Reads the dashed UUID that an id is displayed as.
    pub fn parse(text: &str) -> Option<Self> {
        let bits = u128::from_str_radix(&text.replace('-', ""), 16).ok()?;
        let secret = Secret((bits >> 64) as u16, bits as u64);
        let number = ((bits >> 80) as u64 ^ secret.mask()) & NUMBER_BITS;
        Some(Self { number, secret }).filter(|id| id.to_string().eq_ignore_ascii_case(text))
    }
}

impl fmt::Display for CallId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Secret(middle, low) = self.secret;
        let high = (self.number ^ self.secret.mask()) & NUMBER_BITS;
        let (a, b, d, e) = (high >> 16, high as u16, low >> 48, low & NUMBER_BITS);
        write!(f, "{a:08x}-{b:04x}-{middle:04x}-{d:04x}-{e:012x}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_a_uuid_that_gives_its_number_back() {
        for number in [0, 1, NUMBER_BITS] {
            let secret = Secret::generate();
            let id = CallId { number, secret };
            let text = id.to_string();
            assert_eq!((text.len(), &text[14..15]), (36, "8"));
            assert!("89ab".contains(&text[19..20]), "{text}");
            assert_eq!(CallId::parse(&text.to_uppercase()), Some(id));
            assert_eq!(CallId::parse(&text.replace('-', "")), None);
        }
    }
}
