//! The gateway follows its file.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use super::*;

#[tokio::test]
async fn every_way_of_replacing_the_file_is_followed() {
    let mock = crm(Era::Modern).start();
    let mut rig = setup(&mock).stopped();
    let with_key = |name| setup(&mock).key(name, &["read-all"]).text();
    // Kubernetes mounts a file as a link through `..data`, and swaps that link.
    let dir = rig.dir().to_owned();
    let mount = |version: &str, text: &str| {
        fs::create_dir(dir.join(version)).unwrap();
        fs::write(dir.join(version).join("toolweir.toml"), text).unwrap();
        symlink(version, dir.join("..data_tmp")).unwrap();
        fs::rename(dir.join("..data_tmp"), dir.join("..data")).unwrap();
    };
    mount("..1", &with_key("first"));
    fs::remove_file(rig.config_path()).unwrap();
    symlink("..data/toolweir.toml", rig.config_path()).unwrap();
    rig.restart().await;
    let call = async |key| find(&rig.client(Era::Modern, key).await);

    mount("..2", &with_key("swapped"));
    fs::remove_dir_all(dir.join("..1")).unwrap();
    until_verdict(call("swapped").await, "ok").await;
    assert_eq!(call("first").await.await.reason(), "unknown_key");
    fs::write(rig.config_path(), with_key("in-place")).unwrap();
    until_verdict(call("in-place").await, "ok").await;
    rig.write_config(&with_key("renamed"));
    until_verdict(call("renamed").await, "ok").await;
    let changes = rig.audit_rows("kind=admin", 3).await;
    assert_has(&changes[0], json!({"method": "config/reload", "detail": "added key renamed, removed key in-place"}));
}

#[tokio::test]
async fn a_bad_edit_changes_nothing_and_keys_can_still_be_revoked() {
    let mock = crm(Era::Modern).start();
    let rig = setup(&mock).start().await;
    let good = rig.config_text();
    let reader = rig.client(Era::Legacy, "reader").await;
    let writer = rig.client(Era::Legacy, "writer").await;
    let mut stream = reader.listen(&[]).await;
    rig.write_config(&format!("{good}\n[limits]\nmax_reqest = 1\n"));
    rig.wait_for_log(&format!("toolweir.toml:{}:1", good.lines().count() + 3)).await;
    rig.wait_for_log("did you mean `max_request`?").await;
    assert_eq!(find(&reader).await.text(), "{}");

    fs::write(rig.config_path(), "").unwrap();
    rig.wait_for_log("toolweir.toml is empty").await;
    rig.signal(Signal::HUP);
    assert_eq!(find(&reader).await.text(), "{}");

    rig.write_config(&format!("{good}\n[oops"));
    fs::set_permissions(rig.config_path(), fs::Permissions::from_mode(0o444)).unwrap();
    rig.cli(&["key", "revoke", "reader"]).await.success();
    until_verdict(find(&reader), "revoked_key").await;
    while stream.try_next().await.is_some() {}

    fs::remove_file(rig.config_path()).unwrap();
    rig.wait_for_log("No such file").await;
    assert_eq!(find(&writer).await.text(), "{}");
    rig.write_config(&setup(&mock).remove("keys.writer").text());
    until_verdict(find(&writer), "unknown_key").await;
    assert_eq!(find(&reader).await.reason(), "revoked_key");
}

#[tokio::test]
async fn a_reload_drops_no_call_and_restarts_only_what_changed() {
    let (mock, release) = crm_that_waits(Era::Legacy, Transport::Stdio);
    let steady = crm(Era::Legacy).transport(Transport::Stdio).start();
    let rig = setup(&mock).upstream("steady", &steady).set("upstreams.crm", "isolation = 'shared'").start().await;
    let client = rig.client(Era::Legacy, "reader").await;
    let busy = find(&client);
    let other = client.call("steady__find", json!({}));
    other.clone().await.result();
    let steady_children = steady.children().len();
    let long_call = wait(&client);
    let first = mock.wait_for("tools/call", 1).await[0].connection;
    let first = mock.children().remove(first);
    for version in ["1", "2", "3"] {
        rig.reconfigure(|setup| setup.set("upstreams.crm", &format!("env.VERSION = '{version}'")));
        until("a call to the new child", async || {
            for reply in futures_util::future::join_all([&busy, &busy, &other].map(|call| call.clone().send())).await {
                reply.result();
            }
            mock.children()[mock.calls().pop().unwrap().connection].env.get("VERSION").is_some_and(|it| it == version)
        })
        .await;
    }
    assert!(first.exists());
    release.send_replace(true);
    assert_eq!(long_call.await.unwrap().text(), "waited");
    assert_eq!(steady.children().len(), steady_children);

    rig.reconfigure(|setup| setup.set("upstreams.crm", "enabled = false"));
    until("the children to end", async || !mock.children().iter().any(Child::exists)).await;
    assert_eq!(client.tool_names().await, ["list_toolsets", "steady__find"]);
}
