//! Where `audit tail` has got to, kept for its next run.

use std::{fs::File, io::Write, path::Path};

use anyhow::Context;

/// `None` if there is no such file yet, or it is empty.
pub fn load(path: &Path) -> anyhow::Result<Option<String>> {
    let text = if path.exists() { config::read_file(path)? } else { String::new() };
    Ok(Some(text.trim().to_owned()).filter(|cursor| !cursor.is_empty()))
}

/// After a crash the file holds this cursor or the one before.
pub fn save(path: &Path, cursor: &str) -> anyhow::Result<()> {
    let draft = path.with_added_extension("new");
    let written = File::create(&draft).and_then(|mut file| writeln!(file, "{cursor}").and_then(|()| file.sync_data()));
    written.and_then(|()| std::fs::rename(&draft, path)).with_context(|| format!("cannot write {}", path.display()))
}
