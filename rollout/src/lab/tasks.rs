//! A job that takes a while: as a task of the modern extension, as one of 2025-11-25, or as a plain call.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use mcp::extension;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::exchange::{Answer, Exchange, Stop};
use super::tools::text;

/// Beyond this many tasks, the oldest is forgotten.
const MAX_TASKS: usize = 1024;
const POLL_MS: u64 = 50;

#[derive(Default)]
pub struct Tasks(Mutex<BTreeMap<String, Task>>);

struct Task {
    created: Timestamp,
    done_at: Instant,
    cancelled: bool,
}

impl Task {
    fn status(&self) -> &'static str {
        match (self.cancelled, Instant::now() < self.done_at) {
            (true, _) => "cancelled",
            (false, true) => "working",
            (false, false) => "completed",
        }
    }

    fn describe(&self, id: &str, modern: bool) -> Value {
        let (ttl, poll) = if modern { ("ttlMs", "pollIntervalMs") } else { ("ttl", "pollInterval") };
        json!({"taskId": id, "status": self.status(), "createdAt": self.created, "lastUpdatedAt": Timestamp::now(),
               ttl: null, poll: POLL_MS})
    }
}

fn outcome() -> Value {
    text("The job is done.")
}

fn declared(exchange: &Exchange) -> bool {
    exchange.client_capabilities()["extensions"][extension::TASKS].is_object()
}

pub async fn start(exchange: &Exchange) -> Answer {
    let as_task = if exchange.modern { declared(exchange) } else { exchange.params()["task"].is_object() };
    if !as_task {
        sleep(exchange.delay()).await;
        return Ok(outcome());
    }
    let id = exchange.shared.new_id();
    let task = Task { created: Timestamp::now(), done_at: Instant::now() + exchange.delay(), cancelled: false };
    let mut described = task.describe(&id, exchange.modern);
    let mut tasks = exchange.shared.tasks.0.lock();
    if tasks.len() >= MAX_TASKS {
        tasks.pop_first();
    }
    tasks.insert(id, task);
    if !exchange.modern {
        return Ok(json!({"task": described}));
    }
    described["resultType"] = json!("task");
    Ok(described)
}

/// `tasks/get`, `tasks/cancel` and `tasks/update`.
pub fn manage(exchange: &Exchange) -> Answer {
    if exchange.modern && !declared(exchange) {
        return Err(Stop::missing_capability(json!({"extensions": {extension::TASKS: {}}})));
    }
    let id = exchange.params()["taskId"].as_str().unwrap_or_default();
    let mut tasks = exchange.shared.tasks.0.lock();
    let task = tasks.get_mut(id).ok_or_else(|| Stop::invalid("Unknown task"))?;
    task.cancelled |= exchange.method() == "tasks/cancel" && task.status() == "working";
    if exchange.modern && exchange.method() != "tasks/get" {
        return Ok(json!({}));
    }
    let mut described = task.describe(id, exchange.modern);
    if exchange.modern && described["status"] == "completed" {
        described["result"] = outcome();
        described["result"]["resultType"] = json!("complete");
    }
    Ok(described)
}

/// `tasks/list`, which only the legacy era has.
pub fn list(exchange: &Exchange) -> Value {
    let tasks = exchange.shared.tasks.0.lock();
    json!({"tasks": tasks.iter().map(|(id, task)| task.describe(id, false)).collect::<Value>()})
}

/// `tasks/result`, which waits for the end.
pub async fn result(exchange: &Exchange) -> Answer {
    loop {
        match manage(exchange)?["status"].as_str() {
            Some("working") => sleep(Duration::from_millis(POLL_MS)).await,
            Some("completed") => break,
            _ => return Err(Stop::invalid("The task was cancelled")),
        }
    }
    let mut result = outcome();
    result["_meta"] = json!({mcp::meta::RELATED_TASK: {"taskId": exchange.params()["taskId"]}});
    Ok(result)
}
