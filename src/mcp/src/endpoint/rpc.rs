//! The gateway as an MCP server of its own. It has tools, and no session in any revision.

use futures_util::{StreamExt, stream};
use http::request::Parts;
use http::{Method, StatusCode};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use slimgate_layers::reply;
use slimgate_model::{Cause, Outcome, Refusal};

use super::chosen::Chosen;
use super::source::Access;
use super::{Endpoint, must_be};
use crate::calls::{Call, Destination, tags};
use crate::documents::{Owner, Purpose};
use crate::listed::{self, Listed};
use crate::protocol::{self, Error, Message, Messages, Revision};
use crate::toolbox::Toolbox;

/// The most that the answers to one batch may take.
const MAX_BATCH_BYTES: usize = 64 << 20;
const BATCH_AT_ONCE: usize = 8;

/// Where the tools come from.
pub(super) enum Menu<'a> {
    One(&'a Access, &'a Owner),
    Chosen(&'a Chosen),
    /// Every source, or those of these names.
    Combined(Option<&'a [String]>),
}

/// One request, and the revision that it is in.
#[derive(Clone, Copy)]
pub(super) struct Asked<'a> {
    pub(super) asker: &'a Parts,
    pub(super) message: &'a Message<'a>,
    pub(super) id: &'a RawValue,
    pub(super) revision: Revision,
}

/// Why a request has no result.
pub(super) enum Failure {
    Rpc(Error),
    /// The whole HTTP request is refused.
    Http(Refusal),
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::Http(refusal)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Rpc(error)
    }
}

/// A whole JSON-RPC message, and the status to send it with.
pub(super) type Reply = (StatusCode, Vec<u8>);

impl Endpoint {
    pub(super) async fn answer(
        &'static self,
        menu: &Menu<'_>,
        asker: &Parts,
        body: &[u8],
    ) -> Outcome {
        must_be(Method::POST, asker)?;
        let reply = match protocol::parse(body) {
            Err(error) => return Ok(error.to_response(None)),
            Ok(Messages::One(message)) => self.reply(menu, asker, &message).await?,
            Ok(Messages::Batch(all)) => Box::pin(self.batch(menu, asker, &all)).await?,
        };
        Ok(reply.map_or_else(protocol::accepted, |(status, json)| {
            protocol::json(status, json)
        }))
    }

    async fn batch(
        &'static self,
        menu: &Menu<'_>,
        asker: &Parts,
        messages: &[Message<'_>],
    ) -> Result<Option<Reply>, Refusal> {
        let refuse = |error: Error| Ok(Some((error.status(), error.to_json(None))));
        let is_old = |it: &Message| it.revision(&asker.headers) == Ok(Revision::March2025);
        if !messages.iter().all(is_old) {
            return refuse(Error::invalid_request(
                "Only revision 2025-03-26 has batches.",
            ));
        }
        let replies: Vec<_> = messages
            .iter()
            .map(|it| self.reply(menu, asker, it))
            .collect();
        let (mut replies, mut json) = (stream::iter(replies).buffered(BATCH_AT_ONCE), Vec::new());
        for message in messages {
            let answer = match replies.next().await.unwrap_or(Ok(None)) {
                Ok(None) => continue,
                Ok(Some((_, answer))) if json.len() + answer.len() <= MAX_BATCH_BYTES => answer,
                Ok(_) => {
                    Error::internal("The batch's results are over 64 MiB.").to_json(message.id)
                }
                // Others may have had an effect, so the batch as a whole is not refused.
                Err(refusal) => Error::internal(refusal.to_string()).to_json(message.id),
            };
            json.push(if json.is_empty() { b'[' } else { b',' });
            json.extend(answer);
        }
        Ok((!json.is_empty()).then(|| (StatusCode::OK, [json, b"]".into()].concat())))
    }

    /// `None` for a message that needs no answer.
    async fn reply(
        &'static self,
        menu: &Menu<'_>,
        asker: &Parts,
        message: &Message<'_>,
    ) -> Result<Option<Reply>, Refusal> {
        let replied = match (message.revision(&asker.headers), message.request_id()) {
            (Err(error), _) => Err(error.into()),
            (Ok(_), None) => return Ok(None),
            (Ok(revision), Some(id)) => {
                let asked = Asked {
                    asker,
                    message,
                    id,
                    revision,
                };
                match &*message.method {
                    "tools/call" => self.call(menu, asked).await,
                    "tools/list" => Box::pin(self.list(menu, asked)).await,
                    _ => about_itself(asked),
                }
            }
        };
        let error = match replied {
            Ok(reply) => return Ok(Some(reply)),
            Err(Failure::Rpc(error)) => error,
            // Clients show a JSON-RPC error's message, and take a 5xx for a broken connection.
            Err(Failure::Http(refusal)) if is_of_the_upstream(&refusal) => {
                reply::warn(
                    tags(asker).caller().peer,
                    refusal.note().unwrap_or(refusal.detail()),
                );
                Error::internal(refusal.to_string())
            }
            Err(Failure::Http(refusal)) => return Err(refusal),
        };
        Ok(Some((error.status(), error.to_json(message.request_id()))))
    }

    async fn list(&'static self, menu: &Menu<'_>, asked: Asked<'_>) -> Result<Reply, Failure> {
        if (asked.message.param("cursor")).is_some_and(|it| !matches!(it.get(), "null" | r#""""#)) {
            return Err(
                Error::invalid_params("The list has one page, so no cursor is valid.").into(),
            );
        }
        Ok(match menu {
            Menu::One(access, owner) => {
                let toolbox = self.documents.get(owner, Purpose::List).await?;
                asked.list(access.shown(&toolbox), json!({}))
            }
            Menu::Chosen(chosen) => {
                asked.list(chosen.list(self, asked.asker).await?.iter(), json!({}))
            }
            Menu::Combined(picked) => self.list_combined(*picked, asked).await,
        })
    }

    async fn call(&'static self, menu: &Menu<'_>, asked: Asked<'_>) -> Result<Reply, Failure> {
        let Asked { asker, message, .. } = asked;
        let name = (message.name.as_deref())
            .ok_or_else(|| Error::invalid_params("params.name must be the name of a tool."))?;
        if (message.arguments).is_some_and(|it| !it.get().starts_with(['{', 'n'])) {
            return Err(Error::invalid_params("params.arguments must be an object.").into());
        }
        let call = match menu {
            Menu::One(access, owner) => {
                let find = |toolbox: &Toolbox| toolbox.find(name);
                self.start(access, owner, find, asked).await?
            }
            Menu::Chosen(chosen) => {
                Box::pin(chosen.call(self, asker, name, message.arguments)).await?
            }
            Menu::Combined(picked) => {
                return Box::pin(self.call_combined(*picked, name, asked)).await;
            }
        };
        asked
            .finish(call.ok_or_else(|| Error::unknown_tool(name))?)
            .await
    }

    /// Starts the call of the tool that `find` gives. `None` if the caller has no such tool.
    pub(super) async fn start(
        &'static self,
        access: &Access,
        owner: &Owner,
        find: impl FnOnce(&Toolbox) -> Option<usize>,
        asked: Asked<'_>,
    ) -> Result<Option<Call>, Refusal> {
        let toolbox = self.documents.get(owner, Purpose::List).await?;
        let Some(index) = find(&toolbox).filter(|&it| access.reaches(&toolbox, it)) else {
            return Ok(None);
        };
        if !access.may_call(&toolbox.listed[index].name)? {
            return Ok(None);
        }
        let destination = match owner {
            Owner::Function(function) => Destination::Function(function.clone()),
            Owner::Outside(api) => Destination::Named(api.clone()),
        };
        let (asker, arguments) = (asked.asker, asked.message.arguments);
        let call = (self.calls).start((toolbox, index), &destination, asker, arguments);
        if call.is_sent {
            self.documents.recheck(owner);
        }
        Ok(Some(call))
    }
}

fn is_of_the_upstream(refusal: &Refusal) -> bool {
    refusal.status().is_server_error()
        && !matches!(refusal.cause(), Cause::NodeBusy | Cause::IssuerUnavailable)
}

fn about_itself(asked: Asked<'_>) -> Result<Reply, Failure> {
    let server = json!({ "name": "slimgate", "version": env!("CARGO_PKG_VERSION") });
    let members = match (&*asked.message.method, asked.revision.is_modern()) {
        ("server/discover", true) => asked.cacheable(json!({
            "supportedVersions": Revision::ALL.map(Revision::as_str),
            "capabilities": { "tools": {} },
            "_meta": { "io.modelcontextprotocol/serverInfo": server },
        })),
        ("initialize", false) => json!({
            "protocolVersion": asked.revision.as_str(),
            "capabilities": { "tools": {} },
            "serverInfo": server,
        }),
        ("ping", false) => json!({}),
        (method, _) => return Err(Error::unknown_method(method, asked.revision).into()),
    };
    Ok(asked.result(&members))
}

impl Asked<'_> {
    /// What is listed depends on the caller, and costs nothing to ask for again.
    fn cacheable(self, mut members: Value) -> Value {
        if self.revision.is_modern() {
            members["ttlMs"] = 0.into();
            members["cacheScope"] = "private".into();
        }
        members
    }

    /// A list, with these other members.
    pub(super) fn list<'a>(
        self,
        tools: impl Iterator<Item = &'a Listed> + Clone,
        members: Value,
    ) -> Reply {
        let mut members = self.cacheable(members);
        members["tools"] = 0.into();
        // The tools are the last member, and are ready bytes.
        let mut json = protocol::result(self.id, self.revision, &members);
        json.truncate(json.len() - "0}}".len());
        listed::write(&mut json, tools);
        json.extend_from_slice(b"}}");
        (StatusCode::OK, json)
    }

    pub(super) async fn finish(self, mut call: Call) -> Result<Reply, Failure> {
        call.outlives_caller = !self.revision.is_modern();
        Ok(self.result(&call.await?))
    }

    pub(super) fn result(self, members: &impl serde::Serialize) -> Reply {
        (
            StatusCode::OK,
            protocol::result(self.id, self.revision, members),
        )
    }
}
