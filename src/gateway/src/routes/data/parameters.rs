//! The parameters of a request to a data route.
//!
//! Of several faults, the caller hears of the first in this order: text that is not a number, a
//! missing `by`, the id, a `ttl` that is not positive.

use axum::extract::{FromRequestParts, Path, Query};
use http::request::Parts;
use slimgate_model::{Cause, Refusal};
use slimgate_store::{Decimal, Id, InvalidId, Selection, Ttl};

const BAD_TTL: &str = "Invalid ttl. It is a whole number of milliseconds, \
                       from 1 to 9223372036854775807.";
const BAD_INTEGER: &str = "Invalid by. It is a whole number that fits in 64 signed bits.";
const BAD_DECIMAL: &str = "Invalid by. It is a decimal number such as 1.5 or -2e-3, \
                           no larger than 79228162514264337593543950335.";
const BAD_LIMIT: &str = "Invalid limit. It is a whole number, 1 or more.";

/// The parameters as they were sent. Each route checks those that it uses.
#[derive(Default)]
pub(super) struct Parameters {
    id: String,
    ttl: String,
    by: String,
    prefix: Option<String>,
    after: Option<String>,
    limit: Option<String>,
}

impl<S: Send + Sync> FromRequestParts<S> for Parameters {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Refusal> {
        let Query(pairs) = Query::<Vec<(String, String)>>::try_from_uri(&parts.uri)
            .map_err(|error| Refusal::new(Cause::BadRequest, error.body_text()))?;
        let mut given = Self::default();
        for (name, value) in pairs {
            let slot = match name.to_ascii_lowercase().as_str() {
                "id" => &mut given.id,
                "ttl" => &mut given.ttl,
                "by" => &mut given.by,
                "prefix" => given.prefix.get_or_insert_default(),
                "after" => given.after.get_or_insert_default(),
                "limit" => given.limit.get_or_insert_default(),
                _ => continue,
            };
            // No parameter may hold a comma, so one that is given twice is refused.
            if !slot.is_empty() {
                slot.push(',');
            }
            slot.push_str(&value);
        }
        let in_path = Option::<Path<String>>::from_request_parts(parts, state).await;
        if let Some(Path(id)) = in_path.map_err(|_| invalid_id(InvalidId))? {
            given.id = id;
        }
        Ok(given)
    }
}

impl Parameters {
    pub(super) fn id(self) -> Result<Id, Refusal> {
        self.id.try_into().map_err(invalid_id)
    }

    /// The id and lifetime of a write.
    pub(super) fn target(self) -> Result<(Id, Option<Ttl>), Refusal> {
        let ttl = self.ttl()?;
        let id = self.id()?;
        let positive = |ttl| u64::try_from(ttl).ok().and_then(Ttl::new);
        let ttl = ttl.map(|ttl| positive(ttl).ok_or_else(|| bad(BAD_TTL)));
        Ok((id, ttl.transpose()?))
    }

    /// Like `target`, but makes up an id if it is absent or blank.
    pub(super) fn target_or_new(mut self) -> Result<(Id, Option<Ttl>), Refusal> {
        if self.id.trim().is_empty() {
            self.id = Id::generate().to_string();
        }
        self.target()
    }

    /// Even an empty parameter asks for a selection, so that a first page (`after=`) is in the same
    /// order as the next.
    pub(super) fn selection(self) -> Result<Option<Selection>, Refusal> {
        if self.prefix.is_none() && self.after.is_none() && self.limit.is_none() {
            return Ok(None);
        }
        let filled = |text: Option<String>| text.filter(|text| !text.is_empty());
        let id = |name, text| {
            filled(text).map(Id::try_from).transpose().map_err(|_| {
                let detail = format!(
                    "Invalid {name}. Like an id, it is up to 200 letters, digits, '.', '_' or '-'."
                );
                Refusal::new(Cause::BadRequest, detail)
            })
        };
        let limit = filled(self.limit).map(|limit| limit.trim().parse());
        Ok(Some(Selection {
            prefix: id("prefix", self.prefix)?,
            after: id("after", self.after)?,
            limit: limit.transpose().map_err(|_| bad(BAD_LIMIT))?,
        }))
    }

    pub(super) fn integer_by(&self) -> Result<i64, Refusal> {
        self.by()?.parse().map_err(|_| bad(BAD_INTEGER))
    }

    pub(super) fn decimal_by(&self) -> Result<Decimal, Refusal> {
        // In a query, the `+` of `1e+3` arrives as a space. And .NET lets the sign come last.
        let mut text = self.by()?.replace("e ", "e+").replace("E ", "E+");
        if text.ends_with(['+', '-']) {
            let (number, sign) = text.split_at(text.len() - 1);
            text = [sign, number].concat();
        }
        text.parse().map_err(|_| bad(BAD_DECIMAL))
    }

    fn by(&self) -> Result<&str, Refusal> {
        self.ttl()?;
        if self.by.is_empty() {
            return Err(bad("Missing by."));
        }
        Ok(self.by.trim())
    }

    fn ttl(&self) -> Result<Option<i64>, Refusal> {
        let ttl = (!self.ttl.is_empty()).then(|| self.ttl.trim().parse());
        ttl.transpose().map_err(|_| bad(BAD_TTL))
    }
}

fn bad(detail: &'static str) -> Refusal {
    Refusal::new(Cause::BadRequest, detail)
}

fn invalid_id(error: InvalidId) -> Refusal {
    Refusal::new(Cause::BadRequest, error.to_string())
}
