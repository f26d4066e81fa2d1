//! The admin API, its typed client and the console.
//!
//! A [`Service`] runs a gateway together with its admin listener, which has a thread of its own. Nothing here sits on
//! the path of an agent's request.

mod api;
mod auth;
mod client;
mod console;
mod endpoints;
mod extract;
pub mod human;
mod listener;
pub mod manifest;
mod problem;
pub mod registry;
mod service;
mod state;
pub mod story;

pub use api::{Fault, List, Status};
pub use client::{Client, ClientError};
pub use endpoints::Endpoints;
pub use problem::Problem;
pub use service::Service;
