//! Counters.

use futures_util::future::join_all;

use super::{expiry, list, post, read, setup, write};
use crate::support::eventually;

const MAX_DECIMAL: &str = "79228162514264337593543950335";

#[tokio::test]
async fn a_counter_starts_at_zero_and_stores_the_text_that_it_returns() {
    let gateway = setup().start().await;
    for (command, result) in [
        ("incr", "1"),
        ("decr", "0"),
        ("incrby?by=10", "10"),
        ("incrby?by=0", "10"),
        ("incrby?by=+5", "15"),
        ("incrby?by=-20", "-5"),
        ("decrby?by=3", "-8"),
        ("decrby?by=-8", "0"),
        ("incrbyfloat?by=0.1", "0.1"),
        ("incrbyfloat?by=.2", "0.3"),
        ("incrbyfloat?by=0.3-", "0"),
        ("incrbyfloat?by=1E-05", "0.00001"),
        ("incrbyfloat?by=-1e-5", "0"),
        ("incrbyfloat?by=1.5e+2", "150"),
        ("incrbyfloat?by=%201.50%20", "151.5"),
        ("incrbyfloat?by=%2B0.5", "152"),
        ("incr", "153"),
    ] {
        let reply = post(&gateway, &format!("/n/{command}"), "ignored").await;
        assert_eq!((reply.status, reply.text()), (200, result), "{command}");
        let media_type = reply.header("content-type").unwrap();
        assert!(media_type.starts_with("text/plain"));
        assert_eq!(read(&gateway, "n").await.unwrap(), result);
    }
}

#[tokio::test]
async fn a_conflict_leaves_value_and_expiry_as_they_were() {
    let gateway = setup().start().await;
    let (max, min) = ("9223372036854775807", "-9223372036854775808");
    let decrement_by_min = format!("decrby?by={min}&");
    for (stored, command, detail) in [
        ("", "incr?", "Value is not an integer."),
        ("1.0", "decr?", "Value is not an integer."),
        ("1\n", "incrby?by=1&", "Value is not an integer."),
        (max, "incr?", "Integer increment overflow."),
        (min, "decr?", "Integer increment overflow."),
        ("-1", &decrement_by_min, "Integer decrement overflow."),
        ("1,5", "incrbyfloat?by=1&", "Value is not a decimal number."),
        ("NaN", "incrbyfloat?by=1&", "Value is not a decimal number."),
        (
            MAX_DECIMAL,
            "incrbyfloat?by=1&",
            "Decimal increment overflow.",
        ),
    ] {
        write(&gateway, "/n?ttl=3600000", stored).await;
        let before = expiry(&gateway, "n").await;
        let reply = post(&gateway, &format!("/n/{command}ttl=1"), "").await;
        assert_eq!(reply.refusal(409), detail);
        assert_eq!(reply.json()["title"], "Key/value command failed");
        assert_eq!(read(&gateway, "n").await.unwrap(), stored);
        assert_eq!(expiry(&gateway, "n").await, before);
    }
}

#[tokio::test]
async fn the_first_fault_of_a_request_is_the_one_reported() {
    let gateway = setup().start().await;
    for (rest, status, start) in [
        ("/n/incrby", 400, "Missing by."),
        ("/n/decrby?by=", 400, "Missing by."),
        ("/n/incrbyfloat", 400, "Missing by."),
        ("/n/incrby?by=1.0", 400, "Invalid by."),
        ("/n/incrby?by=1e3", 400, "Invalid by."),
        ("/n/incrby?by=9223372036854775808", 400, "Invalid by."),
        ("/n/incrbyfloat?by=1,5", 400, "Invalid by."),
        ("/n/incrbyfloat?by=NaN", 400, "Invalid by."),
        ("/n/incrbyfloat?by=1e29", 400, "Invalid by."),
        ("/n/incrbyfloat?by=-1-", 400, "Invalid by."),
        ("/b:d/incrby?ttl=x", 400, "Invalid ttl."),
        ("/b:d/incrby?ttl=0", 400, "Missing by."),
        ("/b:d/incrby?by=1&ttl=0", 400, "Invalid id."),
        ("/b:d/decrby?by=-9223372036854775808&ttl=0", 409, "Integer"),
    ] {
        let detail = post(&gateway, rest, "").await.refusal(status);
        assert!(detail.starts_with(start), "{rest}: {detail}");
    }
    assert_eq!(list(&gateway).await, []);
}

#[tokio::test]
async fn a_counter_keeps_its_expiry_unless_given_another() {
    let gateway = setup().start().await;
    write(&gateway, "/n/incr?ttl=7200000", "").await;
    let first = expiry(&gateway, "n").await;
    write(&gateway, "/n/incrbyfloat?by=1", "").await;
    assert_eq!(expiry(&gateway, "n").await, first);
    write(&gateway, "/n/incr?ttl=3600000", "").await;
    assert!((0..first).contains(&expiry(&gateway, "n").await));

    write(&gateway, "/n/incr?ttl=20", "").await;
    let starts_over = async || write(&gateway, "/n/incr", "").await == "1";
    eventually("the counter expires", starts_over).await;
    assert_eq!(expiry(&gateway, "n").await, -1);
}

#[tokio::test]
async fn concurrent_callers_each_get_their_own_result() {
    let gateway = setup().start().await;
    let callers = (0..40).map(async |_| {
        let mut connection = gateway.connect().await;
        let mut results = Vec::<u32>::new();
        for _ in 0..25 {
            let reply = connection.send(gateway.post("/data/sets/n/incr")).await;
            results.push(reply.text().parse().unwrap());
        }
        assert!(results.is_sorted());
        results
    });
    let mut results = join_all(callers).await.concat();
    results.sort_unstable();
    assert!(results.into_iter().eq(1..=1000));
    let metric = async |name| gateway.metric(name, &[]).await;
    let batches = metric("slimdata_command_batch_raft_total").await;
    assert!(batches < metric("slimdata_command_batch_operations_total").await);
}
