//! Adds and removes the faults of drills and behaviour tests.

use std::time::Duration;

use policy::{FaultId, FaultSpec};
use serde_json::json;

use crate::check::{
    evidence::{EvidenceLog, Stop, require},
    file::DEFAULT_CLIENT,
    run::{Run, unavailable, within},
};

/// A fault outlives its drill or test by this much if we die without the chance to remove it.
pub const TTL_MARGIN: Duration = Duration::from_secs(5);
/// The time allowed for adding or removing a fault, however short the file's timeout is.
const ADMIN_TIMEOUT: Duration = Duration::from_secs(10);

/// The names of the gateway's upstreams. If it takes no faults, the check is not run.
pub async fn upstreams_in_chaos_mode(run: &Run<'_>) -> Result<Vec<String>, Stop> {
    let status = run.bounded(run.timeout(), run.admin()?.status()).await;
    let status = status.map_err(|stop| stop.as_blocker("the admin API"))?.map_err(unavailable)?;
    if !status.chaos {
        return Err(Stop::NotRun("chaos mode is off: set `enabled = true` under [chaos]".into()));
    }
    Ok(status.gateway.upstreams.iter().map(|upstream| upstream.name.to_string()).collect())
}

pub async fn add(run: &Run<'_>, log: &EvidenceLog<'_>, spec: &FaultSpec) -> Result<FaultId, Stop> {
    // An interrupt must not cut this short, or a fault could be added whose id we never learn, and so cannot remove.
    let added = within(ADMIN_TIMEOUT, run.admin()?.add_fault(spec)).await;
    let fault = added.map_err(|stop| stop.as_blocker("the admin API"))?.map_err(unavailable)?;
    log.note("fault", format_args!("added {} {}", fault.id, json!(spec)));
    Ok(fault.id)
}

/// Adds a fault that strikes only the checklist's `key`.
pub async fn add_for_key(run: &Run<'_>, log: &EvidenceLog<'_>, key: &str, spec: FaultSpec) -> Result<FaultId, Stop> {
    // A fault on an upstream that is not there would let a test pass that it never put to the proof.
    let upstreams = upstreams_in_chaos_mode(run).await?;
    let upstream = spec.upstream.as_deref().unwrap_or_default();
    let hint = config::name_hint(upstream, upstreams.iter().map(String::as_str));
    require!(upstreams.iter().any(|name| name == upstream), "the gateway has no upstream `{upstream}`{hint}");
    // The row of any request tells what the gateway calls the key.
    let marker_log = run.log();
    let reply = run.connection(key, DEFAULT_CLIENT)?.request(run, &marker_log, "tools/list", json!({})).await?;
    reply.result()?;
    let row = run.row(&marker_log, &reply).await;
    let row = row.map_err(|stop| stop.as_blocker("the admin API may be another gateway's"))?;
    if row.person().is_some() {
        return Err(Stop::NotRun("a fault cannot select one person: use an agent's key".into()));
    }
    let name =
        row.key.ok_or_else(|| Stop::NotRun("the test has no key, so the fault would strike every caller".into()))?;
    add(run, log, &FaultSpec { key: Some(globset::escape(&name)), ..spec }).await
}

pub async fn remove(run: &Run<'_>, log: &EvidenceLog<'_>, fault: &FaultId) -> Result<(), Stop> {
    let removed = within(ADMIN_TIMEOUT, run.admin()?.remove_fault(fault)).await;
    if let Err(stop) = removed.and_then(|outcome| outcome.map_err(unavailable)) {
        return Err(Stop::Failed(format!("the fault {fault} stays until it expires: {}", stop.why())));
    }
    log.note("fault", format_args!("removed {fault}"));
    Ok(())
}
