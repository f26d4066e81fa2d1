//! Arguments that a tool's schema mirrors into `Mcp-Param-*` headers with `x-mcp-header`.

use std::borrow::Cow;

use http::{HeaderMap, HeaderName};

use crate::{
    Document, Node,
    headers::{self, Mismatch},
    json,
};

const ANNOTATION: &str = "x-mcp-header";
/// Keywords whose values are data, in which the annotation's name means nothing.
const DATA_KEYWORDS: &[&str] = &["default", "const", "enum", "examples"];

/// Why a tool's `x-mcp-header` annotations break the rules. Such a tool must not be offered over HTTP.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("an x-mcp-header annotation {0}")]
pub struct BadAnnotation(&'static str);

/// The mirrored arguments of one tool.
#[derive(Clone, Debug, Default)]
pub struct ParamHeaders(Vec<Mirror>);

#[derive(Clone, Debug)]
struct Mirror {
    header: HeaderName,
    path: Vec<String>,
}

impl ParamHeaders {
    /// Collects the annotations of a tool's raw `inputSchema`. A schema that never mentions one is not parsed.
    pub fn from_schema(schema: &str) -> Result<Self, BadAnnotation> {
        let mut mirrors = Self::default();
        if schema.contains(ANNOTATION) {
            let schema = Document::parse(schema, |depth, _| depth < 100).map_err(|_| BadAnnotation("is unreadable"))?;
            mirrors.collect(schema.root(), Some(Vec::new()))?;
        }
        Ok(mirrors)
    }

    /// Walks `schema` for annotations. `path` is the argument that it describes, or `None` if it was reached through
    /// any keyword but `properties`, where an annotation is an error.
    fn collect(&mut self, schema: Node<'_>, path: Option<Vec<String>>) -> Result<(), BadAnnotation> {
        for keyword in schema.children() {
            match &*keyword.name() {
                ANNOTATION => self.add(keyword, schema, path.clone())?,
                "properties" => {
                    for property in keyword.children() {
                        let below = path.as_ref().map(|path| [path, &[property.name().into_owned()][..]].concat());
                        self.collect(property, below)?;
                    }
                }
                name if DATA_KEYWORDS.contains(&name) => {}
                _ => self.collect(keyword, None)?,
            }
        }
        Ok(())
    }

    fn add(&mut self, name: Node<'_>, schema: Node<'_>, path: Option<Vec<String>>) -> Result<(), BadAnnotation> {
        let path = path.filter(|path| !path.is_empty()).ok_or(BadAnnotation("is not reached through properties"))?;
        let header = (name.as_str().filter(|name| !name.is_empty()))
            .and_then(|name| HeaderName::try_from(format!("{}{name}", headers::PARAM_PREFIX)).ok())
            .ok_or(BadAnnotation("is not an HTTP token"))?;
        if !schema.get("type").is_some_and(is_mirrorable) {
            return Err(BadAnnotation("is on a property that is not a string, integer or boolean"));
        }
        if self.0.iter().any(|mirror| mirror.header == header) {
            return Err(BadAnnotation("is repeated"));
        }
        self.0.push(Mirror { header, path });
        Ok(())
    }

    /// The headers for an upstream: those that `arguments` call for, and the client's own that the schema does not name.
    /// A client's header must agree with the arguments; only modern clients are `required` to send any.
    pub fn headers(&self, sent: &HeaderMap, arguments: Option<&str>, required: bool) -> Result<HeaderMap, Mismatch> {
        let mut out = HeaderMap::new();
        for (name, value) in sent.iter().filter(|(name, _)| name.as_str().starts_with(headers::PARAM_PREFIX)) {
            out.append(name, value.clone());
        }
        for Mirror { header, path } in &self.0 {
            let raw = arguments.and_then(|arguments| lookup(arguments, path));
            let value = raw.as_deref().and_then(header_text);
            let claimed = headers::decoded(sent, header)?;
            let is_number = raw.as_deref().is_some_and(|raw| !raw.starts_with('"'));
            let agrees = claimed.as_deref().zip(value.as_deref()).is_some_and(|(claimed, value)| {
                claimed == value || (is_number && integer(claimed).as_deref() == Some(value))
            });
            Mismatch::check(header, claimed.as_deref(), agrees, required && value.is_some())?;
            if let Some(value) = value {
                out.insert(header, headers::encode(&value));
            }
        }
        Ok(out)
    }
}

fn is_mirrorable(kind: Node<'_>) -> bool {
    match kind.as_str() {
        Some(name) => matches!(&*name, "string" | "integer" | "boolean"),
        None => kind.is_array() && kind.children().all(|kind| is_mirrorable(kind) || kind.raw() == r#""null""#),
    }
}

fn lookup(object: &str, path: &[String]) -> Option<String> {
    let Some((name, rest)) = path.split_first() else { return Some(object.to_owned()) };
    lookup(Document::shallow(object).ok()?.root().get(name)?.raw(), rest)
}

fn header_text(raw: &str) -> Option<Cow<'_, str>> {
    match raw {
        "true" | "false" => Some(Cow::Borrowed(raw)),
        _ => json::unquote(raw).or_else(|| integer(raw).map(Cow::Owned)),
    }
}

/// A number's text as a plain integer, if it is exactly one: `42.0` and `4.2e1` both give `42`.
fn integer(number: &str) -> Option<String> {
    const EXACT: f64 = (1u64 << 53) as f64;
    let value: f64 = number.parse().ok()?;
    (value.fract() == 0.0 && value.abs() < EXACT).then(|| (value as i64).to_string())
}
