//! Faults as data, and which of them applies to a request. The gateway acts them out.

mod board;
mod fault;
mod spec;

pub use board::{FaultId, Faults, Hit, LiveFault};
pub use fault::{Effect, Fault, FaultError, Selection};
pub use spec::{FaultKind, FaultSpec};
