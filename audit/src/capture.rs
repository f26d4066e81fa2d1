//! Captured arguments and results.

use std::borrow::Cow;

use config::Capture;

use crate::{Field, record::cut};

const HIDDEN: &str = "\"[redacted]\"";
/// Strings within strings that are searched. Deeper ones are hidden whole.
const MAX_QUOTING: u32 = 8;

/// `json` as the log keeps it: the values of members named in `rules.redact` are hidden, at any depth and also in JSON
/// held in a string, and the whole is cut to `rules.max_size`. Every other byte stays, so numbers are not rounded.
pub fn capture(json: &str, rules: &Capture) -> String {
    let max = rules.max_size.min(Field::Arguments.max_len());
    let redacted = redact(json, rules, max, 0);
    let (text, mark) = cut(&redacted, max);
    [text, mark].concat()
}

/// Works on tokens and not on a tree, so that it also covers JSON that is cut short or set in prose. Stops past `max`.
fn redact(mut rest: &str, rules: &Capture, max: usize, quoting: u32) -> String {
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
            if rules.redact.matches(name.as_deref().unwrap_or(string.trim_matches('"'))) {
                out.push_str(HIDDEN);
                rest = &value[value_len(value)..];
            }
        } else if after.trim_start().chars().next().is_none_or(|next| ",]}".contains(next)) {
            out.push_str(&redact_string(string, rules, max, quoting));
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

/// A string token, with any JSON in it redacted.
fn redact_string<'a>(string: &'a str, rules: &Capture, max: usize, quoting: u32) -> Cow<'a, str> {
    if !string.contains("\\\"") && !string.contains("\\u0022") {
        return string.into();
    }
    let Some(text) = serde_json::from_str::<String>(string).ok().filter(|_| quoting < MAX_QUOTING) else {
        return HIDDEN.into();
    };
    let redacted = redact(&text, rules, max, quoting + 1);
    if redacted == text { string.into() } else { serde_json::Value::String(redacted).to_string().into() }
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

/// Likewise for any value.
fn value_len(text: &str) -> usize {
    let (mut at, mut depth) = (0, 0usize);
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

#[cfg(test)]
mod tests {
    use config::Globs;
    use proptest::prelude::*;

    use super::*;

    fn captured(json: &str, max_size: usize) -> String {
        let redact = Globs::any_case(["*token*", "password"]).unwrap();
        capture(json, &Capture { arguments: true, results: true, redact, max_size })
    }

    #[test]
    fn named_members_are_hidden_and_the_rest_is_untouched() {
        for (json, expected) in [
            (r#"{"n": 1e400, "big":123456789012345678901.10}"#, r#"{"n": 1e400, "big":123456789012345678901.10}"#),
            (r#"{"a":[{"API_Token" : {"x":["}"]},"b":1}]}"#, r#"{"a":[{"API_Token" : "[redacted]","b":1}]}"#),
            (r#"{"pass\u0077ord":12,"c":"password"}"#, r#"{"pass\u0077ord":"[redacted]","c":"password"}"#),
            (r#"{"text":"{\"token\":\"s\",\"n\":1.0}"}"#, r#"{"text":"{\"token\":\"[redacted]\",\"n\":1.0}"}"#),
            (r#"["a 5\" disk: {\"token\": \"s\"} ok"]"#, r#"["a 5\" disk: {\"token\": \"[redacted]\"} ok"]"#),
            (r#"["{\"token\":\"cut sho"]"#, r#"["{\"token\":\"[redacted]\""]"#),
            (r#"["say \"h\u00e9\""]"#, r#"["say \"h\u00e9\""]"#),
        ] {
            assert_eq!(captured(json, 1000), expected);
        }
    }

    #[test]
    fn no_depth_of_quoting_shows_a_secret() {
        let mut json = r#"{"password":"hunter2"}"#.to_owned();
        for _ in 0..12 {
            assert!(!captured(&json, 1 << 20).contains("hunter2"));
            json = serde_json::json!({ "text": json }).to_string();
        }
    }

    proptest! {
        #[test]
        fn any_text_fits_the_cap(text in prop::collection::vec(0..9usize, 0..60), max in 3..80usize) {
            let text: String = text.iter().map(|n| ["\"", "\\", ":", "{", "}", "é", "token", ",", " "][*n]).collect();
            prop_assert!(captured(&text, max).len() <= max);
        }
    }
}
