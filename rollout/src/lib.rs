//! Rollout checks, the lab servers and the demo.

pub mod experiment;
pub mod lab;
