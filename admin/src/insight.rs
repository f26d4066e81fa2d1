//! `audit what-if` and `audit unused`, for the API, the console and commands. The gateway's [`History`] does the work.

use std::sync::Arc;

use audit::Filter;
use config::{Config, Draft, Secrets, Settings};
use gateway::{Difference, Fate, History, HistoryError, Idle, IdleKind, Narrower, Proposal, Unused, WhatIf};
use http::StatusCode;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use crate::{
    Problem, human,
    problem::blocking,
    registry::{Kind, Registry},
    state::Admin,
};

/// How far back each looks, unless told otherwise.
pub const WHAT_IF_SINCE: &str = "7d";
pub const UNUSED_SINCE: &str = "30d";

/// The settings that decide access. None of them can name a secret, a variable or a file.
const ACCESS_TABLES: [&str; 3] = ["grants", "keys", "anonymous"];
const OAUTH_ACCESS: [&str; 7] = ["grants", "scopes", "groups", "rate_limit", "issuer", "audience", "claims"];
const UPSTREAM_ACCESS: [&str; 4] = ["enabled", "read_tools", "write_tools", "aliases"];

/// Each question holds a core and much memory for a second or so.
static TURNS: Semaphore = Semaphore::const_new(2);

/// One gateway's audit log, with what it takes to read it.
pub struct Evidence {
    pub log: audit::Store,
    /// In force, with the stored keys.
    pub config: Arc<Config>,
    /// Where people are kept, with its mirror filled.
    pub store: Option<store::Store>,
}

impl Admin {
    pub fn evidence(&self) -> Evidence {
        Evidence { log: self.store.clone(), config: self.gateway.config(), store: Some(self.gateway.store.clone()) }
    }
}

impl Evidence {
    pub async fn what_if(self, proposal: Proposal, mut filter: Filter) -> Result<WhatIf, Problem> {
        default_since(&mut filter, WHAT_IF_SINCE)?;
        self.ask(move |history| Ok(history.what_if(proposal, filter)?)).await
    }

    pub async fn unused(self, since: Timestamp) -> Result<Unused, Problem> {
        // This ships what a stopped gateway has left in its journal.
        self.log.warning().await;
        let latest = self.log.latest().await?;
        let registry = Registry::of(&self.config);
        self.ask(move |history| {
            let mut unused = history.unused(since, &latest)?;
            let entries = registry.list(Kind::Grant)?;
            // One that has left the file since it was put in force has no condition to carry over.
            unused.narrower.retain(|narrower| entries.iter().any(|entry| entry.name() == narrower.grant));
            for narrower in &mut unused.narrower {
                let mut entry = entries.iter().find(|it| it.name() == narrower.grant).cloned().unwrap_or_default();
                entry.0.extend(narrower_settings(narrower));
                narrower.toml = entry.to_toml(Kind::Grant)?.trim_start().into();
            }
            Ok(unused)
        })
        .await
    }

    async fn ask<T: Send + 'static>(
        self,
        question: impl FnOnce(&History) -> Result<T, Problem> + Send + 'static,
    ) -> Result<T, Problem> {
        let turn = TURNS.acquire().await.map_err(Problem::internal)?;
        blocking(move || {
            let _turn = turn;
            question(&History::new(self.log, self.config, self.store.as_ref())?)
        })
        .await
    }
}

/// Gives the filter a start if it has none, and returns it.
pub fn default_since(filter: &mut Filter, ago: &str) -> Result<Timestamp, audit::Error> {
    if filter.since.is_none() {
        filter.set("since", ago)?;
    }
    Ok(filter.since.unwrap_or_default())
}

/// A null removes a setting.
fn narrower_settings(narrower: &Narrower) -> Settings {
    let Narrower { upstreams, tools, prompts, resources, access, .. } = narrower;
    let lists = [("upstreams", upstreams), ("tools", tools), ("prompts", prompts), ("resources", resources)];
    let lists = lists.into_iter().map(|(name, list)| (name.into(), json!((!list.is_empty()).then_some(list))));
    lists.chain([("access".into(), access.as_str().into())]).collect()
}

impl From<HistoryError> for Problem {
    fn from(error: HistoryError) -> Self {
        match error {
            HistoryError::Audit(error) => error.into(),
            HistoryError::Store(error) => error.into(),
            HistoryError::Lock(error) => error.into(),
        }
    }
}

fn only(table: Option<&Value>, names: &[&str]) -> Settings {
    names.iter().filter_map(|name| Some(((*name).into(), table?.get(name)?.clone()))).collect()
}

/// The part of a whole file that decides access, which is all that a gateway elsewhere is sent.
pub fn access_settings(file: Settings) -> Settings {
    let file = Value::from(file);
    let mut settings = only(Some(&file), &ACCESS_TABLES);
    settings.extend(file.get("oauth").map(|oauth| ("oauth".into(), only(Some(oauth), &OAUTH_ACCESS).into())));
    let upstreams = file["upstreams"].as_object().into_iter().flatten();
    let upstreams = upstreams.map(|(name, upstream)| (name.as_str(), only(Some(upstream), &UPSTREAM_ACCESS)));
    settings.insert("upstreams".into(), upstreams.collect());
    settings
}

/// The gateway's own file, with the access settings of `proposed` in the place of its own. Nothing is written.
pub(crate) fn with_access_of(config: &Config, proposed: Settings) -> Result<Config, Problem> {
    let proposed = Value::from(access_settings(proposed));
    let overlaid = |own: &Value, proposed: &Value, names: &[&str]| {
        let mut table = own.as_object().cloned().unwrap_or_default();
        table.retain(|name, _| !names.contains(&name.as_str()));
        table.extend(only(Some(proposed), names));
        table
    };
    let change = |draft: &mut Draft| {
        let own = Value::from(draft.settings());
        let mut file = overlaid(&own, &proposed, &ACCESS_TABLES);
        let oauth = file.remove("oauth").zip(proposed.get("oauth"));
        file.extend(oauth.map(|(own, proposed)| ("oauth".into(), overlaid(&own, proposed, &OAUTH_ACCESS).into())));
        // A new upstream is never reached, so any address will do.
        let new = json!({"url": "https://upstream.invalid/mcp"});
        let upstreams = proposed["upstreams"].as_object().into_iter().flatten().map(|(name, proposed)| {
            (name.as_str(), overlaid(own["upstreams"].get(name).unwrap_or(&new), proposed, &UPSTREAM_ACCESS))
        });
        file.insert("upstreams".into(), upstreams.collect());
        draft.replace(&file);
        Ok(())
    };
    config::preview(&config.path, Secrets::Optional, change).map_err(|error| match Problem::from(error) {
        // Its own mistakes come with lines of the file, which a viewer may not read.
        problem if problem.status_code() == StatusCode::CONFLICT => {
            Problem::conflict("the gateway's own configuration file must be corrected first")
        }
        problem => problem,
    })
}

/// The answer in one sentence.
pub fn headline(what_if: &WhatIf) -> String {
    let WhatIf { calls, denied, held, allowed, undecided, .. } = *what_if;
    let counts = [
        (denied, "would be denied"),
        (held, "would be held"),
        (allowed, "would be allowed"),
        (undecided, "cannot be decided"),
    ];
    let parts =
        counts.iter().filter(|(count, _)| *count > 0).map(|(count, how)| format!("{} {how}", human::grouped(*count)));
    let of = format!("{} call{}", human::grouped(calls), if calls == 1 { "" } else { "s" });
    match parts.collect::<Vec<_>>().as_slice() {
        _ if calls == 0 => "There was no call to decide again.".into(),
        [] => format!("Of {of}, none would be decided differently."),
        [only] => format!("Of {of}, {only}."),
        [first @ .., last] => format!("Of {of}, {} and {last}.", first.join(", ")),
    }
}

pub fn caller(line: &Difference) -> String {
    match (&line.key, &line.actor) {
        (Some(key), Some(owner)) if key.starts_with("personal:") => format!("{owner}/{key}"),
        (key, actor) => key.as_deref().or(actor.as_deref()).unwrap_or("(anonymous)").into(),
    }
}

/// The tool, or else the method with its subject.
pub fn subject(line: &Difference) -> String {
    if line.method == "tools/call" { line.tool.clone() } else { format!("{}:{}", line.method, line.tool) }
}

pub fn why(line: &Difference) -> String {
    let why = match (&line.detail, &line.reason, &line.grant) {
        (Some(detail), ..) => detail.clone(),
        (_, Some(reason), Some(grant)) => format!("{reason}, closest is {grant}"),
        (_, Some(reason), None) => reason.clone(),
        (_, None, grant) => format!("by {}", grant.as_deref().unwrap_or_default()),
    };
    if line.already { format!("{why} (already so)") } else { why }
}

pub fn would_be(line: &Difference) -> &'static str {
    line.would_be.map_or("undecided", Fate::as_str)
}

pub fn idle_kind(idle: &Idle) -> &'static str {
    match idle.kind {
        IdleKind::Key => "key",
        IdleKind::Person => "person",
        IdleKind::PersonalKey => "personal-key",
        IdleKind::Grant => "grant",
        IdleKind::WriteAccess => "write-access",
    }
}
