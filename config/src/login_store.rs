//! What `toolweir upstream login` leaves in `data_dir`: one file for each upstream.

use std::{
    path::{Path, PathBuf},
    time::SystemTime,
};

use serde::{Deserialize, Serialize};

use crate::{
    Error,
    files::{self, Locked},
    store::{VERSION, decode, encode},
};

/// A sign-in, with all that renewing it takes. It has no `Debug`, since it holds tokens.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Login {
    /// Differs from one sign-in to the next, and outlasts refreshes.
    pub id: String,
    /// The only URLs that may be sent its tokens.
    pub servers: Vec<String>,
    pub resource: String,
    pub issuer: String,
    pub token_url: String,
    pub client_id: String,
    /// Of a client that registered itself. A configured secret is not copied here.
    pub client_secret: Option<String>,
    pub secret_in_body: bool,
    pub tokens: Tokens,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Tokens {
    pub access: String,
    pub refresh: Option<String>,
    pub obtained: SystemTime,
    pub expires: Option<SystemTime>,
}

#[derive(Serialize, Deserialize)]
struct Format<T> {
    version: u32,
    login: T,
}

#[derive(Debug, Clone, PartialEq)]
pub struct LoginStore {
    data_dir: PathBuf,
    file: String,
}

impl LoginStore {
    pub fn new(data_dir: &Path, upstream: &str) -> Self {
        Self { data_dir: data_dir.into(), file: format!("login-{upstream}.json") }
    }

    pub fn path(&self) -> PathBuf {
        self.data_dir.join(&self.file)
    }

    pub fn read(&self) -> Result<Option<Login>, Error> {
        let file = decode::<Format<_>>(&self.path(), &files::read_or_empty(&self.path())?)?;
        Ok(file.and_then(|file| file.login))
    }

    /// Waits until no other process is changing the login. A refresh token may work only once, so a refresh holds this.
    pub fn lock(&self) -> Result<LoginLock, Error> {
        Ok(LoginLock { file: Locked::private(&self.data_dir, &self.file)?, path: self.path() })
    }
}

pub struct LoginLock {
    file: Locked,
    path: PathBuf,
}

impl LoginLock {
    /// Returns once it is on disk. `None` signs out.
    pub fn save(self, login: Option<&Login>) -> Result<(), Error> {
        self.file.replace(&encode(&self.path, &Format { version: VERSION, login })?)
    }
}
