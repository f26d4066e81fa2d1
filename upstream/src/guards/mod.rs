//! What stands before every backend: the permit check, health, the breaker, the concurrency limit, deadlines and
//! faults.

mod breaker;
mod deadlines;
pub(crate) mod fault;
mod health;
mod limit;
mod permit;

pub(crate) use self::{
    deadlines::Deadlines,
    health::HealthMonitor,
    limit::{ConcurrencyLimit, Place},
    permit::readmit,
};
pub use self::{
    health::{Health, Status},
    permit::{Permit, Topic},
};
