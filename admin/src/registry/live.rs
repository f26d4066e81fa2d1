//! A change made through a running gateway, which puts it in force and audits it.

use std::sync::Arc;

use config::Config;
use gateway::{Control, Operator};

use super::{Applied, Change, Kind, Probe, Registry, Settings, Tester, stored_keys};
use crate::Problem;

/// Makes the change, and returns once it is in force and audited. It goes through even if the caller stops waiting.
pub(crate) async fn change(gateway: &Arc<Control>, by: Operator<'_>, change: Change) -> Result<Applied, Problem> {
    // A leaked key must be stopped whatever else is wrong.
    let is_revocation = matches!(change, Change::Revoke { .. });
    let is_for_store = stored_keys::takes(&gateway.config(), &change);
    if !is_revocation && !is_for_store {
        check_is_alone(gateway, "toolweir.toml").map_err(|refusal| advise(refusal, &gateway.config(), &change))?;
    }
    if gateway.changes.is_refusing() && !is_revocation {
        return Err(Problem::unavailable("the audit log cannot record the change, so nothing was changed"));
    }
    let gateway = gateway.clone();
    let actor = by.actor.to_owned();
    let address = by.address.to_owned();
    let task = async move {
        let by = Operator { actor: &actor, address: &address };
        if is_for_store { change_store(&gateway, by, change).await } else { change_file(&gateway, by, change).await }
    };
    tokio::spawn(task).await.map_err(Problem::internal)?
}

fn not_recorded(error: audit::Unavailable) -> Problem {
    Problem::unavailable(format!("the change is made, but was not recorded: {error}"))
}

async fn change_store(gateway: &Control, by: Operator<'_>, change: Change) -> Result<Applied, Problem> {
    let method = change.method();
    let (applied, settings) = stored_keys::apply(gateway, change).await?;
    gateway.changes.record_settings(by, &method, "", &applied.summary, &settings).await.map_err(not_recorded)?;
    Ok(applied)
}

async fn change_file(gateway: &Arc<Control>, by: Operator<'_>, change: Change) -> Result<Applied, Problem> {
    let (method, upstream) = (change.method(), change.upstream().to_owned());
    let revoked = matches!(change, Change::Revoke { .. }).then(|| change.name().to_owned());
    let edit = move |config: &Arc<Config>| Registry::of(config).apply(change);
    let (applied, reloaded) = gateway.reloader.reload_after(edit).await.map_err(Problem::internal)?;
    let mut applied = applied?;
    let error = reloaded.error.clone();
    let record = reloaded.record(by, &method, &upstream, &applied.summary);
    let Some(name) = revoked else {
        record.await.map_err(not_recorded)?;
        let not_in_force = |error| Problem::unavailable(format!("the change is saved, but not in force: {error}"));
        return error.map(not_in_force).map_or(Ok(applied), Err);
    };
    let (recorded, is_marked, has_spread) =
        tokio::join!(record, stored_keys::mark_revoked(gateway, &name), gateway.spread());
    recorded.map_err(not_recorded)?;
    let is_marked = is_marked.unwrap_or_else(|problem| {
        applied.warnings.push(format!("the key is on the deny-list, but the store could not be marked: {problem}"));
        false
    });
    if !has_spread && !is_marked {
        return Err(Problem::unavailable(
            "the key is revoked on this replica only, until Valkey is back: revoke it on each of the others now",
        ));
    }
    Ok(applied)
}

/// Adds to a replica's refusal to change a key how it could be done.
fn advise(mut refusal: Problem, config: &Config, change: &Change) -> Problem {
    if change.kind() == Kind::Key {
        refusal.detail += match config.store.url {
            Some(_) => ", which has this key. Only keys that are kept in the store can be changed from here",
            None => ", or set `store.url`: replicas create and change keys in a PostgreSQL database that they share",
        };
    }
    refusal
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
    Registry::of(&gateway.config()).test(name, unsaved, Tester::Gateway(gateway.config(), gateway.store.clone())).await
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
