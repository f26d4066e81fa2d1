//! MCP's HTTP transports, which the bridge uses too.

mod cookies;
mod get_stream;
mod mirrors;
mod resumption;
mod route;

pub use self::route::HttpQuirks;
pub(crate) use self::{
    get_stream::{GetStream, OpenError},
    mirrors::{MirrorCache, add_modern_headers},
    resumption::Resumption,
    route::Route,
};
