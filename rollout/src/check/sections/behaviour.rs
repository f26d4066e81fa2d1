//! Scripted tests: the order of their steps, their variables, and their clean-up.

use std::{collections::HashMap, sync::Arc, time::Duration};

use config::format_duration;
use futures_util::future::join_all;
use parking_lot::Mutex;
use policy::{FaultId, FaultSpec};
use serde_json::{Map, Value, json};
use tokio::time::Instant;

use super::{
    conversation::{Conversation, notification},
    faults::{self, TTL_MARGIN},
};
use crate::check::{
    Check, Endpoint, Group,
    evidence::{EvidenceLog, Stop, Verdict, require},
    file::{
        Action, Answers, Outcome, Step, TaskVerb, Test,
        variables::{self, Fill},
    },
    judge::{Reply, select},
    redact::credentials_in,
    run::{Run, within},
};

/// Well within the longest time to live that the gateway accepts for a fault.
const LONGEST_FAULT: Duration = Duration::from_hours(12);

/// Tests run one after another, since they may share the server's state.
pub async fn check(run: &Run<'_>) -> Vec<Group> {
    let mut groups = Vec::new();
    for test in &run.list.behaviour {
        let mut test_run = TestRun::new(run, test);
        let checks = match test_run.reason_to_skip().await {
            Some(stop) => vec![run.log().conclude("the test", Err(stop))],
            None => test_run.steps().await,
        };
        join_all(test_run.conversations.into_values().map(Conversation::close)).await;
        groups.push(run.group(&test.name, checks));
    }
    groups
}

fn describe(step: &Step, action: Action<'_>) -> String {
    let task = step.task_id.as_ref().map_or("the task".into(), |id| format!("the task {id}"));
    let doing = match action {
        Action::Call(tool) => match step.cancel_after {
            Some(delay) => format!("call {tool}, and cancel after {}", format_duration(delay.0)),
            None => format!("call {tool}{}", if step.as_task { " as a task" } else { "" }),
        },
        Action::Read(uri) => format!("read {uri}"),
        Action::Prompt(name) => format!("get the prompt {name}"),
        Action::Send(method) => format!("send {method}"),
        Action::List(kind) => format!("list all {}", kind.member()),
        Action::Subscribe(uri) => format!("subscribe to {uri}"),
        Action::Unsubscribe(uri) => format!("unsubscribe from {uri}"),
        Action::LogLevel(level) => format!("set the log level to {}", level.as_str()),
        Action::Wait(name) | Action::Next(name) => format!("wait for {}", notification(name)),
        Action::Quiet(name) => format!("hear no {}", notification(name)),
        Action::Task(TaskVerb::Get) => format!("get {task}"),
        Action::Task(TaskVerb::Wait) => format!("wait for {task} to end"),
        Action::Task(TaskVerb::Cancel) => format!("cancel {task}"),
        Action::Answer(_) => "set the client's answer".into(),
        Action::Inject(fault) => format!("inject {} on {}", fault.kind, fault.upstream.as_deref().unwrap_or_default()),
        Action::RemoveFaults => "remove the faults".into(),
    };
    step.key.iter().fold(doing, |doing, key| format!("{doing}, with the key `{}`", key.value))
}

struct TestRun<'a> {
    run: &'a Run<'a>,
    test: &'a Test,
    /// By key, so that what one key hears never counts for another.
    conversations: HashMap<&'a str, Conversation>,
    answers: Arc<Mutex<Answers>>,
    /// The test's variables, and what its steps have saved.
    values: Map<String, Value>,
    /// The id of the latest task.
    task: Value,
    faults: Vec<FaultId>,
    /// Whether the current step is one that an interrupt must not cut short.
    cleans_up: bool,
}

impl<'a> TestRun<'a> {
    fn new(run: &'a Run<'a>, test: &'a Test) -> Self {
        let test_run = Self {
            run,
            test,
            conversations: HashMap::new(),
            answers: Arc::default(),
            values: test.variables.clone(),
            task: Value::Null,
            faults: Vec::new(),
            cleans_up: false,
        };
        *test_run.answers.lock() = test_run.filled(&test.answers).unwrap_or_else(|_| test.answers.clone());
        test_run
    }

    async fn reason_to_skip(&mut self) -> Option<Stop> {
        let Test { skip, require, key, .. } = self.test;
        if let Some(why) = skip {
            return Some(Stop::Skipped(why.clone()));
        }
        if require.capabilities.is_empty() && require.protocols.is_empty() {
            return None;
        }
        // A server that cannot be asked is no reason to skip: the steps then show what is wrong with it.
        let key = self.run.list.key_or_default(key);
        self.run.ensure_running().ok()?;
        self.open(key).await.ok()?;
        let client = &self.conversations.get(key)?.connection.client;
        let server = self.run.bounded(self.run.list.start_timeout(), client.describe()).await.ok()?.ok()?;
        let revision = server.revision.as_str();
        if !require.protocols.is_empty() && require.protocols.iter().all(|it| it.value != revision) {
            return Some(Stop::Skipped(format!("the server speaks {revision}")));
        }
        let lacking = require.capabilities.iter().find(|it| !server.has(&it.value.split('.').collect::<Vec<_>>()))?;
        Some(Stop::Skipped(format!("the server does not declare `{}`", lacking.value)))
    }

    async fn steps(&mut self) -> Vec<Check> {
        let Self { run, test, .. } = *self;
        // A test that never began has nothing to clean up.
        let began = run.ensure_running();
        let mut blocked = None;
        let mut checks = Vec::new();
        for (number, placed) in (1..).zip(test.all_steps()) {
            let step = &placed.value;
            let Ok(action) = step.action() else { continue };
            let cleans_up = step.always || number > test.steps.len();
            if cleans_up && !self.cleans_up {
                checks.extend(self.remove_remaining_faults().await);
            }
            self.cleans_up = cleans_up;
            let log = run.log();
            let done = match (&began, &blocked) {
                (Err(stop), _) => Err(stop.clone()),
                (_, Some(stop)) if !cleans_up => Err(Stop::clone(stop)),
                _ => self.step(&log, step, action).await,
            };
            match &done {
                Err(Stop::Failed(_)) => blocked = blocked.or(Some(Stop::NotRun(format!("step {number} failed")))),
                Err(stop) => blocked = blocked.or(Some(stop.clone())),
                Ok(_) => {}
            }
            let role = if cleans_up { "clean-up: " } else { "" };
            let line = if run.list.is_plain { format!(" (line {})", placed.referenced.line()) } else { String::new() };
            let name = format!("{number}. {role}{}{line}", describe(step, action));
            checks.push(log.conclude(name, done.as_ref().map(|(seen, _)| seen.clone()).map_err(Stop::clone)));
            if !step.audit.is_empty() {
                let reply = done.as_ref().map_err(|stop| stop.as_blocker(&format!("step {number} failed")));
                let audit = async |log: &EvidenceLog<'_>| self.audit(log, step, reply?.1.as_ref()).await;
                checks.push(run.check(format_args!("{number}. its audit row"), audit).await);
            }
        }
        checks.extend(self.remove_remaining_faults().await);
        checks
    }

    /// Does a step and judges it. Returns what was seen, and the reply if there is one.
    async fn step(
        &mut self,
        log: &EvidenceLog<'_>,
        written: &'a Step,
        action: Action<'_>,
    ) -> Result<(String, Option<Reply>), Stop> {
        let key = self.run.list.key_or_default(if written.key.is_some() { &written.key } else { &self.test.key });
        match action {
            Action::Answer(answers) => self.answers.lock().update(self.filled(answers)?),
            Action::Inject(fault) => {
                let fault = FaultSpec { ttl: Some(self.longest_duration()), ..fault.clone() };
                self.faults.push(faults::add_for_key(self.run, log, key, fault).await?);
            }
            Action::RemoveFaults => self.remove_faults(log).await?,
            _ => {
                let reply = self.act(log, key, written, action).await?;
                return Ok((self.judge(written, action, &reply)?, Some(reply)));
            }
        }
        Ok((String::new(), None))
    }

    async fn act(
        &mut self,
        log: &EvidenceLog<'_>,
        key: &'a str,
        written: &Step,
        action: Action<'_>,
    ) -> Result<Reply, Stop> {
        // Expectations may name what the step itself saves. Only where they choose a notification are they needed now.
        let mut step = written.clone();
        step.audit = Default::default();
        if !matches!(action, Action::Wait(_) | Action::Quiet(_)) {
            step.expect = Default::default();
        }
        let step = self.filled(&step)?;
        self.open(key).await?;
        let limit = self.deadline(&step);
        let conversation =
            self.conversations.get_mut(key).ok_or_else(|| Stop::NotRun("it has no connection".into()))?;
        let started = Instant::now();
        let reply = limited(self.run, self.cleans_up, limit, conversation.act(log, &step, &mut self.task)).await;
        let reply = reply.map_err(|stop| match (stop, action) {
            (Stop::Failed(_), Action::Next(_)) => Stop::Failed(format!("none came within {}", format_duration(limit))),
            (stop, _) => stop,
        })??;
        Ok(Reply { took: started.elapsed(), ..reply })
    }

    /// Opens the key's connection unless it is open. The time for that is no part of a step's.
    async fn open(&mut self, key: &'a str) -> Result<(), Stop> {
        if self.conversations.contains_key(key) {
            return Ok(());
        }
        let Self { run, test, cleans_up, .. } = *self;
        let is_named = run.list.named_secrets.iter().any(|(name, _)| name == key);
        if is_named && matches!(run.target.endpoint, Endpoint::Command { .. }) {
            return Err(Stop::NotRun(format!("the server is a command, which cannot be sent the key `{key}`")));
        }
        for client in Conversation::clients(test) {
            let mut conversation = Conversation::new(run, test, key, client, self.answers.clone())?;
            let opened = limited(run, cleans_up, run.list.start_timeout(), conversation.open()).await;
            if let Some(refused) = self.conversations.insert(key, conversation) {
                refused.close().await;
            }
            if opened? {
                break;
            }
        }
        Ok(())
    }

    /// Saves first, so that clean-up can remove what a step made though the step then fails.
    fn judge(&mut self, step: &Step, action: Action<'_>, reply: &Reply) -> Verdict {
        // For `quiet`, `expect` only says which notifications count, so there is no reply to judge.
        if matches!(action, Action::Quiet(_)) && reply.is(Outcome::Ok) {
            return Ok("none came".into());
        }
        // Where a name is saved again, the step's expectations still mean its earlier value.
        let earlier = self.filled(&step.expect);
        let mut unsaved = None;
        for (name, path) in step.save.iter() {
            match select(&path.value, reply.root()).into_iter().next() {
                Some(found) => {
                    let member = path.value.rsplit(['.', '[']).next().unwrap_or_default();
                    self.run.hide(&[credentials_in(&name.value, found), credentials_in(member, found)].concat());
                    self.values.insert(name.value.clone(), found.clone());
                }
                None => unsaved = unsaved.or(Some(Stop::Failed(format!("there is nothing at {} to save", path.value)))),
            }
        }
        let expect = earlier.or_else(|_| self.filled(&step.expect)).map_err(|stop| unsaved.clone().unwrap_or(stop))?;
        let default_outcome = if step.cancel_after.is_some() { Outcome::Cancelled } else { Outcome::Ok };
        let seen = reply.judge_all(&expect, default_outcome)?;
        unsaved.map_or(Ok(seen), Err)
    }

    async fn audit(&self, log: &EvidenceLog<'_>, step: &Step, reply: Option<&Reply>) -> Verdict {
        self.run.admin()?;
        let is_traced = |reply: &&Reply| !reply.trace.is_empty() || reply.root()["data"]["audit_id"].is_string();
        let reply = reply.filter(is_traced).ok_or_else(|| Stop::Failed("the request was never sent".into()))?;
        let row = self.run.row(log, reply).await?;
        let fields = json!(row);
        for (field, matcher) in self.filled(&step.audit)?.iter() {
            let found = fields.get(&field.value);
            require!(found.is_some(), "a row has no `{}`", field.value);
            matcher.check(&format!("the row's {}", field.value), found.as_slice())?;
        }
        Ok(row.id.to_string())
    }

    /// A copy with each `${name}` replaced. One that nothing defines stays as it is, since it may be meant for the server.
    fn filled<T: Fill + Clone>(&self, written: &T) -> Result<T, Stop> {
        let mut copy = written.clone();
        let filled = copy.fill(&mut |name| {
            let from_environment = || self.run.list.environment.get(name).map(|value| value.expose().into());
            let value = variables::find(&self.values, name).cloned().or_else(from_environment);
            let first = name.split('.').next().unwrap_or(name);
            let is_saved = |name| self.test.all_steps().any(|step| step.value.save.get(name).is_some());
            if value.is_none() && (is_saved(name) || is_saved(first) || self.values.contains_key(first)) {
                return Err(format!("`${{{name}}}` has no value"));
            }
            Ok(value)
        });
        // After a failure, clean-up may lack what was to be saved. That is no failure of its own.
        filled.map(|()| copy).map_err(if self.cleans_up { Stop::NotRun } else { Stop::Failed })
    }

    fn deadline(&self, step: &Step) -> Duration {
        // Time that the step is meant to spend comes on top.
        let is_quiet = matches!(step.action(), Ok(Action::Quiet(_)));
        let spent = if is_quiet { Some(self.run.timeout()) } else { step.cancel_after.map(|it| it.0) };
        step.within.map_or(self.run.timeout(), |time| time.0) + spent.unwrap_or_default()
    }

    /// About the longest that the test can take, and so the time to live of its faults.
    fn longest_duration(&self) -> Duration {
        let with_start = |step: &Step| self.deadline(step) + self.run.list.start_timeout();
        (self.test.all_steps().map(|step| with_start(&step.value)).sum::<Duration>() + TTL_MARGIN).min(LONGEST_FAULT)
    }

    /// Tries each of them, even if one cannot be removed.
    async fn remove_faults(&mut self, log: &EvidenceLog<'_>) -> Result<(), Stop> {
        let live = std::mem::take(&mut self.faults);
        join_all(live.iter().map(|fault| faults::remove(self.run, log, fault))).await.into_iter().collect()
    }

    async fn remove_remaining_faults(&mut self) -> Option<Check> {
        self.faults.first()?;
        let log = self.run.log();
        let removed = self.remove_faults(&log).await;
        Some(log.conclude("the faults are removed", removed.map(|()| String::new())))
    }
}

/// Ends `work` at its deadline, or at an interrupt unless it `cleans_up`.
async fn limited<T>(run: &Run<'_>, cleans_up: bool, limit: Duration, work: impl Future<Output = T>) -> Result<T, Stop> {
    if cleans_up { within(limit, work).await } else { run.bounded(limit, work).await }
}
