//! What every other layer builds on.

mod backoff;
mod budget;
mod failure;
pub mod offload;
mod redact;
mod shutdown;

pub use self::{
    backoff::Backoff,
    budget::{Reservation, buffered_bytes},
    failure::{Failure, FailureKind, SetupError},
};
pub(crate) use self::{
    backoff::STABLE,
    budget::ReplyLimits,
    failure::{Remedy, chain, within},
    redact::{Redactor, hide, masker},
    shutdown::Shutdown,
};
