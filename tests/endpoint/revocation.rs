//! A revoked key stays revoked, whatever happens to `data_dir`.

use std::{fs, os::unix::fs::PermissionsExt};

use super::*;

#[tokio::test]
async fn a_running_gateway_forgets_no_revocation_and_writes_it_back() {
    let mock = crm(Era::Modern).start();
    let mut rig = setup(&mock).key("early", &["read-all"]).start().await;
    // So that the entries are not marked, and the deny-list is all there is.
    fs::set_permissions(rig.config_path(), fs::Permissions::from_mode(0o444)).unwrap();
    let data_dir = rig.dir().join(".toolweir");
    let deny_list = data_dir.join("revoked.json");
    let backup = rig.dir().join("backup");
    assert!(!rig.cli(&["key", "revoke", "early"]).await.stderr.contains("warning"));
    copy_files(&data_dir, &backup);
    rig.cli(&["key", "revoke", "reader"]).await.success();
    let reader = rig.client(Era::Modern, "reader").await;
    until_verdict(find(&reader), "revoked_key").await;

    let mishaps: [&dyn Fn(); 3] =
        [&|| fs::remove_file(&deny_list).unwrap(), &|| fs::write(&deny_list, "").unwrap(), &|| {
            fs::rename(&data_dir, rig.dir().join("replaced")).unwrap();
            fs::rename(&backup, &data_dir).unwrap();
        }];
    for mishap in mishaps {
        mishap();
        until("the list to be whole again", async || {
            assert_ne!(verdict(&find(&reader).await), "ok");
            fs::read_to_string(&deny_list).is_ok_and(|list| list.contains("reader") && list.contains("early"))
        })
        .await;
    }
    rig.wait_for_log("revoked.json lacked revoked keys").await;
    assert!(!rig.config_text().contains("revoked"));
    rig.restart().await;
    assert_eq!(find(&rig.client(Era::Modern, "reader").await).await.reason(), "revoked_key");
}

#[tokio::test]
async fn the_marked_entry_outlasts_the_data_dir_and_edits() {
    let mock = crm(Era::Modern).start();
    let mut rig = setup(&mock).key("rotated", &["read-all"]).start().await;
    rig.cli(&["key", "revoke", "reader"]).await.success();
    rig.admin("POST", "/api/v1/keys/writer/revoke").await.expect_status(200);
    let unmarked = json!({"grants": ["write-all"], "revoked": []});
    rig.admin("PUT", "/api/v1/keys/writer").json(&unmarked).await.expect_status(200);
    let successor = rig.cli(&["key", "rotate", "reader"]).await.success().trim().to_owned();
    // By its hash, one of an entry's two keys is revoked alone.
    let other_successor = rig.cli(&["key", "rotate", "rotated"]).await.success().trim().to_owned();
    rig.cli(&["key", "revoke", &config::KeyHash::of(&other_successor).to_string()]).await.success();

    rig.kill();
    fs::remove_dir_all(rig.dir().join(".toolweir")).unwrap();
    assert_eq!(rig.cli(&["key", "show", "writer", "--json"]).await.json()["status"], "revoked");
    rig.restart().await;
    for (key, expected) in [
        (secret("reader"), "revoked_key"),
        (successor, "ok"),
        (secret("writer"), "revoked_key"),
        (secret("rotated"), "ok"),
        (other_successor, "revoked_key"),
    ] {
        assert_eq!(verdict(&find(&Client::new(Era::Modern, &rig.url("/mcp")).bearer(&key)).await), expected);
    }
}
