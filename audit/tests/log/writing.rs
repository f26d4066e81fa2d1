//! What the gateway can rely on.

use std::{collections::HashSet, os::unix::fs::PermissionsExt, time::Duration};

use futures_util::FutureExt;
use toolweir_audit::{
    Decision, Durability, Error, Field, Filter, Intent, Kind, Log, Outcome, OutcomeKind, Row, Unavailable,
};

use crate::rig::{Rig, call, filter, until};

on_both_stores!(a_row_holds_what_was_recorded, a_call_is_found_while_it_runs_and_is_unknown_if_it_never_ends);

async fn a_row_holds_what_was_recorded(rig: Rig) {
    let log = rig.log();
    let long = "é".repeat(5000);
    let intent = Intent {
        kind: Kind::Request,
        config_digest: "config",
        trace_id: "trace",
        request_id: "\0'\"\\",
        key: "key",
        actor: "actor",
        client: &long,
        address: "::1",
        protocol: "2026-07-28",
        session: "session",
        method: "tools/call",
        upstream: "github",
        tool: "search",
        access: "read",
        args_digest: "digest",
        decision: Decision::Allow,
        grant: "grant",
        reason: "replaced",
        detail: "kept",
        request_bytes: 5,
        arguments: "{}",
        approval: "request",
    };
    let recorded = log.begin(&intent, Durability::Disk).await.unwrap();
    let id = recorded.id();
    recorded.complete(&Outcome {
        kind: OutcomeKind::Failed,
        reason: "upstream_error",
        detail: "",
        fault: "status",
        upstream_status: Some(500),
        error_code: Some(-32603),
        total: Duration::from_micros(900),
        upstream: Some(Duration::from_micros(800)),
        response_bytes: 1 << 40,
        result: &long,
        redacted: "cards=2",
        fault_id: "f1",
    });
    until("it is stored", async || !rig.ids().await.is_empty()).await;
    let expected = serde_json::json!({
        "id": id, "time": id.time(), "kind": "request", "count": 1, "node": "node-1", "config_digest": "config",
        "trace_id": "trace", "request_id": "\0'\"\\", "key": "key", "actor": "actor", "client": "é".repeat(62) + "…",
        "address": "::1", "protocol": "2026-07-28", "session": "session", "method": "tools/call", "upstream": "github",
        "tool": "search", "access": "read", "args_digest": "digest", "decision": "allow", "grant": "grant",
        "reason": "upstream_error", "outcome": "failed", "upstream_status": 500, "error_code": -32603, "fault": "status",
        "total_us": 900, "upstream_us": 800, "gateway_us": 100, "request_bytes": 5, "response_bytes": 1u64 << 40,
        "detail": "kept", "arguments": "{}", "result": long, "redacted": "cards=2", "approval": "request",
        "fault_id": "f1",
    });
    assert_eq!(serde_json::to_value(rig.store().get(id).await.unwrap()).unwrap(), expected);
    until("the backlog is empty", async || (log.status().backlog_rows, log.status().backlog_bytes) == (0, 0)).await;
}

async fn a_call_is_found_while_it_runs_and_is_unknown_if_it_never_ends(rig: Rig) {
    let log = rig.log();
    let long = log.begin(&Intent::default(), Durability::Os).await.unwrap();
    let outcome = async || rig.store().get(long.id()).await.unwrap().unwrap().outcome;
    assert_eq!(outcome().await, Row::RUNNING);
    let short = call(&log, &Intent::default()).await;
    until("the later call is stored", async || rig.ids().await == [short]).await;
    assert_eq!(outcome().await, Row::RUNNING);
    until("the journal is shipped", async || log.status().backlog_bytes == 0).await;
    assert_eq!(log.status().backlog_rows, 1, "the store does not have the running call");
    let listed = || log.running().map(|running| (running.count, running.calls.iter().map(|call| call.id).collect()));
    until("it is listed as running", async || listed() == Some((1, vec![long.id()]))).await;
    log.close().await;
    assert_eq!(log.status().backlog_rows, 0, "closing stores it");
    assert_eq!(log.begin(&Intent::default(), Durability::Os).await.unwrap_err(), Unavailable::Closed);
    assert_eq!(outcome().await, "unknown");
    let log = rig.log();
    until("the backlog is empty", async || log.status().backlog_rows == 0).await;
    assert_eq!(rig.ids().await, [long.id(), short]);
    log.close().await;
}

#[tokio::test]
async fn an_abandoned_call_is_cancelled() {
    let rig = Rig::sqlite();
    let log = rig.log();
    drop(log.begin(&Intent::default(), Durability::Os).await.unwrap());
    assert!(log.begin(&Intent::default(), Durability::Disk).now_or_never().is_none());
    log.close().await;
    assert_eq!(rig.rows(filter("outcome=cancelled")).await.len(), 2);
}

#[tokio::test]
async fn threads_and_their_tasks_share_a_log() {
    let rig = Rig::sqlite();
    let log = rig.log();
    let caller = |log: Log, durability| async move {
        let mut ids = Vec::new();
        for _ in 0..20 {
            let call = log.begin(&Intent::default(), durability).await.unwrap();
            ids.push(call.id());
            ids.push(
                log.record(&Intent { kind: Kind::Admin, ..Intent::default() }, &Outcome::default()).await.unwrap(),
            );
            call.complete(&Outcome::default());
        }
        ids
    };
    let threads = [(); 3].map(|()| {
        let log = log.clone();
        std::thread::spawn(move || {
            tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
                let tasks =
                    (0..40).map(|n| tokio::spawn(caller(log.clone(), [Durability::Os, Durability::Disk][n % 2])));
                futures_util::future::try_join_all(tasks).await.unwrap().concat()
            })
        })
    });
    let mut ids = threads.map(|thread| thread.join().unwrap()).concat();
    ids.sort();
    log.close().await;
    assert_eq!(rig.ids().await, ids);
    assert_eq!(rig.rows(filter("outcome=ok")).await.len(), 4800);
}

#[tokio::test]
async fn a_flood_of_refusals_is_counted_in_few_rows_whose_ids_the_replies_can_name() {
    let mut rig = Rig::sqlite();
    rig.config.fold_above = "5/h".parse().unwrap();
    let log = rig.log();
    let outcome = Outcome { kind: OutcomeKind::Refused, ..Outcome::default() };
    let mut named = HashSet::new();
    for n in 0..3000 {
        let address = format!("10.0.{}.{}", n / 256, n % 256);
        let intent = Intent { address: &address, decision: Decision::Deny, reason: "unknown_key", ..Intent::default() };
        let entry = log.reserve(&intent, &outcome).unwrap();
        named.insert(entry.id());
        entry.record(77).await.unwrap();
    }
    let denied = async || rig.store().stats(&Default::default()).await.unwrap().total.denied;
    until("all are counted", async || denied().await == 3000).await;
    let rows = rig.rows(Filter::default().with(Field::Reason, "unknown_key")).await;
    assert_eq!(rows.iter().map(|row| row.id).collect::<HashSet<_>>(), named);
    assert!(rows.len() < 1000 && rows.iter().any(|row| row.count > 1 && row.response_bytes == Some(77)));
}

#[tokio::test]
async fn a_data_dir_has_one_gateway_private_files_and_its_own_digests() {
    let rig = Rig::sqlite();
    let other = Rig::sqlite();
    let log = rig.log();
    assert!(matches!(Log::open(&rig.config, rig.dir.path()), Err(Error::Locked(_))));
    let digest = log.args_digest(b"{}");
    assert!(digest != log.args_digest(b"[]") && digest != other.log().args_digest(b"{}"));
    call(&log, &Intent::default()).await;
    log.close().await;
    assert_eq!(rig.log().args_digest(b"{}"), digest);
    for name in ["audit.key", "audit.db", "journal"] {
        assert_eq!(rig.dir.path().join(name).metadata().unwrap().permissions().mode() & 0o077, 0, "{name}");
    }
}

#[tokio::test]
async fn every_future_can_be_spawned() {
    let rig = Rig::sqlite();
    let log = rig.log();
    let store = rig.store();
    let work = async move {
        let id = call(&log, &Intent::default()).await;
        log.record(&Intent::default(), &Outcome::default()).await.unwrap();
        log.close().await;
        assert!(store.get(id).await.unwrap().is_some() && store.tail(&Default::default()).await.is_ok());
        store.stats(&Default::default()).await.unwrap().total.count
    };
    assert_eq!(tokio::spawn(work).await.unwrap(), 2);
}
