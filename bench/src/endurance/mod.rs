//! How the gateway holds up: over time, beside a hung upstream, and with many idle streams. The upstreams are `toolweir lab`.

mod agent;
mod bridge;
mod hung;
mod reload;
mod soak;
mod streams;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tempfile::TempDir;

pub use self::{bridge::bridge, hung::hung, reload::reload, soak::soak, streams::idle_streams};
use crate::relays::{self, Gateway};
use crate::system::{self, Cores, Server};

const KEYS: usize = 4;

/// A build of toolweir, and a scratch folder.
pub struct Site {
    binary: PathBuf,
    cores: Cores,
    dir: TempDir,
}

impl Site {
    pub fn new(binary: &Path) -> Result<Self> {
        let files = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
        let (binary, cores) = (binary.canonicalize().context("no such binary")?, Cores::allowed()?);
        system::pin_self(cores.other)?;
        Ok(Self { binary, cores, dir: system::scratch()? })
    }

    fn lab(&self, address: SocketAddr, era: &str) -> Result<Server> {
        let mut command = system::pinned(self.cores.other, &self.binary);
        command.args(["lab", "--era", era, "--listen", &address.to_string()]);
        Server::spawn(&mut command, &self.dir.path().join(format!("lab-{}.log", address.port())))?.listening(address)
    }

    /// Every key may do everything.
    fn gateway(&self, upstreams: &str) -> Result<Gateway> {
        let access = "[chaos]\nenabled = true\n[grants.bench]\nupstreams = ['*']\naccess = 'write'\n";
        let settings = [upstreams, access, &relays::keys(KEYS, "")?].concat();
        Gateway::with_settings(&self.binary, &settings, self.dir.path(), self.cores)
    }
}
