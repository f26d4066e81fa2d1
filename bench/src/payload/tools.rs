//! Tool definitions.

use fastrand::Rng;
use serde_json::{Map, Value, json};

use super::text::{pick, sentence, word};
use super::{END_MARKER, SEED, rows};
use crate::scenarios::{Policy, Scenario, Shape};

pub fn tool_name(index: usize) -> String {
    format!("search_{index:04}")
}

fn search_schema() -> Value {
    json!({
        "type": "object",
        "properties": {
            "repo": {"type": "string", "description": "The repository, as owner/name"},
            "query": {"type": "string", "minLength": 1, "description": "What to look for"},
            "limit": {"type": "integer", "minimum": 1, "maximum": 100},
            "state": {"type": "string", "enum": ["open", "closed", "all"]},
        },
        "required": ["repo", "query"],
        "additionalProperties": false,
    })
}

/// The tool that the load calls.
pub fn search(scenario: &Scenario, index: usize) -> Value {
    let mut schema = search_schema();
    if scenario.request.shape == Shape::Rows {
        rows::extend_schema(&mut schema);
    }
    json!({
        "name": tool_name(index),
        "description": format!("Searches a repository's issues and returns the best matches. {END_MARKER}"),
        "inputSchema": schema,
        "annotations": {"readOnlyHint": scenario.policy != Policy::Write},
    })
}

/// An OpenAPI description of the same tools, each a GET with its arguments in the query.
pub fn description(scenario: &Scenario) -> Value {
    let schema = search_schema();
    let is_required = |name: &str| schema["required"].as_array().is_some_and(|names| names.contains(&name.into()));
    let properties = schema["properties"].as_object().into_iter().flatten();
    let parameter = |(name, schema): (&String, &Value)| json!({"name": name, "in": "query", "required": is_required(name), "schema": schema});
    let parameters: Value = properties.map(parameter).collect();
    let path = |name: String| (format!("/{name}"), json!({"get": {"operationId": name, "parameters": parameters}}));
    json!({"openapi": "3.1.0", "paths": (0..scenario.tools).map(tool_name).map(path).collect::<Map<_, _>>()})
}

/// A tool as SDKs derive them from typed code, no two alike. It takes the arguments of [`search`].
pub fn varied(index: usize) -> Value {
    let rng = &mut Rng::with_seed(SEED + index as u64);
    let paragraphs: Vec<_> = (0..rng.u8(1..6)).map(|_| format!("{} {}", sentence(rng), sentence(rng))).collect();
    let mut schema = search_schema();
    properties(rng, 2).into_iter().for_each(|(name, property)| schema["properties"][name] = property);
    schema["$schema"] = json!("http://json-schema.org/draft-07/schema#");
    if rng.u8(..8) == 0 {
        rows::extend_schema(&mut schema);
    }
    let mut tool = json!({
        "name": tool_name(index),
        "description": format!("{}\n\nExample: {{\"{}\": \"…\"}}", paragraphs.join("\n\n"), word(rng)),
        "inputSchema": schema,
        "annotations": {"readOnlyHint": true, "idempotentHint": rng.bool(), "openWorldHint": rng.bool()},
    });
    if rng.u8(..3) == 0 {
        tool["outputSchema"] = object(rng, 1);
    }
    tool["title"] = json!(format!("Search {} {END_MARKER}", word(rng)));
    tool
}

fn object(rng: &mut Rng, depth: u8) -> Value {
    json!({"type": "object", "properties": properties(rng, depth), "additionalProperties": false})
}

fn properties(rng: &mut Rng, depth: u8) -> Map<String, Value> {
    (0..rng.u8(1..=3 + 2 * depth)).map(|_| (format!("{}_{}", word(rng), word(rng)), property(rng, depth))).collect()
}

fn property(rng: &mut Rng, depth: u8) -> Value {
    let mut schema = match rng.u8(..12) {
        0 if depth > 0 => object(rng, depth - 1),
        1 if depth > 0 => json!({"type": "array", "items": object(rng, 0), "minItems": 1}),
        2 => json!({"type": "array", "items": {"type": "string"}}),
        3 => json!({"type": "integer", "minimum": 1, "maximum": rng.u16(10..), "default": 10}),
        4 => json!({"type": "boolean", "default": false}),
        5 => {
            json!({"type": "string", "enum": (0..rng.u8(2..8)).map(|n| format!("{}_{n}", word(rng))).collect::<Value>()})
        }
        6 | 7 => json!({"anyOf": [{"type": "string"}, {"type": "null"}], "default": null, "title": word(rng)}),
        8 => json!({"type": "string", "pattern": format!(r"^[\w.-]{{1,{}}}$", rng.u8(8..64))}),
        9 => json!({"type": "string", "format": pick(rng, "uri date-time uuid")}),
        _ => json!({"type": "string"}),
    };
    schema["description"] = sentence(rng).into();
    schema
}
