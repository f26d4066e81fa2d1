//! `tasks/list` of 2025-11-25: the caller's own tasks that its grants still cover, from every upstream that has some.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use http::HeaderMap;
use mcp::{Edits, Message, Method, Node, json, rpc};
use upstream::{Call, Event, Failure, Permit};

use super::results;
use crate::{
    admission::{Admission, Ask, Request, Target, screen},
    answer::Refusal,
    client::Tasks,
    exit::{Exit, Payload},
    record::{Closed, UpstreamStats},
};

const MAX_PAGES: usize = 100;

pub(super) async fn list_tasks(admission: &Admission, tasks: &Tasks, request: &Request<'_>) -> Closed {
    let response = |listed: Vec<String>| results::result(request, &format!(r#"{{"tasks":[{}]}}"#, listed.join(",")));
    let tokens = tasks.legacy_tokens(&request.client.caller.id).into_iter();
    let asks: Vec<_> =
        tokens.flat_map(|token| Ask::task(Method::ListTasks, token.into(), request.client, tasks)).collect();
    // Any one task that the grants still cover is reason enough to ask its upstream.
    let granted = asks.iter().flat_map(|ask| screen(request, ask));
    let granted: BTreeMap<_, _> = granted.map(|(target, allowed)| (target.source.name(), (target, allowed))).collect();
    let Some((first, _)) = granted.values().next() else {
        return request.row.close_local(Ok(response(Vec::new()))).await;
    };
    let admitted = match admission.admit(request, first.ask, &HeaderMap::new(), "").await {
        Ok(admitted) => admitted,
        Err(rejection) => return results::reject(request, rejection).await,
    };
    let mut listings = Vec::new();
    for (target, allowed) in granted.values() {
        listings.push(tasks_at(admission, tasks, request, target, admitted.also(*allowed)));
    }
    let listed: Result<Vec<_>, _> = join_all(listings).await.into_iter().collect();
    admitted.row.close(UpstreamStats::default(), listed.map(|listed| response(listed.concat())))
}

async fn tasks_at(
    admission: &Admission,
    tasks: &Tasks,
    request: &Request<'_>,
    target: &Target<'_>,
    permit: Permit<'_>,
) -> Result<Vec<String>, Refusal> {
    let Request { client, .. } = *request;
    let source = target.source;
    let still_allowed = || admission.readmit(request, target).is_ok();
    let fetch = async |message: &Message| -> Result<Message, Failure> {
        let capabilities = client.capabilities_for(&source.config);
        let call = Call {
            request: message,
            edits: Edits::new(),
            headers: HeaderMap::new(),
            peer: client.peer(&capabilities),
            fault: None,
            task_id: None,
            definition: None,
            still_allowed: &still_allowed,
        };
        let mut exchange = source.upstream.send(&permit, call).await?;
        loop {
            if let Event::Response(response) = exchange.next(&still_allowed).await? {
                return Ok(response);
            }
        }
    };
    let own = |task: Node<'_>| {
        let id = task.get("taskId")?;
        let token = tasks.legacy_token(&client.caller.id, source.name(), &id.as_str()?)?;
        let mut edits = Edits::new();
        edits.replace(id, json::quote(&token));
        tasks.is_visible(client.caller, &token).then(|| Exit { source, client }.pass(Payload::Task(task), edits).text)
    };
    let mut listed = Vec::new();
    let mut params = "{}".to_owned();
    for _ in 0..MAX_PAGES {
        let page = fetch(&Message::parse(rpc::request("0", Method::ListTasks, &params))?).await;
        let page = page.map_err(|failure| admission.explain_failure(request, target, &failure))?;
        // An upstream that cannot list its tasks has none to show.
        let Some(page) = page.result() else { break };
        listed.extend(page.get("tasks").into_iter().flat_map(Node::children).filter_map(own));
        let Some(cursor) = page.get("nextCursor").filter(|cursor| cursor.is_string()) else { break };
        params = format!(r#"{{"cursor":{}}}"#, cursor.raw());
    }
    Ok(listed)
}
