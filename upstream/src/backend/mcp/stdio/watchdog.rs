//! Ends our children's process groups if we die without the chance to.
//!
//! One shell, alive only while we have children, reads the current list of groups from a pipe. The pipe closes however
//! this process ends, and the shell then kills the groups on the last list. Linux's parent-death signal would reach
//! only the child itself, which is often just a launcher such as `npx`.

use std::{
    io::{self, Write},
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
    sync::Once,
};

use parking_lot::Mutex;
use rustix::process::Pid;

const SCRIPT: &str = r#"trap '' HUP INT TERM
while read -r line; do groups=$line; done
for group in $groups; do kill -s KILL -- "-$group"; done"#;

static WATCHDOG: Mutex<Watchdog> = Mutex::new(Watchdog { groups: Vec::new(), shell: None });

struct Watchdog {
    groups: Vec<Pid>,
    shell: Option<Child>,
}

pub(super) fn guard(group: Pid) {
    let mut watchdog = WATCHDOG.lock();
    watchdog.groups.push(group);
    watchdog.update();
}

pub(super) fn release(group: Pid) {
    let mut watchdog = WATCHDOG.lock();
    watchdog.groups.retain(|other| *other != group);
    watchdog.update();
}

impl Watchdog {
    fn update(&mut self) {
        if self.groups.is_empty() {
            return self.dismiss();
        }
        let told = self.tell().or_else(|_| {
            self.dismiss();
            self.tell()
        });
        if let Err(error) = told {
            static WARNED: Once = Once::new();
            WARNED.call_once(|| tracing::warn!(%error, "cannot run /bin/sh, so children may outlive a killed gateway"));
        }
    }

    fn tell(&mut self) -> io::Result<()> {
        let shell = match &mut self.shell {
            Some(shell) => shell,
            vacant => vacant.insert(spawn_shell()?),
        };
        let list: String = self.groups.iter().map(|group| format!("{} ", group.as_raw_nonzero())).collect();
        shell.stdin.as_mut().ok_or(io::ErrorKind::BrokenPipe)?.write_all((list + "\n").as_bytes())
    }

    fn dismiss(&mut self) {
        if let Some(mut shell) = self.shell.take() {
            _ = shell.kill();
            _ = shell.wait();
        }
    }
}

fn spawn_shell() -> io::Result<Child> {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", SCRIPT, "toolweir-watchdog"]).env_clear().current_dir("/").process_group(0);
    shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()
}
