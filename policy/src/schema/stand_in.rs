//! Valid JSON that serde_json cannot hold is checked through a copy that it can.

use mcp::json::{Document, Edits, Node};
use serde::de::IgnoredAny;

use super::{ArgumentError, SchemaError};
use crate::number;

/// `raw` with U+FFFD for each lone surrogate, and the largest number for each that overflows.
pub(super) fn of(raw: &str) -> Result<String, ArgumentError> {
    if let Err(error) = serde_json::from_str::<IgnoredAny>(raw) {
        return Err(ArgumentError::Invalid(format!("the arguments are not valid JSON: {error}")));
    }
    let text = without_lone_surrogates(raw);
    let document = Document::parse(&text, |_, _| true).map_err(|_| SchemaError::TooCostly)?;
    let mut edits = Edits::new();
    each_number(document.root(), &mut |node| {
        if node.raw().parse::<serde_json::Number>().is_err() {
            edits.replace(node, if node.raw().starts_with('-') { "-1e308" } else { "1e308" });
        }
    });
    Ok(edits.apply(document.root()))
}

/// Whether the validator saw anything in `raw` other than exactly as it was written.
pub(super) fn is_lossy(raw: &str) -> bool {
    let mut lossy = without_lone_surrogates(raw) != raw;
    if let Ok(document) = Document::parse(raw, |_, _| true) {
        each_number(document.root(), &mut |node| lossy |= number::exact(node.raw()).is_none());
    }
    lossy
}

fn each_number<'a>(node: Node<'a>, visit: &mut impl FnMut(Node<'a>)) {
    if number::is_number(node.raw()) {
        visit(node);
    }
    node.children().for_each(|child| each_number(child, visit));
}

fn without_lone_surrogates(mut rest: &str) -> String {
    let unit = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let mut out = String::with_capacity(rest.len());
    while let Some(at) = rest.find('\\') {
        out.push_str(&rest[..at]);
        rest = &rest[at..];
        let (length, lone) = match (unit(rest), rest.get(6..).and_then(unit)) {
            (Some(0xD800..=0xDBFF), Some(0xDC00..=0xDFFF)) => (12, false),
            (Some(0xD800..=0xDFFF), _) => (6, true),
            _ => (2, false),
        };
        let Some((escape, after)) = rest.split_at_checked(length) else { break };
        out.push_str(if lone { "\\ufffd" } else { escape });
        rest = after;
    }
    out + rest
}
