//! What the load sends, and what it demands of each reply.

use anyhow::{Result, ensure};
use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use memchr::memmem;

/// A placeholder for the request id. Each request gets its own id, of the same width.
pub const ID: &str = "100000000";

pub struct Template {
    headers: HeaderMap,
    /// The body, cut at each [`ID`].
    parts: Vec<String>,
}

impl Template {
    pub fn new(headers: HeaderMap, body: &str) -> Self {
        Self { headers, parts: body.split(ID).map(String::from).collect() }
    }
}

pub struct Plan {
    /// The requests, which are sent round-robin.
    pub requests: Vec<Template>,
    /// Requests that were sent to make the plan.
    pub probes: usize,
    pub status: u16,
    /// Text that must occur near the end of each reply.
    pub text: &'static str,
    pub min_bytes: usize,
}

impl Plan {
    /// The id of request `number`, and its headers and body.
    pub fn request(&self, number: usize) -> (String, (HeaderMap, Bytes)) {
        let template = &self.requests[number % self.requests.len()];
        let id = (200_000_000 + number % 800_000_000).to_string();
        let body = template.parts.join(&id);
        (id, (template.headers.clone(), body.into()))
    }

    /// A check cheap enough for every reply: its status, size, id and expected text. The JSON is not parsed.
    pub fn check(&self, id: &str, status: StatusCode, body: &[u8]) -> Result<()> {
        let end = &body[body.len().saturating_sub(2000)..];
        let is_whole = body.len() >= self.min_bytes && memmem::find(end, self.text.as_bytes()).is_some();
        ensure!(
            status == self.status && is_whole && memmem::find(body, id.as_bytes()).is_some(),
            "request {id} got {status} and {} bytes: {:.400}",
            body.len(),
            String::from_utf8_lossy(body),
        );
        Ok(())
    }
}
