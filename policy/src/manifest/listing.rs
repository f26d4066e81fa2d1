//! `tools/list` replies as people save them.

use mcp::{Document, sse};
use serde_json::value::RawValue;

use super::{Tool, Unreadable};
use crate::text::excerpt;

/// The tools in a result, a JSON-RPC reply, an array of tools, several of these in a row, or an event stream.
/// HTTP headers may come first, as from `curl -i`.
pub fn read_listing(text: &str) -> Result<Vec<Tool>, Unreadable> {
    let mut text = text.trim_start_matches('\u{feff}').trim_start();
    while text.starts_with("HTTP/") {
        let head: usize = text.split_inclusive('\n').take_while(|line| !line.trim().is_empty()).map(str::len).sum();
        text = text[head..].trim_start();
    }
    let mut pages = Pages::default();
    if text.starts_with(['{', '[']) {
        for value in serde_json::Deserializer::from_str(text).into_iter::<&RawValue>() {
            pages.read(value?.get())?;
        }
    } else {
        let mut events = sse::Decoder::new(text.len());
        events.push(text.as_bytes());
        events.push(b"\n\n\n");
        while let Ok(Some(event)) = events.next_event() {
            pages.read(&String::from_utf8_lossy(&event.data))?;
        }
    }
    let unfinished = "it ends with a `nextCursor`, so it is only part of the list: append the other pages";
    match pages {
        Pages { has_more: true, .. } => Err(Unreadable(unfinished.into())),
        Pages { tools, .. } => tools.ok_or_else(|| Unreadable("it holds no `tools/list` result".into())),
    }
}

#[derive(Default)]
struct Pages {
    tools: Option<Vec<Tool>>,
    has_more: bool,
}

impl Pages {
    fn read(&mut self, message: &str) -> Result<(), Unreadable> {
        let document =
            Document::parse(message, |depth, name| depth < 3 && matches!(name, "result" | "tools" | "error"))?;
        let root = document.root();
        if let Some(message) = root.get("error").and_then(|error| error.text_of("message")) {
            return Err(Unreadable(format!("it holds an error, not a list: {}", excerpt(&message, 200))));
        }
        let result = root.get("result").unwrap_or(root);
        let Some(list) = result.get("tools").or(Some(result)).filter(|list| list.is_array()) else { return Ok(()) };
        let tools = self.tools.get_or_insert_default();
        for item in list.children() {
            let tool = Tool::parse(item.raw());
            tools.push(tool.map_err(|why| Unreadable(format!("tool {} is unusable: {why}", tools.len() + 1)))?);
        }
        self.has_more = result.text_of("nextCursor").is_some_and(|cursor| !cursor.is_empty());
        Ok(())
    }
}
