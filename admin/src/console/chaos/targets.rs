//! What a fault aims at. One that can never strike would pass for one that an agent has survived.

use config::Globs;
use gateway::View;
use policy::{FaultSpec, manifest::visible};

use crate::{
    console::{editor::patterns, params::Params},
    form::Mistakes,
    unmatched_selector,
};

/// A browser offers no more than a screenful, and a longer list only slows the page.
const MOST_OFFERED: usize = 2000;

/// The known names for the form's field `field`.
pub(super) fn offered<'a>(view: &'a View, field: &str) -> Vec<&'a str> {
    let mut names: Vec<_> = match field {
        "upstream" => view.config().enabled_upstreams().map(|upstream| &*upstream.name).collect(),
        "tool" => view.tools().filter_map(|tool| tool.exposed).collect(),
        "key" => working_keys(view).collect(),
        _ => policy::Fault::METHODS.into(),
    };
    names.sort_unstable();
    names.truncate(MOST_OFFERED);
    names
}

fn working_keys(view: &View) -> impl Iterator<Item = &str> {
    let works = |name: &&str| view.key(name).is_some_and(|holder| holder.refusal.is_none());
    view.config().keys.keys().map(|name| &**name).filter(works)
}

/// The one pattern for what was typed into a field, which may be several.
pub(super) fn selector(form: &Params, field: &str) -> Option<String> {
    any_of(patterns(field, form.find(field)?))
}

fn any_of(mut patterns: Vec<String>) -> Option<String> {
    if patterns.len() > 1 { Some(format!("{{{}}}", patterns.join(","))) } else { patterns.pop() }
}

/// The patterns for the source and the tool. A fault goes by a source's own names, and the form also takes those that
/// agents use.
pub(super) fn source_and_tool(view: &View, form: &Params, mistakes: &mut Mistakes) -> (Option<String>, Option<String>) {
    let source = selector(form, "upstream");
    let (mut owners, tools): (Vec<_>, _) =
        patterns("tool", form.get("tool")).iter().map(|typed| own_name(view, typed)).unzip();
    owners.dedup();
    let source = match &owners[..] {
        [] | [None] => source,
        [Some(owner)] => {
            if source.is_some() && !Globs::new(&source).is_ok_and(|globs| globs.matches(owner)) {
                mistakes.add("tool", format_args!("this is a tool of `{owner}`, which Source leaves out"));
            }
            Some(owner.clone())
        }
        _ => {
            mistakes.add("tool", "name the tools of one source, and add another fault for the next");
            source
        }
    };
    (source, any_of(tools))
}

/// The source that `typed` names, if any, and its own name for the tool.
fn own_name(view: &View, typed: &str) -> (Option<String>, String) {
    if let Some(tool) = view.tools().find(|tool| tool.exposed == Some(typed)) {
        return (Some(tool.upstream.into()), Globs::escape(tool.name));
    }
    let is_own = view.tools().any(|tool| tool.name == typed);
    match typed.split_once("__").filter(|(source, _)| !is_own && view.config().upstreams.contains_key(*source)) {
        Some((source, tool)) => (Some(source.into()), tool.into()),
        None => (None, typed.into()),
    }
}

/// Why the fault seems to strike nothing. It is no error, since what it names may be about to be added.
pub(super) fn misses(view: &View, spec: &FaultSpec) -> Vec<String> {
    let sources = view.config().enabled_upstreams().map(|upstream| &*upstream.name);
    let source = spec.upstream.as_ref().and_then(|pattern| unmatched_selector("enabled source", pattern, sources));
    let key = spec.key.as_ref().and_then(|pattern| unmatched_selector("working key", pattern, working_keys(view)));
    let source_or_tool = source.or_else(|| missed_tool(view, spec));
    [source_or_tool, key].into_iter().flatten().map(|miss| visible(&miss).to_string()).collect()
}

/// The [`misses`] of a fault, or else those of each name in its lists, where a good name would hide a mistyped one.
pub(super) fn warnings(view: &View, spec: &FaultSpec) -> Vec<String> {
    let whole = misses(view, spec);
    if !whole.is_empty() {
        return whole;
    }
    let sources = listed(&spec.upstream).map(|upstream| FaultSpec { upstream, tool: None, ..spec.clone() });
    let tools = listed(&spec.tool).map(|tool| FaultSpec { tool, ..spec.clone() });
    let keys = listed(&spec.key).map(|key| FaultSpec { key, ..spec.clone() });
    let parts = sources.chain(tools).chain(keys).flat_map(|part| misses(view, &part));
    parts.map(|miss| miss.replace("so that fault", "so that part of the fault")).collect()
}

/// A selector for each name in a plain list such as `{a,b}`.
fn listed(selector: &Option<String>) -> impl Iterator<Item = Option<String>> {
    let list = selector.as_deref().and_then(|selector| selector.strip_prefix('{')?.strip_suffix('}'));
    let list = list.filter(|list| !list.contains(['{', '[', '\\']));
    list.into_iter().flat_map(|list| list.split(',')).map(|name| Some(name.into()))
}

/// `None` also where the names cannot be known: for resources, and for a source that lists tools for each caller.
fn missed_tool(view: &View, spec: &FaultSpec) -> Option<String> {
    let pattern = spec.tool.as_ref().filter(|pattern| !pattern.contains([':', '/']))?;
    let aimed = Globs::new([spec.upstream.as_deref().unwrap_or("*")]).ok()?;
    let mut sources = view.config().enabled_upstreams().filter(|upstream| aimed.matches(&upstream.name));
    let is_about_tools = spec.method.as_ref().is_none_or(|method| method == "tools/call");
    if !is_about_tools || (spec.upstream.is_some() && sources.any(|upstream| upstream.lists_by_caller())) {
        return None;
    }
    let prompts = view.prompts().filter(|_| spec.method.is_none());
    let known = view.tools().map(|tool| (tool.upstream, tool.name)).chain(prompts);
    unmatched_selector("known tool", pattern, known.filter(|(source, _)| aimed.matches(source)).map(|(_, name)| name))
}
