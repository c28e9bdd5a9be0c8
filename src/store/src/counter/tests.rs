use proptest::prelude::*;
use slimgate_fuzz::seeded;

use super::CounterError::*;
use super::*;

const MAX: &str = "79228162514264337593543950335";

fn add_decimal(stored: &str, by: &str) -> Result<String, CounterError> {
    Amount::Decimal(by.parse().unwrap()).add_to(stored.as_bytes())
}

#[test]
fn integers_are_a_sign_and_digits() {
    for (stored, sum) in [("+5", "6"), ("007", "8"), ("-0", "1"), ("-1", "0")] {
        assert_eq!(Amount::Integer(1).add_to(stored.as_bytes()).unwrap(), sum);
    }
    let refused = ["", " 1", "1\n", "1.0", "1e3", "\"1\"", "-", "١", MAX];
    for stored in refused.map(str::as_bytes).into_iter().chain([&[0xff][..]]) {
        assert_eq!(Amount::Integer(1).add_to(stored), Err(NotInteger));
    }
}

#[test]
fn overflow_is_refused_in_both_directions() {
    for (stored, by) in [(i64::MAX, 1), (i64::MIN, -1)] {
        let sum = Amount::Integer(by).add_to(stored.to_string().as_bytes());
        assert_eq!(sum, Err(IntegerOverflow));
    }
    assert_eq!(add_decimal(MAX, "1"), Err(DecimalOverflow));
    assert_eq!(add_decimal(MAX, "0.5"), Err(DecimalOverflow));
    assert_eq!(add_decimal(&format!("-{MAX}"), "-1"), Err(DecimalOverflow));
}

#[test]
fn decimals_are_exact_and_written_as_plain_digits() {
    let (e27, e28) = ("0".repeat(27), "0".repeat(28));
    for (stored, by, sum) in [
        ("0.1", "0.2", "0.3"),
        ("1.50", "0.5", "2"),
        (".5", "5.", "5.5"),
        ("1e3", "+1E-05", "1000.00001"),
        ("0", "-1.25E-07", "-0.000000125"),
        ("-0.5", "0.5", "0"),
        ("-0", "0e999", "0"),
        ("1e-400", "0", "0"),
        (MAX, "0.4", MAX),
        ("1e28", "0", &format!("1{e28}")),
        // Digits that do not fit are rounded half to even, when read and when added.
        ("0.5e-28", "0", "0"),
        ("1.5e-28", "0", &format!("0.{e27}2")),
        ("2.5e-28", "0", &format!("0.{e27}2")),
        ("2.5000001e-28", "0", &format!("0.{e27}3")),
        ("9.99999999999999999999999999999", "0", "10"),
        ("1e28", "0.5", &format!("1{e28}")),
        ("1e28", "1.5", &format!("1{e27}2")),
    ] {
        assert_eq!(add_decimal(stored, by).unwrap(), sum, "{stored} + {by}");
    }
}

#[test]
fn other_text_is_not_a_decimal() {
    let over = ["79228162514264337593543950336", "1e29", "1e2147483647"];
    let malformed = [
        "", ".", "-", "e1", "1e", " 1", "1\n", "1,5", "1_0", "1.2.3", "+-1",
    ];
    for stored in [&over[..], &malformed, &["NaN", "Infinity", "0x1"]].concat() {
        assert_eq!(add_decimal(stored, "1"), Err(NotDecimal), "{stored:?}");
    }
}

proptest! {
    #![proptest_config(seeded(512))]

    #[test]
    fn decimal_sums_agree_with_integer_sums(a: i64, b: i64, scale in 0..=28) {
        let sum = add_decimal(&format!("{a}e-{scale}"), &format!("{b}e-{scale}")).unwrap();
        let exact = rust_decimal::Decimal::from_i128_with_scale(
            i128::from(a) + i128::from(b),
            scale as u32,
        );
        prop_assert_eq!(sum, exact.normalize().to_string());
    }

    #[test]
    fn what_is_read_survives_the_log(text in r"[+-]?[0-9]{0,32}\.?[0-9]{0,32}(e-?[0-9]{1,2})?") {
        if let Ok(value) = text.parse::<Decimal>() {
            prop_assert_eq!(value.to_string().parse(), Ok(value));
        }
    }
}
