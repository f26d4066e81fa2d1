//! How commands find a running gateway, whatever ports it got: a file in `data_dir` that it keeps locked.

use std::{
    fs::{self, File, TryLockError},
    io,
    path::Path,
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
}
