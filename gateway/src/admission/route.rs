//! Finds the upstream, and the upstream's own name, that a request is about.

use config::Access;
use mcp::{ListKind, Method};
use policy::{Action, Caller, Denial, Kind, Selection};
use upstream::Failure;

use super::{
    ask::{Ask, Object},
    decide::{Defect, Listing, Resolved, Usage},
};
use crate::{
    answer::{Reason, Refusal, in_quotes},
    catalog::{Item, uri},
    client::Client,
    record::Subject,
    snapshot::{Snapshot, Source},
};

#[derive(Clone, Copy)]
pub(crate) struct Target<'a> {
    pub ask: &'a Ask<'a>,
    pub source: &'a Source,
    pub resolved: Resolved<'a>,
}

pub(crate) fn route<'a>(snapshot: &'a Snapshot, client: &Client<'_>, ask: &'a Ask<'a>) -> Result<Target<'a>, Refusal> {
    let find = |upstream: Option<&str>, asked: &str| {
        upstream.and_then(|name| snapshot.sources.get(name)).ok_or_else(|| Refusal::not_granted(asked))
    };
    let is_completion = ask.method == Method::Complete;
    let (source, resolved) = match &ask.object {
        Object::Listed(kind) => {
            let split = client.endpoint.map(|upstream| (upstream, &*ask.name)).or_else(|| split_name(&ask.name));
            let source = find(split.map(|(upstream, _)| upstream), &ask.name)?;
            let (_, own) =
                ask.own_list.get_or_init(|| (source.lister.own_list_changes(), source.lister.own_list(*kind, client)));
            let list = own.as_ref().or(source.catalog.lists.get(*kind)).map(|list| &**list);
            let exposed = client.endpoint.is_none().then_some(&*ask.name);
            let bare = &ask.name[ask.name.len() - split.map_or(0, |(_, bare)| bare.len())..];
            let mut resolved = Resolved::named(&source.config, *kind, list, exposed, bare);
            if resolved.item().is_none()
                && let Some(item) = list.and_then(|list| source.by_masked_name(client, list, &ask.name))
            {
                resolved = Resolved::listed(source.name(), item);
            }
            if let (Some(item), ListKind::Tools) = (resolved.item(), kind)
                && snapshot.hides(client.caller, source.name(), &item.name)
            {
                resolved.listing = Listing::Hidden(item);
            }
            (source, Resolved { usage: if is_completion { Usage::FollowUp } else { Usage::Call }, ..resolved })
        }
        Object::Resource(own) => {
            let source = find(own.as_ref().map(|own| &*own.0), &ask.name)?;
            let name = own.as_ref().map_or("", |own| &own.1);
            let action = Action { upstream: source.name(), kind: Kind::Resource, name, arguments: None, schema: None };
            (source, Resolved::unlisted(action, if is_completion { Usage::Template } else { Usage::Call }))
        }
        Object::Task(task) => {
            let is_here = client.endpoint.is_none_or(|endpoint| endpoint == &*task.upstream);
            (find(is_here.then_some(&task.upstream), &task.tool)?, Resolved::unlisted(task.action(), Usage::FollowUp))
        }
    };
    Ok(Target { ask, source, resolved: Resolved { wrapper: ask.wrapper, ..resolved.with_arguments(ask.arguments) } })
}

/// A name's prefix picks the upstream, since upstreams' names hold no `__`. The rest is looked up in its list.
pub(crate) fn split_name(exposed: &str) -> Option<(&str, &str)> {
    let at = exposed.as_bytes().windows(2).position(|pair| pair == b"__")?;
    Some((&exposed[..at], &exposed[at + 2..]))
}

/// The upstream that a name or URI leads to.
pub(crate) fn upstream_of<'a>(subject: &'a str, endpoint: Option<&'a str>) -> Option<&'a str> {
    endpoint.or_else(|| uri::resolve(subject).map(|(name, _)| name)).or_else(|| Some(split_name(subject)?.0))
}

impl<'a> Target<'a> {
    /// The upstream's own name or URI; for a task, the name of the tool that started it.
    pub fn name(&self) -> &'a str {
        self.resolved.action.name
    }

    pub fn access(&self) -> Access {
        // Looking at a task changes nothing, whatever its tool does.
        let only_looks = matches!(self.ask.method, Method::GetTask | Method::TaskResult);
        match self.resolved.action.kind {
            Kind::Tool { access } if !only_looks => access,
            _ => Access::Read,
        }
    }

    pub fn subject(&self) -> Subject<'a> {
        // One task earns the permit to list them all, but the request is not about that one.
        if self.ask.method == Method::ListTasks {
            return Subject::default();
        }
        let Self { source, ask, .. } = *self;
        let access = Some(self.access());
        Subject { source: Some(source), name: self.name(), access, arguments: ask.arguments, ..Subject::default() }
    }

    /// What faults select a request by.
    pub fn selection(&self, caller: &'a Caller) -> Selection<'a> {
        let method = self.ask.method.as_str();
        Selection { upstream: self.source.name(), method, tool: Some(self.name()), key: caller.key.as_deref() }
    }

    pub fn failed(&self, failure: &Failure) -> Refusal {
        Refusal::failed(failure, self.source.name(), self.access() == Access::Read)
    }

    /// Whether the caller's own list, which is in no snapshot, has changed since the request was routed.
    pub(super) fn has_new_own_list(&self, client: &Client<'_>) -> bool {
        let (Object::Listed(kind), Some((changes, routed_by))) = (&self.ask.object, self.ask.own_list.get()) else {
            return false;
        };
        let lister = &self.source.lister;
        lister.own_list_changes() != *changes
            && lister.own_list(*kind, client).map(|list| list.id) != routed_by.as_ref().map(|list| list.id)
    }

    /// The latest definition of this tool or prompt, classified as `source` would. It is found by the upstream's own
    /// name, which is what will be sent whatever has become of its alias.
    pub(super) fn current_item(&self, source: &Source, client: &Client<'_>) -> Option<Item> {
        let Object::Listed(kind) = self.ask.object else { return None };
        let own = self.source.lister.own_list(kind, client);
        let listed = own.as_ref().or(source.catalog.lists.get(kind)).and_then(|list| list.by_name(self.name()));
        Item::read(kind, listed.or(self.resolved.item())?.definition.clone(), &source.config, &source.catalog).ok()
    }

    pub(super) fn denied(&self, denial: Denial) -> Refusal {
        Refusal::denied(denial, self.ask.as_task().map_or(&self.ask.name, |task| &task.tool))
    }

    pub(super) fn refusal_for(&self, defect: Defect, caller: &Caller) -> Refusal {
        let name = &self.ask.name;
        let is_prompt = self.resolved.action.kind == Kind::Prompt;
        let (what, list) = if is_prompt { ("prompt", ListKind::Prompts) } else { ("tool", ListKind::Tools) };
        match defect {
            Defect::UnknownName => {
                let see = list.method().as_str();
                Refusal::new(
                    Reason::UnknownName,
                    format!("There is no {what} {}. Do not retry; see {see}.", in_quotes(name)),
                )
            }
            Defect::NoList => self.failed(&self.source.lister.absence(list, &caller.id)),
            Defect::WrongCallTool => Refusal::new(
                Reason::WrongCallTool,
                format!("{} can write, so it did not run. Call it with call_write_tool.", in_quotes(name)),
            ),
            Defect::ArgumentsNotAnObject => Refusal::invalid_param("arguments", "an object"),
            // The problem may quote values, which the log keeps only when asked to.
            Defect::InvalidArguments(problem) => {
                let message = format!("Invalid arguments for {name}: {problem}. The tool did not run.");
                let cause = "The arguments do not match the tool's input schema.";
                Refusal::new(Reason::InvalidArguments, message).because(Some(cause.into()))
            }
        }
    }
}
