//! A gateway's state as one tar archive, and the way back from it.
//!
//! `archive` is the format, `create` fills one while the gateway runs, and `restore` puts it in place.

mod archive;
mod create;
mod restore;

use std::{io, path::PathBuf};

pub use self::{
    archive::Origin,
    create::{Created, Destination, create},
    restore::{Options, Restored, restore},
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Config(#[from] config::Error),
    #[error(transparent)]
    Audit(#[from] audit::Error),
    #[error(transparent)]
    Store(#[from] store::Error),
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("this is not a whole backup, so nothing was restored: {0}")]
    Damaged(String),
    #[error("{0}")]
    Refused(String),
}

impl Error {
    fn io(action: &'static str, path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { action, path: path.into(), cause }
    }
}

/// How a restore treats a file of `data_dir`.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Part {
    /// The audit log and what belongs with it. It comes back whole or not at all.
    Log,
    /// Joined with the target's.
    Revocations,
    /// The store's default key, which comes back with the store.
    SealingSecret,
    /// The target's own stays, since it may have replaced one that leaked.
    Credential,
    Other,
}

impl Part {
    /// `None` for a path within `data_dir` that is not backed up. No path with a `Part` leads out of the folder.
    fn of(path: &str) -> Option<Self> {
        let (folder, name) = path.split_once('/').unwrap_or(("", path));
        let is_draft = name.starts_with('.') || name.ends_with(".new");
        if is_draft || name.is_empty() || name.contains('/') || path.starts_with('/') {
            return None;
        }
        match (folder, name) {
            ("", "revoked.json") => Some(Self::Revocations),
            ("", "sealing-secret") => Some(Self::SealingSecret),
            ("", "admin-token" | "agent.key") => Some(Self::Credential),
            ("", "secrets.json" | "imported.json") | ("catalog" | "write-tools", _) => Some(Self::Other),
            ("", _) if name.starts_with("login-") => Some(Self::Other),
            ("", _) if name.starts_with("audit") || name.starts_with("recorded-") => Some(Self::Log),
            ("journal", _) if !name.ends_with(".lock") => Some(Self::Log),
            _ => None,
        }
    }
}

/// The files of `data_dir` that have a [`Part`], by their path within it.
fn parts_in(data_dir: &std::path::Path) -> Result<Vec<(String, Part)>, Error> {
    let mut parts = Vec::new();
    for folder in ["", "catalog/", "write-tools/", "journal/"] {
        let path = data_dir.join(folder);
        let entries = match path.read_dir() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            entries => entries.and_then(Iterator::collect::<Result<Vec<_>, _>>).map_err(Error::io("list", &path))?,
        };
        let files = entries.into_iter().filter(|entry| entry.path().is_file());
        let names = files.filter_map(|entry| Some(format!("{folder}{}", entry.file_name().to_str()?)));
        parts.extend(names.filter_map(|name| Part::of(&name).map(|part| (name, part))));
    }
    Ok(parts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_in_an_archive_leads_out_of_the_folder() {
        for path in ["../audit.db", "/audit.db", "journal/..", "journal/../../x", "catalog//etc/passwd", "catalog/", ""]
        {
            assert_eq!(Part::of(path), None, "{path}");
        }
    }
}
