//! What would happen to a call, worked out from a configuration and the saved catalog. Nothing is sent or recorded.

use config::{Access, Config, Name};
use jiff::Timestamp;
use mcp::ListKind;
use policy::{Action, ArgumentError, Decision, Finding, Kind, Policy};
use serde::Serialize;

use crate::{
    catalog::{Catalog, Entry, Lock},
    refusal::Reason,
};

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ExplainError(String);

#[derive(Debug, Serialize)]
pub struct Explained {
    pub key: Name,
    pub upstream: Name,
    /// The upstream's own name for it.
    pub tool: String,
    /// `read` or `write`.
    pub access: &'static str,
    /// Whether the upstream last listed the tool. `None` if it was never seen, and then `access` is a guess.
    pub listed: Option<bool>,
    pub allowed: bool,
    /// That allows it, or comes closest.
    pub grant: Option<Name>,
    /// As in an audit row.
    pub reason: Option<&'static str>,
    pub detail: Option<String>,
    /// What each of the key's grants says.
    pub grants: Vec<Finding>,
}

/// `tool` is a name on `/mcp`, or an upstream's own name if only one upstream has it. `arguments` is raw JSON.
pub fn explain(config: &Config, key: &str, tool: &str, arguments: Option<&str>) -> Result<Explained, ExplainError> {
    let policy = Policy::new(config, None);
    let caller = policy.key(key).ok_or_else(|| unknown("key", key, config.keys.keys()))?;
    let (upstream, bare) = locate(config, tool)?;
    let lock = Lock::at_start(config).map_err(|error| ExplainError(error.to_string()))?;
    let catalog = Catalog::load(&config.server.data_dir, upstream, lock.approved(&upstream.name));
    let shelf = catalog.shelves.get(ListKind::Tools);
    let entry = shelf.and_then(|shelf| shelf.by_exposed(tool).or_else(|| shelf.by_name(bare)));
    let unaliased = upstream.aliases.iter().find(|(_, alias)| &***alias == bare).map_or(bare, |(own, _)| own);
    let name = entry.map_or(unaliased, |entry| &entry.name);
    let access = match (entry, shelf) {
        (Some(Entry { kind: Kind::Tool { access }, .. }), _) => *access,
        (_, Some(_)) => Access::Read,
        (_, None) => policy::access(upstream, name, false, false),
    };

    let explanation = caller.explain(Action { upstream: &upstream.name, kind: Kind::Tool { access }, name, arguments });
    let misfit = || match entry?.schema.as_ref()?.check(Some(arguments?)) {
        Err(ArgumentError::Invalid(problem)) => Some(problem),
        Ok(()) | Err(ArgumentError::Unchecked(_)) => None,
    };
    let (grant, reason, detail) = match (policy.refresh(caller, Timestamp::now()), explanation.decision) {
        (Err(denial), _) | (_, Decision::Deny(denial)) => (denial.grant, Some(denial.reason.as_str()), denial.detail),
        (_, Decision::Allow(permit)) => {
            let (reason, detail) = if shelf.is_some() && entry.is_none() {
                (Some(Reason::UnknownName.shown().name), None)
            } else if entry.is_some_and(|entry| entry.is_withheld) {
                (Some(policy::Reason::NotApproved.as_str()), None)
            } else {
                misfit().map(|problem| ("invalid_arguments", problem)).unzip()
            };
            (Some(permit.grant().clone()), reason, detail)
        }
    };
    Ok(Explained {
        key: key.into(),
        upstream: upstream.name.clone(),
        tool: name.into(),
        access: access.as_str(),
        listed: shelf.map(|_| entry.is_some()),
        allowed: reason.is_none(),
        grant,
        reason,
        detail,
        grants: explanation.grants,
    })
}

/// The tool's upstream, and its name less the prefix.
fn locate<'a>(config: &'a Config, tool: &'a str) -> Result<(&'a config::Upstream, &'a str), ExplainError> {
    if let Some((prefix, bare)) = tool.split_once("__") {
        let upstream =
            config.upstreams.get(prefix).ok_or_else(|| unknown("upstream", prefix, config.upstreams.keys()))?;
        let disabled = || ExplainError(format!("the upstream `{prefix}` is disabled, so no key can call its tools"));
        return upstream.enabled.then_some((&**upstream, bare)).ok_or_else(disabled);
    }
    let mut offering = config.enabled_upstreams().filter(|upstream| {
        let catalog = Catalog::load(&config.server.data_dir, upstream, None);
        catalog.shelves.get(ListKind::Tools).is_some_and(|shelf| shelf.by_name(tool).is_some())
    });
    match (offering.next(), offering.next()) {
        (Some(only), None) => Ok((only, tool)),
        _ => Err(ExplainError(format!("name the tool with its upstream, as UPSTREAM__{tool}"))),
    }
}

fn unknown<'a>(what: &str, typed: &str, names: impl Iterator<Item = &'a Name>) -> ExplainError {
    // The name is not repeated, since it may be a key's secret given by mistake.
    ExplainError(match config::closest(typed, names.map(|name| &**name)) {
        Some(close) => format!("no {what} has that name; did you mean `{close}`?"),
        None => format!("no {what} has that name in the configuration"),
    })
}
