//! Scripted conversations, each on a connection of its own.

use std::{collections::HashMap, time::Duration};

use config::format_duration;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;
use upstream::{ClientOptions, Interest};

use super::inbox::Inbox;
use crate::check::{
    Check, Group,
    connection::{Connection, call_params, record_reply},
    evidence::{EvidenceLog, Stop, Verdict, require},
    file::{Action, DEFAULT_CLIENT, Outcome, Step, TaskVerb, Test},
    judge::{Answer, Reply, select},
    run::{Run, within},
};

const TASK_TTL_MS: u64 = 600_000;
const TASK_POLL_MS: (u64, u64) = (20, 1000);

/// Tests run one after another, since they may share the server's state.
pub async fn check(run: &Run<'_>) -> Vec<Group> {
    let mut groups = Vec::new();
    for test in &run.list.behaviour {
        groups.push(run.group(&test.name, run_test(run, test).await));
    }
    groups
}

async fn run_test(run: &Run<'_>, test: &Test) -> Vec<Check> {
    let mut test_client = TestClient::new(run, test).await;
    let mut checks = Vec::new();
    let mut blocked = None;
    let steps = test.steps.iter().map(|step| (step, false)).chain(test.cleanup.iter().map(|step| (step, true)));
    for (number, (step, cleans_up)) in (1..).zip(steps) {
        let log = run.log();
        let step = &step.value;
        let Ok(action) = step.action() else { continue };
        let limit = step.within.map_or(run.timeout(), |time| time.0);
        // Time that the step is meant to spend comes on top.
        let spent =
            if matches!(action, Action::Quiet(_)) { Some(run.timeout()) } else { step.cancel_after.map(|it| it.0) };
        let limit = limit + spent.unwrap_or_default();
        let verdict = match (&mut test_client, &blocked) {
            (Err(stop), _) => Err(stop.clone()),
            (Ok(test_client), _) if cleans_up => within(limit, test_client.step(&log, step, action)).await.flatten(),
            (_, Some(stop)) => Err(Stop::clone(stop)),
            (Ok(test_client), None) => run.bounded(limit, test_client.step(&log, step, action)).await.flatten(),
        };
        if let (Err(Stop::Failed(_)), None) = (&verdict, &blocked) {
            blocked = Some(Stop::NotRun(format!("step {number} failed")));
        }
        let role = if cleans_up { "clean-up: " } else { "" };
        checks.push(log.conclude(format_args!("{number}. {role}{}", describe(step, action)), verdict));
    }
    if let Ok(TestClient { connection, subscriptions, _unsolicited, .. }) = test_client {
        drop((subscriptions, _unsolicited));
        connection.close().await;
    }
    checks
}

fn describe(step: &Step, action: Action<'_>) -> String {
    match action {
        Action::Call(tool) => match step.cancel_after {
            Some(delay) => format!("call {tool}, and cancel after {}", format_duration(delay.0)),
            None => format!("call {tool}{}", if step.as_task { " as a task" } else { "" }),
        },
        Action::Read(uri) => format!("read {uri}"),
        Action::Prompt(name) => format!("get the prompt {name}"),
        Action::List(kind) => format!("list all {}", kind.member()),
        Action::Subscribe(uri) => format!("subscribe to {uri}"),
        Action::Unsubscribe(uri) => format!("unsubscribe from {uri}"),
        Action::LogLevel(level) => format!("set the log level to {}", level.as_str()),
        Action::Wait(name) => format!("wait for {}", notification(name)),
        Action::Quiet(name) => format!("hear no {}", notification(name)),
        Action::Task(TaskVerb::Get) => "get the task".into(),
        Action::Task(TaskVerb::Wait) => "wait for the task to end".into(),
        Action::Task(TaskVerb::Cancel) => "cancel the task".into(),
    }
}

fn notification(name: &str) -> String {
    format!("notifications/{}", name.trim_start_matches("notifications/"))
}

struct TestClient {
    connection: Connection,
    inbox: Inbox,
    _unsolicited: Option<AbortOnDropHandle<()>>,
    /// The modern era's streams, by URI.
    subscriptions: HashMap<String, AbortOnDropHandle<()>>,
    saved: HashMap<String, Value>,
    /// The id of the latest task.
    task: Value,
}

impl TestClient {
    async fn new(run: &Run<'_>, test: &Test) -> Result<Self, Stop> {
        // A test that never began has nothing to clean up.
        run.ensure_running()?;
        let inbox = Inbox::new(test.answers.clone());
        let steps = || test.steps.iter().chain(&test.cleanup);
        let awaits_list_change = |step: &Step| matches!(step.action(), Ok(Action::Wait(it) | Action::Quiet(it)) if it.ends_with("list_changed"));
        let options = ClientOptions {
            capabilities: Some(inbox.capabilities(steps().any(|step| step.value.as_task))),
            listen: steps().any(|step| awaits_list_change(&step.value)),
            ..ClientOptions::default()
        };
        let client = test.client.as_ref().map_or(DEFAULT_CLIENT, |client| &client.value);
        let connection = Connection::new(run, run.list.key_or_default(&test.key), client, options)?;
        let interest = Interest { unsolicited: true, ..Interest::default() };
        let watch = connection.client.watch(interest).await;
        let _unsolicited = watch.ok().map(|watch| inbox.follow(watch));
        Ok(Self {
            connection,
            inbox,
            _unsolicited,
            subscriptions: HashMap::new(),
            saved: HashMap::new(),
            task: Value::Null,
        })
    }

    async fn step(&mut self, log: &EvidenceLog<'_>, step: &Step, action: Action<'_>) -> Verdict {
        // The first step opens the connection, and what a step sends depends on the era.
        let reply = match self.connection.client.describe().await {
            Ok(_) => self.act(log, step, action).await?,
            Err(failure) => record_reply(log, async { Err(failure) }).await?,
        };
        // For `quiet`, `expect` only says which notifications count, so there is no reply to judge.
        if matches!(action, Action::Quiet(_)) && reply.is(Outcome::Ok) {
            return Ok("none came".into());
        }
        let default_outcome = if step.cancel_after.is_some() { Outcome::Cancelled } else { Outcome::Ok };
        let seen = reply.judge(&step.expect, default_outcome)?;
        for (name, path) in step.save.iter() {
            let found = select(&path.value, reply.root()).into_iter().next();
            let found = found.ok_or_else(|| Stop::Failed(format!("there is nothing at {} to save", path.value)))?;
            self.saved.insert(format!("${{{}}}", name.value), found.clone());
        }
        Ok(seen)
    }

    async fn act(&mut self, log: &EvidenceLog<'_>, step: &Step, action: Action<'_>) -> Result<Reply, Stop> {
        let is_modern = self.connection.is_modern();
        let done = || Reply::new(Answer::Result(json!({})));
        match action {
            Action::Call(tool) => self.call(log, step, tool).await,
            Action::Read(uri) => self.request(log, "resources/read", json!({"uri": uri})).await,
            Action::Prompt(name) => self.request(log, "prompts/get", call_params(name, &step.args)).await,
            Action::List(kind) => {
                let listed = self.connection.pages(log, kind).await?;
                Ok(Reply::new(Answer::Result(json!({kind.member(): listed.items, "pages": listed.pages}))))
            }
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
            Action::Wait(name) => Ok(self.wait(log, step, &notification(name)).await),
            Action::Quiet(name) => {
                let time = step.within.map(|time| time.0).unwrap_or_default();
                let method = notification(name);
                require!(timeout(time, self.wait(log, step, &method)).await.is_err(), "one came");
                // A server that has died sends nothing either, so it must show that it is alive.
                self.still_answers(log).await?;
                Ok(done())
            }
            Action::Task(verb) => self.follow_task(log, verb).await,
        }
    }

    async fn request(&self, log: &EvidenceLog<'_>, method: &str, mut params: Value) -> Result<Reply, Stop> {
        self.substitute_saved(&mut params);
        self.connection.exchange(log, method, params, &mut self.inbox.clone()).await
    }

    async fn still_answers(&self, log: &EvidenceLog<'_>) -> Result<(), Stop> {
        let method = if self.connection.is_modern() { "server/discover" } else { "ping" };
        self.request(log, method, json!({})).await?.result().map(drop)
    }

    /// Puts saved values in place of their `${name}`.
    fn substitute_saved(&self, value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(|item| self.substitute_saved(item)),
            Value::Object(members) => members.values_mut().for_each(|member| self.substitute_saved(member)),
            Value::String(text) => match self.saved.get(text) {
                Some(whole) => *value = whole.clone(),
                None => {
                    for (name, saved) in &self.saved {
                        *text = text.replace(name, &saved.as_str().map_or_else(|| saved.to_string(), String::from));
                    }
                }
            },
            _ => {}
        }
    }

    async fn call(&mut self, log: &EvidenceLog<'_>, step: &Step, tool: &str) -> Result<Reply, Stop> {
        let mut params = call_params(tool, &step.args);
        if step.as_task && !self.connection.is_modern() {
            params["task"] = json!({"ttl": TASK_TTL_MS});
        }
        let delay = step.cancel_after.map_or(Duration::MAX, |delay| delay.0);
        let Ok(reply) = timeout(delay, self.request(log, "tools/call", params)).await else {
            log.note("sent", "the cancellation");
            // A cancellation has no answer, so a request after it shows that the server took it well.
            self.still_answers(log).await?;
            return Ok(Reply::new(Answer::Cancelled));
        };
        let reply = reply?;
        if step.as_task && reply.is(Outcome::Ok) {
            self.task = reply.root().get("task").unwrap_or(reply.root())["taskId"].clone();
            require!(self.task.is_string(), "the server ran the call without making a task of it");
        }
        Ok(reply)
    }

    async fn listen(&mut self, log: &EvidenceLog<'_>, uri: &str) -> Result<Reply, Stop> {
        let client = &self.connection.client;
        let mut filled = json!(uri);
        let mut watch = None;
        self.substitute_saved(&mut filled);
        log.note("sent", format_args!("subscriptions/listen {filled}"));
        let interest =
            Interest { uris: filled.as_str().map(String::from).into_iter().collect(), ..Interest::default() };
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

    /// Takes notifications of a kind until one is as the step expects.
    async fn wait(&self, log: &EvidenceLog<'_>, step: &Step, method: &str) -> Reply {
        loop {
            tokio::select! {
                params = self.inbox.take(method) => {
                    log.note("notified", format_args!("{method} {params}"));
                    let reply = Reply::new(Answer::Result(params));
                    if reply.judge(&step.expect, Outcome::Ok).is_ok() {
                        return reply;
                    }
                }
                Some(kind) = self.connection.client.list_changed() => {
                    self.inbox.push(kind.changed().as_str(), json!({}));
                }
            }
        }
    }

    /// Gets, awaits or cancels the latest task. In either era the reply is the task's state, with its `result` once it
    /// has one.
    async fn follow_task(&self, log: &EvidenceLog<'_>, verb: TaskVerb) -> Result<Reply, Stop> {
        let task = json!({"taskId": self.task});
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
