//! The admin API, its typed client and the console.
//!
//! A [`Service`] runs a gateway together with its admin listener, which has a thread of its own. Nothing here sits on
//! the path of an agent's request.
//!
//! - Serving: `listener` accepts, `auth` tells admin from viewer, and `api` and `console` answer. The `portal`
//!   is what people and their clients see of the gateway when they sign in; the MCP listener hands it their requests.
//!   `form` is what the forms of both share.
//! - The work, which commands share: [`registry`] changes upstreams, keys and grants; `manifest` approves tools in a
//!   running gateway, and [`drift`] compares and approves them without one. [`persons`] shows people and signs them out.
//!   [`inbox`] shows and decides the calls that wait for a person.
//!   [`insight`] asks what a change would have done, and what is unused.
//! - From outside: `endpoints` finds a running gateway, and [`Client`] calls its API.
//! - For people: [`row_text`] puts an audit row in words, [`timeline`] tells many as a story, and [`human`] formats values.

mod api;
mod auth;
pub mod backup;
mod client;
mod console;
mod cookie;
pub mod drift;
mod endpoints;
mod extract;
mod form;
pub mod human;
pub mod inbox;
pub mod insight;
mod listener;
mod manifest;
pub mod persons;
mod portal;
mod problem;
pub mod registry;
pub mod row_text;
mod service;
mod state;
pub mod timeline;

pub use api::{FaultStatus, List, Status, store_warnings, unmatched_selector};
pub use client::{Client, ClientError};
pub use endpoints::Endpoints;
pub use manifest::CallersTool;
pub use problem::Problem;
pub use service::Service;
