//! `toolweir restore`. It unpacks and checks everything first, deletes nothing, and can be run again after a failure.

use std::{
    fs::{self, DirBuilder, File, OpenOptions},
    io::{self, Read},
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, chown},
    path::{Path, PathBuf},
};

use audit::snapshot;
use config::{Config, DenyList, Draft, LockFile, PartialConfig};
use jiff::Timestamp;
use store::{SealedRecord, Store};
use tempfile::TempDir;

use super::{
    Error, Part,
    archive::{self, CONFIG, DATA, LOCK, Origin, STORE},
    parts_in,
};
use crate::registry::keep_credentials;

#[derive(Clone, Copy)]
pub struct Options {
    /// Leave `toolweir.toml` and `toolweir.lock` as they are.
    pub keep_config: bool,
    /// Set the target's audit log aside, even if it has rows.
    pub replace_audit_log: bool,
}

pub struct Restored {
    pub origin: Origin,
    pub data_dir: PathBuf,
    /// Whether the target's own audit log stayed.
    pub kept_log: bool,
    /// Whether the target's own store stayed, and the backup's records were left out.
    pub kept_store: bool,
    /// Keys that the target's file did not have, and that now work.
    pub returned_keys: Vec<String>,
    /// The folder with the files that were replaced, if there were any.
    pub set_aside: Option<PathBuf>,
}

/// Restores a backup for the configuration at `path`, which need not exist.
pub async fn restore(input: impl Read, path: &Path, options: Options) -> Result<Restored, Error> {
    let own = (options.keep_config || path.exists()).then(|| PartialConfig::read(path)).transpose()?;
    let own_data_dir = own.as_ref().map(PartialConfig::data_dir).transpose()?;
    let (mut text, mut lock, mut records, mut target) = (String::new(), None, Vec::<SealedRecord>::new(), None);
    let origin = archive::read(input, |name, contents| {
        match (name, &target) {
            (CONFIG, None) => {
                text = archive::read_text(contents)?;
                let kept = own_data_dir.clone().filter(|_| options.keep_config);
                let data_dir = kept.map_or_else(|| PartialConfig::of(path, &text)?.data_dir(), Ok)?;
                target = Some(Target::open(data_dir, own_data_dir.as_deref())?);
            }
            (LOCK, _) => lock = Some(archive::read_text(contents)?),
            (STORE, _) => records = serde_json::from_reader(io::BufReader::new(contents)).map_err(archive::damaged)?,
            (_, Some(target)) if let Some(name) = name.strip_prefix(DATA).filter(|it| Part::of(it).is_some()) => {
                target.stage(name, contents)?;
            }
            _ => return Err(archive::damaged(format!("it should not hold {name:?}"))),
        }
        Ok(())
    })?;
    let target = target.ok_or_else(|| archive::damaged("it has no configuration"))?;
    let data_dir = &target.data_dir;
    let kept_log = !options.replace_audit_log
        && snapshot::holds_rows(data_dir).map_err(|error| {
            Error::Refused(format!("{error}; to put the backup's log in its place, add --replace-audit-log"))
        })?;
    if !kept_log && let Some(note) = snapshot::end_tree(target.staged.path())? {
        target.give_to_owner(&note);
    }

    // Revocations come first, so that a restore which stops halfway has revived nothing.
    let deny_list = DenyList::new(data_dir);
    for folder in own_data_dir.iter().map(PathBuf::as_path).chain([target.staged.path()]) {
        deny_list.join(&DenyList::new(folder))?;
    }
    deny_list.extend(own.iter().flat_map(PartialConfig::revoked))?;

    let own_keys = own.as_ref().map(PartialConfig::key_names);
    if !options.keep_config {
        target.replace_text(path, &with_newer_credentials(path, &text)?)?;
        lock.iter().try_for_each(|lock| target.replace_text(LockFile::beside(path).path(), lock))?;
    }
    if !kept_log {
        let mut old = parts_in(data_dir)?.into_iter().filter(|(_, part)| *part == Part::Log);
        old.try_for_each(|(name, _)| target.set_aside(&data_dir.join(&name), &name))?;
    }
    target.put_in_place(|name, part| match part {
        Part::Log => !kept_log,
        Part::Revocations => false,
        Part::SealingSecret | Part::Credential => !data_dir.join(name).exists(),
        Part::Other => true,
    })?;

    let unfinished =
        |error: Error| Error::Refused(format!("{error}\nThe store is not restored yet: mend that, and restore again."));
    let config = Config::load_without_upstream_secrets(path).map_err(|error| unfinished(error.into()))?;
    let kept_store = !records.is_empty() && !restore_store(&config, &target, &records).await.map_err(unfinished)?;
    let is_new = |name: &str| own_keys.as_ref().is_some_and(|own| !own.contains(name));
    let returned = config.keys.values().filter(|key| is_new(&key.name) && !config.revoked.contains(&key.hash));
    Ok(Restored {
        origin,
        data_dir: data_dir.clone(),
        kept_log,
        kept_store,
        returned_keys: returned.map(|key| key.name.to_string()).collect(),
        set_aside: target.aside.exists().then(|| target.aside.clone()),
    })
}

/// A store that is in use knows of every sign-out since the backup, so only an unused one is filled.
async fn restore_store(config: &Config, target: &Target, records: &[SealedRecord]) -> Result<bool, Error> {
    let store = Store::new(config)?;
    let is_vacant = store.is_vacant().await?;
    if is_vacant {
        target.put_in_place(|_, part| part == Part::SealingSecret)?;
        store.fill(records).await?;
    }
    Ok(is_vacant)
}

/// The backup's configuration, in which a key that has been rotated since stays rotated.
fn with_newer_credentials(path: &Path, text: &str) -> Result<String, Error> {
    let Ok(own) = Draft::read(path) else { return Ok(text.into()) };
    let mut draft = Draft::parse(path, text)?;
    let mut is_changed = false;
    for (name, newer) in own.entries("keys").filter(|(_, key)| key.contains_key("hash")) {
        if let Some(mut key) = draft.entry("keys", name).filter(|key| key.get("hash") != newer.get("hash")) {
            keep_credentials(&mut key, &newer);
            draft.set("keys", name, &key)?;
            is_changed = true;
        }
    }
    Ok(if is_changed { draft.document.to_string() } else { text.into() })
}

/// The `data_dir` to restore into.
struct Target {
    data_dir: PathBuf,
    /// Within `data_dir`, so that a rename puts a file in place.
    staged: TempDir,
    aside: PathBuf,
    _locks: Vec<File>,
}

impl Target {
    /// `earlier` is the `data_dir` of the configuration that is being replaced.
    fn open(data_dir: PathBuf, earlier: Option<&Path>) -> Result<Self, Error> {
        config::create_data_dir(&data_dir)?;
        let folders = earlier.filter(|it| **it != data_dir && it.exists()).into_iter().chain([&*data_dir]);
        let locks = folders.map(snapshot::exclude_gateway).collect::<Result<_, _>>().map_err(|error| match error {
            audit::Error::Locked(folder) => {
                Error::Refused(format!("a gateway is running on {}: stop it, then restore", folder.display()))
            }
            error => error.into(),
        })?;
        let staged = tempfile::Builder::new().prefix(".toolweir-restore-").tempdir_in(&data_dir);
        Ok(Self {
            staged: staged.map_err(Error::io("write to", &data_dir))?,
            aside: data_dir.join(Timestamp::now().strftime("before-restore-%Y%m%dT%H%M%S%.3fZ").to_string()),
            data_dir,
            _locks: locks,
        })
    }

    fn stage(&self, name: &str, contents: &mut dyn Read) -> Result<(), Error> {
        let path = self.staged.path().join(name);
        let mut write = || {
            self.create_folder_of(&path)?;
            let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path)?;
            let mut file = io::BufWriter::with_capacity(1 << 20, file);
            io::copy(contents, &mut file)?;
            self.give_to_owner(&path);
            file.into_inner()?.sync_all()
        };
        write().map_err(Error::io("unpack into", &self.data_dir))
    }

    fn put_in_place(&self, is_wanted: impl Fn(&str, Part) -> bool) -> Result<(), Error> {
        for (name, _) in parts_in(self.staged.path())?.into_iter().filter(|(name, part)| is_wanted(name, *part)) {
            let (staged, path) = (self.staged.path().join(&name), self.data_dir.join(&name));
            if fs::read(&path).is_ok_and(|old| fs::read(&staged).is_ok_and(|new| new == old)) {
                continue;
            }
            self.set_aside(&path, &name)?;
            self.rename(&staged, &path).map_err(Error::io("replace", &path))?;
        }
        Ok(())
    }

    fn set_aside(&self, path: &Path, name: &str) -> Result<(), Error> {
        if path.exists() { self.rename(path, &self.aside.join(name)).map_err(Error::io("move", path)) } else { Ok(()) }
    }

    /// For a file beside the configuration, which may be on another disk, or a link.
    fn replace_text(&self, path: &Path, text: &str) -> Result<(), Error> {
        if let Ok(old) = fs::read(path) {
            if old == text.as_bytes() {
                return Ok(());
            }
            let copy = self.aside.join(path.file_name().unwrap_or_default());
            self.create_folder_of(&copy).and_then(|()| fs::write(&copy, old)).map_err(Error::io("write", &copy))?;
        }
        config::replace_file(path, text).map_err(|error| match error {
            config::Error::ReadOnly(_) => Error::Refused(format!("{error}; to restore all else, add --keep-config")),
            error => error.into(),
        })
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let folder = self.create_folder_of(to).map(|()| to.parent().unwrap_or(to))?;
        fs::rename(from, to)?;
        File::open(folder)?.sync_all()
    }

    fn create_folder_of(&self, file: &Path) -> io::Result<()> {
        let folder = file.parent().unwrap_or(file);
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        self.give_to_owner(folder);
        Ok(())
    }

    /// A restore under `sudo` must leave files that the gateway can open.
    fn give_to_owner(&self, path: &Path) {
        _ = self.data_dir.metadata().and_then(|owner| chown(path, Some(owner.uid()), Some(owner.gid())));
    }
}
