//! Black-box tests of the `toolweir` binary.
#![allow(clippy::unwrap_used)]

mod admin_api;
mod audit_commands;
mod check;
mod clients;
mod cluster;
mod commands;
mod config_commands;
mod console;
mod demo;
mod deployment;
mod durability;
mod endpoint;
mod experiments;
mod faults;
mod import;
mod lab;
mod manifest;
mod manual;
mod oauth;
mod people;
mod protocol;
mod redaction;
mod registry;
mod resilience;
mod rest;
mod resumption;
mod rig;
mod sandbox;
mod search;
mod secrets;
mod servers;
mod telemetry;
mod upgrade;
mod upstream_tls;
mod wire_cases;
