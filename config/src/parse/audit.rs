//! `[audit]`.

use super::field::{Field, Section};
use crate::{Audit, AuditSync, ClickHouse, Severity, names};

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
