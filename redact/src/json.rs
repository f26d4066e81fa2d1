//! Masks the values of JSON members by their names.

use std::borrow::Cow;

const REDACTED: &str = "\"[redacted]\"";
/// Strings within strings that are searched. Deeper ones are hidden whole.
const MAX_QUOTING: u32 = 8;

/// `json` with `"[redacted]"` for the value of each member whose name `is_secret`, at any depth and also in JSON held in
/// a string. Every other byte stays. It may stop early once the result is longer than `max` bytes.
///
/// It works on tokens and not on a tree, so that it also covers JSON that is cut short or set in prose.
pub fn mask_members(json: &str, max: usize, is_secret: impl Fn(&str) -> bool) -> String {
    mask(json, &is_secret, max, 0)
}

/// `quoting` counts the JSON strings that `rest` was taken out of.
fn mask(mut rest: &str, is_secret: &impl Fn(&str) -> bool, max: usize, quoting: u32) -> String {
    let mut out = String::new();
    while out.len() <= max {
        let Some(start) = rest.find('"') else { return out + rest };
        out.push_str(&rest[..start]);
        rest = &rest[start..];
        let (string, after) = rest.split_at(string_len(rest));
        if let Some(value) = after.trim_start().strip_prefix(':').map(str::trim_start) {
            out.push_str(&rest[..rest.len() - value.len()]);
            rest = value;
            let name = if string.contains('\\') { serde_json::from_str::<String>(string).ok() } else { None };
            if is_secret(name.as_deref().unwrap_or(string.trim_matches('"'))) {
                out.push_str(REDACTED);
                rest = &value[value_len(value)..];
            }
        } else if after.trim_start().chars().next().is_none_or(|next| ",]}".contains(next)) {
            out.push_str(&mask_string(string, is_secret, max, quoting));
            rest = after;
        } else {
            // No JSON goes on like this. A stray quote in prose has paired up with one that may open a name.
            let (prose, next) = rest.split_at(string.len() - 1);
            out.push_str(prose);
            rest = next;
        }
    }
    out
}

/// A string token, with any JSON in it masked.
fn mask_string<'a>(string: &'a str, is_secret: &impl Fn(&str) -> bool, max: usize, quoting: u32) -> Cow<'a, str> {
    if !string.contains("\\\"") && !string.contains("\\u0022") {
        return string.into();
    }
    let Some(text) = serde_json::from_str::<String>(string).ok().filter(|_| quoting < MAX_QUOTING) else {
        return REDACTED.into();
    };
    let masked = mask(&text, is_secret, max, quoting + 1);
    if masked == text { string.into() } else { serde_json::Value::String(masked).to_string().into() }
}

/// The length of the string that `text` starts with, or of all `text` if it never ends.
fn string_len(text: &str) -> usize {
    let mut escaped = false;
    let end = text.bytes().skip(1).position(|byte| {
        let ends = byte == b'"' && !escaped;
        escaped = byte == b'\\' && !escaped;
        ends
    });
    end.map_or(text.len(), |end| end + 2)
}

/// The length of the JSON value that `text` starts with, or of all `text` if it never ends.
fn value_len(text: &str) -> usize {
    let mut at = 0;
    let mut depth = 0usize;
    while let Some(&byte) = text.as_bytes().get(at) {
        match byte {
            b',' | b'}' | b']' | b'\n' if depth == 0 => break,
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth -= 1,
            _ => {}
        }
        at += if byte == b'"' { string_len(&text[at..]) } else { 1 };
        if depth == 0 && matches!(byte, b'"' | b'}' | b']') {
            break;
        }
    }
    at
}
