//! The archive: `backup.json`, the files, and last a checksum of them all, since tar has none for contents.

use std::io::{self, BufWriter, Read, Write};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Error;

const FORMAT: u32 = 1;
const ORIGIN: &str = "backup.json";
const CHECKSUM: &str = "checksum";
pub(super) const CONFIG: &str = "toolweir.toml";
pub(super) const LOCK: &str = "toolweir.lock";
pub(super) const STORE: &str = "store.json";
/// What comes before the path of a file within `data_dir`.
pub(super) const DATA: &str = "data/";

/// Where and when a backup was made.
#[derive(Debug, Serialize, Deserialize)]
pub struct Origin {
    format: u32,
    pub node: String,
    pub time: Timestamp,
}

impl Origin {
    pub(super) fn now(node: &str) -> Self {
        Self { format: FORMAT, node: node.into(), time: Timestamp::now() }
    }
}

/// Adds a file's name and contents to the checksum as they are read.
struct Checksummed<'a, R> {
    reader: R,
    checksum: &'a mut blake3::Hasher,
}

impl<'a, R: Read> Checksummed<'a, R> {
    fn new(name: &str, size: u64, reader: R, checksum: &'a mut blake3::Hasher) -> Self {
        checksum.update(format!("{name:?} {size}\n").as_bytes());
        Self { reader, checksum }
    }
}

impl<R: Read> Read for Checksummed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.reader.read(buffer)?;
        self.checksum.update(&buffer[..length]);
        Ok(length)
    }
}

pub(super) struct Writer<W: Write> {
    tar: tar::Builder<BufWriter<W>>,
    checksum: blake3::Hasher,
    time: u64,
}

impl<W: Write> Writer<W> {
    pub fn new(out: W, origin: &Origin) -> io::Result<Self> {
        let tar = tar::Builder::new(BufWriter::with_capacity(1 << 20, out));
        let mut writer = Self { tar, checksum: blake3::Hasher::new(), time: origin.time.as_second().unsigned_abs() };
        writer.add_bytes(ORIGIN, &serde_json::to_vec(origin)?)?;
        Ok(writer)
    }

    pub fn add_bytes(&mut self, name: &str, bytes: &[u8]) -> io::Result<()> {
        self.add(name, bytes.len() as u64, bytes)
    }

    /// Takes the file as long as it is now, even if it grows meanwhile.
    pub fn add_file(&mut self, name: &str, file: &std::fs::File) -> io::Result<()> {
        let size = file.metadata()?.len();
        let mut contents = io::BufReader::with_capacity(1 << 20, file).take(size);
        self.add(name, size, &mut contents)?;
        if contents.limit() > 0 { Err(io::Error::other(format!("{name} was cut short meanwhile"))) } else { Ok(()) }
    }

    fn add(&mut self, name: &str, size: u64, contents: impl Read) -> io::Result<()> {
        let mut header = tar::Header::new_gnu();
        header.set_size(size);
        header.set_mode(0o600);
        header.set_mtime(self.time);
        self.tar.append_data(&mut header, name, Checksummed::new(name, size, contents, &mut self.checksum))
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.add_bytes(CHECKSUM, self.checksum.finalize().to_hex().as_bytes())?;
        self.tar.into_inner()?.flush()
    }
}

/// Gives each file to `take`, which must not rely on any until this has returned.
pub(super) fn read(
    input: impl Read,
    mut take: impl FnMut(&str, &mut dyn Read) -> Result<(), Error>,
) -> Result<Origin, Error> {
    let not_ours =
        || Error::Damaged("it is not an archive that `toolweir backup` wrote; if it is compressed, unpack that".into());
    let mut archive = tar::Archive::new(io::BufReader::with_capacity(1 << 20, input));
    let mut checksum = blake3::Hasher::new();
    let mut origin = None;
    for entry in archive.entries().map_err(damaged)? {
        // The library's message quotes the bytes that it could not read.
        let entry = entry.map_err(|_| if origin.is_some() { cut_short() } else { not_ours() })?;
        let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        let so_far = checksum.finalize().to_hex();
        let mut contents = Checksummed::new(&name, entry.size(), entry, &mut checksum);
        origin = Some(match (&*name, origin) {
            (ORIGIN, None) => read_origin(&read_text(&mut contents)?).ok_or_else(not_ours)??,
            (_, None) => return Err(not_ours()),
            (CHECKSUM, Some(origin)) if read_text(&mut contents)? == *so_far => return Ok(origin),
            (CHECKSUM, _) => return Err(Error::Damaged("its checksum does not match".into())),
            (_, Some(origin)) => take(&name, &mut contents).map(|()| origin)?,
        });
    }
    Err(if origin.is_some() { cut_short() } else { not_ours() })
}

fn read_origin(text: &str) -> Option<Result<Origin, Error>> {
    let origin: Origin = serde_json::from_str(text).ok()?;
    let newer = format!("the backup has format {}, and this toolweir reads format {FORMAT}", origin.format);
    Some(if origin.format == FORMAT { Ok(origin) } else { Err(Error::Refused(newer)) })
}

pub(super) fn read_text(contents: &mut dyn Read) -> Result<String, Error> {
    io::read_to_string(contents.take(64 << 20)).map_err(damaged)
}

pub(super) fn damaged(cause: impl ToString) -> Error {
    Error::Damaged(cause.to_string())
}

fn cut_short() -> Error {
    damaged("it is cut short or damaged")
}
