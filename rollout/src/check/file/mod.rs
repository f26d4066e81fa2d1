//! The checklist file.

mod diagnostics;
mod expect;
mod load;
mod plain;
mod scalars;
mod server;
mod steps;
mod validate;
pub(super) mod variables;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

use config::Secret;
pub(super) use expect::{Expect, Expectations, Matcher, Outcome, compile_schema};
use mcp::Revision;
use policy::FaultSpec;
pub(super) use scalars::{OrShorthand, OrderedMap, Parsed, Time};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use serde_saphyr::Spanned;
pub(super) use steps::{Action, Answers, Step, TaskVerb, Test};

/// The key that stands for no credential at all.
pub(super) const NO_KEY: &str = "none";
pub(super) const DEFAULT_CLIENT: &str = "auto";
/// The client that speaks the legacy era if it is served, and else the modern one.
pub(super) const LEGACY_FIRST_CLIENT: &str = "legacy-first";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

/// A name that must be defined elsewhere in the file.
pub(super) type Name = Spanned<String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Section {
    Connection,
    Discovery,
    Compliance,
    Matrix,
    Trust,
    Sources,
    Drills,
    #[serde(alias = "behavior")]
    Behaviour,
    Agents,
}

impl Section {
    /// Its name, its title, and who owns it unless the file says.
    pub(super) fn metadata(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Connection => ("connection", "Connection", "server"),
            Self::Discovery => ("discovery", "Discovery", "server"),
            Self::Compliance => ("compliance", "Compliance", "server"),
            Self::Matrix => ("matrix", "Access matrix", "security"),
            Self::Trust => ("trust", "Trust boundary", "security"),
            Self::Sources => ("sources", "Sources", "server"),
            Self::Drills => ("drills", "Failure drills", "support"),
            Self::Behaviour => ("behaviour", "Behaviour", "server"),
            Self::Agents => ("agents", "Clients and agents", "client"),
        }
    }
}

impl std::str::FromStr for Section {
    type Err = serde::de::value::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::deserialize(serde::de::value::StrDeserializer::new(&text.trim().to_ascii_lowercase()))
    }
}

/// A parsed checklist file. Its `Default` is what runs when no file is given.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Checklist {
    pub(super) name: Option<String>,
    url: Option<Name>,
    command: Option<Spanned<Vec<String>>>,
    /// Where `command` and `token_from` run.
    cwd: Option<Name>,
    /// Variables for `command`.
    pub(super) env: OrderedMap<String>,
    pub(super) headers: OrderedMap<String>,
    /// A command that prints the default key.
    token_from: Option<Spanned<Vec<String>>>,
    ca: Option<PathBuf>,
    timeout: Option<Time>,
    start_timeout: Option<Time>,
    /// Texts to hide in the reports.
    redact: Vec<String>,
    pub(super) owners: BTreeMap<Section, String>,
    keys: OrderedMap<OrShorthand<KeySource>>,
    key: Option<Name>,
    clients: OrderedMap<Profile>,
    pub(super) known_failures: Vec<Name>,
    pub(super) discovery: Discovery,
    pub(super) compliance: Compliance,
    pub(super) matrix: Matrix,
    pub(super) trust: Vec<Call>,
    pub(super) sources: OrderedMap<Source>,
    pub(super) drills: Vec<Drill>,
    #[serde(alias = "behavior")]
    pub(super) behaviour: Vec<Test>,
    pub(super) agents: Vec<Agent>,
    /// Where relative paths start.
    #[serde(skip)]
    folder: PathBuf,
    /// Each key's name and secret, in the file's order.
    #[serde(skip)]
    pub(super) secrets: Vec<(String, Secret)>,
    /// The keys that a plain-language file uses by name. None of them becomes the default.
    #[serde(skip)]
    pub(super) named_secrets: Vec<(String, Secret)>,
    /// The environment variables that the file reads, each by its `env.NAME`.
    #[serde(skip)]
    pub(super) environment: BTreeMap<String, Secret>,
    /// Whether it was compiled from plain language.
    #[serde(skip)]
    pub(super) is_plain: bool,
}

/// Where a key is kept. The file never holds one.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum KeySource {
    Env(String),
    File(PathBuf),
}

/// A client profile: the revision and headers with which to imitate a kind of client.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Profile {
    pub protocol: Option<Parsed<Revision>>,
    /// Carries the bare key, in place of `Authorization: Bearer`.
    pub key_header: Option<Parsed<http::HeaderName>>,
    pub accept: Option<Parsed<http::HeaderValue>>,
    pub version_header: Option<bool>,
    pub headers: OrderedMap<Parsed<http::HeaderValue>>,
}

impl Profile {
    const BUILT_IN: [&str; 7] = [DEFAULT_CLIENT, "modern", "legacy", "claude-code", "codex", "opencode", "gemini"];

    fn built_in(name: &str) -> Self {
        let speaking = |revision| Self { protocol: Some(Parsed(revision)), ..Self::default() };
        match name {
            "modern" => speaking(Revision::MODERN),
            "legacy" | LEGACY_FIRST_CLIENT | "opencode" => speaking(Revision::LEGACY),
            "gemini" => Self { version_header: Some(false), ..speaking(Revision::LEGACY) },
            "codex" => {
                let accept = http::HeaderValue::from_static("text/event-stream, application/json");
                Self { accept: Some(Parsed(accept)), ..speaking(Revision::V2025_06_18) }
            }
            _ => Self::default(),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Discovery {
    pub tools: Vec<String>,
    pub manifest: Option<PathBuf>,
    pub read_only_keys: Vec<Name>,
    /// Tools that only read, though they do not say so, where there is no gateway to ask.
    pub read_tools: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Compliance {
    pub missing_resource: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Matrix {
    pub clients: Vec<Name>,
    pub calls: Vec<MatrixCall>,
    /// The keys that are people's tokens.
    pub people: Vec<Name>,
    /// Whether to check the challenge that starts a sign-in. By default it is checked if there are `people`.
    pub sign_in: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct MatrixCall {
    pub call: Name,
    #[serde(default)]
    pub args: Map<String, Value>,
    /// What each key should get.
    pub expect: OrderedMap<OrShorthand<Expect>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Call {
    pub call: String,
    #[serde(default)]
    pub args: Map<String, Value>,
    pub key: Option<Name>,
    #[serde(default)]
    pub expect: OrShorthand<Expect>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Source {
    pub canary: Call,
    pub denied: Option<Call>,
    pub malformed: Option<Call>,
    #[serde(default)]
    pub budget: Budget,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Budget {
    pub client: Option<Time>,
    pub gateway: Option<Time>,
    pub upstream: Option<Time>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Drill {
    pub source: Name,
    pub fault: Spanned<OrShorthand<FaultSpec>>,
    pub within: Option<Time>,
    #[serde(default)]
    pub expect: OrShorthand<Expect>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Agent {
    pub name: String,
    pub run: Spanned<Vec<String>>,
    pub key: Option<Name>,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// The variable in which the command finds its key.
    pub key_env: Option<String>,
    pub within: Option<Time>,
    #[serde(default)]
    pub expect: AgentExpect,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct AgentExpect {
    pub exit: i32,
    pub output: Option<String>,
    pub output_matches: Option<Parsed<regex::Regex>>,
    pub tools: Option<Vec<OrShorthand<Equivalents>>>,
    pub max_attempts: Option<u64>,
    pub min_precision: Option<Spanned<f64>>,
    pub min_recall: Option<Spanned<f64>>,
    pub min_f1: Option<Spanned<f64>>,
}

/// Tools of which any one will do.
#[derive(Deserialize)]
#[serde(transparent)]
pub(super) struct Equivalents(pub Vec<String>);

impl Checklist {
    /// Makes `secret` the key with which the checks run.
    pub fn use_key(&mut self, secret: Secret) {
        let name = Some(self.default_key()).filter(|name| *name != NO_KEY).unwrap_or("key").to_owned();
        self.key = None;
        self.secrets.retain(|(other, _)| *other != name);
        self.secrets.insert(0, (name, secret));
    }

    /// Whether a key was given, or the checklist chose one (which may be `none`).
    pub fn has_keys(&self) -> bool {
        !self.secrets.is_empty() || self.key.is_some()
    }

    /// Parses a duration under the same limits as the file's `timeout`.
    pub fn parse_timeout(text: &str) -> Result<Duration, String> {
        text.parse().map(|Time(time)| time)
    }

    pub fn set_timeout(&mut self, timeout: Duration) {
        self.timeout = Some(Time(timeout));
        self.start_timeout = None;
    }

    /// The file of CA certificates that the checklist names, resolved against the checklist's folder.
    pub fn ca(&self) -> Option<PathBuf> {
        self.ca.as_deref().map(|ca| self.path(ca))
    }

    pub(super) fn timeout(&self) -> Duration {
        self.timeout.map_or(DEFAULT_TIMEOUT, |time| time.0)
    }

    /// The deadline for opening a connection, which includes a command's start.
    pub(super) fn start_timeout(&self) -> Duration {
        self.start_timeout.map_or(self.timeout(), |time| time.0)
    }

    pub(super) fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        Path::new(".").join(&self.folder).join(relative).components().collect()
    }

    pub(super) fn default_key(&self) -> &str {
        let first = self.secrets.first().map_or(NO_KEY, |(name, _)| name);
        self.key.as_ref().map_or(first, |key| &key.value)
    }

    /// The key with which the first check tries the endpoint.
    pub(super) fn opening_key(&self) -> &str {
        let named = self.named_secrets.first().filter(|_| !self.has_keys());
        named.map_or(self.default_key(), |(name, _)| name)
    }

    pub(super) fn key_or_default<'a>(&'a self, named: &'a Option<Name>) -> &'a str {
        named.as_ref().map_or(self.default_key(), |name| &name.value)
    }

    pub(super) fn secret(&self, key: &str) -> Option<&Secret> {
        self.secrets.iter().chain(&self.named_secrets).find(|(name, _)| name == key).map(|(_, secret)| secret)
    }

    pub(super) fn profile(&self, name: &str) -> Profile {
        self.clients.get(name).cloned().unwrap_or_else(|| Profile::built_in(name))
    }

    /// The values of the profiles' own headers, any of which may be a credential.
    pub(super) fn header_values(&self) -> impl Iterator<Item = &str> {
        let headers = self.clients.iter().flat_map(|(_, profile)| profile.headers.iter());
        headers.filter_map(|(_, value)| value.0.to_str().ok())
    }
}
