//! One call: its arguments as an HTTP request, and the reply as its result.

mod multipart;
mod path;
mod reply;
mod request;
mod value;

pub use reply::Reply;
pub use request::{BadArguments, Request};
