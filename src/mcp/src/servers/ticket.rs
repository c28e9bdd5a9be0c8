//! The id that a client is given for a legacy session.
//!
//! It holds what any node needs to find the session or to open it again, under a key that only the
//! cluster has. So a handshake writes nothing to the store.

use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use http::HeaderValue;
use serde::{Deserialize, Serialize};
use slimgate_model::{Refusal, Replica};
use slimgate_store::Id;

use super::link::Link;
use crate::object::Object;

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
}

/// A session as a server knows it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Seat {
    /// A hash, so that a client learns no replica's name.
    #[serde(rename = "r")]
    replica: String,
    /// The server's own id for it, if the server gives any.
    #[serde(rename = "s")]
    pub(super) session: Option<String>,
}

impl Seat {
    pub(super) fn new(replica: &Replica, session: Option<&HeaderValue>) -> Self {
        Self {
            replica: hash(replica),
            session: session.and_then(|it| Some(it.to_str().ok()?.to_owned())),
        }
    }

    pub(super) fn is_on(&self, replica: &Replica) -> bool {
        self.replica == hash(replica)
    }
}

fn hash(replica: &Replica) -> String {
    let identity = format!("{} {}", replica.id(), replica.endpoint());
    blake3::hash(identity.as_bytes()).to_hex()[..16].to_owned()
}

impl Ticket {
    pub(super) fn new(mut hello: Option<Object>, at: Option<Seat>) -> Self {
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
        }
    }

    pub(super) async fn seal(&self, link: &Link) -> Result<HeaderValue, Refusal> {
        let json = serde_json::to_vec(self).expect("a ticket is JSON");
        let sealed = [signature(link, &json).await?.as_bytes(), &json[..]].concat();
        let id = BASE64_URL_SAFE_NO_PAD.encode(sealed);
        Ok(id.try_into().expect("base64 makes a header"))
    }

    /// `None` unless this cluster gave `id` for this server.
    pub(super) async fn open(id: &HeaderValue, link: &Link) -> Result<Option<Self>, Refusal> {
        let sealed = BASE64_URL_SAFE_NO_PAD.decode(id).unwrap_or_default();
        let Some((given, json)) = sealed.split_first_chunk::<{ blake3::OUT_LEN }>() else {
            return Ok(None);
        };
        // A hash compares in constant time.
        let is_ours = signature(link, json).await? == *given;
        Ok(is_ours.then(|| serde_json::from_slice(json).ok()).flatten())
    }
}

async fn signature(link: &Link, json: &[u8]) -> Result<blake3::Hash, Refusal> {
    let options = &link.shared.options;
    let derive = async || {
        let token = match &options.minted_token {
            Some(token) => token.clone(),
            None => (tokio::time::timeout(KEY_PATIENCE, options.store.admin_token()).await)
                .map_err(|_| slimgate_store::Error::Unavailable)?,
        };
        Ok::<_, Refusal>(blake3::derive_key(
            "slimgate MCP sessions",
            token.as_bytes(),
        ))
    };
    let key = link.shared.sessions.key.get_or_try_init(derive).await?;
    let mut hasher = blake3::Hasher::new_keyed(key);
    hasher.update(link.server.name().as_str().as_bytes());
    Ok(hasher.update(b"\0").update(json).finalize())
}
