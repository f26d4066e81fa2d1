//! The HTTP headers of Streamable HTTP, and the rule that they agree with the body.

use std::borrow::Cow;

use base64::{Engine, engine::general_purpose::STANDARD};
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::Message;

pub const PROTOCOL_VERSION: HeaderName = HeaderName::from_static("mcp-protocol-version");
pub const METHOD: HeaderName = HeaderName::from_static("mcp-method");
pub const NAME: HeaderName = HeaderName::from_static("mcp-name");
pub const SESSION_ID: HeaderName = HeaderName::from_static("mcp-session-id");
pub const LAST_EVENT_ID: HeaderName = HeaderName::from_static("last-event-id");
pub(crate) const PARAM_PREFIX: &str = "mcp-param-";

pub const JSON: &str = "application/json";
pub const EVENT_STREAM: &str = "text/event-stream";
/// What a client's POST accepts.
pub const ACCEPT_BOTH: &str = "application/json, text/event-stream";

/// A header that is missing, malformed, repeated or at odds with the body.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the header {header} {problem}")]
pub struct Mismatch {
    pub header: HeaderName,
    pub problem: &'static str,
}

impl Mismatch {
    pub(crate) fn new(header: &HeaderName, problem: &'static str) -> Self {
        Self { header: header.clone(), problem }
    }

    /// Compares a header's value with what the body says. An absent header passes unless it is `required`.
    pub fn check(header: &HeaderName, sent: Option<&str>, agrees: bool, required: bool) -> Result<(), Self> {
        match sent {
            None if required => Err(Self::new(header, "is missing")),
            Some(_) if !agrees => Err(Self::new(header, "does not match the body")),
            _ => Ok(()),
        }
    }
}

/// Whether a `Content-Type`, or one entry of an `Accept`, is `media_type`, whatever its parameters and letter case.
pub fn is_media_type(value: &[u8], media_type: &str) -> bool {
    let essence = value.split(|&byte| byte == b';').next().unwrap_or_default();
    essence.trim_ascii().eq_ignore_ascii_case(media_type.as_bytes())
}

/// Encodes `text` for `Mcp-Name` or `Mcp-Param-*`, in Base64 if a header cannot hold it as it is.
pub fn encode(text: &str) -> HeaderValue {
    let plain =
        text.bytes().all(|byte| matches!(byte, b' '..=b'~')) && text.trim() == text && base64_payload(text).is_none();
    let value = if plain { Cow::Borrowed(text) } else { Cow::Owned(format!("=?base64?{}?=", STANDARD.encode(text))) };
    HeaderValue::from_str(&value).unwrap_or(HeaderValue::from_static(""))
}

fn base64_payload(value: &str) -> Option<&str> {
    value.strip_prefix("=?base64?")?.strip_suffix("?=")
}

/// The value of a header that must have only one. Repeats are accepted if they are identical.
pub fn single<'h>(headers: &'h HeaderMap, name: &HeaderName) -> Result<Option<&'h str>, Mismatch> {
    let mut values = headers.get_all(name).iter();
    let Some(value) = values.next() else { return Ok(None) };
    if values.any(|other| other != value) {
        return Err(Mismatch::new(name, "is repeated"));
    }
    value.to_str().map(|value| Some(value.trim_ascii())).map_err(|_| Mismatch::new(name, "is not printable ASCII"))
}

/// The text in `Mcp-Name` or an `Mcp-Param-*`, with [`encode`] undone.
pub fn decoded<'h>(headers: &'h HeaderMap, name: &HeaderName) -> Result<Option<Cow<'h, str>>, Mismatch> {
    let Some(value) = single(headers, name)? else { return Ok(None) };
    let Some(encoded) = base64_payload(value) else { return Ok(Some(Cow::Borrowed(value))) };
    let text = STANDARD.decode(encoded).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    text.map(|text| Some(Cow::Owned(text))).ok_or_else(|| Mismatch::new(name, "is not valid Base64 of UTF-8"))
}

/// Checks `Mcp-Method` and `Mcp-Name` against the body. Only modern requests are `required` to have them.
pub fn check(headers: &HeaderMap, message: &Message, required: bool) -> Result<(), Mismatch> {
    let method = single(headers, &METHOD)?;
    Mismatch::check(&METHOD, method, method == Some(&message.method_name()), required)?;
    let Some(subject) = message.subject().and_then(|subject| subject.as_str()) else { return Ok(()) };
    let name = decoded(headers, &NAME)?;
    Mismatch::check(&NAME, name.as_deref(), name.as_deref() == Some(&subject), required)
}
