//! `[grants.*]`, `[keys.*]` and `[anonymous]`.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use super::{
    approvals::approvers,
    field::{Field, Section},
};
use crate::{
    Access, Anonymous, Condition, Config, Globs, Grant, Key, KeyHash, Name, Upstream, error::did_you_mean, names,
    parse_time,
};

type Grants = BTreeMap<Name, Arc<Grant>>;

/// `groups` is `oauth.groups`.
pub(super) fn grants(field: &Field, upstreams: &BTreeMap<Name, Arc<Upstream>>, groups: Option<&Field>) -> Grants {
    let read = |entry: Field| {
        let grant = entry.table(|table| grant(table, upstreams, groups)).unwrap_or_default();
        (entry_name(&entry), Arc::new(grant))
    };
    field.members().map(read).collect()
}

fn grant(table: &Section, upstreams: &BTreeMap<Name, Arc<Upstream>>, groups: Option<&Field>) -> Grant {
    let mut grant = Grant { name: table.field.key.into(), ..Grant::default() };
    if let Some(field) = table.require("upstreams", "[\"*\"], or name some") {
        grant.upstreams = field.globs().unwrap_or_default();
        warn_of_unmatched(&field, upstreams);
    }
    let named = ["tools", "prompts", "resources"].map(|key| table.read(key, Field::globs));
    if named.iter().any(Option::is_some) {
        [grant.tools, grant.prompts, grant.resources] = named.map(Option::unwrap_or_default);
        warn_of_prefixes(table, &grant);
    }
    table.set("except", &mut grant.except, Field::globs);
    table.set("access", &mut grant.access, |field| field.choice(&[("read", Access::Read), ("write", Access::Write)]));
    grant.when = table.read("when", |field| field.parsed(Condition::new));
    grant.approval = table.read("approval", |field| approvers(field, groups));
    grant.message = table.read("message", message);
    refuse_prefixed_exceptions(table, upstreams);
    grant
}

/// The text on one line, however it was wrapped in the file.
fn message(field: &Field) -> Option<Arc<str>> {
    const MAX_CHARACTERS: usize = 500;
    let text = field.word()?.split_whitespace().collect::<Vec<_>>().join(" ");
    field.check(if text.chars().count() > MAX_CHARACTERS {
        Err(format!("it can have at most {MAX_CHARACTERS} characters"))
    } else if text.contains(char::is_control) {
        Err("it has a control character".into())
    } else {
        Ok(text.into())
    })
}

fn warn_of_unmatched(list: &Field, upstreams: &BTreeMap<Name, Arc<Upstream>>) {
    let names = || upstreams.keys().map(|name| &**name);
    for field in list.elements() {
        let pattern = field.value.and_then(toml_edit::Value::as_str).unwrap_or("*").trim();
        let matched = || Globs::new([pattern]).is_ok_and(|globs| names().any(|name| globs.matches(name)));
        if pattern != "*" && !upstreams.contains_key(pattern) && !matched() {
            field.warn("has a pattern that matches no upstream", || did_you_mean(pattern, names()));
        }
    }
}

const OWN_NAMES: &str = "grants use the upstream's own names: leave out the `<upstream>__`";

fn warn_of_prefixes(table: &Section, grant: &Grant) {
    let prefixed =
        |pattern: &String| pattern.split_once("__").is_some_and(|(prefix, _)| grant.upstreams.matches(prefix));
    if let Some(field) = table.field.child("tools").filter(|_| grant.tools.patterns().iter().any(prefixed)) {
        field.warn("has a name with an upstream's prefix", || Some(OWN_NAMES.into()));
    }
}

/// Refuses `<upstream>__<tool>` in `except`. It would match nothing and leave the tool allowed, so it is more than a
/// warning.
fn refuse_prefixed_exceptions(table: &Section, upstreams: &BTreeMap<Name, Arc<Upstream>>) {
    for field in table.field.child("except").iter().flat_map(Field::elements) {
        let prefix = field.value.and_then(|value| value.as_str()?.split_once("__"));
        if prefix.is_some_and(|(prefix, _)| upstreams.contains_key(prefix)) {
            field.error_with("has a name with an upstream's prefix, which would except nothing", || {
                format!("{OWN_NAMES} (if the own name does start so, write `_[_]` for `__`)")
            });
        }
    }
}

pub(super) fn keys(field: &Field, grants: &Grants, revoked: &mut BTreeSet<KeyHash>) -> BTreeMap<Name, Arc<Key>> {
    let mut owners = HashMap::new();
    let keys = field.members().filter_map(|entry| entry.table(|table| key(table, Some(grants), &mut owners, revoked)));
    keys.map(|key| (key.name.clone(), Arc::new(key))).collect()
}

fn hashes(list: &Field) -> Option<Vec<KeyHash>> {
    list.list(|field| field.hidden().parsed(str::parse))
}

/// Reads a key, and adds the hashes that its entry marks to `revoked`. Without `grants`, it may name any.
pub(super) fn key(
    table: &Section,
    grants: Option<&Grants>,
    owners: &mut HashMap<KeyHash, Name>,
    revoked: &mut BTreeSet<KeyHash>,
) -> Key {
    revoked.extend(table.read("revoked", hashes).unwrap_or_default());
    let name = entry_name(table.field);
    if name.eq_ignore_ascii_case("anonymous") {
        table.field.error("has the name that stands for callers with no key");
    }
    let mut read_hash = |field: Field| {
        // The key itself is what most often stands here by mistake.
        let field = field.hidden();
        let hash = field.parsed(str::parse)?;
        if hash == KeyHash::of("") {
            field.error("is the hash of an empty key");
        } else if let Some(owner) = owners.insert(hash, name.clone()) {
            field.error(format_args!("is also the hash of the key `{owner}`"));
        }
        Some(hash)
    };
    let read_time = |field: Field| field.check(parse_time(&field.text_or_date()?));
    let hash =
        table.require("hash", "\"sha256:…\", or let `toolweir key create` write the entry").and_then(&mut read_hash);
    let previous = match (table.get("previous_hash"), table.get("previous_expires")) {
        (Some(hash), Some(expires)) => read_hash(hash).zip(read_time(expires)),
        (None, None) => None,
        _ => table.field.check(Err("`previous_hash` and `previous_expires` go together")),
    };
    Key {
        hash: hash.unwrap_or_default(),
        actor: table.read("actor", Field::word).map(Arc::from),
        grants: match grants {
            Some(grants) => grant_names(table, grants),
            None => table.read("grants", |list| list.list(|name| name.word().map(Name::from))).unwrap_or_default(),
        },
        expires: table.get("expires").and_then(read_time),
        previous,
        rate_limit: table.read("rate_limit", Field::rate),
        is_stored: false,
        name,
    }
}

pub(super) fn anonymous(table: &Section, config: &Config) -> Anonymous {
    let grants = grant_names(table, &config.grants);
    let writes = grants.iter().filter_map(|name| config.grants.get(name)).any(|grant| grant.access == Access::Write);
    if writes && !config.server.listen.ip().is_loopback() {
        table.field.warn(format_args!("lets anyone who reaches {} call write tools", config.server.listen), || None);
    }
    Anonymous { grants, rate_limit: table.read("rate_limit", Field::rate) }
}

fn grant_names(table: &Section, grants: &Grants) -> Vec<Name> {
    let Some(list) = table.get("grants").map(|list| list.elements()).filter(|list| !list.is_empty()) else {
        table.field.warn("has no grants, so it can call nothing", || None);
        return Vec::new();
    };
    listed_grants(&list, grants)
}

pub(super) fn listed_grants(list: &[Field], grants: &Grants) -> Vec<Name> {
    let known = |field: &Field| {
        let typed = field.word()?;
        let name = grants.get_key_value(typed).map(|(name, _)| name.clone());
        if name.is_none() {
            field.error_with(format_args!("names the grant `{typed}`, which does not exist"), || {
                did_you_mean(typed, grants.keys().map(|name| &**name))
                    .unwrap_or_else(|| format!("define it as [grants.{typed}]"))
            });
        }
        name
    };
    list.iter().filter_map(known).collect()
}

fn entry_name(entry: &Field) -> Name {
    if let Err(rule) = names::check_entry(entry.key) {
        entry.hidden().error(format_args!("has a name that {rule}"));
    }
    entry.key.into()
}
