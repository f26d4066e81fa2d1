//! No call without a record, and no record lost or doubled, whatever happens to the disk, the store or the gateway.

mod clickhouse;
mod journal;
mod push;
mod removal;

use std::{cell::RefCell, collections::BTreeSet};

use crate::rig::*;

/// `find` reads and `save` writes. Both take `n`, which is also the request's id and so is in its row.
fn upstream() -> Mock {
    Mock::builder(Era::Modern).tool("find").write_tool("save").start()
}

fn setup(crm: &Mock) -> Setup {
    Rig::builder().upstream("crm", crm).standard_keys()
}

fn call(client: &Client, n: u64) -> Request {
    client.call(if n.is_multiple_of(3) { "crm__save" } else { "crm__find" }, json!({"n": n})).id(n)
}

async fn call_each(rig: &Rig, numbers: impl IntoIterator<Item = u64>) {
    let client = rig.client(Era::Modern, "writer").await;
    for n in numbers {
        call(&client, n).await.result();
    }
}

/// Calls from `n` on, until one is refused for want of a record. Returns its number.
async fn call_until_refused(rig: &Rig, crm: &Mock, mut n: u64) -> u64 {
    let client = rig.client(Era::Modern, "writer").await;
    let refusal = eventually("a refusal", async || {
        n += 1;
        Some(call(&client, n).await).filter(|reply| reply.json().get("error").is_some())
    })
    .await;
    assert_eq!((&*refusal.reason(), &refusal.error()["code"]), ("audit_unavailable", &json!(503)));
    assert!(!numbers_run(crm).contains(&n));
    Request::get(&rig.admin_url("/readyz")).await.expect_status(503);
    assert_eq!(crate::telemetry::Scrape::of(rig).await.get("toolweir_audit_refusing"), 1.0);
    n
}

async fn wait_until_ready(rig: &Rig) {
    until("service to resume", async || Request::get(&rig.admin_url("/readyz")).await.status == 200).await;
}

fn numbers_run(crm: &Mock) -> BTreeSet<u64> {
    crm.calls().iter().map(|call| call.arguments()["n"].as_u64().unwrap()).collect()
}

fn number_of(row: &Value) -> u64 {
    row["request_id"].as_str().unwrap().parse().unwrap()
}

/// Makes a last call and waits for its row. Rows ship in order, so then all are there.
async fn settled_rows(rig: &Rig) -> Vec<Value> {
    const LAST: u64 = 1_000_000_000;
    call_each(rig, [LAST]).await;
    until("the last row", async || {
        let page = rig.admin("GET", "/api/v1/audit?method=tools/call&limit=1").await;
        page.status == 200 && page.json()["items"].get(0).is_some_and(|row| number_of(row) == LAST)
    })
    .await;
    rig.audit("method=tools/call").await
}

/// Each call that ran has exactly one row. Any other row must own that its call may not have run.
async fn assert_rows_equal_calls(rig: &Rig, crm: &Mock) {
    let rows = settled_rows(rig).await;
    let run = numbers_run(crm);
    let recorded: BTreeSet<_> = rows.iter().map(number_of).collect();
    assert_eq!((run.len(), recorded.len()), (crm.calls().len(), rows.len()), "a call or a row is doubled");
    assert_eq!(run.difference(&recorded).collect::<Vec<_>>(), [&0; 0], "calls without a row");
    for row in rows.iter().filter(|row| !run.contains(&number_of(row))) {
        assert!(row["outcome"] == "unknown" || row["reason"] == "audit_unavailable", "{row}");
    }
    let report = crate::evidence::assert_intact(rig).await;
    assert!(report["verified"].as_u64() >= Some(rows.len() as u64) && report["not_covered"] == 0, "{report}");
}

/// Kills the gateway at seeded moments while eight callers keep it busy. `meanwhile` runs at one moment of each round.
async fn kill_under_load(rig: &mut Rig, rounds: usize, mut meanwhile: impl AsyncFnMut()) {
    let mut random = fastrand::Rng::with_seed(7);
    let next = RefCell::new(0..);
    for _ in 0..rounds {
        let client = rig.client(Era::Modern, "writer").await;
        let caller = async || loop {
            let n = next.borrow_mut().next().unwrap();
            let Ok(reply) = call(&client, n).try_send().await else { break };
            reply.result();
            sleep_ms(2).await;
        };
        let killer = async {
            let busy = next.borrow().start + 20;
            until("some calls", async || next.borrow().start > busy).await;
            sleep_ms(random.u64(0..400)).await;
            meanwhile().await;
            sleep_ms(random.u64(0..400)).await;
            rig.kill();
        };
        tokio::join!(futures_util::future::join_all((0..8).map(|_| caller())), killer);
        rig.restart().await;
    }
}
