//! `toolweir fault run`: timed phases of faults against live traffic, and what the audit log shows of each client.

mod calls;
mod plan;
mod report;
mod run;

pub use calls::{Caller, Tally};
pub use plan::{Experiment, Phase};
pub use report::{ClientReport, Ending, PhaseReport, Report};
pub use run::{Progress, run};
