//! Tests through the public API, and their fixtures.

mod callers;
mod conditions;
mod declared;
mod faults;
mod grants;
mod hurry;
mod leases;
mod lints;
mod memory;
mod names;
mod paths;
mod schemas;

use std::sync::Arc;

use config::{Config, Globs, Grant, Key, KeyHash};
use proptest::test_runner::{Config as Cases, RngSeed};

use crate::{Access, Action, Arguments, Caller, Decision, Denial, Kind, Policy, Schema};

const READ: Kind = Kind::Tool { access: Access::Read };
const WRITE: Kind = Kind::Tool { access: Access::Write };

fn seeded() -> Cases {
    Cases { cases: 128, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Cases::default() }
}

fn globs(patterns: &[&str]) -> Globs {
    Globs::new(patterns).unwrap()
}

/// Read access to all of the upstream `up`.
fn grant(name: &str) -> Grant {
    Grant { name: name.into(), upstreams: globs(&["up"]), ..Grant::default() }
}

fn when(name: &str, source: &str) -> Grant {
    Grant { when: Some(config::Condition::new(source).unwrap()), ..grant(name) }
}

/// Its secret is its name.
fn key(name: &str, grants: &[&str]) -> Key {
    Key {
        name: name.into(),
        hash: KeyHash::of(name),
        actor: Some(format!("{name}@example.com").into()),
        grants: grants.iter().map(|name| (*name).into()).collect(),
        ..Key::default()
    }
}

fn config(grants: impl IntoIterator<Item = Grant>, keys: impl IntoIterator<Item = Key>) -> Config {
    Config {
        grants: grants.into_iter().map(|grant| (grant.name.clone(), Arc::new(grant))).collect(),
        keys: keys.into_iter().map(|key| (key.name.clone(), Arc::new(key))).collect(),
        ..Config::default()
    }
}

/// The key `bot`, holding all of `grants`.
fn caller(grants: impl IntoIterator<Item = Grant>) -> Arc<Caller> {
    let grants: Vec<_> = grants.into_iter().collect();
    let bot = key("bot", &grants.iter().map(|grant| &*grant.name).collect::<Vec<_>>());
    Policy::new(&config(grants, [bot]), None).key("bot").unwrap().clone()
}

fn action(kind: Kind, name: &str) -> Action<'_> {
    Action { upstream: "up", kind, name, arguments: None, schema: None }
}

/// `allow` or the reason, and the grant.
fn outcome(decision: &Decision<'_>) -> (&'static str, String) {
    match decision {
        Decision::Allow(permit) => ("allow", permit.grant().to_string()),
        Decision::Hold(held) => ("hold", held.grant().to_string()),
        Decision::Deny(denial) => (denial.reason.as_str(), denial.grant.as_deref().unwrap_or_default().to_owned()),
    }
}

/// The denial of a call to a read tool under the condition `source`, or `None` if it is allowed.
fn denial(source: &str, schema: Option<&Schema>, arguments: &str) -> Option<Denial> {
    let call = Action { arguments: Some(Arguments::Raw(arguments)), schema, ..action(READ, "search") };
    match caller([when("g", source)]).decide(call) {
        Decision::Allow(_) | Decision::Hold(_) => None,
        Decision::Deny(denial) => Some(denial),
    }
}
