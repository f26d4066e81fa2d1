//! Signed checkpoints and `toolweir audit verify`. The tests of `durability` also verify after each outage and kill.

mod balancer;
mod clickhouse;
mod tampering;

use std::fs;

use signed_note::{Note, StandardVerifier, VerifierList};
use tlog_tiles::{Hash, HashReader};

use crate::rig::*;

fn upstream() -> Mock {
    Mock::builder(Era::Modern).tool("find").start()
}

fn setup(crm: &Mock) -> Setup {
    Rig::builder().upstream("crm", crm).standard_keys()
}

/// Makes the calls, and waits until they are stored.
async fn call(rig: &Rig, calls: usize) {
    let client = rig.client(Era::Modern, "reader").await;
    let mark = format!("{:x}", fastrand::u64(..));
    for n in 0..calls {
        client.call("crm__find", json!({})).id(format!("{mark}-{n}")).await.result();
    }
    rig.audit_rows(&format!("request_id=*{mark}*"), calls).await;
}

async fn stop(rig: &Rig) {
    rig.signal(Signal::TERM);
    assert!(rig.exited().await.success());
}

/// Returns the report.
pub async fn assert_intact(rig: &Rig) -> Value {
    rig.cli(&["audit", "verify", "--json"]).await.success().parse().unwrap()
}

/// How many rows a store without checkpoints has. It does not pass for intact.
pub async fn rows_without_checkpoints(rig: &Rig, options: &[&str]) -> Value {
    let output = rig.cli(&[&["audit", "verify", "--json"], options].concat()).await;
    assert!(output.code == 2 && output.stderr.contains("nothing can be verified"), "{output:#?}");
    output.stdout.parse::<Value>().unwrap()["not_covered"].take()
}

async fn assert_finds(rig: &Rig, options: &[&str], text: &str) {
    let output = rig.cli(&[&["audit", "verify"], options].concat()).await;
    assert!(output.code == 1 && output.stdout.contains(text), "no {text:?} in {output:#?}");
}

/// Runs statements on `audit.db`, as someone with `sqlite3` would.
pub fn sqlite(rig: &Rig, statements: &str) {
    let path = files_under(rig.dir()).into_iter().find(|path| path.ends_with("audit.db")).unwrap();
    rusqlite::Connection::open(path).unwrap().execute_batch(statements).unwrap();
}

/// Saves what `audit checkpoint` and `audit public-key` print, as `kept` and `key`.
async fn keep_checkpoint(rig: &Rig) {
    for (command, file) in [("checkpoint", "kept"), ("public-key", "key")] {
        fs::write(rig.dir().join(file), rig.cli(&["audit", command]).await.success()).unwrap();
    }
}

const KEPT: [&str; 4] = ["--checkpoint", "kept", "--public-key", "key"];

async fn assert_matches_kept(rig: &Rig) {
    rig.cli(&[&["audit", "verify"], &KEPT[..]].concat()).await.success();
}

#[tokio::test]
async fn a_copy_whose_checkpoints_were_dropped_does_not_pass_an_auditor() {
    let crm = upstream();
    let rig = setup(&crm).start().await;
    call(&rig, 3).await;
    stop(&rig).await;
    keep_checkpoint(&rig).await;
    let rows = assert_intact(&rig).await["verified"].as_u64().unwrap();
    fs::remove_dir_all(rig.dir().join(".toolweir/journal")).unwrap();
    sqlite(&rig, "DROP TABLE tiles; DELETE FROM records WHERE seq = 1");
    assert_eq!(rows_without_checkpoints(&rig, &["--public-key", "key"]).await, rows - 1);
    assert_finds(&rig, &KEPT, "tail cut").await;
}

#[tokio::test]
async fn a_cut_tail_is_still_named_after_a_restart_and_more_rows() {
    let crm = upstream();
    let mut rig = setup(&crm).start().await;
    call(&rig, 3).await;
    stop(&rig).await;
    let data = rig.dir().join(".toolweir");
    let older = fs::read(data.join("audit.db")).unwrap();
    rig.restart().await;
    call(&rig, 4).await;
    stop(&rig).await;
    assert!(rig.cli(&["audit", "verify"]).await.success().starts_with("The log is intact"));

    // The older database is sound in itself, with its own checkpoint.
    ["audit.db-wal", "audit.db-shm"].iter().for_each(|name| _ = fs::remove_file(data.join(name)));
    fs::write(data.join("audit.db"), older).unwrap();
    assert_finds(&rig, &[], "tail cut: ").await;
    let restored = jiff::Timestamp::now().to_string();
    rig.restart().await;
    call(&rig, 2).await;
    let report = rig.cli(&["audit", "verify", "--json"]).await.json();
    assert_eq!(report["findings"].as_array().unwrap().iter().map(|it| &it["kind"]).collect::<Vec<_>>(), ["removed"]);
    rig.cli(&["audit", "verify", "--since", &restored]).await.success();
}

#[tokio::test]
async fn a_kept_checkpoint_shows_a_rewrite_by_whoever_has_the_key() {
    let crm = upstream();
    let mut rig = setup(&crm).start().await;
    call(&rig, 2).await;
    stop(&rig).await;
    let (data, earlier) = (rig.dir().join(".toolweir"), rig.dir().join("earlier"));
    copy_files(&data, &earlier);
    rig.restart().await;
    call(&rig, 3).await;
    stop(&rig).await;
    keep_checkpoint(&rig).await;
    let log = rig.log();

    // An auditor has the database, the checkpoint and the public key, and nothing else.
    let auditor = Rig::builder().stopped();
    fs::create_dir(auditor.dir().join(".toolweir")).unwrap();
    for name in [".toolweir/audit.db", "kept", "key"] {
        fs::copy(rig.dir().join(name), auditor.dir().join(name)).unwrap();
    }
    assert_matches_kept(&auditor).await;
    assert_finds(&auditor, &[], "unknown key").await;

    fs::remove_dir_all(&data).unwrap();
    fs::rename(earlier, &data).unwrap();
    assert_intact(&rig).await;
    assert_finds(&rig, &KEPT, "tail cut").await;
    rig.restart().await;
    call(&rig, 9).await;
    stop(&rig).await;
    assert_intact(&rig).await;
    let note = fs::read_to_string(rig.dir().join("kept")).unwrap();
    let exported = json!({"event": json!({"checkpoint": note}).to_string()}).to_string().replace('—', "\\u2014");
    for saved in [format!("\u{feff}{}", note.replace('\n', "\r\n")), log, exported] {
        fs::write(rig.dir().join("kept"), saved).unwrap();
        assert_finds(&rig, &KEPT, "rewritten").await;
    }

    // With a new key as well, the kept checkpoint is not passed over.
    fs::remove_dir_all(&data).unwrap();
    rig.restart().await;
    call(&rig, 1).await;
    assert_finds(&rig, &KEPT, "tail cut").await;
    let output = rig.cli(&["audit", "verify", "--checkpoint", "kept"]).await;
    assert!(output.code == 2 && output.stderr.contains("--public-key"), "{output:#?}");
}

#[tokio::test]
async fn folding_a_new_name_a_new_key_and_retention_raise_no_alarm() {
    let crm = upstream();
    let mut rig = setup(&crm).set("audit", "fold_above = '2/h'").start().await;
    let reader = rig.client(Era::Modern, "reader").await;
    for _ in 0..30 {
        reader.call("crm__nothing", json!({})).await.error();
    }
    until("a folded row", async || rig.audit("").await.iter().any(|row| row["count"].as_u64() > Some(1))).await;
    for change in ["node = 'other name'", "node = 'third'"] {
        rig.kill();
        rig.reconfigure(|setup| setup.set("audit", change));
        assert_intact(&rig).await;
        rig.restart().await;
        call(&rig, 2).await;
    }
    assert_eq!(assert_intact(&rig).await["trees"], 3);
    keep_checkpoint(&rig).await;
    stop(&rig).await;
    rig.reconfigure(|setup| setup.set("audit", "signing_key = 'another key, of enough letters'"));
    rig.restart().await;
    call(&rig, 1).await;
    let new_key = rig.cli(&["audit", "public-key"]).await;
    rig.cli(&[&["audit", "verify", "--public-key", new_key.success()], &KEPT[..]].concat()).await.success();

    stop(&rig).await;
    rig.reconfigure(|setup| setup.remove("audit.signing_key").set("audit", "retention = '1s'"));
    rig.restart().await;
    until("the rows to go", async || {
        assert_intact(&rig).await;
        rig.audit("").await.is_empty()
    })
    .await;
    let report = assert_intact(&rig).await;
    assert!(report["verified"] == 0 && report["expired"].as_u64() > Some(5), "{report}");
    // Shortening the retention is also a way to erase rows, so a checkpoint from before objects.
    assert_finds(&rig, &KEPT, "the retention is shorter now").await;
    keep_checkpoint(&rig).await;
    assert_matches_kept(&rig).await;
}

/// A row's leaf, as `docs/evidence.md` describes it.
fn leaf(row: &Value) -> Vec<u8> {
    // These numbers must never change, and a new column gets the next one.
    const TEXTS: &str = "kind node config_digest trace_id request_id key actor client address protocol session method \
        upstream tool access args_digest decision grant reason outcome fault detail arguments result redacted";
    const NUMBERS: &str =
        "count upstream_status error_code total_us upstream_us gateway_us request_bytes response_bytes";
    fn leb128(value: u64) -> Vec<u8> {
        if value < 0x80 { vec![value as u8] } else { [vec![value as u8 | 0x80], leb128(value >> 7)].concat() }
    }
    let digit = |c| "0123456789abcdefghjkmnpqrstvwxyz".find(c).unwrap() as u128;
    let id = row["id"].as_str().unwrap().chars().fold(0, |id, c| id << 5 | digit(c));
    let mut leaf = [(id >> 45) as u64, id as u64 & ((1 << 45) - 1)].map(u64::to_le_bytes).concat();
    let later = audit::Field::ALL.iter().skip(TEXTS.split(' ').count()).map(|field| field.name());
    for (name, tag) in TEXTS.split(' ').chain(later).zip(0..) {
        leaf.extend(
            row[name].as_str().into_iter().flat_map(|it| [vec![tag], leb128(it.len() as u64), it.into()].concat()),
        );
    }
    for (name, tag) in NUMBERS.split(' ').zip(0x80..) {
        leaf.extend(row[name].as_i64().into_iter().flat_map(|it| [vec![tag], leb128(it as u64)].concat()));
    }
    leaf
}

struct StoredHashes(Vec<Hash>);

impl HashReader for StoredHashes {
    fn read_hashes(&self, indexes: &[u64]) -> Result<Vec<Hash>, tlog_tiles::Error> {
        Ok(indexes.iter().map(|index| self.0[*index as usize]).collect())
    }
}

#[tokio::test]
async fn other_peoples_crates_accept_the_checkpoint_and_reach_its_root() {
    let crm = upstream();
    let rig = setup(&crm).set("upstreams.crm", "capture = { arguments = true, results = true }").start().await;
    rig.client(Era::Modern, "reader").await.call("crm__nothing", json!({})).await.error();
    call(&rig, 21).await;
    let tail = rig.admin("GET", "/api/v1/audit/tail?cursor=0").await.json();
    stop(&rig).await;

    let key = StandardVerifier::new(rig.cli(&["audit", "public-key"]).await.success().trim()).unwrap();
    let note = Note::from_bytes(rig.cli(&["audit", "checkpoint"]).await.success().as_bytes()).unwrap();
    assert_eq!(note.verify(&VerifierList::new(vec![Box::new(key)])).unwrap().0.len(), 1);
    let checkpoint = tlog_tiles::Checkpoint::from_bytes(note.text()).unwrap();
    let rows = tail["items"].as_array().unwrap();
    let mut hashes = StoredHashes(Vec::new());
    for (row, index) in rows.iter().zip(0..) {
        let more = tlog_tiles::stored_hashes(index, &leaf(row), &hashes).unwrap();
        hashes.0.extend(more);
    }
    assert_eq!(checkpoint.size(), rows.len() as u64);
    assert_eq!(*checkpoint.hash(), tlog_tiles::tree_hash(checkpoint.size(), &hashes).unwrap());
}
