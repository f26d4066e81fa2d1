//! The journal: numbered segment files of checksummed frames, and a checkpoint of what has been shipped.

mod checkpoint;
mod frame;
mod manners;
mod reader;
mod segment;
mod syncer;
#[cfg(test)]
mod tests;
mod writer;

pub use checkpoint::Checkpoint;
pub use frame::Part;
pub use reader::{Batch, Horizon, Reader};
pub use segment::{Folder, Position};
pub use syncer::Syncer;
pub use writer::{Journal, Lane, Ticket};

/// Covers frames, records and the checkpoint.
const VERSION: u64 = 1;
