//! The secret behind `args_digest` and, unless `audit.signing_key` is set, behind checkpoints.

use std::path::Path;

use crate::{Result, error::PathContext, files};

const FILE: &str = "audit.key";

/// The cluster's secret, or else the one in `data_dir` if there is one.
pub fn load(config: &config::Audit, data_dir: &Path) -> Result<Option<Vec<u8>>> {
    match &config.digest_secret {
        Some(secret) => Ok(Some(secret.expose().into())),
        None => Ok(files::read(&data_dir.join(FILE))?.filter(|secret| !secret.trim_ascii().is_empty())),
    }
}

pub fn load_or_create(config: &config::Audit, data_dir: &Path) -> Result<Vec<u8>> {
    if let Some(secret) = load(config, data_dir)? {
        return Ok(secret);
    }
    let path = data_dir.join(FILE);
    let secret = config::generate_key().at("generate", &path)?.expose().as_bytes().to_vec();
    files::replace(&path, &secret)?;
    Ok(secret)
}
