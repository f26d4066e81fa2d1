//! Which values may hold a credential. In doubt they do: a harmless value in the secret store costs nothing.

use std::path::Path;

use super::template::Template;
use crate::{Capture, parse::is_plainly_a_name};

const SECRET_WORDS: [&str; 12] =
    ["key", "keys", "pat", "pass", "pw", "pwd", "pin", "auth", "bearer", "jwt", "dsn", "sig"];
const SCHEMES: [&str; 3] = ["bearer ", "basic ", "token "];
const MAX_LABEL: usize = 128;

/// Where a value stands.
#[derive(Clone, Copy)]
pub enum Spot<'a> {
    /// A header or a variable, by name.
    Named(&'a str),
    /// An argument, with the one before it.
    After(&'a str),
    Url,
}

impl Spot<'_> {
    pub fn is_for_secrets(self) -> bool {
        match self {
            Self::Named(name) => names_a_secret(name),
            Self::After(option) => {
                option.starts_with('-') && !option.contains('=') && (names_a_secret(option) || option == "-k")
            }
            Self::Url => false,
        }
    }

    pub fn may_be_secret(self, text: &str) -> bool {
        self.hides(&Template::text(text))
    }

    /// Whether the literal text of `value` may hold a credential.
    pub(super) fn hides(self, value: &Template) -> bool {
        let text = value.skeleton();
        let is_path = value.literal().is_some() && text.len() > 1 && text.starts_with('/') && Path::new(&text).exists();
        let is_option = matches!(self, Self::After(_))
            && text.starts_with("--")
            && is_plainly_a_name(&text)
            && !text.contains(['=', ':', ' ']);
        let rest = &text[public_prefix(&text)..];
        if is_path || is_option || !rest.contains(|c: char| c.is_alphanumeric()) && value.literal().is_none() {
            return false;
        }
        // A setting's value is seldom long and odd unless it is a token. Package names and paths often are.
        let shortest = if matches!(self, Self::Named(_)) && !text.contains("://") { 8 } else { 16 };
        let follows_scheme = SCHEMES.iter().any(|scheme| text.to_lowercase().contains(scheme));
        !rest.is_empty() && (self.is_for_secrets() || follows_scheme || assigns_a_secret(&text) || has_password(&text))
            || has_opaque_word(&text, shortest)
    }
}

pub(super) fn names_a_secret(name: &str) -> bool {
    let lower = name.to_lowercase();
    Capture::default().redact.matches(name)
        || lower.ends_with("key")
        || lower.split(|c: char| !c.is_ascii_alphanumeric()).any(|word| SECRET_WORDS.contains(&word))
}

/// How much of a sensitive `text` only says what it is: `--token=`, `Authorization: Bearer `, `https://host`.
pub fn public_prefix(text: &str) -> usize {
    let is_label = |label: &str| {
        (2..MAX_LABEL).contains(&label.len())
            && label.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b))
            && (label.starts_with("--") || names_a_secret(label))
            && !has_opaque_word(label, 16)
    };
    if let Some(rest) = text.strip_prefix("https://").or_else(|| text.strip_prefix("http://")) {
        let host = rest.split(['/', '?', '#']).next().unwrap_or_default();
        let is_public = !rest.contains('@') && !has_opaque_word(host, 16);
        return if is_public { text.len() - rest.len() + host.len() } else { 0 };
    }
    let labelled = text.split_once(['=', ':']).filter(|(label, rest)| {
        // `my-secret:x` may itself be a password, so a colon counts only where a header would have it.
        is_label(label)
            && (text[label.len()..].starts_with('=') && label.starts_with("--")
                || rest.is_empty()
                || rest.starts_with(' ')
                || label.bytes().all(|b| !b.is_ascii_lowercase()))
    });
    let rest = labelled.map_or(text, |(_, rest)| rest.trim_start());
    let scheme =
        SCHEMES.iter().find(|scheme| rest.get(..scheme.len()).is_some_and(|start| start.eq_ignore_ascii_case(scheme)));
    text.len() - rest.len() + scheme.map_or(0, |scheme| scheme.len())
}

/// As in `?api_key=x`, `TOKEN=x`, `{"apiKey": "x"}`, or `--token x` within a shell's command.
fn assigns_a_secret(text: &str) -> bool {
    let is_in_name = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
    let mut name = "";
    text.split_inclusive(|c| !is_in_name(c)).any(|piece| {
        let word = piece.trim_end_matches(|c| !is_in_name(c));
        if !word.is_empty() && !name.is_empty() {
            return true;
        }
        let assigns = piece.ends_with(['=', ':', '"', '\'']) || word.starts_with('-') && piece.ends_with(' ');
        if assigns && names_a_secret(word) {
            name = word;
        } else if piece.ends_with('&') {
            name = "";
        }
        false
    })
}

/// As in `postgres://user:password@host`.
fn has_password(text: &str) -> bool {
    text.rsplit_once('@').is_some_and(|(before, _)| {
        before.contains("://") || before.contains(':') && !before.contains('/') && !before.ends_with(':')
    })
}

fn has_opaque_word(text: &str, shortest: usize) -> bool {
    let mut words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"_-+".contains(c));
    words.any(|word| word.len() >= shortest && !is_plainly_a_name(word))
}
