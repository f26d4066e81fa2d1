//! What stands before every backend: the permit check, health, the breaker, the concurrency limit, turns for
//! writes, deadlines and faults.

mod breaker;
mod deadlines;
pub(crate) mod fault;
mod health;
mod limit;
mod permit;
mod writes;

pub(crate) use self::{
    deadlines::Deadlines,
    health::HealthMonitor,
    limit::{ConcurrencyLimit, Place},
    permit::readmit,
    writes::{TaskState, Turn, WriteTurns},
};
pub use self::{
    health::{Health, Status},
    permit::{Permit, Topic},
};
