//! Descriptions of the bodies that have no Rust type of their own here. Every other body derives its schema.
//!
//! The file's entries pass through the API as untyped JSON, so an entry may have settings that are not named here.
//! The status and the connection test are types of the `gateway` and `upstream` crates, which know nothing of OpenAPI.

#![expect(dead_code, reason = "only the schemas of these types are used")]

use std::collections::BTreeMap;

use serde::Serialize;
use utoipa::ToSchema;

/// An `[upstreams.NAME]` table, with its name.
#[derive(ToSchema)]
pub(super) struct Upstream {
    name: Option<String>,
    url: Option<Urls>,
    headers: Option<BTreeMap<String, SettingValue>>,
    transport: Option<String>,
    #[schema(value_type = Option<Object>)]
    tls: Untyped,
    #[schema(value_type = Option<Object>)]
    oauth: Untyped,
    /// The file or URL of a REST API's description.
    openapi: Option<SettingValue>,
    operations: Option<Names>,
    max_result: Option<SettingValue>,
    command: Option<String>,
    args: Option<Vec<SettingValue>>,
    cwd: Option<String>,
    env: Option<BTreeMap<String, SettingValue>>,
    enabled: Option<bool>,
    protocol: Option<String>,
    timeout: Option<String>,
    connect_timeout: Option<String>,
    start_timeout: Option<String>,
    deadline: Option<String>,
    idle_timeout: Option<String>,
    health_interval: Option<String>,
    max_sessions: Option<usize>,
    max_concurrent: Option<usize>,
    max_queued: Option<usize>,
    concurrent_writes: Option<usize>,
    #[schema(value_type = Option<Object>)]
    breaker: Untyped,
    validate: Option<bool>,
    isolation: Option<String>,
    forward_roots: Option<bool>,
    read_tools: Option<Names>,
    write_tools: Option<Names>,
    aliases: Option<BTreeMap<String, String>>,
    #[schema(value_type = Option<Object>)]
    capture: Untyped,
    /// Kinds such as `secrets`, and objects with a `name` and a `pattern`.
    #[schema(value_type = Option<Value>)]
    redact: Untyped,
    /// The same, or `true` for what `redact` names.
    #[schema(value_type = Option<Value>)]
    redact_arguments: Untyped,
}

/// A `[keys.NAME]` table, with its name and status.
#[derive(ToSchema)]
pub(super) struct Key {
    name: Option<String>,
    status: Option<String>,
    /// With `store.url`: `file` or `store`.
    kept_in: Option<String>,
    /// The key itself. It is in the answer that generates it, and in no other.
    key: Option<String>,
    hash: Option<String>,
    actor: Option<String>,
    grants: Option<Names>,
    expires: Option<String>,
    rate_limit: Option<String>,
    previous_hash: Option<String>,
    previous_expires: Option<String>,
}

/// A `[grants.NAME]` table, with its name.
#[derive(ToSchema)]
pub(super) struct Grant {
    name: Option<String>,
    upstreams: Option<Names>,
    tools: Option<Names>,
    prompts: Option<Names>,
    resources: Option<Names>,
    except: Option<Names>,
    access: Option<String>,
    when: Option<String>,
    /// `true`, or `{"by": […]}`.
    approval: Option<serde_json::Value>,
    /// Tells a refused caller what it may do.
    message: Option<String>,
}

/// A literal, or where the value comes from.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
#[schema(as = Value)]
enum SettingValue {
    Text(String),
    Integer(i64),
    Boolean(bool),
    Source(Box<Source>),
}

/// Where a value comes from.
#[derive(Serialize, ToSchema)]
#[schema(no_recursion)]
struct Source {
    secret: Option<String>,
    /// The value to store. It is only written, and a blank one keeps what is stored.
    value: Option<String>,
    configured: Option<bool>,
    env: Option<String>,
    file: Option<String>,
    inherit: Option<bool>,
    join: Option<Vec<SettingValue>>,
    prefix: Option<SettingValue>,
    default: Option<SettingValue>,
    /// Stands for a literal that may be secret, and can be written back.
    hidden: Option<String>,
    shown: Option<String>,
}

/// One URL, or several in order of preference.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
enum Urls {
    One(SettingValue),
    Several(Vec<SettingValue>),
}

/// One name or pattern, or a list of them.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
enum Names {
    One(String),
    Several(Vec<String>),
}

#[derive(ToSchema)]
pub(in crate::api) struct GatewayStatus {
    version: String,
    node: String,
    ready: bool,
    config_digest: String,
    /// Why the file as it stands is not in force.
    config_error: Option<String>,
    upstreams: Vec<Health>,
    /// What counts against `[limits]`.
    load: BTreeMap<String, usize>,
    faults: usize,
    #[schema(value_type = Object)]
    audit: Untyped,
    #[schema(value_type = Object)]
    manifest: Untyped,
    /// Null for a gateway that runs alone.
    #[schema(value_type = Option<Object>)]
    cluster: Untyped,
    /// Null unless the configuration uses the store.
    store: Option<StoreStatus>,
    /// The store's keys that are not in force, or only in part, each with the reason.
    stored_key_problems: Vec<String>,
}

/// How the store of people and keys is doing.
#[derive(ToSchema)]
struct StoreStatus {
    /// `sqlite` or `postgresql`.
    backend: String,
    /// Why it cannot be reached.
    error: Option<String>,
    /// How many records are in memory.
    records: usize,
    /// How many of those are encrypted with a key that this gateway lacks.
    unreadable: usize,
}

/// An enabled upstream's state.
#[derive(ToSchema)]
struct Health {
    name: String,
    status: String,
    since: String,
    cause: Option<String>,
    protocol: Option<String>,
    tools: usize,
    /// Definitions that are not served, each with its reason.
    rejected: Vec<String>,
    /// Definitions that are served with a defect mended, each with the place.
    mended: Vec<String>,
    calls: usize,
    queued: usize,
    sessions: usize,
    /// The tools that wait for approval.
    not_approved: Vec<String>,
    /// Tools that say that they only read, and count as write tools all the same.
    overruled: Vec<String>,
    /// Tools that count as read only because `read_tools` names them: each one's own name, and its name on `/mcp`.
    read_tools: std::collections::BTreeMap<String, Option<String>>,
    /// Whether writes have lately waited long for their turn.
    writes_wait: bool,
    /// Whether its saved catalog was damaged, so that no read-only hint is trusted.
    hints_distrusted: bool,
}

/// How a connection test went.
#[derive(ToSchema)]
pub(super) struct Probe {
    ok: bool,
    /// The last stage that was begun: connect, initialize or tools.
    stage: String,
    era: Option<String>,
    protocol: Option<String>,
    server: Option<String>,
    timings: Timings,
    tools: Vec<Tool>,
    /// The operations of a REST API that cannot be tools, each with its reason.
    left_out: Vec<String>,
    cause: Option<String>,
    stderr: Vec<String>,
}

/// How long each stage took. One that was not begun has null.
#[derive(ToSchema)]
struct Timings {
    connect_ms: Option<f64>,
    initialize_ms: Option<f64>,
    tools_ms: Option<f64>,
    total_ms: f64,
}

/// A tool that a connection test found.
#[derive(ToSchema)]
struct Tool {
    name: String,
    description: String,
    /// The server's own hint.
    read_only: bool,
}

/// Stands where `value_type` gives the schema.
struct Untyped;
