//! The sandbox on Linux: Landlock denies, and a broker grants what Landlock cannot express.
//!
//! Landlock allows whole folders, and has no "all but this file". So the `ruleset` allows everything *beside* the way
//! to a protected file, and nothing *on* that way: neither the file, nor the folders above it. That holds when the file
//! is replaced by a rename or created later, which a mount over it would not survive.
//!
//! Alone, that would keep a child from making `~/.npm`, or a journal beside the configuration. So a seccomp `filter`
//! shows the child's file operations to a `broker` thread in this process. If the `policy` allows an operation by name
//! and no Landlock rule covers it, the broker performs it for the child. Otherwise it lets the system call go on, and
//! Landlock decides. A child that swaps a path after the broker has read it therefore gains nothing.

mod broker;
mod filter;
mod folders;
mod mounts;
mod policy;
mod protected;
mod resolve;
mod ruleset;
mod support;
mod sys;

use std::{os::unix::net::UnixStream, process::Command};

pub use self::support::support;
use self::{broker::Broker, mounts::Mounts, policy::Policy};
use crate::Cause;

pub fn confine(command: &mut Command, child: &config::Stdio, sandbox: &config::Sandbox) -> Result<(), Cause> {
    let support = support()?;
    let policy = Policy::new(child, sandbox, Mounts::read()?)?;
    folders::make_caches(child, &policy);
    if let Some(folder) = folders::make_temporary(child, &policy) {
        command.env("TMPDIR", folder);
    }
    let (ruleset, coverage) = ruleset::build(&policy)?;
    let (broker_end, child_end) = UnixStream::pair()?;
    Broker::start(policy, coverage, support, broker_end)?;
    sys::confine_before_exec(command, ruleset, filter::program(), child_end);
    Ok(())
}
