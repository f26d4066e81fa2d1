//! Which values of a server's settings may hold a credential. In doubt they do: a harmless value in the secret store costs nothing.

use std::path::Path;

use redact::{
    names::{self, Confidence},
    shapes::{self, AUTH_SCHEMES, assigns_credential, has_opaque_word, has_password, is_plain_name},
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
}

impl ValueContext<'_> {
    /// Whether the name or the option alone marks the value as a credential.
    pub fn is_for_secrets(self) -> bool {
        match self {
            Self::Named(name) => names_a_secret(name),
            Self::ArgumentAfter(option) => {
                option.starts_with('-') && !option.contains('=') && (names_a_secret(option) || option == "-k")
            }
            Self::Url => false,
        }
    }

    /// Whether `text` may hold a credential here, by the context or by its own look.
    pub fn may_be_secret(self, text: &str) -> bool {
        self.hides(&Template::text(text))
    }

    /// Whether the literal text of `value` may hold a credential.
    pub(super) fn hides(self, value: &Template) -> bool {
        let text = value.literal_text();
        let is_path = value.literal().is_some() && text.len() > 1 && text.starts_with('/') && Path::new(&text).exists();
        let is_option = matches!(self, Self::ArgumentAfter(_))
            && text.starts_with("--")
            && is_plain_name(&text)
            && !text.contains(['=', ':', ' ']);
        let rest = &text[public_prefix(&text)..];
        if is_path || is_option || !rest.contains(|c: char| c.is_alphanumeric()) && value.literal().is_none() {
            return false;
        }
        // A setting's value is seldom long and odd unless it is a token. Package names and paths often are.
        let shortest = if matches!(self, Self::Named(_)) && !text.contains("://") { 8 } else { 16 };
        let follows_scheme = AUTH_SCHEMES.iter().any(|scheme| text.to_lowercase().contains(scheme));
        !rest.is_empty()
            && (self.is_for_secrets() || follows_scheme || assigns_credential(&text) || has_password(&text))
            || has_opaque_word(&text, shortest)
    }
}

fn names_a_secret(name: &str) -> bool {
    names::is_credential(name, Confidence::Likely)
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
    let scheme = AUTH_SCHEMES
        .iter()
        .find(|scheme| rest.get(..scheme.len()).is_some_and(|start| start.eq_ignore_ascii_case(scheme)));
    text.len() - rest.len() + scheme.map_or(0, |scheme| scheme.len())
}

/// The parts of a child process's argument that its output must not show, given the argument before it.
pub fn credentials_in_argument<'a>(before: &str, arg: &'a str) -> Vec<&'a str> {
    if let Some(password) = shapes::url_password(arg) {
        return vec![password];
    }
    let is_credential = |name| names::is_credential(name, Confidence::Possible);
    let assigned = arg.split_once(['=', ':']).filter(|(name, _)| is_credential(name));
    let assigned = assigned.and_then(|(_, value)| value.rsplit(' ').next());
    let follows_option = before.starts_with('-') && !before.contains('=') && is_credential(before);
    let suspected = ValueContext::ArgumentAfter(before).may_be_secret(arg).then(|| &arg[public_prefix(arg)..]);
    [assigned, follows_option.then_some(arg), suspected].into_iter().flatten().collect()
}
