//! Server-sent events.

use std::time::Duration;

use crate::{LineDecoder, TooLong, lines::join_lines, push_line};

/// A comment, which keeps a quiet stream open through proxies.
pub const KEEP_ALIVE: &[u8] = b":\n\n";

const HEAD: &[u8] = b"event: message\ndata: ";

/// Appends one event that holds `json`.
pub fn push_event(out: &mut Vec<u8>, json: &str) {
    out.reserve(HEAD.len() + json.len() + 2);
    out.extend_from_slice(HEAD);
    push_line(out, json);
    out.push(b'\n');
}

/// The same event in three parts, of which the second is `json` itself and not a copy.
pub fn event_parts(json: String) -> [Vec<u8>; 3] {
    let mut data = json.into_bytes();
    join_lines(&mut data);
    [HEAD.into(), data, b"\n\n".into()]
}

/// An event with data. Those without only move [`Decoder::last_event_id`] and [`Decoder::retry`].
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Event {
    /// `None` for the default type, `message`.
    pub name: Option<String>,
    pub data: Vec<u8>,
}

/// Cuts a byte stream into events, however it arrives.
#[derive(Debug)]
pub struct Decoder {
    lines: LineDecoder,
    limit: usize,
    started: bool,
    event: Event,
    has_data: bool,
    /// The id of the event being read, which counts only once that event is whole.
    next_id: Option<Vec<u8>>,
    last_id: Vec<u8>,
    retry: Option<Duration>,
}

impl Decoder {
    /// A decoder for events whose data holds at most `limit` bytes.
    pub fn new(limit: usize) -> Self {
        Self {
            lines: LineDecoder::with_lone_cr(limit.saturating_add("data: ".len())),
            limit,
            started: false,
            event: Event::default(),
            has_data: false,
            next_id: None,
            last_id: Vec::new(),
            retry: None,
        }
    }

    /// Adds bytes as they arrived. The limit is checked only by [`Decoder::next_event`].
    pub fn push(&mut self, bytes: &[u8]) {
        self.lines.push(bytes);
    }

    /// The next whole event. Call it until `None` after each `push`.
    pub fn next_event(&mut self) -> Result<Option<Event>, TooLong> {
        let too_long = TooLong { limit: self.limit };
        loop {
            let Ok(line) = self.lines.next_line() else { return Err(too_long) };
            let Some(mut line) = line else { return Ok(None) };
            if !std::mem::replace(&mut self.started, true) {
                line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
            }
            match split_field(line) {
                _ if line.is_empty() => {
                    if let Some(event) = self.end_event() {
                        return Ok(Some(event));
                    }
                }
                (b"data", value) => {
                    if std::mem::replace(&mut self.has_data, true) {
                        self.event.data.push(b'\n');
                    }
                    if self.event.data.len() + value.len() > self.limit {
                        return Err(too_long);
                    }
                    let length = value.len();
                    if self.event.data.is_empty() && length > LineDecoder::LONG_LINE {
                        self.event.data = self.lines.take_end_of_line(length);
                    } else {
                        self.event.data.extend_from_slice(value);
                    }
                }
                (b"event", b"" | b"message") => self.event.name = None,
                (b"event", value) => self.event.name = Some(String::from_utf8_lossy(value).into_owned()),
                (b"id", value) if !value.contains(&0) => self.next_id = Some(value.to_vec()),
                (b"retry", value) => {
                    let millis = str::from_utf8(value).ok().and_then(|digits| digits.parse().ok());
                    self.retry = millis.map(Duration::from_millis).or(self.retry);
                }
                _ => {}
            }
        }
    }

    fn end_event(&mut self) -> Option<Event> {
        if let Some(id) = self.next_id.take() {
            self.last_id = id;
        }
        self.has_data = false;
        Some(std::mem::take(&mut self.event)).filter(|event| !event.data.trim_ascii().is_empty())
    }

    /// What to send as `Last-Event-ID` to resume the stream.
    pub fn last_event_id(&self) -> Option<&[u8]> {
        Some(self.last_id.as_slice()).filter(|id| !id.is_empty())
    }

    /// How long the server asked us to wait before resuming.
    pub fn retry(&self) -> Option<Duration> {
        self.retry
    }

    /// Whether the stream, if it ended now, would end in the middle of an event.
    pub fn is_mid_event(&self) -> bool {
        self.has_data || !self.lines.pending().is_empty()
    }
}

fn split_field(line: &[u8]) -> (&[u8], &[u8]) {
    let Some(colon) = line.iter().position(|&byte| byte == b':') else { return (line, b"") };
    let value = &line[colon + 1..];
    (&line[..colon], value.strip_prefix(b" ").unwrap_or(value))
}
