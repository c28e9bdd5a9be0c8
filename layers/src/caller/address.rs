//! What a caller's address earns it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use http::HeaderMap;
use ipnet::IpNet;
use slimgate_model::headers::{self, X_FORWARDED_FOR};
use slimgate_model::{Caller, Peer, Relay, Standing};

use super::CallerLayer;

const UNLISTED: &str = "its address is not in SlimGate__InternalNetworks and it has no admin token";
const OWN_ADDRESS: &str = "it has the gateway's own address, so it needs the admin token";
const SHARED_ADDRESS: &str = "it has the address of a gateway or of a node, so it needs a token";
const UNTRUSTED_PROXY: &str = "it sends forwarding headers and is not in SlimGate__TrustedProxies";
const UNNAMED: &str = "a proxy in SlimGate__TrustedProxies sent no readable X-Forwarded-For";
const UNNAMED_BY_BALANCER: &str = "its load balancer's PROXY header names no caller";

impl CallerLayer {
    pub(super) fn by_address(&self, peer: Peer, headers: &HeaderMap) -> Caller {
        let socket = peer.remote.to_canonical();
        let is_forwarded = || headers.keys().any(headers::is_forwarding);
        // A balancer that only relays bytes passes on whatever headers its caller wrote.
        let via_trusted_proxy =
            contains(&self.trusted_proxies, socket) && peer.relay != Relay::Unnamed;
        // Beyond a balancer, loopback and a replica's address may be those of another network.
        let is_near = peer.relay == Relay::None;
        let reported = match via_trusted_proxy && is_forwarded() {
            true => self.behind_proxies(headers),
            false => Some(socket),
        };
        let address = reported.unwrap_or(socket);
        let standing = self.catalog.standing(address).filter(|_| is_near);
        let outside_because = if reported.is_none() {
            Some(UNNAMED)
        } else if peer.relay == Relay::Unnamed {
            Some(UNNAMED_BY_BALANCER)
        } else if address == peer.local.to_canonical() && !address.is_loopback() {
            // Address translation gives outsiders this address.
            Some(OWN_ADDRESS)
        } else if standing == Some(Standing::Trusted) {
            None
        } else if standing == Some(Standing::Shared) {
            Some(SHARED_ADDRESS)
        } else if !self.is_on_internal_network(address, is_near) {
            Some(UNLISTED)
        } else if !via_trusted_proxy && is_forwarded() {
            // A proxy that nobody has declared may be carrying anyone.
            Some(UNTRUSTED_PROXY)
        } else {
            None
        };
        Caller {
            is_admin: false,
            address,
            peer: socket,
            via_trusted_proxy,
            is_tls: peer.is_tls,
            outside_because,
        }
    }

    /// Each trusted proxy vouches for the hop on its left. Anything further left is hearsay.
    fn behind_proxies(&self, headers: &HeaderMap) -> Option<IpAddr> {
        let mut caller = None;
        for hop in headers::items(headers, &X_FORWARDED_FOR).rev() {
            let hop = str::from_utf8(hop).ok()?;
            let with_port = || hop.parse().ok().map(|it: SocketAddr| it.ip());
            let address = hop.parse().ok().or_else(with_port)?.to_canonical();
            caller = Some(address);
            if !contains(&self.trusted_proxies, address) {
                break;
            }
        }
        caller
    }

    fn is_on_internal_network(&self, address: IpAddr, is_near: bool) -> bool {
        let is_localhost = address == Ipv4Addr::LOCALHOST || address == Ipv6Addr::LOCALHOST;
        (self.local && is_near && is_localhost) || contains(&self.internal_networks, address)
    }
}

fn contains(networks: &[IpNet], address: IpAddr) -> bool {
    networks.iter().any(|network| network.contains(&address))
}
