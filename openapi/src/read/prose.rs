//! The description's own words, made short.

use std::borrow::Cow;

/// At most about `limit` bytes of `text`, up to the end of a sentence if one is near.
pub(super) fn shortened(text: &str, limit: usize) -> Cow<'_, str> {
    let text = text.trim();
    if text.len() <= limit {
        return text.into();
    }
    let start = &text[..text.floor_char_boundary(limit)];
    let sentence = [". ", ".\n", "\n\n", "。"].iter().filter_map(|end| Some(start.rfind(end)? + end.len())).max();
    match sentence.filter(|end| *end > limit / 3) {
        Some(end) => start[..end].trim_end().into(),
        None => format!("{}…", start.rsplit_once(' ').map_or(start, |(words, _)| words)).into(),
    }
}

/// `text` with each Markdown link reduced to its words. A model can seldom open one, and they are much of the text.
fn without_links(text: &str) -> Cow<'_, str> {
    let mut plain = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("](") {
        let Some(((lead, words), (_, tail))) = before.rsplit_once('[').zip(after.split_once(')')) else { break };
        plain.extend([lead, words]);
        rest = tail;
    }
    if rest.len() == text.len() { text.into() } else { (plain + rest).into() }
}

/// What a model is told, in at most about `limit` bytes.
pub(super) fn for_model(text: &str, limit: usize) -> String {
    shortened(&without_links(text), limit).replace("\r\n", "\n")
}

pub(super) fn of_argument(text: &str) -> String {
    for_model(text, 400)
}

/// One short line for an operator, with nothing that a terminal would act on.
pub(super) fn line(text: &str) -> String {
    let visible = |c: char| if c.escape_debug().len() > 2 || c.is_control() { ' ' } else { c };
    shortened(text, 200).chars().map(visible).collect()
}

pub(super) fn quoted(text: &str) -> String {
    format!("`{}`", line(text))
}
