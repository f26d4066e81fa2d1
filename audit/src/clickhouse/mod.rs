//! The shared store: one table in ClickHouse, for any number of gateways.

mod connection;
mod read;
mod schema;
mod tail;
mod tally;
mod write;

pub use read::Reader;
pub use schema::clickhouse_ddl;
pub use write::Writer;
