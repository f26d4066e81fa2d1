//! What `verify` needs of a store.

use super::{Place, StoredTile, merkle::Hash};
use crate::{Id, Result};

/// A row as the store has it.
#[derive(Debug, Clone, Copy)]
pub struct FoundRow {
    pub place: Place,
    pub id: Id,
    /// `None` if no gateway could have written it, as when a column contradicts another.
    pub leaf: Option<Hash>,
}

/// One pass over a store, which may be written to meanwhile. Its methods block.
pub trait Scan {
    /// The last tile of each tree.
    fn heads(&mut self) -> Result<Vec<StoredTile>>;

    /// Up to `limit` tiles of a tree, in order, from number `first` on.
    fn tiles(&mut self, log: u64, first: u64, limit: u64) -> Result<Vec<StoredTile>>;

    /// Fixes which rows the pass will read, and returns their runs.
    fn freeze(&mut self) -> Result<Vec<u64>>;

    /// A run's next rows, in order of position. None at its end.
    fn next_rows(&mut self, run: u64) -> Result<Vec<FoundRow>>;

    /// After the last row: why queries would not show the rows that were read, if they would not.
    fn hidden(&mut self) -> Result<Option<String>>;
}
