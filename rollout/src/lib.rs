//! Rollout checks, the lab servers and the demo.

pub mod demo;
pub mod experiment;
pub mod lab;
