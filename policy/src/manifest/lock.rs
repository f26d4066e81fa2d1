//! Tools by upstream, and their form in `toolweir.lock`.
//!
//! The lock holds definitions and no digests, so what a reviewer reads is what the gateway enforces.

use std::collections::BTreeMap;

use super::{
    Tool, Unreadable,
    json::{Json, write_object},
    tool::MAX_DEPTH,
};
use crate::text::quoted;

const VERSION: u64 = 1;

type Tools = BTreeMap<String, Tool>;

/// A set of tool definitions, by upstream and name.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Manifest {
    upstreams: BTreeMap<String, Tools>,
}

impl Manifest {
    /// Whether `text` is meant as a lock, sound or not.
    pub fn is_lock(text: &str) -> bool {
        mcp::Document::shallow(text.trim_start_matches('\u{feff}'))
            .is_ok_and(|lock| lock.root().get("upstreams").is_some())
    }

    /// Reads a lock.
    pub fn parse(text: &str) -> Result<Self, Unreadable> {
        if text.lines().any(|line| line.starts_with("<<<<<<<")) {
            return Err(Unreadable("it has an unresolved merge conflict".into()));
        }
        let lock = Json::parse(text.trim_start_matches('\u{feff}'), MAX_DEPTH + 3)?;
        match lock.get("version").and_then(Json::literal::<u64>) {
            Some(VERSION) => {}
            Some(later @ VERSION..) => return Err(Unreadable(format!("its version, {later}, needs a newer toolweir"))),
            _ => return Err(Unreadable(format!("it has no `version`, the whole number {VERSION}"))),
        }
        let upstreams = members(lock, "the lock")?.remove("upstreams");
        let mut manifest = Self::default();
        for (upstream, tools) in members(upstreams.unwrap_or(Json::Array(Vec::new())), "`upstreams`")? {
            for (name, definition) in members(tools, &quoted(&upstream))? {
                let tool = Tool::new(definition).ok().filter(|tool| tool.name() == &*name);
                let misnamed =
                    || Unreadable(format!("the entry {} does not define a tool of that name", quoted(&name)));
                manifest.insert(&upstream, tool.ok_or_else(misnamed)?);
            }
        }
        Ok(manifest)
    }

    /// The lock's text. Equal manifests give equal bytes.
    pub fn render(&self) -> String {
        let mut out = format!("{{\n  \"version\": {VERSION},\n  \"upstreams\": ");
        let upstreams = self.upstreams.iter().map(|(name, tools)| (&**name, tools));
        write_object(&mut out, upstreams, Some(1), |tools, out, depth| {
            write_object(out, tools.iter().map(|(name, tool)| (&**name, &*tool.definition)), depth, Json::write);
        });
        out + "\n}\n"
    }

    /// Replaces an upstream's tools. Of two with one name the first holds, as in the gateway.
    pub fn set(&mut self, upstream: &str, tools: impl IntoIterator<Item = Tool, IntoIter: DoubleEndedIterator>) {
        self.upstreams.remove(upstream);
        tools.into_iter().rev().for_each(|tool| self.insert(upstream, tool));
    }

    /// Adds a tool, in place of any that the upstream has with that name.
    pub fn insert(&mut self, upstream: &str, tool: Tool) {
        self.upstreams.entry(upstream.to_owned()).or_default().insert(tool.name().to_owned(), tool);
    }

    /// Removes a tool, and with its last tool the upstream.
    pub fn remove(&mut self, upstream: &str, name: &str) {
        if self.upstreams.get_mut(upstream).is_some_and(|tools| tools.remove(name).is_some() && tools.is_empty()) {
            self.upstreams.remove(upstream);
        }
    }

    /// The definition of a tool, by the upstream's own name for it.
    pub fn get(&self, upstream: &str, name: &str) -> Option<&Tool> {
        self.upstreams.get(upstream)?.get(name)
    }

    /// Keeps only the upstreams that `keep` names.
    pub fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        self.upstreams.retain(|upstream, _| keep(upstream));
    }

    /// The upstreams that have a tool, in order of name.
    pub fn upstreams(&self) -> impl Iterator<Item = &str> {
        self.upstreams.keys().map(String::as_str)
    }

    /// One upstream's tools, in order of name.
    pub fn tools_of(&self, upstream: &str) -> impl DoubleEndedIterator<Item = &Tool> + use<'_> {
        self.upstreams.get(upstream).into_iter().flat_map(Tools::values)
    }

    /// Every tool with its upstream, in order.
    pub fn tools(&self) -> impl Iterator<Item = (&str, &Tool)> {
        self.upstreams.iter().flat_map(|(upstream, tools)| tools.values().map(move |tool| (&**upstream, tool)))
    }
}

fn members(value: Json, what: &str) -> Result<BTreeMap<Box<str>, Json>, Unreadable> {
    let Json::Object(members) = value else { return Err(Unreadable(format!("{what} is not an object"))) };
    match members.windows(2).find(|pair| pair[0].0 == pair[1].0) {
        Some(pair) => Err(Unreadable(format!("{what} has {} twice", quoted(&pair[0].0)))),
        None => Ok(members.into_iter().collect()),
    }
}
