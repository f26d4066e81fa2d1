//! Against a real ClickHouse, which these tests start and kill. `tests/interop/run clickhouse` runs them.

use super::*;
use crate::telemetry::Scrape;

fn setup_with(store: &ClickHouse, crm: &Mock) -> Setup {
    setup(crm).set("audit.clickhouse", &store.settings("gateway"))
}

#[tokio::test]
#[ignore = "needs ClickHouse: tests/interop/run clickhouse"]
async fn calls_go_on_while_it_is_down_until_the_cap_and_nothing_is_dropped() {
    let crm = upstream();
    let mut store = ClickHouse::stopped();
    let rig = setup_with(&store, &crm).set("audit", "max_journal = '16KiB'").start().await;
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
    let mut rig = setup_with(&store, &crm).set("server", "threads = 2").start().await;
    let mut kills_store = [false, true].into_iter().cycle();
    kill_under_load(&mut rig, 8, async || {
        if kills_store.next() == Some(true) {
            store.restart().await;
        }
    })
    .await;
    assert_rows_equal_calls(&rig, &crm).await;
}
