//! Exactly once, through outages, lost replies and kills.

use std::{
    collections::HashSet,
    env,
    io::{BufRead, BufReader},
    net::TcpListener,
    process::{Child, Command, Stdio},
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use toolweir_audit::{Durability, Id, Intent, Kind, Log, Outcome, Unavailable};

use crate::rig::{Rig, call, until};

#[tokio::test]
async fn with_the_store_down_the_journal_fills_then_refuses_and_loses_nothing() {
    let mut rig = Rig::sqlite();
    rig.config.max_journal = 50_000;
    let obstacle = rig.dir.path().join("audit.db");
    std::fs::create_dir(&obstacle).unwrap();
    let log = rig.log();
    let mut ids = Vec::new();
    let refusal = loop {
        match log.begin(&Intent::default(), Durability::Disk).await {
            Ok(call) => ids.push(call.id()),
            Err(refusal) => break refusal,
        }
    };
    assert_eq!(refusal, Unavailable::BacklogFull);
    ids.push(log.record(&Intent { kind: Kind::Admin, ..Intent::default() }, &Outcome::default()).await.unwrap());
    assert_eq!(rig.store().get(ids[0]).await.unwrap().unwrap().outcome, "cancelled");
    log.close().await;

    let log = rig.log();
    assert_eq!(log.status().refusing, Some(Unavailable::BacklogFull));
    until("the error shows", async || log.status().store_error.is_some()).await;
    assert_eq!(log.status().backlog_rows, ids.len() as u64);
    std::fs::remove_dir(&obstacle).unwrap();
    until("service resumes", async || log.status().refusing.is_none() && log.status().store_error.is_none()).await;
    assert_eq!(rig.ids().await, ids);
}

/// Relays to `server`, and hangs up in place of the answer to every other insert. Counts the inserts.
async fn lossy_relay(server: String) -> (u16, Arc<AtomicU32>) {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let inserts = Arc::new(AtomicU32::new(0));
    let relay = async |mut client: TcpStream, mut server: TcpStream, inserts: Arc<AtomicU32>| -> std::io::Result<()> {
        let mut request = vec![0; 65536];
        let mut answer = vec![0; 65536];
        let mut lose = false;
        loop {
            tokio::select! {
                read = client.read(&mut request) => {
                    let bytes @ [_, ..] = &request[..read?] else { return Ok(()) };
                    if bytes.starts_with(b"POST") && bytes.windows(12).any(|word| word == b"query=INSERT") {
                        lose = inserts.fetch_add(1, Ordering::Relaxed).is_multiple_of(2);
                    }
                    server.write_all(bytes).await?;
                }
                read = server.read(&mut answer) => {
                    let (bytes @ [_, ..], false) = (&answer[..read?], lose) else { return Ok(()) };
                    client.write_all(bytes).await?;
                }
            }
        }
    };
    let counted = inserts.clone();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(relay(client, TcpStream::connect(&server).await.unwrap(), counted.clone()));
        }
    });
    (port, inserts)
}

#[tokio::test]
#[ignore = "needs ClickHouse"]
async fn clickhouse_stores_a_batch_once_when_its_answer_is_lost() {
    let rig = Rig::clickhouse();
    let mut relayed = rig.config.clone();
    let url = &mut relayed.clickhouse.as_mut().unwrap().url;
    let (port, inserts) = lossy_relay(url.authority().unwrap().to_string()).await;
    *url = format!("http://127.0.0.1:{port}").parse().unwrap();
    let log = Log::open(&relayed, rig.dir.path()).unwrap();
    let mut ids = Vec::new();
    until("several answers were lost", async || {
        ids.push(call(&log, &Intent::default()).await);
        inserts.load(Ordering::Relaxed) >= 6
    })
    .await;
    log.close().await;
    assert_eq!(rig.ids().await, ids);
    assert_eq!(rig.sql("SELECT count() FROM $table").await.trim(), ids.len().to_string());
}

#[tokio::test]
#[ignore = "needs ClickHouse"]
async fn clickhouse_errors_show_no_password() {
    let mut rig = Rig::clickhouse();
    rig.config.clickhouse.as_mut().unwrap().password = Some(config::Secret::new("wrong-hunter2"));
    let log = rig.log();
    until("it is refused", async || log.status().store_error.is_some()).await;
    let error = log.status().store_error.unwrap();
    assert!(error.contains("Authentication failed") && !error.contains("hunter2"), "{error}");
}

/// A child process that is sent SIGKILL when this is dropped.
struct KillOnDrop(Child);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

/// In a child of the test, which `TOOLWEIR_TEST_WRITER` marks, makes calls until it is killed and prints their ids.
async fn write_if_child(rig: impl FnOnce() -> Rig) {
    let Ok(dir) = env::var("TOOLWEIR_TEST_WRITER") else { return };
    let log = Log::open(&rig().config, dir.as_ref()).unwrap();
    loop {
        let call = log.begin(&Intent::default(), Durability::Os).await.unwrap();
        println!("\nbegan {}", call.id());
        if fastrand::u8(..20) == 0 {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        call.complete(&Outcome::default());
    }
}

/// Runs this test again as a child, several times, and kills it. Returns the calls that were allowed to run.
fn kill_writers(rig: &Rig, port: u16, mut midway: impl FnMut()) -> HashSet<Id> {
    let mut ids = HashSet::new();
    let mut rng = fastrand::Rng::with_seed(3);
    for _ in 0..6 {
        let child = Command::new(env::current_exe().unwrap())
            .args([std::thread::current().name().unwrap(), "--exact", "--include-ignored", "--nocapture"])
            .env("TOOLWEIR_TEST_WRITER", rig.dir.path())
            .env("TOOLWEIR_TEST_PORT", port.to_string())
            .stdout(Stdio::piped())
            .spawn();
        let mut writer = KillOnDrop(child.unwrap());
        let lines = BufReader::new(writer.0.stdout.take().unwrap()).lines();
        let mut began = lines.filter_map(|line| line.unwrap().strip_prefix("began ")?.parse::<Id>().ok());
        ids.extend(began.by_ref().take(rng.usize(1..2000)));
        midway();
        ids.extend(began.by_ref().take(rng.usize(1..2000)));
        drop(writer);
        ids.extend(began);
    }
    ids
}

async fn assert_each_once(rig: &Rig, began: &HashSet<Id>) {
    let stored = rig.ids().await;
    assert!(began.len() > 1000 && began.iter().all(|id| stored.binary_search(id).is_ok()));
    // A writer may die between recording a call and printing its id.
    assert!(stored.len() <= began.len() + 6);
    assert_eq!(rig.store().stats(&Default::default()).await.unwrap().total.count, stored.len() as u64);
}

#[tokio::test]
async fn sqlite_has_each_call_once_after_kills() {
    write_if_child(Rig::sqlite).await;
    let rig = Rig::sqlite();
    assert_each_once(&rig, &kill_writers(&rig, 0, || {})).await;
}

#[tokio::test]
#[ignore = "needs TOOLWEIR_TEST_CLICKHOUSE_SERVER=PYTHON:SCRIPT, to start a ClickHouse that it can kill"]
async fn clickhouse_has_each_call_once_after_kills_of_both() {
    let rig_at = |port: &str| Rig::clickhouse_at(&format!("http://gateway:test@127.0.0.1:{port}"), "toolweir".into());
    write_if_child(|| rig_at(&env::var("TOOLWEIR_TEST_PORT").unwrap())).await;
    let command = env::var("TOOLWEIR_TEST_CLICKHOUSE_SERVER").expect("TOOLWEIR_TEST_CLICKHOUSE_SERVER must be set");
    let (python, script) = command.split_once(':').unwrap();
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let rig = rig_at(&port.to_string());
    let data = tempfile::tempdir().unwrap();
    let start = || {
        let arguments = [script, "--port", &port.to_string(), "--password", "test", "--dir"];
        let mut server = KillOnDrop(Command::new(python).args(arguments).arg(data.path()).spawn().unwrap());
        while std::net::TcpStream::connect(("127.0.0.1", port)).is_err() {
            assert_eq!(server.0.try_wait().unwrap(), None, "ClickHouse has stopped");
            std::thread::sleep(Duration::from_millis(20));
        }
        server
    };
    let mut server = Some(start());
    let mut round = 0;
    let began = kill_writers(&rig, port, || {
        round += 1;
        if round % 2 == 0 {
            server = None;
            server = Some(start());
        }
    });
    assert_each_once(&rig, &began).await;
}
