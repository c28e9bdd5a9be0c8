//! An operation's request body: which of its media types is sent, and from which arguments.

use http::HeaderValue;
use indexmap::IndexMap;
use serde_json::Value;

use super::Naming;
use super::content::{Body, Encoding, Field, Files};
use super::document::{COMBINATORS, entries, is_set, items, text};
use super::file::is_file;
use super::media::{self, Media};
use super::operation::{Offer, Reader};
use super::parameter::Declared;
use super::request::Place;
use super::schema::{Node, Use};
use super::style::{Kind, STRICT, Style};

/// How deep SlimFaas's `a.b` names go before an object is sent as JSON.
const MAX_DOTS: usize = 4;
const WITHIN_FIELD: &[&str] = &["allOf", "anyOf", "oneOf", "items"];

/// One way to send a body.
#[derive(Clone, Copy)]
struct Choice<'d> {
    media_type: &'d str,
    schema: &'d Value,
    /// The `encoding` of a form's fields.
    fields: &'d Value,
}

struct Property<'d> {
    schema: &'d Value,
    is_required: bool,
}

pub(super) type Sent = Option<(Body, Vec<Offer>)>;

impl<'d> Reader<'_, 'd> {
    pub(super) fn body(
        &mut self,
        operation: &'d Value,
        declared: &Declared<'d>,
    ) -> Result<Sent, String> {
        let within = |place| declared.iter().filter(move |((at, _), _)| *at == place);
        let consumes = operation
            .get("consumes")
            .unwrap_or(&self.document.root["consumes"]);
        self.document.spend(64 * items(consumes).len());
        let consumes: Vec<_> = items(consumes).iter().filter_map(Value::as_str).collect();
        if let Some(((_, name), parameter)) = within("body").next() {
            let types = if consumes.is_empty() {
                &[media::JSON][..]
            } else {
                &consumes
            };
            let choices = types.iter().map(|media_type| Choice {
                media_type,
                schema: &parameter["schema"],
                fields: &Value::Null,
            });
            let is_named = self.options.naming == Naming::SlimFaas;
            let name = if is_named { name } else { "body" };
            return self.whole(name, parameter, &choices.collect::<Vec<_>>());
        }
        let fields: Vec<_> = within("formData").map(|(_, it)| *it).collect();
        if !fields.is_empty() {
            return Ok(Some(self.form_data(&fields, &consumes)));
        }
        let declaration = self.document.follow(&operation["requestBody"])?;
        let choices = entries(&declaration["content"]).map(|(media_type, media)| Choice {
            media_type,
            schema: &media["schema"],
            fields: &media["encoding"],
        });
        self.whole("body", declaration, &choices.collect::<Vec<_>>())
    }

    /// The fields of Swagger 2.
    fn form_data(&mut self, fields: &[&'d Value], consumes: &[&str]) -> (Body, Vec<Offer>) {
        let takes = |media| consumes.iter().any(|it| Media::of(it) == media);
        let is_multipart = fields.iter().any(|it| self.files(it) != Files::Never)
            || takes(Media::Multipart) && !takes(Media::Form);
        let offers = fields.iter().map(|parameter| {
            let (usage, style) = field_defaults(is_multipart);
            let place = Place::Field(Field {
                files: self.files(parameter),
                media_type: None,
            });
            let node = self.schema_of(parameter, usage);
            let name = text(&parameter["name"]).unwrap_or_default();
            let style = self.style(style, parameter);
            let mut offer = Offer::new(&name, place, style, self.converter.add(node));
            offer.argument.is_required = is_set(&parameter["required"]);
            offer
        });
        let offers: Vec<_> = offers.collect();
        let (encoding, media_type) = match is_multipart {
            true => (Encoding::Multipart, media::MULTIPART),
            false => (Encoding::Form, media::FORM),
        };
        let body = Body {
            encoding,
            media_type: HeaderValue::from_static(media_type),
            is_required: offers.iter().any(|it| it.argument.is_required),
        };
        (body, offers)
    }

    fn encoding(&self, choice: &Choice<'d>) -> Encoding {
        let is_raw = self
            .document
            .members(choice.schema, &["allOf"])
            .into_iter()
            .any(is_file);
        match Media::of(choice.media_type) {
            Media::Form => Encoding::Form,
            Media::Multipart => Encoding::Multipart,
            Media::Json if is_raw => Encoding::JsonText,
            _ if is_raw => Encoding::File(Vec::new()),
            Media::Json => Encoding::Json,
            // Kubernetes and Spring say `*/*` and mean JSON.
            Media::Any if !choice.schema.is_null() => Encoding::Json,
            Media::Text => Encoding::Text,
            Media::Any | Media::Image | Media::Audio | Media::Binary => Encoding::File(Vec::new()),
        }
    }

    /// The lowest is sent.
    fn rank(&self, choice: &Choice<'d>) -> u8 {
        let essence = media::essence(choice.media_type);
        self.document.spend(64 + choice.media_type.len());
        let is_slimfaas = self.options.naming == Naming::SlimFaas;
        let has_files = || {
            let properties = self.properties(choice.schema);
            properties
                .values()
                .any(|it| self.files(it.schema) != Files::Never)
        };
        match self.encoding(choice) {
            Encoding::Multipart if is_slimfaas => 0,
            Encoding::File(_) if is_slimfaas && essence == media::BYTES => 1,
            // JSON cannot carry them.
            Encoding::Json if has_files() => 7,
            Encoding::Json if essence == media::JSON => 2,
            // Where it is one of several, the schema is seldom that of a list of changes.
            Encoding::Json if essence.contains("json-patch") || essence.contains('*') => 4,
            Encoding::Json => 3,
            Encoding::Multipart if has_files() => 5,
            Encoding::Form => 6,
            Encoding::Multipart => 8,
            Encoding::File(_) | Encoding::JsonText => 9,
            Encoding::Text => 10,
        }
    }

    /// A body that the document describes as one value.
    fn whole(
        &mut self,
        name: &str,
        declaration: &'d Value,
        choices: &[Choice<'d>],
    ) -> Result<Sent, String> {
        let choice = match choices {
            [] => return Ok(None),
            [only] => only,
            _ => choices
                .iter()
                .min_by_key(|it| self.rank(it))
                .unwrap_or(&choices[0]),
        };
        let mut encoding = self.encoding(choice);
        let media_type = match encoding {
            _ if choice.media_type.contains('/') && !choice.media_type.contains('*') => {
                choice.media_type
            }
            Encoding::Json | Encoding::JsonText => media::JSON,
            Encoding::Text if choice.media_type.contains("xml") => "application/xml",
            Encoding::Text => "text/plain",
            _ => media::BYTES,
        };
        let header = HeaderValue::try_from(media_type.trim())
            .ok()
            .filter(|it| it.to_str().is_ok());
        let header = header.ok_or_else(|| format!("`{media_type}` is not a media type"))?;
        let is_required = is_set(&declaration["required"]);
        // A form's own schema is never converted, so a broken one must be found here.
        for member in self.document.members(choice.schema, COMBINATORS) {
            self.document.target(member)?;
        }

        let offers = match encoding {
            Encoding::Form | Encoding::Multipart => {
                self.fields(choice, encoding == Encoding::Multipart)
            }
            _ => Vec::new(),
        };
        if let Encoding::File(types) = &mut encoding {
            types.extend(
                choices
                    .iter()
                    .map(|it| media::essence(it.media_type).to_owned()),
            );
        }
        let mut body = Body {
            encoding,
            media_type: header,
            is_required,
        };
        if !offers.is_empty() {
            body.is_required |= choice.schema.is_null();
            return Ok(Some((body, offers)));
        }
        // Stripe gives every `GET` a form that can hold nothing.
        let is_form = matches!(body.encoding, Encoding::Form | Encoding::Multipart);
        let schema = self.document.follow(choice.schema)?;
        if is_form
            && !is_required
            && schema["additionalProperties"] == false
            && schema["patternProperties"].is_null()
        {
            return Ok(None);
        }
        let is_scalar = || {
            let types = self.document.types(choice.schema);
            !types.is_empty() && !types.contains(&"object") && !types.contains(&"array")
        };
        let mut node = match body.encoding {
            Encoding::File(_) => Node::on(self.converter.file()),
            Encoding::JsonText => {
                let mut node = Node::default();
                node.show("type", &"string".into());
                node
            }
            Encoding::Text if !is_scalar() => Node::of_type("string"),
            Encoding::Form | Encoding::Multipart => {
                let mut node = Node::of_type("object");
                node.base = Some(self.converter.link(choice.schema, Use::Input));
                node
            }
            Encoding::Text | Encoding::Json => {
                Node::on(self.converter.link(choice.schema, Use::Input))
            }
        };
        node.spells_out_base = true;
        let description = text(&declaration["description"]).unwrap_or_default();
        match body.encoding {
            Encoding::Text | Encoding::JsonText => {
                node.describe(&format!("{description}\n\nSent as {media_type}."))
            }
            _ => node.describe(&description),
        }
        let (_, style) = field_defaults(body.encoding == Encoding::Multipart);
        let mut offer = Offer::new(name, Place::Body, style, self.converter.add(node));
        offer.argument.is_required = is_required;
        Ok(Some((body, vec![offer])))
    }

    /// One argument for each field of a form, or none if it names no fields.
    fn fields(&mut self, choice: &Choice<'d>, is_multipart: bool) -> Vec<Offer> {
        let (usage, style) = field_defaults(is_multipart);
        let file = |reader: &mut Self, name: &str, media_type| {
            let files = Files::Always;
            let place = Place::Field(Field { files, media_type });
            Offer::new(name, place, style, reader.converter.file())
        };
        if is_multipart && choice.schema.is_null() {
            return vec![file(self, "file", None)];
        }
        let spreads = is_multipart && self.options.naming == Naming::SlimFaas;
        let mut offers = Vec::new();
        let properties = self.properties(choice.schema).into_iter().rev();
        let mut pending: Vec<_> = properties
            .map(|(name, it)| (name.to_owned(), it, 0))
            .collect();
        while let Some((
            name,
            Property {
                schema,
                is_required,
            },
            dots,
        )) = pending.pop()
        {
            let declaration = &choice.fields[&name];
            if spreads && dots < MAX_DOTS && declaration.is_null() && !self.document.is_spent() {
                let before = pending.len();
                for (inner, mut property) in self.properties(schema).into_iter().rev() {
                    property.is_required &= is_required;
                    self.document.spend(name.len());
                    pending.push((format!("{name}.{inner}"), property, dots + 1));
                }
                if pending.len() > before {
                    continue;
                }
            }
            let stated = declaration["contentType"].as_str();
            let media_type = stated.and_then(|it| it.split(',').next()).map(str::trim);
            let media_type =
                media_type.filter(|it| !it.contains('*') && it.parse::<mime::Mime>().is_ok());
            let media = stated.map(Media::of);
            let is_binary = matches!(media, Some(Media::Image | Media::Audio | Media::Binary));
            // 3.1 gives a file no type at all.
            let mut offer = if is_multipart && is_binary && self.document.types(schema).is_empty() {
                file(self, &name, media_type.map(str::to_owned))
            } else {
                let mut style = style.declared(declaration);
                if style.kind == Kind::Field && media == Some(Media::Json) && !is_multipart {
                    style.kind = Kind::Json;
                }
                let place = Place::Field(Field {
                    files: if is_multipart {
                        self.files(schema)
                    } else {
                        Files::Never
                    },
                    media_type: media_type.map(str::to_owned),
                });
                Offer::new(&name, place, style, self.converter.link(schema, usage))
            };
            offer.argument.is_required = is_required;
            offers.push(offer);
        }
        offers
    }

    /// What a request may set in an object. Of alternatives, every property is optional.
    fn properties(&self, schema: &'d Value) -> IndexMap<&'d str, Property<'d>> {
        let document = self.document;
        let mut properties = IndexMap::new();
        let members = document.members(schema, COMBINATORS);
        for (name, schema) in members.iter().flat_map(|it| entries(&it["properties"])) {
            document.spend(128 + name.len());
            if !document.is_spent() && !document.has_flag(schema, "readOnly") {
                let is_required = false;
                properties.entry(name).or_insert(Property {
                    schema,
                    is_required,
                });
            }
        }
        let members = document.members(schema, &["allOf"]);
        for name in members.iter().flat_map(|it| items(&it["required"])) {
            document.spend(16);
            if let Some(property) = text(name).and_then(|it| properties.get_mut(&*it)) {
                property.is_required = true;
            }
        }
        properties
    }

    fn files(&self, schema: &'d Value) -> Files {
        let members = self.document.members(schema, WITHIN_FIELD);
        let is_text = |it: &&Value| it["type"] == "string" && !is_file(it);
        let is_object = |it: &&Value| it["type"] == "object" || it["properties"].is_object();
        match members.iter().any(|it| is_file(it)) {
            false => Files::Never,
            true if members.iter().any(is_text) => Files::OrText,
            true if members.iter().any(is_object) => Files::OrObject,
            true => Files::Always,
        }
    }
}

fn field_defaults(is_multipart: bool) -> (Use, Style) {
    match is_multipart {
        true => (Use::Upload, Style::new(Kind::Field, true, None)),
        false => (Use::Input, Style::new(Kind::Field, true, Some(STRICT))),
    }
}
