//! The gateway as an OAuth resource server: it checks access tokens, and tells clients where to get one.

mod issuer;
mod jwt;
mod metadata;
mod signatures;

pub(crate) use self::{
    issuer::Issuer,
    metadata::{challenge, host_of, metadata, parameters},
};
