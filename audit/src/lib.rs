//! The audit log: records, the journal, the stores and queries.
