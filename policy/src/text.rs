//! Outside text in our messages.

use std::fmt::{self, Write};

/// At most `limit` bytes of `text` and a mark where it was cut, with control characters escaped.
pub(crate) fn excerpt(text: &str, limit: usize) -> String {
    let mut out = String::new();
    for c in text.chars() {
        let before = out.len();
        if c.is_control() {
            out.extend(c.escape_default());
        } else {
            out.push(c);
        }
        if out.len() > limit {
            out.truncate(before);
            out.push('…');
            break;
        }
    }
    out
}

/// As [`excerpt`], without ever writing out the whole of `value`.
pub(crate) fn excerpt_of(value: impl fmt::Display, limit: usize) -> String {
    /// Takes text until it holds more than `limit` bytes.
    struct Start {
        text: String,
        limit: usize,
    }

    impl Write for Start {
        fn write_str(&mut self, more: &str) -> fmt::Result {
            self.text.push_str(&more[..more.ceil_char_boundary(self.limit + 1)]);
            if self.text.len() > self.limit { Err(fmt::Error) } else { Ok(()) }
        }
    }

    let mut start = Start { text: String::new(), limit };
    // The only error is the one that stops the writing.
    let _ = write!(start, "{value}");
    excerpt(&start.text, limit)
}

/// A name, cut short, in backticks.
pub(crate) fn quoted(name: &str) -> String {
    format!("`{}`", excerpt(name, 80))
}
