//! The audit log through its public API.
#![allow(clippy::unwrap_used)]

mod writing;
