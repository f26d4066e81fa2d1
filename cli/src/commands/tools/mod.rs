//! `toolweir tools`.

mod endpoint;

use std::process::ExitCode;

use mcp::{ListKind, Message, json};
use serde_json::{Value, value::RawValue};
use upstream::{Client, Failure, Handler};

use self::endpoint::Endpoint;
use crate::{
    Global, arguments, human,
    output::{self, Table, plain},
    runtime::{EXIT_INTERRUPTED, StopSignals, block_on},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the tools that the key may use
    List {
        /// Print the definitions as the server wrote them
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        endpoint: Endpoint,
    },
    /// Find tools that the key may use, as a model does on /mcp/_search
    #[command(after_help = "Example:\n  toolweir tools search create an issue")]
    Search {
        /// Keywords, or a tool's name
        #[arg(required = true)]
        query: Vec<String>,
        /// Show at most this many
        #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u8).range(1..=50))]
        limit: u8,
        /// Search only this upstream
        #[arg(long, value_name = "NAME")]
        upstream: Option<String>,
        /// Print the definitions as a model gets them
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        endpoint: Endpoint,
    },
    /// Call a tool and print its result
    #[command(after_help = "Example:\n  toolweir tools call github__search --args '{\"query\": \"weir\"}'")]
    Call {
        tool: String,
        /// The arguments: a JSON object, @FILE, or - for standard input
        #[arg(long, value_name = "JSON", default_value = "{}", value_parser = arguments::parse)]
        args: Box<RawValue>,
        /// Print the result, or the JSON-RPC error, as the server wrote it
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        endpoint: Endpoint,
    },
}

pub fn run(Args { action }: Args, global: &Global) -> anyhow::Result<ExitCode> {
    let (Action::List { json, endpoint } | Action::Search { json, endpoint, .. } | Action::Call { json, endpoint, .. }) =
        &action;
    block_on(async {
        let client = endpoint.client(global, matches!(action, Action::Search { .. }))?;
        let mut stop = StopSignals::new()?;
        let work = async {
            match &action {
                Action::List { .. } => list(&client, *json).await,
                Action::Search { query, limit, upstream, .. } => {
                    search(&client, &query.join(" "), *limit, upstream.as_deref(), *json).await
                }
                Action::Call { tool, args, .. } => call(&client, tool, args, *json).await,
            }
        };
        let outcome = tokio::select! {
            outcome = work => outcome.or_else(|error| report(&error.downcast()?, *json)),
            () = stop.requested() => Ok(EXIT_INTERRUPTED.into()),
        };
        client.close().await;
        outcome
    })
}

async fn list(client: &Client, json: bool) -> anyhow::Result<ExitCode> {
    let tools = client.list(ListKind::Tools).await?.items;
    if json {
        output::write_json(&format!(r#"{{"tools":{}}}"#, serde_json::to_string(&tools)?))?;
        return Ok(ExitCode::SUCCESS);
    }
    let tools = tools.iter().map(|tool| parse_or_null(tool.get()));
    print_table("HINT", tools, |tool| tool["annotations"]["readOnlyHint"] == true)
}

async fn search(
    client: &Client,
    query: &str,
    limit: u8,
    upstream: Option<&str>,
    json: bool,
) -> anyhow::Result<ExitCode> {
    let params = serde_json::json!({"name": "search_tools", "arguments": {"query": query, "limit": limit, "upstream": upstream}});
    let raw = client.request_with("tools/call", &params.to_string(), &mut Progress).await?;
    let result = mcp::Document::shallow(raw.as_str())?;
    let Some(found) = result.root().get("structuredContent") else {
        anyhow::bail!(plain(&describe(&parse_or_null(&raw)["content"][0])).to_string());
    };
    if json {
        output::write_json(found.raw())?;
        return Ok(ExitCode::SUCCESS);
    }
    let found = parse_or_null(found.raw());
    if let Some(note) = found["note"].as_str() {
        output::note(plain(note));
    }
    let tools = found["tools"].as_array().into_iter().flatten().cloned();
    print_table("ACCESS", tools, |tool| tool["call_with"] == "call_read_tool")
}

/// `heading` stands over the column that says whether each tool reads or writes.
fn print_table(
    heading: &str,
    tools: impl Iterator<Item = Value>,
    reads: fn(&Value) -> bool,
) -> anyhow::Result<ExitCode> {
    let mut table = Table::new(["NAME", heading, "ARGUMENTS", "DESCRIPTION"]);
    for tool in tools {
        let hint = if reads(&tool) { "read" } else { "write" };
        let summary = tool["description"].as_str().unwrap_or_default().trim().lines().next().unwrap_or_default();
        let arguments = argument_names(&tool["inputSchema"]);
        let name = tool["name"].as_str().unwrap_or_default();
        table.row([name, hint, &human::shortened(&arguments, 40), &human::shortened(summary, 80)]);
    }
    table.print()?;
    Ok(ExitCode::SUCCESS)
}

/// A tool's argument names: the required ones first, and the others with a question mark.
fn argument_names(schema: &Value) -> String {
    let is_required = |name: &&String| schema["required"].as_array().is_some_and(|all| all.iter().any(|n| n == *name));
    let names = schema["properties"].as_object().into_iter().flat_map(|properties| properties.keys());
    let (required, optional): (Vec<_>, Vec<_>) = names.partition(is_required);
    let optional = optional.into_iter().map(|name| format!("{name}?"));
    required.into_iter().cloned().chain(optional).collect::<Vec<_>>().join(",")
}

async fn call(client: &Client, tool: &str, arguments: &RawValue, json: bool) -> anyhow::Result<ExitCode> {
    let params = format!(r#"{{"name":{},"arguments":{arguments},"_meta":{{"progressToken":1}}}}"#, json::quote(tool));
    let raw = client.request_with("tools/call", &params, &mut Progress).await?;
    let result = mcp::Document::shallow(raw.as_str())?;
    let result = result.root();
    let blocks = result.get("content").map(|content| parse_or_null(content.raw()));
    output::ignore_closed_pipe(
        match blocks.as_ref().and_then(Value::as_array).filter(|blocks| !json && !blocks.is_empty()) {
            Some(blocks) => blocks.iter().try_for_each(|block| output::line(describe(block))),
            None => output::write_json(result.get("structuredContent").filter(|_| !json).unwrap_or(result).raw()),
        },
    )?;
    let complaint = if result.get("isError").is_some_and(|flag| flag.is_true()) {
        "the tool reported an error"
    } else if result.text_of("resultType").is_some_and(|kind| kind == "input_required") {
        "the tool asks for input, which this command cannot give"
    } else {
        return Ok(ExitCode::SUCCESS);
    };
    output::note(format_args!("error: {complaint}"));
    Ok(ExitCode::FAILURE)
}

/// A content block's text, or else what it is.
fn describe(block: &Value) -> String {
    if let Some(text) = block["text"].as_str().or(block["resource"]["text"].as_str()) {
        return text.replace("\r\n", "\n");
    }
    let facts = [&block["type"], &block["mimeType"], &block["uri"], &block["resource"]["uri"]];
    format!("[{}; --json shows it]", facts.into_iter().filter_map(Value::as_str).collect::<Vec<_>>().join(" "))
}

fn report(failure: &Failure, json: bool) -> anyhow::Result<ExitCode> {
    let Some(raw) = failure.reply.as_ref().and_then(|reply| reply.error()).map(mcp::Node::raw) else {
        output::note(format_args!("error: the request to the server failed: {failure}"));
        return Ok(ExitCode::FAILURE);
    };
    if json {
        output::ignore_closed_pipe(output::write_json(&format!(r#"{{"error":{raw}}}"#)))?;
    }
    let error = parse_or_null(raw);
    let reason = error["data"]["reason"].as_str().map(|reason| format!(" {reason}")).unwrap_or_default();
    let message = error["message"].as_str().unwrap_or_default();
    output::note(plain(&format!("error {}{reason}: {message}", error["code"])));
    if error["data"]["reason"] == "missing_key" {
        output::note("  help: set TOOLWEIR_KEY, or give --key-file");
    } else if let Some(id) = error["data"]["audit_id"].as_str().and_then(|id| id.parse::<audit::Id>().ok()) {
        output::note(format_args!("  more: toolweir audit show {id}"));
    }
    Ok(ExitCode::FAILURE)
}

/// Parses JSON that is only shown to people, so anything unreadable can count as missing.
fn parse_or_null(json: &str) -> Value {
    serde_json::from_str(json).unwrap_or_default()
}

/// Prints progress and the server's log on stderr.
struct Progress;

impl Handler for Progress {
    fn notification(&mut self, notification: &Message) {
        let params = parse_or_null(notification.params().map_or("{}", mcp::Node::raw));
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let optional =
            |before, name| params.get(name).map(|value| format!("{before}{}", text(value))).unwrap_or_default();
        let line = match &*notification.method_name() {
            "notifications/progress" => {
                format!("progress: {}{}{}", params["progress"], optional("/", "total"), optional(" ", "message"))
            }
            "notifications/message" => format!("{}: {}", text(&params["level"]), text(&params["data"])),
            _ => return,
        };
        output::note(plain(&line));
    }
}
