//! Sets up the connections that toolweir opens: whom they trust, how they prove who they are, and how they are pooled.
//!
//! It sends no request itself. Take the highest layer that fits:
//!
//! - [`Options::client`] is a pooled HTTP/1.1 client.
//! - [`Options::connector`] opens connections for a caller that speaks HTTP itself.
//! - [`tcp_connector`], [`client_config`] and [`ReloadingTls`] are the parts, for a tunnel or another protocol.

mod client;
mod pinned;
mod reloading;
mod tls;

pub use client::{Client, Connector, Options, tcp_connector};
pub use reloading::ReloadingTls;
pub use tls::{TlsError, client_config};
