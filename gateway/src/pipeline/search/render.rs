//! Found tools as a model gets them: whole while they fit what a client takes in one result, and else abridged.

use mcp::{Document, Edits, Node, json};
use serde_json::{Map, Value, json};

use super::finder::Found;
use crate::{client::Client, exit::Exit};

const CALL_WITH: &str = "call_with";
/// Clients take about 25,000 tokens in a result.
const WHOLE_BYTES: usize = 48 << 10;
const REPLY_BYTES: usize = 64 << 10;
/// For a tool that is asked for alone and by name.
const ONE_WHOLE_BYTES: usize = 1 << 20;
/// For a schema that is quoted in an error.
const SCHEMA_BYTES: usize = 8 << 10;
const ABRIDGED_ARGUMENTS: usize = 40;

/// The object `{"tools": […]}`, with a `note` if there is something to say.
pub(super) fn results(
    client: &Client<'_>,
    found: &[Found<'_>],
    wants_one_whole: bool,
    mut notes: Vec<String>,
) -> String {
    let room = if wants_one_whole { ONE_WHOLE_BYTES } else { WHOLE_BYTES };
    let mut tools = String::new();
    let mut has_abridged = false;
    for (count, tool) in found.iter().enumerate() {
        if tools.len() > REPLY_BYTES {
            notes.push(format!("{} more did not fit. Narrow the query.", found.len() - count));
            break;
        }
        let Some(definition) = passed(client, tool) else { continue };
        let fits = tools.len() + definition.text().len() <= room;
        has_abridged |= !fits;
        let text = if fits { whole(definition.root(), tool) } else { abridged(definition.root(), tool).to_string() };
        tools.extend([if tools.is_empty() { "" } else { "," }, &text]);
    }
    if has_abridged && !wants_one_whole {
        notes.push("To get an abridged tool whole, search for its exact name with limit 1.".into());
    }
    let note = (!notes.is_empty()).then(|| format!(r#","note":{}"#, json::quote(&notes.join(" "))));
    format!(r#"{{"tools":[{tools}]{}}}"#, note.unwrap_or_default())
}

/// The tool's input schema, abridged if it is long.
pub(super) fn input_schema(client: &Client<'_>, tool: &Found<'_>) -> Option<String> {
    let definition = passed(client, tool)?;
    let schema = definition.root().get("inputSchema")?.raw();
    Some(if schema.len() <= SCHEMA_BYTES { schema.into() } else { format!("(abridged) {}", abridged_schema(schema)) })
}

/// The definition as `tools/list` on `/mcp` gives it.
fn passed(client: &Client<'_>, tool: &Found<'_>) -> Option<Document> {
    let passed = Exit { source: tool.source, client }.definition(tool.item, mcp::ListKind::Tools, tool.name)?;
    Document::shallow(passed.text).ok()
}

/// What an upstream itself says under our member's name is dropped.
fn whole(definition: Node<'_>, tool: &Found<'_>) -> String {
    let mut edits = Edits::new();
    definition.children().filter(|it| json::same_folded(&it.name(), CALL_WITH)).for_each(|it| edits.remove(it));
    let text = edits.apply(definition);
    format!(r#"{{"{CALL_WITH}":"{}",{}"#, tool.call_with(), text.strip_prefix('{').unwrap_or(&text))
}

fn abridged(definition: Node<'_>, tool: &Found<'_>) -> Value {
    json!({
        CALL_WITH: tool.call_with(),
        "name": definition.text_of("name"),
        "description": shortened(&definition.text_of("description").unwrap_or_default(), 400),
        "inputSchema": abridged_schema(definition.get("inputSchema").map_or("{}", Node::raw)),
        "abridged": true,
    })
}

/// The names and types of the first arguments, the required ones before the others.
fn abridged_schema(schema: &str) -> Value {
    let Ok(schema) = Document::parse(schema, |depth, _| depth < 3) else { return json!({"type": "object"}) };
    let members = |name| schema.root().get(name).into_iter().flat_map(Node::children);
    let is_short = |text: &str| text.len() <= 64;
    let required = members("required").filter_map(Node::as_str).filter(|name| is_short(name));
    let required: Vec<_> = required.take(ABRIDGED_ARGUMENTS).collect();
    let (needed, optional): (Vec<_>, Vec<_>) = members("properties").partition(|it| required.contains(&it.name()));
    let properties = needed.into_iter().chain(optional).filter(|it| is_short(&it.name())).map(|property| {
        let kind = property.text_of("type").filter(|kind| is_short(kind));
        (property.name().into_owned(), kind.map_or_else(|| json!({}), |kind| json!({"type": kind})))
    });
    let properties: Map<_, _> = properties.take(ABRIDGED_ARGUMENTS).collect();
    json!({"type": "object", "properties": properties, "required": required})
}

fn shortened(text: &str, bytes: usize) -> String {
    if text.len() <= bytes { text.into() } else { format!("{}…", &text[..text.floor_char_boundary(bytes)]) }
}
