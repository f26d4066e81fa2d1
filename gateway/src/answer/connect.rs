//! Sends a person to the page where they connect their own account at an upstream.

use mcp::{Capabilities, Document, Message, Method, Revision, rpc};
use serde_json::json;

use super::{Answer, Refusal};

/// The name of the gateway's own question among `inputRequests`.
const QUESTION: &str = "toolweir-connect";

/// The path of the page for one person. It proves nothing: the page only compares `for` with whoever has signed in, so
/// that nobody connects an account for another by opening their link.
pub(crate) fn connect_path(upstream: &str, subject: &str) -> String {
    format!("/me/connect/{upstream}?for={}", link_mark(subject))
}

/// What stands for a person in a link, which may end up in a log or a chat.
pub fn link_mark(subject: &str) -> String {
    blake3::Hasher::new_derive_key("toolweir connect link").update(subject.as_bytes()).finalize().to_hex()[..24].into()
}

/// If this request answers the gateway's question: whether the person has agreed to open the page.
pub(crate) fn answer_about_link(request: &Message) -> Option<bool> {
    let answer = Document::shallow(request.param("inputResponses")?.get(QUESTION)?.raw()).ok()?;
    Some(answer.root().text_of("action").is_some_and(|action| action == "accept"))
}

/// The page, and the request that needs it.
pub(crate) struct Link<'a> {
    pub upstream: &'a str,
    pub url: String,
    pub request: &'a Message,
    pub revision: Revision,
    /// The client's, as raw JSON.
    pub capabilities: &'a str,
}

impl Link<'_> {
    /// The link is in the message in any case, since some clients say that they take a URL elicitation and do not.
    /// `as_error` answers with a refusal.
    pub fn answer(&self, refusal: &Refusal, as_error: impl FnOnce(&Refusal) -> Answer) -> Answer {
        let Self { upstream, url, request, revision, .. } = self;
        let refusal = refusal.clone().with("connect_url", url.as_str());
        let refusal = refusal.followed_by(&format!(" Ask the user to connect it at {url} and then retry."));
        // A client that has been asked once and is still not connected would be asked without end.
        let may_ask = matches!(request.method(), Some(Method::CallTool | Method::GetPrompt | Method::ReadResource))
            && Capabilities::new(self.capabilities).has(&["elicitation", "url"])
            && answer_about_link(request).is_none();
        let message = format!("Connect your own account at \"{upstream}\": {url}");
        let mut page = json!({"mode": "url", "url": url, "message": message});
        match request.id().filter(|_| may_ask) {
            Some(id) if revision.is_modern() => {
                let questions = json!({QUESTION: {"method": Method::Elicit.as_str(), "params": page}});
                let result = json!({"resultType": "input_required", "inputRequests": questions});
                Answer::json(200, rpc::result(id.raw(), &result.to_string()))
            }
            Some(_) if *revision == Revision::V2025_11_25 => {
                page["elicitationId"] = format!("{QUESTION}-{:016x}", fastrand::u64(..)).into();
                as_error(&refusal.with("elicitations", vec![page]).with_code(rpc::URL_ELICITATION_REQUIRED))
            }
            _ => as_error(&refusal),
        }
    }
}
