//! Processes: starting them on one core, and what they have used.

use std::ffi::OsStr;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;

/// `/proc` counts CPU time in these on every Linux platform.
const TICK: Duration = Duration::from_millis(10);

/// One core for what is timed, and another for the load and the mock.
#[derive(Clone, Copy)]
pub struct Cores {
    pub timed: usize,
    pub other: usize,
}

impl Cores {
    pub fn allowed() -> Result<Self> {
        let list = status(std::process::id(), "Cpus_allowed_list")?;
        let cores = list.split([',', '-']).map(str::parse).collect::<Result<Vec<usize>, _>>()?;
        let [other, .., timed] = cores[..] else { bail!("the benchmark needs two cores") };
        Ok(Self { timed, other })
    }
}

/// `program` on one core, with as many descriptors as the system allows.
pub fn pinned(core: usize, program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", r#"ulimit -n "$(ulimit -Hn)"; exec taskset -c "$0" "$@""#, &core.to_string()]).arg(program);
    command
}

/// Keeps this process, and the threads that it starts from now on, off the other cores.
pub fn pin_self(core: usize) -> Result<()> {
    let arguments = ["-pc".into(), core.to_string(), std::process::id().to_string()];
    ensure!(Command::new("taskset").args(arguments).output()?.status.success(), "taskset failed");
    Ok(())
}

/// Not in /tmp, which may be memory and would make every sync free.
pub fn scratch() -> Result<TempDir> {
    Ok(TempDir::with_prefix_in("bench-", std::env::current_exe()?.parent().context("the runner has no folder")?)?)
}

/// A child that is killed on drop.
pub struct Server {
    child: Child,
    log: PathBuf,
}

impl Server {
    pub fn spawn(command: &mut Command, log: &Path) -> Result<Self> {
        let file = std::fs::File::create(log)?;
        let child = command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file).spawn()?;
        Ok(Self { child, log: log.into() })
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn wait_until(&mut self, mut ready: impl FnMut() -> bool) -> Result<()> {
        let deadline = Instant::now() + Duration::from_secs(60);
        while !ready() {
            let alive = self.child.try_wait()?.is_none() && Instant::now() < deadline;
            ensure!(alive, "{} shows no start:\n{}", self.log.display(), std::fs::read_to_string(&self.log)?);
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }

    pub fn listening(mut self, address: SocketAddr) -> Result<Self> {
        self.wait_until(|| TcpStream::connect(address).is_ok())?;
        Ok(self)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub fn free_addresses<const N: usize>() -> Result<[SocketAddr; N]> {
    let mut addresses = [SocketAddr::from(([127, 0, 0, 1], 0)); N];
    // All stay bound until the last is chosen, so that they differ.
    let listeners = addresses.iter().map(TcpListener::bind).collect::<Result<Vec<_>, _>>()?;
    for (address, listener) in addresses.iter_mut().zip(&listeners) {
        *address = listener.local_addr()?;
    }
    Ok(addresses)
}

/// User and system time of all threads.
pub fn cpu(pid: u32) -> Result<Duration> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).with_context(|| format!("no process {pid}"))?;
    let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
    Ok(TICK * fields.skip(11).take(2).map(str::parse::<u32>).sum::<Result<u32, _>>()?)
}

/// [`cpu`] once the process has gone quiet, so that work it put off, such as storing audit rows, counts.
pub fn settled_cpu(pid: u32, quiet: Duration) -> Result<Duration> {
    let mut before = cpu(pid)?;
    for _ in 0..100 {
        std::thread::sleep(quiet);
        let now = cpu(pid)?;
        if now - before <= TICK * 2 {
            return Ok(now);
        }
        before = now;
    }
    bail!("process {pid} stays busy with no load")
}

/// Zombies included.
pub fn children(parent: u32) -> Result<Vec<i32>> {
    let pids = std::fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    Ok(pids.filter(|pid: &i32| status(pid.unsigned_abs(), "PPid").is_ok_and(|it| it == parent.to_string())).collect())
}

/// A field of `/proc/PID/status`, such as `VmRSS`.
pub fn megabytes(pid: u32, field: &str) -> Result<f64> {
    Ok(status(pid, field)?.trim_end_matches(" kB").parse::<f64>()? * 1024.0 / 1e6)
}

fn status(pid: u32, field: &str) -> Result<String> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
    let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    Ok(value.with_context(|| format!("process {pid} has no {field}"))?.trim().into())
}
