//! Arithmetic on stored text.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Why a counter was left as it was.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum CounterError {
    /// The stored text is not a signed 64-bit integer.
    #[error("Value is not an integer.")]
    NotInteger,
    /// The sum does not fit in 64 bits.
    #[error("Integer increment overflow.")]
    IntegerOverflow,
    /// The stored text is not a [`Decimal`].
    #[error("Value is not a decimal number.")]
    NotDecimal,
    /// The sum does not fit in a [`Decimal`].
    #[error("Decimal increment overflow.")]
    DecimalOverflow,
}

/// What is added to a counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Amount {
    Integer(i64),
    Decimal(Decimal),
}

impl Amount {
    /// The text that replaces `stored`.
    pub(crate) fn add_to(self, stored: &[u8]) -> Result<String, CounterError> {
        fn parse<T: FromStr>(stored: &[u8]) -> Option<T> {
            str::from_utf8(stored).ok()?.parse().ok()
        }
        match self {
            Self::Integer(by) => {
                let value: i64 = parse(stored).ok_or(CounterError::NotInteger)?;
                let sum = value.checked_add(by);
                Ok(sum.ok_or(CounterError::IntegerOverflow)?.to_string())
            }
            Self::Decimal(by) => {
                let value: Decimal = parse(stored).ok_or(CounterError::NotDecimal)?;
                let sum = value.0.checked_add(by.0).map(Decimal);
                Ok(sum.ok_or(CounterError::DecimalOverflow)?.to_string())
            }
        }
    }
}

/// A base-10 number with a 96-bit coefficient and up to 28 digits after the point.
///
/// It is read with an optional sign, point and exponent, and written as plain digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Decimal(rust_decimal::Decimal);

/// The text is not a [`Decimal`], or is out of its range.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("not a decimal number")]
pub struct InvalidDecimal;

const MAX_SCALE: i64 = 28;
const MAX_DIGITS: i64 = 29;

// The library's own parser takes underscores, rounds halves up and refuses small exponents.
impl FromStr for Decimal {
    type Err = InvalidDecimal;

    fn from_str(text: &str) -> Result<Self, InvalidDecimal> {
        let (number, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let exponent: i32 = exponent.parse().map_err(|_| InvalidDecimal)?;
        let unsigned = number.strip_prefix(['+', '-']).unwrap_or(number);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let digits = [whole, fraction].concat();
        if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err(InvalidDecimal);
        }
        let digits = digits.trim_start_matches('0').as_bytes();
        if digits.is_empty() {
            return Ok(Self(rust_decimal::Decimal::ZERO));
        }
        let sign = if number.starts_with('-') { -1 } else { 1 };
        let before_point = digits.len() as i64 - fraction.len() as i64 + i64::from(exponent);
        // Keep as many digits after the point as the coefficient has room for.
        (0..=MAX_SCALE.min(MAX_DIGITS - before_point))
            .rev()
            .find_map(|scale| {
                let coefficient = sign * round_to(digits, before_point + scale);
                rust_decimal::Decimal::try_from_i128_with_scale(coefficient, scale as u32).ok()
            })
            .map(|value| Self(value.normalize()))
            .ok_or(InvalidDecimal)
    }
}

/// The first `count` of `digits`, padded with zeros or rounded half to even.
fn round_to(digits: &[u8], count: i64) -> i128 {
    let Ok(count) = usize::try_from(count) else {
        return 0;
    };
    let digit = |at| digits.get(at).map_or(0, |byte| i128::from(byte - b'0'));
    let kept = (0..count).fold(0, |sum, at| sum * 10 + digit(at));
    let past_half = digits.iter().skip(count + 1).any(|&byte| byte != b'0');
    let up = digit(count) > 5 || (digit(count) == 5 && (past_half || kept % 2 == 1));
    kept + i128::from(up)
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.normalize().fmt(f)
    }
}

impl TryFrom<String> for Decimal {
    type Error = InvalidDecimal;

    fn try_from(text: String) -> Result<Self, InvalidDecimal> {
        text.parse()
    }
}

impl From<Decimal> for String {
    fn from(value: Decimal) -> Self {
        value.to_string()
    }
}

#[cfg(test)]
mod tests;
