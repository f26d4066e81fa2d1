//! The mount table, which says under which other paths a file can be reached.

use std::{
    ffi::OsString,
    fs, io,
    os::unix::ffi::OsStringExt,
    path::{Path, PathBuf},
};

pub struct Mounts(Vec<Mount>);

struct Mount {
    /// Such as `8:1`. Mounts of one file system share it.
    device: Vec<u8>,
    /// The folder or file that is mounted, as a path within its file system.
    root: PathBuf,
    point: PathBuf,
    is_proc: bool,
}

impl Mounts {
    pub fn read() -> io::Result<Self> {
        Ok(Self::parse(&fs::read("/proc/self/mountinfo")?))
    }

    fn parse(table: &[u8]) -> Self {
        Self(table.split(|byte| *byte == b'\n').filter_map(Mount::parse).collect())
    }

    /// The other paths at which the real `path`, or a part of what is below it, is mounted.
    pub fn aliases(&self, path: &Path) -> Vec<PathBuf> {
        let Some(own) = self.holding(path) else { return Vec::new() };
        let inner = own.root.join(path.strip_prefix(&own.point).unwrap_or(path));
        let alias_in = |mount: &Mount| {
            let alias: PathBuf = match inner.strip_prefix(&mount.root) {
                Ok(rest) => mount.point.join(rest).components().collect(),
                Err(_) if mount.root.starts_with(&inner) => mount.point.clone(),
                Err(_) => return None,
            };
            // Another file system may be mounted over it.
            let is_visible = self.holding(&alias).is_some_and(|top| std::ptr::eq(top, mount));
            (is_visible && alias != path).then_some(alias)
        };
        self.0.iter().filter(|mount| mount.device == own.device).filter_map(alias_in).collect()
    }

    /// Where processes are shown besides `/proc`, as in a chroot.
    pub fn other_procs(&self) -> impl Iterator<Item = &Path> {
        self.0.iter().filter(|mount| mount.is_proc && !mount.point.starts_with("/proc")).map(|mount| &*mount.point)
    }

    /// Of several mounts at one point, the last is on top.
    fn holding(&self, path: &Path) -> Option<&Mount> {
        self.0.iter().filter(|mount| path.starts_with(&mount.point)).max_by_key(|mount| mount.point.as_os_str().len())
    }
}

impl Mount {
    /// A line is such as `36 35 98:0 /root /point rw master:1 - ext4 /dev/sda rw`.
    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.split(|byte| *byte == b' ').skip(2);
        let device = fields.next()?.to_vec();
        let root = unescape(fields.next()?);
        let point = unescape(fields.next()?);
        let kind = fields.skip_while(|field| *field != b"-").nth(1)?;
        Some(Self { device, root, point, is_proc: kind == b"proc" })
    }
}

/// The table writes a space, tab, line break or backslash as `\` and three octal digits.
fn unescape(mut field: &[u8]) -> PathBuf {
    let mut bytes = Vec::new();
    while let [first, rest @ ..] = field {
        let digits = rest.get(..3).filter(|_| *first == b'\\');
        let escaped = digits.and_then(|digits| u8::from_str_radix(str::from_utf8(digits).ok()?, 8).ok());
        bytes.push(escaped.unwrap_or(*first));
        field = if escaped.is_some() { &rest[3..] } else { rest };
    }
    OsString::from_vec(bytes).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_found_under_every_mount_that_shows_it() {
        let mounts = Mounts::parse(
            br"1 0 8:1 / / rw - ext4 /dev/sda rw
2 1 8:1 /home /mnt/old\040homes rw shared:1 - ext4 /dev/sda rw
3 1 8:1 /home/ada/data/journal /srv/journal rw - ext4 /dev/sda rw
4 1 8:1 /opt /srv/opt rw - ext4 /dev/sda rw
5 1 0:9 / /tmp rw - tmpfs tmpfs rw
6 1 8:1 /private/tmp /tmp rw - ext4 /dev/sda rw
7 1 0:4 / /proc rw - proc proc rw
8 1 0:4 / /jail/proc rw - proc proc rw
",
        );
        let aliases = |path| mounts.aliases(Path::new(path));
        assert_eq!(aliases("/home/ada/data"), ["/mnt/old homes/ada/data", "/srv/journal"].map(PathBuf::from));
        assert_eq!(aliases("/tmp/token"), [PathBuf::from("/private/tmp/token")]);
        assert!(aliases("/etc/toolweir.toml").is_empty());
        assert!(mounts.other_procs().eq([Path::new("/jail/proc")]));
    }
}
