//! Finding the running gateway that a command is about.

use std::path::{Path, PathBuf};

use admin::{Client, Endpoints};
use anyhow::Context;
use config::{Config, PartialConfig, Secret};

use crate::Global;

const TOKEN_VARIABLE: &str = "TOOLWEIR_ADMIN_TOKEN";

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Remote gateway")]
pub struct AdminArgs {
    /// The admin listener of a gateway elsewhere; its token comes from TOOLWEIR_ADMIN_TOKEN or --token-file
    #[arg(long, global = true, env = "TOOLWEIR_ADMIN_URL", hide_env_values = true, value_name = "URL")]
    admin_url: Option<String>,
    /// A file that holds the admin or viewer token
    #[arg(long, global = true, value_name = "FILE")]
    token_file: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
#[error("no gateway is running on {}: start it with `toolweir serve`, or give the URL of one elsewhere", .0.display())]
pub struct NotRunning(PathBuf);

impl AdminArgs {
    /// A client of `--admin-url`, or else of the gateway that runs on the configuration.
    pub fn client(&self, global: &Global) -> anyhow::Result<Client> {
        if let Some(client) = self.remote()? {
            return Ok(client);
        }
        let path = global.config_path()?;
        let endpoints = endpoints(&path)?;
        let token = match &self.token_file {
            Some(file) => read_secret(file)?,
            None => configured_token(&path).or_else(|error| variable(TOKEN_VARIABLE).ok_or(error))?,
        };
        Ok(Client::local(&endpoints, &token)?)
    }

    /// A client of `--admin-url`, if that is given. The configuration's own token is never sent there.
    pub fn remote(&self) -> anyhow::Result<Option<Client>> {
        let Some(url) = self.admin_url.as_deref().filter(|url| !url.is_empty()) else { return Ok(None) };
        let token = secret(self.token_file.as_deref(), TOKEN_VARIABLE)?;
        let token =
            token.with_context(|| format!("--admin-url needs a token: set {TOKEN_VARIABLE}, or --token-file"))?;
        Ok(Some(Client::new(url, &token)?))
    }
}

/// The addresses of the gateway that runs on this configuration. Like that gateway, it works while the file is invalid.
pub fn endpoints(config_path: &Path) -> anyhow::Result<Endpoints> {
    let data_dir = PartialConfig::read(config_path)?.data_dir()?;
    let found = Endpoints::find(&data_dir).with_context(|| format!("cannot read {}", data_dir.display()))?;
    Ok(found.ok_or_else(|| NotRunning(config_path.into()))?)
}

/// The MCP endpoint of the gateway that runs on the configuration.
pub fn local_gateway_url(global: &Global) -> anyhow::Result<String> {
    let path = global.config_path()?;
    let bound = endpoints(&path)?.mcp;
    // A certificate is for the public name, and seldom for the address.
    let public = || Config::load_without_upstream_secrets(&path).ok()?.server.public_url;
    Ok(bound.starts_with("https:").then(public).flatten().map_or(bound, |url| url.to_string()))
}

fn configured_token(config_path: &Path) -> anyhow::Result<Secret> {
    let invalid = match Config::load_without_upstream_secrets(config_path) {
        Ok(config) => return Ok(config.admin_token()?),
        Err(invalid) => invalid,
    };
    // The file is invalid, so fall back on the token in `data_dir`: a bad edit must not keep an operator from `fault
    // clear`.
    let server = config::Server { data_dir: PartialConfig::read(config_path)?.data_dir()?, ..Default::default() };
    read_secret(&Config { server, ..Config::default() }.admin_token_path()).map_err(|_| invalid.into())
}

/// Reads a secret from `file`, or without one from the variable `name`.
pub fn secret(file: Option<&Path>, name: &str) -> anyhow::Result<Option<Secret>> {
    file.map_or_else(|| Ok(variable(name)), |file| read_secret(file).map(Some))
}

fn variable(name: &str) -> Option<Secret> {
    std::env::var(name).ok().map(|text| Secret::new(text.trim())).filter(|secret| !secret.expose().is_empty())
}

fn read_secret(file: &Path) -> anyhow::Result<Secret> {
    // The error does not name the file: a name that leads to no file may well be the secret itself.
    let text = config::read_text(file).context("cannot read the file that should hold the key or token")?;
    let secret = Secret::new(text.trim());
    anyhow::ensure!(!secret.expose().is_empty(), "{} is empty", file.display());
    Ok(secret)
}
