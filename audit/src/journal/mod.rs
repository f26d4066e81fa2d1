//! The journal: numbered segment files of checksummed frames, and a checkpoint of what has been shipped.

mod checkpoint;
mod frame;
mod open_files;
mod reader;
mod segment;
mod syncer;
#[cfg(test)]
mod tests;
mod writer;
mod yielder;

pub use checkpoint::Checkpoint;
pub use frame::Part;
pub use reader::{Batch, ReadLimit, Reader};
pub use segment::{JournalDir, Position};
pub use syncer::Syncer;
pub use writer::{Journal, Ticket, WriteBuffer};

/// The version of the format of frames, records and the checkpoint.
const VERSION: u64 = 1;
