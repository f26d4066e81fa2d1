//! The vocabulary of tool definitions and results.

use serde_json::{Value, json};

/// A read-only tool.
pub fn read_tool(name: &str, description: &str, properties: Value, required: &[&str]) -> Value {
    json!({
        "name": name,
        "description": description,
        "inputSchema": {"type": "object", "properties": properties, "required": required},
        "annotations": {"readOnlyHint": true},
    })
}

pub fn as_write_tool(mut tool: Value, destructive: bool) -> Value {
    tool["annotations"] = json!({"readOnlyHint": false, "destructiveHint": destructive});
    tool
}

pub fn string(description: &str) -> Value {
    json!({"type": "string", "description": description})
}

pub fn delay() -> Value {
    json!({"delay_ms": {"type": "integer", "minimum": 0, "maximum": 600_000, "description": "How long to take"}})
}

pub fn block(text: impl Into<String>) -> Value {
    json!({"type": "text", "text": text.into()})
}

pub fn text(text: impl Into<String>) -> Value {
    json!({"content": [block(text)]})
}

pub fn structured(value: Value) -> Value {
    json!({"content": [block(value.to_string())], "structuredContent": value})
}

pub fn failure(text: impl Into<String>) -> Value {
    json!({"content": [block(text)], "isError": true})
}

/// What is wrong with `arguments`, if anything.
pub fn validation_error(tool: &Value, arguments: &Value) -> Option<String> {
    let validator = jsonschema::validator_for(&tool["inputSchema"]).ok()?;
    let error = validator.validate(arguments).err()?;
    Some(format!("Invalid arguments{}: {error}", error.instance_path()))
}

/// The page of `items` at `cursor`, as the member `name`; `None` for a cursor that this did not issue.
pub fn page(name: &str, items: &[Value], cursor: &Value, size: usize) -> Option<Value> {
    let start = match cursor {
        Value::Null => 0,
        _ => cursor.as_str()?.strip_prefix("from-")?.parse().ok().filter(|start| *start < items.len())?,
    };
    let end = items.len().min(start + size);
    let mut page = json!({name: items[start..end]});
    if end < items.len() {
        page["nextCursor"] = json!(format!("from-{end}"));
    }
    Some(page)
}
