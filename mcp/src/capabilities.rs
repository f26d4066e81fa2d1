//! What a client or server says of itself.

use std::borrow::Cow;

use crate::{Document, Edits, LogLevel, Method, Node, Revision};

/// What a legacy client says once in `initialize`, and a modern one in each request.
#[derive(Clone, Copy, Debug)]
pub struct ClientInfo<'a> {
    /// A raw JSON object.
    pub capabilities: &'a str,
    /// The raw `clientInfo` object.
    pub info: Option<&'a str>,
    pub log_level: Option<LogLevel>,
}

impl Default for ClientInfo<'_> {
    fn default() -> Self {
        Self { capabilities: "{}", info: None, log_level: None }
    }
}

/// A client's or a server's `capabilities` object.
#[derive(Debug)]
pub struct Capabilities<'a>(Option<Document<&'a str>>);

impl<'a> Capabilities<'a> {
    /// Reads the raw object. Anything but a JSON object is taken to declare nothing.
    pub fn new(raw: &'a str) -> Self {
        Self(Document::parse(raw, |depth, _| depth < 4).ok())
    }

    pub fn get(&self, path: &[&str]) -> Option<Node<'_>> {
        self.0.as_ref()?.root().at(path)
    }

    /// Whether `path`, such as `["resources", "subscribe"]`, is declared.
    pub fn has(&self, path: &[&str]) -> bool {
        self.get(path).is_some_and(|value| value.is_object() || value.is_true())
    }

    /// The capability, as raw JSON, that this client lacks to answer a request of `method` with `params`.
    pub fn missing_for(&self, method: Method, params: Option<Node<'_>>) -> Option<&'static str> {
        let by_url = params.and_then(|params| params.text_of("mode")).is_some_and(|mode| mode == "url");
        let (declared, needed) = match method {
            Method::Sample => (self.has(&["sampling"]), r#"{"sampling":{}}"#),
            Method::ListRoots => (self.has(&["roots"]), r#"{"roots":{}}"#),
            Method::Elicit if by_url => (self.has(&["elicitation", "url"]), r#"{"elicitation":{"url":{}}}"#),
            // An `elicitation` that names no mode means forms.
            Method::Elicit if self.has(&["elicitation", "url"]) => {
                (self.has(&["elicitation", "form"]), r#"{"elicitation":{"form":{}}}"#)
            }
            Method::Elicit => (self.has(&["elicitation"]), r#"{"elicitation":{}}"#),
            _ => return None,
        };
        (!declared).then_some(needed)
    }

    /// A client's capabilities as an upstream may hear them: without those that the gateway cannot or must not carry.
    pub fn forwardable(raw: &'a str, client: Revision, forward_roots: bool) -> Cow<'a, str> {
        // Without escapes, a name that is not in the text is not in the object.
        let may_hold = |name| raw.contains(name) || raw.contains('\\');
        if raw.len() <= 2 || ((forward_roots || !may_hold("roots")) && (client.is_modern() || !may_hold("tasks"))) {
            return Cow::Borrowed(raw);
        }
        let Self(Some(document)) = Self::new(raw) else { return Cow::Borrowed("{}") };
        let mut edits = Edits::new();
        for member in document.root().children() {
            match &*member.name() {
                "roots" if !forward_roots => edits.remove(member),
                // A legacy client's own tasks would be polled by the upstream, which nothing routes.
                "tasks" if !client.is_modern() => edits.remove(member),
                "extensions" if !client.is_modern() => edits.unset(member, crate::extension::TASKS),
                _ => {}
            }
        }
        Cow::Owned(edits.apply(document.root()))
    }
}
