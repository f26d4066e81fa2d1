//! `toolweir backup` and `toolweir restore`.

use std::{
    collections::BTreeSet,
    fs,
    os::unix::fs::PermissionsExt,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use crate::{
    people::{Browser, Company, sign_in},
    rig::*,
};

fn crm() -> Mock {
    Mock::builder(Era::Modern).tool("find").write_tool("delete").start()
}

async fn stop(rig: &Rig) {
    rig.signal(Signal::TERM);
    assert!(rig.exited().await.success());
}

async fn backup(rig: &Rig) -> String {
    rig.cli(&["backup"]).await.success().trim().to_owned()
}

/// A folder with no configuration and no data, as on a new machine.
fn empty() -> Rig {
    let rig = Rig::builder().stopped();
    fs::remove_file(rig.config_path()).unwrap();
    rig
}

async fn outcome(rig: &Rig, credential: &str) -> String {
    let reply = Client::new(Era::Modern, &rig.url("/mcp")).bearer(credential).call("crm__find", json!({})).await;
    if reply.json()["error"].is_null() { "ok".into() } else { reply.reason() }
}

fn names_in(folder: &Path) -> BTreeSet<String> {
    folder.read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

#[tokio::test]
async fn a_backup_under_load_has_each_earlier_call_once_and_opens_on_a_new_machine() {
    let crm = crm();
    let rig = Rig::builder().upstream("crm", &crm).standard_keys().start().await;
    let answered = Arc::new(AtomicUsize::new(0));
    let (client, count) = (rig.client(Era::Modern, "reader").await, answered.clone());
    let load = tokio::spawn(async move {
        for id in 0.. {
            client.call("crm__find", json!({})).id(id).await.text();
            count.store(id + 1, Ordering::SeqCst);
        }
    });
    rig.audit_rows("tool=find", 20).await;
    for _ in 0..3 {
        let before = answered.load(Ordering::SeqCst);
        let file = backup(&rig).await;
        assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
        let mut new = empty();
        new.cli(&["restore", &file]).await.success();
        let rows = new.cli(&["audit", "query", "--json"]).await.success().to_owned();
        let id = |line| serde_json::from_str::<Value>(line).unwrap()["request_id"].as_str().unwrap().parse().unwrap();
        let mut ids: Vec<usize> = rows.lines().map(id).collect();
        ids.sort_unstable();
        assert!(ids.len() >= before && ids.iter().copied().eq(0..ids.len()), "{before}: {ids:?}");
        new.restart().await;
        assert_eq!(outcome(&new, &secret("reader")).await, "ok");
        assert!(crate::evidence::assert_intact(&new).await["verified"].as_u64() >= Some(ids.len() as u64));
    }
    assert!(!load.is_finished());
    load.abort();
}

#[tokio::test]
async fn a_restored_gateway_contradicts_no_checkpoint_that_the_original_signed_later() {
    let crm = crm();
    let rig = Rig::builder().upstream("crm", &crm).standard_keys().start().await;
    let call = async |rig: &Rig, calls: usize, rows: usize| {
        for _ in 0..calls {
            assert_eq!(outcome(rig, &secret("reader")).await, "ok");
        }
        rig.audit_rows("tool=find", rows).await;
    };
    call(&rig, 2, 2).await;
    let file = backup(&rig).await;
    call(&rig, 3, 5).await;
    stop(&rig).await;

    let mut new = empty();
    fs::write(new.dir().join("kept"), rig.cli(&["audit", "checkpoint"]).await.success()).unwrap();
    new.cli(&["restore", &file]).await.success();
    for rows in [6, 10] {
        new.restart().await;
        call(&new, 4, rows).await;
        stop(&new).await;
        assert_eq!(crate::evidence::assert_intact(&new).await["trees"], 2);
    }
    let held = new.cli(&["audit", "verify", "--checkpoint", "kept"]).await;
    assert!(held.stdout.starts_with("tail cut: 3 rows") && held.stdout.contains("with 1 finding"), "{held:?}");
}

#[tokio::test]
async fn people_stay_signed_in_on_a_new_machine_and_every_file_comes_along() {
    let Company { rig, provider: _provider, crm: _crm } = Company::start(|it| it).await;
    let tokens = sign_in(&rig, &Browser::of("ann")).await;
    assert_eq!(outcome(&rig, &tokens.access).await, "ok");
    rig.cli(&["manifest", "approve", "--yes"]).await.success();
    rig.audit_row("method=manifest/reload").await;
    stop(&rig).await;
    let file = rig.dir().join("piped.tar");
    fs::write(&file, rig.command(&["backup", "-"]).output().unwrap().stdout).unwrap();

    // The new machine's gateway has run once, and has made a sealing secret and databases of its own.
    let mut new = Rig::builder().stopped();
    new.write_config(&rig.config_text());
    new.restart().await;
    stop(&new).await;
    let restored = new.command(&["restore", "-"]).stdin(fs::File::open(file).unwrap()).output().unwrap();
    assert!(restored.status.success(), "{restored:?}");
    let lacking = &names_in(&rig.dir().join(".toolweir")) - &names_in(&new.dir().join(".toolweir"));
    assert!(lacking.iter().all(|name| name.ends_with("-wal") || name.ends_with("-shm")), "{lacking:?}");
    assert_eq!(fs::read(new.dir().join("toolweir.lock")).unwrap(), fs::read(rig.dir().join("toolweir.lock")).unwrap());
    new.restart().await;
    assert_eq!(new.admin("GET", "/api/v1/people/ann").await.expect_status(200).json()["clients"][0]["name"], "Editor");
    assert_eq!(new.audit("tool=find").await.len(), 1);
}

#[tokio::test]
async fn a_restore_revives_no_credential_that_has_ended_since_and_loses_no_row() {
    let keys = ["revoked", "marked", "rotated", "deleted"];
    let with_keys = |setup: Setup| keys.iter().fold(setup, |setup, name| setup.key(name, &["read-all"]));
    let Company { mut rig, provider: _provider, crm: _crm } = Company::start(with_keys).await;
    let anns = Browser::of("ann");
    sign_in(&rig, &anns).await;
    let personal = anns.personal_key(&rig, &[]).await;
    let file = backup(&rig).await;

    rig.cli(&["person", "sign-out", "ann"]).await.success();
    let successor = rig.cli(&["key", "rotate", "rotated", "--overlap", "0s", "--json"]).await.json()["key"].clone();
    rig.cli(&["key", "remove", "deleted"]).await.success();
    rig.audit_row("detail=*removed+key+deleted*").await;
    let refused = rig.cli(&["restore", &file]).await;
    assert!(refused.code == 2 && refused.stderr.contains("a gateway is running"), "{refused:?}");
    stop(&rig).await;
    // One revocation is only in the file, and the other only on the deny-list.
    rig.cli(&["key", "revoke", "marked"]).await.success();
    fs::remove_file(rig.dir().join(".toolweir/revoked.json")).unwrap();
    let text = rig.config_text();
    rig.cli(&["key", "revoke", "revoked"]).await.success();
    rig.write_config(&text);

    let said = rig.cli(&["restore", &file]).await;
    for part in ["work again: deleted.", "audit log that is here has rows", "store that is here is in use"] {
        assert!(said.code == 0 && said.stderr.contains(part), "{said:?}");
    }
    rig.restart().await;
    let mut outcomes = Vec::new();
    for credential in keys.map(secret).into_iter().chain([successor.as_str().unwrap().into(), personal]) {
        outcomes.push(outcome(&rig, &credential).await);
    }
    assert_eq!(outcomes, ["revoked_key", "revoked_key", "unknown_key", "ok", "ok", "unknown_key"]);
    rig.audit_row("method=people/sign-out").await;
    rig.audit_row("method=config/reload&detail=while*added+key+deleted*").await;

    stop(&rig).await;
    rig.cli(&["restore", &file, "--replace-audit-log", "--keep-config"]).await.success();
    assert_eq!(rig.cli(&["audit", "query", "--json", "--method", "people/sign-out"]).await.success(), "");
    let set_aside = files_under(&rig.dir().join(".toolweir"));
    let is_kept =
        |name: &str| set_aside.iter().any(|it| it.ends_with(name) && it.to_string_lossy().contains("before-"));
    assert!(is_kept("audit.db") && is_kept("toolweir.toml"), "{set_aside:?}");
}

#[tokio::test]
async fn a_backup_that_is_not_whole_changes_nothing() {
    let rig = Rig::builder().upstream("crm", &crm()).standard_keys().start().await;
    outcome(&rig, &secret("reader")).await;
    rig.audit_row("tool=find").await;
    let whole = fs::read(backup(&rig).await).unwrap();
    let mut flipped = whole.clone();
    flipped[whole.len() - 20_000] ^= 1;
    let new = empty();
    for (bytes, cause) in [
        (&flipped[..], "checksum does not match"),
        (&whole[..whole.len() / 2], "cut short"),
        (&whole[..whole.len() - 2048], "cut short"),
        (&[][..], "not an archive"),
        (rig.config_text().as_bytes(), "not an archive"),
    ] {
        fs::write(new.dir().join("copy.tar"), bytes).unwrap();
        let refused = new.cli(&["restore", "copy.tar"]).await;
        assert!(refused.code == 2 && refused.stderr.contains(cause), "{cause}: {refused:?}");
        assert!(!new.config_path().exists() && !new.dir().join(".toolweir/audit.db").exists());
    }
    let again = rig.cli(&["backup", "toolweir.toml"]).await;
    assert!(again.code == 2 && again.stderr.contains("exists") && rig.config_text().contains("crm"), "{again:?}");
}
