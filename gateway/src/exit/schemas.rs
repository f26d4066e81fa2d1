//! Widens a tool's `outputSchema` so that it allows markers. Clients refuse a result that does not fit it.

use mcp::{Document, Edits, Node};
use redact::{Form, Rules};

const MARKER: &str = r#"{"type":"string","pattern":"redacted"}"#;
const MAX_DEPTH: usize = 64;
/// What a string may fail once a marker is in it.
const ON_STRINGS: [&str; 6] = ["format", "pattern", "minLength", "maxLength", "contentEncoding", "contentMediaType"];
/// Under these, allowing more in one place may allow less in another.
const NOT_WIDENED: [&str; 4] = ["not", "if", "maxContains", "patternProperties"];
const ONE_SCHEMA: [&str; 7] = [
    "items",
    "additionalItems",
    "additionalProperties",
    "unevaluatedItems",
    "unevaluatedProperties",
    "propertyNames",
    "contains",
];
const MANY_SCHEMAS: [&str; 9] = [
    "properties",
    "$defs",
    "definitions",
    "dependentSchemas",
    "dependencies",
    "prefixItems",
    "allOf",
    "anyOf",
    "oneOf",
];

/// A schema that cannot be widened is left out, and the client then checks nothing.
pub(super) fn allow_markers(rules: &Rules, tool: Node<'_>, edits: &mut Edits<'_>) {
    let Some(schema) = tool.get("outputSchema").filter(|_| !rules.is_empty()) else { return };
    let document = Document::whole(schema.raw()).ok().filter(|it| it.depth() <= MAX_DEPTH);
    match document.filter(|it| !it.text().contains("/oneOf/")).and_then(|it| widen(rules, it.root())) {
        Some(widened) => edits.replace(schema, widened),
        None => edits.remove(schema),
    }
}

fn widen(rules: &Rules, schema: Node<'_>) -> Option<String> {
    if !schema.is_object() {
        return Some(schema.raw().into());
    }
    let matches = |raw: &str| rules.first_kind(raw, Form::Json).is_some();
    let mut edits = Edits::new();
    let is_container = schema.text_of("type").is_some_and(|it| matches!(&*it, "object" | "array"));
    let mut may_refuse = false;
    for member in schema.children() {
        let name = &*member.name();
        match name {
            _ if NOT_WIDENED.contains(&name) => return None,
            "required" | "dependentRequired" if matches(member.raw()) => return None,
            "properties" if member.children().any(|it| matches(it.raw_name())) => return None,
            "uniqueItems" => edits.remove(member),
            "enum" | "const" if is_container && matches(member.raw()) => return None,
            "enum" | "const" => may_refuse |= matches(member.raw()),
            "type" => {
                may_refuse |=
                    rules.matches_numbers() && ["integer", "number"].iter().any(|it| member.raw().contains(it))
            }
            _ if MANY_SCHEMAS.contains(&name) || name == "items" && member.is_array() => {
                let mut inner = Edits::new();
                for child in member.children() {
                    inner.replace(child, widen(rules, child)?);
                }
                match (name, schema.get("anyOf")) {
                    // A marker may fit several alternatives.
                    ("oneOf", None) => {
                        edits.remove(member);
                        edits.set(schema, "anyOf", inner.apply(member));
                    }
                    ("oneOf", Some(_)) => return None,
                    _ => edits.replace(member, inner.apply(member)),
                }
            }
            _ if ONE_SCHEMA.contains(&name) => edits.replace(member, widen(rules, member)?),
            _ => may_refuse |= ON_STRINGS.contains(&name),
        }
    }
    let widened = edits.apply(schema);
    if !may_refuse || is_container {
        return Some(widened);
    }
    // A `$ref` may point into what would move.
    let has_parts = schema.children().any(|it| MANY_SCHEMAS.contains(&&*it.name()) && it.is_object());
    (!has_parts).then(|| format!(r#"{{"anyOf":[{widened},{MARKER}]}}"#))
}
