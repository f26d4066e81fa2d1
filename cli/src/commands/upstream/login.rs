//! `toolweir upstream login` and `logout`.

use std::{process::ExitCode, time::Duration};

use admin::registry::{Login, Registry};
use anyhow::Context;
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
    let registry = Registry::at(&global.config_path()?)?;
    let Login { upstream, change, config, store } =
        registry.login(&name).with_context(|| format!("cannot sign in to `{name}`"))?;
    runtime::block_on(async {
        let sign_in =
            SignIn::begin(&config, &upstream, store).await.with_context(|| format!("cannot sign in to `{name}`"))?;
        output::note(format_args!("Open this URL in a browser that can reach {}:", sign_in.redirect_uri));
        output::line(&sign_in.url)?;
        match tokio::time::timeout(timeout, sign_in.finish()).await {
            Ok(Ok(can_refresh)) => {
                let added = change.map(|change| registry.apply(change)).transpose();
                added.with_context(|| format!("signed in, but `oauth = {{}}` has yet to be added to `{name}`"))?;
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

pub fn logout(name: &str, global: &Global) -> anyhow::Result<ExitCode> {
    let registry = Registry::at(&global.config_path()?)?;
    runtime::block_on(async { Ok(registry.logout(name).await?) })?;
    output::note(format_args!("Signed out of `{name}`."));
    Ok(ExitCode::SUCCESS)
}
