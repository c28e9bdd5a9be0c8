//! Reading the Prometheus text format and OpenMetrics.

use slimgate_promql::{Parser, Scrape, ScrapeError, ScrapeLimits};

use crate::{read, wanted};

fn lines(scrape: &Scrape) -> Vec<String> {
    let line = |(labels, value)| format!("{labels} {value}");
    scrape.iter().map(line).collect()
}

#[test]
fn both_formats_are_read_without_their_timestamps_and_exemplars() {
    let page = r##"# HELP calls_total Calls, with a "quote and a \n.
# TYPE calls counter
# UNIT calls seconds
calls_total 1.5e3 1700000000000
calls_total{b="2",a="1"} -2 1700000000.5 # {trace_id="x y"} 1 1700000000
	 spaced { a = "1" , }	+3

odd:name{a="q\"\\\n\d} # ,é",empty=""} 4 # {id="1"} 1
{"http.requests","url.path"="/"} 5
bare{}6
gone NaN
gone{a="1"} +Inf
gone{a="2"} -inf
# EOF
"##;
    let expected = [
        "calls_total{} 1500",
        r#"calls_total{a="1", b="2"} -2"#,
        r#"spaced{a="1"} 3"#,
        r#"odd:name{a="q\"\\\n\\d} # ,é"} 4"#,
        r#"http.requests{url.path="/"} 5"#,
        "bare{} 6",
    ];
    assert_eq!(lines(&read(page).unwrap()), expected);
    let from_windows = format!("\u{feff}{}", page.replace('\n', "\r\n"));
    assert_eq!(lines(&read(from_windows).unwrap()), expected);
}

#[test]
fn only_what_a_query_can_select_is_kept() {
    let wanted = wanted(r#"a + {__name__=~"b|c"} + {__name__=~"go_.*", __name__!="go_gc"}"#);
    assert_eq!(Vec::from_iter(wanted.names()), ["a", "b", "c"]);
    let mut parser = Parser::new(&wanted, ScrapeLimits::default());
    let page = b"a 1\naa 2\nc 3\ngo_gc 4\ngo_threads 5\n{\"d\"} 6\nother{broken \xff\n";
    parser.feed(page).unwrap();
    assert_eq!(
        lines(&parser.finish().unwrap()),
        ["a{} 1", "c{} 3", "go_threads{} 5"]
    );
}

#[test]
fn a_malformed_line_is_named() {
    for (line, cause) in [
        (&b"<html>"[..], "does not start with a name"),
        (b"a", "no value"),
        (b"a-b 1", "no value"),
        (b"a 1,5", "not a number"),
        (b"a 1 2 3", "not a timestamp"),
        (b"a{b=1} 1", "double quotes"),
        (b"a{b=\"1} 1", "not closed"),
        (b"a{b=\"1\" 1", "closing brace"),
        (b"a{b=\"1\",b=\"2\"} 1", "twice"),
        (b"a{b=\"\xff\"} 1", "UTF-8"),
        (b"{b=\"1\"} 1", "no metric name"),
    ] {
        let message = read([b"fine 1\n", line].concat()).unwrap_err().to_string();
        assert!(
            message.starts_with("line 2 ") && message.contains(cause),
            "{message}"
        );
    }
}

#[test]
fn each_limit_allows_its_value_and_no_more() {
    let wanted = wanted("a");
    let limits = ScrapeLimits {
        response_bytes: 30,
        line_bytes: 10,
        series: 2,
    };
    let feed = |page: &str| {
        let mut parser = Parser::new(&wanted, limits);
        page.as_bytes()
            .chunks(4)
            .try_for_each(|piece| parser.feed(piece))
    };
    assert_eq!(feed(&"\n".repeat(30)), Ok(()));
    assert_eq!(
        feed(&"\n".repeat(31)),
        Err(ScrapeError::ResponseTooLarge(30))
    );
    assert_eq!(feed("# 34567890\n"), Ok(()));
    assert_eq!(feed("# 345678901"), Err(ScrapeError::LineTooLong(10)));
    assert_eq!(feed("a 1\nb 1\na{b=\"\"} 1\n"), Ok(()));
    assert_eq!(feed("a 1\na 2\na 3\n"), Err(ScrapeError::TooManySeries(2)));
}
