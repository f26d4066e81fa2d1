//! One JSON-RPC message, read in place.

use std::borrow::Cow;

use crate::{
    Document, Edits, Method, Node,
    json::{self, Open},
    meta, rpc,
};

/// How deep a request may nest arrays and objects.
pub const MAX_DEPTH: usize = 128;

const ENVELOPE: &[&str; 6] = &["jsonrpc", "id", "method", "params", "result", "error"];
const PARAMS: &[&str; 11] = &[
    "name",
    "arguments",
    "_meta",
    "uri",
    "ref",
    "taskId",
    "task",
    "requestState",
    "inputResponses",
    "notifications",
    "requestId",
];
const META: &[&str; 6] = &[
    meta::PROTOCOL_VERSION,
    meta::CLIENT_CAPABILITIES,
    meta::CLIENT_INFO,
    meta::LOG_LEVEL,
    meta::PROGRESS_TOKEN,
    meta::RELATED_TASK,
];

/// The four kinds of JSON-RPC message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Request,
    Notification,
    Result,
    Error,
}

/// Why a text is not a message that can be passed on.
#[derive(Debug, thiserror::Error)]
pub enum Malformed {
    #[error("the message is not UTF-8")]
    NotUtf8,
    #[error("the message is not valid JSON: {0}")]
    NotJson(#[from] serde_json::Error),
    #[error("the message nests more than {MAX_DEPTH} deep")]
    TooDeep,
    #[error("the member {0:?} is repeated or spelled in another letter case, so two parsers could read it differently")]
    Ambiguous(String),
    #[error(r#"the message is not JSON-RPC 2.0: "jsonrpc" must be "2.0""#)]
    NoVersion,
    #[error("the message is not JSON-RPC 2.0: {0}")]
    NotJsonRpc(&'static str),
    #[error(r#"the message is not JSON-RPC 2.0: "params" must be an object"#)]
    BadParams,
}

impl Malformed {
    /// The JSON-RPC error code with which to answer.
    pub fn code(&self) -> i64 {
        match self {
            Self::NotUtf8 | Self::NotJson(_) => rpc::PARSE_ERROR,
            Self::TooDeep | Self::Ambiguous(_) | Self::NoVersion | Self::NotJsonRpc(_) | Self::BadParams => {
                rpc::INVALID_REQUEST
            }
        }
    }

    fn if_ambiguous(member: Option<Node<'_>>) -> Result<(), Self> {
        member.map_or(Ok(()), |member| Err(Self::Ambiguous(member.name().chars().take(64).collect())))
    }
}

/// A request, notification or response, with the bytes that were sent.
#[derive(Clone, Debug)]
pub struct Message {
    document: Document,
    kind: Kind,
    method: Option<Method>,
    /// The positions in `document` of the members that are read most often.
    id: Option<u32>,
    params: Option<u32>,
    params_meta: Option<u32>,
}

/// An outline can take twelve times the memory of its text, so a longer message has only the top of `arguments` in it.
const MAX_BYTES_WITH_WHOLE_ARGUMENTS: usize = 512 << 10;

/// Outlines a message. One pass over its arguments then serves their schema and every condition as well.
fn outline(text: String) -> Result<Document, (serde_json::Error, String)> {
    let is_arguments: Open = |depth, name| depth == 2 && name == "arguments";
    let throughout = (text.len() <= MAX_BYTES_WITH_WHOLE_ARGUMENTS).then_some(is_arguments);
    Document::parse_or_return(text, should_open, throughout)
}

/// The containers that hold something a gateway reads or rewrites. Other payloads stay unopened.
fn should_open(depth: usize, name: &str) -> bool {
    match name {
        "params" | "result" | "error" | "_meta" | "content" | "contents" | "messages" | "resource" => depth < 8,
        "ref" | "task" | "tasks" | "ui" | "inputRequests" | "inputResponses" | meta::RELATED_TASK => depth < 6,
        "notifications" | "resourceSubscriptions" | "taskIds" | "data" => depth < 4,
        "arguments" => depth == 2,
        _ => false,
    }
}

impl Message {
    /// Like [`Message::parse`], for bytes that are not yet known to be UTF-8. They are not copied.
    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self, Malformed> {
        Self::parse(into_text(bytes).map_err(|_| Malformed::NotUtf8)?)
    }

    /// Like [`Message::from_bytes`], but decodes as a browser does: a byte order mark is dropped, and what is not UTF-8
    /// becomes U+FFFD. `NaN` and `Infinity`, which Python's parser takes, become `null`.
    pub fn from_bytes_lossy(mut bytes: Vec<u8>) -> Result<Self, Malformed> {
        const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
        if bytes.starts_with(BYTE_ORDER_MARK) {
            bytes.drain(..BYTE_ORDER_MARK.len());
        }
        let text = into_text(bytes).unwrap_or_else(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        match outline(text) {
            Ok(document) => Self::from_document(document),
            Err((error, text)) => Self::parse(json::nullify_non_finite(&text).ok_or(error)?),
        }
    }

    /// Checks the JSON and the envelope. See also [`Message::check_unambiguous`].
    pub fn parse(text: impl Into<String>) -> Result<Self, Malformed> {
        Self::from_document(outline(text.into()).map_err(|(error, _)| error)?)
    }

    fn from_document(document: Document) -> Result<Self, Malformed> {
        let root = document.root();
        if !root.is_object() {
            return Err(Malformed::NotJsonRpc("it is not an object"));
        }
        Malformed::if_ambiguous(root.ambiguous_member(ENVELOPE))?;
        if root.text_of("jsonrpc").as_deref() != Some("2.0") {
            return Err(Malformed::NoVersion);
        }
        let kind = classify(root)?;
        let method = root.text_of("method").and_then(|name| Method::parse(&name));
        let id = root.get("id").filter(|id| !id.is_null()).map(Node::position);
        let params = root.get("params").filter(|params| params.is_object());
        let params_meta = params.and_then(|params| params.get("_meta")).map(Node::position);
        let params = params.map(Node::position);
        Ok(Self { document, kind, method, id, params, params_meta })
    }

    /// Whether `bytes` hold a batch, as 2025-03-26 allows, in place of one message.
    pub fn is_batch(bytes: &[u8]) -> bool {
        bytes.trim_ascii_start().starts_with(b"[")
    }

    /// The text of each element of a batch.
    pub fn split_batch(bytes: &[u8]) -> Result<Vec<&str>, Malformed> {
        let text = str::from_utf8(bytes).map_err(|_| Malformed::NotUtf8)?;
        let elements: Vec<&serde_json::value::RawValue> = serde_json::from_str(text)?;
        Ok(elements.into_iter().map(|element| element.get()).collect())
    }

    /// Refuses a message that the next parser could read differently than we do, or that nests too deep for it.
    pub fn check_unambiguous(&self) -> Result<(), Malformed> {
        if self.document.depth() > MAX_DEPTH {
            return Err(Malformed::TooDeep);
        }
        Malformed::if_ambiguous(self.root().repeated_member())?;
        let Some(params) = self.params() else { return Ok(()) };
        Malformed::if_ambiguous(params.repeated_member().or_else(|| params.ambiguous_member(PARAMS)))?;
        Malformed::if_ambiguous(params.get("_meta").and_then(|meta| meta.ambiguous_member(META)))?;
        Malformed::if_ambiguous(params.get("ref").and_then(|to| to.ambiguous_member(&["type", "name", "uri"])))
    }

    pub fn text(&self) -> &str {
        self.document.text()
    }

    /// The memory that the message takes beside its text: little, unless its opened containers have very many values.
    pub fn outline_bytes(&self) -> usize {
        self.document.outline_bytes()
    }

    #[inline]
    pub fn root(&self) -> Node<'_> {
        self.document.root()
    }

    pub fn kind(&self) -> Kind {
        self.kind
    }

    pub fn is_response(&self) -> bool {
        matches!(self.kind, Kind::Result | Kind::Error)
    }

    /// The id: a string or an integer. Absent on notifications, and on errors about an unreadable request.
    #[inline]
    pub fn id(&self) -> Option<Node<'_>> {
        self.id.map(|position| self.document.node(position))
    }

    /// `None` for a response, and for a method that no revision defines.
    pub fn method(&self) -> Option<Method> {
        self.method
    }

    /// The method as it was sent; empty for a response.
    pub fn method_name(&self) -> Cow<'_, str> {
        match self.method {
            Some(method) => Cow::Borrowed(method.as_str()),
            None => self.root().text_of("method").unwrap_or_default(),
        }
    }

    /// The `params` object. `None` if it is absent or null.
    #[inline]
    pub fn params(&self) -> Option<Node<'_>> {
        self.params.map(|position| self.document.node(position))
    }

    #[inline]
    pub fn param(&self, name: &str) -> Option<Node<'_>> {
        self.params()?.get(name)
    }

    /// A member of `params._meta`.
    #[inline]
    pub fn meta(&self, name: &str) -> Option<Node<'_>> {
        self.document.node(self.params_meta?).get(name)
    }

    /// The tool, prompt, URI or task that the request is about.
    pub fn subject(&self) -> Option<Node<'_>> {
        self.param(self.method?.subject()?)
    }

    /// The `result` object, if the message is a successful response.
    pub fn result(&self) -> Option<Node<'_>> {
        (self.kind == Kind::Result).then(|| self.root().get("result")).flatten()
    }

    /// The `error` object, if the message is an error response.
    pub fn error(&self) -> Option<Node<'_>> {
        (self.kind == Kind::Error).then(|| self.root().get("error")).flatten()
    }

    pub fn error_code(&self) -> Option<i64> {
        self.error()?.get("code")?.as_i64()
    }

    /// The message's text with `edits` applied.
    pub fn edited(&self, edits: Edits<'_>) -> String {
        edits.apply(self.root())
    }
}

/// Gives the bytes back if they are not UTF-8.
fn into_text(bytes: Vec<u8>) -> Result<String, Vec<u8>> {
    // The standard library's check is a fifth of the cost of relaying a large result that is not all ASCII.
    if simdutf8::basic::from_utf8(&bytes).is_err() {
        return Err(bytes);
    }
    #[allow(unsafe_code)]
    // SAFETY: the check above found the bytes to be UTF-8.
    Ok(unsafe { String::from_utf8_unchecked(bytes) })
}

fn classify(root: Node<'_>) -> Result<Kind, Malformed> {
    let invalid = |why| Err(Malformed::NotJsonRpc(why));
    // Some serializers write the absent half of a response as null.
    let present = |name| root.get(name).filter(|member| !member.is_null());
    let id = root.get("id");
    let kind = match (root.get("method"), present("result"), present("error")) {
        (Some(method), None, None) if method.as_str().is_none() => return invalid(r#""method" must be a string"#),
        (Some(_), None, None) if present("params").is_some_and(|params| !params.is_object()) => {
            return Err(Malformed::BadParams);
        }
        (Some(_), None, None) if id.is_none() => return Ok(Kind::Notification),
        (Some(_), None, None) => Kind::Request,
        (None, Some(result), None) if result.is_object() => Kind::Result,
        (None, None, Some(error)) if error.get("code").and_then(Node::as_i64).is_some() => Kind::Error,
        _ => return invalid(r#"it needs exactly one of "method", a "result" object and an "error" with a code"#),
    };
    match id.filter(|id| !id.is_null()) {
        Some(id) if rpc::is_id(id) => Ok(kind),
        // Some serializers read every number as a float, and write it back as one.
        Some(id) if kind != Kind::Request && id.raw().ends_with(".0") => Ok(kind),
        None if kind == Kind::Error => Ok(kind),
        _ => invalid(r#""id" must be a string or an integer"#),
    }
}
