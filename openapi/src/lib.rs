//! An OpenAPI description as tools. It reads OpenAPI 3.0 and 3.1 and Swagger 2, in JSON or YAML, and does no I/O: no
//! reference is followed out of the description.
//!
//! - `plan`: where each argument of an [`Operation`] goes. It is all that is kept of the description.
//! - `read`: [`Api::read`] makes the tools' definitions and their plans, in bounded time and memory.
//! - `call`: [`Api::request`] makes arguments into an HTTP request, and [`Reply`] makes the answer into a result.

mod call;
mod plan;
mod read;
mod routes;

pub use call::{BadArguments, Reply, Request};
pub use plan::{Api, LeftOut, Operation};
pub use read::{Candidate, MAX_BYTES, Options, STACK_BYTES, Unreadable};
