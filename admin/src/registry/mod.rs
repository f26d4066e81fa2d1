//! Upstreams, keys and grants: reading, changing and testing the file's entries as JSON.
//!
//! The admin API, the console and the commands all come here. A [`Registry`] works on the file alone; `live` also
//! puts the change in force and audits it, and has `stored_keys` make those that belong in the store.

mod change;
mod discover;
mod guard;
mod keys;
mod live;
mod login;
mod secrets;
mod shape;
mod stored_keys;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::Arc,
};

pub use config::Settings;
use config::{Config, DenyList, Draft, KeyHash, PartialConfig, Secret, SecretStore, Secrets};
use http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::Semaphore;
pub use upstream::{Probe, Stage, Timings};

pub use self::{
    change::{Applied, Change},
    discover::{Discovered, discover, discover_api},
    keys::DEFAULT_OVERLAP,
    login::{Login, Tester},
    secrets::{literal_or_stored, stored},
    shape::patched,
};
pub(crate) use self::{
    keys::keep_credentials,
    live::{change, check_is_alone, test},
    secrets::named_in as secrets_named_in,
};
use crate::{Problem, problem::blocking};

/// The kinds of entry that the registry changes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Upstream,
    Key,
    Grant,
}

impl Kind {
    /// Its table in the file, and its path in the API.
    pub fn section(self) -> &'static str {
        match self {
            Self::Upstream => "upstreams",
            Self::Key => "keys",
            Self::Grant => "grants",
        }
    }

    /// The word for one entry in a message, such as `key`.
    pub fn noun(self) -> &'static str {
        self.section().trim_end_matches('s')
    }
}

/// An entry's table with its `name`, and a key's `status` and `kept_in`. It holds no secret: a stored one reads
/// `{"secret": name, "configured": bool}`, and a literal `{"hidden": pointer, "configured": true, "shown": text}`.
/// Both can be written back as they are.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ConfigEntry(pub Settings);

impl ConfigEntry {
    /// The name of the entry's table in the file.
    pub fn name(&self) -> &str {
        self.get("name").as_str().unwrap_or_default()
    }

    /// The value of `setting`, or null if it is not set.
    pub fn get(&self, setting: &str) -> &Value {
        self.0.get(setting).unwrap_or(&Value::Null)
    }

    /// The entry's `ETag`, with its quotes. No secret goes into it: writing back what was read keeps whichever secret
    /// is current.
    pub fn etag(&self) -> String {
        let digest = KeyHash::of(Value::from(self.0.clone()).to_string()).to_string();
        format!("\"{}\"", &digest["sha256:".len()..][..16])
    }

    /// The entry as a TOML table, ready to paste into the file.
    pub fn to_toml(&self, kind: Kind) -> Result<String, config::Error> {
        let mut draft = Draft::default();
        let mut settings = self.0.clone();
        settings.remove("name");
        draft.set(kind.section(), self.name(), &settings)?;
        Ok(draft.document.to_string())
    }
}

/// The entries of one configuration file. Apart from [`Registry::test`], its functions block.
#[derive(Debug, Clone)]
pub struct Registry {
    path: PathBuf,
    data_dir: PathBuf,
    allow_exec: bool,
    secrets: Secrets,
    limits: config::Limits,
    /// The configuration in force, for a gateway whose store may hold keys too.
    with_store: Option<Arc<Config>>,
}

impl Registry {
    /// Opens the file at `path` for a command, whose user could as well edit the file, but may lack the gateway's
    /// variables.
    pub fn at(path: &Path) -> Result<Self, Problem> {
        let data_dir = PartialConfig::read(path)?.data_dir()?;
        Ok(Self {
            path: path.into(),
            data_dir,
            allow_exec: true,
            secrets: Secrets::Optional,
            limits: Default::default(),
            with_store: None,
        })
    }

    /// Opens the file of the gateway that runs on `config`, under its `admin.allow_exec`.
    pub(crate) fn of(config: &Arc<Config>) -> Self {
        Self {
            path: config.path.clone(),
            data_dir: config.server.data_dir.clone(),
            allow_exec: config.admin.allow_exec,
            secrets: Secrets::Required,
            limits: config.limits,
            with_store: config.store.url.is_some().then(|| config.clone()),
        }
    }

    /// All entries of one kind, sorted by name.
    pub fn list(&self, kind: Kind) -> Result<Vec<ConfigEntry>, Problem> {
        let draft = Draft::read(&self.path)?;
        let renderer = self.renderer(kind)?;
        let mut entries: Vec<_> =
            draft.entries(kind.section()).map(|(name, saved)| renderer.show(name, saved)).collect();
        if kind == Kind::Key {
            entries.extend(self.stored_keys()?.map(|(name, saved)| self.show_stored(&renderer, name, saved.clone())));
        }
        entries.sort_by(|a, b| a.name().cmp(b.name()));
        Ok(entries)
    }

    /// One entry. If there is none, the problem suggests a similar name.
    pub fn get(&self, kind: Kind, name: &str) -> Result<ConfigEntry, Problem> {
        let renderer = self.renderer(kind)?;
        match saved(&Draft::read(&self.path)?, kind, name) {
            Err(missing) if kind == Kind::Key => {
                let (_, saved) = self.stored_keys()?.find(|(stored, _)| *stored == name).ok_or(missing)?;
                Ok(self.show_stored(&renderer, name, saved.clone()))
            }
            saved => Ok(renderer.show(name, saved?)),
        }
    }

    /// Tests the saved upstream, even if it is disabled, or else `unsaved` in its place. Nothing is written.
    /// An upstream that fails is a [`Probe`] that is not `ok`; a problem means that nothing was tried.
    pub async fn test(&self, name: &str, unsaved: Option<Settings>, tester: Tester) -> Result<Probe, Problem> {
        static TESTS: Semaphore = Semaphore::const_new(16);
        let busy = |_| Problem::new(StatusCode::TOO_MANY_REQUESTS, "16 connection tests are running: try again soon");
        let _turn = TESTS.try_acquire().map_err(busy)?;
        let name = name.to_owned();
        let prepare = move |registry: &Self| {
            let upstream = registry.candidate(&name, unsaved)?;
            Ok((registry.acting(&upstream, tester)?, upstream))
        };
        let (acting, upstream) = self.off_thread(prepare).await?;
        Ok(upstream::probe(upstream, &self.limits, &acting).await)
    }

    /// Runs a blocking function, such as [`Registry::list`], where it holds up no other request.
    pub(crate) async fn off_thread<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T, Problem> + Send + 'static,
    ) -> Result<T, Problem> {
        let registry = self.clone();
        blocking(move || work(&registry)).await
    }

    fn renderer(&self, kind: Kind) -> Result<EntryRenderer, Problem> {
        let mut renderer = EntryRenderer { kind, stored: BTreeMap::new(), revoked: BTreeSet::new(), kept_in: None };
        match kind {
            Kind::Upstream => renderer.stored = SecretStore::new(&self.data_dir).read()?,
            Kind::Key => {
                renderer.revoked = DenyList::new(&self.data_dir).read()?;
                renderer.revoked.extend(self.with_store.iter().flat_map(|config| &config.revoked));
                renderer.kept_in = self.with_store.is_some().then_some("file");
            }
            Kind::Grant => {}
        }
        Ok(renderer)
    }
}

/// What it takes to mask the entries of one kind, and to tell their status.
struct EntryRenderer {
    kind: Kind,
    stored: BTreeMap<String, Secret>,
    revoked: BTreeSet<KeyHash>,
    /// Where these keys are, if they could be in either the file or the store.
    kept_in: Option<&'static str>,
}

impl EntryRenderer {
    fn show(&self, name: &str, mut settings: Settings) -> ConfigEntry {
        match self.kind {
            Kind::Upstream => secrets::mask(&mut settings, &self.stored),
            Kind::Key => keys::show(&mut settings, &self.revoked),
            Kind::Grant => {}
        }
        settings.extend(self.kept_in.map(|place| ("kept_in".into(), place.into())));
        settings.insert("name".into(), name.into());
        ConfigEntry(settings)
    }
}

fn saved(draft: &Draft, kind: Kind, name: &str) -> Result<Settings, Problem> {
    draft.entry(kind.section(), name).ok_or_else(|| {
        let help = config::name_hint(name, draft.entries(kind.section()).map(|(name, _)| name));
        // A key itself is easily given in place of its name.
        let named = if name.starts_with("tw_") { "of that name".into() } else { format!("named `{name}`") };
        Problem::not_found(format_args!("there is no {} {named}{help}", kind.noun()))
    })
}
