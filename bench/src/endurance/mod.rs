//! How the gateway holds up: over time, beside a hung upstream or a heavy caller, and with many idle streams. The
//! upstreams are `toolweir lab` and [`bulk`].

mod agent;
mod bridge;
pub mod bulk;
mod fairness;
mod features;
mod heavy;
mod hung;
mod memory;
mod people;
mod reload;
mod soak;
mod streams;

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Result;
use tempfile::TempDir;

pub use self::{
    bridge::bridge, fairness::fairness, hung::hung, memory::memory, people::people, reload::reload, soak::soak,
    streams::idle_streams,
};
use crate::gateway::{self, Gateway};
use crate::scenarios::Wire;
use crate::system::{self, Cores, Server};

const KEYS: usize = 4;

/// For a table's last column.
fn verdict(is_met: bool) -> &'static str {
    if is_met { "met" } else { "MISSED" }
}

/// A build of toolweir, and a scratch folder.
pub struct Testbed {
    binary: PathBuf,
    cores: Cores,
    dir: TempDir,
}

impl Testbed {
    pub fn new(binary: PathBuf) -> Result<Self> {
        Ok(Self { binary, cores: Cores::claim()?, dir: system::scratch()? })
    }

    fn lab(&self, address: SocketAddr, era: &str) -> Result<Server> {
        let mut command = system::pinned(self.cores.other, &self.binary);
        command.args(["lab", "--era", era, "--listen", &address.to_string()]);
        Server::spawn(&mut command, &self.dir.path().join(format!("lab-{}.log", address.port())))?.listening(address)
    }

    /// Starts a gateway with these upstreams, on which every key may do everything.
    fn gateway(&self, upstreams: &str) -> Result<Gateway> {
        let access = "[chaos]\nenabled = true\n[grants.bench]\nupstreams = ['*']\naccess = 'write'\n";
        self.configured(&[upstreams, access, &gateway::keys(KEYS, "")?].concat())
    }

    fn configured(&self, tables: &str) -> Result<Gateway> {
        let toolweir = system::pinned(self.cores.timed, &self.binary);
        Gateway::start(toolweir, Wire::Plain, &format!("threads = 1\n{tables}"), self.dir.path())
    }
}
