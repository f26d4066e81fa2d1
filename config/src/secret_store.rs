//! The secrets that toolweir keeps in `data_dir`.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use crate::{
    Config, Error, Secret,
    files::{self, Locked},
    key, names,
    store::Store,
};

const SEALING_SECRET_FILE: &str = "sealing-secret";
const ADMIN_TOKEN_FILE: &str = "admin-token";

/// The values behind `{ secret = "name" }`.
#[derive(Debug, Clone)]
pub struct SecretStore(Store);

impl SecretStore {
    /// The longest value, in bytes.
    pub const MAX_VALUE: usize = 64 << 10;

    /// The store in `data_dir`. Nothing is read yet.
    pub fn new(data_dir: &Path) -> Self {
        Self(Store::new(data_dir, "secrets.json"))
    }

    /// Where the secrets are kept. The file may not exist.
    pub fn path(&self) -> PathBuf {
        self.0.path()
    }

    /// Every secret by name. A missing file is an empty store.
    pub fn read(&self) -> Result<BTreeMap<String, Secret>, Error> {
        Ok(self.0.read()?.into_iter().map(|(name, value)| (name, Secret::new(value))).collect())
    }

    /// Stores one secret, in place of any with that name.
    pub fn set(&self, name: &str, value: &Secret) -> Result<(), Error> {
        self.set_all(&[(name.into(), value.clone())].into())
    }

    /// Stores all of `secrets`, or none if a name or a value is not allowed.
    pub fn set_all(&self, secrets: &BTreeMap<String, Secret>) -> Result<(), Error> {
        self.set_all_for(secrets, || Ok(()))
    }

    /// Stores `secrets` and then runs `step`. If that fails, the old values are put back.
    pub(crate) fn set_all_for(
        &self,
        secrets: &BTreeMap<String, Secret>,
        step: impl FnOnce() -> Result<(), Error>,
    ) -> Result<(), Error> {
        if secrets.is_empty() {
            return step();
        }
        Self::check(secrets)?;
        let replaced: Vec<_> = self.0.update(|entries| {
            Ok(secrets
                .iter()
                .map(|(name, value)| (name, entries.insert(name.clone(), value.expose().into())))
                .collect())
        })?;
        let Err(error) = step() else { return Ok(()) };
        self.0.update(|entries| {
            entries.retain(|name, _| !secrets.contains_key(name));
            entries.extend(replaced.into_iter().filter_map(|(name, old)| Some((name.clone(), old?))));
            Ok(())
        })?;
        Err(error)
    }

    pub(crate) fn check(secrets: &BTreeMap<String, Secret>) -> Result<(), Error> {
        for (name, value) in secrets {
            names::check_entry(name).map_err(|rule| Error::Refused(format!("a secret's name {rule}")))?;
            if !(1..=Self::MAX_VALUE).contains(&value.expose().len()) {
                return Err(Error::Refused("a secret cannot be empty or longer than 64 KiB".into()));
            }
        }
        Ok(())
    }

    /// Removes one secret. A name that is not stored is an error.
    pub fn remove(&self, name: &str) -> Result<(), Error> {
        let missing = || Error::Missing(format!("there is no secret named `{name}`"));
        self.0.update(|entries| entries.remove(name).map(drop).ok_or_else(missing))
    }
}

impl Config {
    /// The configured admin token, or else the one generated once into `data_dir`.
    pub fn admin_token(&self) -> Result<Secret, Error> {
        if let Some(token) = &self.admin.token {
            return Ok(token.clone());
        }
        if let Some(cause) = &self.admin.unresolved_token {
            return Err(Error::Invalid(vec![cause.clone()]));
        }
        self.generated(ADMIN_TOKEN_FILE, "twa_")
    }

    /// What seals the sessions and other state that clients hold: the cluster's secret, or else one generated once
    /// into `data_dir`.
    pub fn sealing_secret(&self) -> Result<Secret, Error> {
        self.cluster.as_ref().map_or_else(|| self.generated(SEALING_SECRET_FILE, "tws_"), |it| Ok(it.secret.clone()))
    }

    /// The sealing secret that `data_dir` has from a time without `[cluster]`, if any.
    pub fn generated_sealing_secret(&self) -> Option<Secret> {
        let text = files::read_text(&self.server.data_dir.join(SEALING_SECRET_FILE)).ok()?;
        Some(Secret::from_text(&text)).filter(|secret| !secret.expose().is_empty())
    }

    fn generated(&self, name: &str, prefix: &str) -> Result<Secret, Error> {
        let path = self.server.data_dir.join(name);
        let stored = |text: String| Some(Secret::from_text(&text)).filter(|secret| !secret.expose().is_empty());
        if let Some(secret) = stored(files::read_or_empty(&path)?) {
            return Ok(secret);
        }
        let file = Locked::private(&self.server.data_dir, name)?;
        if let Some(secret) = stored(file.read()?) {
            return Ok(secret);
        }
        let secret = key::generate(prefix).map_err(Error::io("generate", &path))?;
        file.replace(&format!("{}\n", secret.expose()))?;
        Ok(secret)
    }

    /// Where a generated admin token is kept.
    pub fn admin_token_path(&self) -> PathBuf {
        self.server.data_dir.join(ADMIN_TOKEN_FILE)
    }
}
