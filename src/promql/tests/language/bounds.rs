//! The limits on a query's size and cost.

use std::time::Duration;

use slimgate_promql::{EvalError, Labels, Query, Scope, Store};

use crate::{read, refusal, scope, scrape, value};

fn nested(before: &str, inner: &str, after: &str, depth: usize) -> String {
    format!("{}{inner}{}", before.repeat(depth), after.repeat(depth))
}

fn one_series() -> Store {
    let mut store = Store::default();
    scrape(&mut store, "one", 0, "a 1").unwrap();
    store
}

#[test]
fn the_deepest_queries_fit_a_threads_stack() {
    let store = one_series();
    for (chain, of_chain) in [
        (nested("", "a", " + a", 256), 257.0),
        (nested("a ^ ", "a", "", 256), 1.0),
        (nested("-", "a", "", 256), 1.0),
        (nested("", "a", " or a", 256), 1.0),
    ] {
        for (before, after) in [
            ("abs(", ")"),
            ("sum(", ")"),
            ("max(0, ", ")"),
            ("topk(1, ", ")"),
        ] {
            let query = nested(before, &chain, after, 64);
            assert_eq!(value(&store, 0, &query), Ok(of_chain), "{before}");
        }
    }
    let subqueries = nested("last_over_time(", "a", "[1s:1s])", 63);
    assert_eq!(value(&store, 0, &subqueries), Ok(1.0));
}

#[test]
fn a_query_past_a_limit_is_refused() {
    let patterns =
        |pattern: &str, count| format!("a{{{}}}", format!("b=~`{pattern}`,").repeat(count));
    for (query, cause) in [
        ("a".repeat(16_385), "16384 bytes"),
        (nested("(", "a", ")", 65), "64 levels"),
        ("[".repeat(16_000), "64 levels"),
        (nested("", "1", "+1", 257), "256 operators"),
        (nested("-", "1", "", 16_000), "256 operators"),
        (format!("a[{}1]", "-".repeat(16_000)), "256 operators"),
        (patterns(".", 65), "64 regular expressions"),
        (patterns(r"(?i)\p{Any}", 17), "16 Unicode classes"),
        (
            patterns(&"(?i)[a-\u{10ffff}]".repeat(17), 1),
            "16 Unicode classes",
        ),
        (patterns(r"(?i)[a\W]", 17), "16 Unicode classes"),
        (patterns("(?si:[a[:^alpha:]])", 17), "16 Unicode classes"),
        (patterns("(?x)a", 1), "the flags are"),
        (patterns("((.{1000}){1000}){1000}", 1), "size limit"),
        (patterns(&nested("(", "a", ")", 5000), 1), "nested"),
    ] {
        let message = refusal(&query);
        assert!(message.contains(cause), "{cause}: {message}");
    }
}

#[test]
fn an_evaluation_stops_at_its_samples_or_its_time() {
    let store = one_series();
    let few_samples = Scope {
        max_samples: 10_000,
        ..scope(0)
    };
    let no_time = Scope {
        timeout: Duration::ZERO,
        ..scope(0)
    };
    for text in [
        "count_over_time(missing[100y:1ms])".to_owned(),
        nested("sum_over_time(", "vector(1)", "[10s:1s])", 30),
        nested("label_join(", "a", r#", "pod", "", "pod", "pod")"#, 60),
        nested(
            "label_replace(",
            "a",
            r#", "pod", "$1$1", "pod", "(.*)")"#,
            60,
        ),
    ] {
        let query = Query::parse(&text).unwrap();
        assert_eq!(
            query.value(&store, &few_samples),
            Err(EvalError::TooManySamples(10_000))
        );
        assert_eq!(
            query.value(&store, &no_time),
            Err(EvalError::TimedOut(Duration::ZERO))
        );
    }
}

/// With no time allowed, an evaluation succeeds only if it is too small for the clock to be read.
#[test]
fn a_query_does_no_work_on_other_owners_or_other_metrics() {
    let mut store = one_series();
    let page: String = (0..4500).map(|n| format!("a{{n=\"{n}\"}} 1\n")).collect();
    let others = read(&page).unwrap();
    store
        .append("other", "", &Labels::default(), 0, &others)
        .unwrap();
    scrape(&mut store, "two", 0, &page.replace('a', "b")).unwrap();

    let mut scope = Scope {
        timeout: Duration::ZERO,
        ..scope(0)
    };
    let query = Query::parse(r#"a{pod=~"o.*"}"#).unwrap();
    assert_eq!(query.value(&store, &scope), Ok(1.0));
    scope.owner = None;
    assert_eq!(
        query.value(&store, &scope),
        Err(EvalError::TimedOut(Duration::ZERO))
    );
}
