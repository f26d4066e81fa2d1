//! What is kept of a description: each operation's definition as a tool, and the place of each of its arguments.

use foldhash::HashMap;
use http::{HeaderName, HeaderValue, Method};

use crate::routes::Routes;

/// A description that has been read.
#[derive(Debug, Default)]
pub struct Api {
    pub title: Option<String>,
    pub version: Option<String>,
    /// The URL of its first server, to suggest to a person. Nothing is sent there.
    pub server: Option<String>,
    /// The path that it puts before every operation's, if it names that apart from a host. It has no `/` at its end.
    pub base_path: String,
    pub operations: Vec<Operation>,
    /// Those of the chosen operations that cannot be served.
    pub left_out: Vec<LeftOut>,
    pub(crate) by_name: HashMap<Box<str>, usize>,
    pub(crate) routes: Routes,
    /// The names in a query that hold a credential, in lower case.
    pub(crate) reserved_query: Vec<String>,
}

impl Api {
    /// The operation behind the tool of this name.
    pub fn operation(&self, name: &str) -> Option<&Operation> {
        self.operations.get(*self.by_name.get(name)?)
    }
}

/// An operation that cannot be served.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LeftOut {
    /// The name that its tool would have had.
    pub name: String,
    /// Such as `GET /pets/{id}`.
    pub route: String,
    pub reason: String,
}

/// One operation, as a tool.
#[derive(Debug)]
pub struct Operation {
    pub name: Box<str>,
    pub method: Method,
    /// The tool's definition, as JSON.
    pub definition: Box<str>,
    pub(crate) plan: Plan,
}

/// How arguments become a request.
#[derive(Debug)]
pub(crate) struct Plan {
    /// The path as the description has it.
    pub route: Box<str>,
    pub path: Vec<Piece>,
    /// The query that the description wrote into the path.
    pub query: Vec<Piece>,
    pub arguments: Vec<Argument>,
    pub body: Option<Body>,
    pub accept: HeaderValue,
}

impl Plan {
    /// Changes whenever the same arguments would make another request. Locks hold it, so for a given plan it must never
    /// change.
    pub fn fingerprint(&self, base_path: &str) -> String {
        let mut hasher = blake3::Hasher::new();
        let mut add = |text: &[u8]| _ = hasher.update(text).update(b"\0");
        add(base_path.as_bytes());
        add(self.body.as_ref().map_or(b"", |body| body.media_type.as_bytes()));
        for Argument { name, wire_name, place, style, .. } in &self.arguments {
            let spans_segments = *place == Place::Path { spans_segments: true };
            [name, wire_name, place.word()].iter().for_each(|text| add(text.as_bytes()));
            add(&[style.mark(), spans_segments.into()]);
        }
        hasher.finalize().to_hex()[..16].to_owned()
    }

    /// Roughly the memory that it takes.
    pub fn size(&self) -> usize {
        let size = |it: &Argument| size_of::<Argument>() + it.name.len() + it.wire_name.len();
        self.arguments.iter().map(size).sum::<usize>() + self.body.as_ref().map_or(0, |body| body.media_type.len())
    }
}

/// A part of a path's template.
#[derive(Debug)]
pub(crate) enum Piece {
    /// Percent-encoded already.
    Text(Box<str>),
    /// An index into the plan's arguments.
    Argument(usize),
}

#[derive(Debug)]
pub(crate) struct Argument {
    /// Its name in the tool's schema.
    pub name: Box<str>,
    /// Its name in the request.
    pub wire_name: Box<str>,
    pub place: Place,
    pub style: Style,
    pub is_required: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    Path {
        /// Whether the description says that a `/` in the value parts segments.
        spans_segments: bool,
    },
    Query,
    Header(HeaderName),
    Cookie,
    /// A member of a JSON body, or a field of a form.
    Member,
    /// A file in a multipart form, with its media type.
    File(Box<str>),
    /// The name of the file that has the same `wire_name`.
    FileName,
    /// The whole body.
    Body,
}

impl Place {
    pub fn word(&self) -> &'static str {
        match self {
            Self::Path { .. } => "path",
            Self::Query => "query",
            Self::Header(_) => "header",
            Self::Cookie => "cookie",
            Self::Member | Self::File(_) | Self::FileName => "body",
            Self::Body => "request",
        }
    }

    pub fn is_in_body(&self) -> bool {
        matches!(self, Self::Member | Self::File(_) | Self::FileName | Self::Body)
    }
}

/// How a value is written outside JSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Style {
    /// `a,b`, with this between the items.
    Joined(char),
    /// `id=a&id=b` in a query. An object's members stand by themselves, as `name=value`.
    Exploded,
    /// As `Exploded`, but an object is JSON.
    Repeated,
    /// `.a,b`, or exploded `.a.b`.
    Label {
        explodes: bool,
    },
    /// `;id=a,b`, or exploded `;id=a;id=b`.
    Matrix {
        explodes: bool,
    },
    /// `id[name]=value`, at any depth.
    Deep,
    Json,
}

impl Style {
    /// Stands for it in a fingerprint.
    fn mark(self) -> u8 {
        match self {
            Self::Joined(delimiter) => delimiter as u8,
            Self::Exploded => b'e',
            Self::Repeated => b'r',
            Self::Label { explodes } => b'l' + u8::from(explodes),
            Self::Matrix { explodes } => b'x' + u8::from(explodes),
            Self::Deep => b'd',
            Self::Json => b'j',
        }
    }
}

#[derive(Debug)]
pub(crate) struct Body {
    pub format: Format,
    pub media_type: HeaderValue,
    /// Whether it is sent even if no argument goes into it.
    pub is_always_sent: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Format {
    Json,
    Form,
    Multipart,
    Text,
    /// The argument is base64.
    Bytes,
}

impl Format {
    pub fn of(media_type: &str) -> Self {
        let essence = essence(media_type);
        let (kind, subtype) = essence.split_once('/').unwrap_or_default();
        match subtype.rsplit('+').next().unwrap_or_default() {
            "json" => Self::Json,
            "x-www-form-urlencoded" => Self::Form,
            "form-data" => Self::Multipart,
            "xml" | "yaml" | "x-yaml" | "x-ndjson" | "jsonl" | "graphql" | "sql" | "javascript" | "jwt" => Self::Text,
            _ if kind == "text" => Self::Text,
            _ => Self::Bytes,
        }
    }
}

/// A media type without its parameters, in lower case.
pub(crate) fn essence(media_type: &str) -> String {
    media_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}

/// Whether some server would read `text` as having a `.` or `..` segment. Servers differ in how often they decode, in
/// what they take for `/`, and in dropping what follows `;`.
pub(crate) fn has_dot_segment(text: &str) -> bool {
    const DECODINGS: usize = 4;
    let mut text = std::borrow::Cow::Borrowed(text);
    for _ in 0..DECODINGS {
        let is_dots = |part: &str| matches!(part.split([';', '?', '#', '\0']).next().map(str::trim), Some("." | ".."));
        if text.split(['/', '\\']).any(is_dots) {
            return true;
        }
        match percent_encoding::percent_decode_str(&text).decode_utf8_lossy() {
            decoded if decoded == text => return false,
            decoded => text = decoded.into_owned().into(),
        }
    }
    true
}
