//! Finding a file's writers on Linux, with a lease or with inotify.

use std::{
    collections::BTreeMap,
    ffi::c_int,
    fs::File,
    io,
    mem::MaybeUninit,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::{Path, PathBuf},
};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

/// The magic numbers of ext4, XFS, Btrfs, tmpfs, overlayfs, ZFS, F2FS and bcachefs. NFS and SMB also refuse a lease on a
/// file that nobody has open.
const LOCAL_FILE_SYSTEMS: [u32; 8] =
    [0xef53, 0x5846_5342, 0x9123_683e, 0x0102_1994, 0x794c_7630, 0x2fc1_2fc1, 0xf2f5_2010, 0xca45_1a4e];
/// From `<fcntl.h>`. The `libc` crate lacks it.
const F_SETSIG: c_int = 10;

/// Asks for a read lease, which the kernel refuses while anyone has the file open for writing. `None` if this user may
/// not ask, or the file system cannot say.
pub fn has_writer(path: &Path) -> Option<bool> {
    let file = path.is_file().then(|| File::open(path).ok())??;
    if !LOCAL_FILE_SYSTEMS.contains(&(rustix::fs::fstatfs(&file).ok()?.f_type as u32)) {
        return None;
    }
    // A writer that arrives during the lease raises SIGIO, which would end the process. SIGURG is ignored.
    fcntl(&file, F_SETSIG, libc::SIGURG).ok()?;
    match fcntl(&file, libc::F_SETLEASE, libc::F_RDLCK) {
        Ok(()) => {
            // Closing would not end the lease while a child that is being started has a copy of the descriptor.
            _ = fcntl(&file, libc::F_SETLEASE, libc::F_UNLCK);
            Some(false)
        }
        Err(error) => (error.kind() == io::ErrorKind::WouldBlock).then_some(true),
    }
}

#[allow(unsafe_code, reason = "no safe binding takes a lease")]
fn fcntl(file: &File, command: c_int, argument: c_int) -> io::Result<()> {
    // SAFETY: the descriptor is open, and the commands used here take an integer and touch no memory.
    let result = unsafe { libc::fcntl(file.as_raw_fd(), command, argument) };
    if result == -1 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Takes a file to be open from a write until the next close. It needs only the right to read the file.
#[derive(Debug, Default)]
pub struct WriteEvents {
    inotify: Option<OwnedFd>,
    files: BTreeMap<PathBuf, Followed>,
}

#[derive(Debug)]
struct Followed {
    /// Where the path led, through any links.
    target: PathBuf,
    /// The watch on the file, which also sees writes to one that is mounted by itself.
    file_watch: Option<i32>,
    /// The watch on its folder, which also sees a new file of the same name.
    folder_watch: Option<i32>,
    is_open: Option<bool>,
}

impl WriteEvents {
    pub fn follow(&mut self, path: &Path) {
        // A close counts for one read only: the next write may come from another machine.
        let is_open = self.is_open(path).filter(|is_open| *is_open);
        if self.inotify.is_none() {
            self.inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        }
        let (Some(inotify), Ok(target)) = (&self.inotify, path.canonicalize()) else { return };
        let writes = WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE;
        let file_watch = inotify::add_watch(inotify, &target, writes).ok();
        let names = WatchFlags::MOVE | WatchFlags::DELETE | WatchFlags::EXCL_UNLINK;
        let folder_watch = target.parent().and_then(|folder| inotify::add_watch(inotify, folder, writes | names).ok());
        self.files.insert(path.into(), Followed { target, file_watch, folder_watch, is_open });
    }

    /// `None` if nothing has happened to the file since it was last followed.
    pub fn is_open(&mut self, path: &Path) -> Option<bool> {
        self.read_events();
        let followed = self.files.get(path)?;
        followed.is_open.filter(|_| path.canonicalize().is_ok_and(|target| target == followed.target))
    }

    fn read_events(&mut self) {
        let Some(inotify) = &self.inotify else { return };
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(inotify, &mut buffer);
        while let Ok(event) = events.next() {
            self.files.values_mut().for_each(|followed| followed.apply(&event));
        }
    }
}

impl Followed {
    fn apply(&mut self, event: &inotify::Event<'_>) {
        let kind = event.events();
        let name = event.file_name().map(|name| name.to_bytes());
        let is_named = self.folder_watch == Some(event.wd()) && name == self.target.file_name().map(OsStrExt::as_bytes);
        if kind.contains(ReadFlags::QUEUE_OVERFLOW) {
            self.is_open = None;
        } else if is_named && kind.intersects(ReadFlags::MOVED_FROM | ReadFlags::MOVED_TO | ReadFlags::DELETE) {
            // The name now belongs to another file, or to none.
            self.file_watch = None;
            self.is_open = None;
        } else if is_named || self.file_watch == Some(event.wd()) {
            self.is_open = Some(kind.contains(ReadFlags::MODIFY));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, io::Write};

    use super::*;

    #[test]
    fn events_show_a_writer_of_the_file_and_of_its_successor() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        fs::write(&path, "old").unwrap();
        let mut events = WriteEvents::default();
        for is_removed_first in [false, true] {
            events.follow(&path);
            fs::write(folder.path().join("another"), "text").unwrap();
            assert_eq!(events.is_open(&path), None);
            if is_removed_first {
                fs::remove_file(&path).unwrap();
            }
            let mut writer = File::create(&path).unwrap();
            writer.write_all(b"half").unwrap();
            assert_eq!(events.is_open(&path), Some(true));
            events.follow(&path);
            assert_eq!(events.is_open(&path), Some(true));
            drop(writer);
            assert_eq!(events.is_open(&path), Some(false));
        }
    }
}
