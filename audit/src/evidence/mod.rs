//! What makes the rows evidence: a Merkle tree over each gateway's rows, with signed checkpoints.
//!
//! The shipper's `sealer` appends each row to the `tree` as it stores it. Beside the rows the store keeps a `tile` for
//! every 1024 of them, which lists them and carries a `checkpoint`. `verify` gathers the checkpoints that are kept
//! outside the store, its `pass` holds the tiles to those and the rows to the tiles, and `report` names what differs.

mod checkpoint;
mod key;
mod merkle;
mod pass;
mod report;
mod scan;
mod sealer;
mod tile;
mod tree;
mod verify;
mod witness;

pub use checkpoint::Checkpoint;
pub use key::PublicKey;
pub(crate) use key::SigningKey;
pub(crate) use merkle::LeafHasher;
pub use report::{Finding, FindingKind, Report};
pub(crate) use scan::{FoundRow, Scan};
pub use sealer::end_tree;
pub(crate) use sealer::{Head, Sealer, has_rows_on_a_server};
pub(crate) use tile::{DAY_MICROS, Entry, LegacyRows, Place, StoredTile, TILE_GRACE, TILE_ROWS, Tile};
pub(crate) use tree::Sealing;
pub use tree::seal_for_benchmark;
pub use verify::{Verification, latest_checkpoints, verify};
