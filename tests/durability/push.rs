//! Pushing rows to a SIEM.

use std::sync::Arc;

use axum::{
    body::Bytes,
    http::{HeaderMap, StatusCode},
};
use opentelemetry_proto::tonic::{collector::logs::v1::ExportLogsServiceRequest, common::v1::any_value};
use parking_lot::Mutex;
use prost::Message;
use tokio::{net::TcpListener, task::JoinHandle};

use super::*;
use crate::telemetry::Scrape;

const TOKEN: &str = "Bearer marker-token";
/// The largest request that the receiver takes.
const MAX_BYTES: usize = 20_000;

#[derive(Clone, Copy, PartialEq)]
enum Mood {
    Takes,
    /// It keeps the rows, and fails before it has said so.
    LosesItsAnswer,
    Refuses,
    Hangs,
}

struct Siem {
    address: std::net::SocketAddr,
    state: Arc<Mutex<(Mood, Vec<Value>)>>,
    server: JoinHandle<()>,
}

impl Siem {
    async fn start() -> Siem {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let state = Arc::new(Mutex::new((Mood::Takes, Vec::new())));
        Siem { address: listener.local_addr().unwrap(), server: serve(listener, state.clone()), state }
    }

    fn settings(&self, format: &str) -> String {
        format!("url = 'http://{}/v1/logs'\nformat = '{format}'\nheaders.Authorization = '{TOKEN}'", self.address)
    }

    fn set(&self, mood: Mood) {
        self.state.lock().0 = mood;
    }

    /// Breaks its connections, whatever they are doing, and refuses new ones for a moment.
    async fn kill_and_restart(&mut self) {
        self.server.abort();
        sleep_ms(300).await;
        self.server = serve(TcpListener::bind(self.address).await.unwrap(), self.state.clone());
    }

    /// What has come, in order, without repeats.
    fn events(&self, is_checkpoint: bool) -> Vec<Value> {
        let mut seen = BTreeSet::new();
        let all = self.state.lock().1.clone().into_iter().filter(|it| (it["kind"] == "checkpoint") == is_checkpoint);
        all.filter(|event| seen.insert(event["id"].to_string())).collect()
    }
}

fn serve(listener: TcpListener, state: Arc<Mutex<(Mood, Vec<Value>)>>) -> JoinHandle<()> {
    let receive = async move |headers: HeaderMap, body: Bytes| {
        let mood = state.lock().0;
        match mood {
            _ if headers["authorization"] != TOKEN => return StatusCode::UNAUTHORIZED,
            _ if body.len() > MAX_BYTES => return StatusCode::PAYLOAD_TOO_LARGE,
            Mood::Refuses => return StatusCode::SERVICE_UNAVAILABLE,
            Mood::Hangs => std::future::pending().await,
            Mood::Takes | Mood::LosesItsAnswer => state.lock().1.extend(decode(&headers, &body)),
        }
        if mood == Mood::Takes { StatusCode::OK } else { StatusCode::BAD_GATEWAY }
    };
    let service = hyper_util::service::TowerToHyperService::new(axum::Router::new().fallback(receive));
    tokio::spawn(async move {
        let mut connections = tokio::task::JoinSet::new();
        while let Ok((socket, _)) = listener.accept().await {
            let socket = hyper_util::rt::TokioIo::new(socket);
            connections.spawn(hyper::server::conn::http1::Builder::new().serve_connection(socket, service.clone()));
        }
    })
}

fn decode(headers: &HeaderMap, body: &[u8]) -> Vec<Value> {
    if headers["content-type"] == "application/x-ndjson" {
        return str::from_utf8(body).unwrap().lines().map(|line| line.parse().unwrap()).collect();
    }
    assert_eq!(headers["content-type"], "application/x-protobuf");
    let resources = ExportLogsServiceRequest::decode(body).unwrap().resource_logs;
    let records = resources.into_iter().flat_map(|it| it.scope_logs).flat_map(|it| it.log_records);
    let event = |record: opentelemetry_proto::tonic::logs::v1::LogRecord| {
        let Some(any_value::Value::StringValue(line)) = record.body.unwrap().value else { panic!("no text") };
        let event: Value = line.parse().unwrap();
        let time: jiff::Timestamp = event["time"].as_str().unwrap().parse().unwrap();
        assert_eq!(i128::from(record.time_unix_nano), time.as_nanosecond());
        event
    };
    records.map(event).collect()
}

/// Returns the stored rows, once the receiver has them all.
async fn assert_pushed_whole(rig: &Rig, siem: &Siem) -> Vec<Value> {
    settled_rows(rig).await;
    let mut stored = rig.audit("").await;
    until("the push to catch up", async || siem.events(false).len() >= stored.len()).await;
    let mut pushed = siem.events(false);
    [&mut stored, &mut pushed].into_iter().for_each(|rows| rows.sort_by_key(|row| row["id"].to_string()));
    assert!(pushed == stored, "{} rows were pushed, and {} stored", pushed.len(), stored.len());
    assert_eq!(Scrape::of(rig).await.get("toolweir_audit_push_skipped_total"), 0.0);
    stored
}

async fn kill_both(rig: &mut Rig, siem: &mut Siem) {
    let mut moods = [Mood::LosesItsAnswer, Mood::Takes, Mood::Hangs, Mood::Takes, Mood::Refuses].into_iter().cycle();
    kill_under_load(rig, 7, async || {
        siem.kill_and_restart().await;
        siem.set(moods.next().unwrap());
        sleep_ms(500).await;
    })
    .await;
}

#[tokio::test]
async fn no_row_is_lost_or_out_of_order_when_either_side_is_killed() {
    let (crm, mut siem) = (upstream(), Siem::start().await);
    let mut rig = setup(&crm).set("audit.push", &siem.settings("otlp")).start().await;
    kill_both(&mut rig, &mut siem).await;
    let rows = assert_pushed_whole(&rig, &siem).await.len();
    let first = rig.admin("GET", "/api/v1/audit/tail?cursor=0&limit=1000").await.json()["items"].take();
    assert!(siem.events(false).starts_with(first.as_array().unwrap()));

    // A stopping gateway sends its last checkpoint, which vouches for all that it has stored.
    rig.signal(Signal::TERM);
    rig.exited().await;
    let checkpoints = siem.events(true);
    let last = checkpoints.last().unwrap();
    assert_eq!(last["size"], rows);
    std::fs::write(rig.dir().join("export"), json!(checkpoints).to_string()).unwrap();
    let key = last["public_key"].as_str().unwrap();
    rig.cli(&["audit", "verify", "--checkpoint", "export", "--public-key", key]).await.success();
}

#[tokio::test]
#[ignore = "needs ClickHouse: tests/interop/run clickhouse"]
async fn from_clickhouse_each_replica_pushes_its_own_rows_through_kills() {
    let (crm, mut siem, store) = (upstream(), Siem::start().await, ClickHouse::start().await);
    let setup = |siem: &Siem| {
        setup(&crm).set("audit.push", &siem.settings("jsonl")).set("audit.clickhouse", &store.settings("gateway"))
    };
    let mut rig = setup(&siem).start().await;
    kill_both(&mut rig, &mut siem).await;
    assert_pushed_whole(&rig, &siem).await;
    let other_siem = Siem::start().await;
    let other = setup(&other_siem).set("audit", "node = 'other'").start().await;
    call_each(&other, [1]).await;
    until("its row", async || !other_siem.events(false).is_empty()).await;
    assert!(other_siem.events(false).iter().all(|row| row["node"] == "other"));
}

#[tokio::test]
async fn a_receiver_that_is_down_delays_no_call_and_shows_in_status_and_metrics() {
    let (crm, mut siem) = (upstream(), Siem::start().await);
    siem.set(Mood::Hangs);
    let mut rig = setup(&crm).set("audit.push", &siem.settings("jsonl")).start().await;
    call_each(&rig, 1..=40).await;
    until("the lag to show", async || {
        let scrape = Scrape::of(&rig).await;
        scrape.get("toolweir_audit_push_waiting_rows") >= 40.0 && scrape.get("toolweir_audit_push_lag_seconds") >= 1.0
    })
    .await;
    siem.set(Mood::Refuses);
    siem.kill_and_restart().await;
    let status = eventually("the cause to show", async || {
        let status = rig.cli(&["status"]).await;
        Some(status.stdout + &status.stderr).filter(|it| it.contains("the audit push fails") && it.contains("503"))
    });
    assert!(!(status.await + &rig.log()).contains("marker"));
    assert_eq!(Scrape::of(&rig).await.get("toolweir_audit_push_up"), 0.0);

    // Each new name begins a tree, and the push finishes them in turn.
    for (name, n) in [("second", 41), ("third", 42)] {
        rig.kill();
        rig.reconfigure(|setup| setup.set("audit", &format!("node = '{name}'")));
        rig.restart().await;
        call_each(&rig, [n]).await;
        rig.audit_row(&format!("request_id={n}&method=tools/call")).await;
    }
    siem.set(Mood::Takes);
    assert_pushed_whole(&rig, &siem).await;
    assert!(siem.events(false).iter().filter(|row| row["method"] == "tools/call").map(number_of).is_sorted());
    until("the lag to go", async || Scrape::of(&rig).await.get("toolweir_audit_push_waiting_rows") == 0.0).await;
}

#[tokio::test]
async fn a_cursor_that_is_damaged_or_ahead_of_the_log_loses_no_row() {
    let (crm, siem) = (upstream(), Siem::start().await);
    let mut rig = setup(&crm).set("audit.push", &siem.settings("jsonl")).start().await;
    let cursor = rig.dir().join(".toolweir/audit-pushed");
    assert_pushed_whole(&rig, &siem).await;
    let tree = eventually("the cursor", async || std::fs::read_to_string(&cursor).ok()).await[..16].to_owned();
    for text in [format!("{tree} 1000"), "?".into()] {
        rig.kill();
        std::fs::write(&cursor, text).unwrap();
        siem.state.lock().1.clear();
        rig.restart().await;
        until("the rows to be sent again", async || !siem.events(false).is_empty()).await;
    }
}

#[tokio::test]
async fn a_payload_that_the_receiver_cannot_take_does_not_stop_the_push() {
    let (crm, siem) = (upstream(), Siem::start().await);
    let setup = setup(&crm).set("upstreams.crm", "capture = { arguments = true, max_size = '1MiB' }");
    let rig = setup.set("audit.push", &siem.settings("jsonl")).start().await;
    let client = rig.client(Era::Modern, "writer").await;
    for size in [MAX_BYTES, 1] {
        client.call("crm__find", json!({"text": "x".repeat(size)})).await.result();
    }
    let captured =
        || siem.events(false).iter().filter_map(|row| row["arguments"].as_str().map(str::to_owned)).collect::<Vec<_>>();
    until("both rows", async || captured().len() == 2).await;
    assert!(captured()[0] == "[too large to push]" && captured()[1].contains("\"x\""), "{:?}", captured());
}
