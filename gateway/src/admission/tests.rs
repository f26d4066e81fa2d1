use std::{sync::Arc, time::Instant};

use config::{Access, Condition, Config, Globs, Grant, Key, Transport};
use mcp::{Document, ListKind};
use policy::{Caller, Policy};
use serde_json::value::RawValue;

use super::{Defect, Resolved, decide};
use crate::catalog::{Catalog, List};

const TOOLS: &str = r#"[
    {"name":"find","inputSchema":{"type":"object","properties":{"n":{"type":"integer"}}},"annotations":{"readOnlyHint":true}},
    {"name":"purge","inputSchema":{"type":"object"}}
]"#;

/// A key that may read `crm` twice an hour, unless `n` is 13.
fn caller() -> Arc<Caller> {
    let when = Some(Condition::new("!has(args.n) || args.n != 13").unwrap());
    let grant = Grant {
        name: "g".into(),
        upstreams: Globs::new(["crm"]).unwrap(),
        access: Access::Read,
        when,
        ..Grant::default()
    };
    let key = Key { name: "k".into(), grants: vec!["g".into()], rate_limit: "2/h".parse().ok(), ..Key::default() };
    let grants = [("g".into(), Arc::new(grant))].into();
    let config = Config { grants, keys: [("k".into(), Arc::new(key))].into(), ..Config::default() };
    Policy::new(&config, None).key("k").unwrap().clone()
}

/// What becomes of a call of `crm__{bare}`, where `find` has the alias `search`.
fn outcome(caller: &Caller, catalog: Option<&Catalog>, bare: &str, arguments: &str) -> String {
    let mut upstream = config::Upstream::new("crm", Transport::Http(config::Http::default()));
    upstream.aliases.insert("find".into(), "search".into());
    let tools: Vec<Box<RawValue>> = serde_json::from_str(TOOLS).unwrap();
    let list = catalog.map(|catalog| List::new(ListKind::Tools, tools, &upstream, catalog));
    let arguments = Document::shallow(arguments).unwrap();
    let resolved = Resolved::named(&upstream, ListKind::Tools, list.as_ref(), Some(&format!("crm__{bare}")), bare);
    let resolved = resolved.with_arguments(Some(arguments.root()));
    match decide(caller, &resolved, caller.past_limit(Instant::now()))
        .map(|it| (it.allowed.outright().unwrap().action().name, it.defect))
    {
        Ok((name, None)) => format!("allow {name}"),
        Ok((_, Some(Defect::InvalidArguments(_)))) => "InvalidArguments".into(),
        Ok((_, Some(defect))) => format!("{defect:?}"),
        Err(denial) if resolved.was_costly(&denial) => format!("{}, counted", denial.reason.as_str()),
        Err(denial) => denial.reason.as_str().into(),
    }
}

#[test]
fn grants_speak_first_then_the_lock_the_list_and_the_schema() {
    let open = Catalog::default();
    let locked = Catalog { approved: Some(Arc::default()), ..Catalog::default() };
    let long = format!(r#"{{"n":13,"text":"{}"}}"#, "x".repeat(5000));
    for (catalog, name, arguments, expected) in [
        (Some(&open), "search", "null", "allow find"),
        (Some(&open), "find", "{}", "UnknownName"),
        (Some(&open), "purge", "{}", "read_only"),
        (Some(&open), "search", r#"{"n":13}"#, "condition_failed"),
        (Some(&open), "search", &long, "condition_failed, counted"),
        (Some(&open), "nothing", r#"{"n":13}"#, "condition_failed"),
        (Some(&open), "search", r#"{"n":"one"}"#, "InvalidArguments"),
        (Some(&locked), "search", r#"{"n":"one"}"#, "not_approved"),
        (Some(&locked), "purge", "{}", "read_only"),
        (None, "search", "{}", "NoList"),
        (None, "find", "{}", "UnknownName"),
    ] {
        assert_eq!(outcome(&caller(), catalog, name, arguments), expected, "{name} {arguments:.40}");
    }
}

#[test]
fn no_condition_and_no_schema_runs_for_a_caller_past_its_limit() {
    let caller = caller();
    while caller.count(Instant::now()).is_ok() {}
    let outcome = |name, arguments| outcome(&caller, Some(&Catalog::default()), name, arguments);
    assert_eq!(outcome("search", r#"{"n":13}"#), "rate_limited");
    assert_eq!(outcome("search", r#"{"n":"one"}"#), "rate_limited");
    assert_eq!(outcome("purge", "{}"), "read_only");
}
