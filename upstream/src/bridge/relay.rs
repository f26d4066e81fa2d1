//! Posting one message, and passing on what comes back. Every request gets exactly one answer.

use std::{sync::Arc, time::Duration};

use mcp::{Document, Edits, Message, Method, Node, headers, rpc};

use super::{
    Bridge,
    outgoing::{Outgoing, refusal},
    session::Session,
};
use crate::{
    Failure,
    failure::Remedy,
    net::{Bookmark, Reply},
    resend::MAX_RESENDS,
};

const MAX_PAGES: usize = 1000;
const RESUME_PAUSE: Duration = Duration::from_millis(250);

impl Bridge {
    pub(super) async fn forward(self: &Arc<Self>, outgoing: &Outgoing) {
        if !outgoing.is_response() {
            drop(self.turn.lock().await);
        }
        let mut session = self.session();
        let mut sent = self.post(&session, outgoing).await;
        if let Err(failure) = &sent
            && let Some(mended) = Box::pin(self.mend(&session, outgoing, failure)).await
        {
            session = mended;
            sent = self.post(&session, outgoing).await;
        }
        let is_list = outgoing.version.is_some() && outgoing.method() == Some(Method::ListTools);
        self.relay(&session, outgoing, sent, |answer| {
            session.remember(outgoing, answer);
            if is_list {
                self.mirrors.learn(answer.raw());
            }
        })
        .await;
    }

    /// The session on which a message that was turned away, and so did not run, deserves a second try.
    async fn mend(self: &Arc<Self>, session: &Arc<Session>, sent: &Outgoing, why: &Failure) -> Option<Arc<Session>> {
        if sent.version.is_none() {
            // A response or a cancellation means nothing to a new session.
            let is_lost = !sent.ids.is_empty() && self.is_lost(session, why).await;
            return if is_lost { self.renew(session).await } else { None };
        }
        if why.may_have_run || why.code() != Some(rpc::HEADER_MISMATCH) || sent.method() != Some(Method::CallTool) {
            return None;
        }
        // The client calls a tool that it never listed through us, or that has changed since.
        let meta = sent.message.as_ref()?.param("_meta")?;
        let own = meta.children().filter(|member| member.name().starts_with("io.modelcontextprotocol/"));
        let own: Vec<_> = own.map(|member| format!("{}:{}", mcp::json::quote(&member.name()), member.raw())).collect();
        let mut cursor = String::new();
        for _ in 0..MAX_PAGES {
            let params = format!(r#"{{{cursor}"_meta":{{{}}}}}"#, own.join(","));
            let page = self.ask(session, &own_request(Method::ListTools, &params)?).await.ok()?;
            let Some(next) = self.mirrors.learn(&page) else { break };
            cursor = format!(r#""cursor":{next},"#);
        }
        Some(session.clone())
    }

    /// Waits for a successful reply to begin.
    pub(super) async fn post(&self, session: &Session, outgoing: &Outgoing) -> Result<Reply, Failure> {
        let route = &session.route;
        let mut resends = 0..MAX_RESENDS;
        loop {
            let mut head = route.post_headers(session.revision());
            if let (Some(version), Some(message)) = (&outgoing.version, &outgoing.message) {
                head.remove(headers::SESSION_ID);
                head.insert(headers::PROTOCOL_VERSION, version.clone());
                self.mirrors.add_headers(message, &mut head);
            }
            let mut reply = route.start(http::Method::POST, head, outgoing.body.clone()).await?;
            let failure = match reply.head().await {
                Ok(status) if status.is_success() => return Ok(reply),
                Ok(_) => {
                    let failure = route.failure_of(&reply);
                    let body = reply.next().await.ok().flatten().and_then(|event| Message::from_bytes(event.data).ok());
                    Failure { reply: body.filter(|body| body.error().is_some()).map(Box::new), ..failure }
                }
                Err(failure) => failure,
            };
            if failure.remedy != Remedy::Resend || resends.next().is_none() {
                return Err(failure);
            }
        }
    }

    /// Writes out the reply as it arrives. `note` sees each answer before the client does.
    pub(super) async fn relay(
        &self,
        session: &Session,
        outgoing: &Outgoing,
        sent: Result<Reply, Failure>,
        mut note: impl FnMut(Node<'_>),
    ) {
        let mut unanswered = outgoing.ids.clone();
        let outcome = match sent {
            Ok(reply) => {
                let pass = |text: &str, answer: Option<Node<'_>>| {
                    answer.into_iter().for_each(&mut note);
                    self.emit(text);
                };
                read(session, outgoing, reply, &mut unanswered, pass).await
            }
            Err(failure) => Err(failure),
        };
        let Err(failure) = outcome else { return };
        let complaint = self.describe(&failure);
        let is_probe = outgoing.method() == Some(Method::Discover) && matches!(failure.status, Some(400 | 404 | 405));
        if !is_probe {
            (self.warn)(&complaint);
        }
        let code = if is_probe { rpc::METHOD_NOT_FOUND } else { rpc::INTERNAL_ERROR };
        let answer = |id: &String| match &failure.reply {
            Some(error) => addressed(error, id),
            None => refusal(Some(id), code, &complaint),
        };
        let answers = unanswered.iter().map(answer).collect::<Vec<_>>().join(",");
        if !answers.is_empty() {
            self.emit(&if outgoing.message.is_some() { answers } else { format!("[{answers}]") });
        }
    }

    /// Sends a message of our own, and returns its answer if it is a request. The client sees none of it.
    pub(super) async fn ask(&self, session: &Session, outgoing: &Outgoing) -> Result<String, Failure> {
        let reply = self.post(session, outgoing).await?;
        session.adopt_id(&reply);
        let mut answer = String::new();
        let keep = |_: &str, found: Option<Node<'_>>| answer.extend(found.map(Node::raw));
        read(session, outgoing, reply, &mut outgoing.ids.clone(), keep).await?;
        Ok(answer)
    }

    fn describe(&self, failure: &Failure) -> String {
        let what = match failure.status {
            Some(status @ (401 | 403)) => {
                format!("it refused the key (HTTP {status}): check TOOLWEIR_KEY or --key-file")
            }
            _ if failure.cause.starts_with("see limits.") => failure.summary.to_string(),
            _ => failure.to_string(),
        };
        let ran = if failure.may_have_run { "may have run" } else { "did not run" };
        format!("the request to {} failed and {ran}: {what}", self.origin.label)
    }
}

pub(super) fn own_request(method: Method, params: &str) -> Option<Outgoing> {
    let id = format!(r#""toolweir-bridge-{:x}""#, fastrand::u64(..));
    Outgoing::parse(rpc::request(&id, method, params).into()).ok()
}

/// Gives `pass` each message until all of `unanswered` have their answers, resuming a legacy stream that breaks off.
async fn read(
    session: &Session,
    outgoing: &Outgoing,
    mut reply: Reply,
    unanswered: &mut Vec<String>,
    mut pass: impl FnMut(&str, Option<Node<'_>>),
) -> Result<(), Failure> {
    let mut bookmark = Bookmark::default();
    while !unanswered.is_empty() {
        let failure = match reply.next().await {
            Ok(Some(event)) if event.name.is_some() => continue,
            Ok(Some(event)) => {
                let document = json(event.data).ok_or_else(|| Failure::invalid("it is not a JSON message"))?;
                settle(document.root(), unanswered, &mut pass)?;
                continue;
            }
            Ok(None) => Failure::lost(""),
            Err(failure) => failure,
        };
        reply.mark(&mut bookmark);
        if failure.kind != crate::FailureKind::Lost || bookmark.event.is_none() || outgoing.version.is_some() {
            return Err(failure);
        }
        tokio::time::sleep(bookmark.retry.unwrap_or(RESUME_PAUSE)).await;
        reply = session.route.open_stream(session.revision(), &bookmark).await.map_err(|_| failure)?;
    }
    reply.release();
    Ok(())
}

/// A message or a batch. The client judges the rest, so that what we do not know still passes.
pub(super) fn json(bytes: Vec<u8>) -> Option<Document> {
    let document = Document::parse(String::from_utf8(bytes).ok()?, |depth, name| depth == 1 && name.is_empty()).ok()?;
    (document.root().is_array() || document.root().get("jsonrpc").is_some()).then_some(document)
}

/// Passes on `root`, and strikes off the requests that it answers.
fn settle(
    root: Node<'_>,
    unanswered: &mut Vec<String>,
    pass: &mut impl FnMut(&str, Option<Node<'_>>),
) -> Result<(), Failure> {
    let id_of = |message: Node<'_>| {
        let id = message.get("id").filter(|id| !id.is_null() && message.get("method").is_none());
        id.map(|id| rpc::canonical_id(id).into_owned())
    };
    if root.is_array() {
        let answered: std::collections::HashSet<_> = root.children().filter_map(id_of).collect();
        unanswered.retain(|id| !answered.contains(id));
        pass(root.raw(), None);
    } else if root.get("method").is_some() {
        pass(root.raw(), None);
    } else if let Some(at) = id_of(root).and_then(|id| unanswered.iter().position(|waiting| *waiting == id)) {
        unanswered.swap_remove(at);
        pass(root.raw(), Some(root));
    } else {
        let error = Message::parse(root.raw()).ok().filter(|message| message.error().is_some());
        return Err(Failure { reply: error.map(Box::new), ..Failure::invalid("it answers another request") });
    }
    Ok(())
}

/// HTTP ties an error to its request without an id; on stdio the client would wait for ever.
fn addressed(error: &Message, id: &str) -> String {
    if error.id().is_some_and(|own| rpc::canonical_id(own) == id) {
        return error.text().to_owned();
    }
    let mut edits = Edits::new();
    edits.set(error.root(), "id", id);
    error.edited(edits)
}
