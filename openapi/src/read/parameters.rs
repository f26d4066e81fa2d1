//! The inputs that go into an operation's path, query and headers.

use std::borrow::Cow;

use foldhash::HashMap;
use http::HeaderName;
use mcp::Node;

use super::{
    Options,
    input::{Input, Shape, style_of},
    prose::quoted,
    source::{Reason, Source, is_set},
};
use crate::plan::{Format, Place, Style};

/// Headers that frame or route a request, say who sends it, or make it another request.
const OWN_HEADERS: [&str; 20] = [
    "accept",
    "accept-encoding",
    "authorization",
    "connection",
    "content-length",
    "content-type",
    "cookie",
    "expect",
    "forwarded",
    "host",
    "keep-alive",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
    "x-host",
    "x-method-override",
    "x-real-ip",
    "x-rewrite-url",
    "x-original-url",
];
const OWN_HEADER_PREFIXES: [&str; 3] = ["proxy-", "x-forwarded-", "x-http-method"];

/// The names that no argument may set, in lower case.
pub(super) struct Reserved {
    headers: Vec<String>,
    cookies: Vec<String>,
    pub query: Vec<String>,
}

impl Reserved {
    /// Those that the gateway sets, and those that the description says hold a key.
    pub fn new(source: &Source<'_>, options: &Options<'_>) -> Self {
        let components = source.root.get("components").into_iter().flat_map(|it| source.within(it, "securitySchemes"));
        let schemes = components.chain(source.within(source.root, "securityDefinitions"));
        let keys: Vec<_> = schemes
            .filter_map(|scheme| source.resolve(scheme).ok())
            .filter_map(|scheme| source.text(scheme, "in").zip(source.text(scheme, "name")))
            .take(100)
            .collect();
        let names = |place: &str, given: &[String]| -> Vec<_> {
            let declared = keys.iter().filter(|(at, _)| at.eq_ignore_ascii_case(place)).map(|(_, name)| &**name);
            declared.chain(given.iter().map(String::as_str)).map(str::to_ascii_lowercase).collect()
        };
        let headers = names("header", options.reserved_headers).iter().map(|name| fold_header(name)).collect();
        Self { headers, cookies: names("cookie", &[]), query: names("query", options.reserved_query) }
    }

    fn has_header(&self, name: &str) -> bool {
        let name = fold_header(name);
        OWN_HEADERS.contains(&&*name)
            || OWN_HEADER_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
            || self.headers.contains(&name)
    }

    fn has_cookie(&self, name: &str) -> bool {
        self.headers.iter().any(|header| header == "cookie") || self.cookies.contains(&name.to_ascii_lowercase())
    }

    pub fn has_query(&self, name: &str) -> bool {
        self.query.contains(&name.to_ascii_lowercase())
    }
}

/// Servers that go through CGI's variables take `_` for `-`.
fn fold_header(name: &str) -> String {
    name.to_ascii_lowercase().replace('_', "-")
}

pub(super) struct Parameter<'a> {
    pub node: Node<'a>,
    pub name: Cow<'a, str>,
    /// Its `in`, in lower case.
    pub location: String,
}

/// The parameters of `holders`, which are a path and its operation. A later one replaces an earlier of its name.
pub(super) fn declared<'a>(source: &Source<'a>, holders: [Node<'a>; 2]) -> Result<Vec<Parameter<'a>>, Reason> {
    let mut parameters = Vec::new();
    let mut places = HashMap::default();
    for node in holders.into_iter().flat_map(|holder| source.within(holder, "parameters")) {
        let node = source.resolve(node)?;
        let location = source.text(node, "in").ok_or("a parameter has no `in`")?.to_ascii_lowercase();
        let name = source.text(node, "name").filter(|name| !name.is_empty());
        let name = name.or((location == "body").then_some("body".into())).ok_or("a parameter has no name")?;
        let key = if location == "header" { name.to_ascii_lowercase().into() } else { name.clone() };
        let place = *places.entry((location.clone(), key)).or_insert(parameters.len());
        let parameter = Parameter { node, name, location };
        match parameters.get_mut(place) {
            Some(earlier) => *earlier = parameter,
            None => parameters.push(parameter),
        }
    }
    Ok(parameters)
}

/// The `enum` of a variable that ends `route` after other text of its segment, as `type` does in `/{id}.{type}`.
pub(super) fn endings<'a>(source: &Source<'a>, route: &str, holders: [Node<'a>; 2]) -> Option<Vec<Cow<'a, str>>> {
    const MAX_BYTES: usize = 512;
    let (_, name) = route.strip_suffix('}')?.rsplit_once('{').filter(|(before, _)| !before.ends_with('/'))?;
    let node = declared(source, holders).ok()?.into_iter().find(|it| it.location == "path" && it.name == name)?.node;
    let choices = source.resolve(node.get("schema").unwrap_or(node)).ok()?.get("enum")?;
    (choices.raw().len() <= MAX_BYTES).then(|| choices.children().filter_map(|it| source.scalar(it)).collect())
}

impl<'a> Parameter<'a> {
    /// `None` for one that belongs to the body, or that is not a caller's to set.
    pub fn input(&self, source: &Source<'a>, reserved: &Reserved) -> Result<Option<Input<'a>>, Reason> {
        let Self { node, name, location } = self;
        let place = match location.as_str() {
            "path" => {
                let marks = ["x-multi-segment", "x-ms-skip-url-encoding", "allowReserved"];
                Place::Path { spans_segments: marks.iter().any(|mark| is_set(*node, mark)) }
            }
            "query" if !reserved.has_query(name) => Place::Query,
            "cookie" if !reserved.has_cookie(name) => Place::Cookie,
            "header" if !reserved.has_header(name) => match HeaderName::try_from(&**name) {
                Ok(header) => Place::Header(header),
                Err(_) if is_set(*node, "required") => return Err(format!("{} is no header's name", quoted(name))),
                Err(_) => return Ok(None),
            },
            "query" | "cookie" | "header" | "body" | "formdata" => return Ok(None),
            other => return Err(format!("the parameter {} is in {}, which is no place", quoted(name), quoted(other))),
        };
        let content = source.within(*node, "content").next().and_then(|content| source.visit(content));
        let schema = content.unwrap_or(*node).get("schema");
        let described = schema.map(|schema| source.resolve(schema)).transpose()?;
        let style = match content {
            Some(content) if Format::of(&source.name(content)) == Format::Json => Style::Json,
            _ => style_of(source, *node, matches!(place, Place::Query | Place::Cookie)),
        };
        let description = source.text(*node, "description").filter(|text| !text.is_empty());
        Ok(Some(Input {
            wire_name: name.clone(),
            is_required: matches!(place, Place::Path { .. }) || is_set(*node, "required"),
            place,
            style,
            // In Swagger 2, a parameter is its own schema.
            shape: Shape::Schema(schema.unwrap_or(*node)),
            description: description.or_else(|| source.text(described?, "description")),
        }))
    }
}
