//! What the gateway answers from its catalog, with no permit: discovery, lists and `list_toolsets`.

use mcp::{Edits, ListKind, Revision, extension, json};
use policy::Faults;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::{results, search};
use crate::{
    admission::Request,
    answer::{Answer, Reason, Refusal, in_quotes},
    client::supported_versions,
    exit::{Exit, LIST_TOOLSETS, MergedList, Payload},
    record::{Closed, Response, Subject, UpstreamStats},
    snapshot::Source,
};

/// Lists depend on the key, and change without notice to a client that does not listen.
const CACHE_HINTS: &str = r#""ttlMs":5000,"cacheScope":"private""#;

pub(super) fn discover(request: &Request<'_>) -> Response {
    let versions = json!(supported_versions()).to_string();
    results::of_members(request, &[r#""supportedVersions":"#, &versions, ",", CACHE_HINTS, ",", &description(request)])
}

/// The members `capabilities` and `instructions`.
pub(super) fn description(request: &Request<'_>) -> String {
    let texts = request.snapshot.sources_of(request.client).filter_map(|source| {
        let text = source.catalog.about.as_ref()?.instructions.as_deref().filter(|text| !text.is_empty())?;
        let text = passed(request, source, &json::quote(text))?.as_str()?.to_owned();
        let name = source.name();
        let label = || format!("# {name}\nThese instructions are for the tools and prompts named {name}__*.\n\n");
        Some(if request.client.endpoint.is_some() { text } else { label() + &text })
    });
    let own = request.client.is_search.then(|| search::instructions(request));
    let instructions = own.into_iter().chain(texts).collect::<Vec<_>>().join("\n\n");
    let instructions = (!instructions.is_empty()).then(|| format!(r#","instructions":{}"#, json::quote(&instructions)));
    format!(r#""capabilities":{}{}"#, Value::Object(capabilities(request)), instructions.unwrap_or_default())
}

/// A raw value from an upstream's handshake, once it has been through the exit.
fn passed(request: &Request<'_>, source: &Source, raw: &str) -> Option<Value> {
    serde_json::from_str(&Exit { source, client: request.client }.pass(Payload::Raw(raw), Edits::new()).text).ok()
}

/// `/mcp` offers everything, since upstreams come and go. Extensions are offered only where they are routed.
fn capabilities(request: &Request<'_>) -> Map<String, Value> {
    let client = request.client;
    let mirrored = results::mirrored(request).map(Source::capabilities);
    let offers = |path: &[&str]| mirrored.as_ref().is_none_or(|own| own.has(path));
    let core = [
        ("tools", json!({"listChanged": true})),
        ("prompts", json!({"listChanged": true})),
        ("resources", json!({"listChanged": true, "subscribe": offers(&["resources", "subscribe"])})),
        ("completions", json!({})),
        ("logging", json!({})),
    ];
    let mut all: Map<_, _> =
        core.into_iter().filter(|(name, _)| offers(&[name])).map(|(name, it)| (name.into(), it)).collect();
    let declared = |path: &[&str]| {
        request.snapshot.sources_of(client).find_map(|it| passed(request, it, it.capabilities().get(path)?.raw()))
    };
    let routed = [extension::APPS].into_iter().chain(client.is_modern().then_some(extension::TASKS));
    let extensions: Map<_, _> =
        routed.filter_map(|name| Some((name.into(), declared(&["extensions", name])?))).collect();
    all.extend((!extensions.is_empty()).then(|| ("extensions".into(), extensions.into())));
    if client.revision == Revision::V2025_11_25 {
        all.extend(declared(&["tasks"]).map(|tasks| ("tasks".into(), tasks)));
    }
    all
}

pub(super) async fn list(request: &Request<'_>, kind: ListKind) -> Result<Response, Refusal> {
    let Request { snapshot, client, message, .. } = *request;
    if message.param("cursor").is_some_and(|cursor| !cursor.is_null() && cursor.raw() != r#""""#) {
        return Err(Refusal::invalid_param("cursor", "left out: the list is one page"));
    }
    let merged = MergedList::new(snapshot, client, kind);
    let sources = snapshot.sources.values().filter(|source| source.lister.schedule.awaits_demand());
    sources.filter(|it| it.serves(client.caller, client.endpoint)).for_each(|it| it.lister.schedule.note_demand());
    if let Some(source) = client.endpoint.and_then(|name| snapshot.sources.get(name)) {
        // An empty list would say that there is nothing, when the truth is that we do not know.
        let Some(list) = merged.part_of(source) else {
            return Err(Refusal::failed(&source.lister.absence(kind, &client.caller.id), source.name(), true));
        };
        if list.items.is_empty() && !source.capabilities().has(&[kind.capability()]) {
            return Err(unknown_method(request));
        }
    }
    merged.leave_if_large().await;
    let hints = if client.is_modern() { [CACHE_HINTS, ","] } else { ["", ""] };
    let start = results::unclosed(request, &[hints[0], hints[1], "\"", kind.member(), "\":"]);
    Ok(Answer::json(200, start).followed_by(merged.text()).into())
}

pub(super) fn unknown_method(request: &Request<'_>) -> Refusal {
    let method = in_quotes(&request.message.method_name());
    let modern = request.client.is_modern();
    Refusal::new(Reason::UnknownMethod { modern }, format!("There is no method {method} here."))
}

#[derive(Default, Serialize)]
struct Toolsets<'a> {
    toolsets: Vec<Toolset<'a>>,
    withheld: usize,
}

#[derive(Serialize)]
struct Toolset<'a> {
    name: &'a str,
    status: upstream::Status,
    tools: usize,
    withheld: usize,
    /// Where people have accounts of their own: `connected` or `not_connected`.
    #[serde(skip_serializing_if = "Option::is_none")]
    account: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    connect_url: Option<String>,
}

pub(super) fn calls_list_toolsets(request: &Request<'_>) -> bool {
    request.client.endpoint.is_none()
        && request.message.subject().and_then(|name| name.as_str()).as_deref() == Some(LIST_TOOLSETS)
}

pub(super) async fn list_toolsets(request: &Request<'_>, faults: &Faults) -> Closed {
    let caller = request.client.caller;
    let merged = MergedList::new(request.snapshot, request.client, ListKind::Tools);
    merged.leave_if_long().await;
    let mut summary = Toolsets::default();
    for source in request.snapshot.sources.values() {
        let (tools, withheld) = merged.items(source).fold((0, 0), |(tools, withheld), (_, is_usable)| {
            (tools + usize::from(is_usable), withheld + usize::from(!is_usable))
        });
        summary.withheld += withheld;
        if caller.reaches(source.name()) {
            let failure = source.lister.failure_for(&caller.id);
            let is_unconnected = failure.as_ref().is_some_and(|it| it.is_unconnected);
            let account = source.upstream.account_book().and(caller.person());
            let account = account.map(|_| if is_unconnected { "not_connected" } else { "connected" });
            let connect_url = is_unconnected.then(|| request.snapshot.connect_url(source.name(), caller)).flatten();
            let status = match failure {
                Some(own) if own.kind == upstream::FailureKind::Unauthorized => upstream::Status::Unauthorized,
                _ => source.health(faults).status,
            };
            summary.toolsets.push(Toolset { name: source.name(), status, tools, withheld, account, connect_url });
        }
    }
    let summary = serde_json::to_string(&summary).unwrap_or_default();
    let subject = Subject { access: Some(config::Access::Read), ..Subject::default() };
    request.row.close(subject, UpstreamStats::default(), Ok(results::structured(request, &summary))).await
}
