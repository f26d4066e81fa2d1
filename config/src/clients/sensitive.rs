//! Which values of a server's settings may hold a credential. In doubt they do, but names, paths and
//! versions stay readable.

use std::path::Path;

use redact::{
    has_password,
    names::holds_credential,
    shapes::{self, AUTH_SCHEMES, assigns_credential},
    words::{has_opaque_word, is_plain_name},
};

use super::template::Template;

const MAX_LABEL: usize = 128;

/// Where a value stands in a server's settings, which says much about whether it is a credential.
#[derive(Clone, Copy)]
pub enum ValueContext<'a> {
    /// A header or a variable, by name.
    Named(&'a str),
    /// An argument, with the one before it.
    ArgumentAfter(&'a str),
    Url,
    /// An identifier that is public however it looks, such as an OAuth client's.
    Public,
}

impl ValueContext<'_> {
    /// Whether the name or the option alone marks the value as a credential.
    pub fn is_for_secrets(self) -> bool {
        match self {
            Self::Named(name) => holds_credential(name),
            Self::ArgumentAfter(option) => {
                option.starts_with('-') && !option.contains('=') && (holds_credential(option) || option == "-k")
            }
            Self::Url | Self::Public => false,
        }
    }

    /// Whether `text` may hold a credential here, by the context or by its own look.
    pub fn may_be_secret(self, text: &str) -> bool {
        self.hides(&Template::text(text))
    }

    /// Whether the literal text of `value` may hold a credential.
    pub(super) fn hides(self, value: &Template) -> bool {
        let text = value.literal_text();
        if matches!(self, Self::Public) || value.literal().is_some_and(|text| is_path(text) || is_switch(text)) {
            return false;
        }
        let is_option = matches!(self, Self::ArgumentAfter(_))
            && text.starts_with("--")
            && is_plain_name(&text)
            && !text.contains(['=', ':', ' ']);
        let rest = &text[public_prefix(&text)..];
        if is_option || !rest.contains(|c: char| c.is_alphanumeric()) && value.literal().is_none() {
            return false;
        }
        // A setting's value is seldom long and odd unless it is a token. Package names and paths often are.
        let shortest = if matches!(self, Self::Named(_)) && !text.contains("://") { 8 } else { 16 };
        let follows_scheme = AUTH_SCHEMES.iter().any(|scheme| text.to_lowercase().contains(scheme));
        let text = without_pin(&text);
        let is_announced = self.is_for_secrets() || follows_scheme || assigns_credential(text) || has_password(text);
        !rest.is_empty() && is_announced || has_opaque_word(text, shortest) || shapes::find(text).next().is_some()
    }
}

/// Whether `text` is a path that exists here, or that of a file in which credentials are commonly kept.
fn is_path(text: &str) -> bool {
    let exists = text.len() > 1 && text.starts_with('/') && Path::new(text).exists();
    let is_rooted = ["/", "~/", "./"].iter().any(|root| text.starts_with(root));
    let is_key_file = [".json", ".pem", ".key", ".p8", ".p12"].iter().any(|ending| text.ends_with(ending));
    exists || is_rooted && is_key_file && !has_opaque_word(text, 16)
}

fn is_switch(text: &str) -> bool {
    ["true", "false", "none"].iter().any(|word| text.eq_ignore_ascii_case(word))
}

/// `text` without the digest that pins an image, or the commit that pins a repository.
fn without_pin(text: &str) -> &str {
    let unpinned = text.trim_end_matches(|c: char| c.is_ascii_hexdigit());
    let is_repository = text.starts_with("git+") || text.starts_with("github:");
    let name = match text.len() - unpinned.len() {
        64 => unpinned.strip_suffix("@sha256:"),
        40 if is_repository => unpinned.strip_suffix(['@', '#']),
        _ => None,
    };
    name.unwrap_or(text)
}

/// How much of a sensitive `text` only says what it is: `--token=`, `Authorization: Bearer `, `https://host`.
pub fn public_prefix(text: &str) -> usize {
    let is_label = |label: &str| {
        (2..MAX_LABEL).contains(&label.len())
            && label.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b))
            && (label.starts_with("--") || holds_credential(label))
            && !has_opaque_word(label, 16)
    };
    if let Some(rest) = text.strip_prefix("https://").or_else(|| text.strip_prefix("http://")) {
        let host = rest.split(['/', '?', '#']).next().unwrap_or_default();
        let is_public = !has_password(text) && !has_opaque_word(host, 16);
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
    let scheme = AUTH_SCHEMES
        .iter()
        .find(|scheme| rest.get(..scheme.len()).is_some_and(|start| start.eq_ignore_ascii_case(scheme)));
    text.len() - rest.len() + scheme.map_or(0, |scheme| scheme.len())
}
