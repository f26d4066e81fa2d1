//! How often the search puts the right tool among the first, on tools and queries that the user supplies.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use search::{Builder, Index, Part, Query, Tool};
use serde_json::{Value, json};

const FIRST: usize = 5;
/// Fewer queries are not worth halving.
const HALVED_FROM: usize = 1000;

#[derive(Default)]
struct Tally {
    queries: usize,
    first: usize,
    among_first: usize,
}

pub fn report(tools: &Path, queries: &Path) -> Result<()> {
    let (index, names) = index(tools).with_context(|| format!("cannot read tools from {}", tools.display()))?;
    let visible = vec![true; names.len()];
    let parts = [Part { index: &index, visible: &visible }];
    let rows = csv::Reader::from_path(queries).and_then(|mut file| file.deserialize().collect());
    let rows: Vec<(String, String)> = rows.with_context(|| format!("cannot read {}", queries.display()))?;
    let mut tallies = BTreeMap::<_, Tally>::new();
    for (query, right) in &rows {
        let right: Vec<_> = right.split('|').collect();
        ensure!(names.iter().any(|name| right.contains(&&**name)), "{query:?} asks for {right:?}, which is not listed");
        let place = Query::new(query).search(&parts, FIRST).iter().position(|hit| right.contains(&&*names[hit.tool]));
        let tally = tallies.entry(if rows.len() < HALVED_FROM { "all" } else { half_of(query) }).or_default();
        tally.queries += 1;
        tally.first += usize::from(place == Some(0));
        tally.among_first += usize::from(place.is_some());
    }
    println!("| Set | Tools | Queries | First | In the first {FIRST} |\n|---|--:|--:|--:|--:|");
    for (half, Tally { queries, first, among_first }) in tallies {
        let share = |count: usize| 100.0 * count as f64 / queries as f64;
        println!("| {half} | {} | {queries} | {:.1}% | {:.1}% |", names.len(), share(first), share(among_first));
    }
    Ok(())
}

/// It follows from the text, so a query that is there twice is in one half only.
fn half_of(query: &str) -> &'static str {
    let digest = ring::digest::digest(&ring::digest::SHA256, query.as_bytes());
    if digest.as_ref()[0].is_multiple_of(2) { "tuning" } else { "held out" }
}

/// The file is what `toolweir tools list --json` prints, or an object of names and descriptions.
fn index(file: &Path) -> Result<(Index, Vec<String>)> {
    let file: Value = serde_json::from_slice(&std::fs::read(file)?)?;
    let definitions = match file["tools"].as_array() {
        Some(tools) => tools.clone(),
        None => {
            let described = file.as_object().context("it is not an object")?;
            described.iter().map(|(name, text)| json!({"name": name, "description": text})).collect()
        }
    };
    let mut builder = Builder::default();
    let mut names = Vec::new();
    for definition in &definitions {
        let exposed = definition["name"].as_str().context("a tool has no name")?;
        let (upstream, name) = exposed.split_once("__").unwrap_or(("", exposed));
        builder.add(&Tool { upstream, name, exposed, definition: &definition.to_string() });
        names.push(exposed.to_owned());
    }
    Ok((builder.finish(), names))
}
