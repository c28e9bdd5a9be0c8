//! What checking a repeated token adds to a small call.

use std::net::Ipv4Addr;
use std::path::Path;

use anyhow::Result;
use axum::body::Body;
use axum::http::{Request, StatusCode};
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::servers::{Proxy, Upstream};
use super::{Case, PREFIX, Run, Series, measure};
use crate::client;
use crate::cores::Core;
use crate::process::{Process, free_ports};
use crate::product::Build;
use crate::report::{Table, range, verdict};
use crate::wrk::{Answers, Generator, Load, Turns};

/// The most CPU time that a call with a token should take, as a multiple of one without.
const TARGET: f64 = 1.15;
const ISSUER: &str = "https://id.example.com/realms/shop";

/// Prints the comparison, and gives whether every answer was right.
pub(super) async fn compare(
    build: &Build,
    folder: &Path,
    (core, load_core): (Core, Core),
    upstream: &Upstream,
    turns: Turns,
) -> Result<bool> {
    let (token, keys) = mint()?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let rule = json!({
        "Issuer": ISSUER, "JwksUrl": format!("http://{}", listener.local_addr()?),
        "Audience": "bench", "Scopes": ["orders"], "Claims": { "realm_access.roles": "buyer" },
        "ClaimHeaders": { "sub": "X-User" },
    });
    let mut issuer = JoinSet::new();
    let keys = axum::Router::new().fallback(async move || axum::Json(keys));
    issuer.spawn(axum::serve(listener, keys).into_future());

    let start = async |name: &str, rule: String| {
        let port = free_ports(1)?;
        let mut command = build.serve(folder, port, upstream.port)?;
        let mut process = core.run(|| Process::spawn(command.env("SlimGate__Auth", rule)))?;
        (process.until(async || client::get(port, "/serving").await)).await?;
        let (name, peer) = (name.to_owned(), None);
        anyhow::Ok(Proxy {
            name,
            peer,
            process,
            port,
        })
    };
    let proxies = [
        start("none", String::new()).await?,
        start("passed on unchecked", String::new()).await?,
        start("checked", rule.to_string()).await?,
    ];
    let bare = Request::get(format!("{PREFIX}/small")).body(Body::empty())?;
    drop(client::expect(StatusCode::UNAUTHORIZED, proxies[2].port, bare).await?);

    let loads = Loads {
        bare_port: proxies[0].port,
        bare: Case::Small.load(folder)?,
        with_token: (Case::Small.load(folder)?).header(format!("Authorization: Bearer {token}")),
    };
    let (name, size, case) = (&build.name, token.len(), Case::Small.title());
    println!("{name}, with a repeated token of {size} B: {case}\n");
    let results = measure(&loads, load_core, &proxies, turns).await?;
    let failure = results.iter().find_map(Series::failure);
    println!("{}", table(&results, failure.is_none()));
    if let Some(failure) = &failure {
        println!("FAILED: {failure}\n");
    }
    Ok(failure.is_none())
}

struct Loads {
    bare_port: u16,
    bare: Load,
    with_token: Load,
}

impl Generator for Loads {
    async fn run(&self, core: Core, port: u16, seconds: u32) -> Result<Answers> {
        let is_bare = port == self.bare_port;
        let load = if is_bare {
            &self.bare
        } else {
            &self.with_token
        };
        load.run(core, port, seconds).await
    }
}

/// A token with the claims that Keycloak gives a user, and the key set for it.
fn mint() -> Result<(String, Value)> {
    let pair = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
    let key = EncodingKey::from_ec_der(&pair.serialize_der());
    let (now, id) = (jsonwebtoken::get_current_timestamp(), "0".repeat(36));
    let claims = json!({
        "iss": ISSUER, "aud": ["account", "bench"], "iat": now, "exp": now + 30 * 86_400,
        "jti": id, "sub": id, "sid": id, "typ": "Bearer", "azp": "storefront",
        "scope": "openid profile email orders",
        "realm_access": { "roles": ["offline_access", "uma_authorization", "buyer"] },
        "preferred_username": "user", "email": "user@example.com", "email_verified": true,
    });
    let token = jsonwebtoken::encode(&Header::new(Algorithm::ES256), &claims, &key)?;
    let keys = json!({ "keys": [Jwk::from_encoding_key(&key, Algorithm::ES256)?] });
    Ok((token, keys))
}

/// The first series is the one without a token, and the second the one that does not check it.
fn table(results: &[Series<'_>], are_right: bool) -> Table {
    let mut table = Table::new(&["Token", "CPU µs", "Range", "To unchecked", "To none"]);
    for (position, series) in results.iter().enumerate() {
        let ratio = series.ratio_to(&results[0]);
        let met = verdict(are_right && ratio <= TARGET);
        table.row([
            series.proxy.name.clone(),
            format!("{:.1}", series.median(Run::microseconds_each)),
            range(series.runs.iter().map(Run::microseconds_each)),
            format!("{:.2}", series.ratio_to(&results[1])),
            match position {
                2 => format!("{ratio:.2} ({met}: ≤ {TARGET})"),
                _ => format!("{ratio:.2}"),
            },
        ]);
    }
    table
}
