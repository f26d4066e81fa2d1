//! Finds the patterns and argument names in a configuration that fit nothing which the upstreams list. Such a slip
//! either refuses what was meant to be allowed or, in `except` and `write_tools`, allows what was meant to be refused.

use config::{Access, Config, Globs, Grant};

use crate::{
    Schema,
    condition::{ArgumentPath, References},
    manifest::{redact, visible},
    shadow::shadowed_approvals,
    text::quoted,
};

/// Nobody reads a longer report.
const MAX_WARNINGS: usize = 100;
/// How many tools one warning names.
const MAX_NAMES: usize = 10;
/// A pattern that stands for more alternatives than this is checked as a whole.
const MAX_ALTERNATIVES: usize = 64;

/// What one enabled upstream is known to offer.
pub struct Offer<'a> {
    pub upstream: &'a config::Upstream,
    /// `None` if it has never listed its tools.
    pub tools: Option<Vec<Offered<'a>>>,
    pub prompts: Vec<Offered<'a>>,
    pub has_resources: bool,
}

/// A tool or a prompt.
#[derive(Clone, Copy)]
pub struct Offered<'a> {
    /// The upstream's own name for it.
    pub name: &'a str,
    /// Its name on `/mcp`.
    pub exposed: Option<&'a str>,
    pub schema: Option<&'a Schema>,
    pub access: Access,
}

/// One sentence for each slip, with the likely name if there is one.
pub fn lint(config: &Config, offers: &[Offer<'_>]) -> Vec<String> {
    let of_upstreams = offers.iter().flat_map(lint_upstream);
    let of_grants = config.grants.values().flat_map(|grant| lint_grant(grant, offers));
    shadowed_approvals(config, offers).into_iter().chain(of_upstreams).chain(of_grants).take(MAX_WARNINGS).collect()
}

fn lint_upstream(offer: &Offer<'_>) -> Vec<String> {
    let Some(tools) = &offer.tools else { return Vec::new() };
    let upstream = offer.upstream;
    let mut report = Report { table: format!("upstreams.{}", upstream.name), is_complete: true, warnings: Vec::new() };
    report.patterns("read_tools", upstream.read_tools.patterns(), Match::Exact, "tool", tools);
    report.patterns("write_tools", upstream.write_tools.patterns(), Match::Loose, "tool", tools);
    report.warnings
}

fn lint_grant(grant: &Grant, offers: &[Offer<'_>]) -> Vec<String> {
    let reached: Vec<_> = offers.iter().filter(|offer| grant.upstreams.matches(&offer.upstream.name)).collect();
    let is_complete = !reached.is_empty() && reached.iter().all(|offer| offer.tools.is_some());
    let tools: Vec<_> = reached.iter().flat_map(|offer| offer.tools.iter().flatten()).copied().collect();
    let prompts: Vec<_> = reached.iter().flat_map(|offer| &offer.prompts).copied().collect();
    let both = [&tools[..], &prompts[..]].concat();
    let covers_resources = !grant.resources.is_empty() && reached.iter().any(|offer| offer.has_resources);
    let may_be_uri = |text: &str| text.contains([':', '/']) || (covers_resources && text.starts_with('*'));

    let mut report = Report { table: format!("grants.{}", grant.name), is_complete, warnings: Vec::new() };
    report.patterns("tools", grant.tools.patterns(), Match::Exact, "tool", &tools);
    report.patterns("prompts", grant.prompts.patterns(), Match::Exact, "prompt", &prompts);
    let exceptions = grant.except.patterns().iter().filter(|pattern| !may_be_uri(pattern));
    report.patterns("except", exceptions, Match::Loose, "tool or prompt", &both);

    let Some(references) = grant.when.as_ref().map(References::of) else { return report.warnings };
    for name in references.tools.iter().filter(|name| !may_be_uri(name)) {
        if !both.iter().any(|item| item.name == name) {
            let problem = format!("compares `tool` with {}, which is no known tool or prompt", quoted(name));
            report.add("when", &problem, closest_name(name, &both));
        }
    }
    let except = grant.except.loosened();
    let covered_tools = tools.iter().filter(|tool| grant.tools.matches(tool.name));
    let covered = covered_tools.chain(prompts.iter().filter(|prompt| grant.prompts.matches(prompt.name)));
    let covered: Vec<_> = covered.filter(|item| !except.matches(item.name)).collect();
    let schemas: Vec<_> = covered.iter().filter_map(|item| item.schema).collect();
    references.arguments.iter().for_each(|path| report.argument(path, &schemas));
    report.untested(&references, covered.into_iter().filter(|item| item.access <= grant.access));
    report.warnings
}

#[derive(Clone, Copy, PartialEq)]
enum Match {
    Exact,
    /// As [`Globs::loosened`].
    Loose,
}

/// The warnings about one table of the file.
struct Report {
    table: String,
    /// Whether every upstream in question has listed its tools.
    is_complete: bool,
    warnings: Vec<String>,
}

impl Report {
    fn patterns<'a>(
        &mut self,
        setting: &str,
        patterns: impl IntoIterator<Item = &'a String>,
        how: Match,
        noun: &str,
        items: &[Offered<'_>],
    ) {
        for pattern in patterns.into_iter().flat_map(|pattern| alternatives(pattern)) {
            // Most patterns are `*` or a plain name, and need not be compiled.
            if pattern == "*" || items.iter().any(|item| item.name == pattern) {
                continue;
            }
            let Ok(globs) = Globs::new([&pattern]) else { continue };
            let globs = if how == Match::Loose { globs.loosened() } else { globs };
            if !items.iter().any(|item| globs.matches(item.name)) {
                let loose = globs.loosened();
                let similar = items.iter().map(|item| item.name).find(|name| loose.matches(name));
                let problem = format!("has {}, which matches no known {noun}", quoted(&pattern));
                self.add(setting, &problem, similar.or_else(|| closest_name(&pattern, items)));
            }
        }
    }

    fn argument(&mut self, path: &ArgumentPath, schemas: &[&Schema]) {
        if schemas.iter().any(|schema| path.is_declared(schema.declared())) {
            return;
        }
        // With no container, a shorter path is at fault and has its own warning.
        let containers: Vec<_> = schemas.iter().filter_map(|schema| path.container(schema.declared())).collect();
        if !containers.is_empty() {
            let names = containers.into_iter().flat_map(|container| container.names());
            let problem = format!("reads {}, which no tool or prompt of this grant takes", quoted(&path.to_string()));
            self.add("when", &problem, config::closest(path.name().unwrap_or_default(), names));
        }
    }

    /// `!has(args.path) || args.path.within(…)` reads as if it confined every tool.
    fn untested<'a>(&mut self, references: &References, items: impl Iterator<Item = &'a Offered<'a>>) {
        let Some(path) = references.optional.iter().find(|path| references.prefixed.includes(path)) else { return };
        let unnamed = items.filter(|item| !references.tools.iter().any(|name| name == item.name));
        let missed = unnamed.filter(|item| item.schema.is_some_and(|it| references.prefixed.miss(it.declared())));
        let (refused, allowed): (Vec<&Offered<'_>>, _) =
            missed.partition(|item| item.schema.is_some_and(|it| references.locations.miss(it.declared())));
        for (items, effect, remedy) in [
            (refused, "refuses", "allow them with `tool in […]`"),
            (allowed, "does not confine", "say that you mean it with `tool in […]`"),
        ] {
            let shown = items.iter().take(MAX_NAMES).map(|item| quoted(&visible(&redact(item.name))));
            let more = items.len().checked_sub(MAX_NAMES).filter(|more| *more > 0).map(|more| format!("{more} more"));
            let names = shown.chain(more).collect::<Vec<_>>().join(", ");
            if !names.is_empty() {
                self.warnings.push(format!(
                    "`{}.when` {effect} the tools that take no {}: {names}; test their own arguments, {remedy}, or \
                     leave them out with `except`",
                    self.table,
                    quoted(&path.to_string()),
                ));
            }
        }
    }

    /// A name may belong to an upstream that has not been listed, so then only a likely slip is reported.
    fn add(&mut self, setting: &str, problem: &str, suggestion: Option<&str>) {
        if !self.is_complete && suggestion.is_none() {
            return;
        }
        let hint = suggestion.map(|name| format!("; did you mean {}?", quoted(&visible(&redact(name)))));
        let warning = format!("`{}.{setting}` {problem}{}", self.table, hint.unwrap_or_default());
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }
}

/// The own name that `typed` most likely means. It may be the name on `/mcp`, an alias, or have a slip before a `*`.
fn closest_name<'a>(typed: &str, items: &[Offered<'a>]) -> Option<&'a str> {
    let is_exposed_as = |exposed: &str| exposed == typed || exposed.split_once("__").is_some_and(|it| it.1 == typed);
    if let Some(item) = items.iter().find(|item| item.exposed.is_some_and(is_exposed_as)) {
        return Some(item.name);
    }
    let names = || items.iter().map(|item| item.name);
    let Some(stem) = typed.strip_suffix('*') else { return config::closest(typed, names()) };
    let start = config::closest(stem, names().map(|name| &name[..name.floor_char_boundary(stem.len())]))?;
    names().find(|name| name.starts_with(start))
}

/// `db_{get,put}` as `db_get` and `db_put`, so that one good alternative does not hide a slip in another.
fn alternatives(pattern: &str) -> Vec<String> {
    let split = || {
        let (head, rest) = pattern.split_once('{')?;
        let (choices, tail) = rest.split_once('}')?;
        let is_simple = !pattern.contains(['\\', '[']) && !rest.contains('{');
        let choices: Vec<_> = choices.split(',').map(|choice| [head, choice, tail].concat()).collect();
        (is_simple && choices.len() <= MAX_ALTERNATIVES).then_some(choices)
    };
    split().unwrap_or_else(|| vec![pattern.into()])
}
