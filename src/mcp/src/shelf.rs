//! What the gateway has learnt of its functions, kept in the store so that every node has it while
//! they sleep.
//!
//! A document belongs to one revision of one function. It is cut into pieces that fit a value, and
//! a head that is written last has their hash, so a write that was cut short reads as nothing.

use std::collections::HashSet;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use slimgate_store::{Condition, Error, Id, MAX_VALUE_BYTES, Space, Store};

/// The kinds of document. Each function has at most one of each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    /// The text of its OpenAPI document.
    OpenApi,
    /// Its answers to MCP discovery, the handshake and the lists.
    Lists,
}

/// A cheap handle on the documents.
#[derive(Clone)]
pub struct Shelf(Store);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Head {
    revision: String,
    hash: String,
    pieces: usize,
}

impl Shelf {
    /// Keeps documents in `store`, where no data route shows them.
    pub fn new(store: Store) -> Self {
        Self(store)
    }

    /// The document as this node last heard of it, unless it is of another revision. It asks no
    /// other node, so it needs no quorum.
    pub fn get(&self, topic: Topic, function: &str, revision: &str) -> Option<Bytes> {
        let head = self.head(topic, function, revision)?;
        let pieces = (0..head.pieces).map(|piece| self.read(id(topic, function, Some(piece))));
        let whole = pieces.collect::<Option<Vec<_>>>()?.concat();
        (hash(&whole) == head.hash).then(|| whole.into())
    }

    /// A short text that changes whenever [`get`](Self::get) would, to key what is made of it.
    pub fn stamp(&self, topic: Topic, function: &str, revision: &str) -> Option<String> {
        Some(self.head(topic, function, revision)?.hash)
    }

    /// Keeps `document` in the place of the last. If it is the same, nothing is written.
    pub async fn put(
        &self,
        topic: Topic,
        function: &str,
        revision: &str,
        document: Bytes,
    ) -> Result<(), Error> {
        if self.get(topic, function, revision).as_ref() == Some(&document) {
            return Ok(());
        }
        let write = |piece, value| {
            let id = id(topic, function, piece);
            self.0.set(Space::Notes, id, value, None, Condition::NONE)
        };
        let mut pieces = 0;
        for piece in document.chunks(MAX_VALUE_BYTES) {
            write(Some(pieces), document.slice_ref(piece)).await?;
            pieces += 1;
        }
        let head = Head {
            revision: revision.to_owned(),
            hash: hash(&document),
            pieces,
        };
        write(None, head.encode()).await?;
        let stale = (pieces..).map(|piece| id(topic, function, Some(piece)));
        for id in stale.take_while(|id| self.read(id.clone()).is_some()) {
            self.0.delete(Space::Notes, id, Condition::NONE).await?;
        }
        Ok(())
    }

    /// Removes the documents of every function but those named.
    pub async fn keep_only(&self, functions: &[String]) -> Result<(), Error> {
        let kept: HashSet<_> = functions.iter().map(|it| hash(it.as_bytes())).collect();
        let mut listing = self.0.list(Space::Notes, None).await?;
        loop {
            let page = listing.next_page().await?;
            for line in page.lines {
                let owner = line.id.as_str().split('.').next().unwrap_or_default();
                if !kept.contains(owner) {
                    (self.0.delete(Space::Notes, line.id, Condition::NONE)).await?;
                }
            }
            if page.is_last {
                return Ok(());
            }
        }
    }

    fn head(&self, topic: Topic, function: &str, revision: &str) -> Option<Head> {
        let head: Head = serde_json::from_slice(&self.read(id(topic, function, None))?).ok()?;
        (head.revision == revision).then_some(head)
    }

    fn read(&self, id: Id) -> Option<Bytes> {
        Some(self.0.peek(Space::Notes, id).ok()??.value)
    }
}

impl Head {
    fn encode(&self) -> Bytes {
        serde_json::json!(self).to_string().into()
    }
}

fn id(topic: Topic, function: &str, piece: Option<usize>) -> Id {
    let topic = match topic {
        Topic::OpenApi => "openapi",
        Topic::Lists => "lists",
    };
    let piece = piece.map(|it| format!(".{it}")).unwrap_or_default();
    let id = format!("{}.{topic}{piece}", hash(function.as_bytes()));
    Id::try_from(id).expect("hex digits, letters and dots make an id")
}

fn hash(bytes: &[u8]) -> String {
    blake3::hash(bytes).to_hex()[..32].to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_document_of_any_size_lasts_for_its_revision_and_its_function() {
        let folder = tempfile::tempdir().unwrap();
        let options = slimgate_store::Options {
            directory: folder.path().to_owned(),
            snapshot_interval_entries: 5000,
            snapshot_interval_bytes: 64 << 20,
            quotas: Default::default(),
            small_caches: true,
            retention: Default::default(),
            files: Default::default(),
            cluster: None,
        };
        let store = Store::open(options, &prometheus::Registry::new()).unwrap();
        let (shelf, topic) = (Shelf::new(store.clone()), Topic::OpenApi);
        let large = Bytes::from_iter((0..=2 * MAX_VALUE_BYTES).map(|it| (it % 251) as u8));
        for document in [large, "small".into()] {
            shelf
                .put(topic, "api", "1", document.clone())
                .await
                .unwrap();
            assert!(shelf.get(topic, "api", "1") == Some(document));
        }
        assert_eq!(shelf.read(id(topic, "api", Some(1))), None);
        assert_eq!(shelf.get(topic, "api", "2"), None);
        assert_eq!(shelf.get(Topic::Lists, "api", "1"), None);

        shelf.put(topic, "gone", "1", "a".into()).await.unwrap();
        shelf.keep_only(&["api".into()]).await.unwrap();
        assert!(shelf.get(topic, "gone", "1").is_none() && shelf.get(topic, "api", "1").is_some());
        store.shutdown().await;
    }

    #[test]
    fn ids_and_heads_keep_their_bytes() {
        let id = id(Topic::OpenApi, "", Some(2));
        assert_eq!(id.as_str(), "af1349b9f5f9a1a6a0404dea36dcc949.openapi.2");
        let head = Head {
            revision: "r".into(),
            hash: "h".into(),
            pieces: 3,
        };
        assert_eq!(head.encode(), r#"{"revision":"r","hash":"h","pieces":3}"#);
    }
}
