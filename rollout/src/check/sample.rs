//! Calls that we make up ourselves. They go only to tools that only read.

use policy::manifest::{Severity, Tool, scan};
use serde_json::{Map, Value, json};

use super::{connection::name_of, sections::manifest::split};

/// A name with such a word overrules a claim to only read.
const WRITE_VERBS: [&str; 16] = [
    "add", "create", "delete", "drop", "exec", "execute", "kill", "purge", "put", "remove", "run", "send", "set",
    "update", "wipe", "write",
];

pub(super) struct Sample<'a> {
    pub tool: &'a str,
    pub args: Map<String, Value>,
    schema: &'a Value,
}

/// Those of `reads` that are safe to try, with made-up arguments. Those without `openWorldHint` come first, and otherwise
/// the server's order is kept. A tool is scanned only when its turn comes, since a few of thousands are needed.
pub(super) fn samples<'a>(mut reads: Vec<&'a Value>) -> impl Iterator<Item = Sample<'a>> {
    reads.sort_by_cached_key(|tool| tool["annotations"]["openWorldHint"] == true);
    let sample = |tool: &'a Value| {
        let schema = &tool["inputSchema"];
        let required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let args = required.map(|name| Some((name.to_owned(), example(&schema["properties"][name])?)));
        Some(Sample { tool: name_of(tool), args: args.collect::<Option<_>>()?, schema })
    };
    reads.into_iter().filter_map(move |tool| sample(tool).filter(|_| is_safe(tool)))
}

fn is_safe(tool: &Value) -> bool {
    let is_suspect = |tool: Tool| scan([("", &tool)]).iter().any(|finding| finding.detection.severity > Severity::Low);
    // `read_tools` may stand in for a missing hint. But where the server says that it writes, we make up no call.
    tool["annotations"]["readOnlyHint"] != false
        && tool["annotations"]["destructiveHint"] != true
        && tool["execution"]["taskSupport"] != "required"
        && !has_write_verb(split(name_of(tool)).1)
        && Tool::parse(&tool.to_string()).is_ok_and(|tool| !is_suspect(tool))
}

/// Whether a word of `name` is one of [`WRITE_VERBS`], in any style of name: `db.create_row`, `CreateRow`,
/// `CREATE_ROW`.
fn has_write_verb(name: &str) -> bool {
    let words = name.as_bytes().chunk_by(|a, b| a.is_ascii_alphabetic() && b.is_ascii_lowercase());
    let mut words = words.chain(name.as_bytes().split(|byte| !byte.is_ascii_alphabetic()));
    words.any(|word| WRITE_VERBS.iter().any(|verb| word.eq_ignore_ascii_case(verb.as_bytes())))
}

fn example(schema: &Value) -> Option<Value> {
    let given = [&schema["const"], &schema["default"], &schema["examples"][0], &schema["enum"][0], &schema["minimum"]];
    given.into_iter().find(|value| !value.is_null()).cloned().or_else(|| match schema["type"].as_str()? {
        "string" => Some(json!("example")),
        "integer" | "number" => Some(json!(1)),
        "boolean" => Some(json!(false)),
        "array" => Some(json!([])),
        _ => None,
    })
}

impl Sample<'_> {
    /// The arguments, with one of them of the wrong type.
    pub fn malformed(&self) -> Option<Map<String, Value>> {
        let plain = |(_, property): &(&String, &Value)| property["type"].as_str().is_some_and(|it| it != "object");
        let (name, _) = self.schema["properties"].as_object()?.iter().find(plain)?;
        let mut args = self.args.clone();
        args.insert(name.clone(), json!({"wrong": "type"}));
        Some(args)
    }
}
