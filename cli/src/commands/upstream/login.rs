//! `toolweir upstream login` and `logout`.

use std::{path::Path, process::ExitCode, sync::Arc, time::Duration};

use admin::registry::{Change, Kind, Registry, Settings};
use anyhow::{Context, ensure};
use config::{Config, Draft, LoginStore, Transport};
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
    let (upstream, adds_oauth) = prepare(&path, &name)?;
    runtime::block_on(async {
        let sign_in = SignIn::begin(&upstream).await.with_context(|| format!("cannot sign in to `{name}`"))?;
        output::note(format_args!("Open this URL in a browser that can reach {}:", sign_in.redirect_uri));
        output::line(&sign_in.url)?;
        match tokio::time::timeout(timeout, sign_in.finish()).await {
            Ok(Ok(can_refresh)) => {
                // Only now, so that a sign-in that fails leaves the upstream as it was.
                if adds_oauth {
                    let patch = Settings::from_iter([empty_oauth()]);
                    let change = Change::Patch { kind: Kind::Upstream, name: name.clone(), patch, if_match: None };
                    let added = Registry::at(&path).and_then(|registry| registry.apply(change));
                    added.with_context(|| format!("signed in, but `oauth = {{}}` has yet to be added to `{name}`"))?;
                }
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

/// The upstream as it is signed in to, and whether that took an `oauth` that the file lacks.
fn prepare(path: &Path, name: &str) -> anyhow::Result<(Arc<config::Upstream>, bool)> {
    let config = Config::load_without_upstream_secrets(path)?;
    let upstream = config.upstreams.get(name).with_context(|| format!("there is no upstream named `{name}`"))?;
    let adds_oauth = match &upstream.transport {
        Transport::Http(http) if http.oauth.as_ref().is_none_or(|oauth| oauth.is_incomplete) => http.oauth.is_none(),
        _ => return Ok((upstream.clone(), false)),
    };
    // Other upstreams' secrets need not be at hand in this shell, but this one's must.
    let draft = Draft::read(path)?;
    let mut settings = draft.entry(Kind::Upstream.section(), name).unwrap_or_default();
    settings.remove("enabled");
    settings.extend(adds_oauth.then(empty_oauth));
    let upstream = draft.resolve_upstream(path, name, &settings);
    Ok((upstream.with_context(|| format!("cannot sign in to `{name}`"))?, adds_oauth))
}

fn empty_oauth() -> (String, serde_json::Value) {
    ("oauth".into(), Settings::new().into())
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
