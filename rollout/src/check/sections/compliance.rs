//! Whether the endpoint keeps to the protocol, in each era that it serves.

use mcp::{ListKind, rpc};
use serde_json::{Value, json};

use super::manifest::BUILT_IN;
use crate::check::{
    Group,
    connection::{Connection, name_of},
    evidence::{EvidenceLog, Stop, Verdict, require, require_none},
    file::{DEFAULT_CLIENT, Outcome},
    judge::Reply,
    known_failures::{self, CAPABILITIES, CONTENT, MISSING_RESOURCE, VERSION},
    run::{MISSING_NAME, Run},
    sample::samples,
};

/// Tools, or resources, to try before giving up on finding one that answers as needed.
const TRIES: usize = 3;

pub async fn check(run: &Run<'_>) -> Vec<Group> {
    let mut groups = vec![era(run, DEFAULT_CLIENT).await];
    if run.default_connection().is_ok_and(|connection| connection.is_modern()) {
        groups.push(era(run, "legacy").await);
    }
    groups
}

async fn era(run: &Run<'_>, client: &str) -> Group {
    let log = run.log();
    let opened = async {
        let connection = run.connection(run.list.default_key(), client)?;
        match connection.handshake(run, &log).await? {
            handshake_reply if handshake_reply.is(Outcome::Ok) => Ok((connection, handshake_reply)),
            refusal if client == DEFAULT_CLIENT || refusal.is(Outcome::Denied) => {
                Err(Stop::Failed(format!("got {refusal}")))
            }
            _ => Err(Stop::Skipped("the endpoint serves only the modern era".into())),
        }
    };
    let opened = opened.await;
    let open = || opened.as_ref().map_err(|stop| stop.as_blocker("the endpoint did not greet"));
    let is_modern = open().is_ok_and(|(connection, _)| connection.is_modern());
    let version = opened
        .as_ref()
        .map_err(Stop::clone)
        .and_then(|(_, handshake_reply)| version(handshake_reply.root(), is_modern));
    let checks = vec![
        log.conclude(VERSION, version),
        run.check(CAPABILITIES, async |log| capabilities(run, log, open()?.1.root()).await).await,
        run.check(CONTENT, async |log| content(run, log, &open()?.0).await).await,
        run.check(MISSING_RESOURCE, async |log| missing(run, log, &open()?.0).await).await,
    ];
    let name = match (open(), is_modern) {
        (Err(_), _) if client == DEFAULT_CLIENT => "Any era",
        (_, true) => "Modern era",
        (_, false) => "Legacy era",
    };
    run.group(name, known_failures::excuse(run, checks))
}

fn version(handshake_reply: &Value, is_modern: bool) -> Verdict {
    require!(!handshake_reply.is_null(), "the endpoint does not implement server/discover");
    let versions = match &handshake_reply[if is_modern { "supportedVersions" } else { "protocolVersion" }] {
        Value::Array(versions) if is_modern && !versions.is_empty() => &versions[..],
        one => std::slice::from_ref(one),
    };
    let is_date = |text: &str| text.parse::<jiff::civil::Date>().is_ok_and(|date| date.to_string() == text);
    require_none(
        "a version is a date such as 2025-11-25, but it gave",
        versions.iter().filter(|it| !it.as_str().is_some_and(is_date)),
    )?;
    let known: Vec<_> =
        versions.iter().filter_map(Value::as_str).filter(|it| it.parse::<mcp::Revision>().is_ok()).collect();
    require!(!known.is_empty(), "{} is no revision of MCP", versions[0]);
    Ok(known.join(", "))
}

async fn capabilities(run: &Run<'_>, log: &EvidenceLog<'_>, handshake_reply: &Value) -> Verdict {
    log.note("result", handshake_reply);
    let Some(declared) = handshake_reply["capabilities"].as_object() else {
        return Err(Stop::Failed("the greeting has no `capabilities`".into()));
    };
    let has_tools = run.tools().await.is_ok_and(|tools| !tools.items.is_empty());
    require!(!has_tools || declared.contains_key("tools"), "it lists tools, but does not declare `tools`");
    Ok(declared.keys().map(|name| &**name).collect::<Vec<_>>().join(", "))
}

/// Calls a few tools that only read: the file's canaries, or else tools of our own choosing.
async fn content(run: &Run<'_>, log: &EvidenceLog<'_>, connection: &Connection) -> Verdict {
    let mut calls = Vec::new();
    for (_, source) in run.list.sources.iter() {
        if run.is_read_only(&source.canary.call).await {
            calls.push((&*source.canary.call, source.canary.args.clone()));
        }
    }
    let mut safe = run.read_only_tools(run.tools().await?).await;
    if run.is_gateway_without_admin().await {
        safe.retain(|tool| name_of(tool) == BUILT_IN);
    }
    let made_up = samples(safe).take(TRIES);
    calls.extend(made_up.map(|sample| (sample.tool, sample.args)));
    if calls.is_empty() {
        return Err(Stop::Skipped("no tool is known to be safe to call: name a canary under `sources`".into()));
    }
    for (tool, args) in calls {
        // Nobody asked for this call, so what it returns stays out of the report.
        let reply = connection.call(run, &run.log(), tool, &args).await?;
        let shape = reply.root().as_object().into_iter().flat_map(|members| members.keys());
        log.note(
            "called",
            format_args!("{tool}: {}, with the members {:?}", reply.outcome(), shape.collect::<Vec<_>>()),
        );
        let Some(result) = reply.result().ok().filter(|it| it["resultType"] != "input_required") else { continue };
        let Some(blocks) = result["content"].as_array() else {
            return Err(Stop::Failed(format!("the result of {tool} has no `content`")));
        };
        require!(blocks.iter().all(|block| block["type"].is_string()), "content from {tool} has no `type`");
        return Ok(format!("as {tool} shows"));
    }
    Err(Stop::NotRun("no tool that was tried gave a result: name a canary under `sources`".into()))
}

async fn missing(run: &Run<'_>, log: &EvidenceLog<'_>, connection: &Connection) -> Verdict {
    let named = run.list.compliance.missing_resource.clone();
    let uris = match &named {
        Some(uri) => vec![uri.clone()],
        None => absent_uris(run, log, connection).await?,
    };
    for uri in uris {
        let reply = connection.request(run, log, "resources/read", json!({"uri": uri})).await?;
        let exists = reply.root()["contents"].as_array().is_some_and(|contents| !contents.is_empty());
        // A template may answer to anything, and a grant may hide whatever it does not name.
        if named.is_some() || !(exists || reply.is(Outcome::Denied)) {
            return code(&reply, connection.is_modern());
        }
    }
    Err(Stop::Skipped("there is no missing resource to ask for".into()))
}

async fn absent_uris(run: &Run<'_>, log: &EvidenceLog<'_>, connection: &Connection) -> Result<Vec<String>, Stop> {
    let mut uris = Vec::new();
    if connection.client.describe().await.is_ok_and(|it| it.has(&["resources"])) {
        let resources = connection.list(run, log, ListKind::Resources).await?.items;
        uris.extend(resources.iter().filter_map(|it| Some(format!("{}-{MISSING_NAME}", it["uri"].as_str()?))).take(1));
        // Many servers that have resources know nothing of templates.
        let templates = connection.list(run, log, ListKind::Templates).await.unwrap_or_default().items;
        let stems = templates.iter().filter_map(|it| it["uriTemplate"].as_str()?.split('{').next());
        uris.extend(stems.map(|stem| format!("{stem}{MISSING_NAME}")).take(TRIES));
    }
    run.ensure_running().map(|()| uris)
}

fn code(reply: &Reply, is_modern: bool) -> Verdict {
    let old = rpc::RESOURCE_NOT_FOUND;
    let new = rpc::INVALID_PARAMS;
    if reply.is(Outcome::Code(old)) {
        require!(!is_modern, "got the old code {old}: the modern era uses {new}");
        return Ok(old.to_string());
    }
    require!(reply.is(Outcome::Code(new)), "expected {}, got {reply}", if is_modern { new } else { old });
    Ok(new.to_string())
}
