//! Turning a call's arguments into an HTTP request.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE, COOKIE};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Uri};
use indexmap::IndexMap;
use percent_encoding::utf8_percent_encode;
use serde_json::{Map, Value};

use super::content::{Body, Encoding, Field};
use super::document::entries;
use super::parameter::Credentials;
use super::style::{STRICT, Style};
use super::template::{Piece, Template, has_dot_segment};
use super::{ArgumentError, Naming, clip};

/// All that is needed to call one operation.
#[derive(Debug)]
pub(super) struct Call {
    pub(super) method: Method,
    pub(super) template: Template,
    /// By the names that callers use. Those of the path come first, by their placeholder's number,
    /// and those of the body last.
    pub(super) arguments: IndexMap<String, Argument>,
    pub(super) body: Option<Body>,
    pub(super) accept: HeaderValue,
    pub(super) credentials: Arc<Credentials>,
    pub(super) naming: Naming,
}

#[derive(Debug)]
pub(super) struct Argument {
    /// The name that the API knows.
    pub(super) name: String,
    pub(super) place: Place,
    pub(super) style: Style,
    pub(super) is_required: bool,
}

#[derive(Debug)]
pub(super) enum Place {
    Path,
    Query,
    Header(HeaderName),
    Cookie,
    /// One field of a form.
    Field(Field),
    /// The whole body.
    Body,
}

impl Place {
    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::Path => "path",
            Self::Query => "query",
            Self::Header(_) => "header",
            Self::Cookie => "cookie",
            Self::Field(_) | Self::Body => "body",
        }
    }
}

pub(super) fn push_pair(list: &mut String, between: &str, name: &str, value: &str) {
    if !list.is_empty() {
        list.push_str(between);
    }
    list.extend(utf8_percent_encode(name, STRICT));
    list.extend(["=", value]);
}

impl Call {
    /// The arguments under the names of the schema. Callers may also use a parameter's own name,
    /// give a JSON body's properties without `body`, or give a form's fields within one.
    pub(super) fn tidy<'v>(&self, given: &'v Value) -> Result<Cow<'v, Value>, ArgumentError> {
        let members = match given {
            Value::Object(members) => members,
            Value::Null => return Ok(Cow::Owned(Map::new().into())),
            _ => return Err(ArgumentError::whole("the arguments must be an object")),
        };
        if members.keys().all(|it| self.arguments.contains_key(it)) {
            return Ok(Cow::Borrowed(given));
        }
        let encoding = self.body.as_ref().map(|it| &it.encoding);
        let last = self.arguments.last();
        let whole = last
            .filter(|(_, it)| matches!(it.place, Place::Body))
            .map(|(name, _)| name);
        let is_wrapped = encoding.is_some()
            && whole.is_none()
            && !self.arguments.contains_key("body")
            && given["body"].is_object();
        let wrapped = entries(&given["body"]).filter(|_| is_wrapped);
        let direct = entries(given).filter(|(name, _)| !is_wrapped || *name != "body");
        let all = direct
            .map(|it| (it, false))
            .chain(wrapped.map(|it| (it, true)));

        let mut own_names = IndexMap::new();
        for (alias, it) in &self.arguments {
            let in_body = matches!(it.place, Place::Field(_));
            own_names.entry((it.name.as_str(), false)).or_insert(alias);
            own_names.extend(in_body.then_some(((it.name.as_str(), true), alias)));
        }
        let (mut known, mut unknown) = (Map::new(), Map::new());
        for ((name, value), in_body) in all {
            let listed = self.arguments.get_key_value(name).map(|(it, _)| it);
            let own = own_names.get(&(name, in_body)).copied();
            let is_whole =
                name == "body" || name == "file" && matches!(encoding, Some(Encoding::File(_)));
            let alias = if in_body { own } else { listed.or(own) };
            match alias.or(whole.filter(|_| is_whole)) {
                Some(alias) => known.insert(alias.clone(), value.clone()),
                None => unknown.insert(name.to_owned(), value.clone()),
            };
        }
        let takes_rest = matches!(
            encoding,
            Some(Encoding::Json | Encoding::Form | Encoding::Multipart)
        );
        match (unknown.keys().next(), whole) {
            (Some(_), Some(whole)) if takes_rest && !known.contains_key(whole) => {
                known.insert(whole.clone(), unknown.into());
            }
            // A mistyped filter must not widen a deletion.
            (Some(name), _) if self.naming == Naming::OperationId => {
                let names: Vec<_> = self.arguments.keys().map(String::as_str).collect();
                let message = format!(
                    "the tool has no such argument; it takes [{}]",
                    names.join(", ")
                );
                return Err(ArgumentError::of(clip(name, 100), message));
            }
            _ => {}
        }
        Ok(Cow::Owned(known.into()))
    }

    /// The request for arguments that are tidy and valid.
    pub(super) fn request(&self, given: &Value) -> Result<Request<Bytes>, ArgumentError> {
        let mut target = self.path(given)?;
        let mut headers = HeaderMap::new();
        headers.insert(ACCEPT, self.accept.clone());
        let (mut query, mut cookies) = (self.template.query.clone(), String::new());
        let mut in_body = Vec::new();
        for (alias, argument) in &self.arguments {
            // Null is how a model leaves an optional argument out.
            let Some(value) = given
                .get(alias)
                .filter(|it| argument.is_required || !it.is_null())
            else {
                continue;
            };
            let outcome = match &argument.place {
                Place::Path => Ok(()),
                Place::Query => self.append(&mut query, "&", argument, value),
                Place::Cookie => self.append(&mut cookies, "; ", argument, value),
                Place::Header(name) => {
                    let mut text = String::new();
                    argument.style.write(&mut text, &argument.name, value);
                    header(text.trim_matches(' ')).map(|it| drop(headers.insert(name, it)))
                }
                Place::Field(_) | Place::Body => {
                    in_body.push((alias.as_str(), argument, value));
                    Ok(())
                }
            };
            outcome.map_err(|cause| ArgumentError::of(alias, cause))?;
        }
        if !query.is_empty() {
            target.extend(["?", &query]);
        }
        if !cookies.is_empty() {
            headers.insert(COOKIE, header(&cookies).map_err(ArgumentError::whole)?);
        }
        let mut content = Vec::new();
        if let Some(body) = self
            .body
            .as_ref()
            .filter(|it| it.is_required || !in_body.is_empty())
        {
            let media_type;
            (media_type, content) = body.encode(&in_body)?;
            headers.insert(CONTENT_TYPE, media_type);
        }
        let mut request = Request::new(Bytes::from(content));
        *request.method_mut() = self.method.clone();
        *request.headers_mut() = headers;
        *request.uri_mut() = Uri::try_from(target).map_err(|error| {
            ArgumentError::whole(format_args!(
                "the path and query arguments give no URL: {error}"
            ))
        })?;
        Ok(request)
    }

    fn path(&self, given: &Value) -> Result<String, ArgumentError> {
        let mut path = String::with_capacity(128);
        let mut spans = Vec::new();
        for piece in &self.template.pieces {
            let argument = match piece {
                Piece::Text(text) => {
                    path.push_str(text);
                    continue;
                }
                Piece::Value(number) => self.arguments.get_index(*number),
            };
            let (alias, argument) = argument.expect("each placeholder has its argument");
            let start = path.len();
            argument
                .style
                .write(&mut path, &argument.name, &given[alias]);
            // Azure's `/{scope}` takes values that start with a slash.
            let slashes = path[start..].bytes().take_while(|it| *it == b'/').count();
            path.drain(start..start + slashes);
            if path.len() == start {
                return Err(ArgumentError::of(
                    alias,
                    "a value in the path cannot be empty",
                ));
            }
            spans.push((alias, start, path.len()));
        }
        // Judged by whole segments, since a value may complete what stands beside it.
        for (alias, start, end) in spans {
            let start = path[..start].rfind('/').unwrap_or(0);
            let end = path[end..].find('/').map_or(path.len(), |it| end + it);
            if has_dot_segment(&path[start..end]) {
                return Err(ArgumentError::of(
                    alias,
                    "a path cannot have a `.` or `..` segment",
                ));
            }
        }
        Ok(path)
    }

    /// Adds an argument to the query or the cookies.
    fn append(
        &self,
        list: &mut String,
        between: &str,
        argument: &Argument,
        value: &Value,
    ) -> Result<(), String> {
        let (before, mut outcome) = (list.len(), Ok(()));
        argument
            .style
            .pairs(&argument.name, value, &mut |name, text| {
                // The caller chooses the names of an exploded object's members.
                if name != argument.name
                    && (self.credentials.include(argument.place.name(), name)
                        || self.template.fixes(name))
                {
                    outcome = Err(format!("an argument cannot set `{name}`"));
                }
                push_pair(list, between, name, text);
            });
        if argument.is_required && list.len() == before && !value.is_object() {
            push_pair(list, between, &argument.name, "");
        }
        outcome
    }
}

pub(super) fn header(text: &str) -> Result<HeaderValue, String> {
    HeaderValue::try_from(text).map_err(|_| "a header cannot hold control characters".into())
}
