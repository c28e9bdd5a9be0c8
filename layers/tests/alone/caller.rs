//! Who is internal.

use std::sync::Arc;

use slimgate_layers::Check;
use slimgate_layers::caller::CallerLayer;
use slimgate_layers::model::{Caller, Catalog, Peer, Request, Tags};

use crate::{publish, request};

const GATEWAY: &str = "10.1.0.9";

fn layer(local: bool) -> CallerLayer {
    let catalog = Catalog::default();
    publish(&catalog, "trusted", &[], &["10.0.0.1"]);
    publish(
        &catalog,
        "untrusted",
        &[("SlimFaas/DefaultTrust", "Untrusted")],
        &["10.0.0.2"],
    );
    CallerLayer {
        catalog,
        internal_networks: Arc::new(["10.1.0.0/16".parse().expect("a network")]),
        trusted_proxies: Arc::new(["10.1.9.0/24".parse().expect("a network")]),
        named_origins: Arc::new(["*".into(), "https://app.test".into()]),
        local,
        admin_token: Arc::new("s3cret".to_owned().into()),
    }
}

fn identified(layer: &CallerLayer, remote: &str, mut request: Request) -> Request {
    let [remote, local] = [remote, GATEWAY].map(|it| it.parse().expect("an address"));
    Tags::of_mut(&mut request).peer = Some(Peer {
        remote,
        local,
        port: 80,
        is_tls: false,
        relay: slimgate_model::Relay::None,
    });
    layer.check(&mut request).expect("the token is known");
    request
}

type Case<'a> = (&'a str, &'a [(&'a str, &'a str)], bool);

fn assert_cases(layer: &CallerLayer, cases: &[Case]) {
    for (remote, headers, is_internal) in cases {
        let caller = *Caller::of(&identified(layer, remote, request("GET /", headers)));
        assert_eq!(
            caller.is_internal(),
            *is_internal,
            "{remote} {headers:?}: {caller:?}"
        );
    }
}

#[test]
fn the_socket_decides_and_only_trusted_proxies_are_believed() {
    const XFF: &str = "x-forwarded-for";
    assert_cases(
        &layer(false),
        &[
            ("10.0.0.1", &[], true),
            ("::ffff:10.0.0.1", &[], true),
            ("10.0.0.12", &[], false),
            ("10.0.0.2", &[], false),
            ("10.1.2.3", &[], true),
            (GATEWAY, &[], false),
            ("127.0.0.1", &[], false),
            ("192.0.2.1", &[(XFF, "10.0.0.1")], false),
            // Forwarding headers cancel a network's trust, but not a replica's.
            ("10.1.2.3", &[(XFF, "10.0.0.1")], false),
            ("10.1.2.3", &[("x-real-ip", "192.0.2.1")], false),
            ("10.0.0.1", &[(XFF, "192.0.2.1")], true),
            (
                "10.1.9.1",
                &[(XFF, "192.0.2.1, 10.0.0.1:4711, 10.1.9.2")],
                true,
            ),
            ("10.1.9.1", &[(XFF, "10.0.0.1, 192.0.2.1")], false),
            ("10.1.9.1", &[(XFF, "10.0.0.1"), (XFF, "192.0.2.1")], false),
            ("10.1.9.1", &[(XFF, "10.0.0.1, unknown")], false),
            ("10.1.9.1", &[("forwarded", "for=192.0.2.1")], false),
            ("10.1.9.1", &[(XFF, GATEWAY)], false),
        ],
    );
}

#[test]
fn a_foreign_page_does_not_share_its_browsers_address() {
    const SITE: &str = "sec-fetch-site";
    assert_cases(
        &layer(false),
        &[
            ("10.1.2.3", &[("origin", "https://evil.test")], false),
            ("10.1.2.3", &[("origin", "null")], false),
            ("10.1.2.3", &[("origin", "http://localhost:3000")], false),
            ("10.1.2.3", &[(SITE, "cross-site")], false),
            ("10.1.2.3", &[(SITE, "same-site")], false),
            ("10.1.2.3", &[(SITE, "none")], true),
            (
                "10.1.2.3",
                &[("origin", "https://app.test"), (SITE, "cross-site")],
                true,
            ),
            (
                "10.1.2.3",
                &[("origin", "http://gate:5000"), ("host", "gate:5000")],
                true,
            ),
            ("192.0.2.1", &[("origin", "https://app.test")], false),
        ],
    );
    assert_cases(
        &layer(true),
        &[
            ("127.0.0.1", &[("host", "localhost:30020")], true),
            ("::1", &[("host", "[::1]:30020")], true),
            ("127.0.0.2", &[], false),
            ("127.0.0.1", &[("host", "localhost.evil.test")], false),
            (
                "127.0.0.1",
                &[("origin", "http://localhost:3000"), (SITE, "cross-site")],
                true,
            ),
            (
                "127.0.0.1",
                &[("origin", "http://127.0.0.1.evil.test")],
                false,
            ),
            ("127.0.0.1", &[(SITE, "cross-site")], false),
            ("127.0.0.1", &[("x-forwarded-for", "192.0.2.1")], false),
        ],
    );
}

#[test]
fn a_replica_is_trusted_only_while_it_is_listed() {
    let layer = layer(false);
    publish(&layer.catalog, "trusted", &[], &["10.0.0.3"]);
    assert_cases(&layer, &[("10.0.0.1", &[], false), ("10.0.0.3", &[], true)]);
    layer.catalog.remove(&"trusted".parse().unwrap());
    assert_cases(&layer, &[("10.0.0.3", &[], false)]);
}

#[test]
fn the_admin_token_opens_from_anywhere_and_goes_no_further() {
    let layer = layer(false);
    assert_cases(
        &layer,
        &[
            (
                "192.0.2.1",
                &[("authorization", "bearer s3cret"), ("origin", "null")],
                true,
            ),
            ("192.0.2.1", &[("authorization", "Bearer s3cre")], false),
            ("192.0.2.1", &[("authorization", "s3cret")], false),
        ],
    );
    let mut both = request(
        "POST /",
        &[
            ("authorization", "Bearer s3cret"),
            ("authorization", "Basic own"),
        ],
    );
    *both.body_mut() = r#"{"authToken":"s3cret"}"#.into();
    let passed = identified(&layer, "192.0.2.1", both);
    let left: Vec<_> = passed.headers().get_all("authorization").iter().collect();
    assert_eq!(left, ["Basic own"]);
    assert_eq!(
        passed.body().as_bytes().unwrap(),
        r#"{"authToken":"******"}"#
    );
}

#[test]
fn a_minted_token_is_not_passed_on_before_it_can_be_checked() {
    for (token, passes) in [("Bearer slimgate-admin-0123", false), ("Bearer own", true)] {
        let mut call = request("GET /", &[("authorization", token)]);
        assert_eq!(CallerLayer::default().check(&mut call).is_ok(), passes);
    }
}
