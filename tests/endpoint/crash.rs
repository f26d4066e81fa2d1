//! The audit log's promise, against SIGKILL.

use std::{collections::HashMap, sync::Arc};

use tokio::{sync::Semaphore, task::JoinSet};

use super::*;

#[tokio::test]
async fn every_call_that_an_upstream_saw_has_exactly_one_row() {
    let (mock, _release) = crm_that_waits(Era::Modern, Transport::Json);
    let mut rig = setup(&mock).set("server", "threads = 2").start().await;
    const ROUNDS: usize = 5;
    for round in 0..ROUNDS {
        let mut load = JoinSet::new();
        let answered = Arc::new(Semaphore::new(0));
        for (caller, tool) in ["wait", "find", "find", "find", "find", "delete", "delete"].into_iter().enumerate() {
            let client = rig.client(Era::BOTH[caller % 2], "writer").await;
            let answered = answered.clone();
            load.spawn(async move {
                for number in 0.. {
                    let id = format!("{round}-{caller}-{number}");
                    let Ok(reply) = client.call(&format!("crm__{tool}"), json!({"id": id})).id(id).try_send().await
                    else {
                        return;
                    };
                    reply.result();
                    answered.add_permits(1);
                }
            });
        }
        within("the load", answered.acquire_many(40 + 45 * round as u32)).await.unwrap().forget();
        let waiting = || mock.calls().iter().filter(|call| call.params()["name"] == "wait").count();
        until("the call that will not end", async || waiting() > round).await;
        rig.kill();
        load.join_all().await;
        rig.restart().await;
    }
    // Rows are shipped in order, so once this one is there, all are.
    rig.client(Era::Modern, "reader").await.tools().await;
    rig.audit_row("method=tools/list").await;
    let mut rows = HashMap::<String, Vec<Value>>::new();
    for row in rig.audit("method=tools/call").await {
        rows.entry(row["request_id"].as_str().unwrap().into()).or_default().push(row["outcome"].clone());
    }
    assert!(rows.values().all(|outcomes| outcomes.len() == 1), "{rows:?}");
    for call in mock.calls() {
        let outcomes = rows.remove(call.arguments()["id"].as_str().unwrap());
        let outcome = &outcomes.unwrap_or_else(|| panic!("no row of its own for {}", call.body()))[0];
        assert!(outcome == "unknown" || (outcome == "ok" && call.params()["name"] != "wait"), "{outcome} for {call:?}");
    }
}
