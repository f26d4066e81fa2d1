//! An OAuth sign-in, and the file in which earlier releases kept the one of `toolweir upstream login`.

use std::{
    path::{Path, PathBuf},
    time::SystemTime,
};

use serde::{Deserialize, Serialize};

use crate::{Error, files, store::decode};

/// A sign-in, with all that renewing it takes. It has no `Debug`, since it holds tokens.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Login {
    /// Differs from one sign-in to the next, and outlasts refreshes.
    pub id: String,
    /// The only URLs that may be sent its tokens.
    pub servers: Vec<String>,
    pub resource: Option<String>,
    pub issuer: String,
    pub token_url: String,
    pub client_id: String,
    /// The secret of a client that registered itself. A configured secret is not copied here.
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

/// Orders the states of one account: the higher is the newer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Edition {
    /// When someone signed in or out, in milliseconds since 1970.
    pub since: i64,
    pub refreshes: u64,
}

/// What a [`LoginFile`] holds.
#[derive(Deserialize)]
pub struct SavedLogin {
    #[serde(default)]
    pub edition: Edition,
    /// `None` after a sign-out.
    pub login: Option<Login>,
}

/// `login-NAME.json` in `data_dir`. It is only ever read, to be moved into the store, and removed.
#[derive(Debug, Clone, PartialEq)]
pub struct LoginFile(PathBuf);

impl LoginFile {
    pub fn new(data_dir: &Path, upstream: &str) -> Self {
        Self(data_dir.join(format!("login-{upstream}.json")))
    }

    /// `None` if there is no such file.
    pub fn read(&self) -> Result<Option<SavedLogin>, Error> {
        decode(&self.0, &files::read_or_empty(&self.0)?)
    }

    pub fn remove(&self) -> Result<(), Error> {
        match std::fs::remove_file(&self.0) {
            Err(error) if self.0.exists() => Err(Error::io("remove", &self.0)(error)),
            _ => Ok(()),
        }
    }
}
