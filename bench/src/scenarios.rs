//! What is timed.

use std::net::SocketAddr;

use crate::people;

#[derive(Clone, Copy, PartialEq)]
pub enum Era {
    Legacy,
    Modern,
}

impl Era {
    pub fn revision(self) -> &'static str {
        match self {
            Self::Legacy => "2025-11-25",
            Self::Modern => "2026-07-28",
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Transport {
    Json,
    /// Three progress notifications, then the result.
    Sse,
    Stdio,
    /// A REST API with an OpenAPI description.
    Rest,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Operation {
    Call,
    Read,
    List,
    /// `search_tools`.
    Search,
}

impl Operation {
    pub fn method(self) -> &'static str {
        match self {
            Self::Call | Self::Search => "tools/call",
            Self::Read => "resources/read",
            Self::List => "tools/list",
        }
    }
}

/// How callers reach the gateway and nginx.
#[derive(Clone, Copy, PartialEq)]
pub enum Wire {
    Plain,
    Tls,
    /// Over TLS, with eight callers to a connection.
    Http2,
}

impl Wire {
    pub fn url(self, address: SocketAddr) -> String {
        format!("{}://{address}/mcp", if self == Self::Plain { "http" } else { "https" })
    }
}

/// What is special about how the gateway is run.
#[derive(Clone, Copy, PartialEq)]
pub enum Setup {
    Plain,
    /// Every call is sampled.
    Otlp,
    ClickHouse,
    TwoThreads,
    /// One replica, and Valkey.
    Cluster,
    /// The upstreams are given a token, which every reply is searched for.
    Credential,
    /// The upstreams have every detector of `redact` on.
    Redact,
    /// The calls go to an upstream where each person has an account.
    OwnAccount,
}

/// What is special about the caller's access.
#[derive(Clone, Copy, PartialEq)]
pub enum Policy {
    Plain,
    Condition,
    Denied,
    RateLimited,
    /// A rate limit that is never reached.
    Limited,
    Write,
    Chaos,
    /// Another key's calls wait for approval meanwhile.
    BesideHeld,
    /// The caller holds a JWT, not a key.
    Token,
    /// The caller is one of the many people in the store, and holds the gateway's own token.
    Person,
}

/// What fills a request or a result.
#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    /// One line with escapes and non-ASCII, repeated.
    Line,
    /// English with few escapes.
    Prose,
    Base64,
    /// Indented JSON inside a string: an escape every few bytes.
    Json,
    /// Many scripts, written as `\uXXXX`.
    Python,
    /// Deep objects. As arguments, their schema has `$ref`, `anyOf` and `pattern`.
    Rows,
    /// Ids, timestamps and floats, as JSON in a text.
    Numbers,
    /// Source code in a text.
    Code,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Payload {
    pub shape: Shape,
    pub bytes: usize,
}

impl Shape {
    const fn kilobytes(self, count: usize) -> Payload {
        Payload { shape: self, bytes: count << 10 }
    }
}

/// One row of the table: a kind of traffic, and the gateway's setup for it.
pub struct Scenario {
    pub name: &'static str,
    pub client: Era,
    pub upstream: Era,
    pub transport: Transport,
    pub work: Operation,
    pub policy: Policy,
    pub wire: Wire,
    pub setup: Setup,
    pub connections: usize,
    pub request: Payload,
    pub result: Payload,
    pub upstreams: usize,
    /// The number of tools on each upstream.
    pub tools: usize,
    /// Definitions like real servers', in place of one that is repeated.
    pub varied_tools: bool,
    /// With [`Policy::Person`], how many of the people make calls.
    pub keys: usize,
    /// Whether the gateway is reached on `/mcp/_search`, where a call goes through `call_read_tool`.
    pub behind_search: bool,
}

pub const CALL: Scenario = Scenario {
    name: "call",
    client: Era::Modern,
    upstream: Era::Modern,
    transport: Transport::Json,
    work: Operation::Call,
    policy: Policy::Plain,
    wire: Wire::Plain,
    setup: Setup::Plain,
    connections: 64,
    request: Payload { shape: Shape::Line, bytes: 320 },
    result: Payload { shape: Shape::Line, bytes: 200 },
    upstreams: 2,
    tools: 5,
    varied_tools: false,
    keys: 10,
    behind_search: false,
};

const PERSON: Scenario = Scenario { name: "person", policy: Policy::Person, ..CALL };

const fn large_result(name: &'static str, shape: Shape) -> Scenario {
    Scenario { name, result: shape.kilobytes(256), connections: 16, ..CALL }
}

const fn large_arguments(name: &'static str, shape: Shape) -> Scenario {
    Scenario { name, request: shape.kilobytes(256), connections: 16, ..CALL }
}

pub const ALL: &[Scenario] = &[
    CALL,
    Scenario { name: "call-legacy", client: Era::Legacy, upstream: Era::Legacy, ..CALL },
    Scenario { name: "call-legacy-client", client: Era::Legacy, ..CALL },
    Scenario { name: "call-legacy-upstream", upstream: Era::Legacy, ..CALL },
    Scenario { name: "one-caller", connections: 1, ..CALL },
    Scenario { name: "sse-progress", transport: Transport::Sse, ..CALL },
    Scenario { name: "stdio", transport: Transport::Stdio, ..CALL },
    Scenario { name: "rest", transport: Transport::Rest, ..CALL },
    Scenario { name: "resources-read", work: Operation::Read, ..CALL },
    Scenario { name: "call-4k-16k", request: Shape::Prose.kilobytes(4), result: Shape::Json.kilobytes(16), ..CALL },
    Scenario { name: "call-4k-16k-rows", request: Shape::Rows.kilobytes(4), result: Shape::Rows.kilobytes(16), ..CALL },
    large_result("result-256k", Shape::Line),
    Scenario { name: "result-1m", result: Shape::Line.kilobytes(1024), connections: 16, ..CALL },
    large_result("result-prose", Shape::Prose),
    large_result("result-base64", Shape::Base64),
    large_result("result-json", Shape::Json),
    large_result("result-python", Shape::Python),
    large_result("result-rows", Shape::Rows),
    Scenario { client: Era::Legacy, ..large_result("result-rows-legacy-client", Shape::Rows) },
    Scenario { upstream: Era::Legacy, ..large_result("result-json-legacy-upstream", Shape::Json) },
    Scenario { transport: Transport::Sse, ..large_result("result-json-sse", Shape::Json) },
    Scenario { transport: Transport::Stdio, ..large_result("result-json-stdio", Shape::Json) },
    large_arguments("arguments-256k", Shape::Line),
    large_arguments("arguments-prose", Shape::Prose),
    large_arguments("arguments-json", Shape::Json),
    large_arguments("arguments-python", Shape::Python),
    large_arguments("arguments-rows", Shape::Rows),
    Scenario { policy: Policy::Condition, ..large_arguments("arguments-rows-condition", Shape::Rows) },
    Scenario { client: Era::Legacy, ..large_arguments("arguments-base64-legacy-client", Shape::Base64) },
    Scenario { transport: Transport::Stdio, ..large_arguments("arguments-prose-stdio", Shape::Prose) },
    Scenario { name: "list-200", work: Operation::List, tools: 100, ..CALL },
    Scenario {
        name: "list-200-varied",
        work: Operation::List,
        tools: 100,
        varied_tools: true,
        connections: 16,
        ..CALL
    },
    Scenario { name: "call-read-tool", behind_search: true, ..CALL },
    Scenario {
        name: "search-10000",
        work: Operation::Search,
        behind_search: true,
        upstreams: 10,
        tools: 1000,
        varied_tools: true,
        connections: 16,
        ..CALL
    },
    Scenario { name: "condition", policy: Policy::Condition, ..CALL },
    Scenario { name: "jwt", policy: Policy::Token, ..CALL },
    PERSON,
    Scenario { name: "person-own-account", setup: Setup::OwnAccount, ..PERSON },
    Scenario { name: "credential", setup: Setup::Credential, ..CALL },
    Scenario { setup: Setup::Credential, ..large_result("result-base64-credential", Shape::Base64) },
    Scenario { setup: Setup::Credential, ..large_result("result-json-credential", Shape::Json) },
    Scenario { setup: Setup::Credential, ..large_result("result-python-credential", Shape::Python) },
    Scenario { name: "redact", setup: Setup::Redact, ..CALL },
    Scenario { setup: Setup::Redact, ..large_result("result-prose-redact", Shape::Prose) },
    Scenario { setup: Setup::Redact, ..large_result("result-base64-redact", Shape::Base64) },
    Scenario { setup: Setup::Redact, ..large_result("result-json-redact", Shape::Json) },
    Scenario { setup: Setup::Redact, ..large_result("result-python-redact", Shape::Python) },
    Scenario { setup: Setup::Redact, ..large_result("result-rows-redact", Shape::Rows) },
    Scenario { setup: Setup::Redact, ..large_result("result-numbers-redact", Shape::Numbers) },
    Scenario { setup: Setup::Redact, ..large_result("result-code-redact", Shape::Code) },
    Scenario { name: "denied", policy: Policy::Denied, ..CALL },
    Scenario { name: "rate-limited", policy: Policy::RateLimited, ..CALL },
    Scenario { name: "read-256-callers", connections: 256, ..CALL },
    Scenario { name: "write-256-callers", policy: Policy::Write, connections: 256, ..CALL },
    Scenario { name: "chaos-no-match", policy: Policy::Chaos, ..CALL },
    Scenario { name: "held-5000", policy: Policy::BesideHeld, ..CALL },
    Scenario { name: "limit-unreached", policy: Policy::Limited, ..CALL },
    Scenario { name: "tls", wire: Wire::Tls, ..CALL },
    Scenario { wire: Wire::Tls, ..large_result("result-prose-tls", Shape::Prose) },
    Scenario { name: "http2", wire: Wire::Http2, ..CALL },
    Scenario { wire: Wire::Http2, ..large_result("result-prose-http2", Shape::Prose) },
    Scenario { wire: Wire::Http2, ..large_arguments("arguments-prose-http2", Shape::Prose) },
    Scenario { name: "otlp", setup: Setup::Otlp, ..CALL },
    Scenario { name: "clickhouse", setup: Setup::ClickHouse, ..CALL },
    Scenario { name: "two-threads", setup: Setup::TwoThreads, ..CALL },
    Scenario { name: "cluster", setup: Setup::Cluster, ..CALL },
    Scenario { name: "cluster-limit-unreached", setup: Setup::Cluster, policy: Policy::Limited, ..CALL },
    Scenario { name: "tools-10000", tools: 5000, ..CALL },
    Scenario { name: "keys-10000", keys: 10_000, ..CALL },
    Scenario { name: "people-10000", keys: people::COUNT, ..PERSON },
    Scenario { name: "people-10000-own-accounts", keys: people::COUNT, setup: Setup::OwnAccount, ..PERSON },
    Scenario { name: "upstreams-200", upstreams: 200, ..CALL },
    Scenario { name: "connections-5000", connections: 5000, ..CALL },
];

const SMALL: Scenario = Scenario { name: "small", varied_tools: true, policy: Policy::Chaos, ..CALL };

/// The setups of `--commands`, each with the number of rows in its audit log.
pub const SIZES: &[(Scenario, usize)] = &[
    (SMALL, 1000),
    (Scenario { name: "medium", keys: 1000, tools: 250, ..SMALL }, 100_000),
    (Scenario { name: "large", keys: 10_000, tools: 2500, ..SMALL }, 1_000_000),
];

pub fn named(name: &str) -> Result<&'static Scenario, &'static str> {
    let mut all = ALL.iter().chain(SIZES.iter().map(|(scenario, _)| scenario));
    all.find(|scenario| scenario.name == name).ok_or("no such scenario; --list names them")
}

impl Scenario {
    /// Whether any gateway with the mock as its one upstream can run it.
    pub fn is_portable(&self) -> bool {
        let usual_size = self.keys == CALL.keys && self.upstreams == CALL.upstreams;
        let usual_setup = (self.policy, self.wire, self.setup) == (Policy::Plain, Wire::Plain, Setup::Plain);
        usual_setup
            && usual_size
            && !self.behind_search
            && !matches!(self.transport, Transport::Stdio | Transport::Rest)
    }

    /// Whether it is [`CALL`] with a feature on or with something grown. `call` itself then shows the method's noise.
    pub fn varies_call(&self) -> bool {
        (self.work, self.request, self.result) == (CALL.work, CALL.request, CALL.result) && self.connections > 1
    }
}
