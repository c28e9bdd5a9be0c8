//! What the nodes' scalers say to one another.

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use slimgate_model::FunctionName;

use super::ledger::Change;
use super::sampler::{Inquiry, InquiryError, Urge};
use super::{Scaler, Shared};
use crate::consent::{Question, Silence};

#[derive(Serialize, Deserialize)]
pub(super) enum Message {
    /// From the leader, before it stops a replica.
    Consent(Question),
    /// From a node that has just started, for the functions whose replicas each may yet stop.
    Stops,
    /// From the leader, for the calls that each node has. See [`Shared::tallies`].
    Tally(Vec<(FunctionName, bool)>, bool),
    /// From the leader, for the lines of each node's `/metrics` that have these names.
    Metrics(Vec<String>),
    /// To the leader: calls are piling up on the sender.
    PileUp(FunctionName),
    /// From the node that wrote a size, so that whoever leads later can list it.
    Resized(FunctionName, Change),
    /// From a node that was asked why a function has its size.
    View(FunctionName),
    /// To the leader. An answer must be quick, so the result comes back as a message with this id.
    Inquire(u64, Inquiry),
    Settle(u64, Result<serde_json::Value, InquiryError>),
}

impl Shared {
    /// One answer for each other node.
    pub(super) fn ask<T: DeserializeOwned>(
        &self,
        message: &Message,
    ) -> impl Future<Output = Vec<Result<T, Silence>>> + use<T> {
        let asked = (self.nodes.has_others()).then(|| self.nodes.ask_others(encode(message)));
        async move {
            let Some(asked) = asked else {
                return Vec::new();
            };
            let decode = |bytes: std::io::Result<Bytes>| {
                serde_json::from_slice::<Option<T>>(&bytes?)?.ok_or(Silence::OutOfStep)
            };
            asked.await.into_iter().map(decode).collect()
        }
    }

    fn stops(&self) -> Vec<FunctionName> {
        let bells = self.bells.lock();
        let pending = bells.iter().filter(|(name, bell)| {
            let size = (self.catalog.get(name.as_str())).and_then(|it| it.workload().scale);
            size.is_some_and(|it| Some(it.version) == *bell.stop_asked_at.lock())
        });
        pending.map(|(name, _)| name.clone()).collect()
    }

    /// Whether a stop to which this node consented before it restarted may still be on its way.
    /// One question covers every function, where voiding would take a write for each.
    pub(super) async fn may_be_stopping(&self, name: &FunctionName) -> bool {
        let ask = || async {
            let answers = self.ask::<Vec<FunctionName>>(&Message::Stops).await;
            let answers: Result<Vec<_>, _> = answers.into_iter().collect();
            answers.ok().map(|all| all.concat())
        };
        let stops = self.earlier_stops.get_or_init(ask).await;
        stops.as_ref().is_none_or(|it| it.contains(name))
    }

    /// Sends a message that needs no answer, and does not wait. The sending has a deadline.
    pub(super) fn tell(&self, message: &Message) {
        if self.nodes.has_others() {
            tokio::spawn(self.nodes.ask_others(encode(message)));
        }
    }
}

impl Scaler {
    /// The other end of [`Shared::ask`].
    pub(super) fn reply(&self, message: &[u8]) -> Bytes {
        let shared = &self.0;
        match serde_json::from_slice(message) {
            Ok(Message::Consent(question)) => return encode(&self.answer(&question)),
            Ok(Message::Stops) => return encode(&shared.stops()),
            Ok(Message::Tally(functions, is_alarmed)) => {
                return encode(&shared.tallies(&functions, is_alarmed));
            }
            Ok(Message::Metrics(names)) => return encode(&shared.exposition(&names)),
            Ok(Message::View(name)) => return encode(&shared.view(&name)),
            Ok(Message::Inquire(id, inquiry)) => {
                return encode(&(shared.leads() && shared.inbox.submit(id, inquiry)));
            }
            Ok(Message::Settle(id, outcome)) => drop(shared.inbox.settle(id, outcome)),
            Ok(Message::PileUp(name)) if shared.leads() => shared.inbox.urge(name, Urge::Alarm),
            Ok(Message::Resized(name, change)) => {
                if let Some(member) = shared.graph.borrow().get(&name) {
                    member.bell.ledger.lock().note_change(change);
                }
            }
            Ok(Message::PileUp(_)) | Err(_) => {}
        }
        encode(&())
    }
}

pub(super) fn encode(value: &impl Serialize) -> Bytes {
    serde_json::to_vec(value).unwrap_or_default().into()
}
