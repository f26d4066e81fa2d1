//! What is particular to each store: its face to people, its version and its retention.

use std::time::Duration;

use rusqlite::Connection;
use toolweir_audit::{Error, Intent, Log, Query, clickhouse_ddl};

use crate::rig::{Rig, call, filter, until};

#[tokio::test]
async fn sqlite_has_a_plain_view_and_refuses_a_newer_format() {
    let rig = Rig::sqlite();
    let id = call(&rig.log(), &Intent { key: "bot", ..Intent::default() }).await;
    assert_eq!(rig.ids().await, [id]);
    let db = Connection::open(rig.dir.path().join("audit.db")).unwrap();
    let row: (String, String, String, Option<String>) =
        db.query_one("SELECT id, time, key, actor FROM audit", [], |row| row.try_into()).unwrap();
    assert_eq!(row, (id.to_string(), format!("{:.6}", id.time()), "bot".into(), None));

    db.execute_batch("PRAGMA user_version = 2").unwrap();
    assert!(matches!(Log::open(&rig.config, rig.dir.path()), Err(Error::Newer { .. })));
    assert!(matches!(rig.store().query(&Query::default()).await, Err(Error::Newer { .. })));
}

#[tokio::test]
async fn sqlite_retention_removes_old_rows_and_names_and_frees_the_disk() {
    let mut rig = Rig::sqlite();
    let log = rig.log();
    let detail = "x".repeat(500);
    let mut newest_old = None;
    for _ in 0..6000 {
        newest_old = Some(call(&log, &Intent { key: "old", detail: &detail, ..Intent::default() }).await);
    }
    log.close().await;
    assert_eq!(rig.ids().await.len(), 6000);
    let path = rig.dir.path().join("audit.db");
    assert!(path.metadata().unwrap().len() > 3 << 20);

    rig.config.retention = Some(Duration::from_secs(1));
    let log = rig.log();
    until("the file has shrunk", async || path.metadata().unwrap().len() < 1 << 20).await;
    until("the rows have gone", async || rig.ids().await.is_empty()).await;
    let db = Connection::open(&path).unwrap();
    until("the names have gone", async || db.query_one("SELECT count(*) FROM callers", [], |row| row.get(0)) == Ok(0))
        .await;
    assert_eq!(rig.store().get(newest_old.unwrap()).await.unwrap(), None);
    log.close().await;

    rig.config.retention = Some(Duration::from_hours(1));
    let log = rig.log();
    for _ in 0..3000 {
        call(&log, &Intent { key: "new", ..Intent::default() }).await;
    }
    log.close().await;
    assert_eq!(rig.rows(filter("key=new")).await.len(), 3000);
}

#[tokio::test]
#[ignore = "needs ClickHouse"]
async fn clickhouse_ttl_follows_the_retention() {
    let mut rig = Rig::clickhouse();
    for (retention, ttl) in [(Some(3600), "Second(3600)"), (None, "id)\nSETTINGS"), (Some(1), "Second(1)")] {
        rig.config.retention = retention.map(Duration::from_secs);
        let log = rig.log();
        call(&log, &Intent::default()).await;
        until("the table is there", async || rig.sql("EXISTS TABLE $table").await == "1\n").await;
        until(ttl, async || rig.sql("SHOW CREATE TABLE $table").await.contains(ttl)).await;
    }
    until("the rows have gone", async || {
        rig.sql("OPTIMIZE TABLE $table FINAL").await;
        rig.ids().await.is_empty()
    })
    .await;
}

#[tokio::test]
#[ignore = "needs ClickHouse"]
async fn clickhouse_takes_the_printed_ddl_and_a_newer_table_is_refused() {
    let rig = Rig::clickhouse();
    let ddl =
        |cluster| clickhouse_ddl(rig.config.clickhouse.as_ref().unwrap(), Some(Duration::from_hours(24)), cluster);
    for (plain, replicated) in ddl(None).split_terminator(";\n").zip(ddl(Some("main")).split_terminator(";\n")) {
        rig.sql(plain).await;
        // This server has no cluster, so it can only parse that one.
        assert!(rig.sql(&format!("EXPLAIN AST {replicated}")).await.starts_with("CreateQuery"));
    }
    let id = call(&rig.log(), &Intent::default()).await;
    assert_eq!(rig.ids().await, [id]);

    rig.sql("ALTER TABLE $table MODIFY COMMENT 'toolweir audit format 2'").await;
    assert!(matches!(rig.store().query(&Query::default()).await, Err(Error::Newer { .. })));
    let log = rig.log();
    call(&log, &Intent::default()).await;
    until("it says so", async || log.status().store_error.is_some_and(|error| error.contains("newer toolweir"))).await;
    assert_eq!(rig.sql("SELECT count() FROM $table").await, "1\n");
}
