//! What refers to a source, a key or a grant, for whoever is about to delete it.

use config::{Config, Globs, Holder, Name, Placeholder};
use policy::FaultSpec;

use crate::{console::page_request::PageRequest, form::sentence, registry::Kind};

const MOST_NAMED: usize = 10;

/// The question that a Delete button asks.
pub(crate) fn question(v: &PageRequest, kind: Kind, name: &str) -> String {
    let references = Vec::from_iter(to(v, kind, name).iter().map(|it| sentence(it)));
    let references = if references.is_empty() { "Nothing else names it.".into() } else { references.join("\n") };
    format!("Delete the {} {name}?\n\n{references}", super::wording::noun(kind))
}

/// One clause for each kind of thing that refers to the entry.
pub(crate) fn to(v: &PageRequest, kind: Kind, name: &str) -> Vec<String> {
    let config = v.admin.gateway.config();
    let faults = |selector: fn(&FaultSpec) -> &Option<String>| {
        let faults = v.admin.gateway.chaos.list();
        let aimed = faults.iter().filter(|it| Globs::new(selector(&it.spec)).is_ok_and(|globs| names(&globs, name)));
        clause("it is the target of", "live fault", aimed.map(|fault| fault.spec.kind.as_str()))
    };
    let clauses = match kind {
        Kind::Upstream => [to_source(&config, name), vec![faults(|spec| &spec.upstream)]].concat(),
        Kind::Key => [to_key(&config, name), vec![faults(|spec| &spec.key)]].concat(),
        Kind::Grant => to_grant(&config, name),
    };
    clauses.into_iter().flatten().collect()
}

/// A lone `*` names nothing in particular.
fn names(globs: &Globs, name: &str) -> bool {
    globs.patterns() != ["*"] && globs.matches(name)
}

fn to_source(config: &Config, name: &str) -> Vec<Option<String>> {
    let grants = Vec::from_iter(config.grants.values().filter(|grant| names(&grant.upstreams, name)));
    let holds = |held: &[Name]| grants.iter().any(|grant| held.contains(&grant.name));
    let keys = config.keys.values().filter(|key| holds(&key.grants));
    vec![
        clause("it is named by", "grant", grants.iter().map(|grant| &*grant.name)),
        clause("that gives access to", "key", keys.map(|key| &*key.name)),
    ]
}

fn to_key(config: &Config, name: &str) -> Vec<Option<String>> {
    let is_named = |source: &str| source.contains("key") && source.split(['"', '\'']).any(|part| part == name);
    let grants = config.grants.values().filter(|it| it.when.as_ref().is_some_and(|when| is_named(&when.source)));
    let holder = Holder::Key { name: name.into(), actor: None };
    let secrets = config.upstreams.values().flat_map(|upstream| upstream.caller_secrets());
    let secrets = secrets.filter(|secret| secret.by == Placeholder::Key).filter_map(|secret| secret.name_for(&holder));
    let secrets = std::collections::BTreeSet::from_iter(secrets.filter(|it| config.caller_secrets.contains_key(it)));
    vec![
        clause("it is named in a condition of", "grant", grants.map(|grant| &*grant.name)),
        clause("a new key of this name would get", "stored secret", secrets.iter().map(String::as_str)),
    ]
}

fn to_grant(config: &Config, name: &str) -> Vec<Option<String>> {
    let holds = |held: &[Name]| held.iter().any(|grant| **grant == *name);
    let keys = config.keys.values().filter(|key| holds(&key.grants));
    let oauth = config.oauth.as_ref();
    let groups = oauth.into_iter().flat_map(|oauth| &oauth.groups).filter(|(_, held)| holds(held));
    let scopes = oauth.into_iter().flat_map(|oauth| &oauth.scopes).filter(|(_, held)| holds(held));
    let anonymous = config.anonymous.as_ref().filter(|anonymous| holds(&anonymous.grants));
    vec![
        clause("it is held by", "key", keys.map(|key| &*key.name)),
        clause("the file's `oauth.groups` gives it to", "group", groups.map(|(group, _)| &**group)),
        clause("the file's `oauth.scopes` gives it to", "scope", scopes.map(|(scope, _)| &**scope)),
        oauth.filter(|it| holds(&it.grants)).map(|_| "the file's `oauth.grants` gives it to all who sign in".into()),
        anonymous.map(|_| "the file's `anonymous.grants` gives it to callers with no key".into()),
    ]
}

/// Such as `it is held by the keys a, b`. `None` if there are no names.
fn clause<'a>(start: &str, noun: &str, mut names: impl Iterator<Item = &'a str>) -> Option<String> {
    let named = Vec::from_iter(names.by_ref().take(MOST_NAMED));
    let more = Some(names.count()).filter(|more| *more > 0).map(|more| format!(" and {more} more")).unwrap_or_default();
    let plural = if named.len() > 1 { "s" } else { "" };
    (!named.is_empty()).then(|| format!("{start} the {noun}{plural} {}{more}", named.join(", ")))
}
