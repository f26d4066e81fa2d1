//! The bytes that the mock serves and the load expects.

use serde_json::{Value, json};

use crate::scenarios::{Era, Policy, Scenario, Work};

/// Ends every payload, so that a reply which holds it came whole from the mock.
pub const MARK: &str = "end-of-payload";
pub const URI: &str = "bench://report";
pub const PROGRESS_EVENTS: usize = 3;

pub fn tool_name(index: usize) -> String {
    format!("search_{index:04}")
}

/// Text with escapes and non-ASCII that takes `bytes` bytes as a JSON string.
pub fn text(bytes: usize) -> String {
    const LINE: &str =
        "Order 4711 for \"Müller & Söhne\" left Zürich on time;\tsee C:\\depot\\東京.txt for the €12 fee.\n";
    let (room, line) = (bytes.saturating_sub(MARK.len()), json!(LINE).to_string().len() - 2);
    LINE.repeat(room / line) + &"x".repeat(room % line) + MARK
}

pub fn tools(scenario: &Scenario) -> Value {
    let tool = |index| {
        json!({
            "name": tool_name(index),
            "description": format!("Searches a repository's issues and returns the best matches. {MARK}"),
            "inputSchema": {
                "type": "object",
                "properties": {
                    "repo": {"type": "string", "description": "The repository, as owner/name"},
                    "query": {"type": "string", "minLength": 1, "description": "What to look for"},
                    "limit": {"type": "integer", "minimum": 1, "maximum": 100},
                    "state": {"type": "string", "enum": ["open", "closed", "all"]},
                },
                "required": ["repo", "query"],
                "additionalProperties": false,
            },
            "annotations": {"readOnlyHint": scenario.policy != Policy::Write},
        })
    };
    cacheable(scenario.upstream, json!({"tools": (0..scenario.tools).map(tool).collect::<Vec<_>>()}))
}

/// The mock's result for the scenario's work.
pub fn result(scenario: &Scenario) -> Value {
    let text = text(scenario.result_bytes);
    match scenario.work {
        Work::Call => complete(scenario.upstream, json!({"content": [{"type": "text", "text": text}]})),
        Work::Read => cacheable(scenario.upstream, json!({"contents": [{"uri": URI, "text": text}]})),
        Work::List => tools(scenario),
    }
}

fn complete(era: Era, mut result: Value) -> Value {
    if era == Era::Modern {
        result["resultType"] = json!("complete");
    }
    result
}

pub fn cacheable(era: Era, mut result: Value) -> Value {
    if era == Era::Modern {
        result["ttlMs"] = json!(if result.get("contents").is_some() { 0 } else { 600_000 });
        result["cacheScope"] = json!("private");
    }
    complete(era, result)
}
