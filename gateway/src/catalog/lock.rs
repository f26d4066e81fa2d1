//! `toolweir.lock`, and which tools it approves. A tool is checked when it is listed, so a call only reads a flag.

use std::{
    collections::BTreeMap,
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
};

use config::{Config, LockFile, Name, Values};
use foldhash::HashMap;
use policy::manifest::{Digest, Manifest, Unreadable, redact};

#[derive(Debug, thiserror::Error)]
pub enum LockError {
    #[error(transparent)]
    File(#[from] config::Error),
    #[error("{} is damaged: {cause}; restore it, or delete it and run `toolweir manifest approve`", .path.display())]
    Damaged { path: PathBuf, cause: Unreadable },
    #[error("`manifest.required` is set and {} is missing: write it with `toolweir manifest approve`", .0.display())]
    Required(PathBuf),
    #[error("toolweir.lock is gone: restore it, run `toolweir manifest approve`, or restart to serve without one")]
    Gone,
}

/// `None` if there is no lock beside the configuration.
pub fn read_lock(config: &Config) -> Result<Option<Manifest>, LockError> {
    let file = LockFile::beside(&config.path);
    file.read()?.map(|text| parse(file.path(), &text)).transpose()
}

/// As [`read_lock`], but a gateway would not start on what this refuses.
pub fn read_required_lock(config: &Config) -> Result<Option<Manifest>, LockError> {
    match read_lock(config)? {
        None if config.manifest.required => Err(LockError::Required(LockFile::beside(&config.path).path().into())),
        lock => Ok(lock),
    }
}

/// Changes the lock as it is by now, or writes the first. `change` is told whether there is one.
pub fn edit_lock<E: From<LockError> + From<config::Error>>(
    config: &Config,
    change: impl FnOnce(&mut Manifest, bool) -> Result<(), E>,
) -> Result<(), E> {
    let file = LockFile::beside(&config.path);
    file.edit(|text| {
        let mut manifest = text.map(|text| parse(file.path(), text)).transpose()?.unwrap_or_default();
        change(&mut manifest, text.is_some())?;
        Ok(manifest.render())
    })
}

fn parse(path: &Path, text: &str) -> Result<Manifest, LockError> {
    Manifest::parse(text).map_err(|cause| LockError::Damaged { path: path.into(), cause })
}

/// One upstream's approved definitions, by name. `None` where there is no lock, and every tool is served.
pub(crate) type Approved = Option<Arc<HashMap<Box<str>, Digest>>>;

/// The lock that is in force.
#[derive(Default, PartialEq)]
pub(crate) struct Lock {
    upstreams: Option<BTreeMap<Name, Approved>>,
    /// Why nothing is approved.
    pub error: Option<String>,
    /// For replicas to compare. Empty without a usable lock.
    pub digest: String,
}

impl Lock {
    pub fn at_start(config: &Config) -> Result<Self, LockError> {
        Ok(read_required_lock(config)?.as_ref().map(Self::of).unwrap_or_default())
    }

    fn of(manifest: &Manifest) -> Self {
        let digests = |upstream| manifest.tools_of(upstream).map(|tool| (tool.name().into(), tool.digest())).collect();
        let upstreams = manifest.upstreams().map(|upstream| (upstream.into(), Some(Arc::new(digests(upstream)))));
        let approvals: String =
            manifest.tools().map(|(upstream, tool)| format!("{upstream} {}\n", tool.digest())).collect();
        let digest = blake3::hash(approvals.as_bytes()).to_hex()[..16].into();
        Self { upstreams: Some(upstreams.collect()), error: None, digest }
    }

    /// Reads the file again. Losing it must not let every tool through.
    pub fn after(&self, config: &Config) -> Self {
        let error = match read_lock(config) {
            Ok(Some(manifest)) => return Self::of(&manifest),
            Ok(None) if config.manifest.required => LockError::Required(LockFile::beside(&config.path).path().into()),
            Ok(None) if self.is_on() => LockError::Gone,
            Ok(None) => return Self::default(),
            Err(error) => error,
        };
        Self { upstreams: Some(BTreeMap::new()), error: Some(error.to_string()), digest: String::new() }
    }

    pub fn is_on(&self) -> bool {
        self.upstreams.is_some()
    }

    pub fn approved(&self, upstream: &str) -> Approved {
        self.upstreams.as_ref().map(|upstreams| upstreams.get(upstream).cloned().flatten().unwrap_or_default())
    }

    /// How many tools it approves.
    pub fn count(&self) -> usize {
        self.upstreams.iter().flat_map(BTreeMap::values).flatten().map(|tools| tools.len()).sum()
    }

    /// The digest of each approved tool, for the audit log.
    pub fn values(&self) -> Values {
        let mut values = Values::default();
        if self.is_on() {
            values.insert_public("lock", "", &[("usable".into(), self.error.is_none().into())].into_iter().collect());
        }
        for (upstream, tools) in self.upstreams.iter().flatten() {
            let tools = tools.iter().flat_map(|tools| tools.iter());
            let digests = tools.map(|(tool, digest)| (redact(tool).to_string(), digest.to_string().into()));
            values.insert_public("lock", upstream, &digests.collect());
        }
        values
    }
}

impl fmt::Display for Lock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.error, self.is_on()) {
            (Some(_), _) => f.write_str("the lock is unusable, so every tool is withheld"),
            (None, true) => write!(f, "toolweir.lock is in force, with approved tools: {}", self.count()),
            (None, false) => f.write_str("there is no lock, so every tool is served"),
        }
    }
}
