//! ClickHouse as it is run: shared by replicas, with narrow rights, and from an earlier release.

use super::*;
use crate::telemetry::Scrape;

fn setup_as(user: &str, server: &ClickHouse, crm: &Mock) -> Setup {
    setup(crm).set("audit.clickhouse", &server.settings(user)).set("audit", "signing_key = 'the same on each replica'")
}

#[tokio::test]
#[ignore = "needs ClickHouse: tests/interop/run clickhouse"]
async fn a_replica_remembers_the_rows_of_one_that_is_gone() {
    let (server, crm) = (ClickHouse::start().await, upstream());
    let gone = setup_as("gateway", &server, &crm).set("audit", "node = 'gone'").start().await;
    call(&gone, 3).await;
    stop(&gone).await;
    let rig = setup_as("gateway", &server, &crm).start().await;
    call(&rig, 2).await;
    assert_eq!(assert_intact(&rig).await["trees"], 2);
    let erase = "DELETE FROM toolweir.audit WHERE node = 'gone'; \
                 DELETE FROM toolweir.audit_tiles WHERE checkpoint LIKE 'toolweir/gone/%'";
    server.sql(erase).await;
    assert_finds(&rig, &[], "tail cut: ").await;
}

#[tokio::test]
#[ignore = "needs ClickHouse: tests/interop/run clickhouse"]
async fn its_ttl_raises_no_alarm_even_after_the_retention_has_grown() {
    let (server, crm) = (ClickHouse::start().await, upstream());
    let mut rig = setup_as("gateway", &server, &crm).set("audit", "retention = '8s'").start().await;
    call(&rig, 3).await;
    stop(&rig).await;
    keep_checkpoint(&rig).await;
    until("the rows to go", async || {
        assert_matches_kept(&rig).await;
        server.sql("OPTIMIZE TABLE toolweir.audit FINAL; SELECT count() FROM toolweir.audit").await == "0"
    })
    .await;
    rig.reconfigure(|setup| setup.set("audit", "retention = '30d'"));
    fs::remove_dir_all(rig.dir().join(".toolweir")).unwrap();
    rig.restart().await;
    call(&rig, 1).await;
    assert!(assert_intact(&rig).await["expired"].as_u64() >= Some(3));
    assert_matches_kept(&rig).await;
}

/// The users `narrow` and `viewer` have just the grants that `docs/audit.md` lists.
#[tokio::test]
#[ignore = "needs ClickHouse: tests/interop/run clickhouse"]
async fn the_documented_grants_are_enough() {
    let (server, crm) = (ClickHouse::start().await, upstream());
    let mut rig = setup_as("narrow", &server, &crm).set("audit", "retention = '30d'").stopped();
    server.sql(rig.cli(&["audit", "ddl"]).await.success()).await;
    rig.reconfigure(|setup| setup.set("audit", "retention = '90d'"));
    rig.restart().await;
    call(&rig, 3).await;
    let warning = eventually("the warning", async || {
        let status = rig.cli(&["status"]).await;
        Some(status.stdout + &status.stderr).filter(|it| it.contains("`audit.retention` is not in force"))
    });
    let warning = warning.await;
    assert!(!warning.contains("not reaching"), "{warning}");
    let scrape = Scrape::of(&rig).await;
    assert_eq!(
        ["store_up", "retention_in_force"].map(|name| scrape.get(&format!("toolweir_audit_{name}"))),
        [1.0, 0.0]
    );

    let viewer = setup_as("viewer", &server, &crm).stopped();
    assert!(viewer.cli(&["audit", "stats", "--by", "tool"]).await.success().contains("find"));
    assert!(viewer.cli(&["audit", "query", "--tool", "find"]).await.success().contains("find"));
    assert!(assert_intact(&viewer).await["verified"].as_u64() >= Some(3));

    server.sql(warning.split_once("administrator run ").unwrap().1.split_once("; (").unwrap().0).await;
    rig.restart().await;
    call(&rig, 1).await;
    assert_eq!(Scrape::of(&rig).await.get("toolweir_audit_retention_in_force"), 1.0);
}

#[tokio::test]
#[ignore = "needs ClickHouse: tests/interop/run clickhouse"]
async fn the_table_of_0_1_0_opens_whole() {
    let (server, crm) = (ClickHouse::start().await, upstream());
    for statement in include_str!("../upgrade/clickhouse-0.1.0.sql").split_terminator(";\n") {
        server.statement(statement).await;
    }
    let old: u64 = server.sql("SELECT count() FROM toolweir.audit").await.parse().unwrap();
    let mut rig = setup_as("gateway", &server, &crm).stopped();
    assert!(old > 0 && super::rows_without_checkpoints(&rig, &[]).await == old);
    rig.restart().await;
    call(&rig, 2).await;
    let report = assert_intact(&rig).await;
    assert!(report["not_covered"] == old && report["verified"].as_u64() >= Some(2), "{report}");
    assert_eq!(Some(rig.audit("").await.len() as u64 - old), report["verified"].as_u64());

    // A forged row does not pass for an old one, not even once a new replica has joined.
    server
        .sql("INSERT INTO toolweir.audit SELECT * REPLACE ('forged' AS key) FROM toolweir.audit ORDER BY time LIMIT 1")
        .await;
    let joined = setup_as("gateway", &server, &crm).start().await;
    call(&joined, 1).await;
    assert_finds(&joined, &[], "added: ").await;
}

#[tokio::test]
#[ignore = "needs ClickHouse: tests/interop/run clickhouse"]
async fn a_restore_doubles_no_row_and_raises_no_alarm() {
    let (server, crm) = (ClickHouse::start().await, upstream());
    let mut rig = setup_as("gateway", &server, &crm).start().await;
    let mut calls = 0;
    for since_the_backup in [3, 0] {
        call(&rig, 2).await;
        let backup = rig.cli(&["backup"]).await;
        if since_the_backup > 0 {
            call(&rig, since_the_backup).await;
        }
        stop(&rig).await;
        keep_checkpoint(&rig).await;
        // Another start leaves the journal empty, and the rows in ClickHouse still count as a log to keep.
        rig.restart().await;
        stop(&rig).await;
        let plain = rig.cli(&["restore", backup.success().trim()]).await;
        assert!(plain.stderr.contains("has rows, so it stays"), "{plain:?}");
        rig.cli(&["restore", backup.success().trim(), "--replace-audit-log"]).await.success();
        rig.restart().await;
        call(&rig, 1).await;
        calls += 3 + since_the_backup;
        assert_eq!(rig.audit("tool=find").await.len(), calls);
        assert_intact(&rig).await;
        assert_matches_kept(&rig).await;
    }
}
