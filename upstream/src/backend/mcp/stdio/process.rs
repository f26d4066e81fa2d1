//! A child and everything that it starts, as one process group.

use std::{
    io,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use rustix::process::{Pid, Signal, WaitOptions, kill_process_group, test_kill_process_group, waitpgid};
use tokio::{
    process::{Child, ChildStderr, ChildStdin, ChildStdout, Command},
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::watchdog;

/// How long a child gets to exit after its input is closed, and again after SIGTERM.
const AFTER_CLOSE: Duration = Duration::from_millis(500);
const AFTER_TERM: Duration = Duration::from_secs(2);

/// A child in a process group of its own. Dropping it kills the group.
pub struct Process {
    child: Child,
    group: Pid,
    /// Once the group is empty, its id may be given to an unrelated process.
    emptied: bool,
}

impl Process {
    /// Starts the child in its sandbox, with only the configured environment and with its standard streams piped.
    pub fn spawn(config: &config::Stdio) -> io::Result<(Self, ChildStdin, ChildStdout, ChildStderr)> {
        let mut command = Command::new(&config.command);
        command.args(&config.args).env_clear().envs(config.env.iter().map(|(name, value)| (name, value.expose())));
        config::DescriptorLimit::current().check_upstream_room()?;
        if !config.cwd.as_os_str().is_empty() {
            command.current_dir(&config.cwd);
        }
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        sandbox::confine(command.as_std_mut(), config).map_err(io::Error::other)?;
        let mut child = command.process_group(0).kill_on_drop(true).spawn()?;
        let group = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        let (Some(group), Some(stdin), Some(stdout), Some(stderr)) =
            (group, child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(io::Error::other("the process has no id or no pipes"));
        };
        watchdog::guard(group);
        Ok((Self { child, group, emptied: false }, stdin, stdout, stderr))
    }

    /// Waits for the child itself to exit.
    pub async fn exit(&mut self) -> io::Result<ExitStatus> {
        self.child.wait().await
    }

    /// Ends the group, whose input has been closed, and reaps it. `hurry` skips to SIGKILL.
    pub async fn end(mut self, hurry: &CancellationToken) {
        let gracefully = async {
            _ = timeout(AFTER_CLOSE, self.exit()).await;
            self.signal(Signal::TERM);
            _ = timeout(AFTER_TERM, self.empty()).await;
        };
        hurry.run_until_cancelled(gracefully).await;
        self.signal(Signal::KILL);
        _ = timeout(AFTER_CLOSE, self.empty()).await;
    }

    async fn empty(&mut self) {
        _ = self.exit().await;
        while !self.emptied {
            // As a container's first process, we inherit the orphans.
            while let Ok(Some(_)) = waitpgid(self.group, WaitOptions::NOHANG) {}
            self.emptied = test_kill_process_group(self.group).is_err();
            if !self.emptied {
                sleep(Duration::from_millis(20)).await;
            }
        }
    }

    fn signal(&self, signal: Signal) {
        if !self.emptied {
            _ = kill_process_group(self.group, signal);
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        watchdog::release(self.group);
    }
}
