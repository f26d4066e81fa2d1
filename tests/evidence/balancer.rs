//! ClickHouse behind a balancer, one of whose replicas is stale.
//!
//! The tests' ClickHouse cannot replicate. So there are two separate servers, and the balancer stands in for replication:
//! it calls their tables replicated, and copies a table to the stale one when that is asked to sync.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use axum::{
    body::{Body, Bytes},
    http::{HeaderMap, Request as HttpRequest, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use http_body_util::BodyExt;
use hyper_util::{client::legacy::Client as HttpClient, rt::TokioExecutor};

use super::*;

struct Balancer {
    /// It gets every insert.
    fresh: ClickHouse,
    stale: ClickHouse,
    requests: AtomicUsize,
    inserts: AtomicUsize,
    /// No query may see a copy that is half made.
    turn: tokio::sync::Mutex<()>,
}

async fn post(server: &ClickHouse, query: &str, headers: HeaderMap, body: Bytes) -> Response {
    let url = format!("http://127.0.0.1:{}/?user=gateway&password=test&{query}", server.port);
    let mut request = HttpRequest::post(url).body(Body::from(body.clone())).unwrap();
    *request.headers_mut() = headers;
    request.headers_mut().remove("transfer-encoding");
    request.headers_mut().insert("content-length", body.len().into());
    HttpClient::builder(TokioExecutor::new()).build_http().request(request).await.unwrap().map(Body::new)
}

impl Balancer {
    async fn relay(&self, uri: Uri, headers: HeaderMap, body: Bytes) -> Response {
        let _turn = self.turn.lock().await;
        let query = uri.query().unwrap_or_default();
        if query.contains("query=INSERT") {
            let answer = post(&self.fresh, query, headers, body).await;
            let is_lost = !query.contains("audit_tiles") && self.inserts.fetch_add(1, Relaxed).is_multiple_of(2);
            return if is_lost { StatusCode::BAD_GATEWAY.into_response() } else { answer };
        }
        // Most requests go to the stale one, and never all of a query's attempts.
        let is_stale = !self.requests.fetch_add(1, Relaxed).is_multiple_of(3);
        let mut sql = str::from_utf8(&body).unwrap().replace("engine_full", "concat('Replicated', engine_full)");
        if let Some(table) = sql.strip_prefix("SYSTEM SYNC REPLICA ").and_then(|rest| rest.split(' ').next()) {
            if is_stale {
                let rows =
                    post(&self.fresh, "", HeaderMap::new(), format!("SELECT * FROM {table} FORMAT Native").into())
                        .await;
                let rows = rows.into_body().collect().await.unwrap().to_bytes();
                self.stale.sql(&format!("TRUNCATE TABLE {table}")).await;
                let insert = [format!("INSERT INTO {table} FORMAT Native\n").as_bytes(), &rows].concat();
                assert!(
                    post(&self.stale, "async_insert=0", HeaderMap::new(), insert.into()).await.status().is_success()
                );
            }
            sql = "SELECT 1 FORMAT Null".into();
        }
        post(if is_stale { &self.stale } else { &self.fresh }, query, headers, sql.into()).await
    }
}

#[tokio::test]
#[ignore = "needs ClickHouse: tests/interop/run clickhouse"]
async fn a_stale_clickhouse_replica_neither_doubles_rows_nor_raises_an_alarm() {
    let (fresh, stale) = tokio::join!(ClickHouse::start(), ClickHouse::start());
    let balancer = Arc::new(Balancer { fresh, stale, requests: 0.into(), inserts: 0.into(), turn: ().into() });
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("url = 'http://{}'", listener.local_addr().unwrap());
    let relaying = balancer.clone();
    let relay = async move |uri, headers, body| relaying.relay(uri, headers, body).await;
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(relay)).into_future());

    let crm = upstream();
    let mut rig = setup(&crm).set("audit.clickhouse", &url).stopped();
    // Without deduplication, as when a retry comes after the window has passed.
    let ddl = rig.cli(&["audit", "ddl"]).await.success().replace("window = 10000", "window = 0");
    tokio::join!(balancer.fresh.sql(&ddl), balancer.stale.sql(&ddl));
    rig.restart().await;
    let client = rig.client(Era::Modern, "reader").await;
    let stored = async || balancer.fresh.sql("SELECT count() FROM toolweir.audit WHERE tool = 'find'").await;
    for _ in 0..4 {
        client.call("crm__find", json!({})).await.result();
        let backlog = async || rig.admin("GET", "/api/v1/status").await.json()["audit"]["backlog_rows"].take();
        until("the row to be acknowledged", async || backlog().await == 0).await;
    }
    stop(&rig).await;
    assert_eq!(stored().await, "4");
    assert!(assert_intact(&rig).await["verified"].as_u64() >= Some(4));

    // A table that the gateway made would be on one replica alone.
    tokio::join!(
        balancer.fresh.sql("DROP TABLE toolweir.audit_tiles"),
        balancer.stale.sql("DROP TABLE toolweir.audit_tiles")
    );
    rig.restart().await;
    rig.wait_for_log("toolweir audit ddl --cluster").await;
}
