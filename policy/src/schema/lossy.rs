//! What the validator sees in place of valid JSON that serde_json cannot hold, or that can be read in two ways.

use std::collections::HashMap;

use mcp::json::{self, Edits, Node};
use serde_json::{Number, Value};

use crate::number;

/// The text of a raw string, with U+FFFD for each lone surrogate.
pub(super) fn text(raw: &str) -> String {
    json::unquote(&without_lone_surrogates(raw)).unwrap_or_default().into_owned()
}

/// A raw number, or the largest there is if it overflows.
#[inline]
pub(super) fn number(raw: &str) -> Number {
    let largest = || Number::from_f64(if raw.starts_with('-') { -1e308 } else { 1e308 });
    raw.parse::<i64>().map(Number::from).ok().or_else(|| raw.parse().ok()).or_else(largest).unwrap_or(0.into())
}

/// `node` must be opened throughout.
pub(super) fn tree(node: Node<'_>) -> Value {
    match node.first_byte() {
        b'{' => node.children().map(|member| (member.name(), tree(member))).collect(),
        b'[' => node.children().map(tree).collect(),
        b'"' => node.as_str().map_or_else(|| text(node.raw()).into(), Value::from),
        b't' | b'f' => node.is_true().into(),
        b'n' => Value::Null,
        _ => number(node.raw()).into(),
    }
}

/// If an object repeats a name, the text without all but the last of those members, as most parsers read it.
pub(super) fn without_repeats(root: Node<'_>) -> Option<String> {
    let mut edits = None;
    for object in root.with_descendants().filter(|node| node.is_object() && node.repeated_member().is_some()) {
        let mut last = HashMap::new();
        for earlier in object.children().filter_map(|member| last.insert(member.name(), member)) {
            edits.get_or_insert_with(Edits::new).remove(earlier);
        }
    }
    edits.map(|edits| edits.apply(root))
}

/// Whether the validator saw anything in `root` other than exactly as it was written.
pub(super) fn is_lossy(root: Node<'_>) -> bool {
    without_lone_surrogates(root.raw()) != root.raw()
        || root.with_descendants().any(|node| number::is_number(node.raw()) && number::exact(node.raw()).is_none())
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
