//! One of the processes that take turns on the timed core.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::process::Signal;

use super::report::{Figures, Round};
use crate::load::Load;
use crate::system;

/// Longer than the gateway's pause between two batches of audit rows.
const QUIET: Duration = Duration::from_millis(350);

/// A process under measurement, with the load on it and its figures so far.
pub struct Subject {
    pub load: Load,
    pid: u32,
    /// Our own gateways are stopped between their rounds. What they put off, such as storing audit rows, then slows
    /// their own next round and nobody else's, as under a load that never pauses.
    pauses: bool,
    /// Its CPU time at the end of its last round.
    last_cpu_reading: Duration,
    figures: Figures,
}

impl Subject {
    pub fn warmed_up(mut load: Load, pid: u32, pauses: bool) -> Result<Self> {
        load.warm_up()?;
        let mut side = Self { load, pid, pauses, last_cpu_reading: Duration::ZERO, figures: Figures::default() };
        side.signal(Signal::STOP)?;
        side.cpu_since_last_reading()?;
        Ok(side)
    }

    pub fn round(&mut self, length: Duration) -> Result<()> {
        self.resume()?;
        let run = self.load.run(length)?;
        self.signal(Signal::STOP)?;
        let round = Round { calls: run.round_trips.len(), elapsed: run.elapsed, cpu: self.cpu_since_last_reading()? };
        self.figures.rounds.push(round);
        self.figures.round_trips.extend(run.round_trips);
        Ok(())
    }

    pub fn resume(&self) -> Result<()> {
        self.signal(Signal::CONT)
    }

    /// Waits until it has finished all that it put off, which counts too.
    pub fn settle(&mut self) -> Result<()> {
        let started = Instant::now();
        let mut busy_at = Instant::now();
        while busy_at.elapsed() < QUIET {
            crate::interrupt::check()?;
            ensure!(started.elapsed() < Duration::from_mins(1), "process {} stays busy with no load", self.pid);
            std::thread::sleep(Duration::from_millis(50));
            let cpu = self.cpu_since_last_reading()?;
            self.figures.deferred_cpu += cpu;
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

    fn cpu_since_last_reading(&mut self) -> Result<Duration> {
        let before = std::mem::replace(&mut self.last_cpu_reading, system::cpu(self.pid)?);
        Ok(self.last_cpu_reading - before)
    }

    fn signal(&self, signal: Signal) -> Result<()> {
        if self.pauses { system::signal(self.pid, signal) } else { Ok(()) }
    }
}
