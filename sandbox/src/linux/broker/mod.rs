//! The thread that answers one child's brokered calls, and those of all that the child starts.
//!
//! It reads a path from the child's memory once, decides on that copy, and acts on that copy. It lets a call go on only
//! where Landlock then decides it, or where the decision rests on registers, which the child cannot change meanwhile.

mod attributes;
mod caller;
mod entries;
mod entry;
mod open;
mod process;
pub mod request;

use std::{
    io,
    os::unix::net::UnixStream,
    thread,
    time::{Duration, Instant},
};

use rustix::{
    io::Errno,
    process::{Pid, Signal},
};

use self::{caller::Caller, process::Process, request::Request};
use super::{
    policy::Policy,
    ruleset::Coverage,
    support::Support,
    sys::{self, Event, Listener, Reply},
};

/// How long the broker trusts its idea of where the protected files are, for calls that it leaves to Landlock.
const RECHECK_AFTER: Duration = Duration::from_millis(10);

pub struct Broker {
    policy: Policy,
    coverage: Coverage,
    support: Support,
    /// The process that the gateway started, unless that ended before the broker could look at it.
    child: Option<Process>,
    refreshed: Instant,
    /// Set once a Landlock rule has come to cover a protected file.
    is_exposed: bool,
}

impl Broker {
    /// Starts the thread. It ends with the last confined process, or when `channel` closes without a child.
    pub fn start(policy: Policy, coverage: Coverage, support: Support, channel: UnixStream) -> io::Result<()> {
        let run = move || {
            let Ok((listener, child_id)) = Listener::accept(channel) else { return };
            let child = Process::open(child_id).ok();
            let mut broker = Self { policy, coverage, support, child, refreshed: Instant::now(), is_exposed: false };
            if let Err(error) = broker.serve(&listener) {
                tracing::warn!(%error, "a child's sandbox has failed, so the child is ended");
            }
            broker.kill_child();
        };
        thread::Builder::new().name("sandbox".into()).spawn(run).map(drop)
    }

    fn serve(&mut self, listener: &Listener) -> io::Result<()> {
        // What the broker does for a child must need no more privilege than the child has.
        sys::drop_capabilities()?;
        while !self.is_exposed {
            match listener.next()? {
                Event::Call(call) => {
                    let reply = self.answer(&call, listener);
                    listener.reply(call.id, if self.is_exposed { Reply::Failed(Errno::ACCESS) } else { reply });
                }
                // A failure leaves the policy outdated, so this is tried again.
                Event::Idle if self.policy.is_outdated() => _ = self.refresh(),
                Event::Idle => {}
                Event::Ended => {
                    self.child = None;
                    return Ok(());
                }
            }
        }
        tracing::info!("one of the gateway's files is now where a child can reach it, so that child starts afresh");
        Ok(())
    }

    fn answer(&mut self, call: &libc::seccomp_notif, listener: &Listener) -> Reply {
        let mut attempt = || {
            let request = Request::decode(&call.data).ok_or(Errno::NOSYS)?;
            if self.policy.is_outdated() || self.refreshed.elapsed() > RECHECK_AFTER {
                self.refresh()?;
            }
            let caller = Caller::new(call.pid)?;
            if !listener.is_waiting(call.id) {
                return Err(Errno::SRCH.into());
            }
            self.perform(&caller, request)
        };
        attempt().unwrap_or_else(|error: io::Error| Reply::Failed(Errno::from_io_error(&error).unwrap_or(Errno::IO)))
    }

    fn perform(&mut self, caller: &Caller, request: Request) -> io::Result<Reply> {
        match request {
            Request::Open { path, flags, mode } => self.open(caller, path, flags, mode),
            Request::MakeFolder { path, mode } => self.make_folder(caller, path, mode),
            Request::Remove { path, flags } => self.remove(caller, path, flags),
            Request::Rename { from, to, flags } => self.rename(caller, from, to, flags),
            Request::Link { from, to, flags } => self.link(caller, from, to, flags),
            Request::Symlink { content, path } => self.symlink(caller, content, path),
            Request::Set(target, attribute) => self.set(caller, target, attribute),
            // A Unix socket counts as network: it leads to Docker, D-Bus and name resolution.
            Request::Socket => Ok(continue_if(self.policy.network)),
            Request::SocketPair { kind } => {
                // One end of a pair of datagram sockets can still send to any address.
                let kind = kind & !(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK);
                Ok(continue_if(self.policy.network || matches!(kind, libc::SOCK_STREAM | libc::SOCK_SEQPACKET)))
            }
            Request::ResourceLimit { process: 0 } => Ok(Reply::Continue),
            Request::ResourceLimit { process } => Ok(continue_if(self.is_confined(&Process::open(process)?, caller))),
        }
    }

    /// Locates the protected files anew. The broker does so before it acts on any file.
    fn refresh(&mut self) -> io::Result<()> {
        self.policy.refresh()?;
        self.refreshed = Instant::now();
        self.is_exposed |= self.coverage.exposes(&self.policy.protected);
        if self.is_exposed { Err(Errno::ACCESS.into()) } else { Ok(()) }
    }

    /// Whether `process` is in this sandbox. Of those that have lost their parent, a caller is shown only its own.
    fn is_confined(&self, process: &Process, caller: &Caller) -> bool {
        [&caller.thread].into_iter().chain(&self.child).any(|own| process.is_within(own).unwrap_or(false))
    }

    /// Whatever survives this, outside the child's group, can open nothing once the listener is closed.
    fn kill_child(&self) {
        let child = self.child.as_ref().filter(|child| child.exists());
        if let Some(id) = child.and_then(|child| Pid::from_raw(child.id.try_into().ok()?)) {
            _ = rustix::process::kill_process_group(id, Signal::KILL);
            _ = rustix::process::kill_process(id, Signal::KILL);
        }
    }
}

fn continue_if(is_allowed: bool) -> Reply {
    if is_allowed { Reply::Continue } else { Reply::Failed(Errno::ACCESS) }
}
