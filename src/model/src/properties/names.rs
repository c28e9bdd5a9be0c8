use http::HeaderMap;
use proptest::prelude::*;
use slimgate_fuzz::{mistyped, seeded, soup, word};

use crate::trace::TraceContext;
use crate::{Endpoint, HostPattern, Hosts, ToolRules};

const URL_WORDS: &str = "/¦:¦.¦@¦?¦#¦[¦]¦%¦*¦\\¦A¦80¦+";
const PARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-00f067aa0ba902b7-01";

/// Tries every length for each `*`.
fn fits(pattern: &[u8], name: &[u8]) -> bool {
    match pattern {
        [] => name.is_empty(),
        [b'*', rest @ ..] => (0..=name.len()).any(|at| fits(rest, &name[at..])),
        [first, rest @ ..] => name.first() == Some(first) && fits(rest, &name[1..]),
    }
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn an_endpoint_reaches_other_nodes_unchanged(
        text in mistyped(word("http://a.test¦https://10.0.0.7:8080/v1/¦http://[::1]:81/a"), URL_WORDS),
    ) {
        if let Ok(endpoint) = text.parse::<Endpoint>() {
            prop_assert!(endpoint.port() > 0 && !endpoint.host().is_empty());
            prop_assert_eq!(endpoint.to_string().parse(), Ok(endpoint));
        }
    }

    #[test]
    fn a_claimed_host_is_found_in_any_case_and_on_any_port(
        text in mistyped(word("app.example.test¦*.example.test."), URL_WORDS),
        ending in word("¦.¦:80¦.:443"),
    ) {
        if let Ok(pattern) = text.parse::<HostPattern>() {
            let mut hosts = Hosts::default();
            hosts.claim(&(), std::slice::from_ref(&pattern));
            let asked = pattern.to_string().replace('*', "a.b").to_uppercase() + ending;
            prop_assert!(hosts.find(asked.as_bytes()).is_some());
            let other = format!("{pattern}.other");
            prop_assert!(hosts.find(other.as_bytes()).is_none());
        }
    }

    #[test]
    fn a_tool_pattern_matches_what_trying_every_length_would(
        pattern in "[ab*]{1,6}",
        name in soup("a¦b¦é", 7),
    ) {
        let rules: ToolRules = format!("!{pattern}").parse().unwrap();
        prop_assert_eq!(rules.scopes_for(&name).is_none(), fits(pattern.as_bytes(), name.as_bytes()));
    }

    #[test]
    fn a_trace_context_is_what_its_headers_say(
        parent in prop_oneof![Just(PARENT.to_owned()), mistyped(Just(PARENT), "-¦f¦F¦0¦+")],
        state in soup("a=1¦,¦ ¦é¦b=aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa", 99),
    ) {
        let mut headers = HeaderMap::new();
        headers.insert("tracestate", state.as_bytes().try_into().unwrap());
        if let Ok(line) = parent.parse() {
            headers.insert("traceparent", line);
        }
        if let Some(context) = TraceContext::read(&headers) {
            let ids = format!("{:032x}-{:016x}", context.trace_id, context.span_id);
            prop_assert_eq!(&parent[3..52], ids);
            prop_assert!(context.state.len() <= 512);
            let is_given = |member| state.split(',').any(|it| it.trim() == member);
            prop_assert!(context.state.split_terminator(',').all(is_given));
        }
    }
}
