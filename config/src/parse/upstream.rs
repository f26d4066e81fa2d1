//! `[upstreams.*]`, apart from how each is reached.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use mcp::Revision;

use super::{
    Secrets,
    field::{Field, Section},
    transport,
};
use crate::{Capture, Globs, Isolation, Name, Transport, Upstream, names};

pub(super) fn all(field: &Field) -> BTreeMap<Name, Arc<Upstream>> {
    let mut upstreams = BTreeMap::new();
    let mut folded = HashMap::new();
    for entry in field.members() {
        if let Err(rule) = names::check_upstream(entry.key) {
            entry.hidden().error(format_args!("has a name that {rule}"));
        } else if let Some(other) = folded.insert(entry.key.to_ascii_lowercase(), entry.key) {
            entry.hidden().error(format_args!("differs from `{other}` only in letter case"));
        }
        let enabled = entry.child("enabled").and_then(|field| field.value?.as_bool()).unwrap_or(true);
        let entry = if enabled { entry } else { entry.with_secrets(Secrets::Optional) };
        if let Some(upstream) = entry.table(upstream) {
            upstreams.insert(upstream.name.clone(), Arc::new(upstream));
        }
    }
    upstreams
}

fn upstream(table: &Section) -> Upstream {
    let enabled = table.read("enabled", Field::boolean).unwrap_or(true);
    let resolved = &table.field.context.resolved;
    resolved.take();
    let transport = transport::read(table, enabled);
    let resolved = resolved.take();
    let secrets = resolved.iter().filter(|(_, is_secret)| *is_secret).map(|(value, _)| value.clone()).collect();
    let sourced = resolved.into_iter().map(|(value, _)| value).collect();
    let mut upstream = Upstream { enabled, sourced, secrets, ..Upstream::new(table.field.key, transport) };
    table.set("protocol", &mut upstream.protocol, protocol);
    resilience(table, &mut upstream);
    table.set("validate", &mut upstream.validate, Field::boolean);
    let isolations = [("caller", Isolation::Caller), ("shared", Isolation::Shared)];
    table.set("isolation", &mut upstream.isolation, |field| field.choice(&isolations));
    table.set("forward_roots", &mut upstream.forward_roots, Field::boolean);
    table.set("read_tools", &mut upstream.read_tools, Field::globs);
    table.set("write_tools", &mut upstream.write_tools, |field| Some(field.globs()?.loosened()));
    table.set("aliases", &mut upstream.aliases, |field| Some(aliases(field, table.field.key)));
    table.section("capture", |table| capture(table, &mut upstream.capture));
    super::redaction::read(table, &mut upstream);
    upstream
}

fn protocol(field: &Field) -> Option<Option<Revision>> {
    let revisions = Revision::ALL.into_iter().map(|revision| (revision.as_str(), Some(revision)));
    field.choice(&[("auto", None)].into_iter().chain(revisions).collect::<Vec<_>>())
}

fn resilience(table: &Section, upstream: &mut Upstream) {
    table.set("timeout", &mut upstream.timeout, Field::duration);
    table.set("connect_timeout", &mut upstream.connect_timeout, Field::duration);
    table.set("start_timeout", &mut upstream.start_timeout, Field::duration);
    // Whoever allows a longer silence than the default deadline expects calls to last that long.
    upstream.deadline = table.read("deadline", Field::duration).unwrap_or(upstream.deadline.max(upstream.timeout));
    table.set("idle_timeout", &mut upstream.idle_timeout, Field::duration);
    table.set("max_sessions", &mut upstream.max_sessions, Field::count);
    table.set("max_concurrent", &mut upstream.max_concurrent, Field::count);
    table.set("max_queued", &mut upstream.max_queued, |field| field.integer(0..=100_000_000));
    table.set("concurrent_writes", &mut upstream.concurrent_writes, |field| field.count().map(Some));
    if let (Transport::Stdio(child), None) = (&upstream.transport, table.field.child("concurrent_writes")) {
        upstream.writes_by = child.files_named_by();
    }
    table.set("health_interval", &mut upstream.health_interval, Field::duration);
    table.section("breaker", |table| {
        table.set("failures", &mut upstream.breaker.failures, Field::count);
        table.set("cooldown", &mut upstream.breaker.cooldown, Field::duration);
    });
}

fn aliases(field: &Field, upstream: &str) -> BTreeMap<Name, Name> {
    let mut owners = HashMap::new();
    let mut aliases = BTreeMap::new();
    for entry in field.members() {
        let checked = |alias| names::check_alias(upstream, alias).map(|()| alias).map_err(|rule| format!("it {rule}"));
        let Some(alias) = entry.parsed(checked) else { continue };
        if let Some(owner) = owners.insert(alias, entry.key) {
            entry.error(format_args!("is also the alias of `{owner}`"));
        }
        aliases.insert(entry.key.into(), alias.into());
    }
    aliases
}

fn capture(table: &Section, capture: &mut Capture) {
    table.set("fields", &mut capture.fields, |field| field.check(Globs::any_case(field.patterns()?)));
    capture.arguments = !capture.fields.is_empty();
    table.set("arguments", &mut capture.arguments, Field::boolean);
    table.set("results", &mut capture.results, Field::boolean);
    table.set("errors", &mut capture.errors, Field::boolean);
    table.set("redact", &mut capture.redact, |field| {
        field.check(Globs::any_case(
            redact::names::certain_globs().chain(field.patterns()?.into_iter().map(String::from)),
        ))
    });
    table.set("max_size", &mut capture.max_size, Field::size);
}
