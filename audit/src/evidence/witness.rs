//! The checkpoints of other trees that a gateway has seen in its store.
//!
//! A replica that is gone cannot say that its rows are missing, so the others remember them for it.

use std::{collections::BTreeMap, path::Path};

use super::{Checkpoint, tree::store_name};
use crate::{Result, files};

const FILE: &str = "audit-witnessed";

/// The file holds the store's name on a line, then the notes.
pub fn load(config: &config::Audit, data_dir: &Path) -> Result<Vec<Checkpoint>> {
    let bytes = files::read(&data_dir.join(FILE))?.unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    let notes = text.split_once('\n').filter(|(store, _)| *store == store_name(config));
    Ok(notes.map_or_else(Vec::new, |(_, notes)| Checkpoint::find_all(notes)))
}

/// Keeps the furthest checkpoint of each tree, unless all its rows are from before `expired`.
pub fn add(config: &config::Audit, data_dir: &Path, seen: Vec<Checkpoint>, expired: u64) -> Result<()> {
    let known = load(config, data_dir)?;
    let kept = furthest(seen.into_iter().chain(known.clone()).filter(|it| it.says.newest >= expired).collect());
    if kept == known {
        return Ok(());
    }
    let notes: String = kept.iter().map(Checkpoint::to_string).collect();
    files::replace(&data_dir.join(FILE), format!("{}\n{notes}", store_name(config)).as_bytes())
}

/// One checkpoint for each tree.
pub fn furthest(mut all: Vec<Checkpoint>) -> Vec<Checkpoint> {
    all.sort_by_key(|checkpoint| (checkpoint.says.size, checkpoint.says.stored, checkpoint.says.expired));
    let by_tree: BTreeMap<_, _> = all.into_iter().map(|checkpoint| (checkpoint.says.log, checkpoint)).collect();
    by_tree.into_values().collect()
}
