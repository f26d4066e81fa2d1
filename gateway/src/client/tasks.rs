//! Tasks. A client knows one by a sealed id, which names the upstream and the tool that every poll is authorized against.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use config::{Access, Name};
use dashmap::DashMap;
use mcp::{Edits, Message, Node, json, meta};
use policy::{Action, Kind};
use serde::{Deserialize, Serialize};

use super::{CallerId, Purpose, Quotas, Sealer, Share};
use crate::answer::{Reason, Refusal};

const LIFETIME: Duration = Duration::from_hours(30 * 24);
/// How long `tasks/list` and status notifications know of a legacy task.
const LISTED_FOR: Duration = Duration::from_hours(24);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Task {
    #[serde(rename = "u")]
    pub upstream: Name,
    #[serde(rename = "t")]
    pub tool: String,
    #[serde(rename = "w")]
    pub writes: bool,
    /// The id under which the upstream knows it.
    #[serde(rename = "i")]
    pub id: String,
}

impl Task {
    /// The call that started it.
    pub fn action(&self) -> Action<'_> {
        let access = if self.writes { Access::Write } else { Access::Read };
        Action {
            upstream: &self.upstream,
            kind: Kind::Tool { access },
            name: &self.tool,
            arguments: None,
            schema: None,
        }
    }
}

/// Wherever a message names a task. `about_task` says that its result or params are themselves a task.
pub(crate) fn ids_in(message: &Message, about_task: bool) -> impl Iterator<Item = Node<'_>> {
    let body = message.result().or_else(|| message.params());
    let paths: [&[&str]; 3] = [&["taskId"], &["task", "taskId"], &["_meta", meta::RELATED_TASK, "taskId"]];
    paths.into_iter().skip(if about_task { 0 } else { 2 }).filter_map(move |path| body?.at(path))
}

/// Replaces each of `ids` with its token. False if one has none.
pub(crate) fn rename<'n>(
    ids: impl Iterator<Item = Node<'n>>,
    edits: &mut Edits<'_>,
    mut token_of: impl FnMut(&str) -> Option<String>,
) -> bool {
    ids.fold(true, |all, id| {
        let token = id.as_str().and_then(|id| token_of(&id));
        token.map(|token| edits.replace(id, json::quote(&token))).is_some() && all
    })
}

struct LegacyTask {
    token: String,
    since: Instant,
    _share: Share,
}

pub(crate) struct Tasks {
    sealer: Arc<Sealer>,
    quotas: Arc<Quotas>,
    /// 2025-11-25's tasks, which an upstream lists and announces unasked by its own ids. They live in a legacy session,
    /// and so in this process.
    legacy: DashMap<(CallerId, Name, String), LegacyTask>,
}

impl Tasks {
    pub fn new(sealer: Arc<Sealer>, quotas: Arc<Quotas>) -> Self {
        Self { sealer, quotas, legacy: DashMap::new() }
    }

    /// The id by which the caller is to know the task.
    pub fn seal(&self, caller: &CallerId, task: &Task) -> String {
        self.sealer.seal_for(LIFETIME, Purpose::Task, caller, task)
    }

    pub fn open(&self, caller: &CallerId, token: &str) -> Result<Task, Refusal> {
        let task = self.sealer.open_unexpired(Purpose::Task, caller, token);
        task.ok_or_else(|| Refusal::new(Reason::UnknownName, "The task is unknown or has expired."))
    }

    /// Whether the token is the caller's, and its grants still cover the task's tool.
    pub fn is_visible(&self, caller: &policy::Caller, token: &str) -> bool {
        self.open(&caller.id, token).is_ok_and(|task| caller.may_list(task.action()))
    }

    /// Gives the upstream its own id back where a client's message relates itself to a task, which must be its caller's.
    pub fn restore_related(&self, caller: &CallerId, upstream: &str, message: &Message, edits: &mut Edits<'_>) {
        let body = message.params().or_else(|| message.result());
        let Some(related) = body.and_then(|body| body.at(&["_meta", meta::RELATED_TASK])) else { return };
        let task = related.text_of("taskId").and_then(|token| self.open(caller, &token).ok());
        match task.filter(|task| &*task.upstream == upstream) {
            Some(task) => edits.replace(related, format!(r#"{{"taskId":{}}}"#, json::quote(&task.id))),
            None => edits.remove(related),
        }
    }

    pub fn remember_legacy(&self, caller: &CallerId, task: &Task, token: &str) {
        if let Ok(share) = self.quotas.remember(caller, 1) {
            let known = LegacyTask { token: token.into(), since: Instant::now(), _share: share };
            self.legacy.insert((caller.clone(), task.upstream.clone(), task.id.clone()), known);
        }
    }

    /// The caller's token for the task that the upstream knows as `id`.
    pub fn legacy_token(&self, caller: &CallerId, upstream: &Name, id: &str) -> Option<String> {
        self.legacy.get(&(caller.clone(), upstream.clone(), id.to_owned())).map(|known| known.token.clone())
    }

    pub fn legacy_tokens(&self, caller: &CallerId) -> Vec<String> {
        self.legacy.iter().filter(|entry| entry.key().0 == *caller).map(|entry| entry.token.clone()).collect()
    }

    pub fn forget_old(&self, now: Instant) {
        self.legacy.retain(|_, known| now.saturating_duration_since(known.since) < LISTED_FOR);
    }
}
