//! Writing a request's body.

use http::HeaderValue;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::ArgumentError;
use super::document::{entries, items};
use super::file::{File, Multipart};
use super::media::{self, Media};
use super::request::{Argument, Place, header, push_pair};
use super::style::{Kind, plain};

#[derive(Debug)]
pub(super) struct Field {
    pub(super) files: Files,
    /// The type of its parts in a multipart body.
    pub(super) media_type: Option<String>,
}

/// Whether a field takes files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Files {
    Never,
    /// A bare string is then text, not base64.
    OrText,
    OrObject,
    Always,
}

#[derive(Debug)]
pub(super) struct Body {
    pub(super) encoding: Encoding,
    pub(super) media_type: HeaderValue,
    pub(super) is_required: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Encoding {
    Json,
    /// A JSON document that the API describes as a file. It is taken as text, or as a value.
    JsonText,
    Text,
    /// With the types, or ranges of them, that the API takes.
    File(Vec<String>),
    Form,
    Multipart,
}

impl Body {
    /// The content type and the content, from the name, argument and value of each of its parts.
    pub(super) fn encode(
        &self,
        given: &[(&str, &Argument, &Value)],
    ) -> Result<(HeaderValue, Vec<u8>), ArgumentError> {
        let (alias, whole) = given
            .first()
            .map_or(("body", &Value::Null), |it| (it.0, it.2));
        let fields = given.iter().flat_map(|&(alias, argument, value)| {
            let is_whole = matches!(argument.place, Place::Body);
            let members = entries(value).filter(move |(_, it)| is_whole && !it.is_null());
            let named = members.chain((!is_whole).then_some((argument.name.as_str(), value)));
            named.map(move |(name, value)| (alias, argument, name, value))
        });
        let mut media_type = None;
        let content = match &self.encoding {
            Encoding::JsonText if whole.as_str().is_some_and(is_document) => {
                plain(whole).into_owned().into_bytes()
            }
            Encoding::Json | Encoding::JsonText => {
                serde_json::to_vec(whole).map_err(|it| ArgumentError::of(alias, it))?
            }
            Encoding::Text => plain(whole).into_owned().into_bytes(),
            Encoding::File(ranges) => {
                let file = File::read(whole).map_err(|cause| ArgumentError::of(alias, cause))?;
                let is_taken = |it: &&str| ranges.iter().any(|range| covers(range, it));
                media_type = file.media_type.filter(is_taken).map(str::to_owned);
                file.bytes
            }
            Encoding::Form => {
                let mut form = String::new();
                for (_, argument, name, value) in fields {
                    (argument.style).pairs(name, value, &mut |name, it| {
                        push_pair(&mut form, "&", name, it)
                    });
                }
                form.into_bytes()
            }
            Encoding::Multipart => {
                let mut form = Multipart::default();
                for (alias, argument, name, value) in fields {
                    add_parts(&mut form, argument, name, value)
                        .map_err(|it| ArgumentError::of(alias, it))?;
                }
                let (with_boundary, content) = form.finish();
                media_type = Some(with_boundary);
                content
            }
        };
        let media_type = media_type.map_or(Ok(self.media_type.clone()), |it| header(&it));
        Ok((
            media_type.map_err(|it| ArgumentError::of(alias, it))?,
            content,
        ))
    }
}

fn is_document(text: &str) -> bool {
    text.trim_start().starts_with(['{', '[']) && serde_json::from_str::<IgnoredAny>(text).is_ok()
}

/// Whether a type is within a range such as `image/*`.
fn covers(range: &str, media_type: &str) -> bool {
    match range.split_once('*') {
        Some((start, _)) => media_type.starts_with(start),
        None => range.eq_ignore_ascii_case(media::essence(media_type)),
    }
}

fn add_parts(
    form: &mut Multipart,
    argument: &Argument,
    name: &str,
    value: &Value,
) -> Result<(), String> {
    let (files, stated) = match &argument.place {
        Place::Field(field) => (field.files, field.media_type.as_deref()),
        _ => (Files::Never, None),
    };
    if files == Files::Never {
        if argument.style.kind != Kind::Field {
            (argument.style).pairs(name, value, &mut |name, it| {
                form.add(name, None, None, it.into())
            });
            return Ok(());
        }
        if stated.is_some_and(|it| Media::of(it) == Media::Json) {
            form.add(name, None, stated, value.to_string().into());
            return Ok(());
        }
    }
    let one = (!value.is_array()).then_some(value);
    for item in one.into_iter().chain(items(value)) {
        let is_file = match files {
            Files::Never => false,
            Files::OrText => item.get("data").is_some(),
            Files::OrObject => !item.is_object() || item.get("data").is_some(),
            Files::Always => true,
        };
        if is_file {
            let file = File::read(item)?;
            let media_type = file.media_type.or(stated).unwrap_or(media::BYTES);
            form.add(
                name,
                Some(file.name.unwrap_or(name)),
                Some(media_type),
                file.bytes,
            );
        } else {
            let is_json = item.is_object() || item.is_array();
            let media_type = if is_json { Some(media::JSON) } else { stated };
            form.add(name, None, media_type, plain(item).into_owned().into());
        }
    }
    Ok(())
}
