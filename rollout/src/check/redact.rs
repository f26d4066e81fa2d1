//! Makes outside text fit for a report, which is passed around and kept.

use std::{borrow::Cow, cell::RefCell};

use policy::manifest;
use redact::{
    Masker, mask_assignments,
    names::{self, Confidence},
};
use serde_json::Value;

const HIDDEN: &str = "[redacted]";
/// In characters.
const LONGEST: usize = 2000;

#[derive(Default)]
pub(super) struct Redactor {
    secrets: Masker,
    /// The secrets that turned up during the run.
    learned: RefCell<Vec<Masker>>,
}

impl Redactor {
    pub fn new<'a>(secrets: impl IntoIterator<Item = &'a str>) -> Self {
        Self { secrets: Masker::new(secrets), learned: RefCell::default() }
    }

    /// Hides these from now on.
    pub fn learn(&self, secrets: &[String]) {
        if !secrets.is_empty() {
            self.learned.borrow_mut().push(Masker::new(secrets.iter().map(String::as_str)));
        }
    }

    /// Hides the learned secrets in a text, which may have been cleaned before they were known.
    pub fn hide_learned(&self, text: &mut String) {
        for masker in self.learned.borrow().iter() {
            if let Cow::Owned(masked) = masker.mask(text, HIDDEN) {
                *text = masked;
            }
        }
    }

    /// One line of bounded length, with no secret and nothing invisible.
    pub fn clean(&self, text: &str) -> String {
        let mut known = self.secrets.mask(text, HIDDEN).into_owned();
        self.hide_learned(&mut known);
        // With room to spare, so that the cut does not halve a credential that would be shown.
        let head = &known[..known.floor_char_boundary(16 * LONGEST)];
        let head = mask_assignments(head, HIDDEN, names_a_credential);
        let head = manifest::redact(&head);
        let shown = admin::human::shortened(&head, LONGEST);
        // XML has no way to write these two.
        manifest::visible(&shown).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
    }
}

/// In a tool's arguments and results, a bare `key` is far more often a lookup key than a credential.
fn names_a_credential(name: &str) -> bool {
    !name.eq_ignore_ascii_case("key") && names::is_credential(name, Confidence::Likely)
}

/// The credentials in a variable, known by its name or by those of its members.
pub(super) fn credentials_in(name: &str, value: &Value) -> Vec<String> {
    /// Hiding anything shorter would hide parts of ordinary words and numbers all through the report.
    const SHORTEST: usize = 4;
    let text = match value {
        Value::Object(members) => return members.iter().flat_map(|(name, it)| credentials_in(name, it)).collect(),
        Value::Array(items) => return items.iter().flat_map(|item| credentials_in(name, item)).collect(),
        Value::String(text) => text.clone(),
        Value::Number(number) => number.to_string(),
        Value::Bool(_) | Value::Null => return Vec::new(),
    };
    let is_secret = text.len() >= SHORTEST && names_a_credential(name) && names::holds_credential(name);
    is_secret.then_some(text).into_iter().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hides_secrets_and_spells_out_what_is_invisible() {
        let redactor = Redactor::new(["opensesame"]);
        for (text, shown) in [
            ("my key is opensesame.", "my key is [redacted]."),
            (r#"{"api_key": "a b", "key": "alpha"}"#, r#"{"api_key": "[redacted]", "key": "alpha"}"#),
            (r#"{"text":"{\"GH_TOKEN\": \"abc\"}"}"#, r#"{"text":"{\"GH_TOKEN\": \"[redacted]\"}"}"#),
            ("/x?token=abc&n=1", "/x?token=[redacted]&n=1"),
            ("use sk-0123456789abcdefghijkl", "use sk-0…"),
            ("a\u{200b}b\x1b[2J\nZürich", r"a\u200bb\u001b[2J\nZürich"),
        ] {
            assert_eq!(redactor.clean(text), shown);
        }
        let cut = redactor.clean(&("x".repeat(LONGEST - 4) + "opensesame"));
        assert!(cut.ends_with("x[red…"));
    }
}
