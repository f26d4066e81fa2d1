//! `[audit]`.

use http::HeaderName;

use super::{
    cluster::strong_secret,
    field::{Field, Section},
    transport::header_value,
};
use crate::{Audit, AuditPush, AuditSync, ClickHouse, PushFormat, Severity, names};

pub(super) fn audit(table: &Section, audit: &mut Audit) {
    table.set("sync", &mut audit.sync, |field| field.choice(&[("writes", AuditSync::Writes), ("all", AuditSync::All)]));
    audit.retention = table.read("retention", |field| {
        let retention = field.duration()?;
        if retention < std::time::Duration::from_hours(1) {
            field.warn("deletes rows within the hour", || Some("`m` means minutes; six months is \"180d\"".into()));
        }
        Some(retention)
    });
    table.set("max_journal", &mut audit.max_journal, Field::size);
    table.set("node", &mut audit.node, |field| Some(field.sourced()?.expose().into()));
    table.set("fold_above", &mut audit.fold_above, Field::rate);
    audit.clickhouse = table.section("clickhouse", clickhouse);
    audit.signing_key = table.get("signing_key").map(|field| strong_secret(&field).unwrap_or_default());
    audit.push = table.section("push", push);
}

fn push(table: &Section) -> AuditPush {
    let mut push = AuditPush::default();
    let url = table.require("url", "\"https://collector:4318/v1/logs\"");
    push.url = url.and_then(|field| field.url(field.secret()?.expose())).unwrap_or_default();
    let formats = [("otlp", PushFormat::Otlp), ("jsonl", PushFormat::JsonLines)];
    table.set("format", &mut push.format, |field| field.choice(&formats));
    for entry in table.get("headers").iter().flat_map(Field::members).map(|entry| entry.hidden()) {
        let name = HeaderName::try_from(entry.key).map_err(|_| "a header's name cannot hold spaces or `:`");
        let name = name.and_then(|name| match name.as_str() {
            "content-length" | "transfer-encoding" => Err("the gateway sets this header itself; remove it"),
            _ if push.headers.contains_key(&name) => Err("the header is already set, in another letter case"),
            _ => Ok(name),
        });
        if let Some((name, value)) = entry.check(name).zip(header_value(&entry)) {
            entry.check(push.headers.try_insert(name, value));
        }
    }
    push.ca = table.read("ca", Field::pem_file);
    push
}

fn clickhouse(table: &Section) -> ClickHouse {
    let mut store = ClickHouse::default();
    if let Some(url) =
        table.require("url", "\"http://127.0.0.1:8123\"").and_then(|field| field.url(field.hidden().text()?))
    {
        store.url = url;
    }
    let identifier = |field: &Field| field.parsed(|name| names::check_identifier(name).map(|()| name.to_owned()));
    table.set("database", &mut store.database, identifier);
    table.set("table", &mut store.table, identifier);
    store.user = table.read("user", |field| Some(field.sourced()?.expose().into()));
    store.password = table.read("password", |field| {
        field.keep_out_of_digest();
        // Where secrets are optional, this explains why the store will then refuse a query.
        let warn = |describe: &dyn Fn() -> _| field.context.report.add(Severity::Warning, describe);
        field.resolve()?.map_err(|unresolved| warn(&|| unresolved.describe(Severity::Warning))).ok()
    });
    store.ca = table.read("ca", Field::pem_file);
    store
}
