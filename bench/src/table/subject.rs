//! One of the processes that take turns on the timed core.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::process::Signal;

use super::report::{Figures, Round};
use crate::load::Load;
use crate::system;

/// Longer than the gateway's pause between two batches of audit rows.
const QUIET: Duration = Duration::from_millis(350);

pub struct Side {
    pub load: Load,
    pid: u32,
    /// Our own gateways are stopped between their rounds. What they put off, such as storing audit rows, then slows
    /// their own next round and nobody else's, as under a load that never pauses.
    pauses: bool,
    /// Its CPU time at the end of its last round.
    mark: Duration,
    figures: Figures,
}

impl Side {
    pub fn warmed_up(mut load: Load, pid: u32, pauses: bool) -> Result<Self> {
        load.warm_up()?;
        let mut side = Self { load, pid, pauses, mark: Duration::ZERO, figures: Figures::default() };
        side.signal(Signal::STOP)?;
        side.lap()?;
        Ok(side)
    }

    pub fn round(&mut self, length: Duration) -> Result<()> {
        self.resume()?;
        let run = self.load.run(length)?;
        self.signal(Signal::STOP)?;
        let round = Round { calls: run.round_trips.len(), elapsed: run.elapsed, cpu: self.lap()? };
        self.figures.rounds.push(round);
        self.figures.round_trips.extend(run.round_trips);
        Ok(())
    }

    pub fn resume(&self) -> Result<()> {
        self.signal(Signal::CONT)
    }

    /// Waits until it has finished all that it put off, which counts too.
    pub fn settle(&mut self) -> Result<()> {
        let (started, mut busy_at) = (Instant::now(), Instant::now());
        while busy_at.elapsed() < QUIET {
            crate::interrupt::check()?;
            ensure!(started.elapsed() < Duration::from_mins(1), "process {} stays busy with no load", self.pid);
            std::thread::sleep(Duration::from_millis(50));
            let cpu = self.lap()?;
            self.figures.afterwards += cpu;
            if cpu > Duration::from_millis(5) {
                busy_at = Instant::now();
            }
        }
        Ok(())
    }

    pub fn figures(self) -> Figures {
        self.figures
    }

    pub fn peak_megabytes(&self) -> Result<f64> {
        system::megabytes(self.pid, "VmHWM")
    }

    fn lap(&mut self) -> Result<Duration> {
        let before = std::mem::replace(&mut self.mark, system::cpu(self.pid)?);
        Ok(self.mark - before)
    }

    fn signal(&self, signal: Signal) -> Result<()> {
        if self.pauses { system::signal(self.pid, signal) } else { Ok(()) }
    }
}
