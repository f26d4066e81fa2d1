//! A brokered system call, decoded from its number and registers.

use libc::{AT_FDCWD, c_long, seccomp_data};
use rustix::fs::{Mode, OFlags};

/// The calls that [`Request::decode`] knows.
pub const BROKERED: &[c_long] = &[
    libc::SYS_openat,
    libc::SYS_mkdirat,
    libc::SYS_unlinkat,
    SYS_RENAMEAT,
    libc::SYS_renameat2,
    libc::SYS_linkat,
    libc::SYS_symlinkat,
    libc::SYS_truncate,
    libc::SYS_fchmod,
    libc::SYS_fchmodat,
    libc::SYS_fchown,
    libc::SYS_fchownat,
    libc::SYS_socket,
    libc::SYS_socketpair,
    libc::SYS_prlimit64,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_open,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_creat,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_mkdir,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_unlink,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_rmdir,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_rename,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_link,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_symlink,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chmod,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chown,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_lchown,
];

#[cfg(target_arch = "x86_64")]
const SYS_RENAMEAT: c_long = libc::SYS_renameat;
/// The `libc` crate does not name it on this architecture.
#[cfg(target_arch = "aarch64")]
const SYS_RENAMEAT: c_long = 38;

/// A path in the caller's memory.
#[derive(Clone, Copy)]
pub struct PathArgument {
    /// The caller's descriptor of the folder at which a relative path starts, or `AT_FDCWD`.
    pub folder: i32,
    pub address: u64,
}

/// The file whose attribute is to change.
#[derive(Clone, Copy)]
pub enum Target {
    Descriptor(i32),
    /// With the `AT_*` flags of the call.
    Path(PathArgument, i32),
}

#[derive(Clone, Copy)]
pub enum Attribute {
    Mode(Mode),
    /// `u32::MAX` leaves either as it is.
    Owner {
        user: u32,
        group: u32,
    },
    Length(u64),
}

#[derive(Clone, Copy)]
pub enum Request {
    Open { path: PathArgument, flags: OFlags, mode: Mode },
    MakeFolder { path: PathArgument, mode: Mode },
    Remove { path: PathArgument, flags: u32 },
    Rename { from: PathArgument, to: PathArgument, flags: u32 },
    Link { from: PathArgument, to: PathArgument, flags: i32 },
    Symlink { content: u64, path: PathArgument },
    Set(Target, Attribute),
    Socket,
    SocketPair { kind: i32 },
    ResourceLimit { process: u32 },
}

impl Request {
    pub fn decode(call: &seccomp_data) -> Option<Self> {
        let args = call.args;
        // The kernel ignores the upper half of a register that holds an `int`.
        let int = |index: usize| args[index] as i32;
        let bits = |index: usize| args[index] as u32;
        let mode = |index| Mode::from_bits_truncate(bits(index));
        let flags = |index| OFlags::from_bits_retain(bits(index));
        let owner = |index| Attribute::Owner { user: bits(index), group: bits(index + 1) };
        let path = |index: usize| PathArgument { folder: AT_FDCWD, address: args[index] };
        let path_at = |index: usize| PathArgument { folder: int(index), address: args[index + 1] };
        Some(match c_long::from(call.nr) {
            libc::SYS_openat => Self::Open { path: path_at(0), flags: flags(2), mode: mode(3) },
            libc::SYS_mkdirat => Self::MakeFolder { path: path_at(0), mode: mode(2) },
            libc::SYS_unlinkat => Self::Remove { path: path_at(0), flags: bits(2) },
            SYS_RENAMEAT => Self::Rename { from: path_at(0), to: path_at(2), flags: 0 },
            libc::SYS_renameat2 => Self::Rename { from: path_at(0), to: path_at(2), flags: bits(4) },
            libc::SYS_linkat => Self::Link { from: path_at(0), to: path_at(2), flags: int(4) },
            libc::SYS_symlinkat => Self::Symlink { content: args[0], path: path_at(1) },
            libc::SYS_truncate => Self::Set(Target::Path(path(0), 0), Attribute::Length(args[1])),
            libc::SYS_fchmod => Self::Set(Target::Descriptor(int(0)), Attribute::Mode(mode(1))),
            libc::SYS_fchmodat => Self::Set(Target::Path(path_at(0), 0), Attribute::Mode(mode(2))),
            libc::SYS_fchown => Self::Set(Target::Descriptor(int(0)), owner(1)),
            libc::SYS_fchownat => Self::Set(Target::Path(path_at(0), int(4)), owner(2)),
            libc::SYS_socket => Self::Socket,
            libc::SYS_socketpair => Self::SocketPair { kind: int(1) },
            libc::SYS_prlimit64 => Self::ResourceLimit { process: bits(0) },
            #[cfg(target_arch = "x86_64")]
            older => match older {
                libc::SYS_open => Self::Open { path: path(0), flags: flags(1), mode: mode(2) },
                libc::SYS_creat => {
                    Self::Open { path: path(0), flags: OFlags::CREATE | OFlags::WRONLY | OFlags::TRUNC, mode: mode(1) }
                }
                libc::SYS_mkdir => Self::MakeFolder { path: path(0), mode: mode(1) },
                libc::SYS_unlink => Self::Remove { path: path(0), flags: 0 },
                libc::SYS_rmdir => Self::Remove { path: path(0), flags: libc::AT_REMOVEDIR as u32 },
                libc::SYS_rename => Self::Rename { from: path(0), to: path(1), flags: 0 },
                libc::SYS_link => Self::Link { from: path(0), to: path(1), flags: 0 },
                libc::SYS_symlink => Self::Symlink { content: args[0], path: path(1) },
                libc::SYS_chmod => Self::Set(Target::Path(path(0), 0), Attribute::Mode(mode(1))),
                libc::SYS_chown => Self::Set(Target::Path(path(0), 0), owner(1)),
                libc::SYS_lchown => Self::Set(Target::Path(path(0), libc::AT_SYMLINK_NOFOLLOW), owner(1)),
                _ => return None,
            },
            #[cfg(not(target_arch = "x86_64"))]
            _ => return None,
        })
    }
}
