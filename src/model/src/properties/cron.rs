use jiff::Timestamp;
use jiff::tz::TimeZone;
use proptest::prelude::*;
use slimgate_fuzz::{mistyped, seeded, word};

use crate::Cron;

/// Their clocks change at night, at midnight, by half an hour, and by two hours.
const ZONES: &str = "UTC¦Europe/Paris¦America/Havana¦America/Santiago¦Australia/Lord_Howe¦\
    Antarctica/Troll";
const WORDS: &str = "*¦/¦-¦,¦#¦?¦L¦W¦+¦@¦1¦7¦31¦60¦255¦256¦65536¦MON¦DEC¦h";

fn valid() -> impl Strategy<Value = String> {
    let fields = [
        word("*¦0¦15¦30¦45¦*/20¦0/7¦5-59/20¦0,59"),
        word("*¦0¦1¦2¦3¦23¦*/2¦0-3¦2,14"),
        word("*¦*¦*¦1¦25-31¦L¦15W¦LW"),
        word("*¦*¦*¦*/3¦MAR-OCT"),
        word("*¦*¦*¦0¦SAT,SUN¦1-5¦0L¦7#2"),
    ];
    prop_oneof![
        9 => fields.prop_map(|fields| fields.join(" ")),
        1 => word("@hourly¦@daily¦@weekly¦@every 7s¦@every 1h30m").prop_map(String::from),
    ]
}

/// Within three hours of one of the next changes of the zone's clocks.
fn near_a_change(zone: &str, change: usize, offset: i64) -> i64 {
    let start = Timestamp::from_second(1_900_000_000).unwrap();
    let zone = TimeZone::get(zone).unwrap();
    let change = zone.following(start).nth(change);
    change.map_or(start, |it| it.timestamp()).as_second() + offset
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn searching_forwards_and_backwards_finds_the_same_times(
        text in prop_oneof![valid(), mistyped(valid(), WORDS)],
        zone in word(ZONES),
        change in 0..8_usize,
        offset in -10_800..10_800_i64,
    ) {
        let now = near_a_change(zone, change, offset);
        if let Ok(cron) = Cron::parse(&text, Some(zone)) {
            let (last, next) = (cron.latest_by(now), cron.next_after(now));
            prop_assert_eq!((last.is_some(), next.is_some()), (cron.ever_occurs(), cron.ever_occurs()));
            if let Some((last, next)) = last.zip(next) {
                prop_assert!(last <= now && now < next, "{last} {now} {next}");
                prop_assert_eq!(cron.next_after(last), Some(next));
                prop_assert_eq!(cron.latest_by(next - 1), Some(last));
                prop_assert_eq!(cron.latest_by(next), Some(next));
            }
        }
    }
}
