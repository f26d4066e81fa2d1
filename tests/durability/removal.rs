//! The audit log's files are removed or overwritten while the gateway runs.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::{journal::start_without_shipping, *};
use crate::telemetry::Scrape;

const DATABASE_FILES: [&str; 3] = ["audit.db", "audit.db-wal", "audit.db-shm"];

fn data(rig: &Rig, name: &str) -> PathBuf {
    rig.dir().join(".toolweir").join(name)
}

/// Removes a folder in one step, so that the gateway cannot refill it halfway.
fn remove_folder(rig: &Rig, folder: &Path) {
    let removed = rig.dir().join("removed");
    fs::rename(folder, &removed).unwrap();
    fs::remove_dir_all(removed).unwrap();
}

fn remove_database(rig: &Rig) {
    DATABASE_FILES.iter().for_each(|name| fs::remove_file(data(rig, name)).unwrap());
}

/// Starts a gateway that has stored calls 1 to 5.
async fn start_with_rows(crm: &Mock) -> Rig {
    let rig = setup(crm).start().await;
    call_each(&rig, 1..=5).await;
    rig.audit_rows("method=tools/call", 5).await;
    rig
}

/// Waits until `toolweir status` says `text`. The log must say it too, and the metrics count an incident.
async fn until_reported(rig: &Rig, text: &str) {
    until(text, async || rig.cli(&["status"]).await.stdout.contains(text)).await;
    rig.wait_for_log(text).await;
    assert!(Scrape::of(rig).await.get("toolweir_audit_incidents_total") >= 1.0);
}

async fn until_store_is(rig: &Rig, up: bool) {
    until("the store's state", async || (Scrape::of(rig).await.get("toolweir_audit_store_up") == 1.0) == up).await;
}

/// The numbers of the stored calls, in order, without the one that [`settled_rows`] makes.
async fn stored_numbers(rig: &Rig) -> Vec<u64> {
    settled_rows(rig).await.iter().skip(1).rev().map(number_of).collect()
}

#[tokio::test]
async fn rows_wait_in_the_journal_while_the_database_is_removed_or_overwritten() {
    type Mishap = fn(&Rig);
    let cases: [(Mishap, &str); 4] = [
        (remove_database, "was removed or emptied"),
        (|rig| fs::remove_file(data(rig, "audit.db")).unwrap(), "was removed or emptied"),
        (|rig| fs::write(data(rig, "audit.db"), "").unwrap(), "was removed or"),
        (|rig| fs::write(data(rig, "audit.db"), "rubbish ".repeat(9000)).unwrap(), "is not an audit database"),
    ];
    for (mishap, cause) in cases {
        let crm = upstream();
        let mut rig = start_with_rows(&crm).await;
        mishap(&rig);
        call_each(&rig, 6..=55).await;
        until_reported(&rig, cause).await;
        let metrics = Scrape::of(&rig).await;
        assert_eq!(["toolweir_audit_store_up", "toolweir_audit_backlog_rows"].map(|it| metrics.get(it)), [0.0, 50.0]);

        rig.signal(Signal::TERM);
        rig.exited().await;
        DATABASE_FILES.iter().for_each(|name| _ = fs::remove_file(data(&rig, name)));
        rig.restart().await;
        assert_eq!(stored_numbers(&rig).await, Vec::from_iter(6..=55), "{cause}");
    }
}

#[tokio::test]
async fn a_database_that_is_moved_away_and_back_loses_nothing() {
    let crm = upstream();
    let rig = start_with_rows(&crm).await;
    fs::rename(data(&rig, "audit.db"), data(&rig, "aside.db")).unwrap();
    until_store_is(&rig, false).await;
    call_each(&rig, 6..=10).await;
    fs::rename(data(&rig, "aside.db"), data(&rig, "audit.db")).unwrap();
    until_store_is(&rig, true).await;
    assert_rows_equal_calls(&rig, &crm).await;
}

#[tokio::test]
async fn a_removed_write_ahead_log_loses_nothing() {
    let crm = upstream();
    let mut rig = start_with_rows(&crm).await;
    fs::remove_file(data(&rig, "audit.db-wal")).unwrap();
    call_each(&rig, 6..=10).await;
    until_reported(&rig, "was removed or replaced").await;
    rig.restart().await;
    assert_rows_equal_calls(&rig, &crm).await;
}

#[tokio::test]
async fn a_restored_backup_gets_the_waiting_rows_and_what_it_lacks_is_reported() {
    let crm = upstream();
    let rig = start_with_rows(&crm).await;
    let backup = rig.dir().join("backup.db");
    let database = rusqlite::Connection::open(data(&rig, "audit.db")).unwrap();
    database.execute("VACUUM INTO ?", [backup.to_str().unwrap()]).unwrap();
    drop(database);
    call_each(&rig, 6..=8).await;
    rig.audit_rows("method=tools/call", 8).await;

    remove_database(&rig);
    call_each(&rig, 9..=10).await;
    fs::copy(backup, data(&rig, "audit.db")).unwrap();
    until_reported(&rig, "lacks 3 stored rows").await;
    assert_eq!(stored_numbers(&rig).await, [1, 2, 3, 4, 5, 9, 10]);
    call_each(&rig, [11]).await;
    rig.audit_row("request_id=11").await;
}

#[tokio::test]
async fn a_checkpoint_by_another_sqlite_is_no_incident() {
    let crm = upstream();
    let rig = start_with_rows(&crm).await;
    let database = rusqlite::Connection::open(data(&rig, "audit.db")).unwrap();
    database.query_one("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(())).unwrap();
    drop(database);
    assert_rows_equal_calls(&rig, &crm).await;
    assert_eq!(Scrape::of(&rig).await.get("toolweir_audit_incidents_total"), 0.0);
}

#[tokio::test]
async fn a_removed_journal_is_put_back_with_its_backlog() {
    let crm = upstream();
    let (mut rig, _lock) = start_without_shipping(setup(&crm)).await;
    call_each(&rig, 1..=20).await;
    remove_folder(&rig, &data(&rig, "journal"));
    call_each(&rig, 21..=40).await;
    until_reported(&rig, "its files were put back").await;
    assert!(rig.cli(&["serve"]).await.stderr.contains("another gateway is using"));
    rig.restart().await;
    assert_rows_equal_calls(&rig, &crm).await;
}

#[tokio::test]
async fn an_idle_gateway_notices_too_and_a_running_call_keeps_its_row() {
    let hang = |call: Call| async move {
        let _unanswered = call;
        std::future::pending().await
    };
    let crm = Mock::builder(Era::Modern).tool("find").on_call("find", hang).start();
    let mut rig = setup(&crm).start().await;
    tokio::spawn(call(&rig.client(Era::Modern, "writer").await, 1).try_send());
    crm.wait_for("tools/call", 1).await;
    // By now the call is only in the checkpoint, and the log's threads are asleep.
    sleep_ms(3500).await;
    remove_folder(&rig, &data(&rig, "journal"));
    until_reported(&rig, "its files were put back").await;
    until("the checkpoint", async || data(&rig, "journal/checkpoint").exists()).await;
    rig.restart().await;
    assert_eq!(rig.audit_row("request_id=1").await["outcome"], "unknown");
}

#[tokio::test]
async fn calls_are_refused_until_a_removed_data_dir_is_back() {
    let crm = upstream();
    let rig = start_with_rows(&crm).await;
    let aside = rig.dir().join("aside");
    fs::rename(data(&rig, ""), &aside).unwrap();
    call_until_refused(&rig, &crm, 5).await;
    rig.wait_for_log("was removed and cannot be put back").await;
    assert_eq!(rig.admin("GET", "/api/v1/status").await.at("/audit/refusing"), "removed");
    until_store_is(&rig, false).await;

    copy_files(&aside, &rig.dir().join("copy"));
    fs::rename(rig.dir().join("copy"), data(&rig, "")).unwrap();
    wait_until_ready(&rig).await;
    until_reported(&rig, "while in use").await;
    assert_rows_equal_calls(&rig, &crm).await;
}
