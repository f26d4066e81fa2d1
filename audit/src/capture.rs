//! Captured arguments and results.

use config::Capture;
use mcp::{Document, Node, json::quote};

use crate::{Field, record::cut};

/// Stands for an argument that `capture.fields` does not name.
const OMITTED: &str = r#""[omitted]""#;

/// `json` as the log keeps it: the values of members named in `rules.redact` are hidden, at any depth and also in JSON
/// held in a string, and the whole is cut to `rules.max_size`. Every other byte stays, so numbers are not rounded.
pub fn capture(json: &str, rules: &Capture) -> String {
    let max = rules.max_size.min(Field::Arguments.max_len());
    let redacted = redact::mask_members(json, max, |name| rules.redact.matches(name));
    let (text, mark) = cut(&redacted, max);
    [text, mark].concat()
}

/// As [`capture`]. With `rules.fields`, the arguments that it does not name keep only their names.
pub fn capture_arguments(json: &str, rules: &Capture) -> String {
    if rules.fields.is_empty() {
        return capture(json, rules);
    }
    let Some(arguments) = Document::shallow(json).ok().filter(|it| it.root().is_object()) else {
        return OMITTED.into();
    };
    let mut members = String::new();
    // The named ones come first, so that the others cannot push them past the size limit.
    for is_kept in [true, false] {
        for member in arguments.root().children().filter(|member| rules.fields.matches(&member.name()) == is_kept) {
            if members.len() > Field::Arguments.max_len() || !is_kept && members.len() > rules.max_size {
                break;
            }
            members.extend([",", &quote(&member.name()), ":", if is_kept { member.raw() } else { OMITTED }]);
        }
    }
    capture(&format!("{{{}}}", members.trim_start_matches(',')), rules)
}

/// The names of the captured arguments whose values are not as they were sent. `None` if it cannot be told which
/// arguments there were, as when they were cut short.
pub fn hidden_arguments(captured: &str) -> Option<Vec<String>> {
    let arguments = Document::shallow(captured).ok()?;
    let root = Some(arguments.root()).filter(|root| root.is_object() || root.is_null())?;
    let is_masked = |text: &str| text.contains("[redacted") || text.contains(redact::HIDDEN);
    let is_hidden = |member: &Node<'_>| member.raw() == OMITTED || is_masked(member.raw());
    let has_all_names = !root.children().any(|member| is_masked(&member.name()));
    has_all_names.then(|| root.children().filter(is_hidden).map(|member| member.name().into()).collect())
}

#[cfg(test)]
mod tests {
    use config::Globs;
    use proptest::prelude::*;

    use super::*;

    fn captured(json: &str, max_size: usize) -> String {
        let redact = Globs::any_case(["*token*", "password"]).unwrap();
        capture(json, &Capture { redact, max_size, ..Capture::default() })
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
    fn the_default_hides_certain_names_only() {
        let is_hidden = |name| capture(&format!(r#"{{"{name}":1}}"#), &Capture::default()).contains("[redacted]");
        for name in ["apiKey", "X-Api-Key", "db_password", "Set-Cookie", "connection string", "Auth", "pwd"] {
            assert!(is_hidden(name), "{name}");
        }
        for name in ["key", "sort_key", "author", "pin", "path"] {
            assert!(!is_hidden(name), "{name}");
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
