//! Masks known credentials in a JSON text, however that escapes them, and leaves every other byte as it is.

use std::ops::Range;

use crate::prefilter::Prefilter;

/// A tool's text often holds JSON, whose strings may hold JSON again.
const MAX_LAYERS: u8 = 3;

/// The default masks nothing, at no cost.
#[derive(Default)]
pub struct JsonMasker {
    /// Longest first, so that a secret which starts with another goes as a whole.
    secrets: Vec<String>,
    prefilter: Prefilter,
}

impl JsonMasker {
    /// Empty values are left out. The caller leaves out any others that are too ordinary to hide.
    pub fn new(secrets: impl IntoIterator<Item = String>) -> Self {
        let mut secrets: Vec<_> = secrets.into_iter().filter(|secret| !secret.is_empty()).collect();
        secrets.sort_unstable_by(|a, b| b.len().cmp(&a.len()).then_with(|| a.cmp(b)));
        secrets.dedup();
        Self { prefilter: Prefilter::new(&secrets), secrets }
    }

    /// Puts `marker`, which must need no escaping, in place of each secret in `json`. Returns how many there were.
    pub fn mask(&self, json: &mut String, marker: &str) -> usize {
        if !self.prefilter.may_match(json.as_bytes()) {
            return 0;
        }
        let found = self.find(json);
        let mut masked = String::with_capacity(if found.is_empty() { 0 } else { json.len() });
        let mut done = 0;
        for (range, is_in_string) in &found {
            let quote = if *is_in_string { "" } else { "\"" };
            masked.extend([&json[done..range.start], quote, marker, quote]);
            done = range.end;
        }
        if !found.is_empty() {
            *json = masked + &json[done..];
        }
        found.len()
    }

    /// Where each secret stands, and whether that is in a string. Elsewhere it can only be a whole number.
    fn find(&self, json: &str) -> Vec<(Range<usize>, bool)> {
        let bytes = json.as_bytes();
        let mut found = Vec::new();
        let mut is_in_string = false;
        let mut at = 0;
        while let Some(&byte) = bytes.get(at) {
            let (end, is_secret) = match byte {
                b'"' => {
                    is_in_string = !is_in_string;
                    (at + 1, false)
                }
                b'-' | b'0'..=b'9' if !is_in_string => {
                    let end = at + bytes[at..].iter().take_while(|byte| b"0123456789+-.eE".contains(byte)).count();
                    (end, self.secrets.iter().any(|secret| *secret == json[at..end]))
                }
                _ if !is_in_string => (at + 1, false),
                _ => match self.end_of_secret(json, at) {
                    Some(end) => (end, true),
                    // An escape is passed as a whole, so that no secret is found in its middle.
                    None if byte == b'\\' => (at + if bytes.get(at + 1) == Some(&b'u') { 6 } else { 2 }, false),
                    None => (at + 1, false),
                },
            };
            found.extend(is_secret.then_some((at..end, is_in_string)));
            at = end;
        }
        found
    }

    fn end_of_secret(&self, json: &str, start: usize) -> Option<usize> {
        let first = json.as_bytes()[start];
        let mut candidates = self.secrets.iter().filter(|secret| first == b'\\' || secret.as_bytes()[0] == first);
        candidates.find_map(|secret| {
            (1..=MAX_LAYERS).find_map(|layers| {
                secret.chars().try_fold(start, |at, wanted| {
                    decode(json, at, layers).filter(|(found, _)| *found == wanted).map(|(_, end)| end)
                })
            })
        })
    }
}

/// The character at `at`, read through so many layers of JSON escapes, and where it ends.
fn decode(text: &str, at: usize, layers: u8) -> Option<(char, usize)> {
    let Some(below) = layers.checked_sub(1) else {
        return text.get(at..)?.chars().next().map(|found| (found, at + found.len_utf8()));
    };
    let next = |at| decode(text, at, below);
    let code_unit = |at| {
        (0..4).try_fold((0, at), |(unit, at), _| {
            next(at).and_then(|(digit, end)| Some((unit << 4 | digit.to_digit(16)? as u16, end)))
        })
    };
    let (escaped, at) = match next(at)? {
        ('"', _) => return None,
        ('\\', at) => next(at)?,
        plain => return Some(plain),
    };
    match escaped {
        'u' => {}
        '"' | '\\' | '/' => return Some((escaped, at)),
        _ => return "nrtbf".chars().zip("\n\r\t\x08\x0c".chars()).find(|it| it.0 == escaped).map(|it| (it.1, at)),
    }
    let (high, at) = code_unit(at)?;
    if let Some(found) = char::from_u32(high.into()) {
        return Some((found, at));
    }
    let ('\\', at) = next(at)? else { return None };
    let ('u', at) = next(at)? else { return None };
    let (low, at) = code_unit(at)?;
    Some((char::decode_utf16([high, low]).next()?.ok()?, at))
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_json::Value;

    use super::*;

    /// As a JSON string, with `\u` for the characters that `style` picks.
    fn encode(text: &str, style: u64) -> String {
        let spell = |(index, c): (usize, char)| match (style >> (index % 64) & 1, c) {
            (1, _) => c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04X}")).collect(),
            (_, '/') if index % 2 == 0 => "\\/".to_owned(),
            _ => Value::from(c.to_string()).to_string().strip_prefix('"').unwrap().strip_suffix('"').unwrap().into(),
        };
        format!("\"{}\"", text.chars().enumerate().map(spell).collect::<String>())
    }

    #[test]
    fn the_json_stays_valid_and_other_bytes_stay() {
        let masker = JsonMasker::new(["nice-one", "12345678", "ends\"", "0041x"].map(String::from));
        for (json, expected) in [
            (r#"{ "nice-one" : "a nice-one\n" }"#, r#"{ "*" : "a *\n" }"#),
            (r#"["\nice-one","\u0041x","ends",1.0e3]"#, r#"["\nice-one","\u0041x","ends",1.0e3]"#),
            (r#""\\nice-one""#, r#""\\*""#),
            (r#"[12345678,123456789,"ends\""]"#, r#"["*",123456789,"*"]"#),
        ] {
            let mut json = json.to_owned();
            masker.mask(&mut json, "*");
            assert_eq!(json, expected);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn no_spelling_gets_through(
            secret in "K[A-Z0-9/+=\"\\\\é🔑]{5,40}",
            around in ["[a-z \"\\\\\n]{0,50}[a-z\"\n]", "[a-z \"\\\\\n]{0,50}"],
            styles in prop::collection::vec(prop_oneof![Just(0), any::<u64>(), Just(u64::MAX)], 1..=3),
        ) {
            let masker = JsonMasker::new([secret.clone()]);
            let wrap = |text: String| styles.iter().fold(text, |text, style| encode(&text, *style));
            let mut json = wrap(around.join(&secret));
            prop_assert_eq!(masker.mask(&mut json, "*"), 1);
            let unwrapped = styles.iter().fold(json, |json, _| serde_json::from_str(&json).unwrap());
            prop_assert_eq!(unwrapped, around.join("*"));
            prop_assert_eq!(masker.mask(&mut wrap(around.concat()), "*"), 0);
        }
    }
}
