//! The file's part in signing in to an upstream that uses OAuth and out of it, and in testing one under an account.

use std::sync::Arc;

use config::{Config, Draft, Transport};
use serde_json::Value;
use store::Store;
use upstream::{AccountBook, Acting, StoredAccount};

use super::{Change, Kind, Registry, Settings, saved};
use crate::Problem;

/// What a sign-in to an upstream needs from the file, and changes in it.
pub struct Login {
    /// The upstream to sign in to, with its secrets resolved.
    pub upstream: Arc<config::Upstream>,
    /// What the file needs once the sign-in has worked. One that fails leaves the upstream as it was.
    pub change: Option<Change>,
    pub config: Config,
    /// Where the tokens go.
    pub store: Store,
}

/// Who tests an upstream.
pub enum Tester {
    /// A running gateway, with its configuration and its store.
    Gateway(Arc<Config>, Store),
    /// A command. At a personal upstream it acts as this person or key.
    Command { acting_as: Option<String> },
}

impl Registry {
    /// Prepares a sign-in to the upstream `name`. Nothing is written.
    pub fn login(&self, name: &str) -> Result<Login, Problem> {
        let kind = Kind::Upstream;
        let draft = Draft::read(&self.path)?;
        let mut settings = saved(&draft, kind, name)?;
        let config = Config::load_without_upstream_secrets(&self.path)?;
        let store = shared_store(&config)?;
        if let Some(upstream) = config.upstreams.get(name)
            && !matches!(&upstream.transport, Transport::Http(http) if http.oauth.as_ref().is_none_or(|it| it.is_incomplete))
        {
            return Ok(Login { upstream: upstream.clone(), change: None, config, store });
        }
        let patch = Settings::from_iter([("oauth".into(), Value::from(Settings::new()))]);
        let patch = Some(patch).filter(|_| !settings.contains_key("oauth"));
        settings.remove("enabled");
        settings.extend(patch.clone().unwrap_or_default());
        Ok(Login {
            // Other upstreams' secrets need not be at hand in this shell, but this one's must.
            upstream: draft.resolve_upstream(&self.path, name, &settings)?,
            change: patch.map(|patch| Change::Patch { kind, name: name.into(), patch, if_match: None }),
            config,
            store,
        })
    }

    /// Forgets an upstream's sign-in, even if the file no longer has that upstream.
    pub async fn logout(&self, name: &str) -> Result<(), Problem> {
        let store = shared_store(&Config::load_without_upstream_secrets(&self.path)?)?;
        let was_signed_in = !name.contains('/')
            && StoredAccount::sign_out(&store, &self.data_dir, name).await.map_err(Problem::unavailable)?;
        was_signed_in.then_some(()).ok_or_else(|| Problem::not_found(format_args!("nobody is signed in to `{name}`")))
    }

    /// The rest of the file is read only if the test needs an account, so that others work while it has a mistake.
    pub(super) fn acting(&self, upstream: &Arc<config::Upstream>, tester: Tester) -> Result<Acting, Problem> {
        match tester {
            Tester::Gateway(config, store) => {
                Ok(Acting { book: AccountBook::new(&config, upstream, &store), caller: None })
            }
            Tester::Command { acting_as: Some(_) } if !upstream.is_personal() => {
                Err(Problem::bad_request(format_args!("all callers reach `{}` alike: leave out --as", upstream.name)))
            }
            Tester::Command { acting_as: None } if !upstream.has_own_login() => Ok(Acting::default()),
            Tester::Command { acting_as } => {
                let config = Config::load_without_upstream_secrets(&self.path)?;
                Acting::new(&config, upstream, acting_as.as_deref()).map_err(Problem::bad_request)
            }
        }
    }
}

/// The store that every gateway on this configuration reads.
fn shared_store(config: &Config) -> Result<Store, Problem> {
    if config.cluster.is_some() && config.store.url.is_none() && !config.store.is_incomplete {
        return Err(Problem::conflict("a cluster keeps its sign-ins in PostgreSQL: set `store.url` first"));
    }
    Store::new(config).map_err(Problem::bad_request)
}
