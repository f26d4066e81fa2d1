//! `toolweir upstream login` and `logout`.

use std::{process::ExitCode, time::Duration};

use anyhow::{Context, ensure};
use config::{Config, LoginStore, Transport};
use upstream::oauth::SignIn;

use crate::{Global, output, runtime};

#[derive(clap::Args)]
pub struct Args {
    name: String,
    /// How long to wait for the browser
    #[arg(long, default_value = "10m", value_parser = config::parse_duration)]
    timeout: Duration,
}

pub fn login(Args { name, timeout }: Args, global: &Global) -> anyhow::Result<ExitCode> {
    let path = global.config_path()?;
    let mut config = Config::load_without_upstream_secrets(&path)?;
    // Other upstreams' secrets need not be at hand in this shell, but this client's must.
    if config.upstreams.get(&*name).is_some_and(|upstream| lacks_its_secret(upstream)) {
        config = Config::load(&path)?;
    }
    let upstream = config.upstreams.get(&*name).with_context(|| format!("there is no upstream named `{name}`"))?;
    runtime::block_on(async {
        let sign_in = SignIn::begin(upstream).await.with_context(|| format!("cannot sign in to `{name}`"))?;
        output::note(format_args!("Open this URL in a browser that can reach {}:", sign_in.redirect_uri));
        output::line(&sign_in.url)?;
        match tokio::time::timeout(timeout, sign_in.finish()).await {
            Ok(Ok(can_refresh)) => {
                output::note(format_args!("Signed in to `{name}`. A running gateway takes it up by itself."));
                if !can_refresh {
                    output::note(
                        "The issuer gave no refresh token, so you will have to sign in again when this one ends.",
                    );
                }
                return Ok(ExitCode::SUCCESS);
            }
            Ok(Err(error)) => output::note(format_args!("Not signed in: {error}")),
            Err(_) => output::note(format_args!("Not signed in: no answer in {}", config::format_duration(timeout))),
        }
        Ok(ExitCode::FAILURE)
    })
}

fn lacks_its_secret(upstream: &config::Upstream) -> bool {
    matches!(&upstream.transport, Transport::Http(http) if http.oauth.as_ref().is_some_and(|oauth| oauth.is_incomplete))
}

/// Also for an upstream that the file no longer has.
pub fn logout(name: &str, global: &Global) -> anyhow::Result<ExitCode> {
    let logins = LoginStore::new(&config::Salvage::read(global.config_path()?)?.data_dir()?, name);
    let is_stored = !name.contains('/') && !matches!(logins.read(), Ok(None));
    ensure!(is_stored, "nobody is signed in to `{name}`");
    logins.lock()?.save(None)?;
    output::note(format_args!("Signed out of `{name}`."));
    Ok(ExitCode::SUCCESS)
}
