//! A client for one user, such as a command.

use std::{path::PathBuf, sync::Arc};

use config::{Secret, Transport};
use http::{HeaderMap, Uri};
use mcp::{Document, Edits, ListKind, LogLevel, Message, Method, Node, Revision, json, rpc};
use tokio::sync::mpsc;

use crate::{
    backend::mcp::{ClientOptions, MirrorCache, result_of},
    common::{Failure, FailureKind, SetupError},
    exchange::Exchange,
    model::{Call, Description, Event, Interest, Listing, Notice, Peer, Watch},
    upstream::Upstream,
};

/// How many times a modern server may answer `input_required` to one request.
const MAX_ROUNDS: usize = 16;
const MAX_UNREAD_CHANGES: usize = 1024;

/// Hears what a server says during a request. `()` ignores notifications and refuses questions.
pub trait Handler {
    /// Takes a notification that came before the response.
    fn notification(&mut self, _notification: &Message) {}

    /// The raw result for a question with raw `params`, in either era; `None` refuses it.
    fn question(&mut self, _method: &str, _params: &str) -> Option<String> {
        None
    }
}

impl Handler for () {}

/// One connection to any MCP server, opened at first use. A failure's `status` and `reply` hold what the server said.
pub struct Client {
    upstream: Upstream,
    caller: Arc<str>,
    options: ClientOptions,
    changes: tokio::sync::Mutex<mpsc::Receiver<ListKind>>,
    mirrors: MirrorCache,
}

impl Client {
    /// The settings for a server at `url`, for [`Client::new`].
    pub fn url(url: Uri, mut headers: HeaderMap) -> config::Upstream {
        headers.values_mut().for_each(|value| value.set_sensitive(true));
        config::Upstream::new(
            "server",
            Transport::Http(config::Http { urls: vec![url], headers, ..Default::default() }),
        )
    }

    /// The settings for a server that runs in our folder and environment, less toolweir's own variables.
    pub fn command(command: impl Into<PathBuf>, args: Vec<String>) -> config::Upstream {
        let env = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, Secret::new(value.into_string().ok()?))))
            .filter(|(name, _)| !name.starts_with("TOOLWEIR_"))
            .collect();
        let stdio = config::Stdio { command: command.into(), args, cwd: ".".into(), env, ..Default::default() };
        config::Upstream::new("server", Transport::Stdio(stdio))
    }

    /// `server.protocol` pins the revision, and its time limits hold.
    pub fn new(mut server: config::Upstream, options: ClientOptions) -> Result<Self, SetupError> {
        // The user is to see each failure as it is.
        server.breaker.failures = u32::MAX;
        server.forward_roots = true;
        let (sender, changes) = mpsc::channel(MAX_UNREAD_CHANGES);
        let on_notice = move |notice| {
            if let Notice::Announced { kind, .. } = notice {
                _ = sender.try_send(kind);
            }
        };
        let upstream =
            Upstream::assemble(Arc::new(server), &config::Limits::default(), None, Some(options.clone()), on_notice)?;
        Ok(Self { upstream, caller: "".into(), options, changes: changes.into(), mirrors: MirrorCache::default() })
    }

    fn peer(&self) -> Peer<'_> {
        Peer { caller: &self.caller, client: self.options.client_info() }
    }

    /// Sets the least severe level of log messages that later requests ask for.
    pub fn set_log_level(&mut self, level: Option<LogLevel>) {
        self.options.log_level = level;
    }

    /// What the server says of itself.
    pub async fn describe(&self) -> Result<Arc<Description>, Failure> {
        self.upstream.describe().await
    }

    /// Every page of a list. One that the server does not advertise is empty.
    pub async fn list(&self, kind: ListKind) -> Result<Listing, Failure> {
        let listing = self.upstream.list(kind, None).await?;
        if kind == ListKind::Tools {
            let tools = listing.items.iter().filter_map(|tool| Document::shallow(tool.get()).ok());
            tools.for_each(|tool| self.mirrors.learn(tool.root()));
        }
        Ok(listing)
    }

    /// Waits for the server's next `list_changed`.
    pub async fn list_changed(&self) -> Option<ListKind> {
        self.changes.lock().await.recv().await
    }

    /// Returns once the server has accepted the subscriptions. If it refuses one, the failure has its `reply`.
    pub async fn watch(&self, interest: Interest) -> Result<Watch, Failure> {
        self.upstream.backend.watch(self.peer(), interest).await
    }

    /// The revision that the last handshake agreed on.
    pub fn revision(&self) -> Option<Revision> {
        self.upstream.backend.revision()
    }

    /// Kills the child or closes the session now. [`Client::close`] then returns once the child is reaped.
    pub fn abort(&self) {
        self.upstream.abort();
    }

    /// Takes raw `params` and returns the raw result. A JSON-RPC error is a failure with a `reply`.
    pub async fn request(&self, method: &str, params: &str) -> Result<String, Failure> {
        self.request_with(method, params, &mut ()).await
    }

    /// As [`Client::request`]. If `handler` refuses a modern server's question, its `input_required` is the result.
    pub async fn request_with(
        &self,
        method: &str,
        params: &str,
        handler: &mut impl Handler,
    ) -> Result<String, Failure> {
        let mut retry: Option<String> = None;
        for _ in 0..MAX_ROUNDS {
            let round = retry.as_deref().unwrap_or(params);
            let response = match self.round(method, round, handler).await {
                Err(failure) if failure.code() == Some(rpc::HEADER_MISMATCH) && method == Method::CallTool.as_str() => {
                    self.list(ListKind::Tools).await?;
                    self.round(method, round, handler).await?
                }
                outcome => outcome?,
            };
            let result = response.result().ok_or_else(Failure::stopped)?;
            retry = answered(params, result, handler);
            if retry.is_none() {
                return Ok(result.raw().to_owned());
            }
        }
        Err(Failure::invalid(format!("it asked for input {MAX_ROUNDS} times")))
    }

    /// Starts a request, for a user who wants each event, or to cancel it. It takes no permit.
    pub async fn send(&self, method: &str, params: &str) -> Result<Exchange, Failure> {
        let text = format!(r#"{{"jsonrpc":"2.0","id":0,"method":{},"params":{params}}}"#, json::quote(method));
        let request = Message::parse(text).map_err(|malformed| {
            Failure::new(FailureKind::Invalid, "the request is not valid", malformed.to_string()).not_run()
        })?;
        let headers = self.mirrors.params_of(&request).unwrap_or_default();
        let call = Call {
            request: &request,
            edits: Edits::new(),
            headers,
            peer: self.peer(),
            fault: None,
            task_id: None,
            definition: None,
            still_allowed: &|| true,
        };
        self.upstream.dispatcher.send(&self.upstream.backend, None, call).await
    }

    /// Ends the session or the child.
    pub async fn close(&self) {
        self.upstream.shutdown().await;
    }

    async fn round(&self, method: &str, params: &str, handler: &mut impl Handler) -> Result<Message, Failure> {
        let mut exchange = self.send(method, params).await?;
        loop {
            match exchange.next(&|| true).await? {
                Event::Notification(notification) => handler.notification(&notification),
                Event::Question(question) => {
                    let params = question.request.params().map_or("{}", Node::raw);
                    if let Some(answer) = handler.question(&question.request.method_name(), params) {
                        question.responder.answer(Ok(&answer)).await?;
                    }
                }
                Event::Response(response) => {
                    let result = result_of(method, response, &self.upstream.credentials);
                    return result.map_err(|failure| Failure { status: exchange.status(), ..failure });
                }
            }
        }
    }
}

/// The `params` with which to ask again, if `result` wants input and `handler` gives all of it.
fn answered(params: &str, result: Node<'_>, handler: &mut impl Handler) -> Option<String> {
    result.text_of("resultType").filter(|kind| kind == "input_required")?;
    let mut answers = Vec::new();
    for entry in result.get("inputRequests").into_iter().flat_map(Node::children) {
        let question = Document::shallow(entry.raw()).ok()?;
        let params = question.root().get("params").map_or("{}", Node::raw);
        let answer = handler.question(&question.root().text_of("method")?, params)?;
        answers.push(format!("{}:{answer}", json::quote(&entry.name())));
    }
    let params = Document::shallow(params).ok()?;
    let mut edits = Edits::new();
    if !answers.is_empty() {
        edits.set(params.root(), "inputResponses", format!("{{{}}}", answers.join(",")));
    }
    if let Some(state) = result.get("requestState") {
        edits.set(params.root(), "requestState", state.raw());
    }
    Some(edits.apply(params.root()))
}
