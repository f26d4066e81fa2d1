//! What is timed.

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
}

#[derive(Clone, Copy, PartialEq)]
pub enum Work {
    Call,
    Read,
    List,
}

/// What is special about the gateway's configuration.
#[derive(Clone, Copy, PartialEq)]
pub enum Policy {
    Plain,
    Condition,
    Denied,
    RateLimited,
    Write,
    Chaos,
    /// The caller holds a JWT, not a key.
    Token,
}

pub struct Scenario {
    pub name: &'static str,
    pub client: Era,
    pub upstream: Era,
    pub transport: Transport,
    pub work: Work,
    pub policy: Policy,
    pub connections: usize,
    pub request_bytes: usize,
    pub result_bytes: usize,
    pub upstreams: usize,
    /// On each upstream.
    pub tools: usize,
    pub keys: usize,
}

const CALL: Scenario = Scenario {
    name: "call",
    client: Era::Modern,
    upstream: Era::Modern,
    transport: Transport::Json,
    work: Work::Call,
    policy: Policy::Plain,
    connections: 64,
    request_bytes: 320,
    result_bytes: 200,
    upstreams: 2,
    tools: 5,
    keys: 10,
};

pub const ALL: &[Scenario] = &[
    CALL,
    Scenario { name: "call-legacy", client: Era::Legacy, upstream: Era::Legacy, ..CALL },
    Scenario { name: "call-legacy-client", client: Era::Legacy, ..CALL },
    Scenario { name: "call-legacy-upstream", upstream: Era::Legacy, ..CALL },
    Scenario { name: "one-caller", connections: 1, ..CALL },
    Scenario { name: "sse-progress", transport: Transport::Sse, ..CALL },
    Scenario { name: "stdio", transport: Transport::Stdio, ..CALL },
    Scenario { name: "resources-read", work: Work::Read, ..CALL },
    Scenario { name: "result-256k", result_bytes: 256 << 10, connections: 16, ..CALL },
    Scenario { name: "result-1m", result_bytes: 1 << 20, connections: 16, ..CALL },
    Scenario { name: "arguments-256k", request_bytes: 256 << 10, connections: 16, ..CALL },
    Scenario { name: "list-200", work: Work::List, tools: 100, ..CALL },
    Scenario { name: "condition", policy: Policy::Condition, ..CALL },
    Scenario { name: "jwt", policy: Policy::Token, ..CALL },
    Scenario { name: "denied", policy: Policy::Denied, ..CALL },
    Scenario { name: "rate-limited", policy: Policy::RateLimited, ..CALL },
    Scenario { name: "read-256-callers", connections: 256, ..CALL },
    Scenario { name: "write-256-callers", policy: Policy::Write, connections: 256, ..CALL },
    Scenario { name: "chaos-no-match", policy: Policy::Chaos, ..CALL },
    Scenario { name: "tools-10000", tools: 5000, ..CALL },
    Scenario { name: "keys-10000", keys: 10_000, ..CALL },
    Scenario { name: "upstreams-200", upstreams: 200, ..CALL },
    Scenario { name: "connections-5000", connections: 5000, ..CALL },
];

pub fn named(name: &str) -> Result<&'static Scenario, &'static str> {
    ALL.iter().find(|scenario| scenario.name == name).ok_or("no such scenario; --list names them")
}

impl Scenario {
    /// Whether any gateway with the mock as its one upstream can run it.
    pub fn is_portable(&self) -> bool {
        let usual_size = self.keys == CALL.keys && self.upstreams == CALL.upstreams;
        self.policy == Policy::Plain && self.transport != Transport::Stdio && usual_size
    }
}
