//! The id that a client is given for a legacy session.
//!
//! It holds what any node needs to find the session or to open it again, sealed with a key that only
//! the cluster has. So a handshake writes nothing to the store, and nobody learns the server's own
//! id, with which the check of the session's owner could be passed by.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use http::{HeaderMap, HeaderValue};
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::rand::SystemRandom;
use serde::{Deserialize, Serialize};
use slimgate_model::{Outcome, Refusal, Replica, Response};
use slimgate_store::Id;

use super::link::Link;
use crate::object::Object;
use crate::protocol::SESSION_ID;

/// Keeps the id within what proxies take in a header.
const MAX_HELLO_BYTES: usize = 2048;
const KEY_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Ticket {
    /// Names the session in the store.
    #[serde(rename = "n")]
    pub(super) name: Id,
    /// The client's parameters of `initialize`. Without them the session ends with its replica.
    #[serde(rename = "h")]
    pub(super) hello: Option<Object>,
    /// Where it began, unless the function slept.
    #[serde(rename = "a")]
    pub(super) at: Option<Seat>,
    /// Whose it is, if it was opened with a token that the gateway verified.
    #[serde(rename = "o")]
    owner: Option<String>,
}

/// A session as a server knows it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Seat {
    /// A hash, which keeps the ticket short. A remote server has none.
    #[serde(rename = "r")]
    replica: String,
    /// The server's own id for it, if the server gives any.
    #[serde(rename = "s")]
    session: Option<String>,
}

impl Seat {
    pub(super) fn new(replica: Option<&Replica>, session: Option<&HeaderValue>) -> Self {
        Self {
            replica: replica.map(hash).unwrap_or_default(),
            session: session.and_then(|it| Some(it.to_str().ok()?.to_owned())),
        }
    }

    pub(super) fn is_on(&self, replica: &Replica) -> bool {
        self.replica == hash(replica)
    }

    /// `headers` with the server's id for the session.
    pub(super) fn enter(&self, mut headers: HeaderMap) -> HeaderMap {
        let id = self.session.as_deref().map(HeaderValue::from_str);
        headers.remove(&SESSION_ID);
        headers.extend(id.and_then(Result::ok).map(|id| (SESSION_ID.clone(), id)));
        headers
    }
}

fn hash(replica: &Replica) -> String {
    let identity = format!("{} {}", replica.id(), replica.endpoint());
    blake3::hash(identity.as_bytes()).to_hex()[..16].to_owned()
}

/// Who the caller is. Unlike its token, that stays the same when the token is renewed.
fn owner(link: &Link) -> Option<String> {
    let token = link.tags.token.as_ref()?;
    let holder = ["sub", "client_id", "azp"]
        .into_iter()
        .find_map(|it| token.claim(it));
    let identity = serde_json::json!([token.issuer(), holder]).to_string();
    Some(blake3::hash(identity.as_bytes()).to_hex()[..32].to_owned())
}

impl Ticket {
    pub(super) fn new(link: &Link, mut hello: Option<Object>, at: Option<Seat>) -> Self {
        let fits = |hello: &Object| hello.to_string().len() <= MAX_HELLO_BYTES;
        if let Some(hello) = &mut hello {
            // It may hold a token.
            hello.remove("_meta");
            if !fits(hello) {
                // An icon can be a whole image.
                hello.edit("clientInfo", |it| {
                    it.retain(|it| it == "name" || it == "version")
                });
            }
        }
        Self {
            name: Id::generate(),
            hello: hello.filter(fits),
            at,
            owner: owner(link),
        }
    }

    pub(super) async fn seal(&self, link: &Link) -> Result<HeaderValue, Refusal> {
        let key = key(link).await?;
        let mut sealed = serde_json::to_vec(self).expect("a ticket is JSON");
        let nonce = ring::rand::generate(&SystemRandom::new());
        let nonce: [u8; NONCE_LEN] = nonce.expect("the system has randomness").expose();
        key.seal_in_place_append_tag(
            Nonce::assume_unique_for_key(nonce),
            server(link),
            &mut sealed,
        )
        .expect("a ticket is short");
        let id = BASE64_URL_SAFE_NO_PAD.encode([&nonce[..], &sealed].concat());
        Ok(id.try_into().expect("base64 makes a header"))
    }

    /// `None` unless this cluster gave `id` for this server, and the session is not another's.
    pub(super) async fn open(id: &HeaderValue, link: &Link) -> Result<Option<Self>, Refusal> {
        let mut bytes = BASE64_URL_SAFE_NO_PAD.decode(id).unwrap_or_default();
        let Some((nonce, sealed)) = bytes.split_first_chunk_mut::<NONCE_LEN>() else {
            return Ok(None);
        };
        let (key, nonce) = (key(link).await?, Nonce::assume_unique_for_key(*nonce));
        let json = key.open_in_place(nonce, server(link), sealed).ok();
        let ticket = json.and_then(|it| serde_json::from_slice::<Self>(it).ok());
        Ok(ticket.filter(|it| it.owner.is_none() || it.owner == owner(link)))
    }
}

fn server(link: &Link) -> Aad<&str> {
    Aad::from(link.server.name().as_str())
}

async fn key(link: &Link) -> Result<&LessSafeKey, Refusal> {
    let options = &link.shared.options;
    let derive = async || {
        let token = match &options.minted_token {
            Some(token) => token.clone(),
            None => (tokio::time::timeout(KEY_PATIENCE, options.store.admin_token()).await)
                .map_err(|_| slimgate_store::Error::Unavailable)?,
        };
        let key = blake3::derive_key("slimgate MCP sessions", token.as_bytes());
        let key = UnboundKey::new(&CHACHA20_POLY1305, &key).expect("it takes 32 bytes");
        Ok::<_, Refusal>(LessSafeKey::new(key))
    };
    link.shared.sessions.key.get_or_try_init(derive).await
}

/// Servers repeat the session's id, and clients take the last that they see.
pub(super) fn keep_ticket(link: &Link, response: &mut Response) {
    if response.headers_mut().remove(&SESSION_ID).is_some() {
        let ticket = link.headers.get(&SESSION_ID).cloned();
        (response.headers_mut()).extend(ticket.map(|it| (SESSION_ID.clone(), it)));
    }
}

/// Puts a ticket in the place of the id of any session that `response` opens.
pub(super) async fn with_ticket(
    link: &Link,
    mut response: Response,
    hello: Option<Object>,
) -> Outcome {
    if let Some(id) = response.headers_mut().remove(&SESSION_ID) {
        let replica = response.extensions().get::<Arc<Replica>>();
        let seat = Seat::new(replica.map(|it| &**it), Some(&id));
        let sealed = Ticket::new(link, hello, Some(seat)).seal(link).await?;
        response.headers_mut().insert(&SESSION_ID, sealed);
    }
    Ok(response)
}
