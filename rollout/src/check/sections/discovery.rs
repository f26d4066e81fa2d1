//! What the endpoint lists.

use std::collections::{BTreeSet, HashSet};

use futures_util::future::join_all;
use mcp::ListKind;
use policy::Schema;
use serde_json::Value;
use upstream::ClientOptions;

use super::manifest;
use crate::check::{
    Group,
    connection::{Connection, Listing, name_of},
    evidence::{EvidenceLog, Stop, Verdict, require, require_none, run_blocking},
    file::DEFAULT_CLIENT,
    run::Run,
};

const LONGEST_NAME: usize = 128;

pub async fn check(run: &Run<'_>) -> Vec<Group> {
    let wanted = &run.list.discovery;
    let log = run.log();
    let again = list_again(run, &log).await;
    let both = async || {
        let first = run.tools().await?;
        Ok::<_, Stop>((first, again.as_ref().map_err(|stop| stop.as_blocker("the second listing failed"))?))
    };
    let stable = async { same_names(run.tools().await?, again.as_ref().map_err(Stop::clone)?) };
    let mut checks = vec![
        run.listing().await.0.clone(),
        run.check("names are valid and unique", async |_| names(run.tools().await?)).await,
        log.conclude("a new connection gets the same names", stable.await),
        run.check("a new connection gets the same order", async |_| both().await.and_then(same_order)).await,
        run.check("schemas are valid", async |_| schemas(run.tools().await?).await).await,
        run.check("no definition is poisoned", async |log| manifest::scan(run.tools().await?, log).await).await,
    ];
    if !wanted.tools.is_empty() {
        checks
            .push(run.check("the named tools are listed", async |_| present(run.tools().await?, &wanted.tools)).await);
    }
    if let Some(lock) = &wanted.manifest {
        let compare = async |log: &EvidenceLog<'_>| manifest::compare(run, log, &run.list.path(lock)).await;
        checks.push(run.check(format_args!("the tools are those of {}", lock.display()), compare).await);
    }
    let read_only = wanted.read_only_keys.iter().map(async |key| {
        let name = format!("the key `{}` is shown no write tool", key.value);
        run.check(name, async |log| no_writes(run, log, &key.value).await).await
    });
    checks.extend(join_all(read_only).await);
    vec![run.group("Tools", checks)]
}

async fn list_again(run: &Run<'_>, log: &EvidenceLog<'_>) -> Result<Listing, Stop> {
    run.tools().await?;
    let connection = Connection::new(run, run.list.default_key(), DEFAULT_CLIENT, ClientOptions::default())?;
    let listed = connection.list(run, log, ListKind::Tools).await;
    connection.close().await;
    listed
}

fn names(tools: &Listing) -> Verdict {
    let is_valid = |name: &&str| {
        (1..=LONGEST_NAME).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
    };
    let invalid = tools.names().filter(|name| !is_valid(name)).map(|name| format!("{name:?}"));
    require_none("a name is 1 to 128 of A-Z a-z 0-9 _ - . unlike", invalid)?;
    let mut seen = HashSet::new();
    require_none("listed twice", tools.names().filter(|name| !seen.insert(*name)))?;
    Ok(String::new())
}

fn same_names(first: &Listing, second: &Listing) -> Verdict {
    let [first, second] = [first, second].map(|listed| listed.names().collect::<BTreeSet<_>>());
    require_none("listed only one time in two", first.symmetric_difference(&second))?;
    Ok(String::new())
}

fn same_order((first, second): (&Listing, &Listing)) -> Verdict {
    match first.names().zip(second.names()).find(|(first, second)| first != second) {
        Some((first, second)) => Err(Stop::Failed(format!("{second} came where {first} had been"))),
        None => Ok(String::new()),
    }
}

async fn schemas(tools: &Listing) -> Verdict {
    let schema_error = |tool: &Value| {
        if tool["inputSchema"]["type"] != "object" {
            return Some(format!("{}: inputSchema must have the type \"object\"", name_of(tool)));
        }
        ["inputSchema", "outputSchema"].into_iter().find_map(|member| {
            let error = Schema::new(tool.get(member).filter(|it| !it.is_null())?.to_string()).compile().err()?;
            Some(format!("{}: {member}: {error}", name_of(tool)))
        })
    };
    let tools = tools.items.clone();
    run_blocking(move || require_none("not valid", tools.iter().filter_map(schema_error))).await?;
    Ok(String::new())
}

fn present(tools: &Listing, wanted: &[String]) -> Verdict {
    let listed: HashSet<_> = tools.names().collect();
    require_none("not listed", wanted.iter().filter(|name| !listed.contains(name.as_str())))?;
    Ok(String::new())
}

async fn no_writes(run: &Run<'_>, log: &EvidenceLog<'_>, key: &str) -> Verdict {
    let listed = run.connection(key, DEFAULT_CLIENT)?.list(run, log, ListKind::Tools).await?;
    let reads = run.read_only_tools(&listed).await.into_iter().map(name_of);
    let reads: HashSet<_> = reads.chain(run.list.discovery.read_tools.iter().map(String::as_str)).collect();
    require_none("it sees", listed.names().filter(|name| !reads.contains(name)))?;
    require!(!listed.items.is_empty(), "it sees no tool at all");
    Ok(format!("tools: {}", listed.items.len()))
}
