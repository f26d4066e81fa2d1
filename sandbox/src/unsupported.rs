//! Systems on which no child can be confined.

use std::process::Command;

use crate::Cause;

pub struct Support {
    pub scopes_signals: bool,
}

pub fn support() -> Result<Support, Cause> {
    Err(Cause::Unsupported { problem: "it needs Linux on x86-64 or AArch64".into(), remedy: "Move the gateway there" })
}

pub fn confine(_: &mut Command, _: &config::Stdio, _: &config::Sandbox) -> Result<(), Cause> {
    support().map(drop)
}
