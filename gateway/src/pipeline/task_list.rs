//! `tasks/list` of 2025-11-25: the caller's own tasks that its grants still cover, from every upstream that has some.

use futures_util::future::join_all;
use mcp::{Edits, Message, Method, Node, json, rpc};
use policy::Decision;
use upstream::{Call, Event};

use super::{
    Request,
    trail::{Cleared, Ending, Trail},
};
use crate::{refusal::Refusal, snapshot::Source, tasks::Task};

const MAX_PAGES: usize = 100;

impl<'a> Request<'a> {
    pub async fn list_tasks(&self, trail: &mut Trail<'a>) -> Result<Ending, Refusal> {
        let caller: &'a policy::Caller = self.client.caller;
        let (mut sources, mut permit) = (Vec::new(), None);
        for token in self.gateway.legacy_tasks.tokens_of(&caller.id) {
            if let Ok(task) = Task::open(self.gateway, &caller.id, &token)
                && let Decision::Allow(allowed) = caller.decide_follow_up(task.action())
                && !sources.contains(&task.upstream)
            {
                sources.push(task.upstream);
                permit = Some(allowed);
            }
        }
        let mut tasks = Vec::new();
        if let Some(permit) = permit {
            self.gateway.admit(self.client.caller).await.map_err(|denial| Refusal::denied(denial, "tasks/list"))?;
            let cleared = trail.record(permit).await?;
            let sources = self.snapshot.sources_of(&self.client).filter(|source| sources.contains(source.name()));
            let listings: Vec<_> = sources.map(|source| self.tasks_at(source, &cleared)).collect();
            for listed in join_all(listings).await {
                tasks.extend(listed?);
            }
        }
        Ok(self.result(&format!(r#"{{"tasks":[{}]}}"#, tasks.join(","))))
    }

    async fn tasks_at(&self, source: &Source, _: &Cleared) -> Result<Vec<String>, Refusal> {
        let (mut tasks, mut params) = (Vec::new(), "{}".to_owned());
        for _ in 0..MAX_PAGES {
            let request = Message::parse(rpc::request("0", Method::ListTasks, &params))?;
            let page =
                self.fetch(source, &request).await.map_err(|failure| Refusal::failed(&failure, source.name(), true))?;
            // An upstream that cannot list its tasks has none to show.
            let Some(page) = page.result() else { break };
            let listed = page.get("tasks").into_iter().flat_map(Node::children);
            tasks.extend(listed.filter_map(|task| self.own_task(source, task)));
            let Some(cursor) = page.get("nextCursor").filter(|cursor| cursor.is_string()) else { break };
            params = format!(r#"{{"cursor":{}}}"#, cursor.raw());
        }
        Ok(tasks)
    }

    async fn fetch(&self, source: &Source, request: &Message) -> Result<Message, upstream::Failure> {
        let capabilities = self.client.capabilities_for(source);
        let peer = self.client.peer(&capabilities);
        let call = Call { request, edits: Edits::new(), name: None, headers: Default::default(), peer, fault: None };
        let mut exchange = source.upstream.send(call).await?;
        loop {
            if let Event::Response(response) = exchange.next().await? {
                return Ok(response);
            }
        }
    }

    fn own_task(&self, source: &Source, task: Node<'_>) -> Option<String> {
        let (caller, id) = (self.client.caller, task.get("taskId")?);
        let token = self.gateway.legacy_tasks.token(&caller.id, source.name(), &id.as_str()?)?;
        let mut edits = Edits::new();
        edits.replace(id, json::quote(&token));
        Task::is_visible(self.gateway, caller, &token).then(|| edits.apply(task))
    }
}
