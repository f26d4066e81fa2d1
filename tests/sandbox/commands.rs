//! The sandbox in the commands, the admin API and the console.

use super::*;

#[tokio::test]
async fn every_command_that_starts_a_child_confines_it() {
    let script = format!("cat toolweir.toml > seen 2>&1\n{}", include_str!("shell.sh"));
    let mut rig = setup().file("shell.sh", script).stopped();
    let was_confined = |rig: &Rig| {
        let seen = read(rig, "seen");
        fs::remove_file(rig.dir().join("seen")).unwrap();
        seen.contains("Permission denied")
    };
    for command in [&["upstream", "test", "shell"][..], &["manifest", "scan"], &["manifest", "approve", "--yes"]] {
        rig.cli(command).await.success();
        assert!(was_confined(&rig), "{command:?}");
    }
    rig.restart().await;
    rig.upstream_becomes("ready").await;
    assert!(was_confined(&rig));
    assert_eq!(rig.admin("POST", "/api/v1/upstreams/shell/test").await.at("/ok"), true);
    assert!(was_confined(&rig));
    let unsaved = json!({"command": "sh", "args": ["shell.sh"]});
    assert_eq!(rig.admin("POST", "/api/v1/upstreams/new/test").json(&unsaved).await.at("/ok"), true);
    assert!(was_confined(&rig));
}

#[tokio::test]
async fn without_allow_exec_the_api_cannot_loosen_a_sandbox() {
    let setup = setup().set("admin", "allow_exec = false").set("upstreams.shell", "sandbox = { write = [] }");
    let rig = setup.start().await;
    let before = rig.config_text();
    for sandbox in [json!(false), json!(true), json!({"write": ["."]}), json!({"write": null}), Value::Null] {
        let whole = json!({"command": "sh", "args": ["shell.sh"], "isolation": "shared", "sandbox": sandbox});
        let mut added = whole.clone();
        added["name"] = json!("added");
        let requests = [
            ("PATCH", "upstreams/shell", json!({"sandbox": sandbox})),
            ("PUT", "upstreams/shell", whole.clone()),
            ("POST", "upstreams/shell/test", whole),
            ("POST", "upstreams", added),
        ];
        for (method, path, body) in requests {
            rig.admin(method, &format!("/api/v1/{path}")).json(&body).await.expect_status(403);
        }
    }
    assert_eq!(rig.config_text(), before);
    rig.admin("PATCH", "/api/v1/upstreams/shell").json(&json!({"timeout": "9s"})).await.expect_status(200);
    assert!(rig.config_text().contains("write = []"));
}

#[tokio::test]
async fn status_and_the_console_show_what_is_in_force() {
    let narrow = format!("{SHELL}\nsandbox = {{ read = ['shell.sh'], network = false }}");
    let free = format!("{SHELL}\nsandbox = false");
    let rig = setup().set("upstreams.narrow", &narrow).set("upstreams.free", &free).start().await;
    let status = rig.cli(&["status"]).await;
    let console = crate::console::Browser::sign_in(&rig, ADMIN_TOKEN).await;
    for (name, in_force) in
        [("shell", "on"), ("narrow", "on, reads limited, writes limited, no network"), ("free", "off")]
    {
        let row = status.success().lines().find(|line| line.starts_with(name)).unwrap();
        assert!(row.contains(&format!("  {in_force}")), "{row}");
        let page = console.page(&format!("/sources/{name}")).await;
        assert!(page.contains(&format!("<dt>Sandbox<dd>{in_force}")), "{page}");
    }
}
