//! The calls that have no safe wrapper: confining a process between `fork` and `exec`, and seccomp's listener.
#![allow(unsafe_code, reason = "no crate wraps seccomp's listener without a C library, and `pre_exec` is unsafe")]

use std::{
    io::{self, IoSlice, IoSliceMut},
    mem::MaybeUninit,
    os::{
        fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    process::Command,
};

use libc::{c_long, seccomp_notif, sock_filter};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::{Errno, retry_on_intr},
    net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags},
    thread::CapabilitySet,
};

/// What a child of root keeps: its access to other users' files, and low ports. Others would get it past Landlock.
const KEPT_CAPABILITIES: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::NET_BIND_SERVICE);

/// Makes the process that `command` starts confine itself, and send its id and its filter's listener to the broker.
pub fn confine_before_exec(command: &mut Command, ruleset: OwnedFd, filter: Vec<sock_filter>, broker: UnixStream) {
    let confine = move || {
        // A descriptor that the gateway inherited could be one of its secrets.
        // SAFETY: It takes only numbers, and closes nothing before `exec`.
        check(unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) })?;
        drop_capabilities()?;
        let listener = install_filter(&filter)?;
        // SAFETY: It takes only numbers.
        check(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) })?;
        send_listener(&broker, &listener)
    };
    // SAFETY: The closure makes only system calls. It neither allocates nor takes a lock.
    unsafe { command.pre_exec(confine) };
}

/// Affects only the calling thread. With `no_new_privs`, not even root's `exec` brings them back.
pub fn drop_capabilities() -> io::Result<()> {
    let mut sets = rustix::thread::capabilities(None)?;
    if !KEPT_CAPABILITIES.contains(sets.permitted) {
        sets.effective &= KEPT_CAPABILITIES;
        sets.permitted &= KEPT_CAPABILITIES;
        sets.inheritable &= KEPT_CAPABILITIES;
        rustix::thread::set_capabilities(None, sets)?;
    }
    Ok(())
}

/// Sets `no_new_privs` and the filter on the calling thread, and returns the listener.
pub fn install_filter(filter: &[sock_filter]) -> io::Result<OwnedFd> {
    rustix::thread::set_no_new_privs(true)?;
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut() };
    let install = |flags: libc::c_ulong| {
        // SAFETY: The kernel only reads `program` and the instructions, which outlive the call.
        check(unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program) })
    };
    // Without `SPEC_ALLOW`, kernels before 5.16 slow a filtered process down with Spectre mitigations.
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    // Since Linux 5.19, a signal need not restart a call that the broker has begun to perform.
    let listener = install(flags | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV).or_else(|_| install(flags))?;
    // SAFETY: The call returned a new descriptor, which nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(listener as RawFd) })
}

fn send_listener(broker: &UnixStream, listener: &OwnedFd) -> io::Result<()> {
    let descriptors = [listener.as_fd()];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    let id = std::process::id().to_ne_bytes();
    rustix::net::sendmsg(broker, &[IoSlice::new(&id)], &mut control, SendFlags::NOSIGNAL)?;
    Ok(())
}

/// The broker's end of a filter. Once it is dropped, every brokered call fails with `ENOSYS`.
pub struct Listener(OwnedFd);

pub enum Event {
    Call(seccomp_notif),
    Idle,
    /// The child and all that it started have ended.
    Ended,
}

/// How a brokered call ends.
pub enum Reply {
    /// The kernel performs it, under Landlock.
    Continue,
    Done,
    Failed(Errno),
    Opened {
        file: OwnedFd,
        close_on_exec: bool,
    },
}

impl Listener {
    /// Waits for the child to confine itself, and returns its id too. Fails if it was never started.
    pub fn accept(child: UnixStream) -> io::Result<(Self, u32)> {
        let mut id = [0; 4];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::CMSG_CLOEXEC;
        retry_on_intr(|| rustix::net::recvmsg(&child, &mut [IoSliceMut::new(&mut id)], &mut control, flags))?;
        let descriptor = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
            _ => None,
        });
        let listener = Self(descriptor.ok_or(io::ErrorKind::UnexpectedEof)?);
        // Since Linux 6.6, `SYNC_WAKE_UP` makes the child and the broker take turns on one core, which is faster.
        // SAFETY: This request takes its argument by value.
        unsafe { libc::ioctl(listener.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, 1u64) };
        Ok((listener, u32::from_ne_bytes(id)))
    }

    /// Waits up to a second.
    pub fn next(&self) -> io::Result<Event> {
        let mut polled = [PollFd::new(&self.0, PollFlags::IN)];
        if retry_on_intr(|| poll(&mut polled, Some(&Timespec { tv_sec: 1, tv_nsec: 0 })))? == 0 {
            return Ok(Event::Idle);
        }
        if polled[0].revents().contains(PollFlags::HUP) {
            return Ok(Event::Ended);
        }
        let data = libc::seccomp_data { nr: 0, arch: 0, instruction_pointer: 0, args: [0; 6] };
        let mut call = seccomp_notif { id: 0, pid: 0, flags: 0, data };
        // SAFETY: This request fills in a `seccomp_notif`.
        match unsafe { self.ioctl(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call) } {
            Ok(_) => Ok(Event::Call(call)),
            // A signal has interrupted the caller.
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Event::Idle),
            Err(error) => Err(error),
        }
    }

    /// Whether the caller still waits. If so, its process id has not been given to another since the call.
    pub fn is_waiting(&self, mut id: u64) -> bool {
        // SAFETY: This request reads a `u64`.
        unsafe { self.ioctl(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut id) }.is_ok()
    }

    pub fn reply(&self, id: u64, reply: Reply) {
        let mut response = libc::seccomp_notif_resp { id, val: 0, error: 0, flags: 0 };
        match reply {
            Reply::Continue => response.flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
            Reply::Done => {}
            Reply::Failed(error) => response.error = -error.raw_os_error(),
            // Our copy is closed before the caller goes on, or a program that it has written could not be run.
            Reply::Opened { file, close_on_exec } => match self.add_descriptor(id, &file, close_on_exec) {
                Ok(descriptor) => response.val = descriptor,
                Err(error) => response.error = -error.raw_os_error().unwrap_or(libc::EIO),
            },
        }
        // It fails only if the caller no longer waits.
        // SAFETY: This request reads a `seccomp_notif_resp`.
        _ = unsafe { self.ioctl(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response) };
    }

    /// Gives the caller a copy of `file`, and returns its number there.
    fn add_descriptor(&self, id: u64, file: &OwnedFd, close_on_exec: bool) -> io::Result<c_long> {
        let newfd_flags = if close_on_exec { libc::O_CLOEXEC as u32 } else { 0 };
        let mut request =
            libc::seccomp_notif_addfd { id, flags: 0, srcfd: file.as_raw_fd() as u32, newfd: 0, newfd_flags };
        // SAFETY: This request reads a `seccomp_notif_addfd`.
        unsafe { self.ioctl(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut request) }
    }

    /// # Safety
    ///
    /// `T` must be the type that `request` takes a pointer to.
    unsafe fn ioctl<T>(&self, request: libc::Ioctl, argument: &mut T) -> io::Result<c_long> {
        loop {
            // SAFETY: The caller vouches for the type, and the reference for the memory.
            match check(unsafe { libc::ioctl(self.0.as_raw_fd(), request, std::ptr::from_mut(argument)) }.into()) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                outcome => return outcome,
            }
        }
    }
}

fn check(result: c_long) -> io::Result<c_long> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
