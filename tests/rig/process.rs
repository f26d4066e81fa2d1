//! Running the binary.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::{eventually, within};

/// The binary, with `dir` as its working and home folder and none of the developer's own settings.
pub fn toolweir(dir: &Path, args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_toolweir"));
    command.args(args).current_dir(dir).stdin(Stdio::null()).env_clear();
    command.env("HOME", dir).env("NO_COLOR", "1").env("PATH", std::env::var_os("PATH").unwrap_or_default());
    command
}

/// Runs a command to its end. Mocks keep serving meanwhile.
pub async fn run(command: Command) -> Output {
    let what = format!("{command:?} to exit");
    let output = within(&what, tokio::process::Command::from(command).kill_on_drop(true).output()).await.unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Output { code: output.status.code().unwrap_or(-1), stdout: text(&output.stdout), stderr: text(&output.stderr) }
}

#[derive(Debug)]
pub struct Output {
    /// -1 if a signal ended the command.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// The standard output of a command that must have succeeded.
    #[track_caller]
    pub fn success(&self) -> &str {
        assert_eq!(self.code, 0, "{self:#?}");
        &self.stdout
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }
}

/// A long-running command. It is killed on drop, and its log (stdout and stderr together) is printed if the test fails.
pub struct Process {
    child: Mutex<Child>,
    log: Arc<Mutex<String>>,
    reader: JoinHandle<()>,
}

impl Process {
    pub fn spawn(mut command: Command) -> Process {
        let (output, writer) = std::io::pipe().unwrap();
        let child = command.stdout(writer.try_clone().unwrap()).stderr(writer).spawn().unwrap();
        let log = Arc::new(Mutex::new(String::new()));
        let sink = log.clone();
        let reader = std::thread::spawn(move || {
            for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
                sink.lock().extend([&String::from_utf8_lossy(&line), "\n"]);
            }
        });
        Process { child: Mutex::new(child), log, reader }
    }

    pub fn pid(&self) -> u32 {
        self.child.lock().id()
    }

    pub fn log(&self) -> String {
        self.log.lock().clone()
    }

    /// Waits until the log holds `text`, and returns the rest of that line.
    pub async fn wait_for_log(&self, text: &str) -> String {
        eventually(&format!("{text:?} in the log"), async || {
            let ended = self.reader.is_finished();
            let rest = self.log().lines().find_map(|line| Some(line.split_once(text)?.1.to_owned()));
            assert!(rest.is_some() || !ended, "the process ended without logging {text:?}");
            rest
        })
        .await
    }

    /// Waits for a line with `label` and then a URL, and returns the URL's scheme, host and port.
    pub async fn origin_after(&self, label: &str) -> String {
        let rest = self.wait_for_log(&format!("{label} http")).await;
        let (scheme, address) = rest.split_once("://").unwrap();
        format!("http{scheme}://{}", address.split(['/', ' ', '"']).next().unwrap())
    }

    pub fn is_running(&self) -> bool {
        self.child.lock().try_wait().unwrap().is_none()
    }

    pub fn signal(&self, signal: Signal) {
        // Once a child is reaped, its id may be another process's.
        assert!(self.is_running(), "the process has already ended");
        kill_process(Pid::from_child(&self.child.lock()), signal).unwrap();
    }

    /// Sends SIGKILL and reaps the process.
    pub fn kill(&self) {
        let mut child = self.child.lock();
        let _ = child.kill();
        let _ = child.wait();
    }

    pub async fn exited(&self) -> ExitStatus {
        eventually("the process to exit", async || self.child.lock().try_wait().unwrap()).await
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("---- log of process {} ----\n{}", self.pid(), self.log());
        }
    }
}
