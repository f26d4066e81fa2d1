//! The checklists that a command line names.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use rollout::check::Checklist;

/// Loads each file, and the `.mcpr` files under each folder. The mistakes of all of them are reported together.
pub fn load(paths: &[PathBuf]) -> anyhow::Result<Vec<(PathBuf, Checklist)>> {
    let mut files = Vec::new();
    for path in paths {
        if path.is_dir() {
            let found = plain_files_under(path).with_context(|| format!("cannot read {}", path.display()))?;
            ensure!(!found.is_empty(), "{} has no .mcpr file", path.display());
            files.extend(found);
        } else {
            files.push(path.clone());
        }
    }
    let mut lists = Vec::new();
    let mut mistakes = Vec::new();
    for file in files {
        match Checklist::load(&file) {
            Ok(list) => lists.push((file, list)),
            Err(config::Error::Invalid(found)) => mistakes.extend(found),
            Err(other) => return Err(other.into()),
        }
    }
    if mistakes.is_empty() { Ok(lists) } else { Err(config::Error::Invalid(mistakes).into()) }
}

/// In the order of their paths. Hidden entries, `node_modules` and links to folders are left out.
fn plain_files_under(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name();
        if name.as_encoded_bytes().starts_with(b".") || name == "node_modules" {
            continue;
        }
        if entry.file_type()?.is_dir() {
            files.extend(plain_files_under(&entry.path())?);
        } else if Checklist::is_plain_file(&entry.path()) {
            files.push(entry.path());
        }
    }
    files.sort();
    Ok(files)
}
