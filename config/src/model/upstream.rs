//! `[upstreams.*]`.

use std::{collections::BTreeMap, fmt, path::PathBuf, time::Duration};

use http::{HeaderMap, Uri};
use mcp::Revision;
use redact::{Form, Rules};

use super::Name;
use crate::{Globs, Secret};

#[derive(Debug, Clone, PartialEq)]
pub struct Upstream {
    pub name: Name,
    /// When false, `transport` may lack what comes from a secret, a variable or a file, even its URLs.
    pub enabled: bool,
    pub transport: Transport,
    /// What `transport` has from secrets, variables and files, to be kept out of logs.
    pub sourced: Vec<Secret>,
    /// Those of `sourced` that are kept as credentials: in the secret store, a file or a variable named like one.
    pub secrets: Vec<Secret>,
    /// `None` detects the revision.
    pub protocol: Option<Revision>,
    /// How long a call may go without progress.
    pub timeout: Duration,
    pub connect_timeout: Duration,
    /// How long a child's first handshake may take.
    pub start_timeout: Duration,
    /// How long a call may take in all.
    pub deadline: Duration,
    /// When a caller's unused session or child ends.
    pub idle_timeout: Duration,
    pub max_sessions: usize,
    pub max_concurrent: usize,
    /// How many calls may wait for one of the `max_concurrent` places. May be zero.
    pub max_queued: usize,
    /// How many calls of write tools may run at once, in all its processes together. `None` sets no limit.
    pub concurrent_writes: Option<usize>,
    /// Set where callers have files of their own. Only those for whom it stands for the same name then take turns.
    pub writes_by: Option<super::Placeholder>,
    pub health_interval: Duration,
    pub breaker: Breaker,
    /// Whether arguments are checked against the tool's input schema.
    pub validate: bool,
    pub isolation: Isolation,
    pub forward_roots: bool,
    pub read_tools: Globs,
    /// Wins over `read_tools` where both match.
    pub write_tools: Globs,
    /// From the upstream's own name to the one that follows `<upstream>__`. No two share an alias.
    pub aliases: BTreeMap<Name, Name>,
    pub capture: Capture,
    /// What becomes a marker in what the upstream says.
    pub redact: Rules,
    /// What a request may not carry to the upstream.
    pub redact_arguments: Rules,
}

impl Upstream {
    /// `text` as a row or a span may keep it: without what `redact` or `redact_arguments` finds.
    #[inline]
    pub fn scrub<T: AsRef<str> + From<String>>(&self, text: T, form: Form) -> T {
        self.redact_arguments.scrub(self.redact.scrub(text, form), form)
    }

    /// An upstream with every other setting at its default.
    pub fn new(name: impl Into<Name>, transport: Transport) -> Self {
        let mut upstream = Self {
            name: name.into(),
            enabled: true,
            sourced: Vec::new(),
            secrets: Vec::new(),
            protocol: None,
            timeout: Duration::from_secs(60),
            connect_timeout: Duration::from_secs(5),
            start_timeout: Duration::from_secs(60),
            deadline: Duration::from_hours(1),
            idle_timeout: Duration::from_mins(10),
            max_sessions: match transport {
                Transport::Http(_) => 4096,
                Transport::Stdio(_) => 64,
            },
            max_concurrent: 1024,
            max_queued: 1024,
            concurrent_writes: matches!(transport, Transport::Stdio(_)).then_some(1),
            writes_by: None,
            health_interval: Duration::from_secs(10),
            breaker: Breaker::default(),
            validate: true,
            isolation: Isolation::Caller,
            forward_roots: false,
            read_tools: Globs::default(),
            write_tools: Globs::default(),
            aliases: BTreeMap::new(),
            capture: Capture::default(),
            redact: Rules::default(),
            redact_arguments: Rules::default(),
            transport,
        };
        // Everyone with a client open has a session there. Each may hold a local port, of which Linux has about 28,000.
        if upstream.is_personal() && matches!(upstream.transport, Transport::Http(_)) {
            upstream.max_sessions = 25_000;
        }
        upstream
    }
}

impl Default for Upstream {
    fn default() -> Self {
        Self::new("", Transport::Http(Http::default()))
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Transport {
    Http(Http),
    Stdio(Stdio),
}

#[derive(Clone, PartialEq, Default)]
pub struct Http {
    /// At least one, in order of preference; `http` or `https`. A path or query may hold a token.
    pub urls: Vec<Uri>,
    /// Every value is marked sensitive.
    pub headers: HeaderMap,
    pub caller_headers: Vec<super::CallerHeader>,
    pub oauth: Option<Box<super::UpstreamOAuth>>,
    pub transport: HttpTransport,
    pub tls: UpstreamTls,
    /// Set for a REST API, all of whose operations are below each of `urls`.
    pub rest: Option<Box<super::Rest>>,
}

impl fmt::Debug for Http {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Http")
            .field("hosts", &self.urls.iter().filter_map(Uri::host).collect::<Vec<_>>())
            .field("headers", &self.headers)
            .field("transport", &self.transport)
            .field("tls", &self.tls)
            .field("rest", &self.rest)
            .finish()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum HttpTransport {
    #[default]
    Auto,
    Streamable,
    /// The HTTP+SSE transport of 2024-11-05.
    Sse,
}

/// The PEM files with which a client checks a server, and proves who it is.
#[derive(Debug, Clone, PartialEq, Default)]
pub struct UpstreamTls {
    pub ca: Option<PathBuf>,
    pub identity: Option<ClientIdentity>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct ClientIdentity {
    pub cert: PathBuf,
    pub key: PathBuf,
}

#[derive(Clone, PartialEq, Default)]
pub struct Stdio {
    /// Absolute, or a bare name to look up in the child's `PATH`.
    pub command: PathBuf,
    /// May hold a token.
    pub args: Vec<String>,
    pub cwd: PathBuf,
    /// The child's whole environment: clear the inherited one.
    pub env: BTreeMap<String, Secret>,
    /// `None` runs it unconfined.
    pub sandbox: Option<super::Sandbox>,
    /// Set if anything differs by caller. Only what [`Stdio::for_caller`] gives can then be started.
    pub by_caller: Option<Box<super::CallerValues>>,
}

impl fmt::Debug for Stdio {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stdio")
            .field("command", &self.command)
            .field("cwd", &self.cwd)
            .field("env", &self.env.keys())
            .field("sandbox", &self.sandbox)
            .finish_non_exhaustive()
    }
}

/// Who shares a child process or a session.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Isolation {
    #[default]
    Caller,
    Shared,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Breaker {
    /// Failures in a row that open it; at least 1.
    pub failures: u32,
    pub cooldown: Duration,
}

impl Default for Breaker {
    fn default() -> Self {
        Self { failures: 5, cooldown: Duration::from_secs(5) }
    }
}

/// What the audit log keeps of a call's payloads.
#[derive(Debug, Clone, PartialEq)]
pub struct Capture {
    pub arguments: bool,
    /// Unless it is empty, the only arguments whose values are kept. Letter case does not count.
    pub fields: Globs,
    pub results: bool,
    /// Whether to keep the result of a call that failed, even without `results`.
    pub errors: bool,
    /// Names of JSON members whose values are hidden, in any letter case. Includes the built-in credential names.
    pub redact: Globs,
    /// In bytes, for arguments and results each.
    pub max_size: usize,
}

impl Default for Capture {
    fn default() -> Self {
        static REDACT: std::sync::LazyLock<Globs> = std::sync::LazyLock::new(|| {
            Globs::any_case(redact::names::certain_globs()).expect("the built-in patterns are valid")
        });
        Self {
            arguments: false,
            fields: Globs::default(),
            results: false,
            errors: false,
            redact: REDACT.clone(),
            max_size: 16 << 10,
        }
    }
}
