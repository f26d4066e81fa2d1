//! What the gateway answers by itself: handshakes, lists and `list_toolsets`.

use std::time::Instant;

use mcp::{ListKind, Method, Revision, extension, headers, json, meta, rpc, translate};
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::{
    Request,
    trail::{Ending, Trail},
};
use crate::{
    catalog::{LIST_TOOLSETS, Lists},
    client::{log_level_of, supported_versions},
    cluster::SessionEvent,
    refusal::Refusal,
    session::{Session, Sessions},
    snapshot::Source,
    web::Answer,
};

const SERVER_INFO: &str = concat!(r#"{"name":"toolweir","version":""#, env!("CARGO_PKG_VERSION"), r#""}"#);
/// Lists depend on the key, and change without notice to a client that does not listen.
const CACHE_HINTS: &str = r#""ttlMs":5000,"cacheScope":"private""#;

#[derive(Serialize)]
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
}

impl<'a> Request<'a> {
    pub fn raw_result(&self, result: &str) -> Ending {
        Answer::json(200, rpc::result(self.id(), result)).into()
    }

    /// `result` is a raw object, to which a modern client needs a little added.
    pub fn result(&self, result: &str) -> Ending {
        self.result_of(&[result.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).unwrap_or_default()])
    }

    /// `members` are pieces of a raw object's inside.
    fn result_of(&self, members: &[&str]) -> Ending {
        let mut text = self.unclosed_result(members);
        text.push_str("}}");
        Answer::json(200, text).into()
    }

    fn unclosed_result(&self, members: &[&str]) -> String {
        let mut text = String::with_capacity(256 + members.iter().map(|piece| piece.len()).sum::<usize>());
        text.extend([r#"{"jsonrpc":"2.0","id":"#, self.id(), r#","result":{"#]);
        if self.client.is_modern() {
            let comma = if members.iter().all(|piece| piece.is_empty()) { "" } else { "," };
            let server = self.server_info();
            text.extend([r#""resultType":"complete","_meta":{""#, meta::SERVER_INFO, r#"":"#, server, "}", comma]);
        }
        text.extend(members.iter().copied());
        text
    }

    /// The upstream of `/mcp/<upstream>`, once it has described itself.
    fn mirrored(&self) -> Option<&'a Source> {
        self.snapshot
            .sources
            .get(self.client.endpoint?)
            .map(|source| &**source)
            .filter(|source| source.catalog.about.is_some())
    }

    fn server_info(&self) -> &'a str {
        let own = self.mirrored().and_then(|source| source.catalog.about.as_ref()?.server_info.as_deref());
        own.map_or(SERVER_INFO, |info| info.get())
    }

    pub fn initialize(&self, trail: &mut Trail<'_>) -> Result<Ending, Refusal> {
        if !self.message.param("protocolVersion").is_some_and(|version| version.is_string()) {
            return Err(Refusal::invalid_param("protocolVersion", "a string"));
        }
        let (client, description) = (&self.client, self.description());
        let (token, id) = Session::issue(self.gateway, &client.caller.id, client.revision, client.info);
        trail.set_session(id);
        let version = client.revision.as_str();
        let members = [r#""protocolVersion":""#, version, r#"","serverInfo":"#, self.server_info(), ",", &description];
        Ok(self.result_of(&members).answer.with(headers::SESSION_ID, token).into())
    }

    pub fn discover(&self) -> Ending {
        let versions = json!(supported_versions()).to_string();
        self.result_of(&[r#""supportedVersions":"#, &versions, ",", CACHE_HINTS, ",", &self.description()])
    }

    /// The members `capabilities` and `instructions`.
    fn description(&self) -> String {
        let sources = self.snapshot.sources_of(&self.client);
        let texts = sources.filter_map(|source| {
            let text = source.catalog.about.as_ref()?.instructions.as_deref().filter(|text| !text.is_empty())?;
            let name = source.name();
            let labelled =
                || format!("# {name}\nThese instructions are for the tools and prompts named {name}__*.\n\n{text}");
            Some(if self.client.endpoint.is_some() { text.to_owned() } else { labelled() })
        });
        let instructions = texts.collect::<Vec<_>>().join("\n\n");
        let instructions =
            (!instructions.is_empty()).then(|| format!(r#","instructions":{}"#, json::quote(&instructions)));
        format!(r#""capabilities":{}{}"#, Value::Object(self.capabilities()), instructions.unwrap_or_default())
    }

    /// `/mcp` offers everything, since upstreams come and go. Extensions are offered only where they are routed.
    fn capabilities(&self) -> Map<String, Value> {
        let mirrored = self.mirrored().map(Source::capabilities);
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
            let value = |source: &Source| serde_json::from_str::<Value>(source.capabilities().get(path)?.raw()).ok();
            self.snapshot.sources_of(&self.client).find_map(|source| value(source))
        };
        let routed = [extension::APPS].into_iter().chain(self.client.is_modern().then_some(extension::TASKS));
        let extensions: Map<_, _> =
            routed.filter_map(|name| Some((name.into(), declared(&["extensions", name])?))).collect();
        all.extend((!extensions.is_empty()).then(|| ("extensions".into(), extensions.into())));
        if self.client.revision == Revision::V2025_11_25 {
            all.extend(declared(&["tasks"]).map(|tasks| ("tasks".into(), tasks)));
        }
        all
    }

    pub fn set_log_level(&self) -> Result<Ending, Refusal> {
        let level = log_level_of(self.message.param("level").unwrap_or(self.message.root()), "level")?;
        let (caller, session) = (&self.client.caller.id, self.required_session()?.id);
        Sessions::set_log_level(self.gateway, caller, session, level)?;
        self.gateway.tell_replicas(caller, session, SessionEvent::LogLevel(level.as_str().into()));
        Ok(self.result("{}"))
    }

    fn lists(&self) -> Lists<'_> {
        Lists { snapshot: self.snapshot, faults: &self.gateway.faults, client: &self.client }
    }

    pub fn list(&self, method: Method) -> Result<Ending, Refusal> {
        let kind = method.list().unwrap_or(ListKind::Tools);
        if self.message.param("cursor").is_some_and(|cursor| !cursor.is_null() && cursor.raw() != r#""""#) {
            return Err(Refusal::invalid_param("cursor", "left out: the list is one page"));
        }
        if let Some(source) = self.client.endpoint.and_then(|name| self.snapshot.sources.get(name)) {
            // An empty list would say that there is nothing, when the truth is that we do not know.
            let Some(shelf) = source.shelf(kind, &self.client) else {
                return Err(Refusal::failed(&source.absence(kind, &self.client), source.name(), true));
            };
            if shelf.entries.is_empty() && !source.capabilities().has(&[kind.capability()]) {
                return Err(self.unknown_method(self.client.is_modern()));
            }
        }
        let hints = if self.client.is_modern() { [CACHE_HINTS, ","] } else { ["", ""] };
        let start = self.unclosed_result(&[hints[0], hints[1], "\"", kind.member(), "\":"]);
        Ok(Answer::json(200, start).followed_by(self.lists().get(kind).ending).into())
    }

    pub fn calls_list_toolsets(&self) -> bool {
        self.client.endpoint.is_none()
            && self.message.subject().and_then(|name| name.as_str()).as_deref() == Some(LIST_TOOLSETS)
    }

    pub fn list_toolsets(&self, trail: &mut Trail<'_>) -> Ending {
        trail.subject.access = Some(config::Access::Read);
        let (mut summary, now) = (Toolsets { toolsets: Vec::new(), withheld: 0 }, Instant::now());
        for source in self.snapshot.sources.values() {
            let count = |(tools, withheld): (usize, usize), (_, usable): (_, bool)| {
                (tools + usize::from(usable), withheld + usize::from(!usable))
            };
            let (tools, withheld) = self.lists().entries(source, ListKind::Tools).fold((0, 0), count);
            summary.withheld += withheld;
            if self.client.caller.reaches(source.name()) {
                let status = match source.upstream.failure_for(&self.client.caller.id) {
                    Some(own) if own.kind == upstream::FailureKind::Unauthorized => upstream::Status::Unauthorized,
                    _ => self.gateway.health_of(source, now).status,
                };
                summary.toolsets.push(Toolset { name: source.name(), status, tools, withheld });
            }
        }
        let summary = serde_json::to_string(&summary).unwrap_or_default();
        self.result_of(&[r#""content":["#, &translate::text_block(&summary), r#"],"structuredContent":"#, &summary])
    }
}
