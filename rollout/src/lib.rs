//! Rollout checks, the lab servers and the demo.

pub mod check;
pub mod demo;
mod demo_traffic;
pub mod experiment;
pub mod lab;
