//! Whether this system can enforce a sandbox, found out once by trying.

use std::{fs, path::Path, sync::OnceLock, thread};

use landlock::{ABI, Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, Scope};

use super::{filter, sys};
use crate::Cause;

/// The parts of Landlock that not every supported kernel has.
#[derive(Clone, Copy)]
pub struct Support {
    /// Since Linux 5.19. Before, Landlock refuses every rename and link from one folder to another.
    pub(super) moves_between_folders: bool,
    /// Since Linux 6.12. Before, a child can signal any process of its user.
    pub scopes_signals: bool,
}

pub fn support() -> Result<Support, Cause> {
    static FOUND: OnceLock<Support> = OnceLock::new();
    // A failure is not remembered, since it may only be a shortage of descriptors or threads.
    if let Some(support) = FOUND.get() {
        return Ok(*support);
    }
    let support = probe_landlock()?;
    probe_seccomp()?;
    probe_inspection()?;
    Ok(*FOUND.get_or_init(|| support))
}

fn probe_landlock() -> Result<Support, Cause> {
    let required = || Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let Ok(ruleset) = required().handle_access(AccessFs::from_all(ABI::V1)) else {
        return Err(Cause::Unsupported {
            problem: "Landlock is not available".into(),
            remedy: "Use Linux 5.13 or later with `landlock` in its `lsm=` list, allow the `landlock_*` and `seccomp` \
                     system calls in the systemd unit or the container",
        });
    };
    ruleset.create().map_err(|error| Cause::Setup(error.to_string()))?;
    Ok(Support {
        moves_between_folders: required().handle_access(AccessFs::Refer).is_ok(),
        scopes_signals: required().scope(Scope::Signal).is_ok(),
    })
}

/// A filter belongs to one thread, and this one ends at once.
fn probe_seccomp() -> Result<(), Cause> {
    let probe = thread::Builder::new().spawn(|| sys::install_filter(&filter::allow_all()).map(drop))?;
    let outcome = probe.join().map_err(|_| Cause::Setup("the test of seccomp panicked".into()))?;
    outcome.map_err(|error| Cause::Unsupported {
        problem: format!("seccomp's notifications are not available: {error}"),
        remedy: "Allow the `seccomp` system call in the systemd unit or the container, start the gateway outside any \
                 other seccomp supervisor",
    })
}

/// The broker reads the paths that a child passes from the child's memory, through `/proc`.
fn probe_inspection() -> Result<(), Cause> {
    let own_id = std::process::id().to_string();
    if !fs::read_link("/proc/self").is_ok_and(|id| id == Path::new(&own_id)) {
        return Err(Cause::Unsupported {
            problem: "/proc does not show the gateway's processes".into(),
            remedy: "Mount it",
        });
    }
    let ptrace_scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    if matches!(ptrace_scope.trim(), "2" | "3") {
        return Err(Cause::Unsupported {
            problem: "`kernel.yama.ptrace_scope` keeps the gateway from supervising its children".into(),
            remedy: "Set it to 1",
        });
    }
    Ok(())
}
