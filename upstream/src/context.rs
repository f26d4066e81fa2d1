//! What an upstream shares with its sessions and their tasks.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use config::{Isolation, Transport};
use mcp::Message;
use tokio::sync::Notify;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    Failure, FailureKind, Notice, SetupError,
    credentials::Credentials,
    mailbox::Watchers,
    net::Origin,
    redact::Redactor,
    session::{Hello, Verdict},
};

pub(crate) struct Context {
    pub name: Arc<str>,
    pub config: Arc<config::Upstream>,
    pub limits: ReplyLimits,
    /// One for each URL; none for a child process.
    pub origins: Vec<Arc<Origin>>,
    /// How our own connection introduces itself.
    pub hello: Hello,
    pub user: User,
    /// See [`ClientOptions::inspects`](crate::ClientOptions::inspects).
    pub inspects: bool,
    pub verdict: Verdict,
    pub credentials: Credentials,
    pub redactor: Redactor,
    pub last_child: parking_lot::Mutex<Option<crate::stdio::LastWords>>,
    pub watchers: Watchers,
    on_notice: Box<dyn Fn(Notice) + Send + Sync>,
    has_stopped: AtomicBool,
    /// Asks the supervisor to check the upstream now.
    pub doubt: Notify,
    /// Shutdown has begun.
    pub stopping: CancellationToken,
    /// Shutdown has seen the last call out.
    pub drained: CancellationToken,
    /// Everything is to end at once.
    pub aborted: CancellationToken,
    pub tasks: TaskTracker,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct ReplyLimits {
    pub each: usize,
    pub together: usize,
}

/// Who uses an upstream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum User {
    Gateway,
    /// One client, to whom everything on the connection belongs.
    Sole {
        listens: bool,
    },
}

impl Context {
    pub fn new(
        config: Arc<config::Upstream>,
        limits: &config::Limits,
        on_notice: impl Fn(Notice) + Send + Sync + 'static,
        (user, hello): (User, Hello),
    ) -> Result<Self, SetupError> {
        let origins = match &config.transport {
            Transport::Http(http) => Origin::all(http, config.connect_timeout)?,
            Transport::Stdio(_) => Vec::new(),
        };
        let aborted = CancellationToken::new();
        Ok(Self {
            name: Arc::from(&*config.name),
            limits: ReplyLimits { each: limits.max_reply, together: limits.max_buffered },
            origins,
            hello,
            user,
            inspects: false,
            verdict: Verdict::default(),
            credentials: Credentials::new(&config),
            redactor: Redactor::new(&config.transport, &config.sourced),
            last_child: Default::default(),
            watchers: Watchers::default(),
            on_notice: Box::new(on_notice),
            has_stopped: false.into(),
            doubt: Notify::new(),
            stopping: aborted.child_token(),
            drained: aborted.child_token(),
            aborted,
            tasks: TaskTracker::new(),
            config,
        })
    }

    pub fn is_stdio(&self) -> bool {
        self.origins.is_empty()
    }

    pub fn isolates_callers(&self) -> bool {
        self.user == User::Gateway && self.config.isolation == Isolation::Caller
    }

    /// Runs a task that shutdown waits for. Without a runtime, as when the process is ending, it is dropped.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            self.tasks.spawn_on(task, &runtime);
        }
    }

    /// Calls back at once, so hold no lock that the callback could need. Nothing follows [`Notice::Stopped`].
    pub fn notify(&self, notice: Notice) {
        if !self.has_stopped.fetch_or(notice == Notice::Stopped, SeqCst) {
            (self.on_notice)(notice);
        }
    }

    /// The upstream's words as one short line, without any credential that it was given.
    pub fn clean(&self, text: &str) -> String {
        self.redactor.clean(self.credentials.hide(text).as_bytes())
    }

    /// Turns a JSON-RPC error into a failure.
    pub fn result_of(&self, method: &str, response: Message) -> Result<Message, Failure> {
        if response.result().is_some() {
            return Ok(response);
        }
        Err(self.explain(Failure::new(FailureKind::Error, format!("it refused {method}"), ""), response))
    }

    /// Attaches the upstream's JSON-RPC error to a failure.
    pub fn explain(&self, failure: Failure, reply: Message) -> Failure {
        let text = reply.error().and_then(|error| error.text_of("message")).unwrap_or_default();
        let said = format!("{} ({})", self.clean(&text), reply.error_code().unwrap_or_default());
        // What to do about a refused credential must not be lost.
        let has_advice = failure.kind == FailureKind::Unauthorized && !failure.cause.is_empty();
        let cause = if has_advice { format!("{said}; {}", failure.cause) } else { said };
        Failure { cause, reply: Some(Box::new(reply)), ..failure }
    }
}
