//! Against a real ClickHouse, which these tests start and kill. `tests/interop/run clickhouse` runs them.

use std::{net::TcpListener, process::Command};

use tempfile::TempDir;

use super::*;
use crate::telemetry::Scrape;

struct ClickHouse {
    process: Option<Process>,
    port: u16,
    data: TempDir,
}

impl ClickHouse {
    fn stopped() -> ClickHouse {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        ClickHouse { process: None, port, data: TempDir::new().unwrap() }
    }

    fn setup(&self, crm: &Mock) -> Setup {
        let settings = format!("url = 'http://127.0.0.1:{}'\nuser = 'gateway'\npassword = 'test'", self.port);
        setup(crm).set("audit.clickhouse", &settings)
    }

    /// Kills it if it runs.
    async fn restart(&mut self) {
        let server = std::env::var("TOOLWEIR_TEST_CLICKHOUSE_SERVER").expect("TOOLWEIR_TEST_CLICKHOUSE_SERVER");
        let (python, script) = server.split_once(':').unwrap();
        let mut command = Command::new(python);
        command.args([script, "--port", &self.port.to_string(), "--password", "test", "--dir"]).arg(self.data.path());
        self.process = None;
        self.process = Some(Process::spawn(command));
        let ping = format!("http://127.0.0.1:{}/ping", self.port);
        until("ClickHouse", async || Request::get(&ping).try_send().await.is_ok()).await;
    }
}

#[tokio::test]
#[ignore = "needs ClickHouse: tests/interop/run clickhouse"]
async fn calls_go_on_while_it_is_down_until_the_cap_and_nothing_is_dropped() {
    let crm = upstream();
    let mut store = ClickHouse::stopped();
    let rig = store.setup(&crm).set("audit", "max_journal = '16KiB'").start().await;
    call_each(&rig, 1..=10).await;
    until("the outage to show", async || Scrape::of(&rig).await.get("toolweir_audit_store_up") == 0.0).await;
    call_until_refused(&rig, &crm, 10).await;
    store.restart().await;
    wait_until_ready(&rig).await;
    assert_rows_equal_calls(&rig, &crm).await;
}

#[tokio::test]
#[ignore = "needs ClickHouse: tests/interop/run clickhouse"]
async fn rows_equal_calls_when_both_are_killed_under_load() {
    let crm = upstream();
    let mut store = ClickHouse::stopped();
    store.restart().await;
    let mut rig = store.setup(&crm).set("server", "threads = 2").start().await;
    let mut kills_store = [false, true].into_iter().cycle();
    kill_under_load(&mut rig, 8, async || {
        if kills_store.next() == Some(true) {
            store.restart().await;
        }
    })
    .await;
    assert_rows_equal_calls(&rig, &crm).await;
}
