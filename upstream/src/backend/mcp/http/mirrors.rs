//! The headers of a modern request, which repeat parts of its body.

use std::collections::HashMap;

use http::{HeaderMap, HeaderValue};
use mcp::{Message, Method, Node, headers, mirror::ParamHeaders};
use parking_lot::Mutex;

/// The cache is emptied when it holds more tools than this.
const MAX_TOOLS: usize = 100_000;

/// The tools that want arguments in `Mcp-Param-*`, as the lists seen so far describe them.
#[derive(Default)]
pub(crate) struct MirrorCache(Mutex<HashMap<String, ParamHeaders>>);

impl MirrorCache {
    /// Takes in one tool's definition.
    pub fn learn(&self, tool: Node<'_>) {
        let mirrors = tool.get("inputSchema").and_then(|schema| ParamHeaders::from_schema(schema.raw()).ok());
        let mut cache = self.0.lock();
        if cache.len() > MAX_TOOLS {
            cache.clear();
        }
        cache.extend(tool.text_of("name").map(|name| (name.into_owned(), mirrors.unwrap_or_default())));
    }

    /// The `Mcp-Param-*` of a tool call. Any other request has none.
    pub fn params_of(&self, request: &Message) -> Option<HeaderMap> {
        let tool = request.subject().filter(|_| request.method() == Some(Method::CallTool))?.as_str()?;
        let arguments = request.param("arguments").map(Node::raw);
        self.0.lock().get(&*tool)?.headers(&HeaderMap::new(), arguments, false).ok()
    }
}

/// Adds `Mcp-Method`, `params` and, if the method has one, `Mcp-Name`: `name`, or else the request's own.
pub(crate) fn add_modern_headers(all: &mut HeaderMap, request: &Message, name: Option<&str>, params: &HeaderMap) {
    let method = match request.method() {
        Some(method) => HeaderValue::from_static(method.as_str()),
        None => headers::encode(&request.method_name()),
    };
    all.insert(headers::METHOD, method);
    if let Some(name) = request.subject().and_then(|own| name.map(Into::into).or_else(|| own.as_str())) {
        all.insert(headers::NAME, headers::encode(&name));
    }
    for (name, value) in params {
        all.append(name, value.clone());
    }
}
