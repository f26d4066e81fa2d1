//! What differs by caller at an upstream: secrets, and a child's arguments, variables and folders.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::Arc,
};

use http::HeaderName;

use super::{Flow, Stdio, Transport, Upstream, UpstreamOAuth};
use crate::{KeyHash, Secret};

/// A longer name would leave no room for the rest of a file's name, so its digest stands for it.
const LONGEST_WORD: usize = 160;

/// Stored secrets by name.
pub type CallerSecrets = Arc<BTreeMap<String, Secret>>;
/// One caller's secrets, each by its [`CallerSecret::stem`].
pub type OwnSecrets = BTreeMap<String, Secret>;

/// Whose credentials and files a caller uses.
#[derive(Debug, Clone, PartialEq, Default)]
pub enum Holder {
    /// Someone who signed in, by subject.
    Person(Arc<str>),
    /// An operator's key.
    Key { name: Arc<str>, actor: Option<Arc<str>> },
    #[default]
    Anonymous,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Placeholder {
    Actor,
    Key,
}

/// A secret that each caller has its own of, as in `{ secret = "github.{actor}" }`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct CallerSecret {
    /// How the names of these secrets start. No other secret's name starts so.
    pub stem: String,
    pub by: Placeholder,
}

/// A header whose value is a different secret for each caller.
#[derive(Debug, Clone, PartialEq)]
pub struct CallerHeader {
    pub name: HeaderName,
    /// Goes before the secret in the value.
    pub prefix: String,
    pub secret: CallerSecret,
}

/// A value with parts that differ by caller.
#[derive(Debug, Clone, PartialEq, Default)]
pub(crate) struct Template(pub Vec<Piece>);

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Piece {
    Text(Secret),
    Name(Placeholder),
    Secret(CallerSecret),
}

/// What differs by caller in a child's settings. Its `cwd` and its sandbox's paths hold their placeholders as written.
#[derive(Debug, Clone, PartialEq, Default)]
pub struct CallerValues {
    /// By their place in `args`.
    pub(crate) args: BTreeMap<usize, Template>,
    pub(crate) env: BTreeMap<String, Template>,
}

/// How a person gives an upstream their own account.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ConnectBy {
    SigningIn,
    PastingToken,
}

impl Holder {
    pub fn person(&self) -> Option<&Arc<str>> {
        if let Self::Person(subject) = self { Some(subject) } else { None }
    }

    /// What a placeholder stands for. `None` if the caller has no such name.
    pub fn name(&self, placeholder: Placeholder) -> Option<&Arc<str>> {
        let name = match (self, placeholder) {
            (Self::Person(name), Placeholder::Actor) | (Self::Key { name, .. }, Placeholder::Key) => Some(name),
            (Self::Key { actor, .. }, Placeholder::Actor) => actor.as_ref(),
            _ => None,
        };
        name.filter(|name| !name.is_empty())
    }
}

impl Placeholder {
    pub(crate) const ALL: [Self; 2] = [Self::Actor, Self::Key];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Actor => "{actor}",
            Self::Key => "{key}",
        }
    }
}

impl CallerSecret {
    /// The name of a caller's secret in the operator's secret store.
    pub fn name_for(&self, holder: &Holder) -> Option<String> {
        let name = holder.name(self.by)?;
        let is_kept = |_, byte: u8| self.by == Placeholder::Key || byte.is_ascii_uppercase() || is_plain(byte);
        Some(self.stem.clone() + &spell(name, is_kept))
    }
}

fn is_plain(byte: u8) -> bool {
    byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-_.@".contains(&byte)
}

/// Spells `+XX` each byte that is not kept. As long as `+` itself is not, no two names come to the same.
fn spell(name: &str, is_kept: impl Fn(usize, u8) -> bool) -> String {
    let spelled = |(at, byte)| if is_kept(at, byte) { char::from(byte).to_string() } else { format!("+{byte:02X}") };
    name.bytes().enumerate().map(spelled).collect()
}

/// A name as one word, which is no option, no path of several parts and no hidden file, and which differs from every
/// other name's even where letter case is ignored.
fn as_word(name: &str) -> String {
    let word = spell(name, |at, byte| is_plain(byte) && (at > 0 || byte.is_ascii_alphanumeric()));
    match word.as_bytes() {
        bytes if bytes.len() > LONGEST_WORD => KeyHash::of(name).to_string().replace("sha256:", "_"),
        [b'+', ..] => format!("_{word}"),
        _ => word,
    }
}

impl Template {
    /// Finds the placeholders in plain text. `${key}` and `{{key}}` belong to other programs, and stay as they are.
    pub(crate) fn parse(text: &str) -> Self {
        let mut pieces = Vec::new();
        let mut done = 0;
        for (at, _) in text.match_indices('{').filter(|(at, _)| !text[..*at].ends_with(['$', '{'])) {
            if let Some(found) = Placeholder::ALL.into_iter().find(|it| text[at..].starts_with(it.as_str())) {
                pieces.extend([Piece::Text(Secret::new(&text[done..at])), Piece::Name(found)]);
                done = at + found.as_str().len();
            }
        }
        pieces.push(Piece::Text(Secret::new(&text[done..])));
        Self(pieces)
    }

    pub(crate) fn of_path(path: &Path) -> Self {
        Self::parse(path.to_str().unwrap_or_default())
    }

    pub(crate) fn is_fixed(&self) -> bool {
        self.0.iter().all(|piece| matches!(piece, Piece::Text(_)))
    }

    /// The text with its placeholders, and without its secrets.
    pub(crate) fn written(&self) -> String {
        let parts = self.0.iter().map(|piece| match piece {
            Piece::Text(text) => text.expose(),
            Piece::Name(placeholder) => placeholder.as_str(),
            Piece::Secret(_) => "",
        });
        parts.collect()
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = Placeholder> {
        self.0.iter().filter_map(|piece| if let Piece::Name(name) = piece { Some(*name) } else { None })
    }

    fn secrets(&self) -> impl Iterator<Item = &CallerSecret> {
        self.0.iter().filter_map(|piece| if let Piece::Secret(secret) = piece { Some(secret) } else { None })
    }

    fn fill(&self, holder: &Holder, secrets: &OwnSecrets) -> Option<String> {
        let fill = |piece: &Piece| match piece {
            Piece::Text(text) => Some(text.expose().to_owned()),
            Piece::Name(placeholder) => Some(as_word(holder.name(*placeholder)?)),
            Piece::Secret(secret) => Some(secrets.get(&secret.stem)?.expose().into()),
        };
        self.0.iter().map(fill).collect()
    }
}

impl CallerValues {
    fn templates(&self) -> impl Iterator<Item = &Template> {
        self.args.values().chain(self.env.values())
    }
}

impl Stdio {
    /// One caller's child. `None` if the caller lacks a name or a secret that it takes.
    pub fn for_caller(&self, holder: &Holder, secrets: &OwnSecrets) -> Option<Self> {
        let mut child = self.clone();
        let Some(values) = child.by_caller.take() else { return Some(child) };
        for (at, template) in &values.args {
            *child.args.get_mut(*at)? = template.fill(holder, secrets)?;
        }
        for (name, template) in &values.env {
            child.env.insert(name.clone(), Secret::new(template.fill(holder, secrets)?));
        }
        let rules = child.sandbox.iter_mut().flat_map(|it| it.read.iter_mut().chain(&mut it.write)).flatten();
        for path in rules.chain([&mut child.cwd]).filter(|path| !Template::of_path(path).is_fixed()) {
            *path = Template::of_path(path).fill(holder, secrets)?.into();
        }
        Some(child)
    }

    /// `cwd`, and the paths of the sandbox's rules.
    pub(crate) fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.sandbox.iter().flat_map(|it| it.read.iter().chain(&it.write)).flatten().chain([&self.cwd])
    }

    /// What names a caller's own files: in `cwd`, or in an argument or a variable that is a path.
    pub(crate) fn files_named_by(&self) -> Option<Placeholder> {
        let paths = self.by_caller.iter().flat_map(|it| it.templates()).filter(|it| {
            let text = it.written();
            text.contains('/') && !text.contains("://")
        });
        paths.flat_map(Template::names).chain(Template::of_path(&self.cwd).names()).min()
    }
}

impl Upstream {
    /// Whether each caller reaches it as itself, and the gateway does not.
    pub fn is_personal(&self) -> bool {
        match &self.transport {
            Transport::Http(http) => !http.caller_headers.is_empty() || self.oauth().is_some_and(|it| it.per_caller),
            Transport::Stdio(child) => child.by_caller.is_some(),
        }
    }

    pub fn oauth(&self) -> Option<&UpstreamOAuth> {
        if let Transport::Http(http) = &self.transport { http.oauth.as_deref() } else { None }
    }

    /// Whether the gateway has one sign-in there for all callers, from `toolweir upstream login`.
    pub fn has_own_login(&self) -> bool {
        self.oauth().is_some_and(|oauth| oauth.flow == Flow::AuthorizationCode && !oauth.per_caller)
    }

    /// The secrets that each caller needs.
    pub fn caller_secrets(&self) -> BTreeSet<&CallerSecret> {
        match &self.transport {
            Transport::Http(http) => http.caller_headers.iter().map(|header| &header.secret).collect(),
            Transport::Stdio(child) => {
                child.by_caller.iter().flat_map(|it| it.templates()).flat_map(Template::secrets).collect()
            }
        }
    }

    /// Whether a caller's secret becomes part of a child's command line, or of a longer text.
    pub fn embeds_caller_secrets(&self) -> bool {
        let Transport::Stdio(Stdio { by_caller: Some(values), .. }) = &self.transport else { return false };
        let joined = values.env.values().filter(|template| !template.written().is_empty());
        values.args.values().chain(joined).any(|template| template.secrets().next().is_some())
    }

    /// `None` if people have no account to give it.
    pub fn connect_by(&self) -> Option<ConnectBy> {
        if self.oauth().is_some_and(|oauth| oauth.per_caller) {
            return Some(ConnectBy::SigningIn);
        }
        let secrets = self.caller_secrets();
        let are_peoples = !secrets.is_empty() && secrets.iter().all(|secret| secret.by == Placeholder::Actor);
        are_peoples.then_some(ConnectBy::PastingToken)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn subjects() -> impl Iterator<Item = String> {
        let longer = |all: &Vec<String>| {
            Some(all.iter().flat_map(|start| "+|7C2BéAa./-_@ ".chars().map(move |c| format!("{start}{c}"))).collect())
        };
        std::iter::successors(Some(vec![String::new()]), longer).skip(1).take(4).flatten()
    }

    #[test]
    fn no_two_actors_share_a_secret() {
        let secret = CallerSecret { stem: "s.".into(), by: Placeholder::Actor };
        let mut names = HashSet::new();
        for subject in subjects() {
            let name = secret.name_for(&Holder::Person(subject.as_str().into())).unwrap();
            assert!(crate::names::check_entry(&name).is_ok() && names.insert(name), "{subject}");
        }
    }

    #[test]
    fn a_name_stays_one_harmless_word_of_its_own() {
        let mut words = HashSet::new();
        for subject in subjects().chain(["x".repeat(512), "x".repeat(511), "X".repeat(100)]) {
            let word = as_word(&subject);
            assert!(word.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_'), "{word}");
            assert!(word.len() < 200 && !word.contains(['/', ' ', '|']), "{word}");
            assert!(words.insert(word.to_lowercase()), "{subject}");
        }
        assert_eq!(as_word("ann@example.com"), "ann@example.com");
    }

    #[test]
    fn other_programs_placeholders_stay() {
        let ann = Holder::Key { name: "ci".into(), actor: Some("ann".into()) };
        let filled = Template::parse("{actor}/${key}/{{key}}/{other}/{key}{").fill(&ann, &OwnSecrets::new());
        assert_eq!(filled.unwrap(), "ann/${key}/{{key}}/{other}/ci{");
    }
}
