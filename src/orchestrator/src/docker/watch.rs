//! Follows the containers that have one of some labels: one listing, and then the engine's events.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::net::IpAddr;
use std::time::Duration;

use bollard::models::{EventMessage, EventMessageTypeEnum, IpamConfig};
use bollard::query_parameters::{EventsOptions, ListContainersOptions};
use futures_util::{StreamExt, TryStreamExt, future, stream};
use ipnet::IpNet;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use super::engine::{Engine, EngineAddress, EngineError, Sighting};

/// A stream can go silent without closing, so it is replaced this often.
pub(super) const RENEWAL: Duration = Duration::from_secs(300);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const PARALLEL_LOOKS: usize = 8;
/// Events are replayed from this long before a listing, so that none falls between the two.
const OVERLAP_SECONDS: i64 = 2;

type Labels = &'static [&'static str];

pub(super) enum News {
    /// The engine answers. What is not in `ids` was gone at `asked_at`.
    Listed {
        engine: Engine,
        asked_at: Instant,
        ids: HashSet<String>,
        sightings: Vec<Sighting>,
        /// The host's own address on each network.
        bridges: Vec<IpAddr>,
    },
    Seen(Sighting),
    /// The engine does not answer, for this reason. A listing follows when it does.
    Lost(String),
}

pub(super) async fn follow(
    address: &EngineAddress,
    labels: Labels,
    news: mpsc::Sender<News>,
) -> Infallible {
    let mut pause = FIRST_PAUSE;
    loop {
        let began = Instant::now();
        if let Ok(Err(error)) = timeout(RENEWAL, session(address, labels, &news)).await {
            let why = format!("the container engine at {address} does not answer: {error}");
            let _ = news.send(News::Lost(why)).await;
        }
        pause = match began.elapsed() > LONGEST_PAUSE {
            true => FIRST_PAUSE,
            false => LONGEST_PAUSE.min(pause * 2),
        };
        sleep(pause).await;
    }
}

async fn session(
    address: &EngineAddress,
    labels: Labels,
    news: &mpsc::Sender<News>,
) -> Result<(), EngineError> {
    let engine = Engine::connect(address).await?;
    let since = jiff::Timestamp::now().as_second() - OVERLAP_SECONDS;
    let _ = news.send(list(&engine, labels).await?).await;
    // The engine's filter cannot ask for any one of several labels, so that is done here.
    let options = EventsOptions {
        since: Some(since.to_string()),
        until: None,
        filters: Some(HashMap::from([(
            "type".into(),
            vec!["container".into(), "network".into()],
        )])),
    };
    // Podman may send no head before its first event.
    let patient = engine.within(RENEWAL * 2);
    let mut sightings = (patient.events(Some(options)).err_into())
        .try_filter_map(move |event| future::ok(subject(event, labels)))
        .map_ok(move |id| look(engine.clone(), id))
        .try_buffer_unordered(PARALLEL_LOOKS)
        .boxed();
    while let Some(sighting) = sightings.try_next().await? {
        if let Some(sighting) = sighting {
            let _ = news.send(News::Seen(sighting)).await;
        }
    }
    Ok(())
}

async fn list(engine: &Engine, labels: Labels) -> Result<News, EngineError> {
    let options = ListContainersOptions {
        all: true,
        ..ListContainersOptions::default()
    };
    let asked_at = Instant::now();
    let listed = engine.0.list_containers(Some(options)).await?;
    let ids: HashSet<_> = listed
        .into_iter()
        .filter(|it| it.labels.as_ref().is_some_and(|own| has_any(own, labels)))
        .filter_map(|it| it.id)
        .collect();
    let looks: Vec<_> = (ids.iter().map(|id| look(engine.clone(), id.clone()))).collect();
    let looks = stream::iter(looks).buffer_unordered(PARALLEL_LOOKS).boxed();
    let sightings: Vec<_> = looks.try_collect().await?;
    let bridges = bridges(engine).await;
    Ok(News::Listed {
        bridges,
        engine: engine.clone(),
        asked_at,
        ids,
        sightings: sightings.into_iter().flatten().collect(),
    })
}

/// One container that the engine cannot describe must not hide the others.
async fn look(engine: Engine, id: String) -> Result<Option<Sighting>, EngineError> {
    match engine.look(id.clone()).await {
        Err(error) if error.is_answer() => {
            tracing::warn!(container = id, %error, "cannot inspect a container");
            Ok(None)
        }
        sighting => sighting.map(Some),
    }
}

/// The container that an event may have changed.
fn subject(event: EventMessage, labels: Labels) -> Option<String> {
    let actor = event.actor?;
    let mut attributes = actor.attributes?;
    match event.typ? {
        EventMessageTypeEnum::NETWORK => attributes.remove("container"),
        // Every health check is some of these.
        _ if event.action?.starts_with("exec") => None,
        _ => actor.id.filter(|_| has_any(&attributes, labels)),
    }
}

fn has_any(own: &HashMap<String, String>, labels: Labels) -> bool {
    labels.iter().any(|&label| own.contains_key(label))
}

/// None if a socket proxy hides the networks. Their addresses are then only unknown.
async fn bridges(engine: &Engine) -> Vec<IpAddr> {
    let networks = engine.0.list_networks(None).await.unwrap_or_default();
    let ranges = networks.into_iter().filter_map(|it| it.ipam?.config);
    ranges.flatten().filter_map(bridge).collect()
}

/// Docker may not report an address that it chose itself, which is the first that it could give.
fn bridge(config: IpamConfig) -> Option<IpAddr> {
    let named = config.gateway.unwrap_or_default();
    if let Ok(address) = named.parse::<IpAddr>() {
        return Some(address);
    }
    let subnet: IpNet = config.subnet?.parse().ok()?;
    let range = config.ip_range.and_then(|it| it.parse::<IpNet>().ok());
    let range = range.unwrap_or(subnet);
    let mut addresses = std::iter::once(range.network()).chain(range.hosts());
    addresses.find(|it| *it != subnet.network())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bridge_has_the_address_that_is_named_or_else_the_first() {
        for (subnet, range, gateway, expected) in [
            ("10.1.0.0/16", None, Some("10.1.0.254"), "10.1.0.254"),
            ("10.1.0.0/16", None, None, "10.1.0.1"),
            ("10.1.0.0/16", Some(""), Some(""), "10.1.0.1"),
            ("10.1.0.0/16", Some("10.1.5.0/24"), None, "10.1.5.0"),
            ("fd00:1::/64", None, None, "fd00:1::1"),
        ] {
            let config = IpamConfig {
                subnet: Some(subnet.to_owned()),
                ip_range: range.map(str::to_owned),
                gateway: gateway.map(str::to_owned),
                ..IpamConfig::default()
            };
            assert_eq!(bridge(config).unwrap().to_string(), expected);
        }
    }
}
