//! The journal and the default store.

use std::{
    fs::{self, File},
    path::PathBuf,
};

use super::*;
use crate::telemetry::Scrape;

fn journal(rig: &Rig) -> PathBuf {
    rig.dir().join(".toolweir/journal")
}

fn files(rig: &Rig, extension: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(journal(rig)).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|found| found == extension)).collect()
}

/// Starts a gateway whose records stay in the journal until the file is dropped, as they do while a command ships.
pub(super) async fn start_without_shipping(setup: Setup) -> (Rig, File) {
    let mut rig = setup.stopped();
    fs::create_dir_all(journal(&rig)).unwrap();
    let lock = File::create(journal(&rig).join("ship.lock")).unwrap();
    lock.lock().unwrap();
    rig.restart().await;
    (rig, lock)
}

/// Makes calls 7001 to 7009, lets `damage` at the journal before any of them has shipped, and starts again.
async fn restart_after(crm: &Mock, damage: impl FnOnce(&mut Vec<u8>)) -> Rig {
    let (mut rig, lock) = start_without_shipping(setup(crm)).await;
    call_each(&rig, 7001..=7009).await;
    rig.signal(Signal::TERM);
    rig.exited().await;
    let [segment] = &files(&rig, "log")[..] else { panic!("expected one segment") };
    let mut bytes = fs::read(segment).unwrap();
    damage(&mut bytes);
    fs::write(segment, bytes).unwrap();
    drop(lock);
    rig.restart().await;
    rig
}

#[tokio::test]
async fn two_gateways_cannot_share_a_data_dir() {
    let crm = upstream();
    let rig = setup(&crm).start().await;
    call_each(&rig, 1..3).await;
    let second = rig.cli(&["serve"]).await;
    assert!(second.code != 0 && second.stderr.contains("another gateway is using"), "{second:#?}");
    assert_rows_equal_calls(&rig, &crm).await;
}

#[tokio::test]
async fn a_torn_tail_costs_only_the_unfinished_outcome() {
    let crm = upstream();
    let rig = restart_after(&crm, |bytes| bytes.truncate(bytes.len() - 5)).await;
    rig.wait_for_log("ended in an unfinished write").await;
    assert_rows_equal_calls(&rig, &crm).await;
    assert_eq!(number_of(&rig.audit_row("outcome=unknown").await), 7009);
    assert_eq!(Scrape::of(&rig).await.get("toolweir_audit_damaged_total"), 0.0);
}

#[tokio::test]
async fn damage_in_the_middle_is_reported_and_set_aside_and_the_rest_ships() {
    let crm = upstream();
    let rig = restart_after(&crm, |bytes| {
        let at = memchr::memmem::find(bytes, b"7004writer").unwrap();
        bytes[at..at + 4].copy_from_slice(b"XXXX");
    })
    .await;
    rig.wait_for_log("is damaged and was set aside").await;
    let rows = settled_rows(&rig).await;
    let sound: BTreeSet<_> = rows.iter().filter(|row| row["outcome"] == "ok").map(number_of).collect();
    assert_eq!(numbers_run(&crm).difference(&sound).collect::<Vec<_>>(), [&7004]);
    assert!(memchr::memmem::find(&fs::read(&files(&rig, "damaged")[0]).unwrap(), b"XXXXwriter").is_some());
    assert_eq!(Scrape::of(&rig).await.get("toolweir_audit_damaged_total"), 1.0);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn failing_writes_refuse_calls_and_service_resumes_by_itself() {
    use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};
    let crm = upstream();
    let rig = setup(&crm).start().await;
    let usual = getrlimit(Resource::Fsize);
    let limit = |limit| prlimit(Pid::from_raw(rig.pid() as i32), Resource::Fsize, limit).unwrap();
    // First no file can grow at all, and then a write stops part of the way.
    for (first, room) in [(0, 0), (1000, 700)] {
        call_each(&rig, first..first + 5).await;
        let length = fs::metadata(files(&rig, "log").iter().max().unwrap()).unwrap().len();
        limit(Rlimit { current: Some(if room == 0 { 0 } else { length + room }), ..usual });
        call_until_refused(&rig, &crm, first + 5).await;
        limit(usual);
        wait_until_ready(&rig).await;
    }
    assert_rows_equal_calls(&rig, &crm).await;
    assert_eq!(Scrape::of(&rig).await.get("toolweir_audit_damaged_total"), 0.0);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_local_answer_that_could_not_be_written_is_recorded_as_refused() {
    use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};
    let crm = upstream();
    let rig = setup(&crm).start().await;
    let client = rig.client(Era::Modern, "writer").await;
    // With nothing left to write, the next request is the first to fail.
    settled_rows(&rig).await;
    let usual = getrlimit(Resource::Fsize);
    let limit = |limit| prlimit(Pid::from_raw(rig.pid() as i32), Resource::Fsize, limit).unwrap();
    limit(Rlimit { current: Some(0), ..usual });
    assert_eq!(client.call("list_toolsets", json!({})).id(77).await.reason(), "audit_unavailable");
    limit(usual);
    let row = rig.audit_row("request_id=77").await;
    assert_eq!((&row["outcome"], &row["reason"]), (&json!("refused"), &json!("audit_unavailable")));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_fault_that_could_not_be_recorded_is_not_added_and_its_row_says_so() {
    use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};
    let rig = setup(&upstream()).chaos().start().await;
    let usual = getrlimit(Resource::Fsize);
    let limit = |limit| prlimit(Pid::from_raw(rig.pid() as i32), Resource::Fsize, limit).unwrap();
    limit(Rlimit { current: Some(0), ..usual });
    rig.admin("POST", "/api/v1/faults").json(&json!({"kind": "drop"})).await.expect_status(503);
    limit(usual);
    assert_eq!(rig.admin("GET", "/api/v1/faults").await.json()["items"], json!([]));
    let row = rig.audit_row("method=faults/add").await;
    assert_eq!((&row["outcome"], &row["reason"]), (&json!("refused"), &json!("audit_unavailable")));
}

#[tokio::test]
async fn a_full_journal_refuses_calls_and_drops_nothing() {
    let crm = upstream();
    let (rig, lock) = start_without_shipping(setup(&crm).set("audit", "max_journal = '8KiB'")).await;
    call_until_refused(&rig, &crm, 0).await;
    assert_eq!(Scrape::of(&rig).await.get("toolweir_audit_backlog_rows"), crm.calls().len() as f64);
    drop(lock);
    wait_until_ready(&rig).await;
    assert_rows_equal_calls(&rig, &crm).await;
}

#[tokio::test]
async fn rows_equal_calls_when_the_gateway_is_killed_under_load() {
    let crm = upstream();
    let mut rig = setup(&crm).set("server", "threads = 2").start().await;
    kill_under_load(&mut rig, 4, async || {}).await;
    assert_rows_equal_calls(&rig, &crm).await;
}

#[tokio::test]
async fn retention_deletes_old_rows_and_frees_their_space() {
    let crm = upstream();
    let mut rig = setup(&crm).set("upstreams.crm.capture", "arguments = true\nmax_size = '64KiB'").start().await;
    let client = rig.client(Era::Modern, "reader").await;
    for _ in 0..40 {
        let noise: String = std::iter::repeat_with(fastrand::alphanumeric).take(50_000).collect();
        client.call("crm__find", json!({"noise": noise})).await.result();
    }
    rig.audit_rows("tool=find", 40).await;
    let data = rig.dir().join(".toolweir");
    let size = || {
        let files = [&data, &data.join("journal")].map(|folder| fs::read_dir(folder).unwrap());
        files.into_iter().flatten().filter_map(|file| file.unwrap().metadata().ok()).map(|it| it.len()).sum::<u64>()
    };
    assert!(size() > 2_000_000);

    rig.kill();
    rig.reconfigure(|setup| setup.set("audit", "retention = '1s'"));
    rig.restart().await;
    until("the rows to go", async || rig.audit("tool=find").await.is_empty()).await;
    until("the files to shrink", async || size() < 500_000).await;
}
