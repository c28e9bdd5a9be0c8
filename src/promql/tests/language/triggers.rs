//! A query as a trigger uses it: reduced to one number, with SlimFaas's forms.

use slimgate_promql::{EvalError, Store};

use crate::{refusal, scrape, value};

/// Two pods, scraped every 5 s for a minute. The second has three times the load of the first.
fn two_pods() -> Store {
    let mut store = Store::default();
    for second in (0..=60).step_by(5) {
        for (pod, load) in [("one", 1), ("two", 3)] {
            let calls = second * load;
            let page = format!(
                "waiting{{queue=\"a,b\"}} {}\nslots{{kind=\"x.y\"}} 10\nopen {load}\nlimit 4\n\
                 calls_total{{code=\"200\"}} {}\ncalls_total{{code=\"500\"}} {calls}\n\
                 wait_bucket{{le=\"1\"}} {second}\nwait_bucket{{le=\"2\"}} {calls}\n\
                 wait_bucket{{le=\"+Inf\"}} {calls}\n",
                load * if second == 50 { 20 } else { 2 },
                calls * 9,
            );
            scrape(&mut store, pod, second, &page).unwrap();
        }
    }
    store
}

fn check(cases: &[(&str, f64)]) {
    let store = two_pods();
    for (query, expected) in cases {
        let got = value(&store, 60, query);
        let is_right = got.as_ref().is_ok_and(|got| (got - expected).abs() < 1e-9);
        assert!(is_right, "{query} gave {got:?}, not {expected}");
    }
}

#[test]
fn each_form_that_slimfaas_accepts_works() {
    check(&[
        ("(1 + 2.) * .5 - 6 / 4", 0.0),
        (r#"waiting{queue="a,b",}"#, 8.0),
        (r#"waiting { pod =~ "o.e|none" }"#, 2.0),
        (r#"slots{kind="x\.y"}"#, 20.0),
        (r#"slots{kind=~"x\.y"}"#, 20.0),
        ("waiting{}", 8.0),
        ("rate(calls_total[30s])", 40.0),
        ("SUM(Rate(calls_total [ 1 m ]))", 40.0),
        ("sum by (code) (rate(calls_total[1m]))", 40.0),
        ("avg(rate(calls_total[1m]))", 10.0),
        (
            "min(waiting) + max(waiting) * 10 + avg(waiting) * 100",
            462.0,
        ),
        ("max by (queue) (waiting)", 6.0),
        ("sum(2) + avg by (a) (3) + min(4) + max(1 + 4)", 14.0),
        (
            "Histogram_Quantile(+0.75, sum by (le) (rate(wait_bucket[1m])))",
            1.5,
        ),
        (
            "histogram_quantile(0.75, avg by (le) (rate(wait_bucket[1m])))",
            1.5,
        ),
        ("\u{feff}sum(\r\n\twaiting\u{a0}) # comment", 8.0),
    ]);
}

#[test]
fn min_and_max_take_several_arguments_and_skip_those_without_a_value() {
    check(&[
        ("min(waiting, 100)", 8.0),
        ("MAX(waiting, 1, open)", 8.0),
        ("max(missing, 0 / 0, 3)", 3.0),
        ("min(max_over_time(waiting[1m]), 1000)", 60.0),
        ("sum(waiting) / max(min(open, 2), 1)", 4.0),
        ("sum(max(open, 1))", 4.0),
    ]);
}

#[test]
fn series_are_added_up_except_peaks_and_quantiles() {
    check(&[
        ("waiting", 8.0),
        ("MAX_OVER_TIME(waiting[1m])", 60.0),
        ("(max_over_time(waiting[1m])) / 10", 6.0),
        ("sum(max_over_time(waiting[1m]))", 80.0),
        // The pods' own quantiles are 0.75 and 1.625.
        ("histogram_quantile(0.75, rate(wait_bucket[1m]))", 1.5),
        ("1000 * histogram_quantile(0.75, wait_bucket)", 1500.0),
        (
            "max(histogram_quantile(0.75, rate(wait_bucket[1m])))",
            1.625,
        ),
    ]);
}

#[test]
fn arithmetic_matches_labels_and_falls_back_on_totals_only_in_a_slimfaas_query() {
    check(&[
        ("open / limit", 1.0),
        ("waiting / slots", 0.4),
        ("sum(waiting) + open", 12.0),
        ("max_over_time(waiting[1m]) / slots", 3.0),
        ("waiting / slots or vector(7)", 7.0),
    ]);
    for query in [
        "waiting / ignoring (pod) slots{pod='one'}",
        "abs(waiting) / slots",
    ] {
        assert_eq!(value(&two_pods(), 60, query), Err(EvalError::NoData));
    }
}

#[test]
fn a_result_without_a_finite_number_says_why() {
    let store = two_pods();
    for (query, cause) in [
        ("missing", "no data"),
        ("sum(max_over_time(missing[1m]))", "no data"),
        ("open + missing", "no data"),
        ("0 / 0", "NaN"),
        ("open / 0", "inf"),
        ("max(missing, absent_too)", "NaN"),
        (
            "histogram_quantile(0.9, sum(rate(wait_bucket[1m])))",
            "by (le)",
        ),
    ] {
        let error = value(&store, 60, query).unwrap_err();
        assert!(
            error.is_missing() && error.to_string().contains(cause),
            "{query}: {error}"
        );
    }
    assert_eq!(value(&Store::default(), 0, "1 + 1"), Ok(2.0));
}

#[test]
fn a_reset_counts_from_zero_and_a_new_pods_first_sample_adds_nothing() {
    let mut store = Store::default();
    for (second, count) in [(0, 100), (5, 110), (10, 5)] {
        scrape(&mut store, "old", second, &format!("calls_total {count}")).unwrap();
    }
    let query = "sum(rate(calls_total[15s]))";
    assert_eq!(value(&store, 10, query), Ok(1.5));
    scrape(&mut store, "new", 10, "calls_total 1e9").unwrap();
    assert_eq!(value(&store, 10, query), Ok(1.5));
}

#[test]
fn a_refusal_names_its_cause() {
    for (query, cause) in [
        (" # nothing", "empty"),
        (
            "histogram_count(rate(a[1m]))",
            "`histogram_count` needs native histograms",
        ),
        ("mad_over_time(a[1m])", "`mad_over_time` is experimental"),
        ("limitk(1, a)", "`limitk` is experimental"),
        ("a + fill(0) b", "`fill` is experimental"),
        ("rate(a[1m] anchored)", "`anchored` is experimental"),
        ("a smoothed", "`smoothed` is experimental"),
        ("rate(a[step()])", "`step` is experimental"),
        ("holt_winters(a[1m], 0.1, 0.1)", "holt_winters"),
        ("rate(a[$__rate_interval])", "`$__rate_interval`"),
        ("rate(a)", "'rate'"),
        ("sum(a[1m])", "aggregation"),
        ("a[1m]", "gives a range"),
        ("'a'", "gives a string"),
        ("sum(a", "`(` is not closed"),
        ("a b", "missing or out of place"),
        ("a{b=c}", "expected matchers"),
        ("a{b=~'(x'}", "`(x`: unclosed group"),
        ("rate(a[5min])", "`5min`"),
        ("a offset 1e300", "out of range"),
        ("a offset inf", "expected a duration"),
    ] {
        let message = refusal(query);
        assert!(message.contains(cause), "{query}: {message}");
    }
}
