//! `/mcp/_search`: finding tools, and calling them through the call tools.

mod calls;
mod finding;
mod operators;

use crate::rig::*;

pub const SEARCH: &str = "/mcp/_search";
const READ: &str = "call_read_tool";
const WRITE: &str = "call_write_tool";

fn tool(name: &str, reads: bool, description: &str) -> Value {
    let mut tool = if reads { read_tool(name) } else { write_tool(name) };
    tool["description"] = json!(description);
    tool
}

fn tracker(era: Era) -> MockBuilder {
    let mut get = tool("getIssue", true, "Gets one issue by its number.");
    get["inputSchema"] = json!({
        "type": "object",
        "properties": {"number": {"type": "integer"}, "project": {"type": "string", "x-mcp-header": "Project"}},
        "required": ["number"],
    });
    Mock::builder(era)
        .define(get)
        .define(tool("list_issues", true, "Lists the issues of a project."))
        .define(tool("create_issue", false, "Opens a new issue."))
        .define(tool("purge_archive", false, "Erases old records for good."))
}

async fn start(git: &Mock) -> Rig {
    Rig::builder().upstream("git", git).standard_keys().start().await
}

pub fn through(client: &Client, call_tool: &str, name: &str, arguments: Value) -> Request {
    client.call(call_tool, json!({"name": name, "arguments": arguments}))
}

async fn search(client: &Client, arguments: Value) -> Value {
    let reply = client.call("search_tools", arguments).await;
    let found = reply.at("/result/structuredContent");
    assert_eq!(serde_json::from_str::<Value>(&reply.text()).unwrap(), found);
    found
}

fn names_in(found: &Value) -> Vec<String> {
    found["tools"].as_array().unwrap().iter().map(|tool| tool["name"].as_str().unwrap().into()).collect()
}

pub async fn names(client: &Client, query: &str) -> Vec<String> {
    names_in(&search(client, json!({"query": query})).await)
}

/// The text of a failed tool's result, without the audit id.
#[track_caller]
fn complaint(reply: &Reply) -> String {
    let result = reply.result();
    assert_eq!(result["isError"], true, "{result}");
    result["content"][0]["text"].as_str().unwrap().split(" Audit id:").next().unwrap().into()
}
