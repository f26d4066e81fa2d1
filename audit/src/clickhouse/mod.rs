//! The shared store: one table of rows in ClickHouse and one of tiles, for any number of gateways.

mod connection;
mod full_scan;
mod read;
mod schema;
mod tables;
mod tail;
mod tally;
mod write;

pub use full_scan::FullScan;
pub use read::Reader;
pub use schema::clickhouse_ddl;
pub use tables::Tables;
pub use write::Writer;
