//! How commands find a running gateway, whatever ports it got: a file in `data_dir` that it keeps locked.

use std::{
    fs::{self, File, TryLockError},
    io,
    os::unix::fs::MetadataExt,
    path::Path,
    time::Duration,
};

use serde::{Deserialize, Serialize};

use crate::state::Admin;

const FILE_NAME: &str = "endpoints.json";

/// URLs that reach a gateway from its own machine.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Endpoints {
    pub mcp: String,
    pub admin: String,
    /// With `admin.tls`, the SHA-256 of the admin listener's certificate.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub admin_certificate: Option<String>,
}

impl Endpoints {
    /// `None` if no gateway runs on `data_dir`. The lock ends with its process, so no token is ever sent to
    /// whatever has taken a dead gateway's port.
    pub fn find(data_dir: &Path) -> io::Result<Option<Self>> {
        let file = match File::open(data_dir.join(FILE_NAME)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        match file.try_lock_shared() {
            Ok(()) => Ok(None),
            Err(TryLockError::WouldBlock) => Ok(Some(serde_json::from_reader(io::BufReader::new(file))?)),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// Writes the file and locks it. [`Endpoints::find`] finds it for as long as the returned handle is open.
    pub(crate) fn publish(self, data_dir: &Path) -> io::Result<(Self, File)> {
        let draft = data_dir.join("endpoints.new");
        let path = data_dir.join(FILE_NAME);
        fs::write(&draft, serde_json::to_string(&self)? + "\n")?;
        let file = File::options().write(true).open(&draft)?;
        file.lock()?;
        fs::rename(draft, path)?;
        Ok((self, file))
    }

    /// Holds `published`, and publishes again whenever the endpoints change or `data_dir` has lost it. It never returns.
    pub(crate) async fn keep_published(admin: &Admin, data_dir: &Path, mut published: Option<(Self, File)>) {
        let mut certificate = admin.gateway.admin_tls();
        loop {
            _ = tokio::time::timeout(Duration::from_millis(500), certificate.changed()).await;
            let endpoints = admin.endpoints();
            let id = |found: io::Result<fs::Metadata>| found.ok().map(|it| (it.dev(), it.ino()));
            let held = published.as_ref().and_then(|(_, file)| id(file.metadata()));
            let is_in_place = held.is_some() && held == id(data_dir.join(FILE_NAME).metadata());
            let is_due = match &published {
                Some((before, _)) if is_in_place => *before != endpoints,
                // A file that is locked and not ours belongs to a gateway that has taken the folder over.
                _ => !matches!(Self::find(data_dir), Ok(Some(_))),
            };
            if is_due {
                published = endpoints.publish(data_dir).ok().or(published);
            }
        }
    }
}
