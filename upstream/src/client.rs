//! A client for one user, such as a command.

use std::{path::PathBuf, sync::Arc};

use config::{Secret, Transport};
use foldhash::HashMap;
use http::{HeaderMap, HeaderValue, Uri};
use mcp::{
    ClientInfo, Document, Edits, ListKind, LogLevel, Message, Method, Node, Revision, json, mirror::Mirrors, rpc,
};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use crate::{
    Call, Description, Event, Exchange, Failure, FailureKind, Interest, Listing, Notice, Peer, SetupError, Upstream,
    Watch,
    context::{Context, User},
    session::Hello,
};

/// How many times a modern server may answer `input_required` to one request.
const MAX_ROUNDS: usize = 16;
const MAX_UNREAD_CHANGES: usize = 1024;

/// How a [`Client`] presents itself. The first two are raw JSON objects.
#[derive(Clone, Debug, Default)]
pub struct ClientOptions {
    pub capabilities: Option<String>,
    pub info: Option<String>,
    pub log_level: Option<LogLevel>,
    /// Whether to ask a modern server for list changes, which [`Client::list_changed`] reports.
    pub listen: bool,
    pub habits: Habits,
    /// For a user who judges the server: a greeting that names no revision of ours is kept rather than refused, and
    /// resource updates that nobody subscribed to are passed on.
    pub inspects: bool,
}

/// The ways in which real clients' HTTP requests differ from ours.
#[derive(Clone, Debug, Default)]
pub struct Habits {
    /// The `Accept` of a POST.
    pub accept: Option<HeaderValue>,
    /// Sends no `MCP-Protocol-Version`.
    pub omits_version: bool,
}

/// Hears what a server says during a request. `()` ignores notifications and refuses questions.
pub trait Handler {
    fn notification(&mut self, _notification: &Message) {}

    /// The raw result for a question with raw `params`, in either era; `None` refuses it.
    fn question(&mut self, _method: &str, _params: &str) -> Option<String> {
        None
    }
}

impl Handler for () {}

/// One connection to any MCP server, opened at first use. A failure's `status` and `reply` hold what the server said.
pub struct Client {
    upstream: Arc<Upstream>,
    caller: Arc<str>,
    log_level: Option<LogLevel>,
    changes: tokio::sync::Mutex<mpsc::Receiver<ListKind>>,
    /// The `x-mcp-header` arguments of the tools last listed.
    mirrors: Mutex<HashMap<String, Mirrors>>,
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
        let stdio = config::Stdio { command: command.into(), args, cwd: ".".into(), env };
        config::Upstream::new("server", Transport::Stdio(stdio))
    }

    /// `server.protocol` pins the revision, and its time limits hold.
    pub fn new(mut server: config::Upstream, options: ClientOptions) -> Result<Self, SetupError> {
        // The user is to see each failure as it is.
        server.breaker.failures = u32::MAX;
        server.forward_roots = true;
        let capabilities = options.capabilities.as_deref().unwrap_or("{}");
        let hello = Hello::new(ClientInfo { capabilities, info: options.info.as_deref(), log_level: None });
        let (sender, changes) = mpsc::channel(MAX_UNREAD_CHANGES);
        let on_notice = move |notice| {
            if let Notice::Announced { kind, .. } = notice {
                _ = sender.try_send(kind);
            }
        };
        let user = (User::Sole { listens: options.listen }, hello);
        let mut context = Context::new(Arc::new(server), &config::Limits::default(), on_notice, user)?;
        context.inspects = options.inspects;
        context.origins.iter().for_each(|origin| _ = origin.habits.set(options.habits.clone()));
        let upstream = Upstream::with_context(context);
        let (log_level, mirrors) = (options.log_level, Mutex::default());
        Ok(Self { upstream, caller: "".into(), log_level, changes: changes.into(), mirrors })
    }

    fn peer(&self) -> Peer<'_> {
        let client = ClientInfo { log_level: self.log_level, ..self.upstream.context.hello.client() };
        Peer { caller: &self.caller, client }
    }

    pub fn set_log_level(&mut self, level: Option<LogLevel>) {
        self.log_level = level;
    }

    pub async fn describe(&self) -> Result<Arc<Description>, Failure> {
        self.upstream.describe().await
    }

    pub async fn list(&self, kind: ListKind) -> Result<Listing, Failure> {
        let listing = self.upstream.list(kind, None).await?;
        if kind == ListKind::Tools {
            *self.mirrors.lock() = listing.items.iter().filter_map(|tool| mirrors_of(tool.get())).collect();
        }
        Ok(listing)
    }

    /// Waits for the server's next `list_changed`.
    pub async fn list_changed(&self) -> Option<ListKind> {
        self.changes.lock().await.recv().await
    }

    /// Returns once the server has accepted the subscriptions. If it refuses one, the failure has its `reply`.
    pub async fn watch(&self, interest: Interest) -> Result<Watch, Failure> {
        self.upstream.watch_unchecked(self.peer(), interest).await
    }

    /// The revision that the last handshake agreed on.
    pub fn revision(&self) -> Option<Revision> {
        self.upstream.health().revision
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

    /// Starts a request, for a user who wants each event, or to cancel it.
    pub async fn send(&self, method: &str, params: &str) -> Result<Exchange, Failure> {
        let text = format!(r#"{{"jsonrpc":"2.0","id":0,"method":{},"params":{params}}}"#, json::quote(method));
        let request = Message::parse(text).map_err(|malformed| {
            Failure::new(FailureKind::Invalid, "the request is not valid", malformed.to_string()).not_run()
        })?;
        let headers = self.mirrored(&request).unwrap_or_default();
        let call = Call {
            request: &request,
            edits: Edits::new(),
            headers,
            peer: self.peer(),
            fault: None,
            task_id: None,
            still_allowed: &|| true,
        };
        self.upstream.send_unchecked(call, None).await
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
                    let result = self.upstream.context.result_of(method, response);
                    return result.map_err(|failure| Failure { status: exchange.status(), ..failure });
                }
            }
        }
    }

    fn mirrored(&self, request: &Message) -> Option<HeaderMap> {
        let tool = request.param("name").filter(|_| request.method() == Some(Method::CallTool))?.as_str()?;
        self.mirrors
            .lock()
            .get(&*tool)?
            .headers(&HeaderMap::new(), request.param("arguments").map(Node::raw), false)
            .ok()
    }
}

fn mirrors_of(tool: &str) -> Option<(String, Mirrors)> {
    let tool = Document::shallow(tool).ok()?;
    let mirrors = Mirrors::from_schema(tool.root().get("inputSchema")?.raw()).ok()?;
    Some((tool.root().text_of("name")?.into_owned(), mirrors))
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
    let (params, mut edits) = (Document::shallow(params).ok()?, Edits::new());
    if !answers.is_empty() {
        edits.set(params.root(), "inputResponses", format!("{{{}}}", answers.join(",")));
    }
    if let Some(state) = result.get("requestState") {
        edits.set(params.root(), "requestState", state.raw());
    }
    Some(edits.apply(params.root()))
}
