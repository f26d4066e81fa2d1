//! `toolweir backup`. It only reads the gateway's files and databases, so a gateway may run or not.

use std::{
    fs::{self, DirBuilder, File, OpenOptions},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    time::Duration,
};

use audit::snapshot::{self, Snapshot};
use config::{BackupList, Config, LockFile};
use store::{SealedRecord, Store};

use super::{
    Error,
    archive::{CONFIG, DATA, LOCK, Origin, STORE, Writer},
    parts_in,
};

/// What may be used only once, and could have been by the time of a restore.
const SINGLE_USE: [&str; 5] = ["approval", "approval-details", "approval-round", "code", "lease"];
/// A running gateway follows its files within this time.
const RELOADS_WITHIN: Duration = Duration::from_secs(1);
const ATTEMPTS: usize = 20;

pub enum Destination {
    /// A new file in `data_dir/backups`.
    Default,
    /// A new file, or a folder to make one in.
    Path(PathBuf),
    Stream(Box<dyn Write>),
}

pub struct Created {
    /// `None` for a stream.
    pub path: Option<PathBuf>,
    pub store_records: usize,
}

/// Files by their name in the archive.
type Files = Vec<(String, Vec<u8>)>;

pub async fn create(config: &Config, destination: Destination) -> Result<Created, Error> {
    let data_dir = &config.server.data_dir;
    config::create_data_dir(data_dir)?;
    let origin = Origin::now(&config.audit.node);
    let name = origin.time.strftime("toolweir-%Y%m%dT%H%M%S%.3fZ.tar").to_string();
    let mut records = if Store::exists(config) { Store::new(config)?.export().await? } else { Vec::new() };
    records.retain(|record| !SINGLE_USE.contains(&&*record.kind));
    let path = match destination {
        Destination::Stream(out) => {
            write(config, &origin, &records, out, data_dir, 1)?;
            return Ok(Created { path: None, store_records: records.len() });
        }
        Destination::Default => {
            let folder = data_dir.join("backups");
            DirBuilder::new().recursive(true).mode(0o700).create(&folder).map_err(Error::io("create", &folder))?;
            folder.join(name)
        }
        Destination::Path(folder) if folder.is_dir() || folder.to_string_lossy().ends_with('/') => folder.join(name),
        Destination::Path(path) => path,
    };
    let path = std::path::absolute(&path).map_err(Error::io("create", &path))?;
    let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path);
    let file = file.map_err(Error::io("create", &path))?;
    let folder = path.parent().unwrap_or(data_dir);
    let fill = async {
        hide_from_children(data_dir, &path).await?;
        write(config, &origin, &records, &file, folder, 2)?;
        file.sync_all().and_then(|()| File::open(folder)?.sync_all()).map_err(Error::io("write", &path))
    };
    fill.await.inspect_err(|_| _ = fs::remove_file(&path))?;
    Ok(Created { path: Some(path), store_records: records.len() })
}

/// The archive holds all that the sandbox keeps from children, and they run as the same user.
async fn hide_from_children(data_dir: &Path, backup: &Path) -> Result<(), Error> {
    if !backup.starts_with(data_dir) {
        BackupList::new(data_dir).add(backup)?;
        if snapshot::has_journal(data_dir) && snapshot::exclude_gateway(data_dir).is_err() {
            tokio::time::sleep(RELOADS_WITHIN).await;
        }
    }
    Ok(())
}

/// The database is first copied to `scratch`, whose disk must have room for that many `copies`.
fn write(
    config: &Config,
    origin: &Origin,
    records: &[SealedRecord],
    out: impl Write,
    scratch: &Path,
    copies: u64,
) -> Result<(), Error> {
    // These come first, so that no cursor among them is ahead of the rows.
    let files = settled_files(config)?;
    let mut log = Snapshot::take(&config.server.data_dir)?;
    let copy = tempfile::Builder::new().prefix(".toolweir-backup-").tempfile_in(scratch);
    let copy = copy.map_err(Error::io("write to", scratch))?;
    let has_database = log.copy_database(copy.path(), copies)?;
    let copy = copy.into_file();
    let in_data = |path: &Path| format!("{DATA}{}", path.display());
    let pack = || {
        let mut archive = Writer::new(out, origin)?;
        files.iter().try_for_each(|(name, bytes)| archive.add_bytes(name, bytes))?;
        archive.add_bytes(STORE, &serde_json::to_vec(records)?)?;
        log.checkpoint.iter().try_for_each(|(path, bytes)| archive.add_bytes(&in_data(path), bytes))?;
        log.segments.iter().try_for_each(|(path, file)| archive.add_file(&in_data(path), file))?;
        if has_database {
            archive.add_file(&in_data("audit.db".as_ref()), &copy)?;
        }
        archive.finish()
    };
    pack().map_err(Error::io("write", "the backup"))
}

/// The small files, as they were together: one edit changes the configuration and the secrets.
fn settled_files(config: &Config) -> Result<Files, Error> {
    let read = |path: &Path| match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        bytes => bytes.map(Some).map_err(Error::io("read", path)),
    };
    let data_dir = &config.server.data_dir;
    for _ in 0..ATTEMPTS {
        let mut paths =
            vec![(CONFIG.into(), config.path.clone()), (LOCK.into(), LockFile::beside(&config.path).path().into())];
        let is_in_snapshot = |name: &str| name.starts_with("journal/") || name.starts_with("audit.db");
        let names = parts_in(data_dir)?.into_iter().map(|(name, _)| name).filter(|name| !is_in_snapshot(name));
        paths.extend(names.map(|name| (format!("{DATA}{name}"), data_dir.join(name))));
        let mut files = Files::new();
        for (name, path) in paths {
            files.extend(read(&path)?.map(|bytes| (name, bytes)));
        }
        let is_unchanged = read(&config.path)?.as_ref() == files.first().map(|(_, bytes)| bytes);
        if is_unchanged && !config::is_open_for_writing(&config.path) {
            return Ok(files);
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    Err(config::Error::BeingWritten(config.path.clone()).into())
}
