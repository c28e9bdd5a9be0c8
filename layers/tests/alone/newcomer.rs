//! A trusted pod that calls before its address is known.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use slimgate_layers::auth::{Auth, Rules};
use slimgate_layers::caller::CallerLayer;
use slimgate_layers::caller::newcomer::NewcomerLayer;
use slimgate_layers::model::{Catalog, Census, Peer, Relay, Standing, Tags};
use slimgate_layers::resolve::{ByPath, ResolveLayer};
use tokio::time::{Instant, sleep};
use tower::{ServiceBuilder, ServiceExt};

use crate::{mirror, publish, request, tags_of};

const NEW: &str = "10.0.0.7";

fn ip(text: &str) -> IpAddr {
    text.parse().expect("an address")
}

fn census(catalog: &Catalog, known: &[(&str, Standing)], expects_trusted: bool) {
    catalog.take_census(Census {
        addresses: known.iter().map(|it| (ip(it.0), it.1)).collect(),
        expects_trusted,
        ..Census::default()
    });
}

fn catalog() -> Catalog {
    let catalog = Catalog::default();
    publish(&catalog, "open", &[], &[]);
    publish(
        &catalog,
        "secret",
        &[("SlimFaas/DefaultVisibility", "Private")],
        &[],
    );
    catalog.mark_complete();
    census(
        &catalog,
        &[
            ("10.0.0.2", Standing::Untrusted),
            ("10.1.0.3", Standing::Shared),
        ],
        true,
    );
    catalog
}

/// Whether the caller is internal, and how many milliseconds it was held.
async fn call(catalog: &Catalog, from: &str, path: &str, headers: &[(&str, &str)]) -> (bool, u128) {
    let caller = CallerLayer {
        catalog: catalog.clone(),
        internal_networks: Arc::new(["10.1.0.0/16".parse().expect("a network")]),
        ..CallerLayer::default()
    };
    let auth = Auth::new(catalog.clone(), Rules::default(), |_, _| async {
        Err(String::new())
    });
    let service = ServiceBuilder::new()
        .layer(ResolveLayer(ByPath {
            catalog: catalog.clone(),
            private_prefixes: Arc::new(["/data"]),
        }))
        .layer(caller.clone())
        .layer(NewcomerLayer { caller, auth })
        .service(mirror());
    let mut request = request(&format!("GET {path}"), headers);
    Tags::of_mut(&mut request).peer = Some(Peer {
        remote: ip(from),
        local: ip("10.9.9.9"),
        port: 80,
        is_tls: false,
        relay: Relay::None,
    });
    let began = Instant::now();
    let response = service.oneshot(request).await.expect("the mirror answers");
    (
        tags_of(&response).caller().is_internal(),
        began.elapsed().as_millis(),
    )
}

#[tokio::test(start_paused = true)]
async fn only_an_unknown_address_that_would_be_refused_is_held() {
    let catalog = catalog();
    for (from, path, expected) in [
        (NEW, "/function/secret", (false, 2000)),
        (NEW, "/function/unknown", (false, 2000)),
        (NEW, "/wake-function/secret", (false, 2000)),
        (NEW, "/data/sets", (false, 2000)),
        (NEW, "/function/open", (false, 0)),
        (NEW, "/status-function/open", (false, 0)),
        (NEW, "/health", (false, 0)),
        ("10.0.0.2", "/function/secret", (false, 0)),
        ("10.1.0.3", "/function/secret", (false, 0)),
        ("10.1.0.4", "/function/secret", (true, 0)),
    ] {
        assert_eq!(
            call(&catalog, from, path, &[]).await,
            expected,
            "{from} {path}"
        );
    }
    census(&catalog, &[], false);
    assert_eq!(call(&catalog, NEW, "/data/sets", &[]).await, (false, 0));
}

#[tokio::test(start_paused = true)]
async fn a_held_call_is_judged_as_soon_as_its_address_is_known() {
    let foreign = [("origin", "https://elsewhere.test")];
    for (standing, headers, is_internal) in [
        (Standing::Trusted, &[][..], true),
        (Standing::Trusted, &foreign[..], false),
        (Standing::Untrusted, &[][..], false),
    ] {
        let catalog = catalog();
        let reported = async {
            sleep(Duration::from_millis(300)).await;
            census(&catalog, &[(NEW, standing)], true);
        };
        let (outcome, ()) = tokio::join!(call(&catalog, NEW, "/data/sets", headers), reported);
        assert_eq!(outcome, (is_internal, 300));
    }
}
