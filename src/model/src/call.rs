//! What layers tag a request with.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use axum_core::extract::FromRequestParts;
use http::Method;
use http::request::Parts;

use crate::headers::{self, X_FORWARDED_HOST, X_FORWARDED_PROTO};
use crate::trace::Span;
use crate::{Errand, Function, Refusal, Replica, Request, Token, Visibility};

/// What has been found out about a request so far. It is one extension and not five, since each
/// costs a request an allocation and a look-up.
#[derive(Clone, Debug, Default)]
pub struct Tags {
    /// Set by the server.
    pub peer: Option<Peer>,
    /// The span that the request is in. Set by the trace layer.
    pub span: Span,
    /// Set by the resolve layer.
    pub target: Option<Target>,
    /// Set by the caller layer.
    pub caller: Option<Caller>,
    /// Whether its `Authorization` has made the caller internal. Set by the grant layer.
    pub has_grant: bool,
    /// The token that met the function's rule. Set by the auth layer.
    pub token: Option<Arc<Token>>,
    /// Whether the function has a rule, and the path is not public. Set by the auth layer.
    pub is_guarded: bool,
    /// Whether its steps are being recorded for the status stream.
    pub is_trailed: bool,
    /// Set by the balance layer.
    pub replica: Option<Arc<Replica>>,
    /// Set on a request that the gateway makes itself.
    pub errand: Option<Box<Errand>>,
    /// A refusal that only a caller who passes the visibility layer may see.
    pub deferred: Option<Box<Refusal>>,
}

impl Tags {
    /// The tags of `request`.
    pub fn of<B>(request: &http::Request<B>) -> &Self {
        Self::within(request.extensions())
    }

    /// The tags of a request that has been taken apart.
    pub fn within(extensions: &http::Extensions) -> &Self {
        static NONE: Tags = Tags {
            peer: None,
            span: Span::OFF,
            target: None,
            caller: None,
            has_grant: false,
            token: None,
            is_guarded: false,
            is_trailed: false,
            replica: None,
            errand: None,
            deferred: None,
        };
        extensions.get().unwrap_or(&NONE)
    }

    /// The tags of `request`, to change.
    pub fn of_mut<B>(request: &mut http::Request<B>) -> &mut Self {
        request.extensions_mut().get_or_insert_default()
    }

    /// As [`Caller::of`], with no second look-up.
    pub fn caller(&self) -> &Caller {
        self.caller.as_ref().unwrap_or(&Caller::UNKNOWN)
    }

    /// As [`FunctionCall::of`], with no second look-up.
    pub fn call(&self) -> Option<&FunctionCall> {
        match self.target.as_ref()? {
            Target::Function(call) => Some(call),
            _ => None,
        }
    }

    /// The replica that the request's [`Errand`] is pinned to, if any.
    pub fn pin(&self) -> Option<&Arc<Replica>> {
        self.errand.as_ref()?.replica.as_ref()
    }
}

/// The two ends of the socket that a request came in on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peer {
    /// The caller's end, or the address that a load balancer gave for it.
    pub remote: IpAddr,
    /// The gateway's end.
    pub local: IpAddr,
    /// The port that the gateway's end listens on.
    pub port: u16,
    /// Whether the gateway terminates TLS on it.
    pub is_tls: bool,
    /// Whose word `remote` is.
    pub relay: Relay,
}

/// Whether a connection came through a load balancer that speaks the PROXY protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Relay {
    /// It did not.
    None,
    /// The balancer named its caller.
    Named,
    /// The balancer named nobody, so the address is its own and the caller may be anyone.
    Unnamed,
}

/// Who is calling.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Caller {
    /// The socket's peer or, behind a trusted proxy, the address that the proxy reports.
    pub address: IpAddr,
    /// The socket's peer.
    pub peer: IpAddr,
    /// Whether the peer is a trusted proxy, whose forwarding headers are believed and passed on.
    pub via_trusted_proxy: bool,
    /// Whether the peer speaks TLS to the gateway.
    pub is_tls: bool,
    /// Why the caller is not internal, as advice for the log. `None` for an internal caller.
    pub outside_because: Option<&'static str>,
    /// Whether it has shown the admin token, or one that counts as that.
    pub is_admin: bool,
}

impl Caller {
    const UNKNOWN: Self = Self {
        address: IpAddr::V4(Ipv4Addr::UNSPECIFIED),
        peer: IpAddr::V4(Ipv4Addr::UNSPECIFIED),
        via_trusted_proxy: false,
        is_tls: false,
        outside_because: Some("no layer has identified it"),
        is_admin: false,
    };

    /// The caller of `request`. One that no layer has vouched for is an outsider.
    pub fn of<B>(request: &http::Request<B>) -> &Self {
        Tags::of(request).caller()
    }

    /// Whether the caller may use what is private.
    pub fn is_internal(&self) -> bool {
        self.outside_because.is_none()
    }

    /// What limits know it by: its IPv4 address, or its /64, since one IPv6 host has all of that.
    pub fn network(&self) -> IpAddr {
        match self.address {
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address => address,
        }
    }

    /// Whether the caller may use something of this visibility.
    pub fn sees(&self, visibility: Visibility) -> bool {
        visibility == Visibility::Public || self.is_internal()
    }

    /// Refuses an outsider's use of something private, and tells the log what would admit it.
    pub fn must_see(&self, visibility: Visibility, path: &str) -> Result<(), Refusal> {
        match self.outside_because {
            Some(why) if !self.sees(visibility) => {
                let address = self.address;
                let note = format!("{path:.200} is private, and {address} is an outsider: {why}");
                Err(Refusal::not_found().with_note(note))
            }
            _ => Ok(()),
        }
    }

    /// The host that the caller asked for, which a trusted proxy may have replaced on the way.
    pub fn host<'a>(&self, request: &'a Request) -> Option<&'a [u8]> {
        (self.reported(request, &X_FORWARDED_HOST)).or_else(|| headers::host(request))
    }

    /// The scheme that the caller used, which a trusted proxy may have changed on the way.
    pub fn scheme<'a>(&self, request: &'a Request) -> &'a [u8] {
        let own: &[u8] = if self.is_tls { b"https" } else { b"http" };
        self.reported(request, &X_FORWARDED_PROTO).unwrap_or(own)
    }

    /// What the first proxy wrote in a forwarding header, if the peer is trusted to say so.
    pub fn reported<'a>(&self, request: &'a Request, name: &http::HeaderName) -> Option<&'a [u8]> {
        (self
            .via_trusted_proxy
            .then(|| headers::items(request.headers(), name).next()))?
    }
}

/// Lets an axum handler take the caller as an argument.
impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = std::convert::Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Self::Rejection> {
        let tags = parts.extensions.get::<Tags>();
        Ok(tags.and_then(|tags| tags.caller).unwrap_or(Self::UNKNOWN))
    }
}

/// What a request is for.
#[derive(Clone, Debug)]
pub enum Target {
    /// A call to a function.
    Function(FunctionCall),
    /// A call to be queued for a function.
    Async(FunctionCall),
    /// An event, whose subscribers each judge the caller.
    Event {
        /// The length of the prefix, as in `/publish-event/name`, that subscribers do not see.
        prefix_len: usize,
    },
    /// A route of the gateway itself, known or not.
    Route(Visibility),
}

/// A call to a function, and where the function's own path starts in the request's.
#[derive(Clone, Debug)]
pub struct FunctionCall {
    /// The function called.
    pub function: Arc<Function>,
    /// The length of the prefix, as in `/function/name`, that the function does not see.
    pub prefix_len: usize,
}

impl FunctionCall {
    /// The call that `request` was resolved to, if it is for a function.
    pub fn of(request: &Request) -> Option<&Self> {
        Tags::of(request).call()
    }

    /// The call that `request` was resolved to, if it is to be queued.
    pub fn async_of(request: &Request) -> Option<&Self> {
        match Tags::of(request).target.as_ref()? {
            Target::Async(call) => Some(call),
            _ => None,
        }
    }

    /// Whether `request` only asks after the function's health, on one of its probe paths.
    /// Other methods are calls: the gateway must never stand in for a write.
    pub fn is_probe(&self, request: &Request) -> bool {
        let is_asked = |probe: &String| probe == self.split(request.uri()).1;
        matches!(*request.method(), Method::GET | Method::HEAD)
            && self
                .function
                .workload()
                .spec
                .probe_paths
                .iter()
                .any(is_asked)
            && Errand::of(request).is_none()
    }

    /// Splits the request's raw path into the prefix and the function's path, which is never empty.
    pub fn split<'a>(&self, uri: &'a http::Uri) -> (&'a str, &'a str) {
        match uri.path().split_at_checked(self.prefix_len) {
            Some((prefix, "")) => (prefix, "/"),
            Some(parts) => parts,
            None => (uri.path(), "/"),
        }
    }
}
