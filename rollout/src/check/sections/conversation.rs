//! A behaviour test's connection under one key, and what each kind of step does on it.

use std::{collections::HashMap, sync::Arc, time::Duration};

use mcp::Message;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;
use upstream::{ClientOptions, Handler, Interest};

use super::inbox::Inbox;
use crate::check::{
    connection::{Connection, call_params, record_reply},
    evidence::{EvidenceLog, Stop, require},
    file::{Action, Answers, DEFAULT_CLIENT, LEGACY_FIRST_CLIENT, Outcome, Step, TaskVerb, Test},
    judge::{Answer, Reply},
    run::Run,
};

const TASK_TTL_MS: u64 = 600_000;
const TASK_POLL_MS: (u64, u64) = (20, 1000);

pub fn notification(name: &str) -> String {
    format!("notifications/{}", name.trim_start_matches("notifications/"))
}

pub struct Conversation {
    pub connection: Connection,
    inbox: Inbox,
    unsolicited: Option<AbortOnDropHandle<()>>,
    /// The modern era's streams, by URI.
    subscriptions: HashMap<String, AbortOnDropHandle<()>>,
}

impl Conversation {
    /// Prepares the test's client, and sends nothing yet.
    pub fn new(
        run: &Run<'_>,
        test: &Test,
        key: &str,
        client: &str,
        answers: Arc<Mutex<Answers>>,
    ) -> Result<Self, Stop> {
        let actions = || test.all_steps().filter_map(|step| step.value.action().ok());
        // Capabilities are declared once, so they cover the answers that later steps give.
        let mut declared = test.answers.clone();
        for action in actions() {
            if let Action::Answer(later) = action {
                declared.update(later.clone());
            }
        }
        let follows_tasks = test.all_steps().any(|step| step.value.as_task || step.value.task_id.is_some());
        let options = ClientOptions {
            capabilities: Some(Inbox::capabilities(&declared, follows_tasks)),
            listen: actions().filter_map(Action::notification).any(|name| name.ends_with("list_changed")),
            ..ClientOptions::default()
        };
        let connection = Connection::new(run, key, client, options)?;
        Ok(Self { connection, inbox: Inbox::new(answers), unsolicited: None, subscriptions: HashMap::new() })
    }

    /// The clients to try in turn, until one is let in.
    pub fn clients(test: &Test) -> Vec<&str> {
        match test.client.as_ref().map_or(DEFAULT_CLIENT, |client| &client.value) {
            LEGACY_FIRST_CLIENT => vec![LEGACY_FIRST_CLIENT, DEFAULT_CLIENT],
            client => vec![client],
        }
    }

    /// Opens the connection, and tells whether the server let it in. A refusal is the reply to each step.
    pub async fn open(&mut self) -> bool {
        let watch = self.connection.client.watch(Interest { unsolicited: true, ..Interest::default() }).await;
        self.unsolicited = watch.ok().map(|watch| self.inbox.follow(watch));
        self.connection.client.describe().await.is_ok()
    }

    pub async fn close(self) {
        drop((self.subscriptions, self.unsolicited));
        self.connection.close().await;
    }

    /// Does a step whose variables are filled in. `task` is the id of the test's latest task.
    pub async fn act(&mut self, log: &EvidenceLog<'_>, step: &Step, task: &mut Value) -> Result<Reply, Stop> {
        if let Err(failure) = self.connection.client.describe().await {
            return record_reply(log, async { Err(failure) }).await;
        }
        let is_modern = self.connection.is_modern();
        let done = || Reply::new(Answer::Result(json!({})));
        match step.action().map_err(|why| Stop::NotRun(why.into()))? {
            Action::Call(tool) => self.call(log, step, tool, task).await,
            Action::Read(uri) => self.request(log, "resources/read", json!({"uri": uri})).await,
            Action::Prompt(name) => self.request(log, "prompts/get", call_params(name, &step.args)).await,
            Action::Send(method) => self.request(log, method, step.args.clone().into()).await,
            Action::List(kind) => Ok(match self.connection.pages_or_error(log, kind).await? {
                Ok(listed) => Reply::new(Answer::Result(json!({kind.member(): listed.items, "pages": listed.pages}))),
                Err(error) => error,
            }),
            Action::Subscribe(uri) if is_modern => self.listen(log, uri).await,
            Action::Subscribe(uri) => self.request(log, "resources/subscribe", json!({"uri": uri})).await,
            Action::Unsubscribe(uri) if is_modern => {
                require!(self.subscriptions.remove(uri).is_some(), "there is no such subscription");
                Ok(done())
            }
            Action::Unsubscribe(uri) => self.request(log, "resources/unsubscribe", json!({"uri": uri})).await,
            Action::LogLevel(level) if is_modern => {
                self.connection.client.set_log_level(Some(level));
                Ok(done())
            }
            Action::LogLevel(level) => self.request(log, "logging/setLevel", json!({"level": level.as_str()})).await,
            Action::Wait(name) => Ok(self.wait(log, step, name).await),
            Action::Next(name) => Ok(Reply::new(Answer::Result(self.next(log, name).await))),
            Action::Quiet(name) => {
                let time = step.within.map(|time| time.0).unwrap_or_default();
                require!(timeout(time, self.wait(log, step, name)).await.is_err(), "one came");
                // A server that has died sends nothing either, so it must show that it is alive.
                self.still_answers(log).await?;
                Ok(done())
            }
            Action::Task(verb) => {
                let id = step.task_id.as_deref().map_or_else(|| task.clone(), Value::from);
                self.follow_task(log, verb, id).await
            }
            Action::Answer(_) | Action::Inject(_) | Action::RemoveFaults => Ok(done()),
        }
    }

    async fn request(&self, log: &EvidenceLog<'_>, method: &str, params: Value) -> Result<Reply, Stop> {
        self.connection.exchange(log, method, params, &mut self.inbox.clone()).await
    }

    async fn still_answers(&self, log: &EvidenceLog<'_>) -> Result<(), Stop> {
        let method = if self.connection.is_modern() { "server/discover" } else { "ping" };
        self.request(log, method, json!({})).await?.result().map(drop)
    }

    async fn call(&self, log: &EvidenceLog<'_>, step: &Step, tool: &str, task: &mut Value) -> Result<Reply, Stop> {
        let mut params = call_params(tool, &step.args);
        if step.as_task && !self.connection.is_modern() {
            params["task"] = json!({"ttl": TASK_TTL_MS});
        }
        let delay = step.cancel_after.map_or(Duration::MAX, |delay| delay.0);
        let mut listener = ProgressListener { inbox: self.inbox.clone(), progress: Vec::new() };
        let mut reply = match timeout(delay, self.connection.exchange(log, "tools/call", params, &mut listener)).await {
            Ok(reply) => reply?,
            Err(_) => {
                log.note("sent", "the cancellation");
                // A cancellation has no answer, so a request after it shows that the server took it well.
                self.still_answers(log).await?;
                Reply::new(Answer::Cancelled)
            }
        };
        if step.as_task && reply.is(Outcome::Ok) {
            *task = reply.root().get("task").unwrap_or(reply.root())["taskId"].clone();
            require!(task.is_string(), "the server ran the call without making a task of it");
        }
        if step.with_progress {
            let mut root = reply.root().as_object().cloned().unwrap_or_default();
            root.insert("progress".into(), listener.progress.into());
            reply.extended_root = Some(root.into());
        }
        Ok(reply)
    }

    async fn listen(&mut self, log: &EvidenceLog<'_>, uri: &str) -> Result<Reply, Stop> {
        let client = &self.connection.client;
        let mut watch = None;
        log.note("sent", format_args!("subscriptions/listen {}", json!(uri)));
        let interest = Interest { uris: [uri.to_owned()].into_iter().collect(), ..Interest::default() };
        let open = async {
            watch = Some(client.watch(interest).await?);
            Ok("{}".into())
        };
        let reply = record_reply(log, open).await?;
        if let Some(watch) = watch {
            require!(watch.declined.is_empty(), "the server declined the subscription");
            self.subscriptions.insert(uri.into(), self.inbox.follow(watch));
        }
        Ok(reply)
    }

    /// Takes the next notification of a kind.
    async fn next(&self, log: &EvidenceLog<'_>, name: &str) -> Value {
        let method = notification(name);
        loop {
            tokio::select! {
                taken = self.inbox.take(&method) => {
                    log.note("notified", format_args!("{method} {}", taken["params"]));
                    return taken;
                }
                Some(kind) = self.connection.client.list_changed() => {
                    self.inbox.push(kind.changed().as_str(), json!({}));
                }
            }
        }
    }

    /// Takes notifications of a kind until the `params` of one are as the step expects.
    async fn wait(&self, log: &EvidenceLog<'_>, step: &Step, name: &str) -> Reply {
        loop {
            let reply = Reply::new(Answer::Result(self.next(log, name).await["params"].take()));
            if reply.judge_all(&step.expect, Outcome::Ok).is_ok() {
                return reply;
            }
        }
    }

    /// Gets, awaits or cancels a task. In either era the reply is the task's state, with its `result` once it has one.
    async fn follow_task(&self, log: &EvidenceLog<'_>, verb: TaskVerb, id: Value) -> Result<Reply, Stop> {
        let task = json!({"taskId": id});
        if verb == TaskVerb::Cancel {
            return self.request(log, "tasks/cancel", task).await;
        }
        loop {
            let mut reply = self.request(log, "tasks/get", task.clone()).await?;
            let Answer::Result(state) = &mut reply.answer else { return Ok(reply) };
            if state["status"] == "completed" && !self.connection.is_modern() {
                state["result"] = self.request(log, "tasks/result", task.clone()).await?.result()?.clone();
            }
            if verb == TaskVerb::Get || state["status"] != "working" {
                return Ok(reply);
            }
            let asked = state["pollIntervalMs"].as_u64().or(state["pollInterval"].as_u64()).unwrap_or(100);
            sleep(Duration::from_millis(asked.clamp(TASK_POLL_MS.0, TASK_POLL_MS.1))).await;
        }
    }
}

/// Keeps a call's progress, also when the call is cancelled.
struct ProgressListener {
    inbox: Inbox,
    /// The `params` of each notification, less the token.
    progress: Vec<Value>,
}

impl Handler for ProgressListener {
    fn notification(&mut self, notification: &Message) {
        if notification.method() == Some(mcp::Method::Progress) {
            let params = notification.params().and_then(|params| serde_json::from_str(params.raw()).ok());
            let mut params: serde_json::Map<String, Value> = params.unwrap_or_default();
            params.remove("progressToken");
            self.progress.push(params.into());
        }
        self.inbox.notification(notification);
    }

    fn question(&mut self, method: &str, params: &str) -> Option<String> {
        self.inbox.question(method, params)
    }
}
