//! The listed definitions, scanned and compared with a lock.

use std::{collections::HashMap, path::Path, sync::Arc};

use mcp::{Document, Edits, ListKind, json};
use policy::manifest::{self, Change, Detail, Manifest, Severity, Tool};

use crate::check::{
    connection::{Listing, name_of},
    evidence::{EvidenceLog, Stop, Verdict, require_none, run_blocking},
    run::Run,
};

/// The gateway's built-in tool, which no lock lists.
pub const BUILT_IN: &str = "list_toolsets";

/// The upstream that a name on a gateway's `/mcp` belongs to, and the rest of the name.
pub fn split(name: &str) -> (&str, &str) {
    name.split_once("__").filter(|(_, rest)| !rest.is_empty()).unwrap_or(("", name))
}

/// Scans the definitions for poisoning. Medium findings are only noted; a high one fails the check.
pub async fn scan(listed: Arc<Listing>, log: &EvidenceLog<'_>) -> Verdict {
    let scanned = run_blocking(move || {
        let mut tools = Vec::new();
        for item in &listed.items {
            let (upstream, name) = split(name_of(item));
            tools.push((upstream, named(&serde_json::to_string(item).unwrap_or_default(), name)?));
        }
        Ok(manifest::scan(tools.iter().map(|(upstream, tool)| (*upstream, tool))))
    });
    let findings = scanned.await?;
    let mut high = Vec::new();
    for finding in findings.iter().filter(|finding| finding.detection.severity > Severity::Low) {
        let detection = &finding.detection;
        let prefix = if finding.upstream.is_empty() { "" } else { "__" };
        let tool = [&finding.upstream, prefix, &finding.tool].concat();
        let severity = detection.severity.as_str();
        log.note(
            "found",
            format_args!("{severity}: {tool}: {} {}: {}", finding.path, detection.message, detection.excerpt),
        );
        high.extend((detection.severity == Severity::High).then(|| format!("{tool} ({})", detection.kind.as_str())));
    }
    require_none("high findings", high).map(|()| String::new())
}

/// Fails unless the listed tools are those of the lock at `path`.
pub async fn compare(run: &Run<'_>, log: &EvidenceLog<'_>, path: &Path) -> Verdict {
    let lock = config::read_text(path).map_err(|error| error.to_string());
    let lock = lock.and_then(|text| Manifest::parse(&text).map_err(|error| error.to_string()));
    let lock = lock.map_err(|why| Stop::NotRun(format!("{} cannot be read: {why}", path.display())))?;
    // The list is fetched again as raw text, since a number that is written another way counts as a change.
    let listing = run.bounded(run.timeout(), Box::pin(run.lister().await?.client.list(ListKind::Tools))).await?;
    let listing = listing.map_err(|failure| Stop::NotRun(format!("the tools could not be listed: {failure}")))?;
    let text =
        |definition: &str, member| Some(Document::shallow(definition).ok()?.root().text_of(member)?.into_owned());
    let mut listed: HashMap<_, _> =
        listing.items.iter().filter_map(|it| Some((text(it.get(), "name")?, it.get()))).collect();
    let is_gateway = listed.remove(BUILT_IN).is_some();
    // One server's tools have no prefix, and are compared with the upstream that is most like it.
    let overlap = |upstream: &&str| lock.tools_of(upstream).filter(|tool| listed.contains_key(tool.name())).count();
    let only = lock.upstreams().max_by_key(overlap).filter(|_| !is_gateway);
    let mut changes = Vec::new();
    let mut unlisted = Vec::new();
    for (upstream, approved) in lock.tools().filter(|(upstream, _)| only.is_none_or(|only| only == *upstream)) {
        let exposed = policy::exposed_name(upstream, &Default::default(), approved.name());
        match listed.remove(if is_gateway { &*exposed } else { approved.name() }) {
            Some(definition) => changes.extend(change(upstream, approved, definition)?),
            None => unlisted.push((upstream, approved)),
        }
    }
    // A tool may be listed under an alias. Only those with its description are compared, as thousands may be left.
    let mut aliases = HashMap::<_, Vec<_>>::new();
    for (name, definition) in &listed {
        aliases.entry((split(name).0.to_owned(), text(definition, "description"))).or_default().push(name.clone());
    }
    for (upstream, approved) in unlisted {
        let is_alias =
            |name: &String| listed.get(name).is_some_and(|it| matches!(change(upstream, approved, it), Ok(None)));
        let alike = aliases.get(&(upstream.to_owned(), text(&approved.to_json(), "description")));
        match alike.and_then(|names| names.iter().find(|name| is_alias(name))) {
            Some(alias) => _ = listed.remove(alias),
            None => changes.extend(Change::between(upstream, Some(approved), None)),
        }
    }
    for (name, definition) in listed {
        let (upstream, name) = only.map_or(split(&name), |only| (only, &name));
        changes.extend(Change::between(upstream, None, Some(&named(definition, name)?)));
    }
    changes.sort_by(|a, b| (&a.upstream, &a.tool).cmp(&(&b.upstream, &b.tool)));
    for (change, detail) in changes.iter().flat_map(|change| change.details.iter().map(move |detail| (change, detail)))
    {
        log.note("found", format_args!("{}: {} {} {}", detail.grade.as_str(), change.tool, detail.path, detail.what));
    }
    let told = |it: &Change| format!("{}/{} {} ({})", it.upstream, it.tool, it.status.as_str(), it.grade.as_str());
    require_none("not as approved", changes.iter().map(told)).map(|()| String::new())
}

fn change(upstream: &str, approved: &Tool, definition: &str) -> Result<Option<Change>, Stop> {
    // A gateway puts the upstream's name into the address of an app's page.
    let is_routing = |detail: &Detail| {
        let routed = detail.before.as_ref().map(|before| before.replace("\"ui://", &format!("\"ui://{upstream}/")));
        routed != detail.before && routed == detail.after
    };
    let change = Change::between(upstream, Some(approved), Some(&named(definition, approved.name())?));
    Ok(change.filter(|change| !change.details.iter().all(is_routing)))
}

/// A definition under its upstream's own name for it.
fn named(definition: &str, name: &str) -> Result<Tool, Stop> {
    let unreadable = |why: String| Stop::Failed(format!("the definition of {name:?} cannot be read: {why}"));
    let document = Document::shallow(definition).map_err(|it| unreadable(it.to_string()))?;
    let mut edits = Edits::new();
    edits.set(document.root(), "name", json::quote(name));
    Tool::parse(&edits.apply(document.root())).map_err(|it| unreadable(it.to_string()))
}
