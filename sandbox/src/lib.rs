//! Confines a child process, with no container, no namespace and no privilege.
//!
//! [`confine`] prepares a command, [`protect`] names files that no child may touch, and [`describe`] says what is in
//! force. `linux/mod.rs` explains the mechanism. This crate knows nothing about MCP, and starts no process itself.
#![cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only Linux has a sandbox"))]

#[cfg_attr(
    not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))),
    path = "unsupported.rs"
)]
#[cfg_attr(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")), path = "linux/mod.rs")]
mod platform;
mod registry;

use std::{io, path::PathBuf, process::Command};

pub use registry::protect;

/// Why a child cannot be confined, and so is not started. Each message names the ways out.
#[derive(Debug, thiserror::Error)]
#[error("its sandbox cannot be enforced: {0}, or set `sandbox = false` to run it unconfined")]
pub struct Error(#[from] Cause);

#[derive(Debug, Clone, thiserror::Error)]
enum Cause {
    #[error("{problem}. {remedy}, run the server elsewhere and give its `url`")]
    Unsupported { problem: String, remedy: &'static str },
    #[error("`sandbox.{setting}` names {}, which is one of the gateway's own files. Remove it from the list", .path.display())]
    ProtectedPath { setting: &'static str, path: PathBuf },
    #[error(
        "`sandbox.{setting}` leads through the symbolic link {}, which the child could point elsewhere. Name its target",
        .link.display()
    )]
    WritableLink { setting: &'static str, link: PathBuf },
    #[error("{0}. See to that")]
    Setup(String),
}

impl From<io::Error> for Cause {
    fn from(error: io::Error) -> Self {
        Self::Setup(error.to_string())
    }
}

/// Makes `command`, which runs `child`, start inside the child's sandbox, if it has one.
///
/// Call it once the command's environment is set, and spawn the command once.
pub fn confine(command: &mut Command, child: &config::Stdio) -> Result<(), Error> {
    let Some(sandbox) = &child.sandbox else { return Ok(()) };
    protect(&sandbox.own_files);
    Ok(platform::confine(command, child, sandbox)?)
}

/// What is in force for `child`, in a few words. It names no path, since viewers may not see an upstream's settings.
pub fn describe(child: &config::Stdio) -> String {
    let Some(sandbox) = &child.sandbox else { return "off".into() };
    let Ok(support) = platform::support() else { return "unavailable".into() };
    let parts = [
        (true, "on"),
        (sandbox.read.is_some(), "reads limited"),
        (sandbox.write.is_some(), "writes limited"),
        (!sandbox.network, "no network"),
        (!support.scopes_signals, "signals not confined"),
    ];
    let in_force: Vec<_> = parts.into_iter().filter_map(|(applies, text)| applies.then_some(text)).collect();
    in_force.join(", ")
}
