//! The admin API and its typed client.
