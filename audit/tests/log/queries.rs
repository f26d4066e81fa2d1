//! One suite for both stores. The model is a list of rows, and filters written as closures.

use std::{collections::BTreeMap, time::Duration};

use toolweir_audit::{
    By, Decision, Durability, Error, Field, Filter, Id, Intent, Outcome, OutcomeKind, Query, Row, StatsQuery, Store,
    Summary,
};

use crate::rig::{Rig, call, filter, until};

on_both_stores!(
    answers_agree_with_the_model,
    an_empty_store_has_empty_answers,
    a_tail_misses_no_long_call,
    a_glance_shows_the_last_rows_and_counts_the_others,
);

type Admits<'a> = &'a dyn Fn(&Row) -> bool;

const TOOLS: [&str; 7] =
    ["search", "search_code", "searchXcode", "get", "é", "it's \\ 100%\t\"{p0}\"\n;", "file:///[a]"];

/// Over two SQLite blocks, with calls that end long after they began. Returns the model, newest first.
async fn fill(rig: &Rig) -> Vec<Row> {
    let log = rig.log();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut rows = Vec::new();
    let mut running = Vec::new();
    for n in 0..9000 {
        let key = if n == 7 { "rare".into() } else { format!("key-{}", rng.u8(..5)) };
        let trace_id = format!("{n:032x}");
        let upstream = ["github", "crm"][rng.usize(..2)];
        let tool = TOOLS[rng.usize(..TOOLS.len())];
        let (decision, reason) = match rng.u8(..10) {
            0 => (Decision::Deny, "not_granted"),
            1 => (Decision::Allow, "upstream_unreachable"),
            _ => (Decision::Allow, ""),
        };
        let grant = if rng.u8(..5) == 0 { "" } else { "all" };
        let intent =
            Intent { key: &key, trace_id: &trace_id, upstream, tool, decision, reason, grant, ..Intent::default() };
        let (fault, fault_id) = if rng.u8(..20) == 0 { ("timeout", ["f1", "f2"][n % 2]) } else { ("", "") };
        let outcome = Outcome {
            kind: OutcomeKind::ALL[rng.usize(..24).saturating_sub(17)],
            fault,
            fault_id,
            total: Duration::from_micros(rng.u64(..5_000_000) >> rng.u8(..16)),
            ..Outcome::default()
        };
        let recorded = log.begin(&intent, Durability::Os).await.unwrap();
        let text = |text: &str| Some(text.to_owned()).filter(|text| !text.is_empty());
        rows.push(Row {
            id: recorded.id(),
            time: recorded.id().time(),
            key: text(&key),
            trace_id: text(&trace_id),
            upstream: text(upstream),
            tool: text(tool),
            decision: decision.name().into(),
            reason: text(reason),
            outcome: outcome.kind.name().into(),
            fault: text(fault),
            fault_id: text(fault_id),
            grant: text(grant),
            total_us: Some(outcome.total.as_micros() as u64),
            ..Row::default()
        });
        running.push((recorded, outcome));
        if running.len() > 600 || n % 10 > 0 {
            let (recorded, outcome) =
                running.swap_remove(if n % 50 == 1 { rng.usize(..running.len()) } else { running.len() - 1 });
            recorded.complete(&outcome);
        }
    }
    running.into_iter().for_each(|(recorded, outcome)| recorded.complete(&outcome));
    log.close().await;
    rows.reverse();
    rows
}

async fn answers_agree_with_the_model(rig: Rig) {
    let rows = fill(&rig).await;
    let store = rig.store();
    let from = rows[6000].time;
    let to = rows[2500].time;
    let wanted = &rows[4321];
    let is = |row: &Row, field, text: &str| row.text(field) == Some(text);
    let slow = wanted.total_us.unwrap();
    let cases: &[(Filter, Admits)] = &[
        (filter(""), &|_| true),
        (filter("key=rare"), &|row| is(row, Field::Key, "rare")),
        (filter("key=nobody"), &|_| false),
        (filter("actor=*"), &|_| false),
        (filter("key=key-1&key=r*&decision=deny"), &|row| {
            (is(row, Field::Key, "key-1") || is(row, Field::Key, "rare")) && row.decision == "deny"
        }),
        (filter("tool=search_*&upstream=crm"), &|row| {
            is(row, Field::Tool, TOOLS[1]) && is(row, Field::Upstream, "crm")
        }),
        (filter("tool=?"), &|row| is(row, Field::Tool, "é")),
        (Filter::default().with(Field::Tool, TOOLS[5]), &|row| is(row, Field::Tool, TOOLS[5])),
        (filter("tool=* \\ 100%*;"), &|row| is(row, Field::Tool, TOOLS[5])),
        (filter("tool=file:///[a]"), &|row| is(row, Field::Tool, TOOLS[6])),
        (filter("tool=%*&tool=' OR 1 --"), &|_| false),
        (filter("faulted=true"), &|row| row.fault.is_some()),
        (filter("fault_id=f2"), &|row| is(row, Field::FaultId, "f2")),
        (filter("fault_id=f2&faulted=false"), &|_| false),
        (filter("faulted=false&outcome=failed"), &|row| row.fault.is_none() && row.outcome == "failed"),
        (filter("trace_id=*ff&key=key-*"), &|row| row.trace_id.as_ref().unwrap().ends_with("ff")),
        (filter(&format!("trace_id={}", wanted.trace_id.as_ref().unwrap())), &|row| row.id == wanted.id),
        (filter(&format!("id={}", wanted.id)), &|row| row.id == wanted.id),
        (filter(&format!("slower_than={slow}us&key=key-2")), &|row| {
            row.total_us > Some(slow) && is(row, Field::Key, "key-2")
        }),
        (filter(&format!("since={from}&until={to}")), &|row| (from..to).contains(&row.time)),
        (filter("since=1h&until=9999-01-01&reason=*"), &|row| row.reason.is_some()),
        (filter("until=1h"), &|_| false),
    ];
    for (filter, admits) in cases {
        let matching: Vec<&Row> = rows.iter().filter(|row| admits(row)).collect();
        let ids: Vec<Id> = matching.iter().map(|row| row.id).collect();
        assert!(rig.rows(filter.clone()).await.iter().map(|row| &row.id).eq(&ids), "export of {filter:?}");
        assert!(paged(&store, filter, (ids.len() / 3).clamp(1, 1000)).await == ids, "pages of {filter:?}");
        check(
            &store.stats(&StatsQuery { filter: filter.clone(), ..StatsQuery::default() }).await.unwrap().total,
            &matching,
        );
    }
    for (by, bucket) in [(By::Key, None), (By::Tool, None), (By::Reason, Some(20_000)), (By::Actor, Some(7000))] {
        check_groups(&store, &rows, by, bucket).await;
    }
    let top = store.stats(&StatsQuery::from_pairs([("by", "key"), ("limit", "5")]).unwrap()).await.unwrap();
    assert_eq!((top.groups, top.total.count, top.items.iter().map(|line| line.summary.count).sum()), (6, 9000, 8999));
    assert!(top.items.is_sorted_by(|a, b| a.summary.count >= b.summary.count));
}

async fn paged(store: &Store, filter: &Filter, limit: usize) -> Vec<Id> {
    let mut query = Query { filter: filter.clone(), limit, cursor: None };
    let mut ids = Vec::new();
    loop {
        let page = store.query(&query).await.unwrap();
        if query.cursor.is_some() {
            let newer = Query { cursor: store.previous_cursor(&query).await.unwrap(), ..query.clone() };
            let rows = store.query(&newer).await.unwrap().items;
            assert!(rows.iter().map(|row| &row.id).eq(&ids[ids.len() - limit..]), "the page before {query:?}");
        }
        assert!(!page.items.is_empty() || ids.is_empty(), "a cursor promises more");
        ids.extend(page.items.iter().map(|row| row.id));
        query.cursor = page.next;
        if query.cursor.is_none() {
            return ids;
        }
        assert_eq!(page.items.len(), limit);
    }
}

async fn check_groups(store: &Store, rows: &[Row], by: By, bucket_us: Option<i64>) {
    let mut groups = BTreeMap::<_, Vec<&Row>>::new();
    for row in rows {
        let start = bucket_us.map(|width| row.time.as_microsecond() / width * width);
        groups
            .entry((start, row.text(by.field()), row.upstream.as_deref().filter(|_| by == By::Tool)))
            .or_default()
            .push(row);
    }
    let bucket = bucket_us.map(|width| Duration::from_micros(width as u64));
    let stats = store.stats(&StatsQuery { by: Some(by), bucket, ..StatsQuery::default() }).await.unwrap();
    assert!(stats.items.len() == groups.len() && stats.items.is_sorted_by_key(|line| line.time), "{by:?}");
    for line in &stats.items {
        let start = line.time.map(|time| time.as_microsecond());
        check(&line.summary, &groups[&(start, line.name.as_deref(), line.upstream.as_deref())]);
    }
}

fn check(summary: &Summary, rows: &[&Row]) {
    let count = |test: fn(&Row) -> bool| rows.iter().filter(|row| test(row)).count() as u64;
    let errors =
        count(|row| row.decision == "allow" && !["ok", "cancelled", "input_required"].contains(&&*row.outcome));
    assert_eq!(
        [summary.count, summary.denied, summary.errors, summary.faulted],
        [count(|_| true), count(|row| row.decision == "deny"), errors, count(|row| row.fault.is_some())]
    );
    assert!((summary.error_rate * rows.len() as f64 - errors as f64).abs() < 1e-6);
    let was_sent =
        |row: &&&Row| row.grant.is_some() && row.reason.is_none() && !["refused", "invalid"].contains(&&*row.outcome);
    let mut latencies: Vec<u64> = rows.iter().filter(was_sent).filter_map(|row| row.total_us).collect();
    latencies.sort();
    for (percent, found) in [(50, summary.p50_us), (95, summary.p95_us), (99, summary.p99_us)] {
        match (latencies.len() * percent).div_ceil(100).checked_sub(1).map(|rank| latencies[rank]) {
            Some(exact) => assert!(found.unwrap().abs_diff(exact) <= exact / 32),
            None => assert_eq!(found, None),
        }
    }
}

async fn an_empty_store_has_empty_answers(rig: Rig) {
    let store = rig.store();
    assert_eq!(store.query(&Query::default()).await.unwrap(), Default::default());
    assert_eq!(store.stats(&StatsQuery::default()).await.unwrap(), Default::default());
    assert_eq!(store.get("zzzzzzzzzzzzzzzzzzzz".parse().unwrap()).await.unwrap(), None);
    let bad_cursor = Query { cursor: Some("' OR 1".into()), ..Query::default() };
    assert!(matches!(store.tail(&bad_cursor).await, Err(Error::Query(_))));
    for query in [bad_cursor, Query { limit: 1001, ..Query::default() }] {
        assert!(matches!(store.query(&query).await, Err(Error::Query(_))));
    }
}

async fn a_tail_misses_no_long_call(rig: Rig) {
    let log = rig.log();
    let store = rig.store();
    let intent = Intent { key: "watched", ..Intent::default() };
    let long = log.begin(&intent, Durability::Os).await.unwrap();
    let before = call(&log, &intent).await;
    until("the first row is stored", async || rig.ids().await == [before]).await;

    let mut query = Query { filter: filter("key=watched"), limit: 2, cursor: None };
    let mut follow = async |expected: &[Id]| {
        let mut seen = Vec::new();
        until("the tail has caught up", async || {
            let tail = store.tail(&query).await.unwrap();
            seen.extend(tail.items.iter().map(|row| row.id));
            query.cursor = Some(tail.next);
            seen.len() >= expected.len() && tail.items.is_empty()
        })
        .await;
        assert_eq!(seen, expected);
    };
    follow(&[]).await;
    let mut ids = Vec::new();
    for _ in 0..5 {
        ids.push(call(&log, &intent).await);
        call(&log, &Intent::default()).await;
    }
    follow(&ids).await;
    let id = long.id();
    long.complete(&Outcome::default());
    follow(&[id]).await;
    log.close().await;
    let log = rig.log();
    follow(&[call(&log, &intent).await]).await;
}

async fn a_glance_shows_the_last_rows_and_counts_the_others(rig: Rig) {
    let log = rig.log();
    let store = rig.store();
    let intent = Intent { key: "watched", ..Intent::default() };
    let long = log.begin(&intent, Durability::Os).await.unwrap();
    let mut query = Query { filter: filter("key=watched"), limit: 3, cursor: None };
    query.cursor = Some(store.glance(&query).await.unwrap().next);
    let mut ids = Vec::new();
    for _ in 0..5000 {
        ids.push(call(&log, &intent).await);
        call(&log, &Intent::default()).await;
    }
    ids.push(long.id());
    long.complete(&Outcome { total: Duration::from_hours(1), ..Outcome::default() });
    until("the backlog is empty", async || log.status().backlog_rows == 0).await;
    log.close().await;

    let glance = store.glance(&query).await.unwrap();
    assert!(glance.items.iter().map(|row| &row.id).eq(ids.iter().rev().take(3)), "{:?}", glance.items);
    assert_eq!(glance.skipped, 4998);
    let later = store.glance(&Query { cursor: Some(glance.next), ..query }).await.unwrap();
    assert_eq!((later.items.len(), later.skipped), (0, 0));
}
