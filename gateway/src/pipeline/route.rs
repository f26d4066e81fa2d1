//! Finds the upstream, and the upstream's own name, that a request is about.

use std::borrow::Cow;

use config::Access;
use mcp::{Edits, ListKind, Message, Method, Node, json};
use policy::{Action, Caller, Decision, Kind, Permit};

use super::{Request, not_granted, trail::Trail};
use crate::{
    catalog::Entry,
    refusal::{Reason, Refusal, in_quotes},
    snapshot::Source,
    tasks::Task,
    uri,
};

pub(super) struct Target<'a> {
    pub method: Method,
    pub source: &'a Source,
    pub kind: Kind,
    /// The upstream's own name or URI; for a task, that of the tool which started it.
    pub name: Cow<'a, str>,
    /// What the client called it, and where.
    pub asked: (Cow<'a, str>, Node<'a>),
    /// The definition of a listed tool or prompt.
    pub entry: Option<&'a Entry>,
    pub task: Option<Box<Task>>,
}

impl<'a> Target<'a> {
    pub fn access(&self) -> Access {
        match self.kind {
            // Looking at a task changes nothing, whatever its tool does.
            Kind::Tool { access } if !matches!(self.method, Method::GetTask | Method::TaskResult) => access,
            _ => Access::Read,
        }
    }

    /// What the upstream is to find where the client wrote [`Target::asked`].
    pub fn own_name(&self) -> &str {
        self.task.as_ref().map_or(&self.name, |task| &task.id)
    }

    pub fn rename(&self, edits: &mut Edits<'_>) {
        if self.own_name() != self.asked.0 {
            edits.replace(self.asked.1, json::quote(self.own_name()));
        }
    }

    /// What the caller's grants say of `request`, which is about this target.
    pub fn permit<'c>(&self, caller: &'c Caller, request: &Message) -> Result<Permit<'c>, Refusal> {
        let upstream = &**self.source.name();
        let arguments = request.param("arguments").filter(|arguments| !arguments.is_null()).map(Node::raw);
        let action = Action { upstream, kind: self.kind, name: &self.name, arguments };
        let decision = match (self.method, self.kind) {
            (Method::Complete, Kind::Resource) => caller.decide_template(upstream, &self.name),
            (method, _) if method == Method::Complete || self.task.is_some() => caller.decide_follow_up(action),
            // Nothing upstream reads a resource's arguments, so a condition must not either.
            (_, Kind::Resource) => caller.decide(Action { arguments: None, ..action }),
            _ => caller.decide(action),
        };
        match decision {
            Decision::Allow(permit) if self.entry.is_some_and(|entry| entry.is_withheld) => {
                Err(Refusal::denied(policy::Reason::NotApproved.into(), &self.asked.0).despite(permit.grant()))
            }
            Decision::Allow(permit) => Ok(permit),
            Decision::Deny(denial) if self.task.is_some() => Err(Refusal::denied(denial, &self.name)),
            Decision::Deny(denial) => Err(Refusal::denied(denial, &self.asked.0)),
        }
    }

    pub fn failed(&self, failure: &upstream::Failure) -> Refusal {
        Refusal::failed(failure, self.source.name(), self.access() == Access::Read)
    }

    pub fn unknown(&self) -> Refusal {
        let (what, list) = if self.kind == Kind::Prompt { ("prompt", "prompts/list") } else { ("tool", "tools/list") };
        let name = in_quotes(&self.asked.0);
        Refusal::new(Reason::UnknownName, format!("There is no {what} {name}. Do not retry; see {list}."))
    }
}

/// A name's prefix picks the upstream, since upstreams' names hold no `__`. The rest is looked up in its table.
fn split_name(exposed: &str) -> Option<(&str, &str)> {
    let at = exposed.as_bytes().windows(2).position(|pair| pair == b"__")?;
    Some((&exposed[..at], &exposed[at + 2..]))
}

/// The upstream that a name or URI leads to.
pub(super) fn upstream_of<'a>(subject: &'a str, endpoint: Option<&'a str>) -> Option<&'a str> {
    endpoint.or_else(|| uri::resolve(subject).map(|(name, _)| name)).or_else(|| Some(split_name(subject)?.0))
}

impl<'a> Request<'a> {
    pub fn route(&self, method: Method) -> Result<Target<'a>, Refusal> {
        let param = |name| self.message.param(name).ok_or_else(|| Refusal::invalid_param(name, "given"));
        match method {
            Method::CallTool => self.route_name(method, ListKind::Tools, param("name")?),
            Method::GetPrompt => self.route_name(method, ListKind::Prompts, param("name")?),
            Method::ReadResource | Method::Subscribe | Method::Unsubscribe => self.route_uri(method, param("uri")?),
            Method::Complete => {
                let to = param("ref")?;
                match (to.text_of("type").as_deref(), to.get("name"), to.get("uri")) {
                    (Some("ref/prompt"), Some(name), None) => self.route_name(method, ListKind::Prompts, name),
                    (Some("ref/resource"), None, Some(uri)) => self.route_uri(method, uri),
                    _ => Err(Refusal::invalid_param("ref", "a ref/prompt with a name, or a ref/resource with a uri")),
                }
            }
            _ => self.route_task(method, param("taskId")?),
        }
    }

    fn source(&self, name: Option<&str>, asked: &str) -> Result<&'a Source, Refusal> {
        name.and_then(|name| self.snapshot.sources.get(name)).map(|source| &**source).ok_or_else(|| not_granted(asked))
    }

    /// A name that is not listed is routed all the same, so that grants speak before it is called unknown.
    fn route_name(&self, method: Method, list: ListKind, node: Node<'a>) -> Result<Target<'a>, Refusal> {
        let asked = text(node)?;
        let (upstream, bare) = self.client.endpoint.map(|name| (name, &*asked)).or_else(|| split_name(&asked)).unzip();
        let source = self.source(upstream, &asked)?;
        let shelf = source.shelf(list, &self.client);
        let entry = shelf.and_then(|shelf| match self.client.endpoint {
            Some(_) => shelf.by_name(&asked),
            None => shelf.by_exposed(&asked),
        });
        let unlisted = if list == ListKind::Tools { Kind::Tool { access: Access::Read } } else { Kind::Prompt };
        // An alias stands for its tool even when that is not listed, or a denial would show whether it is.
        let unlisted_name = || {
            let mut aliases = source.config.aliases.iter().filter(|_| self.client.endpoint.is_none());
            let aliased = aliases.find(|(_, alias)| Some(&***alias) == bare);
            aliased.map_or(bare.unwrap_or_default(), |(own, _)| own).to_owned().into()
        };
        let name = entry.map_or_else(unlisted_name, |entry| Cow::Borrowed(&*entry.name));
        let kind = entry.map_or(unlisted, |entry| entry.kind);
        Ok(Target { method, source, kind, name, asked: (asked, node), entry, task: None })
    }

    pub fn route_uri(&self, method: Method, node: Node<'a>) -> Result<Target<'a>, Refusal> {
        let asked = text(node)?;
        let own = self.client.endpoint.map(|name| (name, Cow::Borrowed(&*asked)));
        let (upstream, name) = own.or_else(|| uri::resolve(&asked)).unzip();
        let (source, name) = (self.source(upstream, &asked)?, name.unwrap_or_default().into_owned().into());
        Ok(Target { method, source, kind: Kind::Resource, name, asked: (asked, node), entry: None, task: None })
    }

    pub fn route_task(&self, method: Method, node: Node<'a>) -> Result<Target<'a>, Refusal> {
        let asked = text(node)?;
        let task = Box::new(Task::open(self.gateway, &self.client.caller.id, &asked)?);
        let here = self.client.endpoint.is_none_or(|endpoint| endpoint == &*task.upstream);
        let source = self.source(here.then_some(&task.upstream), &task.tool)?;
        let (kind, name) = (task.action().kind, task.tool.clone().into());
        Ok(Target { method, source, kind, name, asked: (asked, node), entry: None, task: Some(task) })
    }

    /// Notes the target in the trail, and asks the caller's grants.
    pub fn decide(&self, target: &Target<'a>, trail: &mut Trail<'a>) -> Result<Permit<'a>, Refusal> {
        trail.set_subject(target.source, target.name.clone(), target.access());
        target.permit(self.client.caller, self.message)
    }
}

fn text(node: Node<'_>) -> Result<Cow<'_, str>, Refusal> {
    node.as_str().ok_or_else(|| Refusal::invalid_param(&node.name(), "a string"))
}
