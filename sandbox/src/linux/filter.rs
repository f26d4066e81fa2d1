//! The seccomp filter: which system calls go to the broker, and which are refused outright.
//!
//! It is written by hand because `seccompiler` cannot notify, and `libseccomp` needs a C library.

use std::mem::offset_of;

use libc::{
    BPF_ABS, BPF_JEQ, BPF_JGT, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, ENOSYS, EOPNOTSUPP, EPERM, SECCOMP_RET_ALLOW,
    SECCOMP_RET_ERRNO, SECCOMP_RET_USER_NOTIF, c_long, seccomp_data, sock_filter,
};

use super::broker::request::BROKERED;

/// `AUDIT_ARCH_*`. Another architecture numbers its calls differently, and so would get past the lists.
#[cfg(target_arch = "x86_64")]
const ARCHITECTURE: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
const ARCHITECTURE: u32 = 0xc000_00b7;

/// `futex_requeue`. The later calls include `setxattrat` and `file_setattr`, and a future one may change files too.
/// Programs take them for a kernel that is too old. So do x32 programs, whose numbers are all higher.
const LAST_REVIEWED: u32 = 456;
const SYS_FCHMODAT2: c_long = 452;
const SECOND_ARGUMENT: usize = offset_of!(seccomp_data, args) + size_of::<u64>();

/// Each with an error for which programs have a fallback.
const REFUSED: [(c_long, i32); 9] = [
    // These would do what the broker must see, in a way that it cannot.
    (libc::SYS_io_uring_setup, ENOSYS),
    (libc::SYS_openat2, ENOSYS),
    (SYS_FCHMODAT2, ENOSYS),
    // Landlock does not govern extended attributes, and one of them is a file's access list.
    (libc::SYS_setxattr, EOPNOTSUPP),
    (libc::SYS_lsetxattr, EOPNOTSUPP),
    (libc::SYS_fsetxattr, EOPNOTSUPP),
    (libc::SYS_removexattr, EOPNOTSUPP),
    (libc::SYS_lremovexattr, EOPNOTSUPP),
    (libc::SYS_fremovexattr, EOPNOTSUPP),
];

pub fn program() -> Vec<sock_filter> {
    let mut program = vec![
        load(offset_of!(seccomp_data, arch)),
        jump(BPF_JEQ, ARCHITECTURE, 1, 0),
        fail(ENOSYS),
        load(offset_of!(seccomp_data, nr)),
        jump(BPF_JGT, LAST_REVIEWED, 0, 1),
        fail(ENOSYS),
    ];
    for call in BROKERED {
        program.extend([jump(BPF_JEQ, *call as u32, 0, 1), finish(SECCOMP_RET_USER_NOTIF)]);
    }
    for (call, error) in REFUSED {
        program.extend([jump(BPF_JEQ, call as u32, 0, 1), fail(error)]);
    }
    // Once our listener has closed, a listener of the child's own could let its brokered calls go on.
    program.extend([
        jump(BPF_JEQ, libc::SYS_seccomp as u32, 0, 4),
        load(SECOND_ARGUMENT),
        jump(libc::BPF_JSET, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as u32, 0, 1),
        fail(libc::EBUSY),
        finish(SECCOMP_RET_ALLOW),
    ]);
    // `TIOCSTI` would type into the terminal that the gateway was started from.
    program.extend([
        jump(BPF_JEQ, libc::SYS_ioctl as u32, 0, 3),
        load(SECOND_ARGUMENT),
        jump(BPF_JEQ, libc::TIOCSTI as u32, 0, 1),
        fail(EPERM),
        finish(SECCOMP_RET_ALLOW),
    ]);
    program
}

pub fn allow_all() -> [sock_filter; 1] {
    [finish(SECCOMP_RET_ALLOW)]
}

/// Loads 32 bits of the call's description. Of an argument, that is the lower half.
fn load(offset: usize) -> sock_filter {
    sock_filter { code: (BPF_LD | BPF_W | BPF_ABS) as u16, jt: 0, jf: 0, k: offset as u32 }
}

/// Compares what was loaded with `value`, and skips so many instructions.
fn jump(comparison: u32, value: u32, skip_if_true: u8, skip_if_false: u8) -> sock_filter {
    sock_filter { code: (BPF_JMP | comparison | BPF_K) as u16, jt: skip_if_true, jf: skip_if_false, k: value }
}

fn finish(action: u32) -> sock_filter {
    sock_filter { code: (BPF_RET | BPF_K) as u16, jt: 0, jf: 0, k: action }
}

fn fail(error: i32) -> sock_filter {
    finish(SECCOMP_RET_ERRNO | error as u32)
}
