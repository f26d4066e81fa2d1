//! What proves a gateway before access is widened. It reaches one only as its users do, by MCP and the admin API.
//!
//! - [`check`] runs a checklist against an endpoint, and drafts one.
//! - [`experiment`] runs timed phases of faults under live traffic, and reports how each client coped.
//! - [`lab`] is a set of small MCP servers, some of them wrong on purpose.
//! - [`demo`] starts a gateway in front of the lab, and gives a tour.

pub mod check;
pub mod demo;
pub mod experiment;
pub mod lab;
