//! Fills an audit log through its public API, and times writing, shipping, support's questions and `verify`. Linux only.
//!
//!     cargo run --release -p toolweir-audit --example bench -- [ROWS] [CLICKHOUSE_URL [USER PASSWORD]]
//!
//! With `BENCH_FILL_DIR` set, it fills that folder and asks nothing.
//! It leaves a database named `toolweir_bench_*` in ClickHouse, or as `BENCH_DATABASE` says.

use std::{
    collections::BTreeMap,
    error::Error,
    fs,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::TryStreamExt;
use toolweir_audit::{
    Decision, Durability, Filter, Format, Id, Intent, Log, Outcome, OutcomeKind, Query, StatsQuery, Store,
    seal_for_benchmark, verify,
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Result<T = ()> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// How many keys there are, and how many tools. Each call draws both at random.
const NAMES: usize = 1000;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let rows = arguments.first().map_or(Ok(10_000_000), |rows| rows.parse())?;
    let mut config = config::Audit::default();
    if let Some(url) = arguments.get(1) {
        config.clickhouse = Some(config::ClickHouse {
            url: url.parse()?,
            database: std::env::var("BENCH_DATABASE").unwrap_or(format!("toolweir_bench_{:x}", fastrand::u32(..))),
            user: arguments.get(2).cloned(),
            password: arguments.get(3).map(config::Secret::new),
            ..config::ClickHouse::default()
        });
    }
    let dir = tempfile::tempdir()?;
    let kept = std::env::var_os("BENCH_FILL_DIR");
    let log = Log::open(&config, kept.as_ref().map_or(dir.path(), AsRef::as_ref))?;
    println!("| Load | Calls/s | CPU µs a row: callers | syncer | shipper |\n|---|---|---|---|---|");
    let (first, mut written) = write(&log, "64 callers", rows / 100 * 89, 64, Durability::Os).await?;
    written += write(&log, "256 callers, synced first", rows / 10, 256, Durability::Disk).await?.1;
    written += write(&log, "1 caller", rows / 100, 1, Durability::Os).await?.1;
    log.close().await;
    if kept.is_some() {
        return Ok(());
    }
    if let Ok(file) = dir.path().join("audit.db").metadata() {
        println!("\n{} bytes a row in SQLite", file.len() / written);
    }
    read(&Store::open(&config, dir.path())?, first, written).await?;
    time_hashing(dir.path(), rows)?;
    time_verify(&config, dir.path(), written).await
}

/// The shipper's figure above includes this, and no call waits for it.
fn time_hashing(data_dir: &Path, rows: u64) -> Result {
    let intent = Intent {
        key: "name-123",
        upstream: "name-12",
        tool: "name-456",
        args_digest: "5d41402abc4b2a76",
        ..common_intent()
    };
    let total = Duration::from_millis(20);
    let outcome = Outcome {
        upstream_status: Some(200),
        total,
        upstream: Some(total),
        response_bytes: 9000,
        ..Outcome::default()
    };
    let started = Instant::now();
    seal_for_benchmark(data_dir, &intent, &outcome, rows)?;
    println!("hashing and signing take {:.2} µs a row", started.elapsed().as_secs_f64() * 1e6 / rows as f64);
    Ok(())
}

async fn time_verify(config: &config::Audit, data_dir: &Path, rows: u64) -> Result {
    fs::write("/proc/self/clear_refs", "5")?;
    let started = Instant::now();
    let resident = memory("VmRSS:")?;
    let report = verify(config, data_dir, Default::default()).await?;
    let growth = memory("VmHWM:")?.saturating_sub(resident) >> 10;
    println!("verified {} rows in {:.1?}; memory grew by {growth} MiB", report.verified, started.elapsed());
    if report.verified == rows && report.findings.is_empty() { Ok(()) } else { Err(format!("{report:?}").into()) }
}

/// What every call has alike.
fn common_intent() -> Intent<'static> {
    Intent {
        config_digest: "9f2c41d07be3",
        actor: "support@example.com",
        client: "claude-code/3.1.0",
        address: "10.20.30.40",
        protocol: "2026-07-28",
        method: "tools/call",
        access: "read",
        grant: "github-read",
        request_bytes: 320,
        ..Intent::default()
    }
}

/// Makes the calls and prints their cost. Returns an early id and the number of rows, once all are stored.
async fn write(log: &Log, load: &str, rows: u64, callers: u64, durability: Durability) -> Result<(Id, u64)> {
    let names: Arc<[String]> = (0..NAMES).map(|n| format!("name-{n}")).collect();
    let started = Instant::now();
    let before = cpu()?;
    let tasks =
        (0..callers).map(|seed| tokio::spawn(caller(log.clone(), names.clone(), seed, rows / callers, durability)));
    let first = futures_util::future::try_join_all(tasks).await?.swap_remove(0)?;
    let rows = rows / callers * callers;
    let elapsed = started.elapsed();
    // The last outcomes are written after a tick.
    tokio::time::sleep(Duration::from_millis(200)).await;
    while log.status().backlog_bytes > 0 {
        log.status().store_error.map_or(Ok(()), Err)?;
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    let after = cpu()?;
    let [callers, syncer, shipper] = ["bench", "audit-sync", "audit-ship"].map(|thread| {
        let nanos = |cpu: &BTreeMap<String, u64>| cpu.get(thread).copied().unwrap_or(0);
        (nanos(&after) - nanos(&before)) as f64 / 1000.0 / rows as f64
    });
    println!("| {load} | {:.0} | {callers:.2} | {syncer:.2} | {shipper:.2} |", rows as f64 / elapsed.as_secs_f64());
    Ok((first, rows))
}

async fn caller(log: Log, names: Arc<[String]>, seed: u64, calls: u64, durability: Durability) -> Result<Id> {
    let mut rng = fastrand::Rng::with_seed(seed + calls);
    let mut first = None;
    for n in 0..calls {
        let key = &names[rng.usize(..NAMES)];
        let tool = rng.usize(..NAMES);
        let denied = rng.u8(..50) == 0;
        let args_digest = log.args_digest(&rng.u128(..).to_le_bytes());
        let intent = Intent {
            trace_id: if n % 4 == 0 { &args_digest } else { "" },
            request_id: &names[n as usize % NAMES][5..],
            key: if (seed, n) == (0, 0) { "rare" } else { key },
            upstream: &names[tool % 20],
            tool: &names[tool],
            args_digest: &args_digest,
            decision: if denied { Decision::Deny } else { Decision::Allow },
            reason: if denied { "not_granted" } else { "" },
            ..common_intent()
        };
        let call = log.begin(&intent, durability).await?;
        first.get_or_insert(call.id());
        let upstream = Duration::from_micros(200 + (rng.u64(..2_000_000) >> rng.u8(..10)));
        call.complete(&Outcome {
            kind: if rng.u8(..50) == 0 { OutcomeKind::ToolError } else { OutcomeKind::Ok },
            upstream_status: Some(200),
            total: upstream + Duration::from_micros(rng.u64(20..90)),
            upstream: Some(upstream),
            response_bytes: rng.u64(100..20_000),
            ..Outcome::default()
        });
    }
    Ok(first.ok_or("too few rows")?)
}

async fn read(store: &Store, first: Id, rows: u64) -> Result {
    println!("\n| Question, of {rows} rows | Best of 3, ms | CPU here, ms | Results |\n|---|---|---|---|");
    let pairs = |text: &'static str| text.split('&').filter_map(|pair| pair.split_once('='));
    time("a row by id", async || Ok(store.get(first).await?.iter().len())).await?;
    for text in [
        "",
        "key=name-7",
        "tool=name-7",
        "tool=name-7__name-7",
        "decision=deny",
        "key=rare",
        "key=name-7&decision=deny",
        "trace_id=none",
        "detail=*x*",
    ] {
        let query = Query::from_pairs(pairs(text))?;
        time(&format!("newest 100 {text}"), async || Ok(store.query(&query).await?.items.len())).await?;
    }
    for text in ["", "by=key", "by=tool", "by=grant", "by=upstream", "by=reason", "bucket=1s", "by=tool&key=name-7"] {
        let query = StatsQuery::from_pairs(pairs(text))?;
        time(&format!("stats {text}"), async || Ok(store.stats(&query).await?.total.count as usize)).await?;
    }
    time("the sums for what-if and unused", async || {
        let store = store.clone();
        Ok(tokio::task::spawn_blocking(move || store.tally(Filter::default(), "")).await??.groups.len())
    })
    .await?;
    time("last uses", async || Ok(store.latest().await?.requests.len())).await?;
    fs::write("/proc/self/clear_refs", "5")?;
    let started = Instant::now();
    let resident = memory("VmRSS:")?;
    let count = |count, chunk: Vec<_>| async move { Ok(count + Format::JsonLines.rows(&chunk).lines().count() as u64) };
    let exported = store.export(Filter::default()).try_fold(0, count).await?;
    let growth = memory("VmHWM:")?.saturating_sub(resident) >> 10;
    println!("\nexported {exported} rows as JSON Lines in {:.1?}; memory grew by {growth} MiB", started.elapsed());
    if exported == rows { Ok(()) } else { Err("rows were lost or doubled".into()) }
}

async fn time(question: &str, ask: impl AsyncFn() -> Result<usize>) -> Result {
    let mut best = Duration::MAX;
    let mut results = 0;
    let before = cpu()?.values().sum::<u64>();
    for _ in 0..3 {
        let started = Instant::now();
        results = ask().await?;
        best = best.min(started.elapsed());
    }
    let used = cpu()?.values().sum::<u64>().saturating_sub(before) as f64 / 3e6;
    println!("| {question} | {:.1} | {used:.1} | {results} |", best.as_secs_f64() * 1000.0);
    Ok(())
}

/// Nanoseconds on a core, by thread name.
fn cpu() -> Result<BTreeMap<String, u64>> {
    let mut threads = BTreeMap::new();
    for thread in fs::read_dir("/proc/self/task")? {
        let thread = thread?.path();
        let nanos: u64 = fs::read_to_string(thread.join("schedstat"))?.split(' ').next().unwrap_or("0").parse()?;
        *threads.entry(fs::read_to_string(thread.join("comm"))?.trim().into()).or_default() += nanos;
    }
    Ok(threads)
}

/// A figure of `/proc/self/status`, in KiB.
fn memory(name: &str) -> Result<u64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix(name)).ok_or("no memory figure")?;
    Ok(line.trim().trim_end_matches(" kB").parse()?)
}
