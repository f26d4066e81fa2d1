//! The embedded store.
//!
//! An index entry for each row would cost more than the rest of a call's audit together. So `records` is only ever
//! appended to, names that repeat are kept once in three *dimension* tables, and each *block* of 4096 rows gets packed
//! columns of small integers. Queries scan those columns, and fetch only the rows that they return.

mod block;
mod connector;
mod dimension;
mod full_scan;
mod integrity;
mod read;
mod retention;
mod scan;
pub mod schema;
mod tally;
mod tiles;
mod write;

pub use full_scan::FullScan;
pub use read::{NewestFirst, Reader};
pub use write::Writer;
