//! What the endpoint lists.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
};

use futures_util::future::join_all;
use policy::SchemaCompiler;
use serde_json::Value;

use super::manifest;
use crate::check::{
    Group,
    connection::{Listing, name_of},
    evidence::{EvidenceLog, Stop, Verdict, abbreviated_list, require, require_none, run_blocking},
    known_failures::{self, NAMES, SAME_NAMES, SAME_ORDER, SCHEMAS},
    run::Run,
};

const LONGEST_NAME: usize = 128;

pub async fn check(run: &Run<'_>) -> Vec<Group> {
    let wanted = &run.list.discovery;
    let mut checks = vec![run.listing().await.0.clone()];
    let log = run.log();
    // The schemas and the scan take a thread each, while this one lists the tools again.
    let (compiled, scanned, again) = tokio::join!(
        run.check(SCHEMAS, async |_| schemas(run.tools().await?.clone()).await),
        run.check("no definition is poisoned", async |log| manifest::scan(run.tools().await?.clone(), log).await),
        async {
            run.tools().await?;
            run.list_anew(run.list.default_key(), &log).await
        },
    );
    let both = async || {
        let first = &**run.tools().await?;
        Ok::<_, Stop>((first, again.as_ref().map_err(|stop| stop.as_blocker("the second listing failed"))?))
    };
    let stable = async { same_names(run.tools().await?, again.as_ref().map_err(Stop::clone)?) };
    checks.extend([
        run.check(NAMES, async |_| names(run.tools().await?)).await,
        log.conclude(SAME_NAMES, stable.await),
        run.check(SAME_ORDER, async |_| both().await.and_then(same_order)).await,
        compiled,
        scanned,
    ]);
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
    vec![run.group("Tools", known_failures::excuse(run, checks))]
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

async fn schemas(tools: Arc<Listing>) -> Verdict {
    run_blocking(move || {
        let mut compiler = SchemaCompiler::default();
        let schema_error = |tool: &Value| {
            if tool["inputSchema"]["type"] != "object" {
                return Some(format!("{}: inputSchema must have the type \"object\"", name_of(tool)));
            }
            ["inputSchema", "outputSchema"].into_iter().find_map(|member| {
                let text = serde_json::to_string(tool.get(member).filter(|it| !it.is_null())?).ok()?;
                Some(format!("{}: {member}: {}", name_of(tool), compiler.verify(&text).err()?))
            })
        };
        require_none("not valid", tools.items.iter().filter_map(schema_error)).map(|()| String::new())
    })
    .await
}

fn present(tools: &Listing, wanted: &[String]) -> Verdict {
    let listed: HashSet<_> = tools.names().collect();
    require_none("not listed", wanted.iter().filter(|name| !listed.contains(name.as_str())))?;
    Ok(String::new())
}

async fn no_writes(run: &Run<'_>, log: &EvidenceLog<'_>, key: &str) -> Verdict {
    let listed = run.tools_of(key, log).await?;
    let reads = run.read_only_tools(&listed).await.into_iter().map(name_of);
    let reads: HashSet<_> = reads.chain(run.list.discovery.read_tools.iter().map(String::as_str)).collect();
    let writes: Vec<_> = listed.items.iter().filter(|tool| !reads.contains(name_of(tool))).collect();
    if !writes.is_empty() {
        let is_unmarked = |tool: &&Value| {
            !tool["annotations"]["readOnlyHint"].is_boolean() && tool["annotations"]["destructiveHint"] != true
        };
        let help = match writes.iter().all(is_unmarked) {
            false => "",
            true if run.is_gateway_without_admin().await => {
                " (no `readOnlyHint`: give --admin-url, so that the gateway's `read_tools` count)"
            }
            true => " (no `readOnlyHint`: name those that only read in `read_tools`)",
        };
        return Err(Stop::Failed(format!("it sees: {}{help}", abbreviated_list(writes.into_iter().map(name_of)))));
    }
    require!(!listed.items.is_empty(), "it sees no tool at all");
    Ok(format!("tools: {}", listed.items.len()))
}
