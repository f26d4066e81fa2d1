//! The access matrix: makes each call with each key and each client profile, and follows the way that people sign in.

use std::{cell::RefCell, collections::HashMap};

use futures_util::{StreamExt, future::join_all, stream};
use upstream::oauth::Web;

use crate::check::{
    Check, Endpoint, Group,
    evidence::{EvidenceLog, Stop, Verdict},
    file::{DEFAULT_CLIENT, Expect, MatrixCall, Outcome},
    judge::Reply,
    run::Run,
};

const CONCURRENCY: usize = 16;
/// Stands for a token that has expired or been revoked.
const DEAD_TOKEN: &str = "toolweir-check.not-a.token";

pub async fn check(run: &Run<'_>) -> Vec<Group> {
    let matrix = &run.list.matrix;
    let mut clients: Vec<_> = matrix.clients.iter().map(|client| &*client.value).collect();
    if clients.is_empty() {
        clients.push(DEFAULT_CLIENT);
    }
    let mut groups = Vec::new();
    // For each person, the first of their calls that reached a tool.
    let served = RefCell::new(HashMap::new());
    for row in &matrix.calls {
        // Writes that are expected to reach the server run one at a time.
        let reads = run.is_read_only(&row.call.value).await;
        let write_lock = tokio::sync::Mutex::new(());
        let cell = async |key: &str, client: &str, expect: &Expect| {
            let runs = matches!(expect.outcome, None | Some(Outcome::Ok | Outcome::ToolError));
            let _guard = if runs && !reads { Some(write_lock.lock().await) } else { None };
            let MatrixCall { call, args, .. } = row;
            run.check(format_args!("{key} as {client}"), async |log| {
                let reply = run.connection(key, client)?.call(run, log, &call.value, args).await?;
                let verdict = reply.judge(expect, Outcome::Ok);
                if reply.result().is_ok() && matrix.people.iter().any(|person| person.value == key) {
                    served.borrow_mut().entry(key.to_owned()).or_insert(reply);
                }
                verdict
            })
            .await
        };
        let cells = row.expect.iter().flat_map(|(key, expect)| clients.iter().map(move |client| (key, client, expect)));
        let checks = stream::iter(cells).map(|(key, client, expect)| cell(&key.value, client, expect));
        groups.push(run.group(&row.call.value, checks.buffered(CONCURRENCY).collect().await));
    }
    let served = served.into_inner();
    let mut checks =
        if matrix.sign_in.unwrap_or(!matrix.people.is_empty()) { challenges(run).await } else { Vec::new() };
    let people = matrix.people.iter().map(async |key| {
        let name = format!("`{}` is served as a person", key.value);
        run.check(name, async |log| signed_in(run, log, served.get(&key.value)).await).await
    });
    checks.extend(join_all(people).await);
    groups.extend((!checks.is_empty()).then(|| run.group("Signing in", checks)));
    groups
}

/// Whether a client that has no token, or a dead one, is led to a page where its user can sign in.
pub async fn challenges(run: &Run<'_>) -> Vec<Check> {
    let cases = [("no token", None), ("a dead token", Some(DEAD_TOKEN))];
    let checks = cases.map(async |(what, token)| {
        run.check(format_args!("{what} starts a sign-in"), async |log| challenge(run, log, token).await).await
    });
    join_all(checks).await
}

async fn challenge(run: &Run<'_>, log: &EvidenceLog<'_>, token: Option<&str>) -> Verdict {
    let Endpoint::Url(url) = &run.target.endpoint else {
        return Err(Stop::NotRun("nobody signs in to a command: give a URL".into()));
    };
    let web = Web::new(&url.to_string(), run.target.ca.clone());
    let followed = web.follow_challenge(url, token, |step| log.note("found", step));
    let page =
        run.bounded(run.timeout(), Box::pin(followed)).await?.map_err(|error| Stop::Failed(error.to_string()))?;
    Ok(format!("at {page}"))
}

async fn signed_in(run: &Run<'_>, log: &EvidenceLog<'_>, reply: Option<&Reply>) -> Verdict {
    let reply = reply.ok_or_else(|| Stop::Failed("no call in the matrix reached a tool with this token".into()))?;
    if run.admin().is_err() && !run.is_gateway_without_admin().await {
        return Ok("the server took the token".into());
    }
    let row = run.row(log, reply).await?;
    match (row.person(), &row.key) {
        (Some(person), _) => Ok(format!("the audit row names {person}")),
        (None, Some(key)) => Err(Stop::Failed(format!("it is the key `{key}`, and no person's token"))),
        (None, None) => Err(Stop::Failed("the audit row names nobody".into())),
    }
}
