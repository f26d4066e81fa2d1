//! `/mcp-live`: the parts of MCP that need state, or a client that answers.

use mcp::{LogLevel, meta};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::exchange::{Answer, Exchange};
use super::tasks;
use super::tools::{as_write_tool, block, delay, read_tool, string, structured, text};

pub const COUNTER: &str = "live://counter";
pub const PAGE_SIZE: usize = 2;

pub struct Live {
    pub counter: watch::Sender<u64>,
}

impl Live {
    pub fn new() -> Self {
        Self { counter: watch::Sender::new(0) }
    }

    pub fn resource(&self, uri: &str) -> Option<String> {
        (uri == COUNTER).then(|| self.counter.borrow().to_string())
    }
}

pub fn tools(modern: bool) -> Vec<Value> {
    let mut job = read_tool("run_task", "Runs a job, as a task if the client can follow one.", delay(), &[]);
    if !modern {
        job["execution"] = json!({"taskSupport": "optional"});
    }
    vec![
        as_write_tool(read_tool("increment", "Adds one to the resource live://counter.", json!({}), &[]), false),
        read_tool("emit_logs", "Logs one message each at debug, info, warning and error.", json!({}), &[]),
        job,
        read_tool("ask_roots", "Returns the client's roots.", json!({}), &[]),
        read_tool(
            "ask_model",
            "Returns what the client's model answers.",
            json!({"prompt": string("What to ask")}),
            &[],
        ),
        read_tool("ask_user", "Asks the user to confirm, and returns the answer.", json!({}), &[]),
    ]
}

pub async fn call(exchange: &Exchange, tool: &str) -> Answer {
    let (capability, method, params) = match tool {
        "increment" => {
            let mut now = 0;
            exchange.shared.live.counter.send_modify(|counter| {
                *counter += 1;
                now = *counter;
            });
            return Ok(text(now.to_string()));
        }
        "emit_logs" => {
            for level in [LogLevel::Debug, LogLevel::Info, LogLevel::Warning, LogLevel::Error] {
                exchange.log(level, &format!("A message at level {}.", level.as_str())).await;
            }
            return Ok(text("Logged."));
        }
        "run_task" => return tasks::start(exchange).await,
        "ask_roots" => ("roots", "roots/list", json!({})),
        "ask_model" => {
            let prompt = exchange.arguments()["prompt"].as_str().unwrap_or("Say hello.");
            let messages = json!([{"role": "user", "content": block(prompt)}]);
            ("sampling", "sampling/createMessage", json!({"messages": messages, "maxTokens": 100}))
        }
        _ => {
            let schema = json!({"type": "object", "properties": {"confirm": {"type": "boolean"}}});
            ("elicitation", "elicitation/create", json!({"message": "Proceed?", "requestedSchema": schema}))
        }
    };
    Ok(structured(exchange.ask(capability, method, params).await?))
}

/// `subscriptions/listen`. The lab's lists never change, so only the counter is accepted.
pub async fn listen(exchange: &Exchange) -> Answer {
    let uris = exchange.params()["notifications"]["resourceSubscriptions"].as_array();
    let wanted = exchange.site == super::Site::Live && uris.is_some_and(|uris| uris.contains(&json!(COUNTER)));
    let accepted = if wanted { json!({"resourceSubscriptions": [COUNTER]}) } else { json!({}) };
    let meta = json!({meta::SUBSCRIPTION_ID: exchange.request["id"]});
    let mut changes = exchange.shared.live.counter.subscribe();
    exchange
        .notify("notifications/subscriptions/acknowledged", json!({"notifications": accepted, "_meta": meta}))
        .await;
    while changes.changed().await.is_ok() {
        if wanted {
            exchange.notify("notifications/resources/updated", json!({"uri": COUNTER, "_meta": meta})).await;
        }
    }
    Ok(json!({"_meta": meta}))
}
