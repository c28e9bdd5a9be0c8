//! Token rules, and the pace at which keys are fetched.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use parking_lot::Mutex;
use serde_json::{Value, json};
use slimgate_layers::auth::{Auth, Rules};
use slimgate_layers::model::{AuthRule, Caller, Catalog, Function, FunctionSpec, Tags, Token};
use tokio::time::sleep;
use tower::{Layer, ServiceExt};

use super::{call_to, mirror, publish};

const RULE: &str = r#"{"Issuer":"i","Audience":"a","JwksUrl":"https://id.test/keys""#;

/// The rule with more keys, as in `"Scopes":"a"`.
fn with(more: &str) -> String {
    format!("{RULE},{more}}}")
}

#[derive(Default)]
struct Server {
    /// `None` while it hangs.
    kids: Option<Vec<&'static str>>,
    fetches: usize,
    keys: HashMap<String, EncodingKey>,
}

impl Server {
    /// The key of that id, whether or not it is listed.
    fn key(&mut self, kid: &str) -> &EncodingKey {
        self.keys.entry(kid.into()).or_insert_with(|| {
            let pair = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).expect("a key");
            EncodingKey::from_ec_der(&pair.serialize_der())
        })
    }
}

/// A function, and its issuer.
struct Fixture {
    auth: Auth,
    function: Arc<Function>,
    server: Arc<Mutex<Server>>,
}

impl Fixture {
    fn new() -> Self {
        let (catalog, server) = (Catalog::default(), Arc::<Mutex<Server>>::default());
        let function = publish(
            &catalog,
            "f",
            &[("SlimGate/Auth", &format!("{RULE}}}"))],
            &[],
        );
        server.lock().kids = Some(vec!["old"]);
        let asked = server.clone();
        let fetch = move |_, _| {
            let mut server = asked.lock();
            server.fetches += 1;
            let kids = server.kids.clone();
            let named = |kid: &str| {
                let jwk = Jwk::from_encoding_key(server.key(kid), Algorithm::ES256);
                let mut jwk = json!(jwk.expect("a JWK"));
                jwk["kid"] = kid.into();
                jwk
            };
            let keys = kids.map(|it| Value::from_iter(it.into_iter().map(named)));
            async move {
                sleep(Duration::from_millis(10)).await;
                match keys {
                    Some(keys) => Ok(json!({ "keys": keys }).to_string().into()),
                    None => std::future::pending().await,
                }
            }
        };
        let auth = Auth::new(catalog, Rules::default(), fetch);
        Self {
            auth,
            function,
            server,
        }
    }

    fn token(&self, kid: &str) -> String {
        self.signed_by(kid, kid)
    }

    fn signed_by(&self, signer: &str, kid: &str) -> String {
        let mut header = Header::new(Algorithm::ES256);
        header.kid = Some(kid.into());
        let claims = json!({ "iss": "i", "aud": "a", "exp": 1_u64 << 40 });
        jsonwebtoken::encode(&header, &claims, self.server.lock().key(signer)).expect("a token")
    }

    /// The status of a call from 10.0.0.`host`.
    async fn call(&self, host: u8, token: &str) -> u16 {
        let mut request = call_to(&self.function, "GET /");
        let line = format!("Bearer {token}").try_into().expect("a header");
        request.headers_mut().insert("authorization", line);
        let mut caller = *Caller::of(&request);
        caller.address = [10, 0, 0, host].into();
        Tags::of_mut(&mut request).caller = Some(caller);
        let outcome = self.auth.layer(mirror()).oneshot(request).await;
        outcome
            .map_or_else(|it| it.status(), |it| it.status())
            .as_u16()
    }

    fn fetches(&self) -> usize {
        self.server.lock().fetches
    }
}

/// An issuer that has just published `new`, after address 1 has sent 100 tokens in a row.
async fn after_a_flood(forge: impl Fn(&Fixture, &str) -> String) -> Fixture {
    let it = Fixture::new();
    for round in 0..100 {
        assert_eq!(it.call(1, &forge(&it, &round.to_string())).await, 401);
    }
    assert_eq!(it.fetches(), 3);
    it.server.lock().kids = Some(vec!["old", "new"]);
    it
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_invented_keys_causes_few_fetches_and_does_not_keep_a_new_key_out() {
    let it = after_a_flood(Fixture::token).await;
    assert_eq!(it.call(2, &it.token("new")).await, 200, "another address");

    let it = after_a_flood(Fixture::token).await;
    let tokens = [it.token("new"), it.token("new")];
    let load = join_all(tokens.iter().map(|token| it.call(1, token))).await;
    assert_eq!((load, it.fetches()), (vec![200; 2], 4));

    let it = after_a_flood(Fixture::token).await;
    sleep(Duration::from_millis(250)).await;
    assert_eq!(it.call(1, &it.token("new")).await, 200, "after a pause");

    let it = after_a_flood(Fixture::token).await;
    let token = it.token("new");
    let alone = [it.call(1, &token).await, it.call(1, &token).await];
    assert_eq!(alone, [401, 200]);
}

#[tokio::test(start_paused = true)]
async fn one_invented_key_or_a_misnamed_one_costs_its_address_nothing() {
    for it in [
        after_a_flood(|it, _| it.token("invented")).await,
        after_a_flood(|it, kid| it.signed_by("old", kid)).await,
    ] {
        assert_eq!(it.call(1, &it.token("new")).await, 200);
    }
}

#[tokio::test(start_paused = true)]
async fn invented_keys_that_come_together_share_a_fetch_and_count_once() {
    let it = Fixture::new();
    let tokens = Vec::from_iter((0..200).map(|kid| it.token(&kid.to_string())));
    let crowd = join_all(tokens.iter().map(|token| it.call(1, token))).await;
    assert_eq!((crowd, it.fetches()), (vec![401; 200], 1));
    it.server.lock().kids = Some(vec!["old", "new"]);
    assert_eq!(it.call(1, &it.token("new")).await, 200);
}

#[tokio::test(start_paused = true)]
async fn a_key_that_is_used_before_it_is_published_is_looked_for_again() {
    let it = after_a_flood(|it, _| it.token("new")).await;
    sleep(Duration::from_secs(5)).await;
    assert_eq!(it.call(1, &it.token("new")).await, 200);
}

#[tokio::test(start_paused = true)]
async fn tokens_of_a_withdrawn_key_do_not_keep_the_next_key_out() {
    let it = Fixture::new();
    for kid in ["old", "new"] {
        it.server.lock().kids = Some(vec![kid]);
        assert_eq!(it.call(1, &it.token(kid)).await, 200);
    }
    for _ in 0..20 {
        assert_eq!(it.call(1, &it.token("old")).await, 401);
    }
    it.server.lock().kids = Some(vec!["next"]);
    assert_eq!(
        (it.call(1, &it.token("next")).await, it.fetches()),
        (200, 6)
    );
}

#[tokio::test(start_paused = true)]
async fn a_cached_token_ends_with_its_key_in_use_or_after_a_quiet_time() {
    for (pause, expected) in [(61, [200, 401]), (301, [401, 401])] {
        let it = Fixture::new();
        let token = it.token("old");
        assert_eq!(it.call(1, &token).await, 200);
        it.server.lock().kids = Some(vec![]);
        assert_eq!(it.call(1, &token).await, 200);
        sleep(Duration::from_secs(pause)).await;
        assert_eq!(it.fetches(), 1);
        for status in expected {
            assert_eq!(it.call(1, &token).await, status);
            sleep(Duration::from_secs(1)).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn keys_outlast_an_issuer_that_hangs() {
    let it = Fixture::new();
    let token = it.token("old");
    let kids = it.server.lock().kids.take();
    assert_eq!(it.call(1, &token).await, 503);
    it.server.lock().kids = kids;
    assert_eq!(it.call(1, &token).await, 200);
    it.server.lock().kids = None;
    for pause in [61, 61, 86_400, 1] {
        sleep(Duration::from_secs(pause)).await;
        assert_eq!(
            [it.call(1, &token).await, it.call(1, &it.token("old")).await],
            [200; 2]
        );
    }
}

#[test]
fn no_disguise_makes_a_path_public() {
    let rule = AuthRule::parse(&with(r#""PublicPaths":["/open","/docs/"]"#)).unwrap();
    for path in ["/open", "/open/", "/open/a%20b", "/docs/a"] {
        assert!(rule.is_public(path), "{path}");
    }
    let disguises = "/ /opened /OPEN //open /%6Fpen /open%2Fa /open;a /docs /a/../open /open/../a \
                     /open/%2e%2e/a /open/..%2Fa /open/..;/a /open/..\\a /open/%252e%252e/a";
    for path in disguises.split(' ') {
        assert!(!rule.is_public(path), "{path}");
    }
}

#[test]
fn a_claim_is_found_whatever_dots_its_names_have_and_stays_text_in_a_header() {
    let rule = AuthRule::parse(&with(r#""ClaimHeaders":{"a.io.b.c":"X"}"#)).unwrap();
    for (claim, expected) in [
        (json!("Zoë, 日本"), Some("Zoë, 日本")),
        (json!("root "), Some(r#""root ""#)),
        (json!("\"root \""), Some(r#""\"root \"""#)),
        (json!("a\n\0\x7f"), Some(r#""a\n\u0000\u007f""#)),
        (json!(["a", "b,root", 1]), Some(r#"a,"b\u002croot",1"#)),
        (json!({ "a": true }), Some(r#"{"a":true}"#)),
        (json!(null), None),
    ] {
        let claims = json!({ "a": { "io": 1 }, "a.io": { "b.c": claim } });
        let token = Token::new(serde_json::from_value(claims).unwrap());
        let mut headers = http::HeaderMap::new();
        Auth::prepare(Some(&rule), Some(&token), false, &mut headers);
        let found = headers.get("x").map(|it| it.as_bytes());
        assert_eq!(found, expected.map(str::as_bytes), "{claim}");
    }
}

#[test]
fn a_slip_in_an_annotation_is_an_error_that_names_it() {
    let auth = |value: &str, word| ("SlimGate/Auth", value.to_owned(), word);
    let limit = |value: &str, word| ("SlimGate/RateLimit", value.to_owned(), word);
    for (name, value, word) in [
        auth(" ", "None, or JSON"),
        auth("true", "None, or JSON"),
        auth(
            r#"{"Issuer":"https://id.test"}"#,
            "missing field `Audience`",
        ),
        auth(
            r#"{"Issuer":"https://id.test","Audience":[]}"#,
            "an Audience",
        ),
        auth(
            r#"{"Issuer":"id.test","Audience":"a"}"#,
            "https or http URL",
        ),
        auth(&with(r#""Scope":"a""#), "unknown field `Scope`"),
        auth(&with(r#""Scopes":"a\"""#), "Scopes"),
        auth(&with(r#""Claims":{"a":[]}"#), "Claims"),
        auth(&with(r#""Claims":{"a":{"roles":"b"}}"#), "Claims"),
        auth(&with(r#""PublicPaths":["/a/*"]"#), "PublicPaths"),
        auth(&with(r#""PublicPaths":[""]"#), "PublicPaths"),
        auth(&with(r#""ClaimHeaders":{"a":"Host"}"#), "\"Host\" is not"),
        auth(&with(r#""TokenFile":"secret""#), "no TokenFile"),
        limit(r#"{"Burst":1}"#, "missing field `PerSecond`"),
        limit(r#"{"PerSecond":0}"#, "PerSecond above 0"),
        limit(r#"{"PerSecond":1e-300}"#, "within a year"),
        limit(r#"{"PerSecond":1,"Burst":0}"#, "Burst"),
        limit(
            r#"{"PerSecond":1,"By":"ip"}"#,
            "function, address or subject",
        ),
    ] {
        let errors = FunctionSpec::from_annotations([(name, &*value)]).unwrap_err();
        assert!(errors[0].expected.contains(word), "{}", errors[0]);
    }
}
