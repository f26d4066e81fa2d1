//! The headers of a modern request, which repeat parts of its body.

use std::collections::HashMap;

use http::HeaderMap;
use mcp::{Document, Message, Method, headers, mirror::Mirrors};
use parking_lot::Mutex;

/// The cache is emptied when it holds more tools than this.
const MAX_TOOLS: usize = 100_000;

/// The tools that want arguments in `Mcp-Param-*`, as the lists that passed through describe them.
#[derive(Default)]
pub(super) struct MirrorCache(Mutex<HashMap<String, Mirrors>>);

impl MirrorCache {
    /// Reads one response to `tools/list`, and returns its raw `nextCursor`.
    pub fn learn(&self, response: &str) -> Option<String> {
        let document = Document::parse(response, |_, name| matches!(name, "result" | "tools")).ok()?;
        let result = document.root().get("result")?;
        let mut cache = self.0.lock();
        if cache.len() > MAX_TOOLS {
            cache.clear();
        }
        for tool in result.get("tools")?.children() {
            let mirrors = tool.get("inputSchema").and_then(|schema| Mirrors::from_schema(schema.raw()).ok());
            cache.extend(tool.text_of("name").map(|name| (name.into_owned(), mirrors.unwrap_or_default())));
        }
        result.get("nextCursor").filter(|cursor| cursor.is_string()).map(|cursor| cursor.raw().to_owned())
    }

    pub fn add_headers(&self, message: &Message, out: &mut HeaderMap) {
        out.insert(headers::METHOD, headers::encode(&message.method_name()));
        let Some(subject) = message.subject().and_then(|subject| subject.as_str()) else { return };
        out.insert(headers::NAME, headers::encode(&subject));
        if let Some(mirrors) = self.0.lock().get(&*subject).filter(|_| message.method() == Some(Method::CallTool)) {
            let arguments = message.param("arguments").map(|arguments| arguments.raw());
            out.extend(mirrors.headers(&HeaderMap::new(), arguments, false).unwrap_or_default());
        }
    }
}
