//! Whether Ajv can compile an `outputSchema`. Version 1 of the TypeScript client compiles all of them as it lists, and
//! fails the list for one that it cannot.

use std::cell::LazyCell;

use foldhash::HashSet;
use mcp::Node;
use percent_encoding::percent_decode_str;

use super::{
    pattern,
    shape::{is_flag, number},
};

const TYPES: [&str; 7] = ["object", "array", "string", "number", "integer", "boolean", "null"];
/// Bounds the work of following references, which can be the square of a schema's size.
const MAX_REFERENCES: usize = 10_000;

/// A null `properties` or `required` at the top is not held against it, since that is removed in any case.
pub(super) fn compiles(root: Node<'_>) -> bool {
    let mut references = HashSet::default();
    let is_removed = |keyword: Node<'_>| keyword.is_null() && matches!(&*keyword.name(), "properties" | "required");
    let is_sound = root.children().all(|it| is_removed(it) || keyword_compiles(root, it, &mut references));
    let names = LazyCell::new(|| names_in(root));
    let resolves = |reference: &String| match reference.strip_prefix("#/") {
        Some(pointer) => points_at_schema(root, pointer),
        None => names.contains(reference),
    };
    is_sound && references.len() <= MAX_REFERENCES && references.iter().all(resolves)
}

/// Ajv takes any value but null for a schema.
fn schema_compiles(schema: Node<'_>, references: &mut HashSet<String>) -> bool {
    if schema.is_object() {
        schema.children().all(|keyword| keyword_compiles(schema, keyword, references))
    } else {
        !schema.is_null()
    }
}

/// Checks one keyword of `schema`, and collects the references below it.
fn keyword_compiles(schema: Node<'_>, value: Node<'_>, references: &mut HashSet<String>) -> bool {
    let is_schema = value.is_object() || is_flag(value);
    let is_type = |name: Node<'_>| name.as_str().is_some_and(|name| TYPES.contains(&&*name));
    let mut children_compile = || value.children().all(|child| schema_compiles(child, references));
    match &*value.name() {
        "properties" | "dependencies" => value.is_object() && children_compile(),
        "$defs" | "definitions" => children_compile(),
        "patternProperties" => {
            value.is_object() && value.children().all(|child| pattern::compiles(&child.name())) && children_compile()
        }
        "allOf" | "anyOf" | "oneOf" => value.is_array() && children_compile(),
        "items" if value.is_array() => children_compile(),
        "items"
        | "additionalItems"
        | "additionalProperties"
        | "contains"
        | "propertyNames"
        | "not"
        | "if"
        | "then"
        | "else" => is_schema && schema_compiles(value, references),
        "$ref" => value.as_str().map(|reference| references.insert(reference.into())).is_some(),
        "type" if value.is_array() => value.children().all(is_type),
        "type" => is_type(value) || value.is_null(),
        "nullable" => is_flag(value) && schema.get("type").is_some_and(|kind| value.is_true() || !allows_null(kind)),
        "pattern" => value.as_str().is_some_and(|pattern| pattern::compiles(&pattern)),
        "enum" => value.is_array() && value.children().next().is_some(),
        "required" => value.is_array(),
        "format" | "$id" => value.is_string(),
        "uniqueItems" => is_flag(value),
        "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" | "multipleOf" | "minLength" | "maxLength"
        | "minItems" | "maxItems" | "minProperties" | "maxProperties" => number(value).is_some(),
        // The name of `$id` in draft 4.
        "id" => false,
        _ => true,
    }
}

fn allows_null(kind: Node<'_>) -> bool {
    kind.with_descendants().any(|name| name.as_str().is_some_and(|name| name == "null"))
}

/// What a reference that is no pointer may say: the root, an `$id` or an anchor.
fn names_in(root: Node<'_>) -> HashSet<String> {
    let named = root.with_descendants().filter_map(|member| match &*member.name() {
        "$id" => Some(member.as_str()?.into_owned()),
        "$anchor" => Some(format!("#{}", member.as_str()?)),
        _ => None,
    });
    named.chain(["#".to_owned()]).collect()
}

fn points_at_schema(root: Node<'_>, pointer: &str) -> bool {
    let target = pointer.split_terminator('/').try_fold(root, |node, step| {
        let step = percent_decode_str(step).decode_utf8().ok()?.replace("~1", "/").replace("~0", "~");
        if node.is_array() { node.children().nth(step.parse().ok()?) } else { node.get(&step) }
    });
    target.is_some_and(|target| target.is_object() || is_flag(target))
}
