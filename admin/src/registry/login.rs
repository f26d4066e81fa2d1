//! The file's part in signing in to an upstream that uses OAuth, and out of it.

use std::sync::Arc;

use config::{Config, Draft, LoginStore, Transport};
use serde_json::Value;

use super::{Change, Kind, Registry, Settings, saved};
use crate::Problem;

/// What a sign-in to an upstream needs from the file, and changes in it.
pub struct Login {
    /// The upstream to sign in to, with its secrets resolved.
    pub upstream: Arc<config::Upstream>,
    /// What the file needs once the sign-in has worked. One that fails leaves the upstream as it was.
    pub change: Option<Change>,
}

impl Registry {
    /// Prepares a sign-in to the upstream `name`. Nothing is written.
    pub fn login(&self, name: &str) -> Result<Login, Problem> {
        let kind = Kind::Upstream;
        let draft = Draft::read(&self.path)?;
        let mut settings = saved(&draft, kind, name)?;
        let config = Config::load_without_upstream_secrets(&self.path)?;
        if let Some(upstream) = config.upstreams.get(name)
            && !matches!(&upstream.transport, Transport::Http(http) if http.oauth.as_ref().is_none_or(|it| it.is_incomplete))
        {
            return Ok(Login { upstream: upstream.clone(), change: None });
        }
        let patch = Settings::from_iter([("oauth".into(), Value::from(Settings::new()))]);
        let patch = Some(patch).filter(|_| !settings.contains_key("oauth"));
        settings.remove("enabled");
        settings.extend(patch.clone().unwrap_or_default());
        Ok(Login {
            // Other upstreams' secrets need not be at hand in this shell, but this one's must.
            upstream: draft.resolve_upstream(&self.path, name, &settings)?,
            change: patch.map(|patch| Change::Patch { kind, name: name.into(), patch, if_match: None }),
        })
    }

    /// Forgets an upstream's sign-in, even if the file no longer has that upstream.
    pub fn logout(&self, name: &str) -> Result<(), Problem> {
        let logins = LoginStore::new(&self.data_dir, name);
        if name.contains('/') || matches!(logins.read(), Ok(None)) {
            return Err(Problem::not_found(format_args!("nobody is signed in to `{name}`")));
        }
        Ok(logins.lock()?.save(None)?)
    }
}
