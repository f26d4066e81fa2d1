//! A child process and its three standard streams.

mod outbox;
mod process;
mod stderr;
mod watchdog;

pub use self::process::Process;
pub(crate) use self::{
    outbox::Outbox,
    stderr::{ChildLogger, Stderr, StderrTail},
};
