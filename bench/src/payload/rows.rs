//! Deep objects, like a tracker's tickets, and the schema that they fit.

use fastrand::Rng;
use serde_json::{Value, json};

use super::text::{fill, pick, sentence, word};

const PEOPLE: &str = "Ann Björn Chidi Dmitri Eun-ji François Gül Hiroshi Inés 佐藤 O'Neil";

pub fn rows(rng: &mut Rng, bytes: usize) -> Value {
    fill(bytes, || row(rng), |row| row.to_string().len()).into()
}

/// Rows as indented text, the way that tools put JSON into a text result.
pub fn as_text(rng: &mut Rng, bytes: usize) -> String {
    format!("[{}]", fill(bytes, || format!("{:#}", row(rng)), |row| json!(row).to_string().len()).join(",\n"))
}

fn row(rng: &mut Rng) -> Value {
    json!({
        "key": format!("{}-{}", pick(rng, "WEB OPS BILLING"), rng.u32(1..99_999)),
        "title": sentence(rng),
        "state": pick(rng, "open closed blocked"),
        "estimate": rng.bool().then(|| f64::from(rng.u16(..4000)) / 100.0),
        "due": rng.bool().then(|| format!("2027-{:02}-{:02}", rng.u8(1..=12), rng.u8(1..=28))),
        "assignee": if rng.bool() { person(rng) } else { Value::Null },
        "labels": (0..rng.u8(..4)).map(|_| word(rng)).collect::<Value>(),
        "comments": comments(rng, 3),
    })
}

fn person(rng: &mut Rng) -> Value {
    json!({"name": pick(rng, PEOPLE), "email": format!("{}{}@example.com", word(rng), rng.u8(..)), "bot": rng.bool()})
}

fn comments(rng: &mut Rng, depth: u8) -> Value {
    let count = rng.u8(..=depth.min(2));
    let comment = |_| json!({"author": person(rng), "body": sentence(rng), "votes": rng.u8(..), "replies": comments(rng, depth - 1)});
    (0..count).map(comment).collect()
}

/// Adds `rows` to a tool's schema.
pub fn extend_schema(schema: &mut Value) {
    let or_null = |schema: Value| json!({"anyOf": [schema, {"type": "null"}], "default": null});
    let list = |name: &str| json!({"type": "array", "items": {"$ref": format!("#/$defs/{name}")}});
    let object = |required: &[&str], properties: Value| json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false});
    let person = json!({
        "name": {"type": "string", "minLength": 1, "maxLength": 80},
        "email": {"type": "string", "pattern": r"^[^@\s]+@[^@\s]+\.[a-z]{2,}$"},
        "bot": {"type": "boolean"},
    });
    let comment = json!({
        "author": {"$ref": "#/$defs/Person"},
        "body": {"type": "string", "maxLength": 65_536},
        "votes": {"type": "integer", "minimum": 0},
        "replies": list("Comment"),
    });
    let row = json!({
        "key": {"type": "string", "pattern": "^[A-Z]+-[0-9]+$"},
        "title": {"type": "string", "minLength": 1, "maxLength": 400},
        "state": {"type": "string", "enum": ["open", "closed", "blocked"]},
        "estimate": or_null(json!({"type": "number", "minimum": 0})),
        "due": or_null(json!({"type": "string", "pattern": r"^\d{4}-\d{2}-\d{2}$"})),
        "assignee": or_null(json!({"$ref": "#/$defs/Person"})),
        "labels": {"type": "array", "items": {"type": "string"}, "maxItems": 20},
        "comments": list("Comment"),
    });
    schema["properties"]["rows"] = list("Row");
    schema["$defs"] = json!({
        "Person": object(&["name", "email"], person),
        "Comment": object(&["author", "body"], comment),
        "Row": object(&["key", "title", "state"], row),
    });
}
