//! Outside text in our messages.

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

/// A name, cut short, in backticks.
pub(crate) fn quoted(name: &str) -> String {
    format!("`{}`", excerpt(name, 80))
}
