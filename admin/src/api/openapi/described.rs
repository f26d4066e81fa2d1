//! The bodies. Members that are not named here are allowed: an entry has every setting that the file has.

use utoipa::openapi::{
    ArrayBuilder, ObjectBuilder, OneOfBuilder, Ref, RefOr, Schema, Type,
    schema::{AdditionalProperties, SchemaType},
};

/// Names, descriptions, and members as `name:type`. A bare name is text.
const OBJECTS: &[(&str, &str, &str)] = &[
    ("Problem", "RFC 9457 problem details.", "type title status:integer detail"),
    (
        "Upstream",
        "An [upstreams.NAME] table, with its name.",
        "name url:Value|[Value] headers:{Value} transport tls:object oauth:object command args:[Value] cwd env:{Value} \
         enabled:boolean protocol timeout connect_timeout start_timeout deadline idle_timeout health_interval \
         max_sessions:integer max_concurrent:integer max_queued:integer breaker:object validate:boolean isolation \
         forward_roots:boolean read_tools:Names write_tools:Names aliases:{string} capture:object",
    ),
    (
        "Source",
        "Where a value comes from. `value` is only written, and a blank one keeps what is stored. `hidden` stands for a \
         literal that may be secret, and can be written back.",
        "secret value configured:boolean env file inherit:boolean join:[Value] prefix:Value default:Value hidden shown",
    ),
    (
        "Key",
        "A [keys.NAME] table, with its name and status. `key` is in the answer that generates it, and in no other.",
        "name status key hash actor grants:Names expires rate_limit previous_hash previous_expires",
    ),
    (
        "Grant",
        "A [grants.NAME] table, with its name.",
        "name upstreams:Names tools:Names prompts:Names resources:Names except:Names access when",
    ),
    ("Rotation", "For how long the old key still works: 24h unless given.", "overlap"),
    (
        "Probe",
        "How a connection test went. `stage` is connect, initialize or tools.",
        "ok:boolean stage era:string? protocol:string? server:string? timings:Timings tools:[Tool] cause:string? \
         stderr:[string]",
    ),
    (
        "Timings",
        "Of each stage that was begun.",
        "connect_ms:number? initialize_ms:number? tools_ms:number? total_ms:number",
    ),
    ("Tool", "`read_only` is the server's own hint.", "name description read_only:boolean"),
    (
        "Fault",
        "Only `kind` is required. `id`, `hits` and `time_left_ms` are only read.",
        "id kind upstream tool key method probability:number seed:integer count:integer ttl delay jitter status:integer \
         retry_after message bytes:integer hits:integer time_left_ms:integer",
    ),
    (
        "Status",
        "The gateway's state.",
        "url chaos:boolean version node ready:boolean config_digest config_error:string? upstreams:[Health] \
         load:{integer} faults:integer audit:object manifest:object cluster:object?",
    ),
    (
        "Health",
        "An enabled upstream's state.",
        "name status since cause:string? protocol:string? tools:integer rejected:[string] calls:integer queued:integer \
         sessions:integer not_approved:[string] overruled:[string]",
    ),
    (
        "Row",
        "One request or administrative change.",
        "id time kind count:integer node:string? config_digest:string? trace_id:string? request_id:string? key:string? \
         actor:string? client:string? address:string? protocol:string? session:string? method:string? upstream:string? \
         tool:string? access:string? args_digest:string? decision grant:string? reason:string? outcome \
         upstream_status:integer? error_code:integer? fault:string? total_us:integer? upstream_us:integer? \
         gateway_us:integer? request_bytes:integer? response_bytes:integer? detail:string? arguments:string? \
         result:string?",
    ),
    (
        "Review",
        "How the tools on offer differ from the lock.",
        "locked:boolean error:string? items:[object] next:string? findings:[object]",
    ),
    ("Approval", "One change, by the digest of the definition that was shown.", "upstream tool digest:string?"),
    ("Stats", "The total, and a line for each group and time bucket.", "total:Summary groups:integer items:[Summary]"),
    (
        "Summary",
        "Counts and latencies.",
        "time:string? name:string? upstream:string? count:integer denied:integer errors:integer faulted:integer \
         denial_rate:number error_rate:number p50_us:integer? p95_us:integer? p99_us:integer?",
    ),
];

pub(super) fn all() -> impl Iterator<Item = (String, RefOr<Schema>)> {
    let objects = OBJECTS.iter().map(|(name, description, members)| ((*name).into(), object(description, members)));
    let lists = ["Upstream", "Key", "Grant", "Fault", "Row", "Approval"].map(|item| {
        let members = format!("items:[{item}] next:string?");
        (format!("{item}List"), object("Pass `next` as `cursor`; it is null on the last page.", &members))
    });
    let choices = [("Value", "string|integer|boolean|Source"), ("Names", "string|[string]")];
    objects.chain(lists).chain(choices.map(|(name, choice)| (name.into(), schema(choice))))
}

fn object(description: &str, members: &str) -> RefOr<Schema> {
    let members = members.split_whitespace().map(|member| member.split_once(':').unwrap_or((member, "string")));
    let empty = ObjectBuilder::new().description(Some(description));
    members.fold(empty, |object, (name, kind)| object.property(name, schema(kind))).into()
}

/// From `a|b`, `[element]`, `{member}`, a JSON type with `?` if it may be null, or a schema's name.
pub(super) fn schema(kind: &str) -> RefOr<Schema> {
    if kind.contains('|') {
        return kind.split('|').map(schema).fold(OneOfBuilder::new(), OneOfBuilder::item).into();
    }
    let plain = match (kind.as_bytes(), kind.trim_end_matches('?')) {
        ([b'[', ..], _) => return ArrayBuilder::new().items(schema(kind.trim_matches(['[', ']']))).into(),
        ([b'{', ..], _) => {
            let members = AdditionalProperties::from(schema(kind.trim_matches(['{', '}'])));
            return ObjectBuilder::new().additional_properties(Some(members)).into();
        }
        (_, "string") => Type::String,
        (_, "integer") => Type::Integer,
        (_, "number") => Type::Number,
        (_, "boolean") => Type::Boolean,
        (_, "object") => Type::Object,
        _ => return Ref::from_schema_name(kind).into(),
    };
    let types = if kind.ends_with('?') { SchemaType::from_iter([plain, Type::Null]) } else { plain.into() };
    ObjectBuilder::new().schema_type(types).into()
}
