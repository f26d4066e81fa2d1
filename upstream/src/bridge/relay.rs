//! Posting one message, and passing on what comes back. Every request gets exactly one response.

use std::{collections::HashSet, sync::Arc};

use mcp::{Document, Edits, Message, Method, Node, headers, rpc};

use super::{
    Bridge,
    outgoing::{Outgoing, error_response},
    session::Session,
};
use crate::{
    backend::mcp::{Resumption, add_modern_headers},
    common::Failure,
    net::Reply,
};

/// The most pages of `tools/list` that the bridge fetches for itself.
const MAX_PAGES: usize = 1000;

impl Bridge {
    /// Posts a message of the client's, once more if it did not run and the cause can be removed, and relays the reply.
    pub(super) async fn forward(self: &Arc<Self>, outgoing: &Outgoing) {
        if !outgoing.is_response() {
            drop(self.handshake.lock().await);
        }
        let mut session = self.session();
        let mut sent = self.post(&session, outgoing).await;
        if let Err(failure) = &sent
            && let Some(recovered) = Box::pin(self.recover(&session, outgoing, failure)).await
        {
            session = recovered;
            sent = self.post(&session, outgoing).await;
        }
        let Some(response) = self.relay(&session, outgoing, sent).await else { return };
        session.record_setting(outgoing, response.root());
        if outgoing.is_modern() && outgoing.method() == Some(Method::ListTools) {
            self.learn_tools(response.text());
        }
    }

    /// Removes the cause of `failure` if it can, and returns the session on which to send the message again.
    async fn recover(self: &Arc<Self>, session: &Arc<Session>, sent: &Outgoing, why: &Failure) -> Option<Arc<Session>> {
        if !sent.is_modern() {
            // A response or a notification means nothing to a new session.
            return if sent.ids.is_empty() { None } else { self.renew_if_lost(session, why).await };
        }
        if why.may_have_run || why.code() != Some(rpc::HEADER_MISMATCH) || sent.method() != Some(Method::CallTool) {
            return None;
        }
        // The client calls a tool that it never listed through the bridge, or that has changed since.
        let meta = sent.message.as_ref()?.param("_meta")?;
        let own = meta.children().filter(|member| member.name().starts_with("io.modelcontextprotocol/"));
        let own: Vec<_> = own.map(|member| format!("{}:{}", mcp::json::quote(&member.name()), member.raw())).collect();
        let mut cursor = String::new();
        for _ in 0..MAX_PAGES {
            let params = format!(r#"{{{cursor}"_meta":{{{}}}}}"#, own.join(","));
            let page = self.request(session, Method::ListTools, &params).await.ok()??;
            let Some(next) = self.learn_tools(page.text()) else { break };
            cursor = format!(r#""cursor":{next},"#);
        }
        Some(session.clone())
    }

    /// Reads one response to `tools/list`, and returns its raw `nextCursor`.
    fn learn_tools(&self, response: &str) -> Option<String> {
        let document = Document::parse(response, |_, name| matches!(name, "result" | "tools")).ok()?;
        let result = document.root().get("result")?;
        result.get("tools")?.children().for_each(|tool| self.mirrors.learn(tool));
        result.get("nextCursor").filter(|cursor| cursor.is_string()).map(|cursor| cursor.raw().to_owned())
    }

    /// Posts `outgoing` with the headers of its era, and waits for a successful reply to begin.
    pub(super) async fn post(&self, session: &Session, outgoing: &Outgoing) -> Result<Reply, Failure> {
        let mut head = session.route.post_headers(session.revision());
        if let (Some(version), Some(message)) = (&outgoing.version, &outgoing.message) {
            head.remove(headers::SESSION_ID);
            head.insert(headers::PROTOCOL_VERSION, version.clone());
            add_modern_headers(&mut head, message, None, &self.mirrors.params_of(message).unwrap_or_default());
        }
        session.route.post_for_reply(head, outgoing.body.clone()).await
    }

    /// Writes the reply to the client as it arrives, or else an error for each unanswered request. Returns the
    /// response without yielding, so the caller acts on it before the client's next message is handled.
    pub(super) async fn relay(
        &self,
        session: &Session,
        outgoing: &Outgoing,
        sent: Result<Reply, Failure>,
    ) -> Option<Document> {
        let mut unanswered = outgoing.ids.clone();
        let outcome = async { read_reply(session, outgoing, sent?, &mut unanswered, |text| self.emit(text)).await };
        let failure = match outcome.await {
            Ok(response) => return response,
            Err(failure) => failure,
        };
        let description = self.describe(&failure);
        let is_probe = outgoing.method() == Some(Method::Discover) && matches!(failure.status, Some(400 | 404 | 405));
        if !is_probe {
            (self.warn)(&description);
        }
        let code = if is_probe { rpc::METHOD_NOT_FOUND } else { rpc::INTERNAL_ERROR };
        let error_for = |id: &String| match &failure.reply {
            Some(error) => with_id(error, id),
            None => error_response(Some(id), code, &description),
        };
        let errors = unanswered.iter().map(error_for).collect::<Vec<_>>().join(",");
        if !errors.is_empty() {
            self.emit(&if outgoing.message.is_some() { errors } else { format!("[{errors}]") });
        }
        None
    }

    /// Sends a request of the bridge's own and returns its response. The client sees none of the reply.
    pub(super) async fn request(
        &self,
        session: &Session,
        method: Method,
        params: &str,
    ) -> Result<Option<Document>, Failure> {
        let request = Outgoing::internal(method, params)?;
        let reply = self.post(session, &request).await?;
        read_reply(session, &request, reply, &mut request.ids.clone(), |_| {}).await
    }

    fn describe(&self, failure: &Failure) -> String {
        let what = match failure.status {
            Some(status @ (401 | 403)) => {
                format!("it refused the key (HTTP {status}): check TOOLWEIR_KEY or --key-file")
            }
            // The gateway's settings do not apply to the bridge.
            _ if failure.cause.starts_with("see limits.") => failure.summary.to_string(),
            _ => failure.to_string(),
        };
        let ran = if failure.may_have_run { "may have run" } else { "did not run" };
        format!("the request to {} failed and {ran}: {what}", self.origin.label)
    }
}

/// Gives `deliver` each message until `unanswered` is empty, and returns the last one. Resumes a legacy stream.
pub(super) async fn read_reply(
    session: &Session,
    outgoing: &Outgoing,
    mut reply: Reply,
    unanswered: &mut Vec<String>,
    deliver: impl Fn(&str),
) -> Result<Option<Document>, Failure> {
    let mut resumption = Resumption::default();
    let mut last = None;
    while !unanswered.is_empty() {
        match reply.next_message().await.and_then(|bytes| bytes.ok_or_else(|| Failure::lost(""))) {
            Ok(bytes) => {
                let message = parse_message(bytes).ok_or_else(|| Failure::invalid("it is not a JSON message"))?;
                remove_answered(message.root(), unanswered)?;
                deliver(message.root().raw());
                last = unanswered.is_empty().then_some(message);
            }
            Err(failure) if outgoing.is_modern() => return Err(failure),
            Err(failure) => reply = resumption.after(&reply, failure)?.open(&session.route, session.revision()).await?,
        }
    }
    reply.release();
    Ok(last)
}

/// Checks only that `bytes` are a JSON-RPC message or a batch, so that unknown messages still reach the client.
pub(super) fn parse_message(bytes: Vec<u8>) -> Option<Document> {
    let document = Document::parse(String::from_utf8(bytes).ok()?, |depth, name| depth == 1 && name.is_empty()).ok()?;
    (document.root().is_array() || document.root().get("jsonrpc").is_some()).then_some(document)
}

/// Removes from `unanswered` the ids that `root` responds to. A single response to any other id is a failure.
fn remove_answered(root: Node<'_>, unanswered: &mut Vec<String>) -> Result<(), Failure> {
    let response_id = |message: Node<'_>| {
        let id = message.get("id").filter(|id| !id.is_null() && message.get("method").is_none());
        id.map(|id| rpc::canonical_id(id).into_owned())
    };
    if root.is_array() {
        let answered: HashSet<_> = root.children().filter_map(response_id).collect();
        unanswered.retain(|id| !answered.contains(id));
    } else if let Some(at) = response_id(root).and_then(|id| unanswered.iter().position(|waiting| *waiting == id)) {
        unanswered.swap_remove(at);
    } else if root.get("method").is_none() {
        let error = Message::parse(root.raw()).ok().filter(|message| message.error().is_some());
        return Err(Failure { reply: error.map(Box::new), ..Failure::invalid("it answers another request") });
    }
    Ok(())
}

/// The text of `error` under the request's `id`. HTTP ties an error to its request without one, but stdio cannot.
fn with_id(error: &Message, id: &str) -> String {
    if error.id().is_some_and(|own| rpc::canonical_id(own) == id) {
        return error.text().to_owned();
    }
    let mut edits = Edits::new();
    edits.set(error.root(), "id", id);
    error.edited(edits)
}
