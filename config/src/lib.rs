//! `toolweir.toml`: parsing, validation and editing, with the secrets that it names.
//!
//! This crate knows nothing about requests.

mod condition;
mod error;
mod globs;
mod key;
mod locate;
mod model;
mod secret;
mod units;

use std::path::Path;

pub use condition::Condition;
pub use error::{Diagnostic, Error};
pub use globs::{GlobError, Globs};
pub use key::{KeyHash, generate_key};
pub use locate::{FILE_NAME, locate, user_path};
pub use model::*;
pub use secret::Secret;
pub use units::{Rate, format_duration, parse_duration, parse_size, parse_time};

fn unsupported(path: &Path) -> Error {
    Error::Io { action: "read", path: path.into(), cause: std::io::ErrorKind::Unsupported.into() }
}

impl Config {
    /// Reads and checks the file, and resolves every secret.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        Err(unsupported(path.as_ref()))
    }

    /// As [`Config::load`], for commands that reach no upstream: upstreams' secrets are left out.
    pub fn load_without_upstream_secrets(path: impl AsRef<Path>) -> Result<Self, Error> {
        Err(unsupported(path.as_ref()))
    }

    /// The configured admin token, or else the one generated once into `data_dir`.
    pub fn admin_token(&self) -> Result<Secret, Error> {
        Err(unsupported(&self.path))
    }
}

/// Creates `data_dir` with mode 0700 unless it exists.
pub fn create_data_dir(path: &Path) -> Result<(), Error> {
    Err(unsupported(path))
}

/// Follows the file and everything that it draws on.
#[derive(Debug)]
pub struct Watch(std::path::PathBuf);

impl Watch {
    pub fn new(path: impl AsRef<Path>) -> Self {
        Self(path.as_ref().into())
    }

    /// As [`Config::load`], and notes what was read, whether or not it was valid.
    pub fn load(&mut self) -> Result<Config, Error> {
        Config::load(&self.0)
    }

    /// Whether anything that the last [`Watch::load`] read has changed.
    pub fn changed(&mut self) -> bool {
        false
    }
}
