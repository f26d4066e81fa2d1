//! Lines, as stdio and SSE frame messages with them.

/// A line or event outgrew its limit. The stream cannot be read any further.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("a message is over the limit of {limit} bytes")]
pub struct TooLong {
    pub limit: usize,
}

/// Appends valid JSON as one line. Its line breaks, which can only stand between tokens, become spaces: left in, they
/// would let one body carry a second message.
pub fn push_line(out: &mut Vec<u8>, json: impl AsRef<[u8]>) {
    let json = json.as_ref();
    let start = out.len();
    out.reserve(json.len() + 2);
    out.extend_from_slice(json);
    join_lines(&mut out[start..]);
    out.push(b'\n');
}

pub(crate) fn join_lines(mut json: &mut [u8]) {
    while let Some(at) = memchr::memchr2(b'\n', b'\r', json) {
        json[at] = b' ';
        json = &mut json[at + 1..];
    }
}

/// Cuts a byte stream into lines, however it arrives. Each byte is searched once.
#[derive(Debug)]
pub struct LineDecoder {
    buffer: Vec<u8>,
    /// Where the unread part of `buffer` starts.
    start: usize,
    /// Up to here, `buffer` holds no further line end.
    searched: usize,
    limit: usize,
    /// A second byte that ends a line: `\r` for SSE, and otherwise `\n` again.
    extra_terminator: u8,
    after_cr: bool,
}

impl LineDecoder {
    /// A buffer that one large message grew past this is let go, so that an idle stream stays small.
    const KEPT_CAPACITY: usize = 64 * 1024;

    /// A line this long is let go at once, also if the next has begun.
    pub(crate) const LONG_LINE: usize = 1 << 20;

    /// A decoder for lines that end in LF or CRLF, and hold at most `limit` bytes.
    pub fn new(limit: usize) -> Self {
        Self { buffer: Vec::new(), start: 0, searched: 0, limit, extra_terminator: b'\n', after_cr: false }
    }

    /// Like [`LineDecoder::new`], but a CR alone also ends a line, as in SSE.
    pub(crate) fn with_lone_cr(limit: usize) -> Self {
        Self { extra_terminator: b'\r', ..Self::new(limit) }
    }

    /// Adds bytes as they arrived. The limit is checked only by [`LineDecoder::next_line`].
    pub fn push(&mut self, bytes: &[u8]) {
        self.buffer.drain(..self.start);
        self.searched -= self.start;
        self.start = 0;
        self.buffer.extend_from_slice(bytes);
    }

    /// The next whole line, without its end. Call it until `None` after each `push`.
    pub fn next_line(&mut self) -> Result<Option<&[u8]>, TooLong> {
        if self.start < self.buffer.len() && std::mem::take(&mut self.after_cr) && self.buffer[self.start] == b'\n' {
            self.start += 1;
            self.searched = self.start;
        }
        let found = memchr::memchr2(b'\n', self.extra_terminator, &self.buffer[self.searched..]);
        let end = found.map_or(self.buffer.len(), |offset| self.searched + offset);
        if end - self.start > self.limit {
            return Err(TooLong { limit: self.limit });
        }
        if found.is_none() {
            self.searched = end;
            let unread = end - self.start;
            if self.buffer.capacity() > Self::KEPT_CAPACITY && (unread == 0 || self.start > Self::LONG_LINE) {
                self.detach();
            }
            return Ok(None);
        }
        let line = &self.buffer[self.start..end];
        self.after_cr = self.buffer[end] == b'\r';
        self.start = end + 1;
        self.searched = end + 1;
        Ok(Some(line.strip_suffix(b"\r").unwrap_or(line)))
    }

    /// Gives up the buffer as far as it has been read, and keeps a copy of the rest.
    fn detach(&mut self) -> Vec<u8> {
        let unread = self.buffer[self.start..].to_vec();
        self.searched -= std::mem::take(&mut self.start);
        std::mem::replace(&mut self.buffer, unread)
    }

    /// The last `length` bytes of the line just read, in the buffer that they arrived in. Only with a lone CR as a line
    /// end, which makes each end one byte long.
    pub(crate) fn take_end_of_line(&mut self, length: usize) -> Vec<u8> {
        let end = self.start - 1;
        let mut line = self.detach();
        line.truncate(end);
        line.drain(..end - length);
        line
    }

    /// What has arrived of a line that has not ended.
    pub fn pending(&self) -> &[u8] {
        &self.buffer[self.start..]
    }
}
