//! Puts each argument in its place. It relies on no check against the schema, which may be turned off.

use std::ops::Range;

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use http::{HeaderName, HeaderValue, Method, header};
use mcp::{Node, json};

use super::{
    multipart::Multipart,
    path,
    value::{self, Emit, Fault, Pair},
};
use crate::plan::{Api, Argument, Body, Format, Operation, Piece, Place, Plan, Style, has_dot_segment};

/// Few servers take even a quarter of this.
const MAX_TARGET: usize = 32 << 10;
const MAX_FORM: usize = 64 << 20;
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// A request, apart from the API's own URL and credential.
#[derive(Debug)]
pub struct Request {
    /// Encoded. It starts with `/`.
    pub path: String,
    /// Encoded, and without the `?`.
    pub query: String,
    pub headers: Vec<(HeaderName, HeaderValue)>,
    pub body: Vec<u8>,
}

/// Why no request can be made, in words for a model.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BadArguments(String);

impl BadArguments {
    fn of(argument: &Argument, fault: &str) -> Self {
        Self(format!("`{}` {fault}", argument.name))
    }
}

impl Api {
    /// `arguments` must be opened at its top, as a message's are.
    pub fn request(&self, operation: &Operation, arguments: Option<Node<'_>>) -> Result<Request, BadArguments> {
        let plan = &operation.plan;
        let call = Call { api: self, plan, values: values_of(plan, arguments)? };
        let mut headers = Vec::with_capacity(4);
        headers.push((header::ACCEPT, plan.accept.clone()));
        let mut request =
            Request { path: call.path(&operation.method)?, query: call.query()?, headers, body: Vec::new() };
        call.add_headers(&mut request.headers)?;
        let is_given = call.given().any(|(argument, _)| argument.place.is_in_body());
        match plan.body.as_ref().filter(|body| body.is_always_sent || is_given) {
            // As in a browser, the form of a GET is its query.
            Some(body) if body.format == Format::Form && matches!(operation.method, Method::GET | Method::HEAD) => {
                call.require(true)?;
                call.fields(&mut |pair| add_pair(&pair, &mut request.query))?;
            }
            Some(body) => {
                call.require(true)?;
                let (media_type, bytes) = call.body(body)?;
                request.headers.push((header::CONTENT_TYPE, media_type.unwrap_or_else(|| body.media_type.clone())));
                request.body = bytes;
            }
            None => {}
        }
        if request.path.len() + request.query.len() > MAX_TARGET {
            return Err(BadArguments(format!("the arguments make a URL of over {} KiB", MAX_TARGET >> 10)));
        }
        // Some servers answer 411 without it.
        if request.body.is_empty() && matches!(operation.method, Method::POST | Method::PUT | Method::PATCH) {
            request.headers.push((header::CONTENT_LENGTH, HeaderValue::from_static("0")));
        }
        Ok(request)
    }
}

/// The value of each of the plan's arguments. Outside a JSON body, `null` stands for none.
fn values_of<'v>(plan: &Plan, arguments: Option<Node<'v>>) -> Result<Vec<Option<Node<'v>>>, BadArguments> {
    let mut values = vec![None; plan.arguments.len()];
    let Some(arguments) = arguments.filter(|arguments| !arguments.is_null()) else { return Ok(values) };
    if !arguments.is_object() {
        return Err(BadArguments("the arguments must be an object".into()));
    }
    for value in arguments.children() {
        let name = value.name();
        let Some(index) = plan.arguments.iter().position(|argument| *argument.name == *name) else {
            let known: Vec<_> = plan.arguments.iter().map(|argument| &*argument.name).collect();
            let name = &name[..name.floor_char_boundary(80)];
            return Err(BadArguments(format!("there is no argument {name:?}; the tool takes [{}]", known.join(", "))));
        };
        if values[index].replace(value).is_some() {
            return Err(BadArguments::of(&plan.arguments[index], "is given twice"));
        }
    }
    let is_json = plan.body.as_ref().is_some_and(|body| body.format == Format::Json);
    for (argument, value) in plan.arguments.iter().zip(&mut values) {
        value.take_if(|value| value.is_null() && !(is_json && argument.place.is_in_body()));
    }
    Ok(values)
}

fn add_pair(pair: &Pair<'_>, out: &mut String) -> Result<(), Fault> {
    pair.write("&", out);
    if out.len() > MAX_FORM { Err("is too long".into()) } else { Ok(()) }
}

struct Call<'c> {
    api: &'c Api,
    plan: &'c Plan,
    values: Vec<Option<Node<'c>>>,
}

impl<'c> Call<'c> {
    fn given(&self) -> impl Iterator<Item = (&'c Argument, Node<'c>)> {
        self.plan.arguments.iter().zip(&self.values).filter_map(|(argument, value)| Some((argument, (*value)?)))
    }

    fn for_each(&self, mut write: impl FnMut(&Argument, Node<'c>) -> Result<(), Fault>) -> Result<(), BadArguments> {
        self.given()
            .try_for_each(|(argument, value)| write(argument, value).map_err(|it| BadArguments::of(argument, &it)))
    }

    /// Checks for the required arguments of the body, or for all the others.
    fn require(&self, in_body: bool) -> Result<(), BadArguments> {
        let mut all = self.plan.arguments.iter().zip(&self.values);
        let missing = all.find(|(it, value)| it.is_required && value.is_none() && it.place.is_in_body() == in_body);
        missing.map_or(Ok(()), |(argument, _)| Err(BadArguments::of(argument, "is required")))
    }

    /// A template's text. `note` is told where each argument stands in it.
    fn fill(&self, pieces: &[Piece], mut note: impl FnMut(&'c Argument, Range<usize>)) -> Result<String, BadArguments> {
        let mut text = String::with_capacity(if pieces.is_empty() { 0 } else { 64 });
        for piece in pieces {
            match *piece {
                Piece::Text(ref literal) => text.push_str(literal),
                Piece::Argument(index) => {
                    let (argument, start) = (&self.plan.arguments[index], text.len());
                    let value = self.values[index].ok_or_else(|| BadArguments::of(argument, "is required"))?;
                    path::write(argument, value, &mut text).map_err(|fault| BadArguments::of(argument, &fault))?;
                    note(argument, start..text.len());
                }
            }
        }
        Ok(text)
    }

    fn path(&self, method: &Method) -> Result<String, BadArguments> {
        self.require(false)?;
        let mut places = Vec::new();
        let path = self.fill(&self.plan.path, |argument, place| places.push((argument, place)))?;
        // A value can also make one together with the text beside it.
        if path.contains(['.', '%']) && has_dot_segment(&path) {
            return Err(BadArguments("the arguments would put a `.` or `..` segment in the path".into()));
        }
        for (argument, place) in places {
            if self.api.routes.lead_elsewhere(method, &self.plan.route, &path, place) {
                return Err(BadArguments::of(argument, "would make this the path of another operation"));
            }
        }
        Ok(path)
    }

    fn query(&self) -> Result<String, BadArguments> {
        let mut query = self.fill(&self.plan.query, |_, _| {})?;
        self.for_each(|argument, value| match argument.place {
            Place::Query => self.pairs(argument, value, &mut |pair| add_pair(&pair, &mut query)),
            _ => Ok(()),
        })?;
        Ok(query)
    }

    fn pairs(&self, argument: &Argument, value: Node<'_>, emit: Emit<'_>) -> Result<(), Fault> {
        value::pairs(&argument.wire_name, argument.style, value, &mut |pair| {
            if pair.is_chosen {
                self.check_free(pair.name, argument)?;
            }
            emit(pair)
        })
    }

    /// An object's member that stands by itself must not pass for the credential, or for an argument that a condition
    /// has looked at. Servers take `id[]`, `ID` and, in PHP, `i.d` for `id` or `i_d`.
    fn check_free(&self, name: &str, owner: &Argument) -> Result<(), Fault> {
        let stem = |name: &str| json::fold_case(name.split('[').next().unwrap_or(name).trim()).replace(['.', ' '], "_");
        let others = self.plan.arguments.iter().filter(|it| it.name != owner.name).map(|it| &*it.wire_name);
        let fixed =
            self.plan.query.iter().filter_map(|piece| if let Piece::Text(text) = piece { Some(text) } else { None });
        let fixed = fixed.flat_map(|text| text.split('&')).filter_map(|pair| pair.split('=').next());
        let mut taken =
            others.chain(fixed).chain(self.api.reserved_query.iter().map(String::as_str)).chain(["_method", ""]);
        let own = stem(name);
        if taken.any(|taken| stem(taken) == own) {
            return Err(format!("cannot have a member {:?}", &name[..name.floor_char_boundary(80)]).into());
        }
        Ok(())
    }

    fn add_headers(&self, headers: &mut Vec<(HeaderName, HeaderValue)>) -> Result<(), BadArguments> {
        let mut cookies = String::new();
        self.for_each(|argument, value| match &argument.place {
            Place::Header(name) => header_value(argument.style, value).map(|value| headers.push((name.clone(), value))),
            // Members that stood by themselves would be cookies of the caller's choosing.
            Place::Cookie => {
                let style = if argument.style == Style::Json { Style::Json } else { Style::Joined(',') };
                value::pairs(&argument.wire_name, style, value, &mut |pair| {
                    pair.write("; ", &mut cookies);
                    Ok(())
                })
            }
            _ => Ok(()),
        })?;
        if !cookies.is_empty() {
            headers.extend(HeaderValue::try_from(cookies).map(|cookies| (header::COOKIE, cookies)));
        }
        Ok(())
    }

    /// The bytes, and their media type if it is not simply the body's.
    fn body(&self, body: &Body) -> Result<(Option<HeaderValue>, Vec<u8>), BadArguments> {
        let whole = self.given().find(|(argument, _)| argument.place == Place::Body);
        let bytes = match (body.format, whole) {
            (Format::Multipart, _) => return self.multipart().map(Multipart::finish),
            (Format::Form, _) => {
                let mut form = String::new();
                self.fields(&mut |pair| add_pair(&pair, &mut form))?;
                form.into_bytes()
            }
            (Format::Json, Some((_, value))) => value.raw().into(),
            (Format::Json, None) => {
                let mut object = String::from("{");
                for (argument, value) in self.given().filter(|(argument, _)| argument.place == Place::Member) {
                    object.extend([
                        if object.len() > 1 { "," } else { "" },
                        &json::quote(&argument.wire_name),
                        ":",
                        value.raw(),
                    ]);
                }
                (object + "}").into_bytes()
            }
            (Format::Text, Some((argument, value))) => {
                value::text(value).map_err(|fault| BadArguments::of(argument, &fault))?.into_owned().into_bytes()
            }
            (Format::Bytes, Some((argument, value))) => {
                decode(value).map_err(|fault| BadArguments::of(argument, &fault))?
            }
            (Format::Text | Format::Bytes, None) => Vec::new(),
        };
        Ok((None, bytes))
    }

    /// A form's fields, apart from files.
    fn fields(&self, emit: Emit<'_>) -> Result<(), BadArguments> {
        self.for_each(|argument, value| match argument.place {
            Place::Member => self.pairs(argument, value, emit),
            Place::Body if value.is_object() => value::opened(value, |fields| {
                value::items(fields).try_for_each(|field| {
                    self.check_free(&field.name(), argument)?;
                    value::pairs(&field.name(), Style::Repeated, field, emit)
                })
            }),
            Place::Body => Err("must be an object".into()),
            _ => Ok(()),
        })
    }

    fn multipart(&self) -> Result<Multipart, BadArguments> {
        let mut form = Multipart::default();
        let mut size = 0;
        self.fields(&mut |Pair { name, values, is_json, .. }| {
            let content = values.join(",");
            form.add(name, None, is_json.then_some("application/json"), content.as_bytes());
            size += 128 + name.len() + content.len();
            if size > MAX_FORM { Err("is too long".into()) } else { Ok(()) }
        })?;
        self.for_each(|argument, files| {
            let Place::File(media_type) = &argument.place else { return Ok(()) };
            let names = self.given().find(|(it, _)| it.place == Place::FileName && it.wire_name == argument.wire_name);
            let own = |names: Node<'_>| Ok(value::listed(names)?.into_iter().map(String::from).collect::<Vec<_>>());
            let mut names =
                names.map(|(_, names)| value::opened(names, own)).transpose()?.unwrap_or_default().into_iter();
            value::opened(files, |files| {
                value::items(files).try_for_each(|file| {
                    let name = names.next().filter(|name| !name.is_empty());
                    if name.as_deref().is_some_and(has_dot_segment) {
                        return Err("cannot have a file name with a `.` or `..` segment".into());
                    }
                    let name = name.as_deref().unwrap_or(&argument.wire_name);
                    form.add(&argument.wire_name, Some(name), Some(media_type), &decode(file)?);
                    Ok(())
                })
            })
        })?;
        Ok(form)
    }
}

fn header_value(style: Style, value: Node<'_>) -> Result<HeaderValue, Fault> {
    let text = value::opened(value, |value| match (style, value::listed(value)?) {
        // JSON has line breaks only between its tokens.
        (Style::Json, _) => Ok(value.raw().replace(['\r', '\n'], " ")),
        (Style::Exploded, texts) if value.is_object() => {
            value::joined(value, &texts.chunks(2).map(|member| member.join("=").into()).collect::<Vec<_>>(), ',')
        }
        (Style::Joined(delimiter), texts) => value::joined(value, &texts, delimiter),
        (_, texts) => value::joined(value, &texts, ','),
    })?;
    // The server would drop it, and so get a value that no condition has seen.
    if text.trim_matches([' ', '\t']) != text {
        return Err("cannot start or end with a space".into());
    }
    if text.len() > MAX_TARGET {
        return Err("is too long for a header".into());
    }
    HeaderValue::try_from(text)
        .map_err(|_| "goes in a header, so it can have only printable ASCII and no line break".into())
}

/// Takes what tools write: with or without padding, in lines, and in the alphabet for URLs.
fn decode(value: Node<'_>) -> Result<Vec<u8>, Fault> {
    let text = value.as_str().ok_or("must be a string of base64")?;
    let standard = |byte| match byte {
        b'-' => Some(b'+'),
        b'_' => Some(b'/'),
        b'\r' | b'\n' => None,
        other => Some(other),
    };
    BASE64.decode(text.bytes().filter_map(standard).collect::<Vec<_>>()).map_err(|_| "is not valid base64".into())
}
