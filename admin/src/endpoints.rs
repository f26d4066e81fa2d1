//! How commands find a running gateway, whatever ports it got: a file in `data_dir` that it keeps locked.

use std::{
    fs::{self, File, TryLockError},
    io,
    os::unix::fs::MetadataExt,
    path::Path,
    time::Duration,
};

use serde::{Deserialize, Serialize};

const FILE_NAME: &str = "endpoints.json";

/// URLs that reach a gateway from its own machine.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Endpoints {
    pub mcp: String,
    pub admin: String,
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
    pub(crate) fn publish(&self, data_dir: &Path) -> io::Result<File> {
        let draft = data_dir.join("endpoints.new");
        let path = data_dir.join(FILE_NAME);
        fs::write(&draft, serde_json::to_string(self)? + "\n")?;
        let file = File::options().write(true).open(&draft)?;
        file.lock()?;
        fs::rename(draft, path)?;
        Ok(file)
    }

    /// Holds `published`, and publishes again whenever `data_dir` has lost it. It never returns.
    pub(crate) async fn keep_published(&self, data_dir: &Path, mut published: Option<File>) {
        loop {
            tokio::time::sleep(Duration::from_millis(500)).await;
            let id = |found: io::Result<fs::Metadata>| found.ok().map(|it| (it.dev(), it.ino()));
            let held = published.as_ref().and_then(|file| id(file.metadata()));
            let is_in_place = held.is_some() && held == id(data_dir.join(FILE_NAME).metadata());
            // A file that is locked and not ours belongs to a gateway that has taken the folder over.
            if !is_in_place && !matches!(Self::find(data_dir), Ok(Some(_))) {
                published = self.publish(data_dir).ok();
            }
        }
    }
}
