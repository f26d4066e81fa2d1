//! `toolweir bridge`.

use std::{
    env, io,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, ensure};
use config::{
    Secret,
    clients::{self, KEY_VARIABLE},
};
use upstream::bridge::{self, Bridge};

use crate::{Global, output, runtime::block_on};

#[derive(clap::Args)]
pub struct Args {
    /// The MCP endpoint [default: the configured gateway's]
    #[arg(long)]
    url: Option<String>,
    /// Read the key from this file in place of the variable TOOLWEIR_KEY
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
    /// Check the bridge against a stub on loopback; needs no key, gateway or network
    #[arg(long)]
    self_test: bool,
}

pub fn run(args: Args, global: &Global) -> anyhow::Result<ExitCode> {
    if args.self_test {
        let checks = block_on(async { Ok(bridge::self_test().await?) })?;
        let mut lines =
            checks.iter().map(|check| format!("{}  {}", if check.holds { "ok  " } else { "FAIL" }, check.claim));
        return output::verdict(lines.try_for_each(output::line), checks.iter().all(|check| check.holds));
    }
    let url = super::client::endpoint(args.url.as_deref(), global)?;
    let warn = |text: &str| output::note(format_args!("toolweir bridge: {}", output::plain(text)));
    let bridge =
        Bridge::new(clients::parse_endpoint(&url)?, key(args.key_file.as_deref())?.as_ref(), io::stdout(), warn)?;
    block_on(async { Ok(bridge.run(io::stdin()).await?) })?;
    Ok(ExitCode::SUCCESS)
}

fn key(file: Option<&Path>) -> anyhow::Result<Option<Secret>> {
    if let Some(file) = file {
        return Ok(Some(clients::read_key_file(file)?));
    }
    let Some(key) = env::var_os(KEY_VARIABLE) else { return Ok(None) };
    let key = key.to_str().with_context(|| format!("{KEY_VARIABLE} is not UTF-8"))?;
    ensure!(!key.starts_with("${"), "the client did not fill in {KEY_VARIABLE}: set it where the client starts");
    Ok(Some(Secret::from_text(key)))
}
