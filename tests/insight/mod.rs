//! What the audit log says: `what-if`, `unused`, last uses and `timeline`.
//!
//! Tests named `clickhouse` are ignored, and need `TOOLWEIR_TEST_CLICKHOUSE=http://USER:PASSWORD@HOST:PORT`.

/// Runs each `async fn(store: fn(Setup) -> Setup)` on both stores.
macro_rules! on_both_stores {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[tokio::test]
            async fn sqlite() {
                super::$name(|setup| setup).await;
            }

            #[tokio::test]
            #[ignore = "needs ClickHouse: tests/interop/run clickhouse"]
            async fn clickhouse() {
                super::$name(crate::insight::in_clickhouse).await;
            }
        }
    )*};
}

mod against_the_gateway;
mod timeline;
mod unused;
mod what_if;

use crate::{admin_api::VIEWER_TOKEN, rig::*};

type Store = fn(Setup) -> Setup;

fn in_clickhouse(setup: Setup) -> Setup {
    let url = std::env::var("TOOLWEIR_TEST_CLICKHOUSE").expect("TOOLWEIR_TEST_CLICKHOUSE must be set");
    let (login, host) = url.trim_start_matches("http://").split_once('@').expect("USER:PASSWORD@");
    let (user, password) = login.split_once(':').expect("USER:PASSWORD@");
    let database = format!("test_{:x}", fastrand::u64(..));
    let settings = format!("url = 'http://{host}'\nuser = '{user}'\npassword = '{password}'\ndatabase = '{database}'");
    setup.set("audit.clickhouse", &settings)
}

/// `find` and `list` read, and `delete` writes. Each takes `repo`, `note` and `token`.
fn crm() -> MockBuilder {
    let tools = [read_tool("find"), read_tool("list"), write_tool("delete")];
    tools.into_iter().fold(Mock::builder(Era::Modern), |mock, mut tool| {
        tool["inputSchema"] = json!({"type": "object", "properties": {"repo": {}, "note": {}, "token": {}}});
        mock.define(tool)
    })
}

fn gateway(crm: &Mock) -> Setup {
    Rig::builder().upstream("crm", crm).standard_keys().set("admin", &format!("viewer_token = '{VIEWER_TOKEN}'"))
}

/// Writes a changed copy of the configuration, in a folder of its own, and returns its path.
fn propose(rig: &Rig, change: impl FnOnce(Setup) -> Setup) -> &'static str {
    std::fs::create_dir_all(rig.dir().join("branch")).unwrap();
    std::fs::write(rig.dir().join("branch/proposed.toml"), change(Setup::parse(&rig.config_text())).text()).unwrap();
    "branch/proposed.toml"
}

/// Runs `toolweir audit ARGS` on the gateway's files, and checks that a viewer elsewhere is told the same.
async fn audit(rig: &Rig, args: &[&str]) -> Output {
    let local = rig.cli(&[&["audit"], args].concat()).await;
    let mut remote = rig.command(&[&["audit"], args, &["--admin-url", &rig.admin_url("/")]].concat());
    remote.env("TOOLWEIR_ADMIN_TOKEN", VIEWER_TOKEN);
    let remote = run(remote).await;
    assert_eq!((remote.code, &remote.stdout), (local.code, &local.stdout), "{remote:?}\n{local:?}");
    local
}

/// The exit code and the report for a changed copy of the configuration.
async fn what_if(rig: &Rig, options: &[&str], change: impl FnOnce(Setup) -> Setup) -> (i32, Value) {
    let output = audit(rig, &[&["what-if", propose(rig, change), "--json"], options].concat()).await;
    (output.code, output.stdout.parse().unwrap_or_else(|_| panic!("{output:?}")))
}

/// Each item as the given members, with spaces between. A null is left out.
fn lines(items: &Value, members: &[&str]) -> Vec<String> {
    let word = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    let line = |item: &Value| Vec::from_iter(members.iter().map(|it| &item[it]).filter(|it| !it.is_null()).map(word));
    items.as_array().unwrap().iter().map(|item| line(item).join(" ")).collect()
}

/// Edits the configuration, and waits until the edit is in force.
async fn reconfigure(rig: &Rig, edit: impl FnOnce(Setup) -> Setup) {
    let (before, text) = (rig.admin("GET", "/api/v1/status").await.at("/config_digest"), rig.config_text());
    rig.reconfigure(edit);
    let is_done = async || rig.admin("GET", "/api/v1/status").await.at("/config_digest") != before;
    until("the reload", async || rig.config_text() == text || is_done().await).await;
}

/// Puts each narrower grant of `audit unused` in the place of its grant.
fn paste(setup: Setup, unused: &Value) -> Setup {
    unused["narrower"].as_array().unwrap().iter().fold(setup, |setup, narrower| {
        let grant = format!("grants.{}", narrower["grant"].as_str().unwrap());
        setup.remove(&grant).toml(narrower["toml"].as_str().unwrap())
    })
}
