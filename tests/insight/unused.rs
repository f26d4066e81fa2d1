//! `toolweir audit unused`, and when keys and grants were last used.

use super::*;
use crate::console::Browser;

on_both_stores!(it_finds_unused_access_and_a_narrower_grant_that_breaks_nothing);

async fn it_finds_unused_access_and_a_narrower_grant_that_breaks_nothing(store: Store) {
    let crm = crm().tool("odd, [name]*").answers("resources/read", json!({"contents": []})).start();
    let wide = "upstreams = ['*']\naccess = 'write'\nexcept = ['list']\nwhen = 'key != \"\"'\nmessage = 'Ask us.'";
    let setup = store(gateway(&crm)).upstream("wiki", &crm).grant("wide", wide).key("wide", &["wide"]);
    let setup =
        setup.grant("odd", "upstreams = ['crm']\ntools = ['odd*', 'other']").grant("spare", "upstreams = ['*']");
    let setup = setup.key("looker", &["odd", "write-all"]).key("deleter", &["write-all"]).key("idle", &["read-all"]);
    let rig = setup.key("gone", &["spare"]).set("keys.gone", "expires = 2020-01-01").start().await;
    let call = async |key, tool: &str| rig.client_at("/mcp/crm", Era::Modern, key).await.call(tool, json!({})).await;
    call("reader", "find").await.result();
    let earlier = rig.audit_row("tool=find").await["time"].clone();
    let since = jiff::Timestamp::now().to_string();
    for (key, tool) in
        [("wide", "find"), ("wide", "find"), ("looker", "find"), ("deleter", "delete"), ("writer", "odd, [name]*")]
    {
        call(key, tool).await.result();
    }
    call("wide", "typo").await.error();
    call("wide", "list").await.error();
    rig.client(Era::Modern, "wide")
        .await
        .request("resources/read", json!({"uri": "toolweir://crm/file:///a"}))
        .await
        .result();
    rig.audit_rows("tool=*", 9).await;
    // A grant that is renamed is no less needed.
    reconfigure(&rig, |setup| Setup::parse(&setup.text().replace("write-all", "all")).key("writer", &["odd"])).await;

    let unused = audit(&rig, &["unused", "--since", &since, "--json"]).await.json();
    let expected = [
        "key idle",
        "key reader",
        "grant odd looker",
        "grant read-all",
        "grant spare",
        "write_access all looker",
        "write_access wide",
    ];
    assert_eq!(lines(&unused["items"], &["kind", "name", "key"]), expected);
    assert_eq!(lines(&unused["items"], &["last_used"])[..2], ["", earlier.as_str().unwrap()]);
    let expected = [
        r#"all write ["crm"] ["delete","find"] []"#,
        r#"odd read ["crm"] ["odd*"] []"#,
        r#"wide read ["crm"] ["find"] ["*"]"#,
    ];
    assert_eq!(lines(&unused["narrower"], &["grant", "access", "upstreams", "tools", "resources"]), expected);
    let printed = audit(&rig, &["unused", "--since", &since]).await;
    for kept in [r#"except = ["list"]"#, "when = ", "Ask us.", "write-access", "never"] {
        assert!(printed.success().contains(kept), "{kept} is not in {printed:?}");
    }
    assert!(rig.cli(&["audit", "unused"]).await.stderr.contains("the log goes back only to"));

    // What is printed after the table is TOML as it stands.
    let toml = &printed.stdout[printed.stdout.find("\n# ").unwrap()..];
    let pasted = |setup: Setup| setup.remove("grants.all").remove("grants.odd").remove("grants.wide").toml(toml);
    let (code, report) = what_if(&rig, &["--strict"], pasted).await;
    assert_eq!((code, &report["items"]), (0, &json!([])));
    reconfigure(&rig, pasted).await;
    call("wide", "find").await.result();
    assert_eq!(call("wide", "delete").await.reason(), "not_granted");
    assert_eq!(rig.cli(&["audit", "unused", "--since", &since, "--json"]).await.json()["narrower"], json!([]));

    let keys = rig.cli(&["key", "list", "--json"]).await.json();
    let key = |name: &str| keys["items"].as_array().unwrap().iter().find(|key| key["name"] == name).unwrap();
    assert_eq!((&key("reader")["last_used"], key("idle").get("last_used")), (&earlier, Some(&Value::Null)));
    let second = format!("{}Z", &earlier.as_str().unwrap()[..19]);
    for words in [&["key", "list"][..], &["key", "show", "reader"], &["grant", "list"], &["grant", "show", "read-all"]]
    {
        assert!(rig.cli(words).await.success().contains(&second), "{words:?}");
    }
    let shown = rig
        .cli(&[
            "grant",
            "show",
            "read-all",
            "--json",
            "--admin-url",
            &rig.admin_url("/"),
            "--token-file",
            token_file(&rig),
        ])
        .await
        .json();
    assert_eq!(shown["last_used"], earlier);
    rig.admin("PUT", "/api/v1/grants/read-all").json(&shown).await.expect_status(200);
    let browser = Browser::sign_in(&rig, VIEWER_TOKEN).await;
    for page in ["/keys", "/keys/reader", "/grants"] {
        until("the last uses", async || {
            let page = browser.page(page).await;
            page.contains("just now") || page.contains("s ago")
        })
        .await;
    }
    let stats = audit(&rig, &["stats", "--by", "grant", "--grant", "*-all", "--format", "csv"]).await;
    assert!(stats.success().contains(",write-all,,3,") && stats.stdout.contains(",read-all,,1,"), "{stats:?}");
}

fn token_file(rig: &Rig) -> &'static str {
    std::fs::write(rig.dir().join("viewer.token"), VIEWER_TOKEN).unwrap();
    "viewer.token"
}
