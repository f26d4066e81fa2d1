//! Processes: starting them on one core, and what they have used.

use std::ffi::OsStr;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process, setrlimit};
use tempfile::TempDir;

/// One core for what is timed, and another for the load and the mock.
#[derive(Clone, Copy)]
pub struct Cores {
    pub timed: usize,
    /// For a second gateway thread. With only two cores, it is `other`.
    pub second: usize,
    pub other: usize,
}

impl Cores {
    /// Moves this process to `other`, and gives it and its children as many descriptors as the system allows.
    pub fn claim() -> Result<Self> {
        static CLAIMED: OnceLock<Cores> = OnceLock::new();
        if let Some(cores) = CLAIMED.get() {
            return Ok(*cores);
        }
        let mut cores = Vec::new();
        for range in status(std::process::id(), "Cpus_allowed_list")?.split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            cores.extend(first.parse::<usize>()?..=last.parse()?);
        }
        let [.., second, timed] = cores[..] else { bail!("the benchmark needs two cores") };
        let arguments = ["-apc".into(), cores[0].to_string(), std::process::id().to_string()];
        ensure!(Command::new("taskset").args(arguments).output()?.status.success(), "taskset failed");
        let files = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
        Ok(*CLAIMED.get_or_init(|| Self { timed, second, other: cores[0] }))
    }
}

/// `program` on a core or a list of them. It ends with the thread that starts it, however that ends. Ctrl-C does not
/// reach it, so that its last figures can still be read.
pub fn pinned(cores: impl ToString, program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("setpriv");
    command.args(["--pdeathsig", "KILL", "taskset", "-c", &cores.to_string()]).arg(program).process_group(0);
    command
}

/// A scratch folder beside the runner's binary. `/tmp` may be in memory, which would make every sync free.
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

    pub fn log(&self) -> Result<String> {
        Ok(std::fs::read_to_string(&self.log)?)
    }

    pub fn wait_until(&mut self, mut ready: impl FnMut() -> bool) -> Result<()> {
        let deadline = Instant::now() + Duration::from_secs(60);
        while !ready() {
            let alive = self.child.try_wait()?.is_none() && Instant::now() < deadline;
            ensure!(alive, "{} shows no start:\n{}", self.log.display(), self.log()?);
            crate::interrupt::check()?;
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

/// Distinct loopback addresses whose ports were free a moment ago.
pub fn free_addresses<const N: usize>() -> Result<[SocketAddr; N]> {
    let mut addresses = [SocketAddr::from(([127, 0, 0, 1], 0)); N];
    // All stay bound until the last is chosen, so that they differ.
    let listeners = addresses.iter().map(TcpListener::bind).collect::<Result<Vec<_>, _>>()?;
    for (address, listener) in addresses.iter_mut().zip(&listeners) {
        *address = listener.local_addr()?;
    }
    Ok(addresses)
}

/// User and system time of all threads, past and present. `/proc/PID/stat` counts in 10 ms, too coarse for a round.
#[allow(unsafe_code, reason = "no safe binding reads another process's clock")]
pub fn cpu(pid: u32) -> Result<Duration> {
    let pid = pid.try_into()?;
    let mut clock = 0;
    let mut time = libc::timespec::default();
    // SAFETY: each call writes only to the local that it is given.
    let read = unsafe { libc::clock_getcpuclockid(pid, &mut clock) == 0 && libc::clock_gettime(clock, &mut time) == 0 };
    ensure!(read, "no process {pid}");
    Ok(Duration::new(time.tv_sec.try_into()?, time.tv_nsec.try_into()?))
}

/// The time that a process's present threads have run for, of those whose name starts so.
pub fn cpu_of_threads(pid: u32, name: &str) -> Result<Duration> {
    let nanoseconds = |thread: std::fs::DirEntry| {
        let read = |file| std::fs::read_to_string(thread.path().join(file)).ok();
        read("comm").filter(|comm| comm.starts_with(name))?;
        read("schedstat")?.split(' ').next()?.parse::<u64>().ok()
    };
    Ok(Duration::from_nanos(std::fs::read_dir(format!("/proc/{pid}/task"))?.flatten().filter_map(nanoseconds).sum()))
}

pub fn signal(pid: u32, signal: Signal) -> Result<()> {
    Ok(kill_process(Pid::from_raw(pid.try_into()?).context("no such process")?, signal)?)
}

/// The ids of a process's children, zombies included.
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
