//! Reviews and approves the tools of a running gateway.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use audit::{Outcome, OutcomeKind, Recorded};
use futures_util::future::try_join_all;
use gateway::{
    Control, Operator,
    manifest::{Offer, edit_lock, read_lock},
};
use policy::manifest::{Change, Finding, Manifest, Tool, redact, scan, visible};
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use utoipa::ToSchema;

use crate::{Problem, problem::blocking};

/// How the tools on offer differ from the lock.
#[derive(Debug, Serialize, ToSchema)]
pub struct Review {
    /// Whether there is a lock. Without one, every tool is served, and shows as added.
    pub locked: bool,
    /// Why the lock is unusable, which withholds every tool.
    pub error: Option<String>,
    /// The pending changes. A tool that callers' sessions define differently has one for each definition.
    #[schema(value_type = Vec<Object>)]
    pub items: Vec<Change>,
    /// Always null: the list is whole.
    pub next: Option<String>,
    /// What the scan finds in every tool on offer, approved or not. Worst first.
    #[schema(value_type = Vec<Object>)]
    pub findings: Vec<Finding>,
}

/// One change, by the digest of the definition that was shown.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Approval {
    pub upstream: String,
    pub tool: String,
    /// The digest of the new definition, or null for a removal.
    pub digest: Option<String>,
}

/// A tool that a personal upstream has listed to some caller.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct CallersTool {
    pub upstream: String,
    /// The whole definition, as JSON.
    pub definition: String,
}

/// What personal upstreams have listed to their callers, with the latest list's tools first.
pub(crate) fn callers_tools(gateway: &Control) -> Vec<CallersTool> {
    let config = gateway.config();
    let offers = gateway.offers();
    let personal = offers.iter().filter(|it| config.upstreams.get(&it.upstream).is_some_and(|it| it.lists_by_caller()));
    let tools = personal.flat_map(Offer::all);
    tools.map(|(upstream, tool)| CallersTool { upstream: upstream.into(), definition: tool.to_json() }).collect()
}

/// Compares the tools that the gateway's upstreams offer with the lock, and scans them.
pub async fn review(gateway: &Arc<Control>) -> Result<Review, Problem> {
    let gateway = gateway.clone();
    blocking(move || {
        let status = gateway.status().manifest;
        let offers = gateway.offers();
        let config = gateway.config();
        let items = pending(&config, &read_lock(&config).ok().flatten().unwrap_or_default(), &offers);
        let findings = scan(offers.iter().flat_map(Offer::all));
        Ok(Review { locked: status.locked, error: status.error, items, next: None, findings })
    })
    .await
}

/// Approves all of `approvals` or none, and returns once the gateway serves them. Each leaves an audit row.
/// The first lock must cover every tool, since it withholds the rest.
pub async fn approve(gateway: &Arc<Control>, approvals: Vec<Approval>, by: Operator<'_>) -> Result<(), Problem> {
    crate::registry::check_is_alone(gateway, "toolweir.lock")?;
    if approvals.is_empty() {
        return Err(Problem::bad_request("`items` names no change to approve"));
    }
    let writer = gateway.clone();
    let actor = by.actor.to_owned();
    let address = by.address.to_owned();
    blocking(move || {
        let config = writer.config();
        let offers = writer.offers();
        let mut rows = Vec::new();
        let written = edit_lock(&config, |lock, exists| {
            let changes = apply(lock, pending(&config, lock, &offers), &offers, &approvals)?;
            let is_left_out = |(upstream, tool): (&str, &Tool)| lock.get(upstream, tool.name()).is_none();
            if !exists && offers.iter().flat_map(Offer::all).any(is_left_out) {
                return Err(Problem::conflict(
                    "there is no lock yet, and the first withholds what it lacks: approve every tool",
                ));
            }
            let by = Operator { actor: &actor, address: &address };
            let recorded = Handle::current().block_on(try_join_all(changes.iter().map(|it| record(&writer, by, it))));
            rows = recorded.map_err(|error| {
                Problem::unavailable(format_args!("the approval cannot be recorded, so it was not made: {error}"))
            })?;
            Ok(())
        });
        let kind = if written.is_ok() { OutcomeKind::Ok } else { OutcomeKind::Failed };
        rows.into_iter().for_each(|row| row.complete(&Outcome { kind, ..Outcome::default() }));
        written
    })
    .await?;
    gateway.reloader.reload().await;
    Ok(())
}

fn pending(config: &config::Config, lock: &Manifest, offers: &[Offer]) -> Vec<Change> {
    let offered = || offers.iter().flat_map(Offer::all);
    let names: BTreeSet<_> = offered().map(|(upstream, tool)| (upstream, tool.name())).collect();
    let complete: BTreeSet<_> = offers.iter().filter(|offer| offer.is_complete).map(|offer| &*offer.upstream).collect();
    let is_gone = |&(upstream, tool): &(&str, &Tool)| {
        !config.upstreams.contains_key(upstream)
            || (complete.contains(upstream) && !names.contains(&(upstream, tool.name())))
    };
    let removed = lock.tools().filter(is_gone).map(|(upstream, tool)| Change::between(upstream, Some(tool), None));
    let others =
        offered().map(|(upstream, tool)| Change::between(upstream, lock.get(upstream, tool.name()), Some(tool)));
    let mut changes: Vec<_> = others.chain(removed).flatten().collect();
    changes.sort_by(|a, b| (&a.upstream, &a.tool).cmp(&(&b.upstream, &b.tool)));
    changes
}

/// Writes the approved changes into `lock`, and returns them. An approval of what the lock already has is skipped.
fn apply(
    lock: &mut Manifest,
    pending: Vec<Change>,
    offers: &[Offer],
    approvals: &[Approval],
) -> Result<Vec<Change>, Problem> {
    let key = |change: &Change| (change.upstream.clone(), change.tool.clone(), change.digest.map(|it| it.to_string()));
    let mut pending: HashMap<_, _> = pending.into_iter().map(|change| (key(&change), change)).collect();
    let tools: HashMap<_, _> = offers.iter().flat_map(Offer::all).map(|(_, tool)| (tool.digest(), tool)).collect();
    let mut made = Vec::new();
    for Approval { upstream, tool, digest } in approvals {
        let Some(change) = pending.remove(&(upstream.clone(), tool.clone(), digest.clone())) else {
            if lock.get(upstream, tool).map(|tool| tool.digest().to_string()) == *digest {
                continue;
            }
            let upstream = visible(upstream);
            let tool = visible(tool);
            return Err(Problem::conflict(format!(
                "`{tool}` of {upstream} is not on offer with that digest: review it again"
            )));
        };
        match change.digest.and_then(|digest| tools.get(&digest)) {
            Some(&tool) => lock.insert(upstream, tool.clone()),
            None => lock.remove(upstream, tool),
        }
        made.push(change);
    }
    Ok(made)
}

async fn record(gateway: &Control, by: Operator<'_>, change: &Change) -> Result<Recorded, audit::Unavailable> {
    let digest = change.digest.map(|digest| format!(", digest {digest}")).unwrap_or_default();
    let detail =
        format!("{} {} ({}){digest}", change.status.as_str(), visible(&redact(&change.tool)), change.grade.as_str());
    gateway.changes.begin(by, "manifest/approve", &change.upstream, &detail).await
}
