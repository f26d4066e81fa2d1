//! The inputs that go into an operation's body. One choice of media type decides both them and what is sent.

use std::borrow::Cow;

use foldhash::{HashMap, HashSet};
use http::{HeaderValue, Method};
use mcp::Node;

use super::{
    input::{Input, Shape, style_of},
    parameters::Parameter,
    prose::quoted,
    schema::COMBINATORS,
    source::{Reason, Source, is_set},
};
use crate::plan::{Body, Format, Place, Style, essence};

const JSON: &str = "application/json";
const FORM: &str = "application/x-www-form-urlencoded";
const MULTIPART: &str = "multipart/form-data";
const BYTES: &str = "application/octet-stream";

pub(super) struct BodyInputs<'a> {
    pub body: Body,
    /// A member that is required here is so only if the body is sent.
    pub inputs: Vec<Input<'a>>,
    pub is_required: bool,
}

/// One media type in which the operation takes its body.
struct Offer<'a> {
    format: Format,
    media_type: String,
    schema: Option<Node<'a>>,
    encoding: Option<Node<'a>>,
}

pub(super) struct BodyReader<'s, 'a> {
    pub source: &'s Source<'a>,
    pub operation: Node<'a>,
    pub method: &'s Method,
}

impl<'a> BodyReader<'_, 'a> {
    pub fn read(&self, parameters: &[Parameter<'a>]) -> Result<Option<BodyInputs<'a>>, Reason> {
        let source = self.source;
        if let Some(holder) = self.operation.get("requestBody").filter(|it| it.is_object()) {
            let holder = source.resolve(holder)?;
            let contents = source.within(holder, "content").filter_map(|content| source.visit(content));
            let offers = contents.map(|it| self.offer(&source.name(it), it.get("schema"), it.get("encoding")));
            return best(offers).map(|offer| self.of_offer(holder, offer)).transpose();
        }
        let holder = if self.operation.get("consumes").is_some() { self.operation } else { source.root };
        let mut consumed: Vec<_> = source
            .visit(holder)
            .into_iter()
            .flat_map(|it| source.within(it, "consumes"))
            .filter_map(|it| source.scalar(it))
            .collect();
        if let Some(Parameter { node, .. }) = parameters.iter().find(|it| it.location == "body") {
            consumed.extend(consumed.is_empty().then_some("*/*".into()));
            let offers = consumed.iter().map(|media_type| self.offer(media_type, node.get("schema"), None));
            return best(offers).map(|offer| self.of_offer(*node, offer)).transpose();
        }
        let mut inputs = Vec::new();
        for Parameter { node, name, .. } in parameters.iter().filter(|it| it.location == "formdata") {
            let style = style_of(source, *node, true);
            let field = Input { style, is_required: is_set(*node, "required"), ..self.member(name.clone(), *node) };
            self.add_field(field, BYTES, &mut inputs);
        }
        if inputs.is_empty() {
            return Ok(None);
        }
        let consumes = |format| consumed.iter().any(|media_type| Format::of(media_type) == format);
        let has_file = inputs.iter().any(|input| matches!(input.place, Place::File(_)));
        let media_type =
            if has_file || (consumes(Format::Multipart) && !consumes(Format::Form)) { MULTIPART } else { FORM };
        let is_required = inputs.iter().any(|input| input.is_required);
        let body = Body {
            format: Format::of(media_type),
            media_type: HeaderValue::from_static(media_type),
            is_always_sent: is_required,
        };
        Ok(Some(BodyInputs { body, inputs, is_required }))
    }

    fn offer(&self, media_type: &str, schema: Option<Node<'a>>, encoding: Option<Node<'a>>) -> Offer<'a> {
        let is_file = schema.is_some_and(|schema| self.is_file(schema));
        let media_type = match (Format::of(media_type), media_type.contains('*') || !media_type.contains('/')) {
            (Format::Multipart, _) => MULTIPART,
            (_, false) => media_type,
            (Format::Text, true) => "text/plain",
            _ if is_file || media_type.starts_with("image") => BYTES,
            // Its description says `*/*`, and its server refuses plain JSON.
            _ if self.method == Method::PATCH && self.operation.get("x-kubernetes-action").is_some() => {
                "application/merge-patch+json"
            }
            _ => JSON,
        };
        Offer { format: Format::of(media_type), media_type: media_type.trim().to_owned(), schema, encoding }
    }

    fn of_offer(&self, holder: Node<'a>, offer: Offer<'a>) -> Result<BodyInputs<'a>, Reason> {
        let source = self.source;
        let Offer { format, media_type, schema, encoding } = offer;
        let schema = schema.map(|schema| source.resolve(schema)).transpose()?;
        let is_required = is_set(holder, "required");
        let description = source.text(holder, "description").filter(|text| !text.is_empty());
        let whole = |shape, note: Option<String>| {
            let description = note.map(|note| format!("{note} {}", description.as_deref().unwrap_or_default()).into());
            let description = description.or_else(|| source.text(holder, "description"));
            Input { is_required, description, ..Input::new("body", Place::Body, shape) }
        };
        let members = schema.map(|schema| Members::of(source, schema, format)).unwrap_or_default();
        let mut inputs = Vec::new();
        match format {
            Format::Json if members.is_all => inputs.extend(members.inputs(self)),
            Format::Json => inputs.push(whole(schema.map_or(Shape::Anything, Shape::Schema), None)),
            Format::Multipart if schema.is_some_and(|schema| self.is_file(schema)) => {
                let file = schema.map(|schema| Input { is_required, ..self.member("file".into(), schema) });
                file.into_iter().for_each(|file| self.add_field(file, BYTES, &mut inputs));
            }
            Format::Form | Format::Multipart => {
                let encodings = encoding.and_then(|it| source.visit(it)).into_iter().flat_map(Node::children);
                let encodings: HashMap<_, _> = encodings.map(|it| (source.name(it), it)).collect();
                for mut field in members.inputs(self) {
                    let encoding = encodings.get(&field.wire_name).and_then(|it| source.visit(*it));
                    let part_type = encoding.and_then(|it| source.text(it, "contentType"));
                    field.style = match encoding {
                        Some(it) if it.get("style").or(it.get("explode")).is_some() => style_of(source, it, true),
                        _ if part_type.as_deref().is_some_and(|it| Format::of(it) == Format::Json) => Style::Json,
                        _ => Style::Repeated,
                    };
                    let is_one_type = |text: &&str| !text.contains(['*', ',']) && HeaderValue::from_str(text).is_ok();
                    match format {
                        Format::Form => inputs.push(field),
                        _ => self.add_field(
                            field,
                            part_type.as_deref().filter(is_one_type).unwrap_or(BYTES),
                            &mut inputs,
                        ),
                    }
                }
                if members.is_open || (inputs.is_empty() && !members.is_all) {
                    let fields = whole(Shape::Object, Some("Fields of the form, by name.".into()));
                    inputs.push(Input { is_required: is_required && inputs.is_empty(), ..fields });
                }
            }
            Format::Text => {
                inputs.push(whole(Shape::Text { is_list: false }, Some(format!("As {}.", essence(&media_type)))))
            }
            Format::Bytes if essence(&media_type).starts_with("multipart/") => {
                return Err(format!("its body is {}, which cannot be made from arguments", quoted(&media_type)));
            }
            Format::Bytes => inputs
                .push(whole(Shape::Base64 { is_list: false }, Some(format!("The bytes of {}.", essence(&media_type))))),
        }
        // Servers that call their JSON optional often refuse a request without it.
        let expects_object = format == Format::Json
            && members.is_all
            && matches!(*self.method, Method::POST | Method::PUT | Method::PATCH)
            && !inputs.iter().any(|input| input.is_required);
        let media_type =
            HeaderValue::from_str(&media_type).map_err(|_| format!("{} is no media type", quoted(&media_type)))?;
        Ok(BodyInputs {
            body: Body { format, media_type, is_always_sent: is_required || expects_object },
            inputs,
            is_required,
        })
    }

    fn member(&self, name: Cow<'a, str>, schema: Node<'a>) -> Input<'a> {
        let source = self.source;
        let description = source.visit(schema).and_then(|schema| source.text(schema, "description"));
        let description = description.or_else(|| source.text(source.resolve(schema).ok()?, "description"));
        Input { description, ..Input::new(name, Place::Member, Shape::Schema(schema)) }
    }

    /// Adds a field of a multipart form. One that holds files takes them as base64, with their names beside it.
    fn add_field(&self, field: Input<'a>, media_type: &str, inputs: &mut Vec<Input<'a>>) {
        let Shape::Schema(schema) = field.shape else { return inputs.push(field) };
        let items = self.source.parts(schema, &COMBINATORS).into_iter().find_map(|part| part.get("items"));
        if !self.is_file(items.unwrap_or(schema)) {
            return inputs.push(field);
        }
        let is_list = items.is_some();
        let name = Input::new(field.wire_name.clone(), Place::FileName, Shape::Text { is_list });
        inputs
            .extend([Input { place: Place::File(media_type.into()), shape: Shape::Base64 { is_list }, ..field }, name]);
    }

    fn is_file(&self, schema: Node<'a>) -> bool {
        let says = |part, keyword, value| self.source.text(part, keyword).is_some_and(|text| text == value);
        self.source.parts(schema, &COMBINATORS).into_iter().any(|part| {
            says(part, "type", "file")
                || says(part, "format", "binary")
                || (part.get("contentMediaType").is_some() && part.get("contentEncoding").is_none())
        })
    }
}

/// Plain JSON before its dialects, and a patch that looks like the object before one that is a list of steps.
fn best<'a>(offers: impl Iterator<Item = Offer<'a>>) -> Option<Offer<'a>> {
    offers
        .min_by_key(|offer| (offer.format, essence(&offer.media_type) != JSON, offer.media_type.contains("json-patch")))
}

/// The members of a body, with `allOf` merged.
#[derive(Default)]
struct Members<'a> {
    /// Each name, with its schema. Those that only replies have are left out.
    declared: Vec<(Cow<'a, str>, Node<'a>)>,
    required: HashSet<Cow<'a, str>>,
    /// Whether the schema says that there may be others.
    is_open: bool,
    /// Whether the body is an object with no other members, so that these can stand for it.
    is_all: bool,
}

impl<'a> Members<'a> {
    fn of(source: &Source<'a>, schema: Node<'a>, format: Format) -> Self {
        let merged = source.parts(schema, &["allOf"]);
        let with_alternatives = source.parts(schema, &COMBINATORS);
        let mut members = Self::default();
        let mut places = HashMap::default();
        let mut read_only = HashSet::default();
        // A form cannot nest, so it takes the fields of all its alternatives.
        let parts = if format == Format::Json { &merged } else { &with_alternatives };
        for property in parts.iter().flat_map(|part| source.within(*part, "properties")) {
            let name = source.name(property);
            read_only.extend(source.is_read_only(property).then(|| name.clone()));
            let is_telling = ["type", "$ref", "enum"]
                .iter()
                .chain(&COMBINATORS)
                .any(|it| source.visit(property).and_then(|property| property.get(it)).is_some());
            let place = *places.entry(name.clone()).or_insert(members.declared.len());
            match members.declared.get_mut(place) {
                // A later part refines an earlier one, unless it only adds an example or the like.
                Some(earlier) if is_telling => earlier.1 = property,
                Some(_) => {}
                None => members.declared.push((name, property)),
            }
        }
        members.declared.retain(|(name, _)| !read_only.contains(name));
        let required = merged.iter().flat_map(|part| source.within(*part, "required"));
        members.required = required.filter_map(|name| source.scalar(name)).collect();
        let others = |part: &Node<'a>| part.get("additionalProperties").or(part.get("patternProperties"));
        members.is_open = with_alternatives.iter().filter_map(others).any(|others| others.raw() != "false");
        let is_closed = merged.iter().filter_map(others).any(|others| others.raw() == "false");
        let is_plain = |part: &Node<'a>| {
            source.text(*part, "type").is_none_or(|name| name == "object")
                && part.get("items").is_none()
                && source.within(*part, "properties").all(|it| places.contains_key(&source.name(it)))
        };
        // With a discriminator, the body may be any of the schema's children.
        members.is_all = (is_closed || !places.is_empty())
            && !members.is_open
            && schema.get("discriminator").is_none()
            && with_alternatives.iter().all(is_plain)
            && members.required.iter().all(|name| places.contains_key(name));
        members
    }

    fn inputs(&self, reader: &BodyReader<'_, 'a>) -> impl Iterator<Item = Input<'a>> {
        let input = |(name, schema): &(Cow<'a, str>, Node<'a>)| Input {
            is_required: self.required.contains(name),
            ..reader.member(name.clone(), *schema)
        };
        self.declared.iter().map(input)
    }
}
