//! What a request is answered with, and every way in which the gateway itself refuses one.

mod approval;
mod connect;
mod reason;
mod refusal;

use bytes::Bytes;
use http::{HeaderName, HeaderValue, header};
use mcp::headers;

pub use self::connect::link_mark;
pub(crate) use self::{
    approval::Unapproved,
    connect::{Link, answer_about_link, connect_path},
    reason::Reason,
    refusal::{Refusal, in_quotes},
};

/// The last thing sent in reply to a request. Its status and headers are lost if a stream has begun.
pub(crate) struct Answer {
    pub status: u16,
    pub body: String,
    /// Follows `body`. A list is kept for many callers, and sent from where it is.
    pub shared: Bytes,
    /// Empty if `headers` has it.
    pub content_type: &'static str,
    pub headers: Vec<(HeaderName, HeaderValue)>,
}

impl Answer {
    pub fn json(status: u16, body: String) -> Self {
        Self { status, body, shared: Bytes::new(), content_type: headers::JSON, headers: Vec::new() }
    }

    pub fn empty(status: u16) -> Self {
        Self::json(status, String::new())
    }

    pub fn text(status: u16, body: &str) -> Self {
        Self { content_type: "text/plain; charset=utf-8", ..Self::json(status, body.into()) }
    }

    pub fn not_allowed() -> Self {
        Self::empty(405).with(header::ALLOW, "POST")
    }

    pub fn with(mut self, name: HeaderName, value: impl TryInto<HeaderValue>) -> Self {
        self.headers.extend(value.try_into().ok().map(|value| (name, value)));
        self
    }

    /// Appends `shared`, which must be UTF-8, without copying it.
    pub fn followed_by(self, shared: Bytes) -> Self {
        Self { shared, ..self }
    }

    pub fn size(&self) -> usize {
        self.body.len() + self.shared.len()
    }

    pub fn into_text(self) -> String {
        self.body + &String::from_utf8_lossy(&self.shared)
    }
}
