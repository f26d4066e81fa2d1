//! A change made through a running gateway, which puts it in force and audits it.

use std::sync::Arc;

use config::Config;
use gateway::{Control, Operator};

use super::{Applied, Change, Probe, Registry, Settings};
use crate::Problem;

/// Makes the change, and returns once it is in force and audited. It goes through even if the caller stops waiting.
pub(crate) async fn change(gateway: &Arc<Control>, by: Operator<'_>, change: Change) -> Result<Applied, Problem> {
    // A leaked key must be stopped whatever else is wrong.
    let is_revocation = matches!(change, Change::Revoke { .. });
    if !is_revocation {
        check_is_alone(gateway, "toolweir.toml")?;
    }
    if gateway.changes.is_refusing() && !is_revocation {
        return Err(Problem::unavailable("the audit log cannot record the change, so nothing was changed"));
    }
    let gateway = gateway.clone();
    let actor = by.actor.to_owned();
    let address = by.address.to_owned();
    let task = async move {
        let method = change.method();
        let upstream = change.upstream().to_owned();
        let edit = move |config: &Config| Registry::of(config).apply(change);
        let (applied, reloaded) = gateway.reloader.reload_after(edit).await.map_err(Problem::internal)?;
        let applied = applied?;
        let has_spread = gateway.spread().await;
        // More than one entry changes when they share a secret, or when someone has edited the file at that moment.
        let others = reloaded.changes.filter(|changes| changes.contains(", ")).map(|all| format!(" (in all: {all})"));
        let detail = applied.summary.clone() + &others.unwrap_or_default();
        let by = Operator { actor: &actor, address: &address };
        let recorded = gateway.changes.record(by, &method, &upstream, &detail).await;
        recorded.map_err(|error| Problem::unavailable(format!("the change is made, but was not recorded: {error}")))?;
        match reloaded.error.filter(|_| !is_revocation) {
            None if !has_spread => Err(Problem::unavailable(
                "the key is revoked on this replica only, until Valkey is back: revoke it on each of the others now",
            )),
            Some(error) => Err(Problem::unavailable(format!("the change is saved, but not in force: {error}"))),
            None => Ok(applied),
        }
    };
    tokio::spawn(task).await.map_err(Problem::internal)?
}

/// Tests an upstream's connection. Unsaved settings can run a command or send a secret somewhere new, so their test is
/// audited before it begins.
pub(crate) async fn test(
    gateway: &Control,
    by: Operator<'_>,
    name: &str,
    unsaved: Option<Settings>,
) -> Result<Probe, Problem> {
    if let Some(settings) = &unsaved {
        let names: Vec<_> = settings.keys().map(String::as_str).collect();
        let detail = format!("asked for a test of unsaved settings: {}", names.join(", "));
        let recorded = gateway.changes.record(by, "upstreams/test", name, &detail).await;
        recorded.map_err(|error| Problem::unavailable(format!("the test cannot be recorded: {error}")))?;
    }
    Registry::of(&gateway.config()).test(name, unsaved).await
}

/// Refuses to edit `file` on a replica: the edit would look done while the others went on as before, and the next
/// rollout would undo it.
pub(crate) fn check_is_alone(gateway: &Control, file: &str) -> Result<(), Problem> {
    gateway.config().cluster.as_ref().map_or(Ok(()), |_| {
        Err(Problem::conflict(format_args!(
            "this gateway is one replica of a cluster, and would change only its own {file}, so nothing was changed. \
             Edit the file that you give to all replicas"
        )))
    })
}
