//! An HTTP reply as the result of a tool.

use std::borrow::Cow;

use base64::{Engine, prelude::BASE64_STANDARD};
use encoding_rs::{Encoding, UTF_8};
use http::{HeaderMap, Method, StatusCode, header};
use mcp::json;

use crate::plan::{Format, essence};

/// A picture costs a model far less than text of its size, and half of one is of no use.
const LEAST_FOR_MEDIA: usize = 1 << 20;
/// How much is read past a cut, so that a credential which the cut would split is still recognized.
const OVERLAP: usize = 8 << 10;
const MAX_HEADER: usize = 2048;
/// The headers that tell a model where to go on.
const TELLING: [&str; 8] =
    ["location", "link", "retry-after", "allow", "x-total-count", "x-total", "x-next-page", "content-range"];
const TELLING_OF_HEAD: [&str; 4] = ["content-type", "content-length", "etag", "last-modified"];

/// A reply whose head has come.
pub struct Reply<'a> {
    pub method: &'a Method,
    pub status: StatusCode,
    pub headers: &'a HeaderMap,
    /// How many bytes of it a model is given.
    pub limit: usize,
}

impl Reply<'_> {
    /// How many bytes of the body [`Self::result`] has use for.
    pub fn wanted(&self) -> usize {
        self.limit_for(self.media_kind().is_some()).saturating_add(OVERLAP)
    }

    /// The result, as JSON. `body` is all of it, or at least what is wanted. `hide` does to JSON text what will later
    /// be done to the result, to hide credentials and the like.
    pub fn result(&self, body: &[u8], hide: impl Fn(String) -> String) -> String {
        // A write that answers 302 or 303 has been done, and says where to look.
        let is_done = matches!(self.status.as_u16(), 302 | 303) && !self.method.is_safe();
        let is_error = !(self.status.is_success() || self.status == StatusCode::NOT_MODIFIED || is_done);
        let status = || format!("HTTP {} {}", self.status.as_u16(), self.status.canonical_reason().unwrap_or_default());
        let mut notes = Vec::new();
        let mut content = Content::new();
        match self.text(body) {
            _ if body.is_empty() => notes.push(status()),
            Some(mut text) => {
                if body.len() > self.limit {
                    // Text can be half as long as it was in UTF-16, and some of it must still lie past the cut.
                    let end = self.limit.min(text.len().saturating_sub((body.len() - self.limit) / 2));
                    text = cut(&text, end, hide).into();
                    notes.push(format!(
                        "The reply was cut after {} bytes{}. Ask for less, with the tool's filters or pages.",
                        self.limit,
                        self.length().map(|length| format!(" of {length}")).unwrap_or_default()
                    ));
                }
                content.push_text(&if is_error { format!("{}\n{text}", status()).into() } else { text });
            }
            None => {
                notes.extend(is_error.then(status));
                self.binary(body).map_or_else(|note| notes.push(note), |block| content.push(&block));
            }
        }
        if is_error && self.status.is_redirection() {
            notes.push("The redirect was not followed.".into());
        }
        let of_head = TELLING_OF_HEAD.iter().filter(|_| self.method == Method::HEAD);
        for (name, value) in self.headers {
            if TELLING.iter().chain(of_head.clone()).any(|it| *it == name.as_str()) && value.len() <= MAX_HEADER {
                notes.push(format!("{name}: {}", String::from_utf8_lossy(value.as_bytes())));
            }
        }
        if !notes.is_empty() {
            content.push_text(&notes.join("\n"));
        }
        content.into_result(is_error)
    }

    fn media_type(&self) -> &str {
        self.headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    /// The kind of content that MCP has for it. Models take only four formats of picture.
    fn media_kind(&self) -> Option<&'static str> {
        let starts_with =
            |start: &str| self.media_type().get(..start.len()).is_some_and(|it| it.eq_ignore_ascii_case(start));
        let is_image = ["image/png", "image/jpeg", "image/gif", "image/webp"].into_iter().any(starts_with);
        if is_image { Some("image") } else { starts_with("audio/").then_some("audio") }
    }

    fn limit_for(&self, is_media: bool) -> usize {
        if is_media { self.limit.max(LEAST_FOR_MEDIA) } else { self.limit }
    }

    fn length(&self) -> Option<u64> {
        let length = self.headers.get(header::CONTENT_LENGTH)?.to_str().ok()?.parse().ok();
        length.filter(|_| !self.headers.contains_key(header::CONTENT_ENCODING))
    }

    /// Servers call much text `application/octet-stream`, so the bytes decide before the media type does.
    fn text<'b>(&self, body: &'b [u8]) -> Option<Cow<'b, str>> {
        if self.media_kind().is_some() {
            return None;
        }
        let valid = match str::from_utf8(body) {
            Err(error) if error.error_len().is_none() && body.len() > self.limit => {
                str::from_utf8(&body[..error.valid_up_to()]).ok()
            }
            whole => whole.ok(),
        };
        let is_binary = |text: &str| text.contains('\0') || text.starts_with("%PDF-");
        if let Some(text) = valid.filter(|text| !is_binary(text)) {
            return Some(text.into());
        }
        let media_type = self.media_type().to_ascii_lowercase();
        let charset = media_type.split(';').find_map(|parameter| parameter.trim().strip_prefix("charset="));
        let encoding = charset.and_then(|name| Encoding::for_label_no_replacement(name.trim_matches('"').as_bytes()));
        (Format::of(&media_type) != Format::Bytes).then(|| encoding.unwrap_or(UTF_8).decode(body).0)
    }

    /// A block of content, or else a note on why there is none.
    fn binary(&self, body: &[u8]) -> Result<String, String> {
        let media_type = Some(essence(self.media_type())).filter(|it| (1..200).contains(&it.len()));
        let media_type = media_type.as_deref().unwrap_or("application/octet-stream");
        let limit = self.limit_for(self.media_kind().is_some());
        if body.len() > limit {
            let size = self.length().map(|length| format!("{length} bytes of ")).unwrap_or_default();
            return Err(format!("The reply is {size}{media_type}. It was cut out whole, as it is over {limit} bytes."));
        }
        let (media_type, data) = (json::quote(media_type), BASE64_STANDARD.encode(body));
        Ok(match self.media_kind() {
            Some(kind) => format!(r#"{{"type":"{kind}","mimeType":{media_type},"data":"{data}"}}"#),
            None => format!(
                r#"{{"type":"resource","resource":{{"uri":"reply:body","mimeType":{media_type},"blob":"{data}"}}}}"#
            ),
        })
    }
}

/// A result that is written in one buffer, so that a large body is copied once.
struct Content(Vec<u8>);

impl Content {
    fn new() -> Self {
        Self(br#"{"content":["#.into())
    }

    /// Adds a block, or the start of one.
    fn push(&mut self, block: &str) {
        self.0.extend(self.0.ends_with(b"}").then_some(b','));
        self.0.extend_from_slice(block.as_bytes());
    }

    fn push_text(&mut self, text: &str) {
        // JSON inside a string grows by its escaped quotes.
        self.0.reserve(text.len() + text.len() / 2 + 64);
        self.push(r#"{"type":"text","text":"#);
        _ = serde_json::to_writer(&mut self.0, text);
        self.0.push(b'}');
    }

    fn into_result(mut self, is_error: bool) -> String {
        self.0.extend_from_slice(if is_error { br#"],"isError":true}"# } else { b"]}" });
        String::from_utf8(self.0).unwrap_or_default()
    }
}

/// The first `limit` bytes. If they end within something to hide, whose start alone would not be recognized later, they
/// end before it instead.
fn cut(text: &str, limit: usize, hide: impl Fn(String) -> String) -> String {
    let start = &text[..text.floor_char_boundary(limit)];
    let hide = |text: &str| json::unquote(&hide(json::quote(text))).unwrap_or_default().into_owned();
    let (hidden, whole) = (hide(start), hide(text));
    let alike = hidden.bytes().zip(whole.bytes()).take_while(|(one, other)| one == other).count();
    let (safe, split) = hidden.split_at(hidden.floor_char_boundary(alike));
    // Earlier matches stay if they can, to be counted when the result is redacted.
    start.strip_suffix(split).filter(|kept| split.is_empty() || hide(kept) == safe).unwrap_or(safe).into()
}
