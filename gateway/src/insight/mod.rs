//! What the audit log says about a configuration: what a change would have done, and what nobody uses.
//!
//! The store sums its rows by caller, target and verdict, so each such group is decided once, by `admission`. `asked`
//! turns a row's target back into a request, and `suspects` its caller into credentials. `replay` decides a group,
//! `what_if` and `unused` report, and `last_used` needs no decision.

mod asked;
mod last_used;
mod replay;
mod suspects;
mod unused;
mod what_if;

use std::{collections::BTreeMap, sync::Arc};

use audit::Renamed;
use config::{Config, Name};
use foldhash::HashMap;
use mcp::ListKind;
use people::{Person, PersonalKey};
use policy::Policy;

pub use self::{
    last_used::LastUsed,
    replay::Fate,
    unused::{Idle, IdleKind, Narrower, Unused},
    what_if::{Difference, Proposal, WhatIf},
};
use crate::catalog::{Catalog, Lock, lock::LockError};

/// How a personal key's name starts in a row.
const PERSONAL: &str = "personal:";

#[derive(Debug, thiserror::Error)]
pub enum HistoryError {
    #[error(transparent)]
    Audit(#[from] audit::Error),
    #[error(transparent)]
    Store(#[from] store::Error),
    #[error(transparent)]
    Lock(#[from] LockError),
}

/// The audit log, with the configuration in force and the people who have signed in. Its functions block.
pub struct History {
    log: audit::Store,
    current: Rules,
    people: HashMap<String, Person>,
    /// By owner and name.
    personal_keys: HashMap<(String, String), PersonalKey>,
}

impl History {
    /// `config` has the stored keys, and the mirror of `store` is filled.
    pub fn new(log: audit::Store, config: Arc<Config>, store: Option<&store::Store>) -> Result<Self, HistoryError> {
        let (mut people, mut personal_keys) = (HashMap::default(), HashMap::default());
        if let Some((oauth, store)) = config.oauth.as_ref().filter(|oauth| oauth.sign_in.is_some()).zip(store) {
            let known = store.peek_all::<Person>()?.into_iter().map(|found| found.record);
            people.extend(known.filter(|it| it.is_from(&oauth.trust.issuer)).map(|it| (it.subject.clone(), it)));
            let keys = store.peek_all::<PersonalKey>()?.into_iter().map(|found| found.record);
            personal_keys.extend(keys.map(|key| ((key.subject.clone(), key.name.clone()), key)));
        }
        let lock = Lock::at_start(&config)?;
        Ok(Self { log, current: Rules::new(config, &lock), people, personal_keys })
    }
}

/// A configuration as a gateway would have it in force, with the saved catalogs.
struct Rules {
    config: Arc<Config>,
    policy: Policy,
    /// Of the enabled upstreams.
    catalogs: BTreeMap<Name, Catalog>,
}

impl Rules {
    fn new(config: Arc<Config>, lock: &Lock) -> Self {
        let load = |upstream: &Arc<config::Upstream>| {
            (upstream.name.clone(), Catalog::load(&config.server.data_dir, upstream, lock.approved(&upstream.name)))
        };
        Self { policy: Policy::new(&config, None), catalogs: config.enabled_upstreams().map(load).collect(), config }
    }
}

/// The tools and prompts that agents see under an alias or a shortened name, by the saved catalogs.
pub fn renamed(config: &Config) -> Vec<Renamed> {
    let of = |upstream: &Arc<config::Upstream>| {
        renamed_in(upstream, &Catalog::load(&config.server.data_dir, upstream, None))
    };
    config.upstreams.values().flat_map(of).collect()
}

pub(crate) fn renamed_in(upstream: &config::Upstream, catalog: &Catalog) -> Vec<Renamed> {
    let lists = [ListKind::Tools, ListKind::Prompts].into_iter().filter_map(|kind| catalog.lists.get(kind));
    let listed = lists.flat_map(|list| &list.items).map(|item| &*item.name);
    let renamed = listed.chain(upstream.aliases.keys().map(|name| &**name)).filter_map(|tool| {
        let exposed = policy::exposed_name(&upstream.name, &upstream.aliases, tool);
        let is_plain = exposed == format!("{}__{tool}", upstream.name);
        (!is_plain).then(|| Renamed { exposed, upstream: upstream.name.to_string(), tool: tool.into() })
    });
    renamed.collect()
}

fn non_empty(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.into())
}
