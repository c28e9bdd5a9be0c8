//! Seeded random pages, queries and histories.

use proptest::prelude::*;
use proptest::sample::select;
use slimgate_fuzz::{cuts, damaged, mistyped, seeded, soup, word};
use slimgate_promql::{Labels, Parser, Query, Scope, ScrapeLimits, Store, StoreLimits};

use crate::{OWNER, read, scope, scrape, wanted};

const PAGE: &str = "# TYPE a counter\r\na_total{b=\"c\\n\",d=\"\",} 1.5e3 17 # {id=\"x\"} 1\n\
    {\"a.b\",\"c.d\"=\"é\"} +Inf\nb -0\n# EOF";
const PAGE_WORDS: &str = "a¦a{b=\"¦\"} 1\n¦a 1\n¦{¦}¦\"¦\\¦=¦,¦ ¦\n¦\r¦#¦1¦NaN¦é¦\u{feff}";
const QUERY_WORDS: &str = "a¦ ¦(¦)¦[¦]¦{¦}¦[1m]¦:¦,¦\"¦'¦`¦\\¦=~¦=¦+¦-¦^¦@¦ offset ¦ or ¦ by ¦max¦sum¦\
    rate¦0¦1¦0x¦e¦.¦_¦1e999¦99999999999y¦inf¦nan¦5m¦é¦#¦\n¦$¦\0";
const PATTERN_WORDS: &str = r"a¦é¦\¦Q¦E¦p¦x¦d¦W¦b¦[¦]¦[:¦:]¦^¦-¦{¦}¦1¦,¦(¦)¦(?i)¦|¦*¦.¦&¦<";

const SCALARS: &str = "0¦1¦-1¦0.5¦NaN¦Inf¦-Inf¦1e308¦time()¦scalar(sum(a))";
const LEAVES: &str = "a¦b_bucket¦{pod='x'}¦missing¦a offset -290y¦a @ 1e300¦a @ -1e300 offset 290y¦\
    a @ end()¦vector(S)¦rate(a[1m])¦deriv(a[290y])¦irate(b_bucket[1m])¦hour()";
/// `V` and `W` are vectors, and `S` is a scalar.
const FORMS: &str = "-(V)¦(V) % S¦S < (V)¦(V) / (W)¦(V) > bool on (pod) group_left (le) (W)¦\
    (V) ^ ignoring (le) group_right () (W)¦(V) or (W)¦(V) unless on () (W)¦vector(max(V, W, S))¦\
    avg by (le) (V)¦stddev without (pod) (V)¦topk(S, V)¦quantile(S, V)¦count_values('le', V)¦\
    histogram_quantile(S, V)¦histogram_fraction(S, 2, V)¦clamp(V, S, 1)¦round(V, S)¦sort(V)¦\
    day_of_year(V)¦timestamp(V)¦absent(V)¦label_replace(V, 'le', '$1', 'pod', '(.*)')¦\
    increase((V)[20s:5s])¦predict_linear((V)[9s:3s] @ 1e300, S)¦quantile_over_time(S, (V)[290y:99y])";

fn valid_query() -> impl Strategy<Value = String> {
    let filled = move |forms| {
        (word(forms), word(SCALARS)).prop_map(|(form, scalar)| form.replace('S', scalar))
    };
    filled(LEAVES).prop_recursive(4, 12, 2, move |inner| {
        (filled(FORMS), inner.clone(), inner)
            .prop_map(|(form, v, w)| form.replace('V', &v).replace('W', &w))
    })
}

fn evaluate(query: &Query, at: i64) {
    let mut store = Store::default();
    for (second, pod) in [(0, "x"), (5, "y"), (5, "x"), (10, "x"), (10, "y")] {
        let page = format!(
            "a {}\nb_bucket{{le=\"1\"}} 9\nb_bucket{{le=\"+Inf\"}} {second}",
            7 - second
        );
        scrape(&mut store, pod, second, &page).unwrap();
    }
    let scope = Scope {
        at,
        max_samples: 10_000,
        ..scope(0)
    };
    assert!(query.value(&store, &scope).ok().is_none_or(f64::is_finite));
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn a_page_reads_the_same_however_it_is_cut(
        page in prop_oneof![
            soup(PAGE_WORDS, 12).prop_map(String::into_bytes),
            mistyped(Just(PAGE), PAGE_WORDS).prop_map(String::into_bytes),
            damaged(Just(PAGE)),
        ],
        cuts in cuts(),
    ) {
        let everything = wanted(r#"{__name__!=""}"#);
        let mut parser = Parser::new(&everything, ScrapeLimits::default());
        let fed = cuts.of(&page).try_for_each(|piece| parser.feed(&piece));
        prop_assert_eq!(fed.and_then(|()| parser.finish()), read(&page));
    }

    #[test]
    fn any_label_value_can_be_scraped_and_then_selected(text in "[^\\x00]{1,12}|[\\\\\"\nn'`]{1,6}") {
        let escaped = text.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n");
        let series = format!("a{{b=\"{escaped}\"}}");
        let page = format!("{series} 1");
        prop_assert_eq!(read(&page).unwrap().iter().next().unwrap().0.get("b").to_owned(), text);
        let mut store = Store::default();
        scrape(&mut store, "x", 0, &page).unwrap();
        prop_assert_eq!(crate::value(&store, 0, &series), Ok(1.0));
    }

    #[test]
    fn no_text_panics_as_a_query(text in prop_oneof![
        soup(QUERY_WORDS, 10),
        soup(QUERY_WORDS, 4).prop_map(|range| format!("rate(a[{range}])")),
        soup(QUERY_WORDS, 4).prop_map(|rest| format!("a offset {rest}")),
        soup(PATTERN_WORDS, 8).prop_map(|pattern| format!("a{{pod=~`{pattern}`}}")),
        mistyped(valid_query(), QUERY_WORDS),
        any::<String>(),
    ]) {
        if let Ok(query) = Query::parse(&text) {
            evaluate(&query, 10_000);
        }
    }

    #[test]
    fn a_valid_query_parses_and_ends_at_any_time(
        text in valid_query(),
        at in select(vec![10_000, 10_000, 12_345, 0, i64::MIN, i64::MAX]),
    ) {
        evaluate(&Query::parse(&text).unwrap(), at);
    }

    #[test]
    fn the_store_keeps_its_bounds(
        steps in prop::collection::vec((0..6_u8, 0..3_u8, 0..16_u8, -2..9_i64), 0..30),
    ) {
        let limits = StoreLimits {
            retention: std::time::Duration::from_secs(20),
            points_per_series: 3,
            series: 5,
        };
        let mut store = Store::new(limits);
        let mut second = 0;
        for (action, pod, metrics, wait) in steps {
            second += wait;
            let (pod, at) = (pod.to_string(), second * 1000);
            match action {
                0 => store.mark_stale(OWNER, &pod, at),
                1 => store.expire(at),
                2 => _ = store.record(&pod, &Labels::metric("gauge", []), at, Some(1.0)),
                3 => store.remove_owner(&pod),
                _ => {
                    let present = (0..4).filter(|bit| metrics >> bit & 1 == 1);
                    let page: String = present.map(|bit| format!("m{bit} 1\n")).collect();
                    let fitted = scrape(&mut store, &pod, second, &page).is_ok();
                    let count = format!("count({{pod='{pod}'}}) or vector(0)");
                    let seen = crate::value(&store, second, &count).unwrap();
                    prop_assert!(!fitted || seen >= f64::from(metrics.count_ones()));
                }
            }
            let counts = store.counts();
            prop_assert!(counts.series <= 5 && counts.points <= counts.series * 3);
            prop_assert_eq!(store.is_empty(), counts.series == 0);
        }
    }
}
